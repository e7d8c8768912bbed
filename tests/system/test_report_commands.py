"""`report` and `diff` as users type them, on runs of real interpreters."""

import json
import shlex

import pytest

from crashmatrix.reports.merge import results_file
from crashmatrix.reports.runs import read_run

from support.results import HOSTILE, cell, run_of

SEGFAULT = "import ctypes; ctypes.string_at(0)"


def store(project, name, *cells, **header):
    return project.write(name, results_file(run_of(*cells, **header)))


def test_shards_merge_and_a_missing_one_is_said(project):
    project.write("fine.py", "pass")
    pythons = ("--python", "3.11.1", "--python", "3.11.2")
    project.crashmatrix("run", "fine.py", *pythons, "--shard", "1/2", "--results", "shards/one")
    half = project.crashmatrix("report", "shards", "--strict", status=3)
    assert "INCOMPLETE RUN: shard 2/2 is missing" in half.stdout
    project.crashmatrix("report", "shards", "--format", "jsonl", "-o", "half.jsonl", status=0)

    second = project.crashmatrix("run", "fine.py", *pythons, "--shard", "2/2", "--json")
    project.write("shards/two.json", second.stdout)
    project.crashmatrix("report", "shards", "--strict", "--format=jsonl", "-oall.jsonl", status=0)
    whole = read_run(project.path / "all.jsonl")
    assert [cell.id for cell in whole.cells] == ["fine/default@3.11.1", "fine/default@3.11.2"]
    assert "No changes" in project.crashmatrix("diff", "all.jsonl", "shards", status=0).stdout
    lost = project.crashmatrix("diff", "shards", "half.jsonl", status=1).stdout
    assert "INCOMPLETE NEW RUN: shard 2/2 is missing" in lost
    assert "1 change: 1 no longer run" in lost


def test_diff_names_a_new_crash_whose_output_stays_text(project):
    run = ("run", "bug.py", "--python", "3.11.2", "--name")
    project.write("bug.py", "pass")
    project.crashmatrix(*run, "old", status=0)
    project.write("bug.py", f"import os; os.write(2, {HOSTILE.encode()!r}); {SEGFAULT}")
    project.crashmatrix(*run, "new", status=1)
    (change,) = project.json("diff", "results/old.jsonl", "results/new.jsonl", status=1)["changes"]
    assert (change["kind"], change["new"]["outcome"]) == ("newly broken", "segfault")

    newest = project.crashmatrix("report", "--format", "markdown", status=0)
    assert "results/new.jsonl" in newest.stderr
    assert "\n`````text\n<script>" in newest.stdout
    assert not set("\x00\x1b") & set(newest.stdout)

    project.crashmatrix(*run, "bare", "--no-backtrace", status=1)
    unframed = project.json("diff", "results/new.jsonl", "results/bare.jsonl", status=0)
    assert unframed["doubts"][0]["reason"] == "signatures not compared: NEW has no frames"


def boundary_found_by(project, change):
    (command,) = change["commands"]
    (boundary,) = project.json(*shlex.split(command)[1:], status=0)["boundaries"]
    return boundary["before"], boundary["after"]


def test_the_printed_command_locates_a_change_of_python(project):
    project.write("my bug.py", f"import sys\nif sys.version_info >= (3, 11, 2): {SEGFAULT}")
    for name, release in (("old", "3.11.1"), ("new", "3.11.2")):
        document = project.json("run", "my bug.py", "--python", release, "--env", "A=b c")
        # As if the floating request had come to this release on that day.
        document["cells"][0] |= {"id": "my bug/default@3.11", "request": {"python": "3.11"}}
        project.write(f"{name}.json", json.dumps(document))
    (change,) = project.json("diff", "old.json", "new.json", status=1)["changes"]
    assert boundary_found_by(project, change) == ("3.11.1", "3.11.2")


def test_the_printed_command_locates_a_change_of_package(project):
    project.write("bug/bug.py", "import six; assert six.__version__ < '1.16'")
    for name, version in (("old", "1.15.0"), ("new", "1.17.0")):
        toml = f'dependencies = ["six=={version}"]\n[cases.it]\nrun = ["bug.py"]'
        project.write("bug/repro.toml", toml)
        project.crashmatrix("run", "bug", "--python", "3.11.2", "--name", name)
    (change,) = project.json("diff", "results/old.jsonl", "results/new.jsonl", status=1)["changes"]
    assert change["causes"] == [
        {"axis": "package", "name": "six", "old": "1.15.0", "new": "1.17.0"}
    ]
    assert boundary_found_by(project, change) == ("1.15.0", "1.16.0")


@pytest.mark.parametrize(
    ("outcome", "status"), [("segfault", 0), ("unsupported", 0), ("unavailable", 3), ("error", 3)]
)
def test_strict_is_about_what_was_not_tested(project, outcome, status):
    store(project, "run.jsonl", cell(), cell(outcome, "3.13"))
    project.crashmatrix("report", "run.jsonl", "--strict", "-o", "out/report.txt", status=status)
    assert outcome in (project.path / "out/report.txt").read_text()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("report", "there is no run in results/"),
        ("report gone.jsonl", "cannot read gone.jsonl"),
        ("report notes.json -o run.jsonl", "notes.json is not a crashmatrix results file"),
        ("report run.jsonl --format html -o run.jsonl", "would overwrite the run"),
        ("report run.jsonl -o run.jsonl/page", "cannot write"),
        ("report shard.jsonl", "shard.jsonl names the shard '9/2'"),
        ("diff run.jsonl notes.json", "notes.json is not a crashmatrix results file"),
        ("diff run.jsonl run.jsonl -o run.jsonl", "would overwrite the run"),
    ],
)
def test_bad_input_is_refused_and_loses_nothing(project, command, message):
    before = store(project, "run.jsonl", cell()).read_bytes()
    store(project, "shard.jsonl", shard="9/2")
    project.write("notes.json", "[]")
    assert message in project.crashmatrix(*command.split(), status=2).stderr
    assert (project.path / "run.jsonl").read_bytes() == before
