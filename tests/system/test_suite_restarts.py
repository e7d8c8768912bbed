"""A crash changes no other result: each is as in a plain run without the crashing tests."""

import json
import shlex

import pytest

from support.trees import NO_FURTHER_RUNS, edit, kiln

SHARED_STATE = """
    import pytest
    @pytest.fixture(scope="session")
    def shelf(): return []
"""
# Enough tests and crashes for a search, between tests that need what the first one left.
LARGE = {
    "tests/conftest.py": SHARED_STATE,
    "tests/test_a.py": """
        import atexit, os
        def test_fill(shelf):
            shelf.append("pot")
            atexit.register(os.abort)
    """,
    "tests/test_b.py": """
        import kiln, pathlib, pytest
        @pytest.mark.parametrize("number", range(300))
        def test_many(number):
            if number % 30 == 5:
                pathlib.Path("mess").touch()
                kiln.crash()
    """,
    "tests/test_c.py": """
        import os, kiln
        def test_read(shelf): assert shelf == ["pot"]
        def test_crash_if_empty(shelf): shelf or os.abort()
        def test_crash_if_filled(shelf): shelf and kiln.crash()
        def test_no_mess(): assert not os.path.exists("mess")
        def test_wrong(): assert False
    """,
}
LARGE_FAILURES = {
    **{f"test_many[{number}]": "segfault" for number in range(5, 300, 30)},
    "test_crash_if_filled": "segfault",
    "test_wrong": "fail",
    "(exit)": "abort",
}


@pytest.fixture
def project(project):
    return kiln(project)


def run_tests(project, *options, python="3.12", pytest_args=(), status=1):
    arguments = ("test", "--python", python, "--json", *options, "--", *pytest_args)
    (cell,) = json.loads(project.crashmatrix(*arguments, status=status).stdout)["cells"]
    return cell


def outcomes(cell, kind="failures"):
    failures = cell["tests"][kind]
    return {failure["id"].rpartition("::")[2]: failure["outcome"] for failure in failures}


def write_large_suite(project):
    for name, content in LARGE.items():
        project.write(name, content)


def test_state_from_before_a_crash_lasts_until_exit(project):
    project.write("tests/conftest.py", SHARED_STATE)
    project.write("tests/test_a.py", LARGE["tests/test_a.py"])
    project.write(
        "tests/test_b.py",
        """
        import os, unittest, kiln
        class Steps(unittest.TestCase):
            @classmethod
            def setUpClass(cls): cls.done = []
            def test_1(self): self.done.append(1)
            def test_2(self): open("mess", "w"); kiln.crash()
            def test_3(self): self.assertEqual(self.done, [1])
        """,
    )
    project.write("tests/test_c.py", LARGE["tests/test_c.py"])
    cell = run_tests(project, NO_FURTHER_RUNS)
    assert outcomes(cell) == {
        "test_2": "segfault",
        "test_crash_if_filled": "segfault",
        "test_wrong": "fail",
        "(exit)": "abort",
    }
    assert cell["tests"]["counts"]["pass"] == 6


@pytest.mark.parametrize("python", ["3.7", "3.12", "3.14t"])
def test_a_search_keeps_the_state_of_earlier_tests(project, python):
    write_large_suite(project)
    if python == "3.7":
        edit(project.path / "pyproject.toml", ">=3.12", ">=3.7")
    cell = run_tests(project, python=python)
    assert outcomes(cell) == LARGE_FAILURES
    assert cell["tests"]["counts"]["pass"] == 294
    # Two whole runs that crash, the search, and the whole run that gives the results.
    assert "pytest was started 3 more times" in cell["stdout"]
    assert outcomes(cell, "restart_failures") == {"test_no_mess": "fail"}
    found = next(
        failure for failure in cell["tests"]["failures"] if failure["id"].endswith("[275]")
    )
    assert found["signature"] == "segfault: crash"
    assert found["python_stack"][0]["function"] == "test_many"


def test_with_a_thread_a_search_restarts_and_blames_no_lost_set_up(project):
    write_large_suite(project)
    thread = """
    import threading
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    """
    project.write("tests/conftest.py", SHARED_STATE + thread)
    cell = run_tests(project, NO_FURTHER_RUNS)
    assert outcomes(cell) == LARGE_FAILURES
    assert outcomes(cell, "restart_failures") == {
        "test_read": "fail",
        "test_crash_if_empty": "abort",
    }
    assert any("test_crash_if_empty (abort)" in caveat for caveat in cell["caveats"])


def test_under_xdist_a_search_finds_the_crashes_in_the_workers(project):
    project.write("tests/test_it.py", LARGE["tests/test_b.py"].replace("% 30", "% 50"))
    cell = run_tests(project, NO_FURTHER_RUNS, "--with", "pytest-xdist", pytest_args=["-n1"])
    assert cell["tests"]["counts"] == {"pass": 294, "segfault": 6}
    assert any("4 tests crashed or hung after a restart" in caveat for caveat in cell["caveats"])


def test_a_crash_in_a_shared_fixtures_teardown_is_charged_once(project):
    project.write(
        "tests/test_a.py",
        """
        import kiln, pytest
        @pytest.fixture(scope="module")
        def oven():
            yield
            kiln.crash()
        @pytest.mark.parametrize("number", range(4))
        def test_fire(oven, number): pass
        """,
    )
    project.write("tests/test_b.py", "def test_later(): pass\n")
    cell = run_tests(project, NO_FURTHER_RUNS)
    assert outcomes(cell) == {"test_fire[3]": "segfault"}
    assert cell["tests"]["counts"] == {"pass": 4, "segfault": 1}


def test_a_crash_in_a_fixtures_teardown_is_not_charged_to_a_bystander(project):
    project.write(
        "tests/test_it.py",
        """
        import kiln, pytest
        @pytest.fixture(scope="session")
        def oven():
            yield
            kiln.crash()
        @pytest.fixture(scope="module", params=["cracked", "whole"])
        def pot(request):
            yield
            request.param == "cracked" and kiln.crash()
        def test_pot(pot): pass
        def test_fire(request): request.getfixturevalue("oven")
        def test_bystander(): pass
        """,
    )
    cell = run_tests(project)
    assert cell["tests"]["counts"] == {"pass": 2, "segfault": 2}
    failures = {failure["id"].partition("::")[2]: failure for failure in cell["tests"]["failures"]}
    assert {name: (found["teardown_of"], found["alone"]) for name, found in failures.items()} == {
        "test_pot[cracked]": ("module fixture pot", "segfault"),
        "test_fire": ("session fixture oven", "segfault"),
    }
    again = project.crashmatrix(*shlex.split(failures["test_fire"]["rerun"])[1:], status=1)
    assert "in the teardown of the session fixture oven" in again.stdout


def test_ids_from_addresses_and_from_sets_name_the_same_test_in_each_start(project):
    project.write(
        "tests/test_it.py",
        """
        import kiln, pytest, string
        @pytest.mark.parametrize("pot", [object(), object()], ids=repr)
        def test_address(pot): assert False
        @pytest.mark.parametrize("glaze", [(letter,) for letter in set(string.ascii_letters)])
        def test_set(glaze): glaze == ("c",) and kiln.crash()
        """,
    )
    cell = run_tests(project, pytest_args=["--junitxml=out.xml"])
    assert cell["tests"]["counts"] == {"pass": 51, "fail": 2, "segfault": 1}
    crash, *others = cell["tests"]["failures"]
    assert crash["alone"] == "segfault"
    assert [failure["id"].partition("[")[2] for failure in others] == [
        "<object object at <address>>]",
        "<object object at <address>1>]",
    ]
    assert any("JUnit file is lost" in caveat for caveat in cell["caveats"])
    again = run_tests(project, pytest_args=[others[1]["id"]])
    assert again["tests"]["counts"] == {"fail": 1}


def test_shuffled_tests_and_changing_ids_are_each_counted_once(project):
    project.write(
        "conftest.py",
        """
        import random
        def pytest_collection_modifyitems(items):
            items[:-2] = random.sample(items[:-2], len(items) - 2)
        """,
    )
    project.write(
        "tests/test_it.py",
        """
        '''
        >>> import kiln; kiln.crash()
        '''
        import time, kiln, pytest
        @pytest.mark.parametrize("number", range(8))
        def test_fixed(number): number % 4 or kiln.crash()
        @pytest.mark.parametrize("stamp, crashes", [(time.time(), True), (time.time(), False)])
        def test_stamped(stamp, crashes): crashes and kiln.crash()
        """,
    )
    cell = run_tests(project, NO_FURTHER_RUNS, pytest_args=["--doctest-modules", "tests"])
    assert cell["tests"]["counts"] == {"pass": 7, "segfault": 4}


def test_a_crash_counts_towards_maxfail(project):
    write_large_suite(project)
    cell = run_tests(project, NO_FURTHER_RUNS, pytest_args=["--maxfail=2"])
    assert outcomes(cell) == {"test_many[5]": "segfault", "test_many[35]": "segfault"}
    assert cell["tests"]["counts"] == {"pass": 35, "segfault": 2, "not-run": 269}


def test_a_named_test_runs_although_another_named_file_crashes_in_collection(project):
    project.write("tests/test_a.py", "import kiln\nkiln.crash()\ndef test_never(): pass\n")
    project.write("tests/test_b.py", "def test_it(): pass\n")
    named = ["tests/test_a.py::test_never", "tests/test_b.py::test_it"]
    assert run_tests(project, NO_FURTHER_RUNS, pytest_args=named)["tests"]["counts"] == {
        "pass": 1,
        "segfault": 1,
    }


def test_the_crash_of_a_child_process_is_recorded_for_a_test_that_passes(project):
    project.write(
        "tests/test_it.py",
        """
        import multiprocessing, kiln
        def test_child():
            child = multiprocessing.get_context("fork").Process(target=kiln.crash)
            child.start()
            child.join()
        """,
    )
    cell = run_tests(project, "--repeat", 2, status=0)
    (crash,) = cell["tests"]["child_crashes"]
    assert crash["id"] == "tests/test_it.py::test_child"
    assert (crash["signature"], crash["counts"]) == ("segfault: crash", {"segfault": 2})
    assert cell["tests"]["counts"] == {"pass": 1}


def test_ids_with_paths_are_the_same_in_two_builds_and_can_be_run_again(project):
    project.write(
        "tests/test_it.py",
        """
        import pathlib, kiln, pytest
        PATHS = [pathlib.Path(kiln.__file__), pathlib.Path(__file__), pathlib.Path.home()]
        @pytest.mark.parametrize("path", PATHS, ids=str)
        def test_path(path): path.name == "__init__.py" and kiln.crash()
        """,
    )
    expected = {
        "tests/test_it.py::test_path[<packages>/kiln/__init__.py]": "segfault",
        "tests/test_it.py::test_path[<project>/tests/test_it.py]": "pass",
        "tests/test_it.py::test_path[<scratch>]": "pass",
    }
    for comment in ("", "# only a comment\n"):
        edit(project.path / "kiln/__init__.py", "from", f"{comment}from")
        tests = run_tests(project)["tests"]
        assert {entry["id"]: entry["outcome"] for entry in tests["results"]} == expected
    (failure,) = tests["failures"]
    assert failure["alone"] == "segfault"
    _, command, *arguments = shlex.split(failure["rerun"])
    (cell,) = json.loads(project.crashmatrix(command, "--json", *arguments).stdout)["cells"]
    assert cell["tests"]["counts"] == {"segfault": 1}
