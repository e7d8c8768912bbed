"""Which CPython releases have a failure: the ends of each series first, then what lies between."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from crashmatrix.engine.chance import Rate
from crashmatrix.engine.evidence import Evidence
from crashmatrix.engine.sampler import Sample
from crashmatrix.engine.tally import Standing
from crashmatrix.investigate.axes.releases import release_axis
from crashmatrix.investigate.bisect.findings import CaseBisection, EndKind
from crashmatrix.investigate.bisect.search import Rules
from crashmatrix.investigate.experiments import Experiments
from crashmatrix.investigate.findings import Finding, LeftOut, Ranges
from crashmatrix.investigate.pythons import by_series, ends_of, release_of
from crashmatrix.model.cells import Cell, Choice
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.vocabulary import Check, Outcome
from crashmatrix.workflows.triage.context import Context

_GAP = "no build was among those to test"
_UNLOADABLE = "not tried, since the code does not load at either end of the series"
_SHARE = 0.7


def python_ranges(context: Context, failing: Sample) -> Iterator[Finding]:
    cell, experiments = failing.cell, context.following(failing)
    releases = context.pythons.like(cell)
    # The user's own code is searched in full. A report's answer should come quickly.
    is_thrifty = context.claim is not None or cell.check is not Check.NONE

    def ranges() -> Ranges:
        rules = context.rules_for(experiments.sample(cell)) if is_thrifty else Rules()
        return Ranges(bisections=bisect_pythons(experiments, cell, releases, rules))

    mentioned = [replace(cell, choice=choice) for choice in context.mentioned_pythons(releases)]
    experiments.measure(mentioned, 1, 0.2)
    yield ranges()
    # A clone is built anew for each release.
    if not (cell.case.origin or _sweep(experiments, cell, releases, nearby=is_thrifty)):
        yield LeftOut(what="some releases in the middle of a series", why="time ran out")
    yield ranges()
    covered = {release_of(choice).series for choice in releases}
    asked = dict.fromkeys(release_of(choice).series for choice in context.pythons.releases)
    if lacking := [series for series in asked if series not in covered]:
        why = "no provider has the build that the crash needs prebuilt"
        yield LeftOut(what=f"Python {', '.join(lacking)}", why=why)


def bisect_pythons(
    experiments: Experiments, cell: Cell, releases: list[Choice], rules: Rules
) -> tuple[CaseBisection, ...]:
    """Bisect each provider's releases, since builds from two may differ in more than version."""
    by_provider: dict[str, list[Choice]] = {cell.choice.provider: []}
    for choice in releases:
        by_provider.setdefault(choice.provider, []).append(choice)
    own = by_provider[cell.choice.provider]
    series = [
        choice for choice in own if release_of(choice).series == release_of(cell.choice).series
    ]
    if len(series) < len(own):
        # The series that is known to fail is worth the first of the time.
        _bisect(experiments, cell, series, rules, _SHARE / 2)
    groups = filter(None, by_provider.values())
    return tuple(_bisect(experiments, cell, choices, rules, _SHARE) for choices in groups)


def _bisect(
    experiments: Experiments, cell: Cell, choices: list[Choice], rules: Rules, share: float
) -> CaseBisection:
    standing = experiments.sample(cell).standing
    # On the cell's own axis, its runs count by themselves.
    prior = standing.rate if standing.has_bug and cell.choice not in choices else Rate()
    choices = [replace(choice, substitutes=()) for choice in choices]
    asked = [EnvRequest(python=str(release_of(choice))) for choice in choices]
    axis = release_axis(cell, choices, asked)
    experiments.measure([replace(cell, choice=end) for end in ends_of(choices)], 1, share / 2)
    spared, points = _between_unloadable_ends(experiments, cell, choices), []
    for point in axis.points:
        if point.cell is None:
            point = replace(point, gap=_GAP)
        elif point.cell.choice in spared:
            point = replace(point, cell=None, gap=_UNLOADABLE, gap_kind=EndKind.UNRELATED_ERROR)
        points.append(point)
    rules = replace(rules, prior=prior, infer_equal_ends=True)
    return experiments.bisect(replace(axis, points=tuple(points)), rules, share, cell)


def _sweep(experiments: Experiments, cell: Cell, releases: list[Choice], *, nearby: bool) -> bool:
    """Run the releases between like ends, where a backport may have opened a window.

    With `nearby`, only in the series that the bug can have been backported to. Return False if
    time ran out.
    """

    def standing(choice: Choice) -> Standing:
        return experiments.sample(replace(cell, choice=choice)).standing

    every_series = {release_of(series[0]).version.minor: series for series in by_series(releases)}
    bad = []
    for minor, series in every_series.items():
        if any(standing(choice).has_bug for choice in series):
            bad.append(minor)
    # What a patch release brought was backported, so newer series may have had it for a while too.
    is_backport = any(not standing(every_series[minor][0]).has_bug for minor in bad)
    spared, cells = _between_unloadable_ends(experiments, cell, releases), list[Cell]()
    for minor, series in reversed(every_series.items()):
        first, last = standing(series[0]), standing(series[-1])
        is_near = not bad or (min(bad) - 1 <= minor and (is_backport or minor <= max(bad)))
        # Each try of a hang takes a timeout.
        is_expensive = last.has_bug and (nearby or last.outcome is Outcome.TIMEOUT)
        is_promising = not nearby or (is_near and (first.has_run or last.has_run))
        if first.has_bug == last.has_bug and is_promising and not is_expensive:
            cells += (replace(cell, choice=other) for other in series[::-1] if other not in spared)
    return all(sample.was_tried for sample in experiments.measure(cells, 1, _SHARE / 2))


def _between_unloadable_ends(
    experiments: Experiments, cell: Cell, releases: Sequence[Choice]
) -> list[Choice]:
    """Return the middle of each series that lacks the code's syntax or one of its modules."""
    spared = []
    for series in by_series(releases):
        standings = [experiments.sample(replace(cell, choice=choice)).standing for choice in series]
        ends = (standings[0], standings[-1])
        fail_to_load = all((Evidence.NONE, Outcome.FAIL) in end.counts for end in ends)
        if fail_to_load and not any(standing.runs for standing in standings):
            spared += series[1:-1]
    return spared
