"""What one run on each side suggests. This is pure."""

from collections.abc import Iterator

from crashmatrix.model.comparison import Difference, Effect
from crashmatrix.model.results import CellResult
from crashmatrix.model.suites import gravity, paired
from crashmatrix.model.vocabulary import Aside, Outcome, Phase
from crashmatrix.reports.suites import is_of_tests


def level(outcome: Outcome) -> int:
    """To rise is to get worse: from a pass to a failure, and from that to a crash or a hang."""
    return min(gravity(outcome), gravity(Outcome.TIMEOUT))


def differences(old: CellResult | None, new: CellResult) -> Iterator[Difference]:
    if not (old and old.tests and new.tests):
        if effect := _of_a_cell(old, new):
            blamed = new if new.outcome.skipped or not old or not old.outcome.skipped else old
            says_why = blamed.outcome.skipped or blamed.outcome is Outcome.BUILD_ERROR
            note = blamed.message if says_why else ""
            yield Difference(effect=effect, id=new.id, old=old, new=new, note=note)
        return
    for name, before, after in paired(old, new):
        if effect := _of_a_test(before, after):
            yield Difference(effect=effect, id=new.id, test=name, old=before, new=after)
    unfinished = any(
        each.during in (Phase.START_UP, Phase.COLLECTION) for each in new.tests.failures
    )
    if Aside.NOT_RUN in new.tests.counts or (unfinished and Outcome.PASS not in new.tests.counts):
        note = "not every test ran in the working tree"
        yield Difference(effect=Effect.UNKNOWN, id=new.id, old=old, new=new, note=note)


def _of_a_cell(old: CellResult | None, new: CellResult) -> Effect | None:
    if old is None:
        return Effect.BREAKS if new.verdict.unexpected and new.outcome is not Outcome.PASS else None
    if new.outcome.skipped:
        if old.outcome.skipped:
            return None
        return Effect.UNKNOWN if new.outcome.unanswered else Effect.BREAKS
    if old.outcome.skipped:
        is_sound = new.outcome is Outcome.PASS and not old.outcome.unanswered
        return Effect.CHANGES if is_sound else Effect.UNKNOWN
    if Outcome.BUILD_ERROR in (old.outcome, new.outcome) and new.outcome is not Outcome.PASS:
        if old.outcome is not Outcome.BUILD_ERROR:
            return Effect.BREAKS
        if is_of_tests(new):  # no test has run on both sides
            return Effect.UNKNOWN
        if new.outcome is not Outcome.BUILD_ERROR:
            return Effect.CHANGES
    return _of_two_runs(old, new)


def _of_a_test(old: CellResult | None, new: CellResult | None) -> Effect | None:
    if new is None or new.outcome.skipped:
        is_dropped = old and not old.outcome.skipped and not (new and new.outcome.unanswered)
        return Effect.DROPS if is_dropped else None
    if old is None or old.outcome.skipped:
        if new.outcome is Outcome.PASS:
            return None
        return Effect.UNKNOWN if old and old.outcome.unanswered else Effect.BREAKS
    return _of_two_runs(old, new)


def _of_two_runs(old: CellResult, new: CellResult) -> Effect | None:
    if level(new.outcome) > level(old.outcome):
        return Effect.BREAKS
    if new.outcome is Outcome.PASS:
        return None if old.outcome is Outcome.PASS else Effect.FIXES
    if (old.outcome, old.signature) != (new.outcome, new.signature):
        return Effect.CHANGES
    return Effect.STILL_FAILS if new.verdict.unexpected else None
