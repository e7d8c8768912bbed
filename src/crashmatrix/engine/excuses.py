"""The experiments that may excuse a failed run: it came of tracing, or of a starved machine.

A failure is excused only where interference was measured in that very run, and a run without the
interference then did not fail. That a failure does not come again is never enough.
"""

from collections.abc import Callable

from msgspec.structs import replace

from crashmatrix.engine.execute.one_run import Detail
from crashmatrix.engine.ledger import Execution
from crashmatrix.engine.tally import Tally
from crashmatrix.model.cells import Cell
from crashmatrix.model.results import CellResult, ExcusedRun, SuiteEntry
from crashmatrix.model.vocabulary import Disturbance, Outcome, Phase

# A random failure follows this many traced/untraced alternations at most once in 1,000 times.
_ALTERNATIONS = 5
_MAX_TESTS_TRIED_UNTRACED = 5
# The most by which a starved run's time limit is multiplied for the next.
_MAX_STRETCH = 4.0
# Two runs of a sound program may differ in length by this factor, and these seconds more.
_JITTER_FACTOR, _JITTER_SECONDS = 1.5, 0.1

# Runs a cell once. What is marked on the execution afterwards goes into the ledger with it.
RunAgain = Callable[[Cell, Detail], Execution]


def examine(cell: Cell, first: Execution, detail: Detail, earlier: Tally, run: RunAgain) -> None:
    """Make the further runs that a suspect execution calls for, and mark those that are excused.

    `earlier` has the cell's runs before `first`. A failure that counts there is not doubted again.
    """
    known: set[tuple[str | None, Outcome]] = set()
    for group in earlier.groups:
        known |= _failures(group.first).items()
    if _failures(first.result).items() <= known:
        return
    if first.tracing_effect and first.result.tests:
        _try_tests_untraced(cell, first, run)
    elif first.tracing_effect:
        _try_untraced(cell, first, detail, run)
    if first.seconds_starved and not first.excuses:
        _try_with_more_time(cell, first, detail, run)


def _try_untraced(cell: Cell, first: Execution, detail: Detail, run: RunAgain) -> None:
    """Alternate untraced and traced runs, and excuse the failures if only the traced ones fail."""
    outcome, traced = first.result.outcome, [first]
    # A timeout costs too much to be seen many times, and the time that tracing took was measured.
    alternations = 1 if outcome is Outcome.TIMEOUT else _ALTERNATIONS
    for _ in range(alternations):
        untraced = run(cell, Detail(untraced=True)).result.outcome
        if untraced is outcome or untraced.skipped:
            return
        if outcome is not Outcome.TIMEOUT:
            traced.append(run(cell, Detail(unwind=detail.unwind)))
            if traced[-1].result.outcome is not outcome:
                return
    for execution in traced:
        execution.excuses.append(_tracing_excuse(first, outcome, None))


def _try_tests_untraced(cell: Cell, first: Execution, run: RunAgain) -> None:
    """Try each failing test by itself, so that the rest of the suite keeps its traced results."""
    from crashmatrix.engine.execute.suite.result import with_tests_passed  # slow to import

    assert first.result.tests
    suspects = []
    for failure in first.result.tests.failures:
        if failure.during is Phase.TEST and not failure.child:
            suspects.append(failure)
    for failure in suspects[:_MAX_TESTS_TRIED_UNTRACED]:
        alone = cell.with_only_tests([failure.id])
        if passed := _pass_when_untraced(alone, failure.id, failure.outcome, run):
            first.result = with_tests_passed(first.result, [passed])
            first.excuses.append(_tracing_excuse(first, failure.outcome, failure.id))


def _pass_when_untraced(
    alone: Cell, test: str, outcome: Outcome, run: RunAgain
) -> SuiteEntry | None:
    """Return the test's untraced pass, if it always passes untraced and never when traced."""
    traced, entry = [], None
    for _ in range(1 if outcome is Outcome.TIMEOUT else _ALTERNATIONS):
        entry = _entry_of(run(alone, Detail(untraced=True)).result, test)
        if not entry or entry.outcome != Outcome.PASS:
            return None
        traced.append(run(alone, Detail()))
        if _failures(traced[-1].result).get(test) is not outcome:
            return None
    for execution in traced:
        execution.excuses.append(_tracing_excuse(execution, outcome, None))
    return entry


def _tracing_excuse(execution: Execution, outcome: Outcome, test: str | None) -> ExcusedRun:
    """Build the record that excuses a failure as caused by tracing."""
    measured = f"it ends in {outcome} only when it is traced: {execution.tracing_effect}"
    return ExcusedRun(
        outcome=outcome, disturbance=Disturbance.TRACING, measured=measured, test=test
    )


def _try_with_more_time(cell: Cell, first: Execution, detail: Detail, run: RunAgain) -> None:
    """Run again with the lost time made up. The second run counts, however it ends."""
    limit = first.time_limit
    seconds_served = limit - first.seconds_starved
    stretch = limit / max(seconds_served, limit / _MAX_STRETCH)
    second = run(cell, replace(detail, time_factor=stretch))
    if second.result.outcome.skipped:
        return
    again = _failures(second.result)
    for test, outcome in _failures(first.result).items():
        if again.get(test) is outcome:
            continue
        if outcome is not Outcome.TIMEOUT:
            return
        # A run that got more than the second one needed was stuck, however busy the machine was.
        entry = _entry_of(second.result, test)
        if _is_clearly_more(seconds_served, entry.seconds if entry else second.result.seconds):
            return
        if _is_clearly_more(first.seconds_of_cpu, second.seconds_of_cpu):
            return
    measured = f"it had to wait for a CPU for {first.seconds_starved:.1f} of its {limit:g} s"
    first.excuses.append(
        ExcusedRun(outcome=first.result.outcome, disturbance=Disturbance.STALL, measured=measured)
    )


def _is_clearly_more(seconds: float, needed: float) -> bool:
    return seconds > _JITTER_FACTOR * needed + _JITTER_SECONDS


def _failures(result: CellResult) -> dict[str | None, Outcome]:
    """Map each failed test to its outcome. A program that is not a suite has the key None."""
    if result.tests:
        return {failure.id: failure.outcome for failure in result.tests.failures}
    return {} if result.outcome is Outcome.PASS else {None: result.outcome}


def _entry_of(result: CellResult, test: str | None) -> SuiteEntry | None:
    entries = result.tests.results if result.tests else ()
    return next((entry for entry in entries if entry.id == test), None)
