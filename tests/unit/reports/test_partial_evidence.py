"""Runs that tested nothing, and failures that come only in some runs, are told as such."""

import json

import pytest
from msgspec.structs import replace

from crashmatrix.engine.classify.failed_tests import ran_no_test
from crashmatrix.engine.evidence import ANY_CRASH, Evidence, Sought, evidence, most_suspicious
from crashmatrix.engine.judge import judge
from crashmatrix.model.repro import Expectation
from crashmatrix.model.results import Frame
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.diff import text
from crashmatrix.reports.diff.compare import comparable, compare
from crashmatrix.reports.diff.kinds import second_crashes
from crashmatrix.reports.outline import headline
from crashmatrix.reports.ranges import place_of
from crashmatrix.reports.upgrade import upgraded
from crashmatrix.workflows.watch.message import message
from crashmatrix.workflows.watch.news import Known, news_of

from support.results import cell, run_of, tally_of, traceback

NO_MODULE = "ModuleNotFoundError: No module named 'imp'"
CRASH, OTHER_CRASH = cell("segfault", stack=["f"]), cell("segfault", stack=["g"])
PASS, HANG, FAIL = cell(), cell("timeout"), cell("fail", message="ValueError: no")
GAVE_UP = cell(ignored_exception=NO_MODULE)
SKIPPED = cell(stderr="Ran 1 test in 0.001s\n\nOK (skipped=1)\n")


def judged(*runs, expect=()):
    return comparable()(judge(tally_of(*runs, expect=expect), expect))


def changes_between(old, new):
    diff = compare(run_of(judged(*old)), run_of(judged(*new)))
    return json.loads(text.document(diff))["changes"]


@pytest.mark.parametrize(
    ("stdout", "stderr", "expected"),
    [
        ("", "Ran 2 tests in 0.001s\n\nOK (skipped=2)\na late warning\n", True),
        ("", "Ran 0 tests in 0.001s\n\nOK (skipped=1)\n", True),
        ("", "Ran 2 tests in 0.001s\n\nOK (skipped=1)\n", False),
        ("", "Ran 1 test in 0.1s\n\nOK\nRan 1 test in 0.1s\n\nOK (skipped=1)\n", False),
        ("=== 1 skipped, 3 deselected, 1 warning in 0.01s ===\n", "", True),
        ("1 passed, 1 skipped in 0.01s\n", "", False),
        ("3 loops in 0.5s\n", "", False),
    ],
)
def test_a_runner_s_summary_tells_whether_any_test_ran(stdout, stderr, expected):
    assert ran_no_test(stdout, stderr) == expected


@pytest.mark.parametrize(
    ("exception", "named", "kind"),
    [
        (NO_MODULE, None, Evidence.NONE),
        ("OSError: libx.so: cannot open shared object file", None, Evidence.NONE),
        (NO_MODULE, NO_MODULE, Evidence.BUG),
        ("BrokenPipeError: [Errno 32] Broken pipe", None, Evidence.BUG),
        ("AttributeError: 'NoneType' object has no attribute 'poll'", None, Evidence.BUG),
    ],
)
def test_a_hang_is_not_the_bug_if_its_worker_died_of_the_environment(exception, named, kind):
    hang = cell("timeout", ignored_exception=exception, stderr=traceback(exception))
    assert evidence(hang, Sought(symptoms=(replace(ANY_CRASH, message=named),))) is kind


def test_a_harmless_exception_does_not_hide_a_failed_import():
    assert most_suspicious(["ValueError: no", "BrokenPipeError: pipe", NO_MODULE]) == NO_MODULE


STRANDED = replace(HANG, ignored_exception=NO_MODULE)
DIFFERENCES = {
    "a worker gives up": ([CRASH], [GAVE_UP], "no longer run", "unknown"),
    "a passing worker gives up": ([PASS], [GAVE_UP], "no longer run", "unknown"),
    "every test is skipped": ([CRASH], [SKIPPED], "no longer run", "unknown"),
    "a skipped test runs again": ([SKIPPED], [CRASH], "appeared", "unknown"),
    "a hang's worker cannot import": ([HANG], [STRANDED], "changed outcome", "broken"),
    "a pass waits for a dead worker": ([PASS], [STRANDED], "newly broken", "introduced"),
    "a second crash": ([CRASH] * 4, [CRASH, OTHER_CRASH], "changed signature", "different-crash"),
    "a second crash that leads": (
        [CRASH] * 4,
        [OTHER_CRASH, CRASH],
        "changed signature",
        "different-crash",
    ),
    "a hang among crashes": ([CRASH] * 9, [CRASH] * 8 + [HANG], "newly flaky", "flaky"),
    "a crash for an exception": ([FAIL, PASS], [CRASH, PASS] * 2, "changed outcome", "introduced"),
}


@pytest.mark.parametrize("name", DIFFERENCES)
def test_the_kind_of_a_change_and_its_conclusion(name):
    old, new, kind, conclusion = DIFFERENCES[name]
    (change,) = changes_between(old, new)
    assert (change["kind"], change["conclusion"], change["is_fix"]) == (kind, conclusion, False)


@pytest.mark.parametrize("runs", [[GAVE_UP], [SKIPPED], [STRANDED], [CRASH, OTHER_CRASH]])
def test_the_same_runs_are_no_change(runs):
    assert not changes_between(runs, runs[::-1])


def test_a_crash_that_was_not_unwound_is_no_second_crash():
    assert not changes_between([CRASH], [CRASH, cell("segfault")])


def test_diff_sees_that_a_thread_raised_before_the_line_that_crashed():
    stack = (Frame(function="<module>", file="repro.py", line=5),)
    early = cell(ignored_exception="ValueError: no", stderr=traceback("ValueError: no", line=2))
    (change,) = changes_between([replace(CRASH, python_stack=stack)], [early])
    assert (change["kind"], change["is_fix"]) == ("no longer run", False)


def test_watch_tells_of_a_second_crash_once():
    known, told = Known(cells=(judged(CRASH),)), []
    for runs in ([CRASH, OTHER_CRASH], [CRASH], [CRASH, OTHER_CRASH]):
        news = news_of(run_of(replace(judged(*runs), notes=())), known)
        known = news.known
        told.append("beside the earlier failure: `segfault: g`" in message(news, "the last"))
    assert told == [True, False, False]


def test_a_first_watch_compares_with_the_expectation():
    said = message(news_of(run_of(judged(CRASH)), Known(cells=())), "what the repros expect")
    assert "segfault, expected pass" in said
    assert "NOTHING RAN" not in said


def test_a_flaky_crash_that_stays_away_is_no_plain_pass():
    flaky = Expectation(outcome=(Outcome.SEGFAULT,), flaky=True)
    result = judged(*[PASS] * 7, expect=(flaky,))
    assert result.caveats == ("the flaky segfault did not come in 7 runs, which shows no fix",)
    assert headline([result]) == "The flaky bug did not show."


def test_one_unexpected_crash_does_not_stand_for_every_run():
    expected = Expectation(outcome=(Outcome.SEGFAULT,), frame="f")
    result = judged(*[CRASH] * 6, OTHER_CRASH, expect=(expected,))
    assert "only some of its 7 runs ended in this way; others failed as expected" in result.caveats


def test_a_list_of_places_names_no_cell_twice():
    cells = []
    for python in ("3.12", "3.13"):
        for six in ("1.15", "1.16"):
            pinned = {"packages": {"six": six}, "requested_packages": (f"six=={six}",)}
            cells.append(cell(python=python, id=f"bug/default@{python}[six=={six}]", **pinned))
    some = [cells[0], cells[2], cells[3]]
    assert place_of(some, cells) == "with six 1.15 on 3.12.4, 3.13.4; with six 1.16 on 3.13.4"


@pytest.mark.parametrize(
    ("message", "stored"),
    [
        ("cannot read <cache>/store/a1/urls.py", "abort: cannot read <cache>urls.py"),
        ("cannot read ~/app/urls.py", "abort: cannot read ~urls.py"),
        ("Available platform plugins are: xcb.", "abort: Available platform plugins are: xcb."),
        ("This plugin does not support raise()", "abort: This plugin does not support raise()"),
    ],
)
def test_a_signature_that_was_stored_under_older_rules_still_matches(message, stored):
    today = cell("abort", message=message, stack=["f"])
    assert today.signature != stored
    assert upgraded(replace(today, signature=stored)) == today
    old = upgraded(replace(CRASH, other_signatures=(stored,)))
    assert not second_crashes(old, replace(CRASH, other_signatures=(today.signature,)))
