"""A program that exits with 0 shows no fix if the part that used to crash stopped early."""

import pytest

from support.project import Project
from support.short_triage import with_short_triage

WORK = """
import asyncio, atexit, ctypes, multiprocessing, sys, threading
def work():
    if sys.version_info >= (3, 12):
        import a_module_that_is_gone
    ctypes.string_at(0)
"""
WAYS = {
    "thread": "worker = threading.Thread(target=work); worker.start(); worker.join()",
    "child": "worker = multiprocessing.Process(target=work); worker.start(); worker.join()",
    "subprocess": "import subprocess\nif sys.argv[1:]: work()\n"
    "subprocess.run([sys.executable, __file__, 'child'])",
    "fork": "import os\nif not os.fork(): work()\nos.wait()",
    "exit handler": "atexit.register(work)",
    "asyncio task": (
        "async def task(): work()\n"
        "async def main(): asyncio.create_task(task()); await asyncio.sleep(0.01)\n"
        "asyncio.run(main())"
    ),
    "asyncio callback": (
        "async def main(): asyncio.get_running_loop().call_soon(work); await asyncio.sleep(0.01)\n"
        "asyncio.run(main(), debug=True)"
    ),
}


@pytest.fixture
def project(project):
    return with_short_triage(project)


@pytest.fixture(scope="module")
def cells_of_all_ways(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("ways"))
    for way, code in WAYS.items():
        project.write(f"repros/{way.replace(' ', '-')}/repro.py", WORK + code)
        project.write(f"repros/{way.replace(' ', '-')}/repro.toml", 'expect.outcome = "segfault"')
    return project.cells("--python", "3.11.2", "--python", "3.12")


@pytest.mark.parametrize("way", WAYS)
def test_an_import_error_that_python_ignores_is_no_fix(cells_of_all_ways, way):
    old, new = (cell for cell in cells_of_all_ways if cell["repro"] == way.replace(" ", "-"))
    assert (old["verdict"], new["outcome"], new["verdict"]) == ("expected", "pass", "changed")
    assert new["ignored_exception"].startswith("ModuleNotFoundError")


def test_nor_do_bisect_and_triage_call_it_one(project):
    project.write(
        "a.py", WORK.replace("asyncio, atexit, ctypes, multiprocessing", "ctypes") + WAYS["thread"]
    )
    pythons = ("--python", "3.11.2", "--python", "3.12.1")
    for command in (("bisect", "--min-rate=0.5"), ("triage",)):
        answer = project.json(*command, "a.py", *pythons)
        assert not any(boundary["is_fix"] for boundary in answer["boundaries"])
        text = answer.get("text") or answer["markdown"]
        assert "it exits with 0 after a part of it stopped early with ModuleNotFound" in text
    assert "It ran on 3.12.1, but that is no evidence" in text
    assert "No other release was tested" not in text
    assert "1 of conda-forge's release builds was run" in text


PRINTED = {
    "thread": "import threading; threading.Thread(target=work).start()",
    "finaliser": "class A:\n    def __del__(self): work()\nA()",
    "logged": "import traceback\ntry: work()\nexcept Exception: traceback.print_exc()",
    "stdout": "import traceback\ntry: work()\nexcept Exception: print(traceback.format_exc())",
    "in-noise": "import sys, threading\nprint(*range(50_000), sep='\\n', file=sys.stderr)\n"
    "worker = threading.Thread(target=work); worker.start(); worker.join()\n"
    "print(*range(50_000), sep='\\n', file=sys.stderr)",
}
HARMLESS = {
    "quoted": "import threading; threading.Thread(target=lambda: 'too big' + 1).start()",
    "warned": "import warnings; warnings.warn('too big')",
    "said": "print('too big')",
}


def test_fails_on_makes_a_printed_error_a_failure(project):
    text = 'fails-on = "too big"\n'
    for name, code in (PRINTED | HARMLESS).items():
        project.write(f"bug/{name}.py", f"def work(): raise OverflowError('too' + ' big')\n{code}")
        text += f'[cases.{name}]\nrun = "{name}.py"\n'
    project.write("bug/repro.toml", text)
    endings = {}
    for cell in project.cells("bug", "--python", "3.12"):
        endings[cell["case"]] = cell["outcome"], cell["exit_code"], cell["message"]
    failed = dict.fromkeys(PRINTED, ("fail", 0, "OverflowError: too big"))
    assert endings == failed | dict.fromkeys(HARMLESS, ("pass", 0, ""))


def test_notes_do_not_differ_in_an_address(project):
    project.write("a.py", "import threading; threading.Thread(target=lambda: {}[object()]).start()")
    old, new = project.cells("a.py", "--python", "3.11.2", "--python", "3.12")
    assert old["caveats"] == new["caveats"]
    assert "KeyError: <object object at 0x...>" in new["caveats"][0]


HANG = """
import queue, sys, threading
def work():
    if sys.version_info >= (3, 12):
        import a_module_that_is_gone
    threading.Event().wait()
threading.Thread(target=work).start()
queue.Queue().get()
"""


def test_waiting_for_a_worker_that_could_not_import_is_not_the_hang(project):
    project.write("bug/repro.py", HANG)
    project.write("bug/repro.toml", 'timeout = 2\nexpect = [{ outcome = "timeout" }]')
    old, new = project.cells("bug", "--python", "3.11.2", "--python", "3.12")
    assert (old["verdict"], new["outcome"], new["verdict"]) == ("expected", "timeout", "changed")


SKIPPED = """
import ctypes, sys, unittest
class Case(unittest.TestCase):
    @unittest.skipIf(sys.version_info >= (3, 12), "needs an old module")
    def test(self): ctypes.string_at(0)
unittest.main()
"""


def test_a_script_that_skips_every_test_is_no_fix(project):
    project.write("bug/repro.py", SKIPPED)
    project.write("bug/repro.toml", 'expect = [{ outcome = "segfault" }]')
    pythons = ("--python", "3.11.2", "--python", "3.12.3")
    _, new = project.cells("bug", *pythons)
    assert (new["outcome"], new["ran_no_test"], new["verdict"]) == ("pass", True, "changed")
    for command in (("bisect", "--min-rate=0.5"), ("triage",)):
        answer = project.json(*command, "bug", *pythons)
        assert not any(boundary["is_fix"] for boundary in answer["boundaries"])
        assert "every test was skipped" in (answer.get("text") or answer["markdown"])


def test_triage_says_that_a_hang_had_no_more_than_the_given_time(project):
    project.write("a.py", "import time; time.sleep(30)")
    answer = project.json("triage", "a.py", "--python", "3.12.1", "--timeout", "1")
    assert "no run had more than the 1 s of `--timeout`" in answer["markdown"]
