"""A case that runs a command of an installed package."""

import pytest

from support.index import wheel_of

TOOL = """
import ctypes, os, subprocess, sys
kept = []
def report():
    print(sys.version_info[:2], sys.flags.dev_mode, sys.argv[1:])
def launch():
    if sys.argv[1] == "crash":
        if sys.version_info >= (3, 12):
            sys.exit("input.txt:1: a fault in the input")
        ctypes.string_at(0)
    if sys.argv[1] == "leak":
        return kept.extend([] for _ in range(100))
    print("launching", sys.flags.dev_mode, flush=True)
    os.execvp(sys.argv[1], sys.argv[1:])
"""
ENTRY_POINTS = "[console_scripts]\nlaunch = tool:launch\nreport = tool:report\n"


def write_repro(project, keys):
    files = {
        "tool.py": TOOL,
        "tool-1.0.dist-info/entry_points.txt": ENTRY_POINTS,
        "tool-1.0.data/scripts/in-shell": '#!/bin/sh\nexec report "$@"\n',
    }
    # One wheel for all tests, so that it is installed once for each interpreter.
    wheel = project.path.parent / "tool-1.0-py3-none-any.whl"
    if not wheel.exists():
        wheel.write_bytes(wheel_of("tool", "1.0", files))
    project.write("bug/repro.toml", f'dependencies = ["{wheel}"]\n{keys}')


def test_a_script_runs_on_the_cells_python_and_finds_the_others(project, where):
    write_repro(project, 'console-script = "launch"\nrun = "report --help"')
    cell = project.cell("bug", "--python", "3.12", "--python-arg=-Xdev", *where)
    assert cell["stdout"] == "launching True\n(3, 12) False ['--help']\n"


def test_so_does_one_for_an_interpreter_that_uv_cannot_start(project):
    write_repro(project, 'console-script = "launch"\nrun = "report"')
    cell = project.cell("bug", "--python", "3.12", "--arch", "aarch64")
    assert cell["stdout"] == "launching False\n(3, 12) False []\n", cell["message"]


def test_a_script_of_a_conda_package_runs_beside_those_from_pypi(project, where):
    cases = """
    conda = ["pygments"]
    cases.direct = { console-script = "pygmentize", run = "-V" }
    cases.on-path = { console-script = "launch", run = "pygmentize -V" }
    """
    write_repro(project, cases)
    for cell in project.cells("bug", "--python", "3.12", *where):
        assert "Pygments version" in cell["stdout"], cell["message"]


def test_a_command_that_is_no_python_script_runs_by_itself(project):
    write_repro(project, 'console-script = "in-shell"')
    assert project.cell("bug", "--python", "3.12")["stdout"] == "(3, 12) False []\n"
    refused = project.cell("bug", "--python", "3.12", "--python-arg=-O")
    assert refused["outcome"] == "unsupported"
    assert "in-shell is no Python script" in refused["message"]


def test_a_missing_script_is_unsupported(project):
    write_repro(project, 'console-script = "ls"')
    cell = project.cell("bug", "--python", "3.12")
    assert cell["outcome"] == "unsupported"
    assert "no console script 'ls'; they have in-shell, launch, report" in cell["message"]


@pytest.mark.parametrize("name", ["mypy trees.py", "../python", "-m"])
def test_a_script_is_named_by_one_word(project, name):
    project.write("bug/repro.toml", f'console-script = "{name}"')
    assert "not the name of a command" in project.crashmatrix("run", "bug", status=2).stderr


def test_bisect_takes_a_fault_in_the_input_for_the_end_of_a_crash(project):
    write_repro(project, 'console-script = "launch"\nrun = "crash"\nexpect.outcome = "segfault"')
    answer = project.json(
        "bisect", "bug", "--python", "3.11.2", "--python", "3.12.1", "--min-rate=0.5"
    )
    (boundary,) = answer["boundaries"]
    assert (boundary["kind"], boundary["is_fix"]) == ("fixed", True)
    assert "launch" in [frame["function"] for frame in answer["probes"][0]["python_stack"]]


@pytest.mark.parametrize(("check", "run"), [("leaks", "leak"), ("memory", "crash")])
def test_a_check_watches_the_script(project, check, run):
    write_repro(project, f'console-script = "launch"\nrun = "{run}"')
    cell = project.cell("bug", "--python", "3.11.2", "--check", check)
    assert cell["outcome"] == "sanitizer", cell["message"]


def test_the_shell_has_the_script_and_says_how_to_run_it(project):
    write_repro(project, 'console-script = "report"\nrun = "x"')
    done = project.crashmatrix("shell", "bug", "--python", "3.12", input="report y\n", status=0)
    assert "(3, 12) False ['y']" in done.stdout
    assert "/bin/report x" in done.stdout + done.stderr
