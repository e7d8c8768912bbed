"""Looking for the crash: as the repro is given, and then in ways that bring one out."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from crashmatrix.interpreters.resolve import Resolver
from crashmatrix.model.cells import Cell, Choice, target_of
from crashmatrix.model.vocabulary import Build, Outcome
from crashmatrix.workflows.bisect.search import Rules
from crashmatrix.workflows.triage import variants
from crashmatrix.workflows.triage.environments import (
    SOURCE,
    can_be_free_threaded,
    from_provider,
    prebuilt,
)
from crashmatrix.workflows.triage.findings import Attempt
from crashmatrix.workflows.triage.lab import Lab
from crashmatrix.workflows.triage.symptoms import has_run, is_symptom, why_nothing_ran

AS_GIVEN = "as given"
_SHARE = 0.4


class Discovery(msgspec.Struct, frozen=True, kw_only=True):
    attempts: tuple[Attempt, ...]
    # The cell that crashed, and the releases of its kind of interpreter, oldest first.
    cell: Cell | None = None
    releases: tuple[Choice, ...] = ()
    obstacle: str | None = None


class _Approach(msgspec.Struct, frozen=True):
    name: str
    releases: list[Choice]
    cells: list[Cell]
    runs: int


def discover(lab: Lab, resolver: Resolver, given: Cell, releases: list[Choice]) -> Discovery:
    case = given.case
    ends = [replace(given, choice=each) for each in variants.ends_of(releases)]
    first = list(filter(None, lab.measure(ends, 1, share=_SHARE, first_only=True)))
    if not any(has_run(each, case) for each in first):
        attempt = Attempt(name=AS_GIVEN, results=tuple(first), missed=len(ends) - len(first))
        return Discovery(attempts=(attempt,), obstacle=why_nothing_ran(first))

    attempts = []
    for way in (each for each in _ways(lab, resolver, given, releases) if each.cells):
        results = lab.measure(way.cells, way.runs, share=_SHARE, first_only=True)
        crashed = [c for c, r in zip(way.cells, results, strict=True) if is_symptom(r, case)]
        ran = tuple(filter(None, results))
        short = sum(each.outcome is Outcome.PASS and each.runs < way.runs for each in ran)
        missed = 0 if crashed else len(results) - len(ran) + short
        attempts.append(Attempt(name=way.name, results=ran, missed=missed))
        if crashed:
            return Discovery(
                attempts=tuple(attempts), cell=crashed[0], releases=tuple(way.releases)
            )
    return Discovery(attempts=tuple(attempts), obstacle=_why_unsettled(attempts))


def _ways(lab: Lab, resolver: Resolver, given: Cell, releases: list[Choice]) -> Iterator[_Approach]:
    """The nearest to the report first. Interpreters are looked up only when their turn comes."""
    runs = given.options.repeat or given.case.repeat
    target = target_of(releases[0].request)

    def on(choices: Sequence[Choice], cell: Cell = given) -> list[Cell]:
        return [replace(cell, choice=each) for each in choices]

    def everywhere(choices: list[Choice], cell: Cell = given) -> list[Cell]:
        return on(list(dict.fromkeys([*variants.ends_of(choices), *reversed(choices)])), cell)

    yield _Approach(AS_GIVEN, releases, everywhere(releases), runs)
    if variants.allocator_of(given) != "debug" and not variants.ignores_variables(given):
        hooked = variants.with_allocator(given, "debug")
        yield _Approach("with PYTHONMALLOC=debug", releases, everywhere(releases, hooked), runs)
    wanted = [replace(each.request, build=Build.DEBUG) for each in releases]
    debug = prebuilt(resolver, wanted)[0] if target.build is Build.RELEASE else []
    # One provider's few releases may lie anywhere among another's many.
    debug_ends = on(
        [
            end
            for provider in dict.fromkeys(each.provider for each in debug)
            for end in variants.ends_of([each for each in debug if each.provider == provider])
        ]
    )
    yield _Approach("on debug builds", debug, debug_ends, runs)
    newer = [each for each in releases if can_be_free_threaded(each) and not target.free_threaded]
    threaded, _ = prebuilt(resolver, (replace(e.request, python=f"{e.release}t") for e in newer))
    threaded = [each for each in threaded if each.provider == threaded[-1].provider]
    yield _Approach("on free-threaded builds", threaded, everywhere(threaded), runs)
    moved = [each for cell in on(variants.ends_of(releases)) for each in variants.layouts_of(cell)]
    yield _Approach("with other path lengths and flags", releases, moved, 1)
    many = max(runs, Rules().blind_runs)
    yield _Approach("repeated", releases, on(variants.ends_of(releases)), many)
    yield _Approach("repeated, free-threaded", threaded, on(variants.ends_of(threaded)), many)
    had_debug = any(has_run(lab.result(each), given.case) for each in debug_ends)
    needs_one = target.build is Build.RELEASE and not had_debug
    if needs_one and (built := from_provider(resolver, SOURCE, reversed(wanted))):
        yield _Approach("on a debug build from source", [built], on([built]), runs)


def _why_unsettled(attempts: Sequence[Attempt]) -> str | None:
    """No crash is an answer only if nothing kept one from showing."""
    if errors := [each for each in attempts[0].results if each.outcome is Outcome.ERROR]:
        return f"{len(errors)} of the releases could not be tested ({errors[0].message})"
    if cut := [each.name for each in attempts if each.missed]:
        return f"time ran out before the repro was fully tried {cut[0]}; raise --budget"
    return None
