"""Which CPython releases have a crash: the ends of each series first, then what lies between."""

from collections.abc import Sequence
from itertools import groupby

from msgspec.structs import replace

from crashmatrix.engine.chance import Rate
from crashmatrix.engine.evidence import Evidence
from crashmatrix.engine.tally import Standing
from crashmatrix.investigate.axes.releases import release_axis
from crashmatrix.investigate.bisect.axis import Point
from crashmatrix.investigate.bisect.findings import CaseBisection
from crashmatrix.investigate.bisect.search import Rules
from crashmatrix.model.cells import Cell, Choice
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.workflows.triage.environments import release_of
from crashmatrix.workflows.triage.experiments import Experiments
from crashmatrix.workflows.triage.variants import ends_of

_GAP = "no build of it was among those to test"
_UNLOADABLE = "not tried, since the code does not load at either end of the series"
_SHARE = 0.7


def bisect_pythons(
    experiments: Experiments, cell: Cell, releases: list[Choice], rules: Rules
) -> tuple[CaseBisection, ...]:
    """Once for each provider, since builds from two may differ in more than their version."""
    rate = (
        experiments.sample(cell).standing.rate
        if experiments.sample(cell).standing.has_bug
        else Rate()
    )

    def bisect(choices: list[Choice], share: float = _SHARE) -> CaseBisection:
        # On the cell's own axis, its runs count by themselves.
        own = replace(rules, prior=Rate() if cell.choice in choices else rate, thrifty=True)
        choices = [replace(each, substitutes=()) for each in choices]
        asked = [EnvRequest(python=str(release_of(each))) for each in choices]
        axis = release_axis(cell, choices, asked)
        experiments.measure([replace(cell, choice=each) for each in ends_of(choices)], 1, share / 2)
        spared = _between_unloadable_ends(experiments, cell, choices)

        def explained(point: Point) -> Point:
            if point.cell and point.cell.choice in spared:
                return replace(point, cell=None, gap=_UNLOADABLE)
            return replace(point, gap=_GAP) if point.gap else point

        points = tuple(map(explained, axis.points))
        return experiments.bisect(replace(axis, points=points), own, share, cell)

    own = [each for each in releases if each.provider == cell.choice.provider]
    series = [each for each in own if release_of(each).series == release_of(cell.choice).series]
    if len(series) < len(own):
        # The series that is known to crash is worth the first of the time.
        bisect(series, _SHARE / 2)
    others = dict.fromkeys(each.provider for each in releases if each not in own)
    return tuple(map(bisect, (own, *([e for e in releases if e.provider == p] for p in others))))


def sweep(experiments: Experiments, cell: Cell, releases: list[Choice], *, nearby: bool) -> bool:
    """Run the releases between like ends, where a backport may have opened a window.

    With `nearby`, only in the series that those with the crash can have been backported to.
    False if time ran out.
    """

    def standing(choice: Choice) -> Standing:
        return experiments.sample(replace(cell, choice=choice)).standing

    every_series = _by_series(releases)
    bad = [minor for minor, each in every_series.items() if any(standing(e).has_bug for e in each)]
    # What a patch release brought was backported, so newer series may have had it for a while too.
    is_backport = any(not standing(every_series[minor][0]).has_bug for minor in bad)
    spared, cells = _between_unloadable_ends(experiments, cell, releases), []
    for minor, series in reversed(every_series.items()):
        first, last = standing(series[0]), standing(series[-1])
        is_near = not bad or (min(bad) - 1 <= minor and (is_backport or minor <= max(bad)))
        # Each try of a hang takes a timeout.
        is_dear = last.has_bug and (nearby or last.outcome is Outcome.TIMEOUT)
        differ = first.has_bug != last.has_bug
        if not (differ or is_dear or (nearby and not is_near)):
            cells += [replace(cell, choice=e) for e in reversed(series) if e not in spared]
    return all(each.was_tried for each in experiments.measure(cells, 1, _SHARE / 2))


def _by_series(releases: Sequence[Choice]) -> dict[int, list[Choice]]:
    groups = groupby(releases, lambda each: release_of(each).version.minor)
    return {minor: list(series) for minor, series in groups}


def _between_unloadable_ends(
    experiments: Experiments, cell: Cell, releases: Sequence[Choice]
) -> list[Choice]:
    """A series that lacks the code's syntax or a module is not worth twenty downloads."""
    spared = []
    for series in _by_series(releases).values():
        standings = [experiments.sample(replace(cell, choice=each)).standing for each in series]
        ends = (standings[0], standings[-1])
        fail_to_load = all((Evidence.NONE, Outcome.FAIL) in each.counts for each in ends)
        if fail_to_load and not any(each.runs for each in standings):
            spared += series[1:-1]
    return spared
