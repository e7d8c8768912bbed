"""A picture of one repro: a strip of marks for each series of Python, and for each package."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import msgspec

from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports import axes
from crashmatrix.reports.axes import Axis, Point
from crashmatrix.reports.ranges import failed

# With no more releases than this in any series, all fit in one strip.
_FEW_IN_A_SERIES = 2


class Mark(msgspec.Struct, frozen=True):
    text: str
    name: str
    # It shows the first, which most needs to be seen.
    cells: list[CellResult]


class Strip(msgspec.Struct, frozen=True):
    title: str
    marks: list[Mark]
    # Its marks are patch releases, known by their numbers alone.
    is_series: bool = False


def urgency(cell: CellResult) -> tuple[bool, ...]:
    """Lowest first. A pass comes last, so that it hides nothing."""
    outcome = cell.outcome
    first = (cell.needs_attention, outcome.crashed, failed(outcome), outcome.unanswered)
    return *(not each for each in first), outcome is Outcome.PASS


def strips_of(cells: Sequence[CellResult]) -> Iterator[Strip]:
    environments, others = axes.environments(cells), axes.others(cells)
    scattered: list[Mark] = []
    for kind, group in groupby(environments.cells, key=lambda point: point.kind):
        points = list(group)
        series = [(name, list(each)) for name, each in groupby(points, key=lambda p: p.series)]
        is_dense = any(name and len(each) > _FEW_IN_A_SERIES for name, each in series)
        for name, own in series:
            if is_dense and name:
                marks = [_mark(environments, p, p.label[len(name) + 1 :] or "?") for p in own]
                yield Strip(f"{name} {kind}".strip(), marks, is_series=True)
            else:
                scattered += (_mark(environments, point, str(point)) for point in own)
    if scattered:
        yield Strip("Python", scattered)
    for axis in others:
        yield Strip(axis.name, [_mark(axis, point, point.label) for point in axis.cells])


def _mark(axis: Axis, point: Point, text: str) -> Mark:
    name = str(point) if axis.name == axes.PYTHON else f"{axis.name} {point}"
    return Mark(text, name, sorted(axis.cells[point], key=urgency))
