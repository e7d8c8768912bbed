"""Bisecting real CPython releases."""

import shlex
import time

import pytest

from crashmatrix.config.repros import load_repro
from crashmatrix.engine.evidence import Sought
from crashmatrix.engine.sampler import open_sampler
from crashmatrix.environments.resolve import resolver_for
from crashmatrix.investigate.axes.releases import release_axis, releases_of
from crashmatrix.investigate.bisect.run import bisect_axis
from crashmatrix.investigate.bisect.search import Rules
from crashmatrix.model.cells import Cell
from crashmatrix.model.environment import EnvRequest
from crashmatrix.reports.runs import read_run

from support import ROOT

REPROS = ROOT / "repros"
TWO = ("--python", ">=3.11.1,<=3.11.2")


def sides(found):
    return [(b["before"], b["after"], b["from"], b["to"]) for b in found["boundaries"]]


def test_frame_getback_was_fixed_in_3_11_2(project):
    found = project.json("bisect", REPROS / "frame-getback", "--case", "frame-new", *TWO, status=0)
    assert sides(found) == [("3.11.1", "3.11.2", "segfault", "pass")]
    (boundary,), (bad, good) = found["boundaries"], found["probes"]
    assert (boundary["axis"], boundary["case"], boundary["untested"]) == ("python", "frame-new", [])
    assert boundary["confidence"] >= 0.99
    assert boundary["signature"] == bad["signature"]
    assert "PyFrame_GetBack" in [frame["function"] for frame in bad["frames"]]
    assert (bad["counts"], good["counts"]) == ({"segfault": 4}, {"pass": 57})
    assert "already bad in the oldest version of 3.11 tried: Python 3.11.1" in found["text"]
    assert "cpython/compare/v3.11.1...v3.11.2" in found["text"]
    recorded = read_run(next((project.path / "results").iterdir()))
    assert recorded.complete
    assert [cell.id for cell in recorded.cells] == [bad["id"], good["id"]]


def test_an_error_of_the_environment_after_a_crash_is_named_and_is_no_fix(project):
    source = """
        import ctypes, sys
        new = sys.version_info >= (3, 11, 2)
        ctypes.CDLL("libabsent.so.1") if new else ctypes.string_at(0)
    """
    project.write("bug.py", source)
    found = project.json("bisect", "bug.py", *TWO, "--min-rate", "0.5", status=0)
    (boundary,) = found["boundaries"]
    assert (boundary["kind"], boundary["is_fix"]) == ("now-raises", False)
    assert "raises OSError from 3.11.2" in found["text"]


def test_a_crash_in_another_library_on_a_later_line_is_a_boundary(project):
    source = """
        import ctypes, faulthandler, sys
        if sys.version_info < (3, 11, 2):
            faulthandler._read_null()
        ctypes.string_at(0)
    """
    project.write("bug.py", source)
    found = project.json("bisect", "bug.py", *TWO, status=0)
    assert sides(found) == [("3.11.1", "3.11.2", "segfault", "segfault")]
    assert found["boundaries"][0]["kind"] == "different-crash"


def test_a_hang_and_a_change_between_series(project):
    arguments = ("--python", "3.11.2", "--python", "3.12.3", "--min-rate", "0.5")
    found = project.json("bisect", REPROS / "exit-deadlock-threadlocal", *arguments, status=0)
    assert sides(found) == [("3.11.2", "3.12.3", "timeout", "pass")]
    assert found["boundaries"][0]["between_series"]
    assert found["boundaries"][0]["untested"] == ["3.12.0", "3.12.1", "3.12.2"]
    assert found["probes"][0]["counts"] == {"timeout": 2}


def test_a_flaky_crash_is_repeated_until_a_pass_means_something(project):
    project.write(
        "flaky one.py",
        """
        import os, sys
        if sys.version_info[2] == 2 and os.urandom(1)[0] < 100:
            os.abort()
        """,
    )
    arguments = (*TWO, "--python-arg=-S", "--env", "A=b c")
    text = project.crashmatrix("bisect", "flaky one.py", *arguments, status=0).stdout
    assert "introduced: Python 3.11.1 -> 3.11.2, pass -> abort" in text
    assert "already bad" not in text
    again = ["crashmatrix", "bisect", "flaky one.py", *TWO, "--env", "A=b c", "--python-arg=-S"]
    assert shlex.split(text.splitlines()[-1]) == again


def test_a_signature_that_drifts_is_shown_and_makes_no_boundary(project):
    project.write("drift.py", "import sys; raise ValueError(sys.version_info[2])")
    found = project.json("bisect", "drift.py", *TWO, "--min-rate", "0.5", status=0)
    assert found["boundaries"] == []
    assert "fail: ValueError: 2 (3.11.2)" in found["text"]


def test_passes_say_what_rate_they_rule_out(project):
    project.write("fine.py", "")
    found = project.json("bisect", "fine.py", *TWO, "--min-rate", "0.5", status=0)
    assert found["boundaries"] == []
    assert found["cases"][0]["rate_ruled_out"] == pytest.approx(1 - 0.01 ** (1 / 9), abs=1e-4)


@pytest.mark.parametrize("script", ["import not_there", "def broken(:"])
def test_nothing_testable_is_no_answer(project, script):
    project.write("bad.py", script)
    found = project.json("bisect", "bad.py", *TWO, status=3)
    assert list(found["cases"][0]["untested"]) == ["3.11.1", "3.11.2"]
    assert "no answer" in found["text"]


def test_an_outage_is_no_answer(project):
    project.write("fine.py", "")
    empty = {"CRASHMATRIX_CACHE_DIR": project.path / "cache"}
    assert not project.crashmatrix("bisect", "fine.py", "--offline", env=empty, status=3).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--python 3.11.1", "takes two releases"),
        ("--python 3.13 --python 3.13t", "separately"),
        ("--good v1", "go together"),
        ("--build debug --build release", "give it once"),
        ("--package ./x", "use --git"),
        ("--package x --python 3.11.*", "takes one interpreter"),
        ("--git nowhere --good a --bad b", "not a folder"),
        ("--confidence nan", "give a number"),
    ],
)
def test_wrong_usage(project, arguments, message):
    project.write("fine.py", "")
    assert message in project.crashmatrix("bisect", "fine.py", *arguments.split(), status=2).stderr


def test_a_deadline_leaves_versions_untested_and_infers_none(services, project):
    repro, requests = load_repro(project.write("fine.py", "")), [EnvRequest(python=TWO[1])]
    choices = releases_of(resolver_for(services), requests)
    axis = release_axis(
        Cell(repro=repro, case=repro.cases[0], choice=choices[0]), choices, requests
    )
    found = bisect_axis(open_sampler(services), axis, Sought(), Rules(), time.monotonic())
    assert (found.expired, found.answered, found.inferred) == (True, False, ())
    assert found.untested == {"3.11.1": "time ran out", "3.11.2": "time ran out"}


def test_a_range_does_not_reach_across_a_release_that_could_not_be_tested(project):
    project.write("a.py", "import os, sys\nif sys.version_info[2] == 1: import absent\nos.abort()")
    (found,) = project.json("bisect", "a.py", "--python", ">=3.11.0,<=3.11.2")["cases"]
    spans = [(span["first"], span["last"], span["already_bad"]) for span in found["spans"]]
    assert spans == [("3.11.0", "3.11.0", True), ("3.11.2", "3.11.2", False)]


def test_a_series_that_is_left_out_is_a_gap(services, project):
    repro = load_repro(project.write("fine.py", ""))
    requests = [EnvRequest(python="3.10.0"), EnvRequest(python="3.12.0")]
    choices = releases_of(resolver_for(services), requests)
    points = release_axis(
        Cell(repro=repro, case=repro.cases[0], choice=choices[0]), choices, requests
    ).points
    assert [(point.name, point.gap) for point in points if point.gap] == [
        ("3.11", "--python leaves it out")
    ]


def test_a_range_of_one_release_is_run_and_is_no_answer(project):
    project.write("fails.py", "raise SystemExit(1)")
    found = project.json("bisect", "fails.py", "--python", ">3.11.1,<3.11.3", status=3)
    assert found["cases"][0]["run"] == ["3.11.2"]
    assert "only one version could be tested" in found["text"]
