"""The changes between two runs, cell by cell and test by test."""

from collections.abc import Container, Iterable, Iterator
from itertools import pairwise
from typing import Any

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.classify.signature import signature_of
from crashmatrix.engine.classify.tracebacks import only_last_traceback
from crashmatrix.investigate.compare import MAX_LUCK, MAX_LUCK_REPEATEDLY, Conclusion
from crashmatrix.model.results import CellResult
from crashmatrix.model.suites import paired
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.axes import environments
from crashmatrix.reports.diff import causes, commands
from crashmatrix.reports.diff.causes import PossibleCause
from crashmatrix.reports.diff.kinds import ChangeKind, as_counted, conclusion_of, kind_of_change
from crashmatrix.reports.order import Grid, cell_order
from crashmatrix.reports.picture import urgency
from crashmatrix.reports.ranges import failed
from crashmatrix.reports.runs import Keep, Run
from crashmatrix.reports.summary import grouped, latest


class CellChange(msgspec.Struct, frozen=True, kw_only=True):
    kind: ChangeKind
    id: str
    # Of a suite, one test. `old` and `new` are then that test as a cell.
    test: str | None = None
    old: CellResult | None
    new: CellResult | None
    # None if a side is absent.
    conclusion: Conclusion | None = None
    # For a cell that appeared: the release before it, if that has another outcome.
    neighbour: CellResult | None = None
    causes: tuple[PossibleCause, ...] = ()
    commands: tuple[str, ...] = ()


class Doubt(msgspec.Struct, frozen=True):
    """A difference that does not show a change."""

    id: str
    reason: str


class Diff(msgspec.Struct, frozen=True, kw_only=True):
    old: Run
    new: Run
    changes: tuple[CellChange, ...]
    doubts: tuple[Doubt, ...]

    def by_kind(self) -> dict[ChangeKind, list[CellChange]]:
        groups: dict[ChangeKind, list[CellChange]] = {kind: [] for kind in ChangeKind}
        for change in self.changes:
            groups[change.kind].append(change)
        return {kind: group for kind, group in groups.items() if group}


def compare(old: Run, new: Run, added_up: Container[str] = ()) -> Diff:
    """Compare two runs. `added_up` has the ids of cells whose counts sum several reruns."""
    before, after = _signed(old.cells), _signed(map(latest, new.cells))
    before = _at_other_commits(before, after)
    neighbours = dict(_neighbours(after))
    changes, doubts = [], []
    for cell in sorted((before | after).values(), key=cell_order):
        max_luck = MAX_LUCK_REPEATEDLY if cell.id in added_up else MAX_LUCK
        for test, was, now in _subjects(before.get(cell.id), after.get(cell.id)):
            conclusion = conclusion_of(was, now, max_luck) if was and now else None
            match kind_of_change(was, now, conclusion):
                case ChangeKind() as kind:
                    neighbour = None if test else neighbours.get(cell.id)
                    change = _explained(kind, cell.id, was, now, neighbour)
                    if was and now and conclusion:
                        conclusion = as_counted(conclusion, kind, was, now)
                    changes.append(replace(change, test=test, conclusion=conclusion))
                case str(reason):
                    doubts.append(Doubt(cell.id, f"{test}: {reason}" if test else reason))
    return Diff(old=old, new=new, changes=tuple(changes), doubts=tuple(doubts))


def _subjects(
    old: CellResult | None, new: CellResult | None
) -> Iterator[tuple[str | None, CellResult | None, CellResult | None]]:
    """Yield the pairs to compare: the cell itself, or each test of a suite.

    Skip a new test that passes, and a test that another failure kept from running.
    """
    if not (old and old.tests and new and new.tests):
        yield None, old, new
        return
    for name, before, after in paired(old, new):
        is_new = before is None or before.outcome.skipped
        is_hidden = after is not None and after.outcome.unanswered
        if not (is_hidden or (is_new and (after is None or not failed(after.outcome)))):
            yield name, before and _with_signature(before), after and _with_signature(after)


def _at_other_commits(
    before: dict[str, CellResult], after: dict[str, CellResult]
) -> dict[str, CellResult]:
    """Give old cells the ids of the new cells that differ only in a project's commit."""

    def unmatched(own: dict[str, CellResult], other: Container[str]) -> dict[str, list[CellResult]]:
        return grouped(
            (_at_any_commit(cell), cell) for cell in own.values() if cell.id not in other
        )

    old, new = unmatched(before, after), unmatched(after, before)
    renamed = {
        old[key][0].id: new[key][0].id for key in old if len(old[key]) == len(new.get(key, ())) == 1
    }
    return {renamed.get(name, name): cell for name, cell in before.items()}


def _at_any_commit(cell: CellResult) -> str:
    name = cell.id
    for requirement, (path, _) in causes.checkouts_of(cell).items():
        name = "".join(name.rpartition(requirement)[::2]) + f" {path}"
    return name


def comparable() -> Keep:
    """Return a `read_run` filter that keeps what a comparison needs, and shares equal parts."""
    held: dict[object, Any] = {}

    def keep(cell: CellResult) -> CellResult:
        shared = ("repro", "case", "request", "environment", "frames", "python_stack", "notes")
        parts = {name: held.setdefault(part := getattr(cell, name), part) for name in shared}
        # Where an exception was raised tells whether it is a fix.
        has_raised = cell.outcome is Outcome.FAIL or cell.ignored_exception
        stderr = only_last_traceback(cell.stderr) if has_raised else ""
        return replace(cell, stdout="", stderr=stderr, **parts)

    return keep


def _signed(cells: Iterable[CellResult]) -> dict[str, CellResult]:
    return {cell.id: _with_signature(cell) for cell in cells}


def _with_signature(cell: CellResult) -> CellResult:
    """Recompute a cell's signature, since the runs may come from different tool versions."""
    today = signature_of(cell)
    return cell if today == cell.signature else replace(cell, signature=today)


def _neighbours(cells: dict[str, CellResult]) -> Iterator[tuple[str, CellResult]]:
    """Yield each cell's id with the previous release's cell, if their outcomes differ."""
    for row in Grid(cell for cell in cells.values() if cell.environment).rows.values():
        releases = environments([cell for cell in row.values() if not cell.outcome.skipped]).cells
        for before, after in pairwise(releases):
            # `3.12` and `3.12.15` may be one release, and a pass must not hide a failure.
            earlier, later = (min(releases[release], key=urgency) for release in (before, after))
            if before.kind == after.kind and earlier.outcome is not later.outcome:
                yield later.id, earlier


def _explained(
    kind: ChangeKind,
    cell_id: str,
    old: CellResult | None,
    new: CellResult | None,
    neighbour: CellResult | None,
) -> CellChange:
    """Return a change with its likely causes, and the commands that would confirm them."""
    change = CellChange(kind=kind, id=cell_id, old=old, new=new)
    if new is None:
        return change
    if new.outcome.skipped or kind is ChangeKind.NOT_RUN:
        found = causes.between(old, new) if old else ()
        return replace(change, causes=found, commands=commands.rerun(new))
    if kind is ChangeKind.APPEARED:
        if neighbour is None and new.outcome is Outcome.PASS:
            return change
        change, old = replace(change, neighbour=neighbour), neighbour
    found = causes.between(old, new) if old else ()
    return replace(change, causes=found, commands=commands.locating(new, found, old))
