"""A pass says so if a child of the program had to be killed."""

import pytest

POOL = """
import multiprocessing
if __name__ == "__main__":
    with multiprocessing.get_context({!r}).Pool(1) as pool:
        pool.apply(abs, (1,))
"""
PROGRAMS = {
    "an orphan": ("import os, signal\nif os.fork() == 0: signal.pause()", True),
    "a child that was waited for": ("import os\nif os.fork(): os.wait()", False),
    "the resource tracker": (POOL.format("spawn"), False),
    "the fork server": (POOL.format("forkserver"), False),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_only_a_child_that_is_still_at_work_gets_a_caveat(project, name):
    program, is_told = PROGRAMS[name]
    project.write("a.py", program)
    (cell,) = project.cells("a.py", "--python", "3.12")
    assert cell["outcome"] == "pass"
    assert any("still running" in caveat for caveat in cell["caveats"]) == is_told
