"""Naming the test in which a pytest run crashed or hung."""

import json

import pytest

SUITE = """
import ctypes, io, os, time
import pytest

def crash(where):
    if os.environ["WHERE"] == where:
        ctypes.string_at(8)

crash("collection")

@pytest.fixture
def resource():
    crash("setup")
    yield
    crash("teardown")

def test_first():
    print("test_other.py::test_decoy ", end="")

class TestGroup:
    @pytest.mark.parametrize("text", ["one", "two [2] PASSED", "three"])
    def test_each(self, text):
        crash(text[:3])

    def test_resource(self, resource):
        if os.environ["WHERE"] == "hang":
            time.sleep(600)

def test_last():
    import atexit
    atexit.register(crash, "exit")
"""
EACH = "test_suite.py::TestGroup::test_each[two [2] PASSED]"
RESOURCE = "test_suite.py::TestGroup::test_resource"


@pytest.mark.parametrize(
    ("where", "flags", "test"),
    [
        ("two", [], EACH),
        ("two", ["-q", "-s"], EACH),
        ("setup", ["-v"], RESOURCE),
        ("teardown", ["-q"], RESOURCE),
        ("hang", [], RESOURCE),
        ("collection", [], None),
        ("exit", [], None),
    ],
)
def test_the_running_test_is_named(project, where, flags, test):
    project.write("suite/test_suite.py", SUITE)
    run = json.dumps(["-m", "pytest", *flags])
    project.write("suite/repro.toml", f'dependencies = ["pytest"]\n[cases.all]\nrun = {run}\n')
    limit = ["--timeout", "8"] * (where == "hang")
    cell = project.cell("suite", "--python", "3.12", "--env", f"WHERE={where}", *limit)
    assert cell["outcome"] == ("timeout" if where == "hang" else "segfault")
    assert cell["test"] == test
    assert (f"the test that was running: {test}" in cell["notes"]) == bool(test)
