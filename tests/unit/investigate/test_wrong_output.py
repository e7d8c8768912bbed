"""What a wrong output is evidence of, alone and beside other runs."""

import pytest

from crashmatrix.engine.evidence import ANY_FAILURE, Evidence, Sought, evidence
from crashmatrix.engine.tally import Standing
from crashmatrix.investigate.compare import Change, compare
from crashmatrix.model.repro import Expectation
from crashmatrix.model.vocabulary import Outcome

from support.results import cell, raised, tally_of

SOUGHT = Sought(
    symptoms=(Expectation(outcome=(Outcome.FAIL,), printed="out:  [0.]"),), last_lines=range(1, 2)
)


def wrong(stdout="out: [0.]\n", **more):
    message = "wrong output: expected 'out: [7.]'"
    return cell("fail", wrong_output=True, message=message, stdout=stdout, **more)


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (wrong("start\n\tout:   [0.] \r\n"), Evidence.BUG),
        (wrong("", printed_lines=("out: [0.]",)), Evidence.BUG),
        (wrong("out: [1.]\n"), Evidence.OTHER),
        (wrong("also out: [0.]\n"), Evidence.OTHER),
        (wrong("", ignored_exception="ImportError: gone"), Evidence.NONE),
        (raised("ValueError: bad", stdout="out: [0.]\n"), Evidence.OTHER),
        (cell("pass", stdout="out: [0.]\nout: [7.]\n"), Evidence.CLEAN),
    ],
)
def test_only_a_wrong_output_with_the_line_is_the_bug(run, expected):
    assert evidence(run, SOUGHT) is expected


def test_a_tally_keeps_different_outputs_apart_within_a_bound():
    runs = [wrong("out: [1.]\n"), wrong(), wrong("out: [1.]\n"), wrong()]
    assert [group.count for group in tally_of(*runs).groups] == [2, 2]
    noisy = tally_of(*(wrong(f"time {run}\nout: [{run % 2}.]\n") for run in range(100)))
    assert len(noisy.groups) < 20
    assert Standing.of(noisy, SOUGHT).count(Evidence.BUG) == 50


@pytest.mark.parametrize("sought", [None, SOUGHT, Sought(symptoms=(ANY_FAILURE,))])
@pytest.mark.parametrize(
    ("before", "after", "change"),
    [
        (wrong(), cell("pass"), Change.FIXED),
        (cell("pass"), wrong(), Change.INTRODUCED),
        (wrong(), wrong(), Change.SAME),
    ],
)
def test_a_wrong_output_is_introduced_and_fixed(before, after, change, sought):
    assert compare(tally_of(*[before] * 8), tally_of(*[after] * 8), sought).change is change


@pytest.mark.parametrize(
    ("before", "after", "sought", "change"),
    [
        (cell("segfault"), wrong(), None, Change.DIFFERENT_CRASH),
        (wrong(), wrong("out: [1.]\n"), SOUGHT, Change.DIFFERENT_CRASH),
        (wrong(), raised("ValueError: bad"), None, Change.DIFFERENT_CRASH),
        (wrong(), raised("ValueError: bad"), SOUGHT, Change.NOW_RAISES),
    ],
)
def test_another_failure_is_no_fix(before, after, sought, change):
    conclusion = compare(tally_of(*[before] * 8), tally_of(*[after] * 8), sought)
    assert (conclusion.change, conclusion.is_fix) == (change, False)
