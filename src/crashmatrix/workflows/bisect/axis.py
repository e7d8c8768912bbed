"""Bisecting one case along any axis: search, run, and put names to what was found."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, pairwise

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.execute.runner import Runner
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.workflows.bisect.answer import Bisection, Boundary, Span
from crashmatrix.workflows.bisect.evidence import rate_ruled_out
from crashmatrix.workflows.bisect.probing import Point, Prober, Trial, runs_of
from crashmatrix.workflows.bisect.search import BoundarySearch, Rules


class Axis(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    # Oldest first. At least one has a cell, and the cells differ only along the axis.
    points: tuple[Point, ...]
    # The address at which upstream shows the changes between two versions.
    compare: Callable[[str, str], str | None] = lambda before, after: None
    # The package that changes along the axis, if one does.
    package: str | None = None


def bisect_axis(
    runner: Runner,
    axis: Axis,
    rules: Rules,
    *,
    jobs: int = 1,
    deadline: float | None = None,
    known: dict[str, Trial] | None = None,
) -> Bisection:
    """The runs in `known` count, and new ones are added to it even if the search is interrupted."""
    points = [point for point in axis.points if point.cell]
    cell = points[0].cell
    assert cell is not None
    rules = replace(rules, least_runs=cell.options.repeat or cell.case.repeat)
    groups = (list(each) for _, each in groupby(range(len(points)), lambda n: points[n].series))
    series = [range(each[0], each[-1] + 1) for each in groups]

    def search(trials: Sequence[Trial]) -> BoundarySearch:
        return BoundarySearch([trial.tally for trial in trials], series, rules)

    known = {} if known is None else known
    prober = Prober(runner, points, jobs, deadline)
    prober.trials = [known.get(point.name, Trial()) for point in points]
    try:
        while (probes := search(prober.trials).next_probes()) and prober.run(probes):
            pass
    finally:
        trials = prober.stop()
        known.update(zip((point.name for point in points), trials, strict=True))
    packages = tuple(name if v == "latest" else f"{name}=={v}" for name, v in cell.versions)
    return _Reading(axis, cell.case.name, packages, trials, search(trials)).bisection(bool(probes))


class _Reading:
    """From the search's indexes to versions and results."""

    def __init__(
        self,
        axis: Axis,
        case: str,
        packages: tuple[str, ...],
        trials: list[Trial],
        search: BoundarySearch,
    ) -> None:
        self._axis, self._case, self._packages = axis, case, packages
        self._trials, self._search = trials, search
        self._points = [point for point in axis.points if point.cell]
        self._results = {n: result for n, trial in enumerate(trials) if (result := trial.result)}

    def bisection(self, expired: bool) -> Bisection:
        search, points = self._search, self._points
        changes = {pair: search.is_decided(*pair) for pair in search.all_changes()}
        run = [n for line in search.lines for n in search.tried(line)]
        inferred = [
            n
            for line in filter(search.infers, search.lines)
            for pair in pairwise(search.tried(line))
            if pair not in changes
            for n in range(pair[0] + 1, pair[1])
            if n not in self._results
        ]
        settled = {*run, *inferred}
        reasons = {
            point.name: self._why_untested(n, expired)
            for n, point in enumerate(points)
            if n not in settled
        }
        passes = [self._results[n].runs for n in run if not search.tallies[n].failing]
        ruled_out = rate_ruled_out(min(passes), search.rules.confidence) if passes else None
        return Bisection(
            axis=self._axis.name,
            case=self._case,
            packages=self._packages,
            probes={points[n].name: result for n, result in self._results.items()},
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
        if (result := self._results.get(index)) is None:
            return "time ran out" if expired else "not tried, since the ends do not differ"
        if index in self._search.rare:
            return f"{result.outcome} in {runs_of(result)}, too rare to decide"
        return f"{result.outcome}: {result.message}"

    def _boundary(self, before: int, after: int) -> Boundary:
        older, newer = self._points[before], self._points[after]
        old, new = self._results[before], self._results[after]
        names = [point.name for point in self._axis.points]
        return Boundary(
            axis=self._axis.name,
            case=self._case,
            signature=new.signature or old.signature,
            before=older.name,
            after=newer.name,
            from_=old.outcome,
            to=new.outcome,
            untested=tuple(names[names.index(older.name) + 1 : names.index(newer.name)]),
            confidence=round(1 - self._search.risk(before, after), 4),
            packages=self._packages,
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
                if any(n in self._results for n in group):
                    yield self._span(group, group[0] == known[0] and group[0] not in explained)

    def _span(self, versions: list[int], unexplained: bool) -> Span:
        counts: Counter[Outcome] = Counter()
        signatures: dict[str, tuple[str, ...]] = {}
        for n in versions:
            counts.update(self._trials[n].tally.counts)
            for each in self._trials[n].signatures:
                signatures[each] = (*signatures.get(each, ()), self._points[n].name)
        failing = tuple(outcome for outcome, _ in counts.most_common() if outcome != Outcome.PASS)
        return Span(
            series=self._points[versions[0]].series,
            first=self._points[versions[0]].name,
            last=self._points[versions[-1]].name,
            outcomes=failing or (Outcome.PASS,),
            signatures=signatures,
            runs=counts.total(),
            failures=counts.total() - counts[Outcome.PASS],
            already_bad=bool(failing) and unexplained,
        )
