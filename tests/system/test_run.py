"""`run`, `list` and `doctor` as users type them."""

import json
import os
import pty
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from support import ROOT

SEGFAULT = "import ctypes; ctypes.string_at(0)"
ONE = ("--python", "3.11.2")


def test_a_founding_bug_shows_on_its_release_and_not_on_the_next(project):
    cells = project.cells(
        ROOT / "repros/frame-getback",
        "--case",
        "frame-new",
        "--python",
        ">=3.11.1,<3.11.3",
        status=0,
    )
    seen = {cell["environment"]["python"]: (cell["outcome"], cell["verdict"]) for cell in cells}
    assert seen == {"3.11.1": ("segfault", "expected"), "3.11.2": ("pass", "expected")}
    assert {cell["id"] for cell in cells} == {
        f"frame-getback/frame-new@{python}" for python in seen
    }


def test_debug_and_free_threaded_builds_are_what_they_claim(project):
    project.write("a.py", "import sys; print(sys.abiflags)")
    debug = project.cell("a.py", "--python", "latest", "--build", "debug")
    threaded = project.cell("a.py", "--python", "3.14t")
    assert (debug["stdout"], debug["environment"]["build"]) == ("d\n", "debug")
    assert debug["environment"]["provider"] == "apt"
    assert (threaded["stdout"], threaded["environment"]["free_threaded"]) == ("t\n", True)
    assert threaded["id"] == "a/default@3.14t"


def test_an_interpreter_by_path_keeps_its_own_packages(project):
    project.write("a.py", "import msgspec, six")
    cell = project.cell("a.py", "--python", sys.executable, "--with", "six", status=0)
    assert cell["environment"]["provider"] == "path"


@pytest.mark.parametrize("axis", ["--build debug", "--libc musl"])
def test_an_interpreter_that_is_not_what_was_asked_for_is_an_error(project, axis):
    project.write("a.py", "")
    cell = project.cell("a.py", "--python", sys.executable, *axis.split(), status=3)
    assert cell["outcome"] == "error"
    assert f"where {axis.split()[1]} was asked for" in cell["message"]


def test_the_summary_has_a_line_for_each_repro_reruns_and_counts(project):
    project.write("repros/crash.py", SEGFAULT)
    project.write("repros/fine.py", "")
    project.write("repros/later.py", '# /// script\n# requires-python = ">=3.12"\n# ///\n')
    done = project.crashmatrix("run", *ONE, status=1)
    lines = [line.split() for line in done.stdout.splitlines()]
    assert list(map(" ".join, lines[:5])) == [
        "UNEXPECTED segfault in crash. 1 repro passed as expected. NOT RUN: later.",
        "",
        "! crash segfault on 3.11.2 (unexpected)",
        "later not run on 3.11.2 (unsupported)",
        "fine pass on 3.11.2",
    ]
    grid = project.crashmatrix("run", *ONE, "--grid", status=1).stdout
    assert ["crash", "segfault!"] in [line.split() for line in grid.splitlines()]
    assert " ".join(lines[-1]) == "3 cells: 1 expected, 1 unexpected; 1 SKIPPED: 1 unsupported"
    assert "crashmatrix run repros/crash.py --python 3.11.2" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr
    assert "[3/3]" in done.stderr


def test_a_terminal_gets_a_live_display(project):
    project.write("a.py", "import time; time.sleep(0.3)")
    terminal, side = pty.openpty()
    with project.start("run", "a.py", *ONE, stdout=side, stderr=side, env={"TERM": "xterm"}) as run:
        os.close(side)
        shown = b""
        with (
            open(terminal, "rb", buffering=0) as screen,
            pytest.raises(OSError, match="Input/output"),
        ):
            while True:
                shown += screen.read(65536)
    assert run.returncode == 0
    assert b"\x1b[2K" in shown
    assert b"1 cell: 1 expected" in shown


def test_the_rerun_command_gives_the_same_cell(project):
    project.write(
        "a b/it's é.py", "import os, sys, six; print(os.environ['V'], sys.flags.dev_mode)"
    )
    options = ("--env", "V=$(x) 'y'", "--python-arg=-Xdev", "--with", "six")
    first = project.cell("a b/it's é.py", "--python", "3.12", *options, env={"LC_ALL": "C"})
    again = project.cell(*shlex.split(first["rerun"])[2:])
    assert first["stdout"] == again["stdout"] == "$(x) 'y' True\n"
    assert again["request"]["python"] == first["environment"]["python"]
    assert again["requested_packages"] == [f"six=={first['packages']['six']}"]


def test_results_hold_no_home_or_cache_path(project, services):
    project.write("a.py", f"import json; print({str(Path.home() / 'x')!r}); json.loads('')")
    project.crashmatrix("run", "a.py", *ONE, "--name", "run", env={"SECRET": "hunter2"}, status=1)
    text = (project.path / "results/run.jsonl").read_text()
    header, cell, end = map(json.loads, text.splitlines())
    assert (header["schema"], end["cells"], cell["stdout"]) == (1, 1, "~/x\n")
    assert 'File "./a.py"' in cell["stderr"]
    for private in (services.settings.cache_dir, f"{Path.home()}/", project.path, "hunter2"):
        assert str(private) not in text


def test_files_arrive_byte_for_byte(project):
    cells = project.cells(ROOT / "repros/tokenizer-long-last-line", "--python", "3.11.0", status=0)
    (crashed,) = (cell for cell in cells if not cell["control"])
    assert crashed["outcome"] == "abort"
    assert crashed["signature"] == "abort: bad trailing pad byte"


@pytest.mark.parametrize(
    ("control", "outcome", "message"),
    [
        ("pass", "pass", ""),
        ("raise SystemExit('no')", "unsupported", "its control c ends in fail: no"),
    ],
)
def test_a_control_gates_even_when_it_is_not_selected(project, control, outcome, message):
    config = f'[cases.a]\nrun = ["-c", ""]\n[cases.c]\nrun = ["-c", "{control}"]\ncontrol = true'
    project.write("bug/repro.toml", config)
    cell = project.cell("bug", *ONE, "--case", "a")
    assert (cell["outcome"], cell["message"]) == (outcome, message)


def test_repeats_are_counted_and_outcomes_are_never_cached(project):
    counter = project.write("count", "")
    project.write(
        "a.py",
        f"""
        import os
        with open({str(counter)!r}, "a") as file:
            file.write("x")
        if os.path.getsize({str(counter)!r}) % 4 == 0:
            os.abort()
        """,
    )
    cell = project.cell("a.py", *ONE, "--repeat", "8", "--no-backtrace", status=1)
    assert (cell["outcome"], cell["counts"], cell["frames"]) == (
        "abort",
        {"pass": 6, "abort": 2},
        [],
    )
    done = project.crashmatrix("run", "a.py", *ONE, "--repeat", "4", "--no-backtrace")
    assert "flaky: 1 of 4 runs (25%)" in done.stdout
    assert counter.stat().st_size == 12


@pytest.mark.parametrize(("setting", "outcome"), [("true", "abort"), ("false", "pass")])
def test_a_case_can_ignore_its_childrens_crashes(project, setting, outcome):
    project.write("bug/repro.py", "import os\nos.wait() if os.fork() else os.abort()")
    project.write("bug/repro.toml", f"child-crashes = {setting}")
    assert project.cell("bug", *ONE, "--no-backtrace")["outcome"] == outcome


def test_an_untraced_crash_says_why_it_has_no_frames(project):
    project.write("bug/repro.py", SEGFAULT)
    project.write("bug/repro.toml", "trace = false")
    cell = project.cell("bug", *ONE)
    assert (cell["outcome"], cell["frames"]) == ("segfault", [])
    assert "no native frames: the program was not traced" in cell["notes"][0]


def test_a_missing_engine_is_unavailable_and_the_rest_runs(project):
    project.write("a.py", "")
    arguments = ("a.py", *ONE, "--libc", "glibc", "--libc", "musl")
    env = {"DOCKER_HOST": f"unix://{project.path}/none.sock"}
    cells = {cell["outcome"]: cell for cell in project.cells(*arguments, env=env, status=0)}
    assert cells.keys() == {"pass", "unavailable"}
    assert "sudo apt-get install docker.io" in cells["unavailable"]["message"]
    assert cells["unavailable"]["environment"] is None
    project.crashmatrix("run", *arguments, env=env | {"CI": "true"}, status=3)
    findings = project.json("doctor", env=env, status=0)["findings"]
    available = {finding["name"]: finding["available"] for finding in findings}
    assert (available["containers and musl"], available["provider conda-forge"]) == (False, True)


def test_selecting_nothing_is_not_a_success(project):
    project.write("a.py", "")
    assert "nothing ran" in project.crashmatrix("run", "a.py", *ONE, "-k", "zzz", status=3).stderr


def test_with_no_version_named_each_default_series_is_used(project):
    project.write("a.py", "")
    series = [cell["request"]["python"] for cell in project.json("list", "a.py")["cells"]]
    assert series == [f"3.{minor}" for minor in range(9, 9 + len(series))]
    assert "3.14" in series


def test_a_set_chooses_repros_that_are_not_default(project):
    shutil.copytree(ROOT / "repros", project.path / "repros")
    shutil.copy(ROOT / "matrix.toml", project.path)
    listed = project.json("list", "--set", "real")["cells"]
    assert {cell["repro"] for cell in listed} == {path.name for path in ROOT.glob("repros/real-*")}


def test_json_has_the_cells_in_the_order_of_the_plan_whichever_ends_first(project):
    project.write(
        "repros/first.py",
        f"""
        import pathlib, time
        results = pathlib.Path({str(project.path / "results")!r})
        while not any(b'"id":"second/' in path.read_bytes() for path in results.iterdir()):
            time.sleep(0.01)
        """,
    )
    project.write("repros/second.py", "")
    cells = project.cells(*ONE, "--jobs", "2", status=0)
    assert [cell["id"] for cell in cells] == ["first/default@3.11.2", "second/default@3.11.2"]


def test_a_script_takes_the_package_folders_that_it_imports_along(project):
    project.write("shop/__init__.py", "")
    project.write("shop/model.py", "from storage.files import read\nimport helper\nread()\n")
    project.write("storage/files.py", "def read():\n    open('storage/small.txt').close()\n")
    project.write("storage/small.txt", "text")
    project.write("storage/.env", "SECRET=1")
    project.write("helper.py", "")
    project.write("unused/module.py", "")
    # An installed package goes before a folder of its name, which may be its unbuilt sources.
    project.write("six/__init__.py", "raise SystemExit('the folder was imported')")
    project.write(
        "app.py",
        """
        import os, six
        import shop.model
        assert not os.path.exists("storage/.env") and not os.path.exists("unused")
        """,
    )
    cell = project.cell("app.py", "--python", "3.12", "--with", "six", status=0)
    assert cell["outcome"] == "pass"
    assert cell["caveats"] == ["it got the installed six, and not the folder beside it"]

    project.write("storage/model.bin", bytes(33 << 20))
    cell = project.cell("app.py", "--python", "3.12", "--with", "six", status=1)
    assert "FileNotFoundError" in cell["message"]
    assert any("storage is too large" in caveat for caveat in cell["caveats"])
