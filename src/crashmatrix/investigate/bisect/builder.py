"""Turn a finished search's indexes back into versions, boundaries and spans."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from msgspec.structs import replace

from crashmatrix.engine.chance import rate_ruled_out
from crashmatrix.engine.evidence import Evidence, exception_name
from crashmatrix.engine.sampler import Sample
from crashmatrix.engine.tally import Standing
from crashmatrix.investigate.bisect.axis import Axis
from crashmatrix.investigate.bisect.ends import with_ends
from crashmatrix.investigate.bisect.findings import Boundary, CaseBisection, RateChange, Span
from crashmatrix.investigate.bisect.rates import RateSearch
from crashmatrix.investigate.bisect.search import BoundarySearch
from crashmatrix.investigate.compare import Change, Trend
from crashmatrix.model.vocabulary import Outcome


class BisectionBuilder:
    """Builds the `CaseBisection` that describes a search's present state."""

    def __init__(self, axis: Axis, samples: list[Sample], search: BoundarySearch) -> None:
        """Take one of `samples` for each point of the axis that has a cell."""
        self._axis, self._search, self._versions = axis, search, search.versions
        self._points = [point for point in axis.points if point.cell]
        self._rate_changes = RateSearch(search).changes()
        self._cell = samples[0].cell
        self._tried = {index: sample for index, sample in enumerate(samples) if sample.was_tried}

    def bisection(self, *, expired: bool) -> CaseBisection:
        search, points = self._search, self._points
        changes = {pair: search.is_decided(*pair) for pair in search.all_changes()}
        run = [index for line in search.lines for index in search.tried(line)]
        inferred = self._inferred()
        settled = {*run, *inferred}
        reasons = {
            point.name: self._why_untested(index, expired)
            for index, point in enumerate(points)
            if index not in settled
        }
        passes = [
            search.standings[index].runs for index in run if not search.standings[index].fails
        ]
        ruled_out = rate_ruled_out(min(passes), search.rules.confidence) if passes else None
        found = CaseBisection(
            axis=self._axis.name,
            case=self._cell.case.name,
            packages=self._cell.axis_requirements,
            probes={points[index].name: sample for index, sample in self._tried.items()},
            versions=tuple(point.name for point in points),
            boundaries=tuple(self._boundary(*pair, True) for pair in changes if changes[pair]),
            undecided=tuple(self._boundary(*pair, False) for pair in changes if not changes[pair]),
            spans=tuple(self._spans(settled, explained={after for _, after in changes})),
            rate_changes=tuple(self._rate_change(*pair) for pair in self._rate_changes),
            run=tuple(points[index].name for index in run),
            inferred=tuple(points[index].name for index in inferred),
            untested={
                point.name: reasons.get(point.name, point.gap)
                for point in self._axis.points
                if point.gap or point.name in reasons
            },
            too_rare=tuple(points[index].name for index in sorted(search.rare)),
            rate_ruled_out=ruled_out and round(ruled_out, 4),
            expired=expired,
            ends_alike=not (changes or search.rules.sweep or search.rules.exhaustive),
        )
        return with_ends(found, self._axis)

    def _inferred(self) -> list[int]:
        """Return the versions that did not run, and lie between two that behave alike."""
        search, inferred = self._search, list[int]()
        new_rates = {after for _, after in self._rate_changes}
        for line in filter(search.infers, search.lines):
            changes = search.changes(line)
            for before, after in pairwise(search.tried(line)):
                if (before, after) not in changes and after not in new_rates:
                    inferred += (
                        index for index in range(before + 1, after) if index not in self._tried
                    )
        return inferred

    def _rate_change(self, before: int, after: int) -> RateChange:
        old, new = self._search.standings[before].rate, self._search.standings[after].rate
        trend = Trend.MORE_OFTEN if new.share > old.share else Trend.LESS_OFTEN
        older, newer = self._points[before], self._points[after]
        return RateChange(before=older.name, after=newer.name, trend=trend)

    def _why_untested(self, index: int, expired: bool) -> str:
        if (sample := self._tried.get(index)) is None:
            outward = self._search.rules.start is not None
            why = (
                "being away from the failing releases"
                if outward
                else "since the ends do not differ"
            )
            in_a_change = any(before < index < after for before, after in self._rate_changes)
            return "time ran out" if expired or in_a_change else f"not tried, {why}"
        if index in self._search.rare:
            return f"{sample}, too rare to decide"
        return sample.hindrance

    def _boundary(self, before: int, after: int, is_decided: bool) -> Boundary:
        older, newer = self._points[before], self._points[after]
        sides = self._tried[before], self._tried[after]
        old, new = (side.result for side in sides)
        names = [point.name for point in self._axis.points]
        # The search has weighed luck already, with the runs of the whole axis.
        conclusion = self._versions.compare(before, after)
        had_bug = self._versions.has_bug(before)
        kind = conclusion.apparent if is_decided else Change.UNKNOWN
        if kind is Change.INTRODUCED and not self._versions.has_bug(after):
            kind = Change.BROKEN
        elif kind in (Change.SAME, Change.FLAKY):
            # `Versions` told them apart: only one has the crash, or reaches the code under test.
            kind = Change.DIFFERENT_CRASH
        return Boundary(
            axis=self._axis.name,
            case=self._cell.case.name,
            signature=new.signature or old.signature,
            before=older.name,
            after=newer.name,
            from_=old.outcome,
            to=new.outcome,
            from_evidence=self._versions.evidence[before],
            to_evidence=self._versions.evidence[after],
            kind=kind,
            is_fix=is_decided and had_bug and conclusion.looks_like_a_fix,
            raises=exception_name(new),
            raised=exception_name(old),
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
        """Group the settled versions into spans.

        No span reaches across an untested version, which could behave differently from both sides.
        """
        new_rates = {after for _, after in self._rate_changes}
        for line in self._search.lines:
            starts = new_rates | {after for _, after in self._search.changes(line)}
            known = [index for index in line if index in settled]
            groups: list[list[int]] = []
            for index in known:
                if index in starts or not groups or groups[-1][-1] != index - 1:
                    groups.append([])
                groups[-1].append(index)
            previous = None
            for group in groups:
                if any(index in self._tried for index in group):
                    span = self._span(group, group[0] == known[0] and group[0] not in explained)
                    continues = group[0] in new_rates and group[0] - 1 == previous
                    yield replace(span, continues=continues)
                    previous = group[-1]

    def _span(self, versions: list[int], unexplained: bool) -> Span:
        runs: Counter[tuple[Evidence, Outcome]] = Counter()
        signatures: dict[str, tuple[str, ...]] = {}
        tried = [index for index in versions if index in self._tried]
        for index in tried:
            runs.update(self._tried[index].standing.counts)
            for signature in self._tried[index].signatures:
                signatures[signature] = (*signatures.get(signature, ()), self._points[index].name)
        together, counts = Standing(runs), Counter[Outcome]()
        for (kind, outcome), count in runs.items():
            if kind is not Evidence.NONE:
                counts[outcome] += count
        others = (outcome for outcome, _ in counts.most_common() if outcome is not Outcome.PASS)
        has_bug = any(self._versions.has_bug(index) for index in tried)
        return Span(
            axis=self._axis.name,
            series=self._points[versions[0]].series,
            first=self._points[versions[0]].name,
            last=self._points[versions[-1]].name,
            evidence=Evidence.OTHER if together.has_bug and not has_bug else together.evidence,
            outcomes=tuple(dict.fromkeys((together.outcome, *others))),
            counts=dict(counts),
            signatures=signatures,
            runs=together.runs,
            failures=together.runs - counts[Outcome.PASS],
            already_bad=has_bug and unexplained,
        )
