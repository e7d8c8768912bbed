"""Running cells in search of one bug, within a time budget."""

import re
import statistics
import time
from collections.abc import Callable, Sequence

import msgspec

from crashmatrix.engine.chance import runs_to_expose
from crashmatrix.engine.evidence import Evidence, Sought, evidence
from crashmatrix.engine.lab import Lab
from crashmatrix.engine.sampler import Goal, Sample, until
from crashmatrix.environments.contents import Contents
from crashmatrix.investigate.bisect.axis import Axis
from crashmatrix.investigate.bisect.findings import CaseBisection
from crashmatrix.investigate.bisect.run import bisect_axis
from crashmatrix.investigate.bisect.search import STEADY_RATE, Rules
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import BuildError, HarnessError
from crashmatrix.model.requirements import name_of, pinned_version
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Build, Check, Outcome
from crashmatrix.store.threads import in_threads

MAX_RUNS = 300
# With this much time left, a side question is worth minutes.
AMPLE_SECONDS = 1200
# So many runs of the bug measure its rate. Fewer do if they are slow, and none has passed.
RATE_BUGS, _STEADY_BUGS = 20, 8
# Under a check, each run takes seconds and is much like the last.
CHECKED_RUNS = 5
# Once a hang has had its whole timeout, later runs get so many times the usual run and the slowest.
_USUAL_MARGIN, _SLOWEST_MARGIN, _SHORTEST_TIMEOUT = 8, 3, 2
# The same with no run to go by, once so many cells have deadlocked.
_DEADLOCKS, _DEADLOCK_TIMEOUT = 2, 4
# A run that was given so many times the usual is no slow one.
_HUNG_MARGIN = 20
_TIMED_WAIT = re.compile(rb"(sleep\(|timeout ?= ?|alarm\(|Timer\()(?!0\b)")
_SLOW_BUILD = 3
# After so many whole timeouts, the search for a release that passes is given up.
_HANGS = 4
# Where a run takes this long, a fix of a steady crash need only rule out `_SLOW_RATE`.
_SLOW_SECONDS, _SLOW_RATE = 0.15, 0.25
# The same for `STEADY_RATE`.
_VERY_SLOW_SECONDS = 0.6


class InstallOutOfTime(HarnessError):
    """The budget ended while packages were being installed."""


class Experiments(msgspec.Struct, frozen=True):
    """Runs cells within a time budget.

    A `share` is the part of the time left that a call may use.
    """

    lab: Lab
    sought: Sought
    # The name of the case whose earlier runs tell how long a run takes.
    case: str
    # When the time is up, as a `time.monotonic()`.
    end: float

    @property
    def seconds_left(self) -> float:
        return max(0, self.end - time.monotonic())

    def sample(self, cell: Cell) -> Sample:
        return self.lab.sampler.sample(cell, self.sought)

    def samples(self) -> list[Sample]:
        """Return everything that has been run of the case."""
        cells = self.lab.sampler.ledger.cells
        return [self.sample(cell) for cell in cells if cell.case.name == self.case]

    def contents(self, cell: Cell) -> Contents:
        """Install the cell's packages. Raise `CellStopped` if that fails, or takes too long."""
        try:
            for contents in in_threads(self.lab.contents, [cell], 1, self.end):
                return contents
        except BuildError:  # that is the cell's result, and nothing is installed
            pins = {name_of(line): pinned_version(line) for line in cell.packages()[0]}
            return Contents(versions={name: pin for name, pin in pins.items() if pin})
        raise InstallOutOfTime("time ran out")

    def measure(
        self, cells: Sequence[Cell], runs: int, share: float, *, bugs: int = 1
    ) -> list[Sample]:
        """Bring each cell up to `runs` runs, or `bugs` that are the bug."""
        goals = [(cell, goal_for(cell, runs, bugs)) for cell in cells]
        self.lab.sampler.extend(goals, self.sought, self._deadline(share), self.timed)
        return list(map(self.sample, cells))

    def search(
        self, cells: Sequence[Cell], runs: int, share: float, is_wanted: Callable[[Sample], bool]
    ) -> list[Sample]:
        """Measure the cells in order, and start no further one once a sample is the wanted one."""

        def unless_found(cell: Cell) -> Cell | None:
            # A hang goes on to a release that passes, which tells how long a run should take.
            goes_on = 0 < self._hangs() < _HANGS and not self._durations()
            is_found = any(map(is_wanted, map(self.sample, cells)))
            return None if is_found and not goes_on else self.timed(cell)

        goals = [(cell, goal_for(cell, runs)) for cell in cells]
        self.lab.sampler.extend(goals, self.sought, self._deadline(share), unless_found)
        return list(map(self.sample, cells))

    def bisect(self, axis: Axis, rules: Rules, share: float, failing: Cell) -> CaseBisection:
        """Bisect for the failure that the cell has, if it has one yet."""
        sample, deadline = self.sample(failing), self._deadline(share)
        known = sample if sample.standing.has_bug else None
        return bisect_axis(self.lab.sampler, axis, self.sought, rules, deadline, self.timed, known)

    def with_rate(self, cell: Cell) -> Sample:
        """Repeat a failing cell until its rate is known."""
        (sample,) = self.measure([cell], MAX_RUNS, 0.1, bugs=_STEADY_BUGS)
        is_quick = sample.was_tried and sample.result.seconds <= _SLOW_SECONDS
        if sample.standing.rate.passes or is_quick:
            (sample,) = self.measure([cell], MAX_RUNS, 0.1, bugs=RATE_BUGS)
        return sample

    def timed(self, cell: Cell) -> Cell:
        """Shorten the cell's timeout to many times a normal run, once a hang has had all of it."""
        durations = self._durations() if self._hangs() else []
        if cell.case.endless:
            # Here every clean run takes its whole time, and a crash tells how long is enough.
            durations = [run.seconds for run in self._runs() if run.outcome.crashed]
        deadlocks = sum(is_deadlock(run, cell) for run in self._runs())
        if cell.options.timeout or not (durations or deadlocks >= _DEADLOCKS):
            return cell
        seconds = _DEADLOCK_TIMEOUT
        if durations:
            usual, slowest = statistics.median(durations), max(durations)
            seconds = round(
                max(_SHORTEST_TIMEOUT, _USUAL_MARGIN * usual, _SLOWEST_MARGIN * slowest)
            )
        if cell.choice.request.build not in (None, Build.RELEASE):
            seconds *= _SLOW_BUILD
        return cell if seconds >= cell.case.timeout else cell.with_options(timeout=seconds)

    def is_surely_hung(self, run: CellResult) -> bool:
        """Tell whether the run was given many times as long as one takes that ends."""
        durations = self._durations()
        return bool(durations) and run.seconds >= _HUNG_MARGIN * statistics.median(durations)

    def rules_for(self, failing: Sample) -> Rules:
        """Choose how many passes show a fix: fewer if the failure is steady and runs are slow.

        A flaky one may be far rarer on other releases, so its rate here says little about them.
        """
        outcome, cell = failing.result.outcome, failing.cell
        if outcome is Outcome.BUILD_ERROR:
            return Rules(min_rate=1)
        seconds = statistics.median(self._durations() or [0])
        is_very_slow = cell.check is not Check.NONE or seconds > _VERY_SLOW_SECONDS
        if failing.standing.rate.passes:
            return Rules(full_ends=not is_very_slow)
        if is_very_slow or (cell.case.endless and outcome.crashed):
            return Rules(min_rate=STEADY_RATE)
        is_slow = seconds > _SLOW_SECONDS or cell.case.endless
        return Rules(min_rate=_SLOW_RATE) if is_slow else Rules()

    def _deadline(self, share: float) -> float:
        return time.monotonic() + share * self.seconds_left

    def _runs(self) -> list[CellResult]:
        """Return one of each kind of run that had neither a check nor emulation to slow it."""
        runs = []
        for sample in self.samples():
            for group in sample.tally.groups:
                run = group.first
                if not run.check and run.environment and not run.environment.emulated:
                    runs.append(run)
        return runs

    def _hangs(self) -> int:
        return sum(run.outcome is Outcome.TIMEOUT for run in self._runs())

    def _durations(self) -> list[float]:
        """Return the seconds of the runs that came through the code under test and ended."""
        durations = []
        for run in self._runs():
            has_ended = evidence(run, self.sought) in (Evidence.CLEAN, Evidence.BUG)
            if has_ended and run.outcome is not Outcome.TIMEOUT:
                durations.append(run.seconds)
        return durations


def is_deadlock(run: CellResult, cell: Cell) -> bool:
    """Tell whether every thread waits, with no package to load and no timer in the code."""
    is_blocked = bool(run.threads) and not any(thread.running for thread in run.threads)
    code = b"\n".join([*cell.repro.files.values(), *map(str.encode, cell.case.run)])
    return is_blocked and not any(cell.packages()) and not _TIMED_WAIT.search(code)


def goal_for(cell: Cell, runs: int, bugs: int = 1) -> Goal:
    if cell.check in (Check.MEMORY, Check.LEAKS):
        runs = min(runs, max(CHECKED_RUNS, cell.repeat))
    return until(runs, bugs=bugs)


def runs_to_clear(failing: Sample) -> int:
    """Return how many runs without this bug would be luck less than once in a thousand times."""
    if failing.standing.outcome is Outcome.BUILD_ERROR:
        return 1
    if failing.cell.check in (Check.MEMORY, Check.LEAKS) and not failing.standing.rate.passes:
        return CHECKED_RUNS
    return max(10, runs_to_expose(failing.standing.rate, 0.001, MAX_RUNS))
