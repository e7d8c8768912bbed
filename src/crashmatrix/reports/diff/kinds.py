"""The words in which `diff` and `watch` tell what `compare` concludes. All of this is pure.

They also list differences that are too small to be another bug, such as a new signature.
"""

from collections.abc import Callable
from enum import StrEnum

from msgspec.structs import replace

from crashmatrix.engine.classify.outcome import STACK_OVERFLOW
from crashmatrix.engine.classify.signature import signature_of
from crashmatrix.investigate.compare import STOPS_EARLY, Change, Conclusion, compare, rates_differ
from crashmatrix.investigate.sameness import other_signatures
from crashmatrix.investigate.sides import Side
from crashmatrix.model.results import CellResult
from crashmatrix.model.text import counted
from crashmatrix.model.vocabulary import Outcome


class ChangeKind(StrEnum):
    BROKEN = "newly broken"
    FIXED = "fixed"
    OUTCOME = "changed outcome"
    SIGNATURE = "changed signature"
    FLAKY = "newly flaky"
    RATE = "changed rate"
    APPEARED = "appeared"
    NOT_RUN = "no longer run"


def conclusion_of(old: CellResult, new: CellResult, max_luck: float) -> Conclusion:
    """Compare two stored results. No run can be added, so only known flakiness is allowed for."""
    if old.outcome is Outcome.PASS:
        is_known_flaky = old.expected_flaky and _are_all_expected(old, new)
    else:
        is_known_flaky = old.expected_flaky or new.expected_flaky
    return compare(old, new, max_luck=max_luck, assume_steady=not is_known_flaky)


def kind_of_change(
    old: CellResult | None, new: CellResult | None, found: Conclusion | None
) -> ChangeKind | str | None:
    """Return the kind of change; or why a difference does not count as one; or None."""
    if old is None:
        return ChangeKind.APPEARED
    if new is None or found is None or new.outcome.skipped:
        return None if old.outcome.skipped else ChangeKind.NOT_RUN
    if old.outcome.skipped:
        return ChangeKind.APPEARED
    if found.apparent is Change.FIXED:
        if found.is_fix:
            return ChangeKind.FIXED
        return (
            f"passes in {counted(max(1, new.runs), 'run')}, which may be luck: "
            f"the {old.outcome} is flaky; a larger --repeat would tell"
        )
    if old.outcome is not Outcome.PASS:
        return _between_failures(old, new, found)
    if found.looks_alike:
        return None
    if found.needs_more_runs:
        return f"the {new.outcome} is known to be flaky, so the earlier pass may have been luck"
    return ChangeKind.FLAKY if Outcome.PASS in new.counts else ChangeKind.BROKEN


def explanation(found: Conclusion, quote: Callable[[str], str] = str) -> str:
    """Say what the two sides' outcomes do not show by themselves, if there is anything."""
    if found.change is Change.DIFFERENT_CRASH:
        return "it is a different failure, which may hide the earlier one"
    if found.trend:
        return f"it fails {found.trend}, by more than luck explains"
    if found.apparent is not Change.NOW_RAISES:
        return ""
    raises = f"now raises {quote(found.exception)}" if found.exception else "now ends in an error"
    if found.is_fix:
        return f"{raises} from the line that crashed, so the crash is fixed"
    if found.looks_like_a_fix:
        return f"{raises} from the line that crashed, but the crash is flaky and may come back"
    if found.exception_evidence in STOPS_EARLY:
        return f"{raises}, which is no fix: the code that crashed could not run"
    return f"{raises}, which is not known to come from the code that crashed, so it shows no fix"


def _between_failures(
    old: CellResult, new: CellResult, found: Conclusion
) -> ChangeKind | str | None:
    difference = _other_outcome(old, new, found) or _other_signature(old, new)
    newly_flaky = new.flaky and not (old.flaky or old.expected_flaky)
    if newly_flaky and old.outcome in new.counts and difference is not ChangeKind.SIGNATURE:
        return ChangeKind.FLAKY
    if not isinstance(difference, ChangeKind) and (found.trend or _has_other_mix(old, new)):
        return ChangeKind.RATE
    return difference


def _failures(cell: CellResult) -> set[Outcome]:
    return {cell.outcome, *cell.counts} - {Outcome.PASS}


def _other_outcome(old: CellResult, new: CellResult, found: Conclusion) -> ChangeKind | str | None:
    """Every failure counts, and not only the one that a cell is shown by."""
    if unseen := _failures(new) - _failures(old):
        if _are_all_expected(old, new):
            return f"{old.outcome} became {min(unseen)}, and the repro expects either"
        is_drift = found.looks_alike and unseen == {new.outcome} == _failures(new)
        if is_drift:
            return f"{old.outcome} became {new.outcome}, and corrupt memory ends in either"
        return ChangeKind.OUTCOME
    if old.outcome is not new.outcome:
        return f"{old.outcome} and {new.outcome} both occur among the repeats of one run"
    return None


def _are_all_expected(old: CellResult, new: CellResult) -> bool:
    return _failures(old) | _failures(new) <= set(old.expected) and not new.verdict.unexpected


def _has_other_mix(old: CellResult, new: CellResult) -> bool:
    """Tell whether any one of several failures has become more or less common."""
    if _are_all_expected(old, new):
        return False
    before, after = Side(old, None), Side(new, None)
    return any(
        rates_differ(before.rate_of([outcome]), after.rate_of([outcome]))
        for outcome in before.failures | after.failures
    )


def _other_signature(old: CellResult, new: CellResult) -> ChangeKind | str | None:
    if old.signature == new.signature:
        return None
    if _has_frames(old) != _has_frames(new) and _without_frames(old) == _without_frames(new):
        return f"signatures not compared: {'NEW' if _has_frames(old) else 'OLD'} has no frames"
    if new.signature in other_signatures(old) or old.signature in other_signatures(new):
        return "both signatures occur among the repeats of one run"
    shorter, longer = sorted((old.signature or "", new.signature or ""), key=len)
    if longer.startswith(f"{shorter} < ") and old.environment != new.environment:
        return "it crashes in the same function, whose caller only one interpreter's build shows"
    return ChangeKind.SIGNATURE


def _has_frames(cell: CellResult) -> bool:
    return any(frame.function for frame in cell.frames)


def _without_frames(cell: CellResult) -> str | None:
    # It takes a backtrace to recognise a stack overflow.
    message = "" if cell.message == STACK_OVERFLOW else cell.message
    return signature_of(replace(cell, frames=(), threads=(), message=message))
