"""`test`'s last step: for a few failures that pass alone, name the earlier tests that they need."""

import time
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from crashmatrix.engine.evidence import Sought
from crashmatrix.engine.sampler import Sampler, quiet_sampler, until
from crashmatrix.model.cells import Cell
from crashmatrix.model.progress import Progress
from crashmatrix.model.results import CellResult, SuiteFailure
from crashmatrix.model.suites import arguments_for, outcomes_in
from crashmatrix.model.vocabulary import Outcome, Phase
from crashmatrix.store.services import Services
from crashmatrix.workflows.earlier_tests.search import (
    EarlierTestSearch,
    has_only_passed,
    run_with,
)
from crashmatrix.workflows.earlier_tests.subsets import Subsets

# In all cells together.
_MAX_SEARCHES = 3
# In each cell, so many failures are run alone.
_MAX_FAILURES = 3
# A search gets the time of so many runs of the suite, and of so many runs of the test alone.
_SUITE_RUNS, _MOST_FOR_SUITE_RUNS = 4, 300.0
_SHORT_RUNS, _LEAST_FOR_SHORT_RUNS, _MOST_FOR_SHORT_RUNS = 60, 30.0, 120.0


def measure_and_blame(
    services: Services, sampler: Sampler, cells: Sequence[Cell]
) -> Iterator[CellResult]:
    """Yield each cell's result, with its failures' `after`. However this ends, none is lost.

    Searches wait for the last cell, or their time would go on waiting for a turn to run.
    """
    cells_by_id = {cell.id: cell for cell in cells}
    waiting: dict[str, CellResult] = {}
    try:
        for result in sampler.measure_all(cells):
            if cells_by_id[result.id].options.backtrace and _possible_victims(result):
                waiting[result.id] = result
            else:
                yield result
        finder = PolluterFinder(sampler, quiet_sampler(services), services.progress)
        for cell in cells:
            if cell.id in waiting:
                result = finder.explained(cell, waiting[cell.id])
                del waiting[cell.id]
                yield result
    except GeneratorExit:
        raise
    except BaseException:
        yield from waiting.values()
        raise


def _possible_victims(result: CellResult) -> list[SuiteFailure]:
    """Return the failures that pass alone or have not been tried so, the gravest first."""
    if not result.tests or len(result.tests.results) < 2:
        return []
    return [
        failure
        for failure in result.tests.failures
        if failure.during is Phase.TEST
        and (failure.alone is Outcome.PASS or failure.outcome is Outcome.FAIL)
    ]


class PolluterFinder:
    """Finds the earlier tests behind failures. A failure in many cells is searched for once."""

    def __init__(self, suites: Sampler, trials: Sampler, progress: Progress) -> None:
        """Take the runs of whole cells from `suites`, and make further runs with `trials`."""
        self._suites, self._trials, self._progress = suites, trials, progress
        self._searches_left = _MAX_SEARCHES
        # By a test's id and outcome: the earlier tests that it needs, or none if none was found.
        self._known: dict[tuple[str, Outcome], tuple[str, ...]] = {}

    def explained(self, cell: Cell, result: CellResult) -> CellResult:
        assert result.tests
        victims = [failure for failure in _possible_victims(result) if self._is_open(failure)]
        victims = self._screened(cell, result, victims)[:_MAX_FAILURES]
        changed = {}
        for failure in victims:
            if not self._is_open(failure):
                continue
            with self._progress.activity(f"looking for an earlier test that breaks {failure.id}"):
                blamed = self._examined(cell, failure, result.seconds)
            arguments = arguments_for(result, blamed)
            changed[failure.id] = replace(blamed, rerun=arguments.text("run") if arguments else "")
        failures = tuple(changed.get(failure.id, failure) for failure in result.tests.failures)
        return replace(result, tests=replace(result.tests, failures=failures))

    def _is_open(self, failure: SuiteFailure) -> bool:
        known = self._known.get((failure.id, failure.outcome))
        return self._searches_left > 0 if known is None else bool(known)

    def _screened(
        self, cell: Cell, result: CellResult, victims: list[SuiteFailure]
    ) -> list[SuiteFailure]:
        """Of many ordinary failures, keep those that pass in one run of just the failing tests."""
        untried = [
            failure
            for failure in victims
            if failure.alone is None and (failure.id, failure.outcome) not in self._known
        ]
        if len(victims) <= _MAX_FAILURES or not untried:
            return victims
        # Backwards, since a test that fails halfway often leaves the mess that fails later ones.
        subsets = Subsets(cell, result)
        together = subsets.running(subsets.in_order({failure.id for failure in untried})[::-1])
        deadline = (
            time.monotonic() + _LEAST_FOR_SHORT_RUNS + _seconds_for_suite_runs(result.seconds)
        )
        with self._progress.activity("running the failing tests without the others"):
            self._trials.extend([(together, until(1))], Sought(), deadline)
        groups = self._trials.ledger.tally(together).groups
        tests = groups[0].first.tests if groups else None
        outcomes = outcomes_in(tests) if tests else {}
        for failure in untried:
            if outcomes.get(failure.id) is not Outcome.PASS:
                self._known[failure.id, failure.outcome] = ()
        return [failure for failure in victims if self._is_open(failure)]

    def _examined(self, cell: Cell, failure: SuiteFailure, suite_seconds: float) -> SuiteFailure:
        key = failure.id, failure.outcome
        known = self._known.setdefault(key, ())
        search = EarlierTestSearch(
            self._trials, cell, run_with(self._suites, cell, failure), failure
        )
        if not search.suspects:
            return failure
        started, seconds = time.monotonic(), _seconds_for_suite_runs(suite_seconds)
        alone = search.alone(started + seconds + _MOST_FOR_SHORT_RUNS)
        if not has_only_passed(alone):
            is_flaky = failure.alone is Outcome.PASS and alone.standing.has_bug
            return replace(failure, alone=failure.outcome) if is_flaky else failure
        short_runs = _SHORT_RUNS * (time.monotonic() - started)
        seconds += min(max(_LEAST_FOR_SHORT_RUNS, short_runs), _MOST_FOR_SHORT_RUNS)
        failure = replace(failure, alone=Outcome.PASS)
        # Another cell has proved these, so one run with them is enough here.
        is_possible = known and set(known) <= set(search.suspects)
        if is_possible and (arguments := search.arguments_that_show(known)):
            return replace(failure, after=known, after_arguments=arguments)
        if self._searches_left <= 0:
            return failure
        self._searches_left -= 1
        polluters: set[str] = set()
        for names in self._known.values():
            polluters.update(names)
        needs = search.narrow(started + seconds, tries=2, likely=polluters)
        if needs is None:
            return failure
        if needs.is_out_of_time:  # the next search would take as long
            self._searches_left = 0
        blamed = search.blamed(failure, needs)
        self._known[key] = blamed.after or known
        return blamed


def _seconds_for_suite_runs(suite_seconds: float) -> float:
    return min(_SUITE_RUNS * suite_seconds, _MOST_FOR_SUITE_RUNS)
