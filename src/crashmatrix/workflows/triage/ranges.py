"""The affected ranges: bisecting within the budget."""

from collections.abc import Sequence

from msgspec.structs import replace
from packaging.version import Version

from crashmatrix.model.cells import Cell, Choice
from crashmatrix.model.environment import EnvRequest
from crashmatrix.workflows.bisect.answer import Bisection, Span
from crashmatrix.workflows.bisect.axis import bisect_axis
from crashmatrix.workflows.bisect.evidence import Rate
from crashmatrix.workflows.bisect.releases import release_axis
from crashmatrix.workflows.bisect.search import Rules
from crashmatrix.workflows.triage import variants
from crashmatrix.workflows.triage.environments import release_name
from crashmatrix.workflows.triage.lab import Lab

_GAP = "no build of it was among those to test"
_SHARE = 0.7


def version_of(name: str) -> Version:
    return Version(name.removesuffix("t"))


def holds(span: Span, name: str) -> bool:
    return version_of(span.first) <= version_of(name) <= version_of(span.last)


def bisect_all(
    lab: Lab, cell: Cell, releases: Sequence[Choice], prior: Rate
) -> tuple[Bisection, ...]:
    """Once for each provider, since builds from two may differ in more than their version."""
    # Halving between unlike ends could step over a window that is known to lie between them.
    rules = Rules(prior=prior, exhaustive=cell.choice not in variants.ends_of(list(releases)))

    def bisect(choices: list[Choice]) -> Bisection:
        choices = [replace(each, substitutes=()) for each in choices]
        asked = [EnvRequest(python=release_name(each)) for each in choices]
        axis = release_axis(lab.timed(cell), choices, asked)
        points = tuple(replace(each, gap=_GAP) if each.gap else each for each in axis.points)
        axis, deadline = replace(axis, points=points), lab.deadline(_SHARE)
        return bisect_axis(lab.runner, axis, rules, jobs=lab.jobs, deadline=deadline)

    own = [each for each in releases if each.provider == cell.choice.provider]
    found = [bisect(own)]
    series = [each for each in own if variants.series_of(each) == variants.series_of(cell.choice)]
    if found[0].expired and len(series) < len(own):
        # Of all series, the one that is known to crash is worth the last of the time.
        again = bisect(series)
        if not again.expired:
            found = [_with_series(found[0], again, cell.choice.release)]
    others = dict.fromkeys(each.provider for each in releases if each not in own)
    return (*found, *(bisect([each for each in releases if each.provider == p]) for p in others))


def _with_series(whole: Bisection, part: Bisection, release: str) -> Bisection:
    def is_other(name: str) -> bool:
        return version_of(name).release[:2] != version_of(release).release[:2]

    spans = [*(each for each in whole.spans if is_other(each.first)), *part.spans]
    kept = [each for each in whole.boundaries if is_other(each.before) and is_other(each.after)]
    return replace(
        whole,
        probes={name: each for name, each in whole.probes.items() if is_other(name)} | part.probes,
        boundaries=tuple(sorted([*kept, *part.boundaries], key=lambda b: version_of(b.after))),
        undecided=(*(each for each in whole.undecided if is_other(each.after)), *part.undecided),
        spans=tuple(sorted(spans, key=lambda span: version_of(span.first))),
        run=(*filter(is_other, whole.run), *part.run),
        inferred=(*filter(is_other, whole.inferred), *part.inferred),
        untested={name: why for name, why in whole.untested.items() if is_other(name)}
        | part.untested,
    )
