"""Running the versions that the search asks for, through the one runner."""

import re
import threading
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.execute.runner import Runner
from crashmatrix.engine.threads import in_threads
from crashmatrix.model.cells import Cell
from crashmatrix.model.repro import Case
from crashmatrix.model.results import CellResult
from crashmatrix.model.text import counted
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.workflows.bisect.evidence import Tally
from crashmatrix.workflows.bisect.search import Probe

_CANNOT_LOAD = re.compile(
    r"(ImportError|ModuleNotFoundError|SyntaxError|IndentationError|TabError)\b"
    r"|\S*python[\w.]*: No module named "
)
# Of one version's failures, so many are unwound, to see whether the signature drifts.
_UNWOUND = 2


class Point(msgspec.Struct, frozen=True, kw_only=True):
    """A version on the axis: its cell, or why it has none."""

    name: str
    series: str = ""
    cell: Cell | None = None
    gap: str = ""


class Trial(msgspec.Struct, frozen=True):
    """All runs of one version."""

    tally: Tally = Tally()
    # For each outcome, the first result that has it, or the first with frames.
    examples: dict[Outcome, CellResult] = {}
    signatures: tuple[str, ...] = ()
    # The result that made the version neither good nor bad.
    obstacle: CellResult | None = None

    def adding(self, result: CellResult, case: Case, *, unwound: bool) -> "Trial":
        if is_untestable(result, case):
            return replace(self, tally=Tally(untested=True), obstacle=result)
        examples, signatures = self.examples, self.signatures
        known = examples.get(result.outcome)
        if known is None or (result.frames and not known.frames):
            examples = examples | {result.outcome: result}
        if result.signature and result.signature not in signatures and (unwound or not signatures):
            signatures += (result.signature,)
        return Trial(self.tally.adding(result.outcome), examples, signatures)

    @property
    def result(self) -> CellResult | None:
        """As if one cell had made all the runs."""
        if self.obstacle or not self.examples:
            return self.obstacle
        result, counts = self.examples[self.tally.outcome], self.tally.counts
        others = (f"also seen as {each}" for each in self.signatures if each != result.signature)
        repeat = f" --repeat {self.tally.runs}" if len(counts) > 1 else ""
        notes = (*result.notes, *others)
        return replace(result, counts=counts, notes=notes, rerun=result.rerun + repeat)


def is_untestable(result: CellResult, case: Case) -> bool:
    """It was skipped, or could not load the repro in a way that no `expect` names."""
    if result.outcome is not Outcome.FAIL or not _CANNOT_LOAD.match(result.message):
        return result.outcome.skipped
    return not any(
        Outcome.FAIL in each.outcome and each.message and each.message in result.message
        for each in case.expect
    )


class Prober:
    def __init__(
        self, runner: Runner, points: Sequence[Point], jobs: int, deadline: float | None
    ) -> None:
        self._runner = runner
        self._points = points
        self._jobs = jobs
        self._deadline = deadline
        self._stopped = threading.Event()
        self.trials = [Trial() for _ in points]

    def run(self, probes: Sequence[Probe]) -> bool:
        """False if the deadline came first. No download or hang is waited for beyond it."""
        progress = self._runner.services.progress
        progress.expect(len(probes))
        done = 0
        for index in in_threads(self._probe, probes, self._jobs, self._deadline):
            progress.step(self._told(index))
            done += 1
        return done == len(probes)

    def stop(self) -> list[Trial]:
        self._stopped.set()
        return list(self.trials)

    def _probe(self, probe: Probe) -> int:
        """One run at a time: a probe ends at its last failure, and the control runs only once."""
        cell = self._points[probe.index].cell
        assert cell is not None
        case = replace(cell.case, repeat=1)
        failures = 0
        for _ in range(probe.runs):
            if self._stopped.is_set():
                break
            trial = self.trials[probe.index]
            unwound = not _has_enough_backtraces(trial.tally)
            options = replace(
                cell.options, repeat=None, backtrace=cell.options.backtrace and unwound
            )
            result = self._runner.run(replace(cell, case=case, options=options))
            self.trials[probe.index] = trial.adding(result, case, unwound=unwound)
            failures += result.outcome is not Outcome.PASS
            if failures == probe.failures or self.trials[probe.index].obstacle:
                break
        return probe.index

    def _told(self, index: int) -> str:
        trial = self.trials[index]
        if (result := trial.result) is None:
            return self._points[index].name
        if trial.obstacle:
            return f"{result.id}: untested ({result.outcome}: {result.message[:100]})"
        return f"{result.id}: {result.outcome} in {runs_of(result)}"


def runs_of(result: CellResult) -> str:
    return f"{result.counts[result.outcome]} of {counted(result.runs, 'run')}"


def _has_enough_backtraces(tally: Tally) -> bool:
    enough = 1 if tally.outcome is Outcome.TIMEOUT else _UNWOUND
    return len(tally.failing) == 1 and tally.rate.failures >= enough
