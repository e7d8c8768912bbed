"""What a change does to a project: `--against`, and `diff` and `watch` test by test."""

import json
from textwrap import dedent

import pytest

from support.trees import NO_FURTHER_RUNS, commit, edit, kiln, snapshot

TESTS = """
    import kiln

    def test_answer(): assert kiln.answer() == 42
    def test_crash(): kiln.crash()
    def test_always_wrong(): assert False
    def test_fine(): pass
"""


@pytest.fixture
def project(project):
    kiln(project).write("tests/test_it.py", TESTS)
    project.write("crash.py", "import kiln\nkiln.crash()\n")
    commit(project.path, "buggy")
    return project


def fix_the_crash(project):
    edit(project.path / "kiln/boom.c", "(*nowhere)", "(nowhere != NULL)")


def effects(project, *arguments, status, against="buggy"):
    found = project.json(*arguments, "--python", "3.12", "--against", against, status=status)
    return {
        (difference["test"] or difference["id"]).rpartition("::")[2]: difference["effect"]
        for difference in found["against"]["differences"]
    }


def test_a_fix_is_proved_and_what_failed_before_does_not_count(project):
    fix_the_crash(project)
    before = snapshot(project.path)
    assert effects(project, "test", status=0) == {
        "test_crash": "fixes",
        "test_always_wrong": "still fails",
    }
    assert snapshot(project.path) == before


def test_one_table_has_what_is_fixed_and_broken(project):
    fix_the_crash(project)
    edit(project.path / "kiln/boom.c", "42", "41")
    arguments = ("test", "--python=3.12", NO_FURTHER_RUNS, "--against", "buggy")
    said = project.crashmatrix(*arguments, status=1).stdout
    rows = [line.split()[:2] for line in said.splitlines()]
    assert ["breaks", "tests/test_it.py::test_answer"] in rows
    assert ["fixes", "tests/test_it.py::test_crash"] in rows
    assert said.startswith("The working tree is WORSE than buggy")


def test_a_new_crash_comes_with_a_bisection_of_commits_and_not_of_pythons(project):
    project.write("tests/test_it.py", "import kiln\ndef test_answer(): kiln.answer()\n")
    commit(project.path, "sound")
    project.write("kiln/__init__.py", CRASH_IMPORT + "answer = crash\n")
    commit(project.path, "broken")
    said = project.crashmatrix("test", "--python=3.12", "--against", "sound", status=1).stdout
    (bisection,) = [line for line in said.splitlines() if "crashmatrix bisect" in line]
    assert "--git . --good" in bisection
    assert "test_answer" in bisection


def test_a_test_that_comes_with_its_fix_is_run_on_the_old_code(project):
    fix_the_crash(project)
    project.write("tests/test_it.py", "import kiln\ndef test_regression(): kiln.crash()\n")
    found = effects(project, "test", NO_FURTHER_RUNS, status=0)
    assert (found["test_regression"], found["test_fine"]) == ("fixes", "drops")


def test_a_new_test_that_fails_is_worse(project):
    project.write("tests/test_it.py", dedent(TESTS) + "def test_new(): assert False\n")
    assert effects(project, "test", NO_FURTHER_RUNS, status=1)["test_new"] == "breaks"


def test_a_tree_that_no_longer_compiles_is_worse(project):
    edit(project.path / "kiln/boom.c", "42", "undeclared")
    assert effects(project, "test", NO_FURTHER_RUNS, status=1) == {"kiln/tests@3.12": "breaks"}


def test_one_unlucky_run_is_no_break(project, tmp_path_factory):
    """It fails the first time of all, which is the working tree's, and then every third."""
    log = tmp_path_factory.mktemp("runs") / "log"
    flaky = f"""
        def test_flaky():
            with open({str(log)!r}, "a") as log:
                log.write("x")
                assert log.tell() % 3 != 1
    """
    project.write("tests/test_it.py", flaky)
    commit(project.path, "flaky")
    found = project.json("test", "--python", "3.12", "--against", "flaky", status=0)["against"]
    assert [difference["effect"] for difference in found["differences"]] == ["flaky"]


def test_a_repro_is_run_on_both_builds(project):
    fix_the_crash(project)
    assert list(effects(project, "run", "crash.py", "--with", ".", status=0).values()) == ["fixes"]


CRASH_IMPORT = "from kiln.boom import answer, crash\n"
# What is added to the package, and the exception with which the script then ends.
HIDDEN_CRASHES = {
    "a syntax error": ("def (:\n", "SyntaxError"),
    "an exception on import": ("raise RuntimeError('no')\n", "RuntimeError"),
    "a missing library": ("import ctypes\ndef crash(): ctypes.CDLL('libabsent.so')\n", "OSError"),
    "another crash": ("import ctypes\nctypes.string_at(0)\n", None),
    "a hang": ("import time\ndef crash(): time.sleep(600)\n", None),
}


@pytest.mark.parametrize(("code", "exception"), HIDDEN_CRASHES.values(), ids=HIDDEN_CRASHES)
def test_what_only_hides_a_crash_does_not_pass_the_gate(project, code, exception):
    project.write("kiln/__init__.py", CRASH_IMPORT + code)
    arguments = ("crash.py", "--with", ".", "--python=3.12", "--timeout=3", "--against", "buggy")
    (difference,) = project.json("run", *arguments, status=1)["against"]["differences"]
    assert (difference["effect"], difference["exception"]) == ("breaks", exception)


def test_a_crash_that_became_an_exception_is_told_by_its_name(project):
    project.write("kiln/__init__.py", CRASH_IMPORT + "def crash(): raise ValueError('empty')\n")
    for command in (["run", "crash.py", "--with", "."], ["test"]):
        done = project.crashmatrix(*command, "--python=3.12", "--against", "buggy", status=0)
        assert "now raises ValueError from the line that crashed" in done.stdout


def test_a_suite_that_is_now_skipped_gives_no_answer(project):
    project.write(
        "tests/test_it.py", "import pytest\npytestmark = pytest.mark.skip\n" + dedent(TESTS)
    )
    done = project.crashmatrix("test", "--python=3.12", NO_FURTHER_RUNS, "--against", "buggy")
    assert done.returncode != 0
    assert "nothing got worse" not in done.stdout


def test_crashes_that_fail_no_test_are_differences(project):
    """Both sides also have a test that crashes, so pytest is started again on each."""
    tests = """
        import atexit, multiprocessing
        import pytest
        import kiln

        @pytest.fixture(scope="session")
        def shared(): return []

        def test_fill(shared): shared.append(1)
        def test_exit(): atexit.register(kiln.clean_up)
        def test_child():
            child = multiprocessing.get_context("fork").Process(target=kiln.clean_up)
            child.start()
            child.join()
        def test_crash(): kiln.crash()
        def test_read(shared): assert shared
    """
    project.write("tests/test_it.py", tests)
    project.write("kiln/__init__.py", CRASH_IMPORT + "clean_up = answer\n")
    commit(project.path, "tidy")
    edit(project.path / "kiln/__init__.py", "= answer", "= crash")
    assert effects(project, "test", NO_FURTHER_RUNS, against="tidy", status=1) == {
        "(exit)": "breaks",
        "test_child": "breaks",
        "test_crash": "still fails",
    }


def test_without_a_project_the_repros_themselves_are_compared(project):
    project.write("repros/one.py", "")
    commit(project.path, "sound")
    project.write("repros/one.py", "import os; os.abort()")
    found = project.json("run", "--python", "3.12", "--against", "sound", status=1)["against"]
    assert [difference["effect"] for difference in found["differences"]] == ["breaks"]


def test_an_unknown_commit_is_refused(project):
    said = project.crashmatrix("test", "--python", "3.12", "--against", "nope", status=2).stderr
    assert "no commit 'nope'" in said


def test_diff_pairs_two_commits_of_a_project_and_names_it_as_the_cause(project):
    fix_the_crash(project)
    commit(project.path, "fixed")
    for name in ("buggy", "fixed"):
        project.crashmatrix("run", "crash.py", "--python=3.12", f"--with=.@{name}", "--name", name)
    runs = ("results/buggy.jsonl", "results/fixed.jsonl")
    (change,) = project.json("diff", *runs)["changes"]
    assert change["kind"] == "fixed"
    assert "kiln" in json.dumps(change["causes"])


def test_diff_and_watch_go_test_by_test(project, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")

    def run_and_watch(name, status):
        options = ("--python=3.12", NO_FURTHER_RUNS, "--results", folder, "--name", name)
        project.crashmatrix("test", *options, status=1)
        arguments = (folder / f"{name}.jsonl", "--state", folder / "state.json")
        return project.crashmatrix("watch", *arguments, status=status).stdout

    assert "test_crash" in run_and_watch("old", 1)
    assert run_and_watch("again", 0) == ""
    # The cell's own outcome and signature stay as they were.
    edit(project.path / "kiln/boom.c", "42", "41")
    news = run_and_watch("new", 1)
    assert "test_answer" in news
    assert "test_always_wrong" not in news
    (change,) = project.json("diff", folder / "old.jsonl", folder / "new.jsonl", status=1)[
        "changes"
    ]
    assert (change["kind"], change["test"]) == ("newly broken", "tests/test_it.py::test_answer")
