"""Running the cells of one case's triage, within its share of the time."""

import statistics
import time
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.chance import runs_to_expose
from crashmatrix.engine.evidence import Evidence, Sought, evidence
from crashmatrix.engine.lab import Lab
from crashmatrix.engine.sampler import Goal, Sample, until
from crashmatrix.interpreters.contents import Contents
from crashmatrix.investigate.bisect.axis import Axis
from crashmatrix.investigate.bisect.findings import CaseBisection
from crashmatrix.investigate.bisect.run import bisect_axis
from crashmatrix.investigate.bisect.search import STEADY_RATE, Rules
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import HarnessError
from crashmatrix.model.repro import Case
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Build, Check, Outcome
from crashmatrix.store.threads import in_threads
from crashmatrix.workflows.triage.sought import last_lines

MAX_RUNS = 300
# So many runs of the bug measure its rate.
RATE_BUGS = 20
# Under valgrind, each run takes seconds and is much like the last.
CHECKED_RUNS = 5
_SHORTEST_TIMEOUT = 3
# How many times the usual run, and the slowest, must pass before a run counts as a hang.
_USUAL_MARGIN, _SLOWEST_MARGIN = 20, 3
_SLOW_BUILD = 3
# After so many whole timeouts, the search for a release that passes is given up.
_HANGS = 4
# Where a clean run takes this long, a fix need only rule out a crash at `_SLOW_RATE`.
_SLOW_SECONDS, _SLOW_RATE = 0.3, 0.25
# The same for a clean run and a crash together, and `STEADY_RATE`.
_VERY_SLOW_SECONDS = 2


class Experiments(msgspec.Struct, frozen=True):
    lab: Lab
    # None stands for all of a report's programs, while it is not known which is the repro.
    case: Case | None
    sought: Sought
    # When the time is up, as a `time.monotonic()`.
    end: float

    @property
    def seconds_left(self) -> float:
        return max(0, self.end - time.monotonic())

    def deadline(self, share: float) -> float:
        """For a step that may take this share of the time that is left."""
        return time.monotonic() + share * self.seconds_left

    def sample(self, cell: Cell) -> Sample:
        sought = self.sought
        if self.case is None:
            sought = replace(sought, last_lines=last_lines(cell))
        return self.lab.sampler.sample(cell, sought)

    def samples(self) -> list[Sample]:
        """Everything that has been run of this case."""
        # The case may be a control, which the sampler does not list.
        cells = self.lab.sampler.ledger.cells if self.case else self.lab.sampler.cells
        return [self.sample(c) for c in cells if not self.case or c.case.name == self.case.name]

    def contents(self, cell: Cell) -> Contents:
        """Raises `CellStopped` if the cell's packages cannot be installed, or not in time."""
        for found in in_threads(self.lab.contents, [cell], 1, self.end):
            return found
        raise HarnessError("time ran out while its packages were installed; raise --budget")

    def measure(
        self, cells: Sequence[Cell], runs: int, share: float, *, bugs: int = 1
    ) -> list[Sample]:
        """Bring each cell up to `runs` runs, or `bugs` that are the bug."""
        goals = [(cell, goal_for(cell, runs, bugs)) for cell in cells]
        self.lab.sampler.extend(goals, self.sought, self.deadline(share), self.timed)
        return list(map(self.sample, cells))

    def search(self, cells: Sequence[Cell], runs: int, share: float) -> list[Sample]:
        """Like `measure`, but no further cell is started once one has the bug."""

        def at_its_turn(cell: Cell) -> Cell | None:
            hangs, durations = self._timings()
            # A hang goes on to a release that passes, which tells how long a run should take.
            goes_on = 0 < hangs < _HANGS and not durations
            found = any(self.sample(each).standing.has_bug for each in cells)
            return None if found and not goes_on else self.timed(cell)

        goals = [(cell, goal_for(cell, runs)) for cell in cells]
        self.lab.sampler.extend(goals, self.sought, self.deadline(share), at_its_turn)
        return list(map(self.sample, cells))

    def bisect(self, axis: Axis, rules: Rules, share: float, crash: Cell) -> CaseBisection:
        """Bisect for the crash that the cell has, if it has one yet."""
        sample, deadline = self.sample(crash), self.deadline(share)
        known = sample if sample.standing.has_bug and sample.standing.outcome.is_fatal else None
        return bisect_axis(self.lab.sampler, axis, self.sought, rules, deadline, self.timed, known)

    def rated(self, cell: Cell) -> Sample:
        return self.measure([cell], MAX_RUNS, 0.1, bugs=RATE_BUGS)[0]

    def timed(self, cell: Cell) -> Cell:
        """The first hang is given the whole timeout. Later ones get many times a normal run."""
        hangs, durations = self._timings()
        if cell.case.endless:
            # Here every clean run takes its whole time, and a crash tells how long is enough.
            runs = (group.first for each in self.samples() for group in each.tally.groups)
            hangs, durations = 1, [e.seconds for e in runs if e.outcome.crashed and not e.check]
        if cell.options.timeout or not (hangs and durations):
            return cell
        usual, slowest = statistics.median(durations), max(durations)
        seconds = round(max(_SHORTEST_TIMEOUT, _USUAL_MARGIN * usual, _SLOWEST_MARGIN * slowest))
        if cell.choice.request.build not in (None, Build.RELEASE):
            seconds *= _SLOW_BUILD
        return cell if seconds >= cell.case.timeout else cell.with_options(timeout=seconds)

    def is_surely_hung(self, run: CellResult) -> bool:
        """Whether the run was given many times as long as a clean one takes."""
        durations = self._timings()[1]
        return bool(durations) and run.seconds >= _USUAL_MARGIN * statistics.median(durations)

    def rules(self, crash: Sample, given: Rules | None) -> Rules:
        """Choose how many passes show a fix: fewer if the crash is steady and runs are slow.

        A flaky one may be far rarer on other releases, so its rate here says little about them.
        """
        if given:
            return given
        if crash.cell.check is Check.MEMORY and not crash.standing.rate.passes:
            return Rules(min_rate=STEADY_RATE)
        if crash.standing.rate.passes:
            return Rules()
        if crash.cell.case.endless:
            return Rules(min_rate=STEADY_RATE if crash.result.outcome.crashed else _SLOW_RATE)
        # Only the clean side of a boundary is repeated much, so a hang's timeout does not count.
        seconds = statistics.median(self._timings()[1] or [0])
        if crash.result.outcome.crashed and seconds + crash.result.seconds > _VERY_SLOW_SECONDS:
            return Rules(min_rate=STEADY_RATE)
        return Rules(min_rate=_SLOW_RATE) if seconds > _SLOW_SECONDS else Rules()

    def _timings(self) -> tuple[int, list[float]]:
        """How many cells have hung, and how long clean runs took without emulation or a check."""
        runs = [group.first for each in self.samples() for group in each.tally.groups]
        runs = [run for run in runs if not run.check]
        native = (run for run in runs if run.environment and not run.environment.emulated)
        durations = [run.seconds for run in native if evidence(run, self.sought) is Evidence.CLEAN]
        return sum(run.outcome is Outcome.TIMEOUT for run in runs), durations


def goal_for(cell: Cell, runs: int, bugs: int = 1) -> Goal:
    most = max(CHECKED_RUNS, cell.repeat) if cell.check is Check.MEMORY else runs
    return until(min(runs, most), bugs=bugs)


def runs_to_clear(bug: Sample) -> int:
    """So many runs without this bug are luck less than once in a thousand times, or as many as
    valgrind is worth."""
    if bug.cell.check is Check.MEMORY and not bug.standing.rate.passes:
        return CHECKED_RUNS
    return max(10, runs_to_expose(bug.standing.rate, 0.001, MAX_RUNS))
