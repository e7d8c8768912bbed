"""What a maintainer should hear of a run, given what is known already. All of this is pure."""

from collections import Counter
from collections.abc import Iterator, Mapping

import msgspec
from msgspec.structs import replace

from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.diff.compare import CellChange, Diff, compare
from crashmatrix.reports.diff.kinds import ChangeKind
from crashmatrix.reports.runs import SCHEMA, Run

INCOMPLETE = "the run is incomplete"
NOTHING_RAN = "nothing ran"


class Streak(msgspec.Struct, frozen=True):
    """A flaky cell's latest runs, while they all end alike. They may yet add up to a change."""

    counts: dict[Outcome, int] = {}
    # Tells the run that was added last from any other, so that none counts twice.
    last: str = ""


class Known(msgspec.Struct, frozen=True, kw_only=True):
    """The last answer for each cell, without its output; a flaky one has the counts of all its
    runs but for its streak. As JSON it is a run that `report` and `diff` can read."""

    schema: int = SCHEMA
    cells: tuple[CellResult, ...]
    # Those of the last run, which have been told.
    troubles: tuple[str, ...] = ()
    streaks: dict[str, Streak] = {}


class News(msgspec.Struct, frozen=True, kw_only=True):
    run: Run
    diff: Diff
    # Their outcome is as before, but it is no longer what the repro expects.
    newly_unexpected: tuple[CellResult, ...]
    # Ways in which the run gave no answer.
    troubles: tuple[str, ...]
    new_troubles: tuple[str, ...]
    known: Known

    @property
    def changes(self) -> int:
        return len(self.diff.changes) + len(self.newly_unexpected)

    @property
    def worth_telling(self) -> bool:
        return bool(self.changes or self.new_troubles)


def news_of(run: Run, known: Known, started: Mapping[str, str] = {}) -> News:
    """Find what is new in a run. `started` has the start time of cells from other shards."""
    before = {cell.id: cell for cell in known.cells if not cell.outcome.unanswered}
    now = {cell.id: cell for cell in run.cells}
    streaks, marks, added_up = dict(known.streaks), {}, set()
    for name, cell in now.items():
        if _may_be_flaky(cell) or _may_be_flaky(before.get(name, cell)):
            marks[name] = f"{started.get(name, run.started)} {cell.seconds}"
        if name in marks and name in before and not cell.outcome.skipped:
            streak = streaks.get(name, Streak())
            if streak.last == marks[name]:
                now[name] = before[name]
                del marks[name]
            elif streak.counts.keys() == cell.counts.keys():
                now[name] = _with_runs(cell, streak.counts)
                added_up.add(name)
            else:
                before[name] = _with_runs(before[name], streak.counts)
    answered = {name: cell for name, cell in now.items() if not cell.outcome.unanswered}
    earlier = Run(cells=tuple(cell for name, cell in before.items() if name in answered))
    diff = compare(earlier, replace(run, cells=tuple(now.values())), added_up)
    diff = replace(diff, new=run, changes=tuple(filter(_is_news, diff.changes)))
    changed = {change.id for change in diff.changes}
    lucky = {doubt.id for doubt in diff.doubts if answered[doubt.id].outcome is Outcome.PASS}
    newly_unexpected = []
    for name, cell in answered.items():
        if not cell.verdict.unexpected or name in changed or name in lucky:
            continue
        if not before[name].verdict.unexpected:
            newly_unexpected.append(cell)
    for name in marks.keys() & answered.keys():
        waiting: dict[Outcome, int] = {}
        if name in before and name not in changed:
            answered[name], waiting = _remembered(before[name], answered[name])
        streaks[name] = Streak(waiting, marks[name])
    for name in answered.keys() & before.keys():
        answered[name] = _with_known_signatures(answered[name], before[name])
    troubles, told = tuple(_troubles(run)), set(known.troubles)
    return News(
        run=run,
        diff=diff,
        newly_unexpected=tuple(newly_unexpected),
        troubles=troubles,
        new_troubles=tuple(trouble for trouble in troubles if trouble not in told),
        known=Known(cells=tuple((before | answered).values()), troubles=troubles, streaks=streaks),
    )


def _may_be_flaky(cell: CellResult) -> bool:
    return cell.flaky or cell.expected_flaky


def _with_known_signatures(new: CellResult, old: CellResult) -> CellResult:
    """Keep a lasting failure's other signatures, so that a rare one is news only once."""
    known = (old.signature, *old.other_signatures)
    if not (old.other_signatures and new.signature in known):
        return new
    signatures = dict.fromkeys((*new.other_signatures, *known))
    others = (signature for signature in signatures if signature and signature != new.signature)
    return replace(new, other_signatures=tuple(others))


def _with_runs(cell: CellResult, counts: dict[Outcome, int]) -> CellResult:
    return replace(cell, counts=dict(Counter(cell.counts) + Counter(counts)))


def _remembered(old: CellResult, new: CellResult) -> tuple[CellResult, dict[Outcome, int]]:
    """Merge a new run into an unchanged flaky cell's record. Return the record and its streak."""
    passes = new.outcome is Outcome.PASS
    if new.flaky or not (passes or new.outcome in old.counts):
        return _with_runs(new, old.counts), {}
    # A lucky pass must not make the crash look new when it comes back.
    example = old if passes and old.outcome is not Outcome.PASS else new
    return replace(example, counts=old.counts), new.counts


def _is_news(change: CellChange) -> bool:
    """Tell whether a change is worth reporting.

    A removed test, or a new cell that does as expected, is the maintainer's own doing.
    """
    if change.test and change.new is None:
        return False
    if change.kind is ChangeKind.APPEARED and change.old is None:
        return change.new is not None and change.new.verdict.unexpected
    return True


def _troubles(run: Run) -> Iterator[str]:
    if not run.complete:
        yield INCOMPLETE
    if all(cell.outcome.skipped for cell in run.cells):
        yield NOTHING_RAN
    yield from (f"{cell.outcome}: {cell.id}" for cell in run.cells if cell.outcome.unanswered)
