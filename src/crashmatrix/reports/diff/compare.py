"""Which differences between two runs are changes. All of this is pure."""

from collections.abc import Collection, Container, Iterable, Iterator
from enum import StrEnum
from itertools import pairwise
from typing import Any

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.chance import Rate, luck
from crashmatrix.engine.classify.failed_tests import with_failed_tests
from crashmatrix.engine.classify.outcome import STACK_OVERFLOW
from crashmatrix.engine.classify.signature import signature_of
from crashmatrix.model.results import CellResult
from crashmatrix.model.suites import paired
from crashmatrix.model.text import counted
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.axes import environments
from crashmatrix.reports.diff import causes, commands
from crashmatrix.reports.diff.causes import Cause
from crashmatrix.reports.order import Grid, cell_order
from crashmatrix.reports.picture import urgency
from crashmatrix.reports.ranges import failed
from crashmatrix.reports.runs import Keep, Run
from crashmatrix.reports.summary import grouped, latest

# Passes show that a flaky failure is absent once luck would explain them this rarely.
MAX_LUCK = 0.01
# For what is asked of every flaky cell after every run, and would be lucky sooner or later.
MAX_LUCK_REPEATEDLY = 0.001


class ChangeKind(StrEnum):
    BROKEN = "newly broken"
    FIXED = "fixed"
    OUTCOME = "changed outcome"
    SIGNATURE = "changed signature"
    FLAKY = "newly flaky"
    RATE = "changed rate"
    APPEARED = "appeared"
    NOT_RUN = "no longer run"


class Change(msgspec.Struct, frozen=True, kw_only=True):
    kind: ChangeKind
    id: str
    # Of a suite, one test. `old` and `new` are then that test as a cell.
    test: str | None = None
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


def compare(old: Run, new: Run, added_up: Container[str] = ()) -> Diff:
    """`added_up` are the cells whose new counts are those of several runs, compared after each."""
    before, after = _signed(old.cells), _signed(map(latest, new.cells))
    before = _at_other_commits(before, after)
    neighbours = dict(_neighbours(after))
    changes, doubts = [], []
    for cell in sorted((before | after).values(), key=cell_order):
        max_luck = MAX_LUCK_REPEATEDLY if cell.id in added_up else MAX_LUCK
        for test, was, now in _subjects(before.get(cell.id), after.get(cell.id)):
            match kind_of_change(was, now, max_luck):
                case ChangeKind() as kind:
                    neighbour = None if test else neighbours.get(cell.id)
                    change = _explained(kind, cell.id, was, now, neighbour)
                    changes.append(replace(change, test=test))
                case str(reason):
                    doubts.append(Doubt(cell.id, f"{test}: {reason}" if test else reason))
    return Diff(old=old, new=new, changes=tuple(changes), doubts=tuple(doubts))


def _subjects(
    old: CellResult | None, new: CellResult | None
) -> Iterator[tuple[str | None, CellResult | None, CellResult | None]]:
    """The cell, or each test of a suite. A test that is added and passes is no change, and nor is
    one that another failure kept from running."""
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
    """The old cells, under the ids of new ones that differ only in a project's commit."""

    def unmatched(own: dict[str, CellResult], other: Container[str]) -> dict[str, list[CellResult]]:
        return grouped(
            (_at_any_commit(each), each) for each in own.values() if each.id not in other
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
    """For `read_run`: all of a cell that a comparison needs, with equal parts held once."""
    held: dict[object, Any] = {}

    def keep(cell: CellResult) -> CellResult:
        shared = ("repro", "case", "request", "environment", "frames", "python_stack", "notes")
        parts = {name: held.setdefault(part := getattr(cell, name), part) for name in shared}
        # An older crashmatrix did not name the tests.
        if cell.outcome is Outcome.FAIL and not cell.tests:
            parts["message"] = with_failed_tests(cell.message, cell.stdout, cell.stderr)
        return replace(cell, stdout="", stderr="", **parts)

    return keep


def kind_of_change(
    old: CellResult | None, new: CellResult | None, max_luck: float = MAX_LUCK
) -> ChangeKind | str | None:
    """The kind of change; or why a difference does not count as one; or None."""
    if old is None:
        return ChangeKind.APPEARED
    if new is None or new.outcome.skipped:
        return None if old.outcome.skipped else ChangeKind.NOT_RUN
    if old.outcome.skipped:
        return ChangeKind.APPEARED
    if new.outcome is Outcome.PASS:
        return None if old.outcome is Outcome.PASS else _now_passes(old, new, max_luck)
    if old.outcome is Outcome.PASS:
        return _now_fails(old, new)
    difference = _other_outcome(old, new) or _other_signature(old, new)
    newly_flaky = new.flaky and not (old.flaky or old.expected_flaky)
    if newly_flaky and old.outcome in new.counts and difference is not ChangeKind.SIGNATURE:
        return ChangeKind.FLAKY
    if not isinstance(difference, ChangeKind) and _has_other_rate(old, new):
        return ChangeKind.RATE
    return difference


def _failures(cell: CellResult) -> set[Outcome]:
    return {cell.outcome, *cell.counts} - {Outcome.PASS}


def _rate(cell: CellResult, outcomes: Collection[Outcome]) -> Rate:
    counts = cell.counts or {cell.outcome: 1}
    failures = sum(counts.get(outcome, 0) for outcome in outcomes)
    return Rate(failures, sum(counts.values()) - failures)


def _now_passes(old: CellResult, new: CellResult, max_luck: float) -> ChangeKind | str:
    flaky = old.flaky or old.expected_flaky or new.expected_flaky
    if flaky and luck(_rate(old, _failures(old)), _rate(new, ())) > max_luck:
        return (
            f"passes in {counted(max(1, new.runs), 'run')}, which may be luck: "
            f"the {old.outcome} is flaky; a larger --repeat would tell"
        )
    return ChangeKind.FIXED


def _now_fails(old: CellResult, new: CellResult) -> ChangeKind | str:
    known = (
        old.expected_flaky and _failures(new) <= set(old.expected) and not new.verdict.unexpected
    )
    if known and luck(_rate(new, _failures(new)), _rate(old, ())) > MAX_LUCK:
        return f"the {new.outcome} is known to be flaky, so the earlier pass may have been luck"
    return ChangeKind.FLAKY if Outcome.PASS in new.counts else ChangeKind.BROKEN


def _other_outcome(old: CellResult, new: CellResult) -> ChangeKind | str | None:
    """Every failure counts, and not only the one that a cell is shown by."""
    if unseen := _failures(new) - _failures(old):
        if _are_all_expected(old, new):
            return f"{old.outcome} became {min(unseen)}, and the repro expects either"
        return ChangeKind.OUTCOME
    if old.outcome is not new.outcome:
        return f"{old.outcome} and {new.outcome} both occur among the repeats of one run"
    return None


def _are_all_expected(old: CellResult, new: CellResult) -> bool:
    return _failures(old) | _failures(new) <= set(old.expected) and not new.verdict.unexpected


def _has_other_rate(old: CellResult, new: CellResult) -> bool:
    failures = _failures(old) | _failures(new)
    each_alone = [] if _are_all_expected(old, new) else [{outcome} for outcome in failures]
    rates = ((_rate(old, each), _rate(new, each)) for each in (failures, *each_alone))
    return any(min(luck(a, b), luck(b, a)) <= MAX_LUCK_REPEATEDLY for a, b in rates)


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


def _signed(cells: Iterable[CellResult]) -> dict[str, CellResult]:
    return {cell.id: _with_signature(cell) for cell in cells}


def _with_signature(cell: CellResult) -> CellResult:
    """Today's, since the runs may come from different versions of this tool."""
    today = signature_of(cell)
    return cell if today == cell.signature else replace(cell, signature=today)


def _neighbours(cells: dict[str, CellResult]) -> Iterator[tuple[str, CellResult]]:
    for row in Grid(cell for cell in cells.values() if cell.environment).rows.values():
        releases = environments([cell for cell in row.values() if not cell.outcome.skipped]).cells
        for before, after in pairwise(releases):
            # `3.12` and `3.12.15` may be one release, and a pass must not hide a failure.
            earlier, later = (min(releases[each], key=urgency) for each in (before, after))
            if before.kind == after.kind and earlier.outcome is not later.outcome:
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
    return replace(change, causes=found, commands=commands.locating(new, found, old))
