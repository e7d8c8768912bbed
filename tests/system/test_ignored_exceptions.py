"""A program that exits with 0 shows no fix if the part that used to crash stopped early."""

import pytest

WORK = """
import atexit, ctypes, multiprocessing, sys, threading
def work():
    if sys.version_info >= (3, 12):
        import a_module_that_is_gone
    ctypes.string_at(0)
"""
WAYS = {
    "thread": "worker = threading.Thread(target=work); worker.start(); worker.join()",
    "child": "worker = multiprocessing.Process(target=work); worker.start(); worker.join()",
    "exit handler": "atexit.register(work)",
}


@pytest.mark.parametrize("way", WAYS)
def test_an_import_error_that_python_ignores_is_no_fix(project, way):
    project.write("bug/repro.py", WORK + WAYS[way])
    project.write("bug/repro.toml", 'expect = [{ outcome = "segfault" }]')
    old, new = project.cells("bug", "--python", "3.11.2", "--python", "3.12")
    assert (old["verdict"], new["outcome"], new["verdict"]) == ("expected", "pass", "changed")
    assert new["ignored_exception"].startswith("ModuleNotFoundError")


def test_nor_do_bisect_and_triage_call_it_one(project):
    project.write("a.py", WORK + WAYS["thread"])
    pythons = ("--python", "3.11.2", "--python", "3.12.1")
    for command in ("bisect", "triage"):
        boundaries = project.json(command, "a.py", *pythons)["boundaries"]
        assert not any(boundary["is_fix"] for boundary in boundaries)
