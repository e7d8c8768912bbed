"""The one place where a cell is repeated. Every command gets its runs from here."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.evidence import (
    ANY_CRASH,
    Evidence,
    Sought,
    evidence,
    expected_failures,
    why_no_evidence,
)
from crashmatrix.engine.excuses import examine
from crashmatrix.engine.execute.one_run import Detail, stopped
from crashmatrix.engine.execute.prepare import Prepared
from crashmatrix.engine.judge import judge
from crashmatrix.engine.ledger import Execution, Ledger, key_of
from crashmatrix.engine.prefetch import Prefetcher
from crashmatrix.engine.tally import Standing, Tally
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import Unsupported, stop_for
from crashmatrix.model.progress import Progress
from crashmatrix.model.results import CellResult
from crashmatrix.model.text import counted
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.store.services import Services
from crashmatrix.store.threads import in_threads

# Of a cell's crashes, so many are unwound, to see whether the signature drifts.
_UNWOUND = 5

# Runs a cell once. That run comes first, and then any others that it took, as for a stack.
Execute = Callable[[Cell, Detail], Sequence[Execution]]
# Whether a cell has had the runs that it needs.
Goal = Callable[[Standing], bool]


def until(runs: int, *, bugs: int | None = 1) -> Goal:
    """Return a goal that is met after `runs` runs, `bugs` runs with the bug, or a few hangs."""

    def is_met(standing: Standing) -> bool:
        settled = standing.few_runs and standing.rate.failures >= standing.few_runs
        found = bugs is not None and standing.count(Evidence.BUG) >= bugs
        return bool(standing.is_stuck or standing.runs >= runs or found or settled)

    return is_met


class Sample(msgspec.Struct, frozen=True, dict=True):
    """A cell's runs so far, judged against the bug that is sought."""

    cell: Cell
    tally: Tally
    sought: Sought

    @cached_property
    def standing(self) -> Standing:
        return Standing.of(self.tally, self.sought)

    @property
    def was_tried(self) -> bool:
        return bool(self.tally.groups or self.tally.obstacle)

    @cached_property
    def result(self) -> CellResult:
        """Combine the runs into one result.

        The sample must have been tried. If the result is flaky, its rerun command repeats the cell
        as often as this sample did.
        """
        result = judge(self.tally, self.cell.case.expect, self.sought, self.cell.secrets)
        if not result.flaky:
            return result
        python = result.rerun_arguments.python if result.rerun_arguments else ()
        rerun = self.cell.with_options(repeat=result.runs).rerun(None, result.packages)
        return result.with_rerun(replace(rerun, python=python))

    @property
    def signatures(self) -> list[str]:
        """List the signatures of the runs that count as evidence, the result's own first."""
        runs = (self.result, *(group.first for group in self.tally.groups))
        informative = (run for run in runs if evidence(run, self.sought) is not Evidence.NONE)
        return list(dict.fromkeys(run.signature for run in informative if run.signature))

    @property
    def hindrance(self) -> str:
        """Say why the cell gave no evidence, or could not run again."""
        firsts = (group.first for group in self.tally.groups)
        unloaded = (run for run in firsts if evidence(run, self.sought) is Evidence.NONE)
        run = self.tally.obstacle or next(unloaded, self.result)
        return why_no_evidence(run)

    def __str__(self) -> str:
        """Summarize the runs, as in "segfault in 3 of 10 runs"."""
        if self.result.outcome.skipped or not self.standing.runs:
            return self.hindrance
        kind, outcome = evidence(self.result, self.sought), self.result.outcome
        # Leaving out the runs with another exception would make them read as passes.
        is_bug = kind is Evidence.BUG
        count = self.standing.counts[kind, outcome] if is_bug else self.tally.counts[outcome]
        return f"{outcome} in {count} of {counted(self.result.runs, 'run')}"


class DeadlinePassed(Exception):
    """Time ran out before the cells had enough runs."""


class Sampler:
    """Runs cells until the ledger holds enough of their runs. Safe to share between threads."""

    def __init__(
        self,
        execute: Execute,
        progress: Progress,
        jobs: int = 1,
        expect: Callable[[Sequence[Cell]], None] = lambda cells: None,
    ) -> None:
        """Create a sampler. `expect` is called with the cells that are about to run."""
        self._execute, self._progress, self._jobs, self._expect = execute, progress, jobs, expect
        self.ledger = Ledger()
        self._control_locks: dict[Hashable, threading.Lock] = {}

    def sample(self, cell: Cell, sought: Sought) -> Sample:
        """Return the cell's runs so far, whatever was sought when they were made."""
        return Sample(cell, self.ledger.tally(cell), sought)

    @property
    def cells(self) -> list[Cell]:
        """List the cells that have run, except controls."""
        return [cell for cell in self.ledger.cells if not cell.case.control]

    def measure(self, cell: Cell) -> CellResult:
        """Bring the cell up to the number of runs that it asks for, and judge them all."""

        def has_enough(standing: Standing) -> bool:
            return sum(standing.counts.values()) >= cell.repeat

        # Many cells ask for the same control at once, and it should run only for the first.
        lock: AbstractContextManager[object] = nullcontext()
        if cell.case.control:
            lock = self._control_locks.setdefault(key_of(cell), threading.Lock())
        with lock:
            sample = self._reach(cell, Sought(symptoms=expected_failures(cell)), has_enough)
        return judge(sample.tally, cell.case.expect, secrets=cell.secrets)

    def measure_all(self, cells: Sequence[Cell], *, release: bool = False) -> Iterator[CellResult]:
        """Yield each cell's result as it ends. `release` then frees its runs, to save memory."""

        def work(cell: Cell) -> CellResult:
            result = self.measure(cell)
            if release and not cell.case.control:
                self.ledger.release(cell)
            return result

        self._progress.expect(len(cells))
        self._expect(ordered := interleaved(cells, max(4, 2 * self._jobs)))
        for result in in_threads(work, ordered, self._jobs):
            yield result
            self._progress.step(f"{result.id}: {result.outcome}")

    def further(self, cell: Cell, sought: Sought, goal: Goal) -> Sample:
        """Add runs until the new ones alone meet the goal, and return those."""
        return self._reach(cell, sought, goal, since=self.ledger.tally(cell))

    def extend(
        self,
        goals: Sequence[tuple[Cell, Goal]],
        sought: Sought,
        deadline: float | None = None,
        before_run: Callable[[Cell], Cell | None] = lambda cell: cell,
    ) -> bool:
        """Run each cell until its goal is met. Return False if the deadline came first.

        No download or hang is waited for beyond the deadline, a `time.monotonic()`. `before_run`
        may give a cell another timeout, or None to leave it out.
        """
        out_of_time = threading.Event()

        def work(pair: tuple[Cell, Goal]) -> Sample | None:
            cell, goal = pair
            if (timed := before_run(cell)) is None:
                return None
            return self._reach(
                cell, sought, lambda standing: out_of_time.is_set() or goal(standing), timed=timed
            )

        wanted = []
        for cell, goal in goals:
            if not _is_over(self.sample(cell, sought), goal):
                wanted.append((cell, goal))
        self._progress.expect(left := len(wanted))
        self._expect([cell for cell, _ in wanted])
        try:
            for sample in in_threads(work, wanted, self._jobs, deadline):
                left -= 1
                if sample:
                    self._progress.step(f"{sample.cell.id}: {str(sample)[:120]}")
                else:
                    self._progress.expect(-1)
        finally:
            out_of_time.set()
        return not left

    def measure_in_time(
        self, cells: Sequence[Cell], goal: Goal, sought: Sought, deadline: float | None
    ) -> list[Sample]:
        """Run each cell until the goal is met and return the samples, or raise `DeadlinePassed`."""
        if not self.extend([(cell, goal) for cell in cells], sought, deadline):
            raise DeadlinePassed
        return [self.sample(cell, sought) for cell in cells]

    def _reach(
        self,
        cell: Cell,
        sought: Sought,
        goal: Goal,
        *,
        since: Tally | None = None,
        timed: Cell | None = None,
    ) -> Sample:
        """Run the cell until the goal is met. `timed` is the same cell with another timeout."""
        while True:
            tally = self.ledger.tally(cell)
            sample = Sample(cell, tally.since(since) if since else tally, sought)
            if _is_over(sample, goal):
                return sample
            self._run_once(cell, timed or cell, _detail_for(sample, tally))

    def _run_once(self, cell: Cell, timed: Cell, detail: Detail) -> None:
        """Enter one more run in the ledger, with all the runs that explain or excuse it."""
        for control in cell.controls:
            if (result := self.measure(control)).outcome is not Outcome.PASS:
                self.ledger.enter(cell, Execution(result=_blocked_by_control(cell, result)))
                return
        made: list[tuple[Cell, Execution]] = []

        def run(variant: Cell, detail: Detail) -> Execution:
            first, *others = self._execute(variant, detail)
            for execution in (first, *others):
                made.append((cell if variant is timed else variant, execution))
            return first

        examine(timed, run(timed, detail), detail, self.ledger.tally(cell), run)
        for owner, execution in made:
            self.ledger.enter(owner, execution)


def _detail_for(sample: Sample, whole: Tally) -> Detail:
    """Decide how the next run is made, and how much to find out if it crashes or hangs."""
    cell, sought, counts = sample.cell, sample.sought, sample.tally.counts
    if not cell.options.backtrace:
        return Detail(untraced=whole.needs_untraced_runs)
    crashes = sum(count for outcome, count in counts.items() if outcome.is_fatal)
    wanted = (sought.original.outcome,) if sought.original else ANY_CRASH.outcome
    unseen = [outcome for outcome in wanted if outcome.is_fatal and outcome not in counts]
    if sought.stack and sought.is_a_hang:
        # A hang's Python stack may take a whole further timeout, so one is enough.
        unseen = [outcome for outcome in unseen if outcome is not Outcome.TIMEOUT]
    return Detail(
        unwind=crashes < _UNWOUND or sought.needs_frames,
        explain=unseen,
        untraced=whole.needs_untraced_runs,
    )


def interleaved(cells: Sequence[Cell], batch_size: int) -> list[Cell]:
    """Put controls first and alternate environments, so that workers seldom wait on each other.

    Each batch of environments is finished before the next, so that the cache can evict it.
    """
    seen: Counter[object] = Counter()
    batches: dict[object, int] = {}
    ranked: list[tuple[int, int, int, Cell]] = []
    for cell in sorted(cells, key=lambda cell: not cell.case.control):
        batch = batches.setdefault(cell.choice, len(batches) // batch_size)
        ranked.append((batch, seen[cell.choice], len(ranked), cell))
        seen[cell.choice] += 1
    return [cell for *_, cell in sorted(ranked)]


def _is_over(sample: Sample, goal: Goal) -> bool:
    return sample.standing.blocked or goal(sample.standing)


def _blocked_by_control(cell: Cell, control: CellResult) -> CellResult:
    if control.outcome.skipped:
        stop = stop_for(control.outcome, control.message)
    else:
        detail = f": {control.message}" if control.message else ""
        stop = Unsupported(f"its control {control.case} ends in {control.outcome}{detail}")
    return stopped(cell, stop, Prepared(environment=control.environment, packages=control.packages))


def open_sampler(services: Services, jobs: int = 1) -> Sampler:
    """Return a sampler that runs real cells and shows its progress."""
    prefetcher = Prefetcher(services)
    return Sampler(prefetcher.run, services.progress, jobs, prefetcher.expect)


def quiet_sampler(services: Services, jobs: int = 1) -> Sampler:
    """Return a sampler whose runs are not shown or counted among the user's cells."""
    return Sampler(Prefetcher(services).run, Progress(), jobs)
