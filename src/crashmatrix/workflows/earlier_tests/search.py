"""The search for the fewest earlier tests that one failure needs."""

import re
from collections.abc import Collection, Sequence

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.chance import Rate, runs_to_expose
from crashmatrix.engine.evidence import Sought
from crashmatrix.engine.sampler import Goal, Sample, Sampler, until
from crashmatrix.investigate.compare import compare
from crashmatrix.investigate.minimize import Minimizer, runs_to_find, until_cleared
from crashmatrix.model.cells import Cell
from crashmatrix.model.repro import Expectation
from crashmatrix.model.results import CellResult, SuiteFailure
from crashmatrix.model.suites import as_cell, file_of
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.workflows.earlier_tests.subsets import Subsets

_MAX_RUNS = 100
# The accepted chance that a command which shows a flaky failure passes all its runs.
_RISK = 0.005
# While a hang is searched for, a test gets so many times what the slowest sound one took.
_HANG_FACTOR, _SHORTEST_TIMEOUT = 5, 2.0


class NeededTests(msgspec.Struct, frozen=True):
    """The smallest set of suspects with which a failure was seen, in the order of their run."""

    suspects: tuple[str, ...]
    # Whether none can go, and luck does not explain that the test passes without them.
    is_proved: bool = False
    is_out_of_time: bool = False


def run_with(sampler: Sampler, cell: Cell, failure: SuiteFailure) -> CellResult:
    """Return a run of the cell that had the failure. Repeats may order their tests differently."""
    for group in sampler.ledger.tally(cell).groups:
        for seen in group.first.tests.failures if group.first.tests else ():
            if (seen.id, seen.outcome) == (failure.id, failure.outcome):
                return group.first
    raise LookupError(failure.id)


class EarlierTestSearch:
    def __init__(
        self, sampler: Sampler, cell: Cell, run: CellResult, failure: SuiteFailure
    ) -> None:
        """Prepare a search for one failure. `run` is the run of the whole cell that had it."""
        self._sampler, self._victim = sampler, failure.id
        self._subsets = Subsets(cell, run)
        self.suspects = self._subsets.suspects_for(failure)
        self._sought = Sought(original=as_cell(run, failure))
        if failure.outcome is Outcome.FAIL and (kind := re.match(r"[\w.]+", failure.message)):
            # A message may quote shared state, to which innocent tests add too.
            mark = "assert" if failure.message.startswith("AssertionError: assert") else kind[0]
            self._sought = Sought(symptoms=(Expectation(outcome=(Outcome.FAIL,), message=mark),))
        self._is_a_hang = failure.outcome is Outcome.TIMEOUT
        self._short_timeout: float | None = None
        failures = failure.counts.get(failure.outcome, 1)
        self._rate = Rate(failures, max(0, sum(failure.counts.values()) - failures))
        self._tries = runs_to_find(self._rate, at_most=_MAX_RUNS)

    def alone(self, deadline: float) -> Sample:
        """Run the test by itself, once. A hang's search is timed by that run."""
        sample = self._measure(self._subsets.trial((), self._victim), until(1), deadline)
        if self._is_a_hang and has_only_passed(sample):
            slowest = max(self._subsets.seconds_of_slowest_test(), sample.result.seconds)
            timeout = max(_SHORTEST_TIMEOUT, _HANG_FACTOR * slowest)
            self._short_timeout = timeout if timeout < sample.cell.timeout else None
        return sample

    def narrow(
        self, deadline: float, *, tries: int, likely: Collection[str] = ()
    ) -> NeededTests | None:
        """Find the fewest suspects that the failure needs, or None if `tries` runs all miss it.

        Short runs come first: after the `likely` suspects, and after the tests of the same file.
        """
        own_file = file_of(self._victim)
        stages = (
            tuple(name for name in self.suspects if name in likely),
            tuple(name for name in self.suspects if file_of(name) == own_file),
            tuple(self.suspects),
        )
        for suspects in dict.fromkeys(filter(None, stages)):
            runs = max(tries, self._tries) if suspects == stages[-1] else 1
            goal = until(runs)
            sample = self._measure(self._trial(suspects), goal, deadline)
            if sample.standing.has_bug:
                return self._minimize(suspects, self._rate + sample.standing.rate, deadline)
            if not goal(sample.standing):
                return NeededTests(self._subsets.in_order(set(self.suspects)), is_out_of_time=True)
        return None

    def _minimize(self, suspects: Sequence[str], rate: Rate, deadline: float) -> NeededTests:
        search = Minimizer(self._sampler, self._sought, self._trial, deadline=deadline, rate=rate)
        found = search.search(suspects)
        kept = self._subsets.in_order(set(found.kept))
        if not (found.is_finished and kept):
            return NeededTests(kept, is_out_of_time=bool(kept))
        goal = until_cleared(found.sample)
        alone = self._measure(self._trial(()), goal, deadline)
        if alone.standing.has_bug:
            return NeededTests(())
        is_needed = compare(found.sample.tally, alone.tally, self._sought).is_fix
        is_proved = is_needed and has_only_passed(alone)
        return NeededTests(kept, is_proved, is_out_of_time=not (is_proved or goal(alone.standing)))

    def arguments_that_show(self, suspects: Collection[str]) -> tuple[str, ...]:
        """Return pytest's arguments for these suspects and the test, if they gave the failure."""
        # The search may have seen it to be flaky.
        rate = self.sample(suspects).standing.rate
        tries = runs_to_expose(rate, _RISK, _MAX_RUNS) if rate.passes else self._tries + 1
        for arguments in self._subsets.spellings(suspects, self._victim):
            cell = self._subsets.command(arguments, self._victim)
            if self._measure(cell, until(tries), None).standing.has_bug:
                return arguments
        return ()

    def sample(self, suspects: Collection[str]) -> Sample:
        """Return the test's runs so far after just these suspects."""
        return self._sampler.sample(self._trial(suspects), self._sought)

    def blamed(self, failure: SuiteFailure, needs: NeededTests) -> SuiteFailure:
        """Return the failure with what the search found."""
        if not needs.suspects:
            return replace(failure, alone=failure.outcome)
        if needs.is_out_of_time:
            return replace(failure, suspects_left=len(needs.suspects))
        arguments = self.arguments_that_show(needs.suspects) if needs.is_proved else ()
        # With a shortened timeout, only the command's run tells a hang from a slow test.
        if needs.is_proved and (arguments or not self._short_timeout):
            return replace(failure, after=needs.suspects, after_arguments=arguments)
        return failure

    def _trial(self, suspects: Collection[str]) -> Cell:
        cell = self._subsets.trial(set(suspects), self._victim)
        return cell.with_options(timeout=self._short_timeout) if self._short_timeout else cell

    def _measure(self, cell: Cell, goal: Goal, deadline: float | None) -> Sample:
        self._sampler.extend([(cell, goal)], self._sought, deadline)
        return self._sampler.sample(cell, self._sought)


def has_only_passed(sample: Sample) -> bool:
    return sample.tally.counts.keys() == {Outcome.PASS} and not sample.tally.obstacle
