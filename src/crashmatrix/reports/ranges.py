"""Where one case fails, in words. The terminal, Markdown and the page all print these phrases.

A phrase is true of every cell in its range that ran. The range of a phrase about a pass has no
cell that did not run.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import msgspec

from crashmatrix.model.results import CellResult
from crashmatrix.model.text import counted, from_to, listed
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.axes import AxisValue, Space
from crashmatrix.reports.regions import Cover, Region

_STRETCHES_SHOWN = 8
_REGIONS_SHOWN = 6


class _Fact(msgspec.Struct, frozen=True):
    """How a cell ended. Only cells with equal facts are described by one phrase."""

    outcome: Outcome
    unexpected: bool
    older: bool
    flaky: bool
    # It came in under half the runs. Rare and common failures are told apart.
    rare: bool

    @property
    def urgency(self) -> tuple[int, ...]:
        """Return a key that sorts the facts that most need to be seen first."""
        outcome = self.outcome
        signs = (self.unexpected, outcome.crashed, failed(outcome), outcome.unanswered)
        return *(not sign for sign in signs), list(Outcome).index(outcome), self.flaky, self.rare


class Phrase(msgspec.Struct, frozen=True):
    """An outcome and where it occurs, such as "segfault on 3.12.0 to 3.12.1 (unexpected)"."""

    outcome: Outcome
    where: str
    remark: str
    unexpected: bool

    @property
    def what(self) -> str:
        return "not run" if self.outcome.skipped else str(self.outcome)

    @property
    def rest(self) -> str:
        return f"{self.where} ({self.remark})" if self.remark else self.where

    def __str__(self) -> str:
        return f"{self.what} {self.rest}"


def failed(outcome: Outcome) -> bool:
    return outcome is not Outcome.PASS and not outcome.skipped


def phrases(cells: Sequence[CellResult], space: Space | None = None) -> list[Phrase]:
    """Describe the cells of one case, the most urgent first. `space` is that of its whole repro."""
    space = space or Space.of(cells)
    cells_by_fact: dict[_Fact, list[CellResult]] = {}
    for cell in cells:
        for fact in _facts_of(cell):
            cells_by_fact.setdefault(fact, []).append(cell)
    found: list[Phrase] = []
    for fact in sorted(cells_by_fact, key=lambda fact: fact.urgency):
        found += _phrases_of(fact, cells_by_fact[fact], cells, space)
    return found


def place_of(some: Sequence[CellResult], among: Sequence[CellResult]) -> str:
    """Say where some cells of a repro are, such as "on 3.12.0 to 3.12.1"."""
    space, cases = Space.of(among), {cell.case for cell in some}
    places, left = list[str](), list(some)
    # One at a time, so that no cell is named twice.
    while left and len(places) < _REGIONS_SHOWN:
        # With several cases, it is enough that one of them has a cell there.
        cover = Cover(space, among, left, lambda cell: cases == {cell.case})
        (region,), left = cover.regions(1)
        places.append(_where(space, cover, region))
    if left:
        places.append(_elsewhere(left))
    return "; ".join(places)


def _facts_of(cell: CellResult) -> Iterator[_Fact]:
    older, unexpected = cell.older_than is not None, cell.verdict.unexpected
    yield _Fact(cell.outcome, unexpected, older, cell.flaky, rare=cell.flaky and cell.rate < 0.5)
    for outcome, count in cell.counts.items():
        if outcome not in (cell.outcome, Outcome.PASS):
            is_unexpected = unexpected and outcome not in cell.expected
            yield _Fact(outcome, is_unexpected, older, flaky=True, rare=count < cell.runs / 2)


def _phrases_of(
    fact: _Fact, members: Sequence[CellResult], cells: Sequence[CellResult], space: Space
) -> Iterator[Phrase]:
    is_failure = failed(fact.outcome)
    cover = Cover(space, cells, members, lambda cell: not (is_failure and cell.outcome.skipped))
    regions, left = cover.regions(_REGIONS_SHOWN)
    for region in regions:
        remark = _remark(fact, cover.members_in(region), len(cover.contradictions_in(region)))
        yield Phrase(fact.outcome, _where(space, cover, region), remark, fact.unexpected)
    if left:
        yield Phrase(fact.outcome, _elsewhere(left), _remark(fact, left, 0), fact.unexpected)


def _elsewhere(cells: Sequence[CellResult]) -> str:
    return f"in {counted(len(cells), 'other cell')}"


def _remark(fact: _Fact, cells: Sequence[CellResult], contradictions: int) -> str:
    remarks = [str(fact.outcome)] if fact.outcome.skipped else []
    if fact.unexpected:
        remarks.append("a failure was expected" if fact.outcome is Outcome.PASS else "unexpected")
    if contradictions:
        remarks.append(f"{len(cells):,} of these {len(cells) + contradictions:,} cells")
    if fact.flaky:
        remarks.append(f"flaky: {_rates(fact.outcome, cells)}")
    if fact.older:
        remarks.append("from an older run")
    return ", ".join(remarks)


def _rates(outcome: Outcome, cells: Sequence[CellResult]) -> str:
    """Give the lowest and the highest rate. A sum over cells would be true of none of them."""
    samples = {(cell.counts.get(outcome, 0), cell.runs) for cell in cells}
    ordered = sorted(samples, key=lambda sample: (sample[0] / sample[1], sample[1]))
    lowest, highest = (f"{count:,} of {runs:,}" for count, runs in (ordered[0], ordered[-1]))
    if lowest != highest:
        return f"from {lowest} to {highest} runs"
    return f"{lowest} runs each" if len(cells) > 1 else f"{lowest} runs"


def _where(space: Space, cover: Cover, region: Region) -> str:
    """Describe a region, as in "on 3.12.0 to 3.12.1 debug with numpy 2.1"."""
    pythons = " ".join(["on", _versions(cover.stretches(region, 0)), *region.required])
    if region.excluded:
        pythons += f" except {' or '.join(region.excluded)}"
    longest = max(map(len, space.points))
    packages = []
    for axis, points in enumerate(space.points[1:], 1):
        if len(region.points[axis]) < len(points) or len(points) == longest:
            packages.append(f"{space.names[axis]} {_versions(cover.stretches(region, axis))}")
    if not packages:
        return pythons
    with_packages = f"with {' and '.join(packages)}"
    if any(len(points) == longest for points in space.points[1:]):
        return f"{with_packages} {pythons}"
    return f"{pythons} {with_packages}"


def _versions(stretches: list[list[AxisValue]]) -> str:
    return listed(list(map(_stretch, stretches)), _STRETCHES_SHOWN)


def _stretch(points: list[AxisValue]) -> str:
    """Write neighboring versions as a range, and say how many were tried if it has gaps."""
    ends = from_to(points[0].label, points[-1].label)
    if all(later.follows(earlier) for earlier, later in pairwise(points)):
        return ends
    if len(points) == 2 or not all(point.version for point in points):
        return listed([point.label for point in points], _STRETCHES_SHOWN)
    return f"{ends} ({len(points)} tried)"
