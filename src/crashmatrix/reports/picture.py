"""The page's picture of one repro: a row of marks for each Python series and each package."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

import msgspec

from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports import axes
from crashmatrix.reports.axes import ResultAxis
from crashmatrix.reports.ranges import failed
from crashmatrix.reports.summary import grouped

# With no more releases than this in any series, all fit in one strip.
_FEW_IN_A_SERIES = 2


class Mark(msgspec.Struct, frozen=True):
    """One button in the picture, which stands for one or more cells."""

    text: str
    name: str
    # The most urgent comes first, and gives the mark its look.
    cells: list[CellResult]

    @property
    def other_tone(self) -> str:
        """Return the tone of the most urgent cell that looks unlike the first, or "".

        A control that passes does not count, since it does not try the bug.
        """
        for cell in self.cells:
            is_passing_control = cell.control and cell.outcome is Outcome.PASS
            if tone_of(cell.outcome) != tone_of(self.cells[0].outcome) and not is_passing_control:
                return tone_of(cell.outcome)
        return ""

    @property
    def outcomes(self) -> str:
        """Count the mark's cells by outcome, as in "1 segfault, 2 pass"."""
        counts = Counter(cell.outcome for cell in self.cells)
        return ", ".join(f"{count} {outcome}" for outcome, count in counts.items())


class Strip(msgspec.Struct, frozen=True):
    """One row of marks."""

    title: str
    marks: list[Mark]
    # Its marks are patch releases, known by their numbers alone.
    is_series: bool = False
    # What all its cells share, such as "with numpy 2.1.0".
    caption: str = ""


def tone_of(outcome: Outcome) -> str:
    """Return the class that colours an outcome on the page."""
    if failed(outcome):
        return "crash" if outcome.crashed else "fail"
    return str(outcome)


def urgency(cell: CellResult) -> tuple[bool, ...]:
    """Return a key that sorts the cells that most need to be seen first."""
    outcome = cell.outcome
    signs = (cell.needs_attention, outcome.crashed, failed(outcome), outcome.unanswered)
    return *(not sign for sign in signs), outcome is not Outcome.PASS


def strips_of(cells: Sequence[CellResult]) -> Iterator[Strip]:
    environments, packages = axes.environments(cells), axes.package_axes(cells)
    versions = {cell.id: _versions_of(cell, packages) for cell in cells}
    combinations = {(environments.points[cell.id], versions[cell.id]) for cell in cells}
    if len(combinations) == len(environments.cells) * len(set(versions.values())):
        yield from _python_strips(environments)
        yield from (_package_strip(package, cells) for package in packages)
        return
    # A search tried only some combinations, so a Python's mark must say with which packages.
    shown: set[str] = set()
    for package in packages:
        for python, own in environments.cells.items():
            strip = _package_strip(package, own, f"on Python {python}")
            if len(strip.marks) > 1:
                shown.update(cell.id for cell in own if cell.id in package.points)
                yield strip
    for version, own in grouped((versions[cell.id], cell) for cell in cells).items():
        if any(cell.id not in shown for cell in own):
            yield from _python_strips(axes.environments(own), f"with {version}")


def _versions_of(cell: CellResult, packages: Sequence[ResultAxis]) -> str:
    names = []
    for package in packages:
        point = package.points.get(cell.id)
        version = point.label if point else cell.packages.get(package.name, "unpinned")
        names.append(f"{package.name} {version}")
    return ", ".join(names)


def _python_strips(environments: ResultAxis, caption: str = "") -> list[Strip]:
    strips, scattered = [], []
    for kind, of_kind in groupby(environments.cells, key=lambda point: point.kind):
        every_series = grouped((point.series, point) for point in of_kind)
        sizes = [len(points) for series, points in every_series.items() if series]
        is_dense = max(sizes, default=0) > _FEW_IN_A_SERIES
        for series, points in every_series.items():
            marks = []
            for point in points:
                patch = point.label[len(series) + 1 :] or "?"
                text = patch if is_dense and series else str(point)
                marks.append(Mark(text, str(point), sorted(environments.cells[point], key=urgency)))
            if is_dense and series:
                strips.append(Strip(f"{series} {kind}".strip(), marks, is_series=True))
            else:
                scattered += marks
    if scattered:
        strips.append(Strip("Python", scattered))
    if strips:
        strips[0] = msgspec.structs.replace(strips[0], caption=caption)
    return strips


def _package_strip(package: ResultAxis, cells: Sequence[CellResult], caption: str = "") -> Strip:
    ids = {cell.id for cell in cells}
    marks = []
    for point, at_point in package.cells.items():
        if own := [cell for cell in at_point if cell.id in ids]:
            marks.append(Mark(point.label, f"{package.name} {point}", sorted(own, key=urgency)))
    return Strip(package.name, marks, caption=caption)
