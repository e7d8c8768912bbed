"""Bisecting one case along any axis: run what the searches ask for, until they ask no more."""

from collections.abc import Callable
from itertools import groupby

from msgspec.structs import replace

from crashmatrix.engine.evidence import Sought
from crashmatrix.engine.sampler import Sample, Sampler
from crashmatrix.investigate.bisect.axis import Axis, Point
from crashmatrix.investigate.bisect.builder import BisectionBuilder
from crashmatrix.investigate.bisect.findings import CaseBisection
from crashmatrix.investigate.bisect.outward import OutwardSearch
from crashmatrix.investigate.bisect.rates import RateSearch
from crashmatrix.investigate.bisect.search import BoundarySearch, Rules
from crashmatrix.investigate.bisect.versions import Versions
from crashmatrix.model.cells import Cell


def bisect_axis(
    sampler: Sampler,
    axis: Axis,
    sought: Sought,
    rules: Rules,
    deadline: float | None = None,
    before_run: Callable[[Cell], Cell] = lambda cell: cell,
    crash: Sample | None = None,
) -> CaseBisection:
    """Find the boundaries along the axis, and then the changes of rate between them.

    The runs that the sampler has already made of these cells count too. If `crash` is given, it
    is the bug. The bug may then end in several ways, but a steady crash in another place is another
    failure.
    """
    points = [point for point in axis.points if point.cell]
    samples = [_sample_of(point, sampler, sought) for point in points]
    rules = replace(rules, least_runs=samples[0].cell.repeat)
    series = []
    for _, group in groupby(range(len(points)), lambda index: points[index].series):
        indexes = list(group)
        series.append(range(indexes[0], indexes[-1] + 1))
    versions, in_time = Versions(samples, sought, crash), True
    kind_of_search = BoundarySearch if rules.start is None else OutwardSearch
    while True:
        search = kind_of_search(versions, series, rules)
        for_boundaries = search.next_probes()
        probes = for_boundaries or RateSearch(search).next_probes()
        if not (probes and in_time):
            builder = BisectionBuilder(axis, samples, search)
            return builder.bisection(expired=bool(for_boundaries))
        goals = [(samples[probe.index].cell, probe.is_met) for probe in probes]
        in_time = sampler.extend(goals, sought, deadline, before_run)
        for index, point in enumerate(points):
            if (sample := _sample_of(point, sampler, sought)).tally is not samples[index].tally:
                samples[index] = sample
                versions.update(index, sample)


def _sample_of(point: Point, sampler: Sampler, sought: Sought) -> Sample:
    """Return the sample of the point's first usable cell, or else of the one that got furthest."""
    unusable = []
    for cell in filter(None, (point.cell, *point.fallbacks)):
        sample = sampler.sample(cell, sought)
        obstacle = sample.tally.obstacle
        is_outage = obstacle is not None and obstacle.outcome.unanswered
        if sample.standing.has_run or is_outage or not sample.was_tried:
            return sample
        unusable.append(sample)
    return max(unusable, key=lambda sample: bool(sample.tally.groups))
