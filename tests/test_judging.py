"""Version specs, verdicts and exit statuses."""

import pytest
from packaging.version import Version

from crashmatrix.config.tables import convert
from crashmatrix.engine.judge import judge
from crashmatrix.interpreters.providers.conda_forge import cpython_builds
from crashmatrix.model.environment import Environment, EnvRequest
from crashmatrix.model.repro import Expectation
from crashmatrix.model.results import CellResult, Frame
from crashmatrix.model.versions import parse_python, python_matches
from crashmatrix.model.vocabulary import Outcome, Verdict
from crashmatrix.reports.summary import exit_status
from crashmatrix.store.channels.conda_downloads import Package

RELEASES = "3.6.15 3.10.9 3.11.0rc1 3.11.1 3.11.2 3.11.10 3.12.0 3.13.0b1"


@pytest.mark.parametrize(
    ("spec", "selected"),
    [
        ("3.11.1", "3.11.1"),
        ("3.11", "3.11.10"),
        ("3.11t", "3.11.10"),
        ("3.11.*", "3.11.1 3.11.2 3.11.10"),
        ("3.11t.*", "3.11.1 3.11.2 3.11.10"),
        ("<3.11.2", "3.10.9 3.11.1"),
        (">=3.11.0rc1,<3.11.2", "3.11.0rc1 3.11.1"),
        ("3.13.0b1", "3.13.0b1"),
        ("3.13", ""),
        ("latest", "3.12.0"),
        ("prerelease", "3.13.0b1"),
    ],
)
def test_a_spec_selects(spec, selected):
    parsed = parse_python(spec)
    assert [str(each) for each in parsed.select(map(Version, RELEASES.split()))] == selected.split()
    assert parsed.free_threaded == ("1t" in spec)


@pytest.mark.parametrize(
    ("specifier", "version", "matches"),
    [
        (">=3.12", "3.12.0b1", True),
        ("<3.12", "3.12.0b1", False),
        (">=3.12.0b2", "3.12.0b1", False),
        ("<3.12.0rc1", "3.12.0b1", True),
        ("3.11", "3.11.7", True),
        ("3.11.1", "3.11.10", False),
    ],
)
def test_a_pre_release_counts_as_its_final_release(specifier, version, matches):
    assert python_matches(specifier, version) == matches


def test_only_cpython_release_builds_are_taken_from_conda_forge():
    names = """h2782a2a_0_cpython h357f687_1005 0 h9ebbce0_100_cp313 h6355ac2_0_cp313t 0_73_pypy
        0_native230_graalpy h4724d56_2_debug_cp313 h1234567_0_debug_cpython"""
    builds = [Package("python", "3", name) for name in names.split()]
    with_gil, without = (cpython_builds(builds, free_threaded=flag) for flag in (False, True))
    assert (with_gil, without) == (builds[:4], builds[4:5])


def result(outcome, verdict=Verdict.SKIPPED, **more):
    environment = Environment(
        python="3.11.1",
        free_threaded=False,
        build="release",
        libc="glibc",
        arch="x86_64",
        provider="conda-forge",
        runtime="host",
        emulated=False,
    )
    return CellResult(
        id="r/c@3.11.1",
        repro="r",
        case="c",
        request=EnvRequest(python="3.11.1"),
        environment=environment,
        packages={"cython": "3.0.0b3"},
        outcome=Outcome(outcome),
        verdict=Verdict(verdict),
        **more,
    )


SEGFAULT = {"outcome": "segfault"}
IN_F = {"frames": (Frame(function="g"), Frame(function="f.isra.0"))}


@pytest.mark.parametrize(
    ("expectations", "outcome", "details", "verdict"),
    [
        ([], "pass", {}, "expected"),
        ([], "segfault", {}, "broken"),
        ([SEGFAULT], "segfault", {}, "expected"),
        ([SEGFAULT], "pass", {}, "fixed"),
        ([SEGFAULT], "abort", {}, "changed"),
        ([SEGFAULT], "error", {}, "skipped"),
        ([SEGFAULT | {"flaky": True}], "pass", {}, "expected"),
        ([{"outcome": ["abort", "segfault"]}], "segfault", {}, "expected"),
        ([SEGFAULT | {"python": ">=3.11.2"}], "segfault", {}, "broken"),
        ([SEGFAULT | {"build": "debug"}], "pass", {}, "expected"),
        ([SEGFAULT | {"free-threaded": True}], "pass", {}, "expected"),
        ([SEGFAULT | {"packages": {"cython": "<3.0.0rc1"}}], "pass", {}, "fixed"),
        ([SEGFAULT | {"packages": {"numpy": "<2"}}], "pass", {}, "expected"),
        ([{"outcome": "pass", "libc": "glibc"}, SEGFAULT], "segfault", {}, "broken"),
        (
            [{"outcome": "assert", "message": "a == b"}],
            "assert",
            {"message": "(a == b)"},
            "expected",
        ),
        ([{"outcome": "assert", "message": "a == b"}], "assert", {"message": "c"}, "changed"),
        ([SEGFAULT | {"frame": "f"}], "segfault", IN_F, "expected"),
        (
            [SEGFAULT | {"frame": "B::f"}],
            "segfault",
            {"frames": (Frame(function="a::B::f"),)},
            "expected",
        ),
        ([SEGFAULT | {"frame": "isra"}], "segfault", IN_F, "changed"),
    ],
)
def test_verdict(expectations, outcome, details, verdict):
    entries = [convert(each, Expectation) for each in expectations]
    assert judge(result(outcome, **details), entries).verdict == verdict


def test_a_frame_that_cannot_be_checked_is_said_to_be_unchecked():
    judged = judge(result("segfault"), [convert(SEGFAULT | {"frame": "f"}, Expectation)])
    assert (judged.verdict, judged.notes) == (
        "expected",
        ("frame f is unchecked: no frames collected",),
    )


@pytest.mark.parametrize(
    ("cells", "strict", "status"),
    [
        ("", False, 3),
        ("unsupported", False, 3),
        ("pass:expected unsupported", True, 0),
        ("pass:expected unavailable", False, 0),
        ("pass:expected unavailable", True, 3),
        ("pass:fixed", False, 1),
        ("segfault:broken error", False, 3),
    ],
)
def test_exit_status(cells, strict, status):
    assert (
        exit_status([result(*each.split(":")) for each in cells.split()], strict=strict) == status
    )
