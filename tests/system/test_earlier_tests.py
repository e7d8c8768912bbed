"""Which earlier test made a test fail: `test` names it, and `reduce` goes further."""

import json
import shlex

import pytest

from support.trees import kiln

SHELF = """
    import pytest
    @pytest.fixture(scope="session")
    def shelf(): return set()
"""
POLLUTERS = """
    import pytest
    @pytest.mark.parametrize("pot", ["a b", "c::d", 2, 3, 4, 5])
    def test_fill(shelf, pot): shelf.add(pot)
"""


@pytest.fixture
def project(project):
    project = kiln(project)
    project.write("tests/conftest.py", SHELF)
    project.write("tests/test_a.py", POLLUTERS)
    return project


def failures_of(done):
    (cell,) = json.loads(done.stdout)["cells"]
    return {failure["id"].rpartition("::")[2]: failure for failure in cell["tests"]["failures"]}


def test_two_polluters_and_an_import_are_named(project):
    project.write(
        "tests/test_b.py",
        """
        import kiln, os, pytest
        def test_crash(shelf): {"a b", 4} <= shelf and kiln.crash()
        def test_mode(): assert "MODE" not in os.environ
        @pytest.mark.parametrize("number", range(20))
        def test_wrong(number): assert False
        """,
    )
    project.write("tests/test_c.py", "import os\nos.environ['MODE'] = '1'\ndef test_c(): pass")
    failures = failures_of(project.crashmatrix("test", "--python", "3.12", "--json", status=1))
    assert {name: found["after"] for name, found in failures.items() if found["after"]} == {
        "test_crash": ["tests/test_a.py::test_fill[a b]", "tests/test_a.py::test_fill[4]"],
        "test_mode": ["tests/test_c.py"],
    }
    assert failures["test_mode"]["rerun"].endswith("tests/test_c.py --deselect tests/test_c.py")
    assert "and fails after the import of tests/test_c.py" in project.crashmatrix("report").stdout


def test_the_command_keeps_the_order_under_plugins_that_change_it(project):
    project.write(
        "tests/test_b.py",
        """
        import kiln, pytest
        # Whichever comes second crashes.
        @pytest.mark.parametrize("number", range(2))
        def test_twice(shelf, number):
            "used" in shelf and kiln.crash()
            shelf.add("used")
        """,
    )
    plugins = ("--with", "pytest-randomly", "--with", "pytest-xdist")
    arguments = ("test", "--python", "3.12", *plugins, "--json", "--", "tests/test_b.py")
    (failure,) = failures_of(project.crashmatrix(*arguments, status=1)).values()
    (polluter,) = failure["after"]
    words = ["-n0", "--randomly-dont-reorganize", polluter, failure["id"]]
    assert shlex.split(failure["rerun"])[-4:] == words


def test_reduce_finds_the_test_behind_a_crash_at_exit(project):
    project.write(
        "tests/test_b.py",
        """
        import atexit, kiln
        def test_sound(): pass
        def test_late(): atexit.register(kiln.crash)
        """,
    )
    # The reducer itself has other tests, so it is stopped as soon as the tests are found.
    with project.start("reduce", ".", "--python", "3.12", "--json") as process:
        for line in process.stderr:
            if "down to" in line and "these tests" not in line:
                process.terminate()
                break
        reduced = json.loads(process.communicate()[0])
    assert (reduced["test"], reduced["needed_tests"]) == ("(exit)", ["tests/test_b.py::test_late"])
    assert reduced["tests_rerun"].endswith(" -- tests/test_b.py::test_late")
    assert reduced["verified"]
    assert reduced["cells"][-1]["rerun"].endswith(" -- tests/test_b_reduced.py::test_late")


def test_a_polluter_that_fails_itself_and_a_message_that_quotes_shared_state(project):
    project.write(
        "tests/test_b.py",
        """
        import pytest
        @pytest.mark.parametrize("number", range(4))
        def test_wrong(number): assert False
        def test_messy(shelf): shelf.add("dust"); assert False
        def test_clean(shelf): assert "dust" not in shelf, sorted(map(str, shelf))
        """,
    )
    failures = failures_of(project.crashmatrix("test", "--python", "3.12", "--json", status=1))
    assert failures["test_clean"]["after"] == ["tests/test_b.py::test_messy"]
