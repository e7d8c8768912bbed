"""Looking for the crash: as the repro is given, and then in ways that bring one out."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.evidence import Evidence
from crashmatrix.engine.sampler import Sample, until
from crashmatrix.model.cells import Cell, Choice, target_of
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import UsageError
from crashmatrix.model.text import counted
from crashmatrix.model.vocabulary import Build, Outcome
from crashmatrix.workflows.bisect.search import Rules
from crashmatrix.workflows.triage import variants
from crashmatrix.workflows.triage.environments import SOURCE, from_provider, prebuilt, release_of
from crashmatrix.workflows.triage.experiments import Experiments
from crashmatrix.workflows.triage.findings import Attempt

AS_GIVEN = "as given"
_SHARE = 0.4
_MISSING_MODULE = re.compile(r"No module named '?([\w.]+)")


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


def discover(experiments: Experiments, given: Cell, releases: list[Choice]) -> Discovery:
    ends = [replace(given, choice=each) for each in variants.ends_of(releases)]
    first = tuple(each for each in experiments.search(ends, 1, _SHARE) if each.was_tried)
    attempt = Attempt(name=AS_GIVEN, samples=first, missed=len(ends) - len(first))
    if not attempt.ran:
        return Discovery(attempts=(attempt,), obstacle=_why_nothing_ran(first))
    attempts = []
    for approach in (each for each in _approaches(experiments, given, releases) if each.cells):
        samples = experiments.search(approach.cells, approach.runs, _SHARE)
        crashed = [each.cell for each in samples if each.standing.has_bug]
        missed = 0 if crashed else sum(not until(approach.runs)(each.standing) for each in samples)
        tried = tuple(each for each in samples if each.was_tried)
        attempts.append(Attempt(name=approach.name, samples=tried, missed=missed))
        if crashed:
            found = tuple(approach.releases)
            return Discovery(attempts=tuple(attempts), cell=crashed[0], releases=found)
    return Discovery(attempts=tuple(attempts), obstacle=_why_unsettled(attempts))


def _approaches(
    experiments: Experiments, given: Cell, releases: list[Choice]
) -> Iterator[_Approach]:
    """The nearest to the report first. Interpreters are looked up only when their turn comes."""
    resolver, runs = experiments.lab.resolver, given.repeat
    target, ends = target_of(releases[0].request), variants.ends_of(releases)

    def on(choices: Sequence[Choice], cell: Cell = given) -> list[Cell]:
        return [replace(cell, choice=each) for each in choices]

    def everywhere(choices: list[Choice], cell: Cell = given) -> list[Cell]:
        return on(list(dict.fromkeys([*variants.ends_of(choices), *reversed(choices)])), cell)

    def listed_or_in_error(requests: Iterable[EnvRequest]) -> tuple[list[Choice], list[Cell]]:
        """Where an outage leaves none, its cell shows that this was not tried."""
        served, others = prebuilt(resolver, requests)
        errors = [each for each in others if each.outcome is Outcome.ERROR]
        return served, [] if served else on(errors[:1])

    yield _Approach(AS_GIVEN, releases, everywhere(releases), runs)
    if variants.allocator_of(given) != "debug" and not variants.ignores_variables(given):
        hooked = variants.with_allocator(given, "debug")
        yield _Approach("with PYTHONMALLOC=debug", releases, everywhere(releases, hooked), runs)
    as_debug = [replace(each.request, build=Build.DEBUG) for each in releases]
    wanted = as_debug if target.build is Build.RELEASE else []
    debug, errors = listed_or_in_error(wanted)
    # One provider's few releases may lie anywhere among another's many.
    debug_ends = [
        cell
        for provider in dict.fromkeys(each.provider for each in debug)
        for cell in on(variants.ends_of([each for each in debug if each.provider == provider]))
    ]
    yield _Approach("on debug builds", debug, debug_ends or errors, runs)
    newer = [e for e in releases if release_of(e).can_be_free_threaded and not target.free_threaded]
    threaded, errors = listed_or_in_error(replace(e.request, python=f"{e.release}t") for e in newer)
    threaded = [each for each in threaded if each.provider == threaded[-1].provider]
    yield _Approach("on free-threaded builds", threaded, everywhere(threaded) or errors, runs)
    free = given
    if any(each.result.gil_enabled for each in experiments.samples()):
        free, threaded = variants.with_gil_kept_off(given), threaded or releases
        yield _Approach("with PYTHON_GIL=0", threaded, everywhere(threaded, free), runs)
    moved = [each for cell in on(ends) for each in variants.layouts_of(cell)]
    yield _Approach("with other path lengths and flags", releases, moved, 1)
    many = max(runs, Rules().blind_runs)
    yield _Approach("repeated", releases, on(ends), many)
    yield _Approach("repeated, free-threaded", threaded, on(variants.ends_of(threaded), free), many)
    had_debug = any(experiments.sample(each).standing.has_run for each in debug_ends)
    if not had_debug and (built := from_provider(resolver, SOURCE, reversed(wanted))):
        yield _Approach("on a debug build from source", [built], on([built]), runs)


def _why_unsettled(attempts: Sequence[Attempt]) -> str | None:
    """No crash is an answer only if the code ran, and nothing kept one from showing."""
    for attempt in attempts:
        obstacles = filter(None, (each.tally.obstacle for each in attempt.samples))
        errors = [each for each in obstacles if each.outcome is Outcome.ERROR]
        if errors and (attempt.name == AS_GIVEN or not attempt.ran):
            cells = counted(len(errors), "cell")
            return f"{cells} could not be tested {attempt.name} ({errors[0].message})"
    if cut := [each.name for each in attempts if each.missed]:
        return f"time ran out before the repro was fully tried {cut[0]}; raise --budget"
    if not any(each.standing.count(Evidence.CLEAN) for each in attempts[0].samples):
        return _why_nothing_ran(attempts[0].samples)
    return None


def _why_nothing_ran(samples: Sequence[Sample]) -> str:
    """Raises `UsageError` for a missing import, which the command line can mend."""
    results = [each.result for each in samples]
    failures = [each.message for each in results if each.outcome is Outcome.FAIL]
    missing = Counter(found[1] for each in failures if (found := _MISSING_MODULE.search(each)))
    for module, _ in missing.most_common():
        if (top := module.partition(".")[0]) not in sys.stdlib_module_names:
            raise UsageError(
                f"the repro imports {top}, which is not installed. No package is guessed from an "
                "import: name the one that provides it with --with REQUIREMENT"
            )
    if not results:
        return "time ran out before anything had run; raise --budget"
    telling = [each for each in results if not each.outcome.skipped] or results
    ((outcome, message), _), *_ = Counter((e.outcome, e.message) for e in telling).most_common()
    return f"the repro ran to its end on no release ({outcome}: {message})"
