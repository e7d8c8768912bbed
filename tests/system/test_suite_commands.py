"""`crashmatrix test --command`: unittest, CPython's own tests, and any other command."""

import json
import shlex
import sys

import pytest

from support.trees import NO_FURTHER_RUNS, commit, edit, kiln

MIXED = """
    import os, subprocess, sys, unittest
    import kiln

    class Mixed(unittest.TestCase):
        def test_answer(self): self.assertEqual(kiln.answer(), 42)
        def test_crash(self): kiln.crash()
        def test_wrong(self): self.assertEqual(kiln.answer(), 41)
        @unittest.skip("not today")
        def test_skipped(self): pass
        @unittest.expectedFailure
        def test_known(self): self.fail()
        def test_parts(self):
            for number in range(3):
                with self.subTest(number): self.assertNotEqual(number, 1)
        def test_own_runner(self):
            inner = "from unittest import *\\nclass T(TestCase):\\n def test(s): 1/0\\nmain()"
            self.assertEqual(subprocess.run([sys.executable, "-c", inner]).returncode, 1)

    class Unready(unittest.TestCase):
        @classmethod
        def setUpClass(cls): os.abort()
        def test_first(self): pass
        def test_second(self): pass
"""
SHORT = """
    import unittest
    import kiln

    class Short(unittest.TestCase):
        def test_crash(self): kiln.crash()
        def test_later(self): self.assertEqual(kiln.answer(), 42)
"""


@pytest.fixture
def project(project):
    edit(kiln(project).path / "pyproject.toml", ">=3.12", ">=3.7")
    return project


def cell_of(project, command, *options, python="3.12", **expected):
    arguments = ("test", "--json", "--python", python, "--command", command, *options)
    (cell,) = json.loads(project.crashmatrix(*arguments, **expected).stdout)["cells"]
    return cell


def outcomes(cell):
    assert cell["tests"], cell["message"] + cell["stderr"]
    return {failure["id"]: failure["outcome"] for failure in cell["tests"]["failures"]}


def rerun(project, command):
    _, name, *arguments = shlex.split(command)
    (cell,) = json.loads(project.crashmatrix(name, "--json", *arguments).stdout)["cells"]
    return cell


def test_a_unittest_suite_is_found_and_each_test_has_its_result(project):
    project.write("tests/testmixed.py", MIXED)
    project.write("tests/testbroken.py", "raise ValueError('no')")
    project.write("tests/testfatal.py", "import kiln; kiln.crash()")
    (cell,) = project.json("test", "--python", "3.12", status=1)["cells"]
    assert outcomes(cell) == {
        "tests/testfatal.py": "segfault",
        "tests/testbroken.py": "fail",
        "tests/testmixed.py::Mixed::test_crash": "segfault",
        "tests/testmixed.py::Mixed::test_wrong": "fail",
        "tests/testmixed.py::Mixed::test_parts": "fail",
        "tests/testmixed.py::Unready::test_first": "abort",
    }
    others = {"pass": 2, "skipped": 1, "xfailed": 1, "not-run": 1}
    assert cell["tests"]["counts"] == {"segfault": 2, "abort": 1, "fail": 3, **others}
    failures = {failure["id"].rpartition("::")[2]: failure for failure in cell["tests"]["failures"]}
    assert failures["test_first"]["message"] == ""
    crash = failures["test_crash"]
    assert (crash["frames"][0]["file"], crash["alone"]) == ("boom.c", "segfault")
    assert crash["python_stack"][0]["function"] == "test_crash"
    assert rerun(project, crash["rerun"])["tests"]["counts"] == {"segfault": 1}


@pytest.mark.parametrize(
    ("command", "python"),
    [
        ("python -c 'import kiln.selftest as t, unittest; unittest.main(t, exit=False)'", "3.7"),
        ("cd kiln && PYTHONPATH=.. python -m unittest -v kiln.selftest | cat", "3.14"),
        ("sh -c 'cd kiln; pytest selftest.py'", "3.12"),
    ],
)
def test_tests_are_followed_however_they_are_started(project, command, python):
    project.write("kiln/selftest.py", SHORT)
    cell = cell_of(project, command, NO_FURTHER_RUNS, python=python, status=1)
    assert outcomes(cell) == {"kiln/selftest.py::Short::test_crash": "segfault"}
    assert cell["tests"]["counts"] == {"pass": 1, "segfault": 1}


def test_any_other_command_is_one_test_and_keeps_its_secret(project):
    project.write(
        "check.py",
        """
        import os, sys, kiln
        def test_boom(): kiln.crash()
        print(os.environ["API_TOKEN"], sys.argv[1:], flush=True)
        test_boom()
        """,
    )
    project.write("run.sh", 'python check.py "$@"\ntrue\n')
    cell = cell_of(project, "API_TOKEN=k3y-9f8e7d6c5b sh run.sh", "--", "a b", status=1)
    assert outcomes(cell) == {"(command)": "segfault"}
    assert (cell["frames"][0]["file"], cell["test"]) == ("boom.c", "check.py::test_boom")
    assert "<hidden> ['a b']" in cell["stdout"]
    assert "sh run.sh" in cell["id"] and "sh run.sh" in cell["rerun"]
    assert "9f8e7d6c5b" not in json.dumps(cell)


def test_the_timeout_is_for_the_command_or_else_for_each_test(project):
    project.write("stuck.py", "import time\ndef wait(): time.sleep(600)\nwait()")
    project.write("tests.py", SHORT.replace("kiln.crash()", "import stuck"))
    cell = cell_of(project, "python stuck.py; true", "--timeout", 3, status=1)
    assert outcomes(cell) == {"(command)": "timeout"}
    assert cell["python_stack"][0]["function"] == "wait"
    cell = cell_of(project, "python -m unittest", "--timeout", 3, status=1)
    assert cell["tests"]["counts"] == {"pass": 1, "timeout": 1}


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("no-such-runner", "could not run: no-such-runner: not found"),
        ("python missing.py", "could not run: can't open file"),
        ("python -m unittest", "ran no test"),
        ("python -I -m unittest || true", "ran no test"),
        ("python -m unittest kiln.Missing", "ran no test: ModuleNotFoundError"),
        (f"true && {sys.executable} -c 'import kiln'", "is not the cell's Python"),
    ],
)
def test_a_command_that_tests_nothing_is_neither_a_pass_nor_a_failure(project, command, reason):
    cell = cell_of(project, command, python="3.7")
    assert cell["outcome"] == "error" and reason in cell["message"], cell["message"]


def test_each_test_that_is_asked_for_must_exist(project):
    project.write("tests.py", SHORT)
    ids = ("tests.py::Short::test_later", "tests.py::Short::test_typo")
    cell = cell_of(project, "python -m unittest", "--", *ids)
    assert (cell["outcome"], cell["message"]) == ("error", f"the command has no test {ids[1]}")


def test_a_step_after_the_tests_is_judged_or_said_to_be_hidden(project):
    project.write("tests.py", SHORT.replace("kiln.crash()", "self.fail()"))
    assert not cell_of(project, "python -m unittest", status=1)["may_hide_steps"]
    assert cell_of(project, "python -m unittest && exit 7", status=1)["may_hide_steps"]
    cell = cell_of(project, "python -m unittest -k later && exit 7", status=1)
    assert cell["tests"]["failures"][0]["message"] == "exit status 7, after it printed: OK"


def test_a_fix_is_proved_against_a_commit(project):
    project.write("tests.py", SHORT.replace("kiln.crash()", "kiln.work()"))
    project.write("kiln/__init__.py", "from kiln.boom import answer, crash as work\n")
    commit(project.path, "before")
    edit(project.path / "kiln/__init__.py", "crash as", "answer as")
    done = project.crashmatrix("test", "--python", "3.12", "--against", "before", status=0)
    assert "fixes  tests.py::Short::test_crash" in done.stdout


def test_a_test_that_is_skipped_for_lack_of_a_display_gets_one(project):
    project.write("kiln/window.py", "from tkinter import Tk, TclError")
    project.write(
        "tests/test_window.py",
        """
        import pytest
        from kiln.window import Tk, TclError
        def test_opens():
            try: Tk().destroy()
            except TclError as error: pytest.skip(str(error))
        """,
    )
    (cell,) = project.json("test", "--python", "3.12", status=0)["cells"]
    assert cell["tests"]["counts"] == {"pass": 1}


def test_cpythons_runner_gives_each_test_a_result(project):
    """The release is one whose source Debian has too."""
    project.write(
        "bug/own/test_own.py", SHORT.replace("kiln.crash()", "ctypes.string_at(0)")
        .replace("import kiln", "import ctypes").replace("kiln.answer()", "42"),
    )  # fmt: skip
    arguments = '["-m", "test", "-j2", "--testdir", "own", "test_own"]'
    project.write("bug/repro.toml", f"run = {arguments}")
    cell = project.cell("bug", "--python", "3.11.2")
    assert outcomes(cell) == {"own/test_own.py::Short::test_crash": "segfault"}
    assert cell["tests"]["counts"] == {"pass": 1, "segfault": 1}
    cell = cell_of(project, "python -m test test_bool -m test_int", python="3.11.2", status=0)
    results = [entry["id"] for entry in cell["tests"]["results"]]
    assert results == ["test/test_bool.py::BoolTest::test_int"]
