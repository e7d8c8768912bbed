"""What a maintainer should hear of a run, given what is known already. All of this is pure."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.diff.compare import Change, ChangeKind, Diff, compare
from crashmatrix.reports.runs import SCHEMA, Header, Run

INCOMPLETE = "the run is incomplete"
NOTHING_RAN = "nothing ran"
# These say nothing of a cell, so they never replace what is known of it.
NO_ANSWER = (Outcome.ERROR, Outcome.UNAVAILABLE)


class Known(msgspec.Struct, frozen=True, kw_only=True):
    """The last answer for each cell. As JSON it is a run that `report` and `diff` can read."""

    schema: int = SCHEMA
    cells: tuple[CellResult, ...]
    # Those of the last run, which have been told.
    troubles: tuple[str, ...] = ()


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


def news_of(run: Run, known: Known) -> News:
    before = {cell.id: cell for cell in known.cells if cell.outcome not in NO_ANSWER}
    answered = {cell.id: cell for cell in run.cells if cell.outcome not in NO_ANSWER}
    comparable = tuple(cell for cell in before.values() if cell.id in answered)
    diff = compare(Run(header=Header(schema=SCHEMA), cells=comparable, complete=True), run)
    diff = replace(diff, changes=tuple(filter(_is_news, diff.changes)))

    changed = {change.id for change in diff.changes}
    # A lucky pass must not make the flaky crash look new when it comes back.
    lucky = {doubt.id for doubt in diff.doubts if answered[doubt.id].outcome is Outcome.PASS}
    settled = {name: cell for name, cell in answered.items() if name not in lucky}
    newly_unexpected = tuple(
        cell
        for name, cell in settled.items()
        if cell.verdict.unexpected and name not in changed and not before[name].verdict.unexpected
    )
    troubles = tuple(_troubles(run))
    told = set(known.troubles)
    return News(
        run=run,
        diff=diff,
        newly_unexpected=newly_unexpected,
        troubles=troubles,
        new_troubles=tuple(each for each in troubles if each not in told),
        known=Known(cells=tuple((before | settled).values()), troubles=troubles),
    )


def _is_news(change: Change) -> bool:
    """A cell that is added to the matrix and does as expected is the maintainer's own doing."""
    if change.kind is ChangeKind.APPEARED and change.old is None:
        return change.new is not None and change.new.verdict.unexpected
    return True


def _troubles(run: Run) -> Iterator[str]:
    if not run.complete:
        yield INCOMPLETE
    if all(cell.outcome.skipped for cell in run.cells):
        yield NOTHING_RAN
    yield from (f"{cell.outcome}: {cell.id}" for cell in run.cells if cell.outcome in NO_ANSWER)
