"""A hang counts however rare it is, unless the program was measured to be short of CPU."""

import json
import os
import signal
import uuid

import pytest

from support.project import processes_holding, wait_until

HOST = ("--python", "3.12")
DEADLOCK = "import threading; lock = threading.Lock(); lock.acquire(); lock.acquire()"
SPIN = "while True: pass"
SEGFAULT = "import ctypes; ctypes.string_at(0)"


def in_turn(project, *steps):
    """Return a script whose first runs each execute one of the steps, and whose others pass."""
    return (
        f"with open({str(project.path / 'runs')!r}, 'a') as runs: number = runs.tell(); "
        "runs.write('.')\n"
        f"exec([*{steps!r}, ''][min(number, {len(steps)})])\n"
    )


def runs_made(project):
    return len((project.path / "runs").read_text())


@pytest.mark.parametrize("options", [(), ("--no-backtrace",)])
def test_a_deadlock_on_the_first_run_alone_is_counted(project, options):
    project.write("a.py", in_turn(project, DEADLOCK))
    cell = project.cell("a.py", *HOST, "--timeout", 2, "--repeat", 20, *options, status=1)
    assert (cell["outcome"], cell["counts"]) == ("timeout", {"timeout": 1, "pass": 19})
    assert runs_made(project) == 20


def test_so_is_a_livelock_however_busy_the_machine_is(project):
    project.write("a.py", in_turn(project, SPIN))
    cell = project.cell("a.py", *HOST, "--timeout", 3, "--repeat", 3, status=1)
    assert cell["counts"] == {"timeout": 1, "pass": 2}


def test_a_hang_that_never_comes_again_has_its_python_stack(project):
    project.write("a.py", in_turn(project, DEADLOCK))
    cell = project.cell("a.py", *HOST, "--timeout", 2, status=1)
    assert (cell["python_stack"][-1]["file"], cell["python_stack"][-1]["line"]) == ("a.py", 2)


def test_a_hang_then_a_crash_then_a_pass_are_all_counted(project):
    project.write("a.py", in_turn(project, DEADLOCK, SEGFAULT))
    cell = project.cell("a.py", *HOST, "--timeout", 2, "--repeat", 3, status=1)
    assert cell["counts"] == {"timeout": 1, "segfault": 1, "pass": 1}


def test_runs_that_are_made_for_a_stack_are_kept_too(project):
    # Untraced, a hang's Python stack takes further runs.
    project.write("bug/repro.py", in_turn(project, DEADLOCK, SEGFAULT))
    project.write("bug/repro.toml", "trace = false")
    cell = project.cell("bug", *HOST, "--timeout", 2, status=1)
    assert cell["counts"] == {"timeout": 1, "segfault": 1}
    excused = sum(run["runs"] for run in cell["excused"])
    assert excused + 2 == runs_made(project)


def test_a_test_that_deadlocks_once_is_counted(project):
    project.write("pyproject.toml", '[project]\nname = "thing"\nversion = "1"\n')
    project.write("thing.py", "")
    project.write(
        "tests/test_a.py",
        f"def test_rare(): exec({in_turn(project, DEADLOCK)!r})\ndef test_other(): pass\n",
    )
    (cell,) = project.json("test", *HOST, "--timeout", 4, status=1)["cells"]
    assert (cell["outcome"], cell["tests"]["counts"]) == ("timeout", {"pass": 1, "timeout": 1})


def test_a_program_that_is_stopped_from_outside_is_excused(project):
    mark = uuid.uuid4().hex
    project.write("a.py", f"import time; held = open({mark!r}, 'w'); time.sleep(2)")
    with project.start("run", "a.py", *HOST, "--timeout", 6, "--json") as run:
        (program,) = wait_until(lambda: processes_holding(mark), "it runs")
        os.kill(int(program), signal.SIGSTOP)
        (cell,) = json.loads(run.communicate()[0])["cells"]
    assert (cell["counts"], cell["disturbed_by"]) == ({"pass": 1}, "stall")
    assert (cell["excused"][0]["outcome"], cell["excused"][0]["runs"]) == ("timeout", 1)
    assert "wait for a CPU" in cell["caveats"][0]
