"""A limit, or a refusal by the confinement, is neither the bug nor its fix."""

import pytest
from msgspec.structs import replace

from crashmatrix.engine.evidence import ANY_FAILURE, Evidence, Sought, evidence
from crashmatrix.investigate.compare import Change, compare
from crashmatrix.model.jobs import REFUSED
from crashmatrix.model.repro import Expectation
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.diff.effects import Effect, _compared
from crashmatrix.reports.diff.kinds import ChangeKind, conclusion_of, kind_of_change

from support.results import cell, raised


def ten(outcome):
    return replace(cell(outcome), counts={Outcome(outcome): 10})


@pytest.mark.parametrize("limit", ["out-of-memory", "over-limit"])
def test_a_limit_is_the_bug_only_where_it_is_named(limit):
    assert evidence(cell(limit), Sought(symptoms=(ANY_FAILURE,))) is Evidence.NONE
    named = Sought(symptoms=(Expectation(outcome=(Outcome(limit),)),))
    assert evidence(cell(limit), named) is Evidence.BUG


@pytest.mark.parametrize(
    ("old", "new", "change", "kind", "effect"),
    [
        ("pass", "out-of-memory", Change.BROKEN, ChangeKind.BROKEN, Effect.BREAKS),
        ("segfault", "over-limit", Change.BROKEN, ChangeKind.OUTCOME, Effect.BREAKS),
        ("out-of-memory", "pass", Change.UNKNOWN, ChangeKind.OUTCOME, Effect.CHANGES),
        ("out-of-memory", "segfault", Change.UNKNOWN, ChangeKind.OUTCOME, Effect.UNKNOWN),
        ("out-of-memory", "out-of-memory", Change.SAME, None, Effect.STILL_FAILS),
    ],
)
def test_what_a_difference_with_a_limit_means(old, new, change, kind, effect):
    old, new = ten(old), ten(new)
    assert (compare(old, new).change, compare(old, new).is_fix) == (change, False)
    assert kind_of_change(old, new, conclusion_of(old, new, 0.01)) == kind
    assert _compared("test_a", old, new).effect is effect


def test_an_exception_from_a_refusal_is_no_fix():
    run, sought = raised("OSError: no"), Sought(last_lines=range(1, 2))
    assert evidence(run, sought) is Evidence.CLEAN
    assert evidence(run.with_caveats(REFUSED), sought) is Evidence.EARLY
