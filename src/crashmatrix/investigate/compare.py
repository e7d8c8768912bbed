"""What the difference between the runs of two versions means. This is pure.

Every command that says "fixed", "introduced" or "nothing got worse" asks `compare`. It first reads
what the runs seem to show, and then whether luck could have shown the same. If so, the answer is
`unknown`, and a caller that is able to can add runs and ask again.
"""

from enum import StrEnum

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.chance import Rate, luck
from crashmatrix.engine.evidence import ANY_FAILURE, Evidence, Sought, evidence, exception_name
from crashmatrix.investigate.sameness import are_different_failures
from crashmatrix.investigate.sides import Runs, Side
from crashmatrix.model.results import CellResult
from crashmatrix.model.severity import Severity, severity
from crashmatrix.model.vocabulary import Outcome

# A difference counts once luck would explain it this rarely.
MAX_LUCK = 0.01
# The same for a question that is asked again after every run, and would be lucky sooner or later.
MAX_LUCK_REPEATEDLY = 0.001
# An exception of these kinds kept the code under test from running.
STOPS_EARLY = (Evidence.EARLY, Evidence.NONE)


class Change(StrEnum):
    # The bug is gone, and the program passes.
    FIXED = "fixed"
    # The bug gave way to an exception. `Conclusion.is_fix` says whether that is a fix.
    NOW_RAISES = "now-raises"
    INTRODUCED = "introduced"
    # Both sides fail, and one bug does not explain both.
    DIFFERENT_CRASH = "different-crash"
    # It got worse, but not by the bug: it no longer builds or loads, or fails for another reason.
    BROKEN = "broken"
    # Both sides have the same failure, but not in every run. See `Conclusion.trend`.
    FLAKY = "flaky"
    SAME = "same"
    # A side gave no evidence, or luck explains the difference.
    UNKNOWN = "unknown"


class Trend(StrEnum):
    MORE_OFTEN = "more often"
    LESS_OFTEN = "less often"


class Conclusion(msgspec.Struct, frozen=True, kw_only=True):
    change: Change
    # What the runs seem to show. It differs from `change` only while luck explains them.
    apparent: Change
    # The chance that two versions that behave alike would have given such runs.
    luck: float = 0.0
    # The name of the exception with which the later side ends, if it is one.
    exception: str | None = None
    # What the later side's exception is evidence of. `CLEAN`: the code under test raised it.
    exception_evidence: Evidence | None = None
    # How the rate of a failure that both sides have has changed, if by more than luck.
    trend: Trend | None = None

    @property
    def is_fix(self) -> bool:
        """Tell whether the runs prove that the bug is gone. This is the only definition."""
        return self.change is not Change.UNKNOWN and self.looks_like_a_fix

    @property
    def looks_like_a_fix(self) -> bool:
        raises_properly = self.exception_evidence is Evidence.CLEAN
        return self.apparent is Change.FIXED or (
            self.apparent is Change.NOW_RAISES and raises_properly
        )

    @property
    def looks_alike(self) -> bool:
        """Tell whether the runs show no difference at all, not even one that may be luck."""
        return self.apparent in (Change.SAME, Change.FLAKY) and self.trend is None

    @property
    def needs_more_runs(self) -> bool:
        return self.change is not self.apparent


def compare(
    before: Runs | Side,
    after: Runs | Side,
    sought: Sought | None = None,
    *,
    max_luck: float = MAX_LUCK,
    assume_steady: bool = False,
) -> Conclusion:
    """Say what changed from one version's runs to another's.

    Each side is a tally, a stored result, or a `Side` that was made with the same `sought`.
    Without `sought`, every failure counts as the bug.
    With `assume_steady`, an earlier side whose runs all ended alike is taken to always end so.
    That is for a caller that cannot add runs, and knows of no flakiness.
    """
    old = before if isinstance(before, Side) else Side(before, sought)
    new = after if isinstance(after, Side) else Side(after, sought)
    is_at_a_limit = all(outcome.is_limit for outcome in old.counts)
    if old.counts and is_at_a_limit and old.counts.keys() == new.counts.keys():
        return Conclusion(change=Change.SAME, apparent=Change.SAME)
    if not (old.standing.runs and new.counts):
        return Conclusion(change=Change.UNKNOWN, apparent=Change.UNKNOWN)
    exception, kind = _exception_of(new, old, sought)
    apparent = _apparent_change(old, new, kind)
    found = Conclusion(
        change=apparent, apparent=apparent, exception=exception, exception_evidence=kind
    )
    if apparent in (Change.SAME, Change.FLAKY):
        return _with_trend(found, old, new, sought)
    if apparent is Change.UNKNOWN or Outcome.BUILD_ERROR in (old.failures | new.failures):
        return found
    chance = _luck_of_the_difference(old, new)
    if apparent is Change.NOW_RAISES and not found.looks_like_a_fix:
        # This does not claim that the crash is gone, only that the exception is new.
        chance = min(chance, luck(new.rate_of([Outcome.FAIL]), old.rate_of([Outcome.FAIL])))
    is_proven = chance <= max_luck or (assume_steady and old.is_steady)
    return replace(found, change=apparent if is_proven else Change.UNKNOWN, luck=chance)


def rates_differ(one: Rate, other: Rate, max_luck: float = MAX_LUCK_REPEATEDLY) -> bool:
    """Tell whether two rates are further apart than luck explains."""
    return min(luck(one, other), luck(other, one)) <= max_luck


def _apparent_change(old: Side, new: Side, exception_evidence: Evidence | None) -> Change:
    was, now = old.standing, new.standing
    outcome = new.examples[0].outcome
    if outcome is Outcome.BUILD_ERROR:
        return Change.SAME if was.outcome is outcome else Change.BROKEN
    if (outcome is Outcome.PASS or new.examples[0].wrong_output) and not now.runs:
        return Change.UNKNOWN  # every test was skipped, or a worker stopped early
    raises = outcome is Outcome.FAIL and not all(run.wrong_output for run in new.examples)
    if raises and was.outcome.is_fatal:
        return Change.NOW_RAISES if was.has_bug or not now.has_bug else Change.DIFFERENT_CRASH
    if not now.runs:
        return Change.BROKEN
    if now.rank == was.rank:
        return _change_at_one_rank(old, new, exception_evidence)
    if was.outcome.is_fatal and now.outcome.is_fatal:
        return Change.DIFFERENT_CRASH
    if now.rank > was.rank:
        return Change.INTRODUCED if now.has_bug else Change.BROKEN
    if now.outcome is Outcome.PASS:
        return Change.FIXED
    return Change.NOW_RAISES if raises else Change.DIFFERENT_CRASH


def _change_at_one_rank(old: Side, new: Side, exception_evidence: Evidence | None) -> Change:
    if not new.standing.fails:
        return Change.SAME
    got_further = evidence(old.examples[0], Sought()) not in STOPS_EARLY
    is_stranded = all(evidence(run, Sought()) is Evidence.NONE for run in new.examples)
    if got_further and (exception_evidence in STOPS_EARLY or is_stranded):
        return Change.BROKEN
    if are_different_failures(old.examples, new.examples):
        return Change.DIFFERENT_CRASH
    return Change.FLAKY if old.standing.rate.passes or new.standing.rate.passes else Change.SAME


def _exception_of(
    new: Side, old: Side, sought: Sought | None
) -> tuple[str | None, Evidence | None]:
    """Return the later side's exception, and what it is evidence of. Of several, the one that
    least suggests a fix is returned."""
    raising = [run for run in new.examples if run.outcome is Outcome.FAIL and not run.wrong_output]
    if not raising:
        return None, None
    sought = sought or Sought()
    # A search for any failure at all says nothing of what an exception means.
    described = tuple(symptom for symptom in sought.symptoms if symptom != ANY_FAILURE)
    sought = replace(sought, symptoms=described)
    if not sought.stack:
        stacks = (run.python_stack for run in old.examples if run.python_stack)
        sought = replace(sought, stack=next(stacks, ()))

    def is_clean(run: CellResult) -> bool:
        return evidence(run, sought) is Evidence.CLEAN

    run = min(raising, key=is_clean)
    return exception_name(run), evidence(run, sought)


def _luck_of_the_difference(old: Side, new: Side) -> float:
    if not new.standing.runs:
        return luck(Rate(new.counts.total(), 0), Rate(0, old.counts.total()))
    if old.standing.rank == new.standing.rank:
        # Only failing runs show how a version fails.
        return luck(Rate(old.standing.rate.failures, 0), Rate(0, new.standing.rate.failures))
    milder, graver = sorted((old.standing, new.standing), key=lambda standing: standing.rank)
    return luck(graver.rate, Rate(0, milder.runs))


def _with_trend(found: Conclusion, old: Side, new: Side, sought: Sought | None) -> Conclusion:
    rates = [(old.standing.rate, new.standing.rate)]
    if sought is None:
        # A rare crash on both sides must not hide that the other runs have begun to fail.
        failures = [outcome for outcome in Outcome if severity(outcome) > Severity.PASS]
        rates.append((old.rate_of(failures), new.rate_of(failures)))
    rise = min(luck(now, was) for was, now in rates)
    fall = min(luck(was, now) for was, now in rates)
    chance = min(rise, fall)
    if chance > MAX_LUCK_REPEATEDLY:
        return replace(found, luck=chance)
    trend = Trend.MORE_OFTEN if rise <= MAX_LUCK_REPEATEDLY else Trend.LESS_OFTEN
    return replace(found, luck=chance, trend=trend)
