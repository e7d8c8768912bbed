"""Bisecting one case along any axis: run what the searches ask for, until they ask no more."""

from collections.abc import Callable
from itertools import groupby

from msgspec.structs import replace

from crashmatrix.engine.evidence import Sought
from crashmatrix.engine.sampler import Sample, Sampler
from crashmatrix.investigate.bisect.axis import Axis
from crashmatrix.investigate.bisect.findings import CaseBisection
from crashmatrix.investigate.bisect.outward import OutwardSearch
from crashmatrix.investigate.bisect.rates import RateSearch
from crashmatrix.investigate.bisect.reading import Reading
from crashmatrix.investigate.bisect.search import BoundarySearch, Rules
from crashmatrix.investigate.bisect.versions import Versions
from crashmatrix.model.cells import Cell


def bisect_axis(
    sampler: Sampler,
    axis: Axis,
    sought: Sought,
    rules: Rules,
    deadline: float | None = None,
    at_its_turn: Callable[[Cell], Cell] = lambda cell: cell,
    crash: Sample | None = None,
) -> CaseBisection:
    """Find the boundaries along the axis, and then the changes of rate between them.

    The runs that the sampler has already made of these cells count too. If `crash` is given, it
    is the bug, and versions that steadily crash in another place count as another failure.
    """
    points = [point for point in axis.points if point.cell]
    cells = [point.cell for point in points if point.cell]
    rules = replace(rules, least_runs=cells[0].repeat)
    series = []
    for _, group in groupby(range(len(points)), lambda index: points[index].series):
        indexes = list(group)
        series.append(range(indexes[0], indexes[-1] + 1))
    samples = [sampler.sample(cell, sought) for cell in cells]
    versions, in_time = Versions(samples, sought, crash), True
    kind_of_search = BoundarySearch if rules.start is None else OutwardSearch
    while True:
        search = kind_of_search(versions, series, rules)
        for_boundaries = search.next_probes()
        probes = for_boundaries or RateSearch(search).next_probes()
        if not (probes and in_time):
            reading = Reading(axis, samples, search)
            return reading.bisection(expired=bool(for_boundaries))
        goals = [(cells[probe.index], probe.is_met) for probe in probes]
        in_time = sampler.extend(goals, sought, deadline, at_its_turn)
        for index, cell in enumerate(cells):
            if (sample := sampler.sample(cell, sought)).tally is not samples[index].tally:
                samples[index] = sample
                versions.update(index, sample)
