"""Version specs, verdicts and exit statuses."""

import pytest

from crashmatrix.config.tables import convert
from crashmatrix.engine.judge import judge
from crashmatrix.engine.tally import Tally
from crashmatrix.model.environment import Environment, EnvRequest
from crashmatrix.model.repro import Case, Expectation
from crashmatrix.model.results import CellResult, Frame
from crashmatrix.model.vocabulary import Outcome, Verdict
from crashmatrix.reports.summary import exit_status

from support.results import raised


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


def judged_alone(run, expectations):
    return judge(Tally().adding(run, Case(name="c", run=(), expect=expectations)), expectations)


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
    entries = [convert(table, Expectation) for table in expectations]
    assert judged_alone(result(outcome, **details), entries).verdict == verdict


def test_a_frame_that_cannot_be_checked_is_said_to_be_unchecked():
    judged = judged_alone(result("segfault"), [convert(SEGFAULT | {"frame": "f"}, Expectation)])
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
        exit_status([result(*text.split(":")) for text in cells.split()], strict=strict) == status
    )


@pytest.mark.parametrize(
    ("entry", "check", "verdict"),
    [
        ({"outcome": "segfault"}, None, "fixed"),
        ({"outcome": "segfault"}, "memory", "expected"),
        ({"outcome": "sanitizer"}, "memory", "fixed"),
        ({"outcome": "segfault", "check": "memory"}, "memory", "fixed"),
        ({"outcome": "sanitizer", "check": "memory"}, None, "expected"),
    ],
)
def test_a_crash_that_stays_away_under_a_check_is_not_fixed(entry, check, verdict):
    judged = judged_alone(result("pass", check=check), (convert(entry, Expectation),))
    assert judged.verdict == verdict
    assert bool(judged.caveats) == (verdict == "expected" and check is not None)


@pytest.mark.parametrize(
    "exception",
    [
        "ImportError: cannot import name 'x'",
        "ModuleNotFoundError: No module named 'x'",
        "OSError: libx.so: cannot open shared object file: No such file or directory",
    ],
)
def test_an_error_of_the_environment_is_the_bug_only_if_the_message_names_it(exception):
    run, bare = raised(exception), Expectation(outcome=(Outcome.FAIL,))
    assert judged_alone(run, (bare,)).verdict == "changed"
    named = Expectation(outcome=(Outcome.FAIL,), message=exception.partition(":")[0])
    assert judged_alone(run, (named,)).verdict == "expected"
