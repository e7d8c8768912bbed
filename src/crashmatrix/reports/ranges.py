"""Where a repro fails, in words. The terminal, Markdown and the page all print these."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby, pairwise

import msgspec

from crashmatrix.model.results import CellResult
from crashmatrix.model.text import counted, from_to, in_prose, listed
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports import axes
from crashmatrix.reports.axes import Axis, Point
from crashmatrix.reports.summary import row_of

AS_EXPECTED = "as expected"
_STRETCHES_SHOWN = 8


class _Fact(msgspec.Struct, frozen=True):
    """What is said of a cell. Cells with the same fact share a phrase."""

    outcome: Outcome
    unexpected: bool = False
    flaky: bool = False
    older: bool = False

    @property
    def urgency(self) -> tuple[int, ...]:
        """Lowest first."""
        outcome = self.outcome
        first = (self.unexpected, outcome.unanswered, outcome.crashed, failed(outcome))
        return *(not each for each in first), list(Outcome).index(outcome), self.flaky


class Phrase(msgspec.Struct, frozen=True):
    """Such as "segfault on 3.12.0 to 3.12.1 (unexpected)"."""

    outcomes: tuple[Outcome, ...]
    where: str
    remark: str
    unexpected: bool

    @property
    def what(self) -> str:
        return in_prose(self.outcomes) if not self.outcomes[0].skipped else "not run"

    @property
    def rest(self) -> str:
        return f"{self.where} ({self.remark})" if self.remark else self.where

    def __str__(self) -> str:
        return f"{self.what} {self.rest}"


def failed(outcome: Outcome) -> bool:
    return outcome is not Outcome.PASS and not outcome.skipped


def status_of(cells: Sequence[CellResult]) -> str:
    """Whatever needs attention is in capitals."""
    if all(cell.outcome.skipped for cell in cells):
        return "NOT RUN"
    counts = {
        "UNEXPECTED": sum(cell.verdict.unexpected for cell in cells),
        "NOT RUN": sum(cell.outcome.unanswered or bool(cell.older_than) for cell in cells),
    }
    return ", ".join(f"{n:,} {word}" for word, n in counts.items() if n) or AS_EXPECTED


def phrases(cells: Sequence[CellResult]) -> list[Phrase]:
    """For cells of one repro; the most urgent first. An environment, or a version of a package,
    is said to pass only if all its cells ran and passed."""
    along = sorted([*axes.others(cells), axes.environments(cells)], key=lambda a: -len(a.cells))
    by_fact: dict[_Fact, list[CellResult]] = {}
    for cell in cells:
        neighbours = next(a.cells[a.points[cell.id]] for a in along if cell.id in a.points)
        for fact in _facts_of(cell):
            is_plain_pass = fact.outcome is Outcome.PASS and not fact.unexpected
            if not is_plain_pass or all(each.outcome is Outcome.PASS for each in neighbours):
                by_fact.setdefault(fact, []).append(cell)
    merged: dict[tuple[str, str, bool, bool], list[Outcome]] = {}
    is_one_case = len(axes.tracks(cells)) == 1
    for fact in sorted(by_fact, key=lambda each: each.urgency):
        own = by_fact[fact]
        covered = _covered(along, own, cells) if is_one_case else len(own)
        where, remark = _where(along, own, exact=is_one_case), _remark(fact, own, covered)
        merged.setdefault((where, remark, fact.unexpected, failed(fact.outcome)), []).append(
            fact.outcome
        )
    return [Phrase(tuple(outcomes), *key[:3]) for key, outcomes in merged.items()]


def headline(cells: Sequence[CellResult]) -> list[Phrase]:
    """Of a repro with several cases, only what is wrong somewhere, if anything is."""
    found = phrases(cells)
    routine = (Outcome.PASS, Outcome.UNSUPPORTED)
    news = [each for each in found if each.unexpected or each.outcomes[0] not in routine]
    has_failure = any(failed(each.outcomes[0]) for each in news)
    return news if has_failure and len(axes.tracks(cells)) > 1 else found


def place_of(some: Sequence[CellResult], among: Sequence[CellResult]) -> str:
    """Such as "on 3.12.0 to 3.12.1"."""
    return _where([axes.environments(among), *axes.others(among)], some, exact=True)


def _facts_of(cell: CellResult) -> Iterator[_Fact]:
    older = cell.older_than is not None
    yield _Fact(cell.outcome, cell.verdict.unexpected, cell.flaky, older)
    for outcome in cell.counts.keys() - {cell.outcome, Outcome.PASS}:
        yield _Fact(outcome, cell.verdict.unexpected and outcome not in cell.expected, True, older)


def _covered(along: Sequence[Axis], some: Sequence[CellResult], among: Sequence[CellResult]) -> int:
    """Ranges along two axes take in every pair of versions, also those that ended otherwise."""
    chosen = [(axis.points, {axis.points.get(cell.id) for cell in some}) for axis in along]
    return sum(all(points.get(cell.id) in own for points, own in chosen) for cell in among)


def _remark(fact: _Fact, cells: Sequence[CellResult], covered: int) -> str:
    remarks = [str(fact.outcome)] if fact.outcome.skipped else []
    if fact.unexpected:
        remarks.append("a failure was expected" if fact.outcome is Outcome.PASS else "unexpected")
    if len(cells) < covered:
        remarks.append(f"{len(cells):,} of these {covered:,} cells")
    if fact.flaky:
        counts = sum((Counter(cell.counts) for cell in cells), Counter[Outcome]())
        remarks.append(f"flaky: {counts[fact.outcome]:,} of {counted(counts.total(), 'run')}")
    if fact.older:
        remarks.append("from an older run")
    return ", ".join(remarks)


def _where(along: Sequence[Axis], cells: Sequence[CellResult], *, exact: bool) -> str:
    """Along the first axis, the environments, and any other that narrows it: by half, or if
    `exact` at all."""
    parts = []
    for axis in along:
        points = {axis.points[cell.id] for cell in cells if cell.id in axis.points}
        most = len(axis.cells) - 1 if exact else len(axis.cells) // 2
        if axis.name == axes.PYTHON:
            parts.append(_in_general(axis, points, cells) or _by_name(list(axis.cells), points))
        elif points and (axis is along[0] or len(points) <= most):
            parts.append(f"with {axis.name} {_stretches(list(axis.cells), points)}")
    return " ".join(parts)


def _in_general(axis: Axis, chosen: set[Point], cells: Sequence[CellResult]) -> str:
    """For nearly all of a mixed matrix, or all of one kind of build. Otherwise it is empty."""
    if len(chosen) < 3 or len({point.kind for point in chosen}) < 2:
        return ""
    rows = set(map(row_of, cells))
    tried = {
        point
        for point, there in axis.cells.items()
        if point in chosen or any(row_of(c) in rows and not c.outcome.skipped for c in there)
    }
    everywhere = "everywhere" if len(tried) == len(axis.cells) else "wherever it ran"
    left = [point for point in axis.cells if point in tried - chosen]
    for word in dict.fromkeys(word for point in axis.cells for word in point.kind.split()):
        alike = {point for point in axis.cells if word in point.kind.split()}
        if left and alike == chosen:
            return f"on all {len(alike)} {word} builds"
        if len(left) > 1 and alike == set(left):
            return f"{everywhere} but on {word} builds"
    if len(left) > min(2, len(chosen) // 3):
        return ""
    return f"{everywhere} but {in_prose(list(map(str, left)))}" if left else everywhere


def _by_name(every: list[Point], chosen: set[Point]) -> str:
    kinds = (list(points) for _, points in groupby(every, key=lambda point: point.kind))
    named = [
        (f"{_stretches(points, chosen)} {points[0].kind}".strip(), count)
        for points in kinds
        if (count := sum(point in chosen for point in points))
    ]
    if len(named) <= 2:
        return f"on {' and '.join(text for text, _ in named)}"
    return f"on {named[0][0]} and {len(chosen) - named[0][1]} other builds"


def _stretches(every: list[Point], chosen: Collection[Point]) -> str:
    """No stretch reaches across a version that was tried and is unlike it."""
    runs = (list(points) for is_in, points in groupby(every, chosen.__contains__) if is_in)
    return listed(list(map(_stretch, runs)), _STRETCHES_SHOWN)


def _stretch(points: list[Point]) -> str:
    ends = from_to(points[0].label, points[-1].label)
    if all(later.follows(earlier) for earlier, later in pairwise(points)):
        return ends
    if len(points) == 2 or not all(point.version for point in points):
        return listed([point.label for point in points], _STRETCHES_SHOWN)
    return f"{ends} ({len(points)} tried)"
