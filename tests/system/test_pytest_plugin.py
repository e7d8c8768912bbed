"""The plugin, through real pytest processes."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from xml.etree import ElementTree

import pytest

from crashmatrix.pytest_plugin import SWITCHES, VALUE_OPTIONS
from crashmatrix.reports.runs import read_run

ABORT = "import os; os.abort()\n"
SEGFAULT = "import ctypes; ctypes.string_at(0)\n"
TWO_RELEASES = '[[sets.default]]\npython = ["3.11.1", "3.11.2"]\n'
ONE_RELEASE = "--crashmatrix-python=3.11.1"


def run_pytest(project, *arguments, status, env=None, cwd="."):
    own = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "no:hypothesispytest", "-Werror", *arguments],
        cwd=project.path / cwd,
        env=own | {"COLUMNS": "200"} | {name: str(value) for name, value in (env or {}).items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=900,
    )
    assert done.returncode == status, done.stdout[-5000:]
    assert "Exception ignored" not in done.stdout
    return done.stdout


def statuses(output):
    return dict(re.findall(r"(?m)^(\S+::\S+) ([A-Z]+)", output))


def only_run(project):
    (path,) = (project.path / "results").glob("*.jsonl")
    return read_run(path)


@pytest.mark.parametrize(
    "arguments", [[], ["tests"], ["tests/test_x.py"], ["tests/test_x.py::test_own"]]
)
def test_a_repro_file_among_ordinary_tests_hides_none(project, arguments):
    project.write("tests/repro.toml", '[cases.suite]\nrun = ["-m", "pytest"]\n')
    project.write("tests/conftest.py", "import pytest\n@pytest.fixture\ndef word(): return 1\n")
    project.write("tests/test_x.py", "def test_own(word): pass\n")
    output = run_pytest(project, *arguments, "-v", status=0)
    assert statuses(output) == {"tests/test_x.py::test_own": "PASSED"}
    assert not (project.path / "results").exists()


def test_an_ordinary_test_among_repros_runs_beside_them(project):
    project.write("repros/test_ordinary.py", "def test_own(): assert False\n")
    project.write("repros/test_named_like_one.py", ABORT)
    project.write("repros/bug/repro.toml", 'run = ["-m", "unittest"]\n')
    project.write("repros/bug/test_its_program.py", ABORT + "def test_it(): pass\n")
    found = statuses(run_pytest(project, "repros", "-v", ONE_RELEASE, status=1))
    assert found.keys() == {
        "repros/test_ordinary.py::test_own",
        "repros/test_ordinary.py::default[3.11.1]",
        "repros/test_named_like_one.py::default[3.11.1]",
        "repros/bug/repro.toml::default[3.11.1]",
    }
    assert found["repros/test_ordinary.py::test_own"] == "FAILED"


def test_verdicts_become_pytest_outcomes(project):
    project.write("matrix.toml", TWO_RELEASES)
    project.write("repros/known/repro.py", SEGFAULT)
    project.write(
        "repros/known/repro.toml", 'expect = [{ python = "3.11.1", outcome = "segfault" }]'
    )
    project.write("repros/gone/repro.py", "")
    project.write(
        "repros/gone/repro.toml", 'requires-python = ">=3.11.2"\nexpect = [{ outcome = "abort" }]'
    )
    project.write("repros/fine.py", "")

    output = run_pytest(project, "repros/", "-v", "--junitxml=junit.xml", status=1)
    assert statuses(output) == {
        "repros/fine.py::default[3.11.1]": "PASSED",
        "repros/fine.py::default[3.11.2]": "PASSED",
        "repros/gone/repro.toml::default[3.11.1]": "SKIPPED",
        "repros/gone/repro.toml::default[3.11.2]": "FAILED",
        "repros/known/repro.toml::default[3.11.1]": "XFAIL",
        "repros/known/repro.toml::default[3.11.2]": "FAILED",
    }
    assert "expected abort, got pass" in output
    assert "expected pass, got segfault" in output
    assert "crashmatrix run repros/known --python 3.11.2" in output
    suite = ElementTree.parse(project.path / "junit.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["6", "2", "2"]

    def essence(cells):
        return {cell["id"]: (cell["outcome"], cell["verdict"], cell["rerun"]) for cell in cells}

    assert only_run(project).complete
    (path,) = (project.path / "results").iterdir()
    recorded = map(json.loads, path.read_text().splitlines()[1:-1])
    assert essence(recorded) == essence(project.cells())

    assert list(statuses(run_pytest(project, "--lf", "-v", status=1)).values()) == ["FAILED"] * 2
    output = run_pytest(project, "-v", "-k", "known and 3.11.1", status=0)
    assert statuses(output) == {"repros/known/repro.toml::default[3.11.1]": "XFAIL"}
    run_pytest(project, "--runxfail", "repros/known/repro.toml::default[3.11.1]", status=1)


@pytest.mark.parametrize(
    ("cwd", "arguments", "cells"),
    [
        (".", [], 3),
        (".", ["repros"], 3),
        (".", ["repros/test_folder"], 1),
        (".", ["repros/test_loose.py"], 1),
        (".", ["--ignore=repros/test_folder"], 2),
        ("repros", [], 3),
        ("repros/test_folder", [], 1),
    ],
)
def test_a_repros_files_are_never_imported(project, cwd, arguments, cells):
    for name in ("conftest.py", "test_inner.py", "__init__.py", "repro.py"):
        project.write(f"repros/test_folder/{name}", ABORT)
        project.write(f"data/deep/down/{name}", ABORT)
    project.write("repros/test_folder/repro.toml", "")
    project.write("data/deep/down/repro.toml", "")
    project.write("repros/test_loose.py", ABORT)
    project.write("repros/conftest.py", ABORT)
    output = run_pytest(project, *arguments, "--co", "-q", ONE_RELEASE, status=0, cwd=cwd)
    assert output.count("::default[3.11.1]") == cells
    assert not list(project.path.rglob("results"))


@pytest.mark.parametrize("repros_elsewhere", [False, True])
def test_without_repros_the_harness_is_not_even_imported(project, repros_elsewhere):
    if repros_elsewhere:
        project.write("pytest.ini", "[pytest]\ntestpaths = tests\n")
        project.write("repros/test_crash.py", ABORT)
    project.write(
        "tests/repros/test_ordinary.py",
        """
        import sys

        def test_modules():
            assert {name for name in sys.modules if name.startswith("crashmatrix")} == {
                "crashmatrix", "crashmatrix.pytest_plugin", "crashmatrix.pytest_plugin.discovery"
            }
        """,
    )
    output = run_pytest(project, "-q", status=0, env={"CRASHMATRIX_CACHE_DIR": project.path / "c"})
    assert "1 passed" in output
    assert "crashmatrix" not in output
    assert not (project.path / "c").exists()
    assert not (project.path / "results").exists()


def test_cells_that_did_not_run_never_look_green(project):
    project.write("repros/fine.py", "")
    project.write(
        "matrix.toml",
        '[[sets.default]]\npython = "3.11.1"\nbuild = ["release", "asan"]\n',
    )
    output = run_pytest(project, "-v", status=0)
    assert list(statuses(output).values()) == ["PASSED", "SKIPPED"]
    run_pytest(project, status=1, env={"CI": "true"})
    assert "NOTHING RAN" in run_pytest(project, "-k", "asan", status=1)

    empty = {"CRASHMATRIX_CACHE_DIR": project.path / "cache"}
    output = run_pytest(project, "-v", ONE_RELEASE, "--crashmatrix-offline", status=1, env=empty)
    assert list(statuses(output).values()) == ["FAILED"]
    assert "error: " in output


def test_output_stays_text_and_a_stopped_run_is_incomplete(project):
    noise = "\x1b[2J\0<b>\n::error::boom\n##[group]x"
    project.write("repros/a.py", f"import sys; print({noise!r}); sys.exit({noise!r})")
    project.write("repros/b.py", "")
    output = run_pytest(project, "-x", ONE_RELEASE, "--junitxml=junit.xml", status=1)
    assert "boom" in output
    assert not re.search(r"(?m)[\x1b\0]|^\s*::|##\[", output)
    ElementTree.parse(project.path / "junit.xml")
    assert not only_run(project).complete


@pytest.mark.parametrize(
    ("argument", "said"),
    [
        ("--crashmatrix-build=fast", "'--crashmatrix-build'"),
        ("--crashmatrix-set=nope", "no set is named 'nope'"),
    ],
)
def test_wrong_options_are_usage_errors(project, argument, said):
    project.write("repros/fine.py", "")
    output = run_pytest(project, argument, status=4)
    assert said in output
    assert "Traceback" not in output


def test_every_option_is_one_of_runs():
    from crashmatrix.cli.run import command

    flags = {
        flag
        for parameter in command.params
        for flag in (*parameter.opts, *parameter.secondary_opts)
    }
    assert {f"--{name}" for name in (*VALUE_OPTIONS, *SWITCHES)} <= flags


def test_four_workers_on_an_empty_cache_install_each_interpreter_once(project):
    project.write("matrix.toml", TWO_RELEASES)
    for number in range(6):
        project.write(f"repros/r{number}.py", "")
    # Each worker logs the installations that it makes itself.
    project.write(
        "conftest.py",
        """
        from crashmatrix import Progress

        def activity(self, text, silent=Progress.activity):
            with open("activities.txt", "a") as log:
                print(text, file=log)
            return silent(self, text)

        Progress.activity = activity
        """,
    )
    empty = {"CRASHMATRIX_CACHE_DIR": project.path / ".cache"}
    assert "12 passed" in run_pytest(
        project, "-n4", "--crashmatrix-no-backtrace", status=0, env=empty
    )
    log = (project.path / "activities.txt").read_text()
    assert sorted(re.findall(r"installing Python (\S+)", log)) == ["3.11.1", "3.11.2"]
    run = only_run(project)
    assert (len(run.cells), run.complete) == (12, True)


SOCKET_WORKER = """
from execnet.gateway_base import get_execmodel
from execnet.script import socketserver

socketserver.execmodel = get_execmodel("main_thread_only")
listening = socketserver.bind_and_listen(("127.0.0.1", 0), socketserver.execmodel)
print(listening.getsockname()[1], flush=True)
socketserver.startserver(listening)
"""


def test_remote_workers_with_their_own_caches_run_the_controllers_plan(project, tmp_path_factory):
    project.write("matrix.toml", '[[sets.default]]\npython = "3.12"\n')
    for number in range(4):
        project.write(f"repros/r{number}.py", "")
    project.write("repros/known/repro.py", ABORT)
    project.write("repros/known/repro.toml", 'expect = [{ outcome = "abort" }]')
    (planned,) = {cell["release"] for cell in project.json("list")["cells"]}
    homes = [tmp_path_factory.mktemp("worker") for _ in range(2)]
    with ExitStack() as workers:
        targets = []
        for home in homes:
            # Left to itself, this worker would find no 3.12 that conda-forge provides.
            own = {"CRASHMATRIX_CACHE_DIR": str(home / "cache"), "CRASHMATRIX_PROVIDERS": "apt"}
            server = subprocess.Popen(
                [sys.executable, "-c", SOCKET_WORKER],
                cwd=home,
                env=os.environ | own,
                stdout=subprocess.PIPE,
                text=True,
            )
            workers.enter_context(server)
            workers.callback(server.kill)
            targets.append(f"--tx=socket=127.0.0.1:{int(server.stdout.readline())}")
        output = run_pytest(
            project,
            *(project.path / "repros", "--dist=load", *targets, "--rsyncdir=repros"),
            *("--crashmatrix-no-backtrace", "-Wignore::DeprecationWarning"),
            status=0,
        )
    assert "4 passed, 1 xfailed" in output
    run = only_run(project)
    assert run.complete
    assert {(c.environment.python, c.environment.provider) for c in run.cells} == {
        (planned, "conda-forge")
    }
    assert f"crashmatrix run repros/known --python {planned}" in {c.rerun for c in run.cells}
    for home in homes:
        assert len(list(home.glob("cache/store/interpreters/*.seal"))) == 1
        assert not list(home.rglob("results"))
