"""The kinds of change that `diff` and `watch` report.

They include differences that are too small to be another bug, such as a new signature.
"""

from collections import Counter
from collections.abc import Callable
from enum import StrEnum

from msgspec.structs import replace

from crashmatrix.engine.classify.outcome import STACK_OVERFLOW
from crashmatrix.engine.classify.signature import signature_of
from crashmatrix.engine.evidence import Evidence, Sought, evidence
from crashmatrix.investigate.compare import STOPS_EARLY, Change, Conclusion, compare, rates_differ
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
    if new is None or found is None or _tested_nothing(new, old):
        return None if _tested_nothing(old) else ChangeKind.NOT_RUN
    if _tested_nothing(old):
        return ChangeKind.APPEARED
    if found.apparent is Change.FIXED:
        if found.is_fix:
            return ChangeKind.FIXED
        return (
            f"passes in {counted(max(1, new.runs), 'run')}, which may be luck: "
            f"the {old.outcome} is flaky; a larger --repeat would tell"
        )
    if old.outcome.is_limit and old.outcome not in new.counts:
        return ChangeKind.OUTCOME
    if old.outcome is not Outcome.PASS:
        return _between_failures(old, new, found)
    if found.looks_alike:
        return None
    if found.needs_more_runs:
        return f"the {new.outcome} is known to be flaky, so the earlier pass may have been luck"
    return ChangeKind.FLAKY if Outcome.PASS in new.counts else ChangeKind.BROKEN


def as_counted(found: Conclusion, kind: ChangeKind, old: CellResult, new: CellResult) -> Conclusion:
    """Return the conclusion for a change that counts.

    `compare` goes by each side's gravest runs and doubts a rare failure, whereas a diff counts
    every new one. Nothing is made a fix here.
    """
    change = found.change
    if kind in (ChangeKind.NOT_RUN, ChangeKind.APPEARED):
        change = Change.UNKNOWN
    elif found.apparent not in (Change.SAME, Change.FLAKY):
        change = change if found.looks_like_a_fix else found.apparent
    elif kind in (ChangeKind.FLAKY, ChangeKind.RATE):
        change = Change.FLAKY
    elif kind is ChangeKind.OUTCOME or second_crashes(old, new):
        change = Change.DIFFERENT_CRASH
    return replace(found, change=change)


def second_crashes(old: CellResult, new: CellResult) -> list[str]:
    """Return the signatures of crashes and hangs that are new, beside one that is still there."""
    known = [signature for signature in (old.signature, *old.other_signatures) if signature]
    now = [signature for signature in (new.signature, *new.other_signatures) if signature]
    if set(known).isdisjoint(now):
        return []
    unseen = []
    for signature in now:
        # Without frames, or without a caller's, a known crash has a shorter signature.
        is_known = any(_is_same_or_shortened(signature, other) for other in known)
        if not is_known and _kind_of(signature) != Outcome.FAIL:
            unseen.append(signature)
    return unseen


def explanation(found: Conclusion, quote: Callable[[str], str] = str) -> str:
    """Explain a change that the two outcomes alone do not, or return ""."""
    if found.change is found.apparent is Change.DIFFERENT_CRASH:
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


def _tested_nothing(cell: CellResult, earlier: CellResult | None = None) -> bool:
    """Tell whether a cell did not run, or passed without reaching the code under test."""
    if cell.outcome is not Outcome.PASS:
        return cell.outcome.skipped
    return evidence(cell, Sought(stack=earlier.python_stack if earlier else ())) is Evidence.NONE


def _between_failures(
    old: CellResult, new: CellResult, found: Conclusion
) -> ChangeKind | str | None:
    difference = _other_outcome(old, new, found) or _other_signature(old, new)
    if not isinstance(difference, ChangeKind):
        difference = _second_crash(old, new) or difference
    if found.change is Change.BROKEN and not isinstance(difference, ChangeKind):
        return ChangeKind.OUTCOME
    newly_flaky = new.flaky and not (old.flaky or old.expected_flaky)
    if newly_flaky and old.outcome in new.counts and difference is not ChangeKind.SIGNATURE:
        return ChangeKind.FLAKY
    if not isinstance(difference, ChangeKind) and (found.trend or _has_other_mix(old, new)):
        return ChangeKind.RATE
    return difference


def _second_crash(old: CellResult, new: CellResult) -> ChangeKind | str | None:
    """Judge a new signature of an outcome that the cell had before."""
    earlier = Counter(_kind_of(name) for name in (old.signature, *old.other_signatures) if name)
    doubt = None
    for signature in second_crashes(old, new):
        if earlier[_kind_of(signature)] == 1:
            return ChangeKind.SIGNATURE
        if earlier[_kind_of(signature)]:
            doubt = f"also seen as {signature}, but its signature varied before, too"
    return doubt


def _kind_of(signature: str) -> str:
    return signature.partition(":")[0]


def _is_same_or_shortened(one: str, other: str) -> bool:
    shorter, longer = sorted((one, other), key=len)
    return longer == shorter or longer.startswith((f"{shorter}: ", f"{shorter} < "))


def _failures(cell: CellResult) -> set[Outcome]:
    return {cell.outcome, *cell.counts} - {Outcome.PASS}


def _other_outcome(old: CellResult, new: CellResult, found: Conclusion) -> ChangeKind | str | None:
    """Compare all outcomes among the repeats, and not only each cell's main one."""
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
    if new.signature in old.other_signatures or old.signature in new.other_signatures:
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
