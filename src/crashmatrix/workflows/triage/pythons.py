"""Which CPython releases have a crash: the ends of each series first, then what lies between."""

from itertools import groupby

from msgspec.structs import replace

from crashmatrix.engine.chance import Rate
from crashmatrix.engine.tally import Standing
from crashmatrix.model.cells import Cell, Choice
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.workflows.bisect.answer import CaseBisection
from crashmatrix.workflows.bisect.releases import release_axis
from crashmatrix.workflows.bisect.search import Rules
from crashmatrix.workflows.triage.environments import release_of
from crashmatrix.workflows.triage.experiments import Experiments

_GAP = "no build of it was among those to test"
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
        points = tuple(replace(each, gap=_GAP) if each.gap else each for each in axis.points)
        return experiments.bisect(replace(axis, points=points), own, share)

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

    bad = [release_of(each).version.minor for each in releases if standing(each).has_bug]
    cells = []
    for minor, group in groupby(reversed(releases), lambda each: release_of(each).version.minor):
        series = list(group)
        first, last = standing(series[0]), standing(series[-1])
        is_near = not bad or min(bad) - 1 <= minor <= max(bad)
        # Each try of a hang takes a timeout.
        is_dear = first.has_bug and (nearby or first.outcome is Outcome.TIMEOUT)
        differ = first.has_bug != last.has_bug
        if not (differ or is_dear or (nearby and not is_near)):
            cells += [replace(cell, choice=each) for each in series]
    return all(each.was_tried for each in experiments.measure(cells, 1, _SHARE / 2))
