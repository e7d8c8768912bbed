"""The steps of a triage: find the crash, make it steady, bisect it, and see what matters."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from crashmatrix.engine.chance import Rate
from crashmatrix.engine.evidence import ANY_FAILURE, Evidence, Sought
from crashmatrix.engine.lab import Lab
from crashmatrix.model.cells import Cell, Choice
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.workflows.bisect.answer import CaseBisection
from crashmatrix.workflows.bisect.axis import bisect_axis
from crashmatrix.workflows.bisect.releases import release_axis
from crashmatrix.workflows.bisect.search import Rules
from crashmatrix.workflows.triage import variants
from crashmatrix.workflows.triage.discover import discover
from crashmatrix.workflows.triage.environments import release_of
from crashmatrix.workflows.triage.experiments import RATE_BUGS, Experiments
from crashmatrix.workflows.triage.factors import Factors
from crashmatrix.workflows.triage.findings import Attempt, Investigation, holds
from crashmatrix.workflows.triage.layout import examine_layouts
from crashmatrix.workflows.triage.sought import sought_after, sought_at_first

_GAP = "no build of it was among those to test"
_BISECTION_SHARE = 0.7


def investigate(lab: Lab, given: Cell, releases: list[Choice], seconds: float) -> Investigation:
    """`releases` are oldest first, and `given` is the case on any of them."""
    experiments = Experiments(lab, given.case, sought_at_first(given), time.monotonic() + seconds)
    found = discover(experiments, given, releases)
    known = Investigation(cell=given, attempts=found.attempts, obstacle=found.obstacle)
    if not (found.cell or found.obstacle) and _ends_in_several_ways(found.attempts[0]):
        any_failure = replace(experiments, sought=Sought(symptoms=(ANY_FAILURE,)))
        known = replace(known, bisections=_bisect_all(any_failure, given, releases, Rate()))
        # Those further runs may have shown it after all.
        crashed = (each.cell for each in experiments.samples() if each.standing.has_bug)
        found = replace(found, cell=next(crashed, None), releases=tuple(releases))
    if found.cell:
        experiments = replace(experiments, sought=sought_after(experiments.rated(found.cell)))
        known = _examine(experiments, known, found.cell, list(found.releases))
        known = replace(known, left_out=_series_without(found.releases, releases))
    # Where two providers' builds share an id, the one that showed most stands for it.
    samples = sorted(experiments.samples(), key=lambda each: each.standing.rank)
    return replace(known, samples={each.cell.id: each for each in samples})


def _series_without(tested: Sequence[Choice], asked: Sequence[Choice]) -> tuple[str, ...]:
    """The crash needs a kind of build that not every series has."""
    covered = {release_of(each).series for each in tested}
    series = [
        s for s in dict.fromkeys(release_of(each).series for each in asked) if s not in covered
    ]
    text = f"Python {', '.join(series)}: no provider has the build that the crash needs prebuilt"
    return (text,) if series else ()


def _ends_in_several_ways(attempt: Attempt) -> bool:
    """No crash, but an exception or a failed build on some releases: that has a range too."""
    outcomes = {each.standing.outcome for each in attempt.samples if each.standing.runs}
    return Outcome.PASS in outcomes and len(outcomes) > 1


def _examine(
    experiments: Experiments, known: Investigation, cell: Cell, releases: list[Choice]
) -> Investigation:
    crash, plain = experiments.sample(cell), replace(known.cell, choice=cell.choice)
    if variants.with_gil_kept_off(plain).id == cell.id:
        plain = cell
    if cell.id != plain.id and (rate := crash.standing.rate).passes:
        # A flaky crash may have turned up under a setting by chance.
        (without,) = experiments.measure([plain], rate.runs, 0.1, bugs=RATE_BUGS)
        if without.standing.has_bug and without.standing.rate.share >= rate.share / 2:
            crash = without
    layout = None
    if crash.standing.outcome.is_fatal:
        layout, steady = examine_layouts(experiments, plain, crash)
        crash = crash if steady.id == crash.cell.id else experiments.rated(steady)
    cell = replace(
        crash.cell, options=replace(crash.cell.options, timeout=known.cell.options.timeout)
    )
    bisections = _bisect_all(experiments, cell, releases, crash.standing.rate)
    spans = [span for each in bisections for span in each.spans if span.evidence is Evidence.BUG]
    affected = [each for each in releases if any(holds(s, release_of(each)) for s in spans)]
    return replace(
        known,
        cell=experiments.timed(cell),
        crash=experiments.sample(cell),
        bisections=bisections,
        layout=layout,
        variations=tuple(Factors(experiments, cell, affected).variations()),
    )


def _bisect_all(
    experiments: Experiments, cell: Cell, releases: list[Choice], rate: Rate
) -> tuple[CaseBisection, ...]:
    """Once for each provider, since builds from two may differ in more than their version."""
    # Halving between unlike ends could step over a window that is known to lie between them.
    exhaustive = cell.choice not in variants.ends_of(releases)

    def bisect(choices: list[Choice], share: float = _BISECTION_SHARE) -> CaseBisection:
        # On the cell's own axis, its runs count by themselves.
        rules = Rules(prior=Rate() if cell.choice in choices else rate, exhaustive=exhaustive)
        choices = [replace(each, substitutes=()) for each in choices]
        asked = [EnvRequest(python=str(release_of(each))) for each in choices]
        axis = release_axis(experiments.timed(cell), choices, asked)
        points = tuple(replace(each, gap=_GAP) if each.gap else each for each in axis.points)
        axis, deadline = replace(axis, points=points), experiments.deadline(share)
        return bisect_axis(experiments.lab.sampler, axis, experiments.sought, rules, deadline)

    own = [each for each in releases if each.provider == cell.choice.provider]
    found = bisect(own)
    series = [each for each in own if release_of(each).series == release_of(cell.choice).series]
    if found.expired and len(series) < len(own):
        # Of all series, the one that is known to crash is worth the last of the time.
        bisect(series)
        found = bisect(own, share=0)
    others = dict.fromkeys(each.provider for each in releases if each not in own)
    return (found, *(bisect([each for each in releases if each.provider == p]) for p in others))
