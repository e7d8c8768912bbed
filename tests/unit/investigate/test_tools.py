"""What the exit status of a tool such as a linter is evidence of."""

import pytest

from crashmatrix.engine.evidence import ANY_CRASH, ANY_FAILURE, Evidence, Sought, evidence
from crashmatrix.engine.tally import Standing
from crashmatrix.investigate.compare import Change, compare
from crashmatrix.model.repro import Expectation
from crashmatrix.model.vocabulary import Outcome

from support.results import cell, tally_of, traceback

TOOL = Sought(symptoms=(ANY_CRASH,), is_tool=True)
NAMED = Expectation(outcome=(Outcome.FAIL,), message="INTERNAL ERROR")


def exited(status, message="Found 1 error in 1 file", **more):
    return cell("fail", exit_code=status, message=message, **more)


@pytest.mark.parametrize(
    ("run", "sought", "expected"),
    [
        (exited(1), TOOL, Evidence.CLEAN),
        (exited(1), Sought(symptoms=(ANY_FAILURE,), is_tool=True), Evidence.CLEAN),
        (exited(1), Sought(symptoms=(ANY_CRASH,)), Evidence.OTHER),
        (exited(2), TOOL, Evidence.EARLY),
        (exited(1, stderr=traceback("KeyError: 1")), TOOL, Evidence.OTHER),
        (exited(2, stdout=traceback("KeyError: 1")), TOOL, Evidence.OTHER),
        (exited(1, "SyntaxError: bad", stderr='  File "tool.py", line 1\n'), TOOL, Evidence.NONE),
        (exited(2, "INTERNAL ERROR"), Sought(symptoms=(NAMED,), is_tool=True), Evidence.BUG),
    ],
)
def test_only_status_one_without_a_traceback_is_clean(run, sought, expected):
    assert evidence(run, sought) is expected


@pytest.mark.parametrize(
    ("before", "after", "change", "is_fix"),
    [
        (cell("segfault"), exited(1), Change.FIXED, True),
        (cell("segfault"), exited(2), Change.NOW_RAISES, False),
        (exited(1), cell("segfault"), Change.INTRODUCED, False),
        (cell("pass"), exited(1), Change.SAME, False),
    ],
)
def test_finding_fault_with_the_input_compares_as_a_pass(before, after, change, is_fix):
    conclusion = compare(tally_of(*[before] * 8), tally_of(*[after] * 8), TOOL)
    assert (conclusion.change, conclusion.is_fix) == (change, is_fix)


def test_a_tally_keeps_the_statuses_apart():
    standing = Standing.of(tally_of(exited(1), exited(2), exited(1)), TOOL)
    assert standing.counts == {(Evidence.CLEAN, Outcome.PASS): 2, (Evidence.EARLY, Outcome.FAIL): 1}
