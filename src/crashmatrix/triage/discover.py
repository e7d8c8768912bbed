"""Looking for the crash: as the repro is given, and then in ways that bring one out."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from crashmatrix.bisect.search import Rules
from crashmatrix.plan.cells import Cell
from crashmatrix.plan.resolve import Choice, Resolver, target_of
from crashmatrix.triage import settings
from crashmatrix.triage.environments import SOURCE, can_be_free_threaded, from_provider, prebuilt
from crashmatrix.triage.findings import Attempt
from crashmatrix.triage.lab import Lab
from crashmatrix.triage.symptoms import has_run, is_symptom, why_nothing_ran
from crashmatrix.vocabulary import Build, Outcome

AS_GIVEN = "as given"
_SHARE = 0.4


class Discovery(msgspec.Struct, frozen=True, kw_only=True):
    attempts: tuple[Attempt, ...]
    # The cell that crashed, and the releases of its kind of interpreter, oldest first.
    cell: Cell | None = None
    releases: tuple[Choice, ...] = ()
    obstacle: str | None = None


class _Way(msgspec.Struct, frozen=True):
    name: str
    releases: list[Choice]
    cells: list[Cell]
    runs: int


def discover(lab: Lab, resolver: Resolver, given: Cell, releases: list[Choice]) -> Discovery:
    case = given.case
    ends = [replace(given, choice=each) for each in settings.ends_of(releases)]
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


def _ways(lab: Lab, resolver: Resolver, given: Cell, releases: list[Choice]) -> Iterator[_Way]:
    """The nearest to the report first. Interpreters are looked up only when their turn comes."""
    runs = given.options.repeat or given.case.repeat
    target = target_of(releases[0].request)

    def on(choices: Sequence[Choice], cell: Cell = given) -> list[Cell]:
        return [replace(cell, choice=each) for each in choices]

    def everywhere(choices: list[Choice], cell: Cell = given) -> list[Cell]:
        return on(list(dict.fromkeys([*settings.ends_of(choices), *reversed(choices)])), cell)

    yield _Way(AS_GIVEN, releases, everywhere(releases), runs)
    if settings.allocator_of(given) != "debug" and not settings.ignores_variables(given):
        hooked = settings.with_allocator(given, "debug")
        yield _Way("with PYTHONMALLOC=debug", releases, everywhere(releases, hooked), runs)
    wanted = [replace(each.request, build=Build.DEBUG) for each in releases]
    debug = prebuilt(resolver, wanted)[0] if target.build is Build.RELEASE else []
    # One provider's few releases may lie anywhere among another's many.
    debug_ends = on(
        [
            end
            for provider in dict.fromkeys(each.provider for each in debug)
            for end in settings.ends_of([each for each in debug if each.provider == provider])
        ]
    )
    yield _Way("on debug builds", debug, debug_ends, runs)
    newer = [each for each in releases if can_be_free_threaded(each) and not target.free_threaded]
    threaded, _ = prebuilt(resolver, (replace(e.request, python=f"{e.release}t") for e in newer))
    threaded = [each for each in threaded if each.provider == threaded[-1].provider]
    yield _Way("on free-threaded builds", threaded, everywhere(threaded), runs)
    moved = [each for cell in on(settings.ends_of(releases)) for each in settings.layouts_of(cell)]
    yield _Way("with other path lengths and flags", releases, moved, 1)
    many = max(runs, Rules().blind_runs)
    yield _Way("repeated", releases, on(settings.ends_of(releases)), many)
    yield _Way("repeated, free-threaded", threaded, on(settings.ends_of(threaded)), many)
    had_debug = any(has_run(lab.result(each), given.case) for each in debug_ends)
    needs_one = target.build is Build.RELEASE and not had_debug
    if needs_one and (built := from_provider(resolver, SOURCE, reversed(wanted))):
        yield _Way("on a debug build from source", [built], on([built]), runs)


def _why_unsettled(attempts: Sequence[Attempt]) -> str | None:
    """No crash is an answer only if nothing kept one from showing."""
    if errors := [each for each in attempts[0].results if each.outcome is Outcome.ERROR]:
        return f"{len(errors)} of the releases could not be tested ({errors[0].message})"
    if cut := [each.name for each in attempts if each.missed]:
        return f"time ran out before the repro was fully tried {cut[0]}; raise --budget"
    return None
