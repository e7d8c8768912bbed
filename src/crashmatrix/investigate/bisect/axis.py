"""Bisecting one case along any axis: search, run, and put names to what was found."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import groupby, pairwise

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.chance import rate_ruled_out
from crashmatrix.engine.evidence import Evidence, Sought
from crashmatrix.engine.sampler import Sample, Sampler
from crashmatrix.engine.tally import Standing
from crashmatrix.investigate.bisect.findings import Boundary, CaseBisection, Span
from crashmatrix.investigate.bisect.outward import OutwardSearch
from crashmatrix.investigate.bisect.search import BoundarySearch, Rules
from crashmatrix.model.cells import Cell
from crashmatrix.model.vocabulary import Outcome


class Point(msgspec.Struct, frozen=True, kw_only=True):
    """A version on the axis: its cell, or why it has none."""

    name: str
    series: str = ""
    cell: Cell | None = None
    gap: str = ""


class Axis(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    # Oldest first. At least one has a cell, and the cells differ only along the axis.
    points: tuple[Point, ...]
    # The address at which upstream shows the changes between two versions.
    compare: Callable[[str, str], str | None] = lambda before, after: None
    # The package that changes along the axis, if one does.
    package: str | None = None


def bisect_axis(
    sampler: Sampler,
    axis: Axis,
    sought: Sought,
    rules: Rules,
    deadline: float | None = None,
    at_its_turn: Callable[[Cell], Cell] = lambda cell: cell,
) -> CaseBisection:
    """The runs that the sampler has made of these cells before count too."""
    points = [point for point in axis.points if point.cell]
    cells = [point.cell for point in points if point.cell]
    rules = replace(rules, least_runs=cells[0].repeat)
    groups = (list(each) for _, each in groupby(range(len(points)), lambda n: points[n].series))
    series = [range(each[0], each[-1] + 1) for each in groups]
    in_time, kind = True, BoundarySearch if rules.start is None else OutwardSearch
    while True:
        samples = [sampler.sample(cell, sought) for cell in cells]
        search = kind([each.standing for each in samples], series, rules)
        probes = search.next_probes()
        if not (probes and in_time):
            return _Reading(axis, points, samples, search).bisection(expired=bool(probes))
        goals = [(cells[probe.index], probe.is_met) for probe in probes]
        in_time = sampler.extend(goals, sought, deadline, at_its_turn)


class _Reading:
    """From the search's indexes to versions and results."""

    def __init__(
        self, axis: Axis, points: list[Point], samples: list[Sample], search: BoundarySearch
    ) -> None:
        self._axis, self._points, self._search = axis, points, search
        self._cell = samples[0].cell
        self._tried = {n: sample for n, sample in enumerate(samples) if sample.was_tried}

    def bisection(self, *, expired: bool) -> CaseBisection:
        search, points = self._search, self._points
        changes = {pair: search.is_decided(*pair) for pair in search.all_changes()}
        run = [n for line in search.lines for n in search.tried(line)]
        inferred = [
            n
            for line in filter(search.infers, search.lines)
            for pair in pairwise(search.tried(line))
            if pair not in search.changes(line)
            for n in range(pair[0] + 1, pair[1])
            if n not in self._tried
        ]
        settled = {*run, *inferred}
        reasons = {
            point.name: self._why_untested(n, expired)
            for n, point in enumerate(points)
            if n not in settled
        }
        passes = [search.versions[n].runs for n in run if not search.versions[n].fails]
        ruled_out = rate_ruled_out(min(passes), search.rules.confidence) if passes else None
        return CaseBisection(
            axis=self._axis.name,
            case=self._cell.case.name,
            packages=self._cell.axis_requirements,
            probes={points[n].name: sample for n, sample in self._tried.items()},
            boundaries=tuple(self._boundary(*pair) for pair in changes if changes[pair]),
            undecided=tuple(self._boundary(*pair) for pair in changes if not changes[pair]),
            spans=tuple(self._spans(settled, explained={after for _, after in changes})),
            run=tuple(points[n].name for n in run),
            inferred=tuple(points[n].name for n in inferred),
            untested={
                point.name: reasons.get(point.name, point.gap)
                for point in self._axis.points
                if point.gap or point.name in reasons
            },
            too_rare=tuple(points[n].name for n in sorted(search.rare)),
            rate_ruled_out=ruled_out and round(ruled_out, 4),
            expired=expired,
            ends_alike=not (changes or search.rules.sweep or search.rules.exhaustive),
        )

    def _why_untested(self, index: int, expired: bool) -> str:
        if (sample := self._tried.get(index)) is None:
            outward = self._search.rules.start is not None
            why = "being away from the crash" if outward else "since the ends do not differ"
            return "time ran out" if expired else f"not tried, {why}"
        if index in self._search.rare:
            return f"{sample}, too rare to decide"
        return sample.hindrance

    def _boundary(self, before: int, after: int) -> Boundary:
        older, newer = self._points[before], self._points[after]
        sides = self._tried[before], self._tried[after]
        old, new = (side.result for side in sides)
        names = [point.name for point in self._axis.points]
        return Boundary(
            axis=self._axis.name,
            case=self._cell.case.name,
            signature=new.signature or old.signature,
            before=older.name,
            after=newer.name,
            from_=old.outcome,
            to=new.outcome,
            from_evidence=sides[0].standing.evidence,
            to_evidence=sides[1].standing.evidence,
            untested=tuple(names[names.index(older.name) + 1 : names.index(newer.name)]),
            confidence=round(1 - self._search.risk(before, after), 4),
            packages=self._cell.axis_requirements,
            between_series=older.series != newer.series,
            also_changed=tuple(
                f"{name} {old.packages.get(name, 'none')} -> {new.packages.get(name, 'none')}"
                for name in sorted({*old.packages, *new.packages} - {self._axis.package})
                if old.packages.get(name) != new.packages.get(name)
            ),
            compare=self._axis.compare(older.name, newer.name),
        )

    def _spans(self, settled: set[int], explained: set[int]) -> Iterator[Span]:
        """None reaches across a version that time or an error left out: it may hide a window."""
        for line in self._search.lines:
            starts = {after for _, after in self._search.changes(line)}
            known = [n for n in line if n in settled]
            groups: list[list[int]] = []
            for n in known:
                if n in starts or not groups or groups[-1][-1] != n - 1:
                    groups.append([])
                groups[-1].append(n)
            for group in groups:
                if any(n in self._tried for n in group):
                    yield self._span(group, group[0] == known[0] and group[0] not in explained)

    def _span(self, versions: list[int], unexplained: bool) -> Span:
        runs: Counter[tuple[Evidence, Outcome]] = Counter()
        signatures: dict[str, tuple[str, ...]] = {}
        for n in filter(self._tried.__contains__, versions):
            runs.update(self._tried[n].standing.counts)
            for each in self._tried[n].signatures:
                signatures[each] = (*signatures.get(each, ()), self._points[n].name)
        together, counts = Standing(runs), Counter[Outcome]()
        for (kind, outcome), count in runs.items():
            if kind is not Evidence.NONE:
                counts[outcome] += count
        others = (outcome for outcome, _ in counts.most_common() if outcome is not Outcome.PASS)
        return Span(
            axis=self._axis.name,
            series=self._points[versions[0]].series,
            first=self._points[versions[0]].name,
            last=self._points[versions[-1]].name,
            evidence=together.evidence,
            outcomes=tuple(dict.fromkeys((together.outcome, *others))),
            counts=dict(counts),
            signatures=signatures,
            runs=together.runs,
            failures=together.runs - counts[Outcome.PASS],
            already_bad=together.has_bug and unexplained,
        )
