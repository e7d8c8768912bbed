"""Running cells for a triage: within its time, and adding up the runs of each cell."""

import statistics
import threading
import time
from collections.abc import Sequence

from msgspec.structs import replace

from crashmatrix.engine.execute.runner import Runner
from crashmatrix.engine.threads import in_threads
from crashmatrix.model.cells import Cell
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Build, Outcome
from crashmatrix.workflows.bisect.probing import Trial, runs_of
from crashmatrix.workflows.triage.symptoms import is_crash, is_symptom, rate_of

_SHORTEST_TIMEOUT = 3
# How many times the usual run, and the slowest, must pass before a run counts as a hang.
_USUAL_MARGIN, _SLOWEST_MARGIN = 20, 3
_SLOW_BUILD = 3
# After so many whole timeouts, the search for a release that passes is given up.
_HANGS = 4


class Lab:
    def __init__(self, runner: Runner, jobs: int, seconds: float) -> None:
        self.runner = runner
        self.jobs = jobs
        self._end = time.monotonic() + seconds
        self._trials: dict[str, Trial] = {}
        self._durations: list[float] = []
        self._hangs = 0

    @property
    def seconds_left(self) -> float:
        return max(0, self._end - time.monotonic())

    def deadline(self, share: float) -> float:
        """For a step that may take this share of the time that is left."""
        return time.monotonic() + share * self.seconds_left

    @property
    def results(self) -> list[CellResult]:
        return [result for trial in list(self._trials.values()) if (result := trial.result)]

    def timed(self, cell: Cell) -> Cell:
        """The first hang is given the whole timeout. Later ones get many times a normal run."""
        if cell.options.timeout or not (self._hangs and self._durations):
            return cell
        usual, slowest = statistics.median(self._durations), max(self._durations)
        seconds = round(max(_SHORTEST_TIMEOUT, _USUAL_MARGIN * usual, _SLOWEST_MARGIN * slowest))
        if cell.choice.request.build not in (None, Build.RELEASE):
            seconds *= _SLOW_BUILD
        if seconds >= cell.case.timeout:
            return cell
        return replace(cell, options=replace(cell.options, timeout=seconds))

    def measure(
        self,
        cells: Sequence[Cell],
        runs: int,
        *,
        crashes: int = 1,
        share: float = 1,
        first_only: bool = False,
    ) -> list[CellResult | None]:
        """Bring each cell up to `runs` runs or `crashes` crashes. None for one that never ran.

        With `first_only`, no further cell is started once one has crashed.
        """
        deadline, found, stopped = self.deadline(share), threading.Event(), threading.Event()
        progress = self.runner.services.progress
        wanted = [each for each in cells if not self._is_done(each, runs, crashes)]
        progress.expect(len(wanted))
        if any(is_symptom(self.result(each), each.case) for each in cells):
            found.set()

        def work(cell: Cell) -> None:
            # A hang goes on to a release that passes, which tells how long a run should take.
            if first_only and found.is_set() and (self._durations or not 0 < self._hangs < _HANGS):
                progress.expect(-1)
                return
            while not (self._is_done(cell, runs, crashes) or stopped.is_set()):
                self._run_once(cell, stopped)
            if not stopped.is_set() and (result := self.result(cell)):
                told = f"in {runs_of(result)}" if result.counts else f"({result.message[:100]})"
                progress.step(f"{result.id}: {result.outcome} {told}")
                if is_symptom(result, cell.case):
                    found.set()

        try:
            list(in_threads(work, wanted, self.jobs, deadline))
        finally:
            stopped.set()
        return [self.result(cell) for cell in cells]

    def one(
        self, cell: Cell, runs: int, *, crashes: int = 1, share: float = 1
    ) -> CellResult | None:
        return self.measure([cell], runs, crashes=crashes, share=share)[0]

    def result(self, cell: Cell) -> CellResult | None:
        """A crash is the result, though exceptions may outnumber it."""
        trial = self._trials.get(cell.id, Trial())
        crashed = [each for outcome, each in trial.examples.items() if is_crash(outcome)]
        result = trial.result
        if result and crashed and not is_crash(result.outcome):
            return replace(crashed[0], counts=trial.tally.counts or crashed[0].counts)
        return result

    def _is_done(self, cell: Cell, runs: int, crashes: int) -> bool:
        if (result := self.result(cell)) is None:
            return False
        if self._trials[cell.id].obstacle or result.outcome is Outcome.BUILD_ERROR:
            return True
        if is_symptom(result, cell.case):
            # Each hang costs a whole timeout.
            enough = min(crashes, 2) if result.outcome is Outcome.TIMEOUT else crashes
            return rate_of(result).failures >= enough or result.runs >= runs
        return result.runs >= runs

    def _run_once(self, cell: Cell, stopped: threading.Event) -> None:
        trial = self._trials.get(cell.id, Trial())
        unwound = cell.options.backtrace and trial.tally.rate.failures < 2
        unwound |= cell.options.backtrace and not any(map(is_crash, trial.examples))
        case = replace(cell.case, repeat=1)
        options = replace(self.timed(cell).options, repeat=None, backtrace=unwound)
        result = self.runner.run(replace(cell, case=case, options=options))
        if stopped.is_set():
            return
        self._trials[cell.id] = trial.adding(result, case, unwound=unwound)
        self._hangs += result.outcome is Outcome.TIMEOUT
        native = result.environment is not None and not result.environment.emulated
        if native and result.outcome is Outcome.PASS:
            self._durations.append(result.seconds)
