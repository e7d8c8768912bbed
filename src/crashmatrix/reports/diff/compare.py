"""Which differences between two runs are changes. All of this is pure."""

from collections.abc import Iterator
from enum import StrEnum
from itertools import pairwise

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.classify.outcome import STACK_OVERFLOW
from crashmatrix.engine.classify.signature import signature_of
from crashmatrix.model.results import CellResult
from crashmatrix.model.text import counted
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.diff import causes, commands
from crashmatrix.reports.diff.causes import Cause
from crashmatrix.reports.order import cell_order
from crashmatrix.reports.ranges import strips
from crashmatrix.reports.runs import Run

# Passes show that a flaky failure is absent once luck would explain them this rarely.
MAX_LUCK = 0.01


class ChangeKind(StrEnum):
    BROKEN = "newly broken"
    FIXED = "fixed"
    OUTCOME = "changed outcome"
    SIGNATURE = "changed signature"
    FLAKY = "newly flaky"
    APPEARED = "appeared"
    NOT_RUN = "no longer run"


class Change(msgspec.Struct, frozen=True, kw_only=True):
    kind: ChangeKind
    id: str
    old: CellResult | None
    new: CellResult | None
    # For a cell that appeared: the release before it, if that has another outcome.
    neighbour: CellResult | None = None
    causes: tuple[Cause, ...] = ()
    commands: tuple[str, ...] = ()


class Doubt(msgspec.Struct, frozen=True):
    """A difference that does not show a change."""

    id: str
    reason: str


class Diff(msgspec.Struct, frozen=True, kw_only=True):
    old: Run
    new: Run
    changes: tuple[Change, ...]
    doubts: tuple[Doubt, ...]

    def by_kind(self) -> dict[ChangeKind, list[Change]]:
        groups = {kind: [each for each in self.changes if each.kind is kind] for kind in ChangeKind}
        return {kind: group for kind, group in groups.items() if group}


def compare(old: Run, new: Run) -> Diff:
    before, after = _signed(old), _signed(new)
    neighbours = dict(_neighbours(after))
    changes, doubts = [], []
    for cell in sorted((before | after).values(), key=cell_order):
        pair = before.get(cell.id), after.get(cell.id)
        match kind_of_change(*pair):
            case ChangeKind() as kind:
                changes.append(_explained(kind, cell.id, *pair, neighbours.get(cell.id)))
            case str(reason):
                doubts.append(Doubt(cell.id, reason))
    return Diff(old=old, new=new, changes=tuple(changes), doubts=tuple(doubts))


def kind_of_change(old: CellResult | None, new: CellResult | None) -> ChangeKind | str | None:
    """The kind of change; or why a difference does not count as one; or None."""
    if old is None:
        return ChangeKind.APPEARED
    if new is None or new.outcome.skipped:
        return None if old.outcome.skipped else ChangeKind.NOT_RUN
    if old.outcome.skipped:
        return ChangeKind.APPEARED
    if new.outcome is Outcome.PASS:
        return None if old.outcome is Outcome.PASS else _now_passes(old, new)
    if old.outcome is Outcome.PASS:
        return _now_fails(old, new)
    difference = _other_outcome(old, new) or _other_signature(old, new)
    newly_flaky = new.flaky and not (old.flaky or old.expected_flaky)
    return (
        ChangeKind.FLAKY if newly_flaky and not isinstance(difference, ChangeKind) else difference
    )


def luck(failing: CellResult, passing: CellResult) -> float:
    """If nothing changed, the chance that every failure fell to one side: Fisher's exact test."""
    runs, passes = max(1, failing.runs), max(1, passing.runs)
    chance = 1.0
    for earlier in range(runs - failing.counts.get(Outcome.PASS, 0)):
        chance *= (runs - earlier) / (runs + passes - earlier)
    return chance


def _now_passes(old: CellResult, new: CellResult) -> ChangeKind | str:
    if (old.flaky or old.expected_flaky or new.expected_flaky) and luck(old, new) > MAX_LUCK:
        return (
            f"passes in {counted(max(1, new.runs), 'run')}, which may be luck: "
            f"the {old.outcome} is flaky; a larger --repeat would tell"
        )
    return ChangeKind.FIXED


def _now_fails(old: CellResult, new: CellResult) -> ChangeKind | str:
    known = old.expected_flaky and new.outcome in old.expected and not new.verdict.unexpected
    if known and luck(new, old) > MAX_LUCK:
        return f"the {new.outcome} is known to be flaky, so the earlier pass may have been luck"
    return ChangeKind.FLAKY if Outcome.PASS in new.counts else ChangeKind.BROKEN


def _other_outcome(old: CellResult, new: CellResult) -> ChangeKind | str | None:
    if old.outcome is new.outcome:
        return None
    if new.outcome in old.counts or old.outcome in new.counts:
        return f"{old.outcome} and {new.outcome} both occur among the repeats of one run"
    if {old.outcome, new.outcome} <= set(old.expected) and not new.verdict.unexpected:
        return f"{old.outcome} became {new.outcome}, and the repro expects either"
    return ChangeKind.OUTCOME


def _other_signature(old: CellResult, new: CellResult) -> ChangeKind | str | None:
    if old.signature == new.signature:
        return None
    if _has_frames(old) != _has_frames(new) and _without_frames(old) == _without_frames(new):
        return f"signatures not compared: {'NEW' if _has_frames(old) else 'OLD'} has no frames"
    if f"also seen as {new.signature}" in old.notes or f"also seen as {old.signature}" in new.notes:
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


def _signed(run: Run) -> dict[str, CellResult]:
    """With today's signatures, since the runs may come from different versions of this tool."""
    return {cell.id: replace(cell, signature=signature_of(cell)) for cell in run.cells}


def _neighbours(cells: dict[str, CellResult]) -> Iterator[tuple[str, CellResult]]:
    for strip in strips(cell for cell in cells.values() if not cell.outcome.skipped):
        for earlier, later in pairwise(strip.cells.values()):
            if earlier.outcome is not later.outcome:
                yield later.id, earlier


def _explained(
    kind: ChangeKind,
    cell_id: str,
    old: CellResult | None,
    new: CellResult | None,
    neighbour: CellResult | None,
) -> Change:
    change = Change(kind=kind, id=cell_id, old=old, new=new)
    if new is None:
        return change
    if new.outcome.skipped:
        found = causes.between(old, new) if old else ()
        return replace(change, causes=found, commands=commands.rerun(new))
    if kind is ChangeKind.APPEARED:
        if neighbour is None and new.outcome is Outcome.PASS:
            return change
        change, old = replace(change, neighbour=neighbour), neighbour
    found = causes.between(old, new) if old else ()
    return replace(change, causes=found, commands=commands.locating(new, found))
