"""Looking for the crash, in one way after another, and knowing what it means if none shows."""

import re
import sys
from collections import Counter
from collections.abc import Sequence

import msgspec

from crashmatrix.engine.evidence import Evidence
from crashmatrix.engine.sampler import Sample
from crashmatrix.model.cells import Cell, Choice
from crashmatrix.model.errors import UsageError
from crashmatrix.model.text import counted
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.workflows.triage.approaches import WITH_VALGRIND, Approach, approaches
from crashmatrix.workflows.triage.cause import comes_with_the_imports, seeking_findings
from crashmatrix.workflows.triage.experiments import Experiments, goal_for
from crashmatrix.workflows.triage.findings import Attempt
from crashmatrix.workflows.triage.ground import Ground

_MISSING_MODULE = re.compile(r"No module named '?([\w.]+)")


class Discovery(msgspec.Struct, frozen=True, kw_only=True):
    attempts: tuple[Attempt, ...] = ()
    # The cell that crashed, and the releases of its kind of interpreter, oldest first.
    cell: Cell | None = None
    releases: tuple[Choice, ...] = ()
    obstacle: str | None = None


def discover(
    experiments: Experiments, given: Cell, ground: Ground, *, quick: bool = False
) -> Discovery:
    """`quick` stops before the ways that take many runs."""
    attempts: dict[str, Attempt] = {}
    for approach in (each for each in approaches(experiments, given, ground) if each.cells):
        if not approach.is_quick:
            known = tuple(attempts.values())
            if (obstacle := _why_not_to_go_on(known, is_own=not ground.is_report)) or quick:
                return Discovery(attempts=known, obstacle=obstacle)
        samples, crashed = _tried(experiments, approach)
        settled = (goal_for(each.cell, approach.runs)(each.standing) for each in samples)
        found_any = any(each.standing.has_bug for each in samples)
        missed = 0 if found_any else sum(not each for each in settled)
        tried = tuple(each for each in samples if each.was_tried)
        attempts[approach.name] = Attempt(
            name=approach.name, samples=tried, missed=missed, is_plain=approach.is_plain
        )
        if crashed:
            found = tuple(approach.releases)
            return Discovery(attempts=tuple(attempts.values()), cell=crashed[0], releases=found)
    known = tuple(attempts.values())
    return Discovery(attempts=known, obstacle=_why_unsettled(known))


def _tried(experiments: Experiments, approach: Approach) -> tuple[list[Sample], list[Cell]]:
    """Also the cells that have the bug."""
    if is_checked := approach.name == WITH_VALGRIND:
        experiments = seeking_findings(experiments)
    samples = experiments.search(approach.cells, approach.runs, approach.share)
    crashed = [each for each in samples if each.standing.has_bug]
    if is_checked and crashed and comes_with_the_imports(experiments, crashed[0]):
        return samples, []
    return samples, [each.cell for each in crashed]


def _why_not_to_go_on(attempts: Sequence[Attempt], *, is_own: bool) -> str | None:
    samples = [sample for each in attempts for sample in each.samples]
    ran = [each for each in samples if each.standing.has_run]
    if not ran and is_own:
        _refuse_missing_import(samples)
    if ran and all(each.standing.outcome is Outcome.TIMEOUT for each in ran):
        return f"it had not crashed, and was {ran[0].result.message}; raise --timeout"
    return None if ran else _why_nothing_ran(samples)


def _why_unsettled(attempts: Sequence[Attempt]) -> str | None:
    """No crash is an answer only if the code ran, and nothing kept one from showing."""
    for attempt in attempts:
        obstacles = filter(None, (each.tally.obstacle for each in attempt.samples))
        errors = [each for each in obstacles if each.outcome is Outcome.ERROR]
        if errors and (attempt.is_plain or not attempt.ran):
            cells = counted(len(errors), "cell")
            return f"{cells} could not be tested {attempt.name} ({errors[0].message})"
    if cut := [each.name for each in attempts if each.missed]:
        return f"time ran out before the repro was fully tried {cut[0]}; raise --budget"
    plain = [sample for each in attempts if each.is_plain for sample in each.samples]
    if not any(each.standing.count(Evidence.CLEAN) for each in plain):
        return _why_nothing_ran(plain)
    return None


def _refuse_missing_import(samples: Sequence[Sample]) -> None:
    failures = [each.result.message for each in samples if each.result.outcome is Outcome.FAIL]
    missing = Counter(found[1] for each in failures if (found := _MISSING_MODULE.search(each)))
    for module, _ in missing.most_common():
        if (top := module.partition(".")[0]) not in sys.stdlib_module_names:
            raise UsageError(
                f"the repro imports {top}, which is not installed. No package is guessed for a "
                "script of your own: name the one that provides it with --with REQUIREMENT"
            )


def _why_nothing_ran(samples: Sequence[Sample]) -> str:
    results = [each.result for each in samples]
    if not results:
        return "time ran out before anything had run; raise --budget"
    telling = [each for each in results if not each.outcome.skipped] or results
    ((outcome, message), _), *_ = Counter((e.outcome, e.message) for e in telling).most_common()
    example = next(run for run in telling if (run.outcome, run.message) == (outcome, message))
    if example.ran_no_test:
        return "every test was skipped, so the code under test never ran"
    if example.ignored_exception:
        return f"a part of the repro stopped early ({example.ignored_exception})"
    return f"the repro ran to its end on no release ({outcome}: {message})"
