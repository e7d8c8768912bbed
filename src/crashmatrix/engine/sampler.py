"""The one place where a cell is repeated. Every command gets its runs from here."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.evidence import ANY_CRASH, Evidence, Sought, evidence, expected_failures
from crashmatrix.engine.execute.one_run import Detail, stopped
from crashmatrix.engine.execute.prepare import Prepared
from crashmatrix.engine.judge import judge
from crashmatrix.engine.supply import Supply
from crashmatrix.engine.tally import Standing, Tally
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import Unsupported, stop_for
from crashmatrix.model.progress import Progress
from crashmatrix.model.results import CellResult
from crashmatrix.model.text import counted
from crashmatrix.model.vocabulary import Disturbance, Outcome
from crashmatrix.store.once import Once
from crashmatrix.store.services import Services
from crashmatrix.store.threads import in_threads

# Of a cell's crashes, so many are unwound, to see whether the signature drifts.
_UNWOUND = 5

Execute = Callable[[Cell, Detail], CellResult]
# Whether a cell has had the runs that it needs.
Goal = Callable[[Standing], bool]


def until(runs: int, *, bugs: int | None = 1) -> Goal:
    """So many runs in all, or so many that are the bug. A few hangs are always enough."""

    def is_met(standing: Standing) -> bool:
        settled = standing.few_runs and standing.rate.failures >= standing.few_runs
        found = bugs is not None and standing.count(Evidence.BUG) >= bugs
        return bool(standing.is_stuck or standing.runs >= runs or found or settled)

    return is_met


class Sample(msgspec.Struct, frozen=True, dict=True):
    """A cell's runs so far, seen with one bug in mind."""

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
        """Only of a sample that `was_tried`. A flaky one's command repeats it as often."""
        result = judge(self.tally, self.cell.case.expect, self.sought)
        if not result.flaky:
            return result
        python = result.rerun_arguments.python if result.rerun_arguments else ()
        rerun = self.cell.with_options(repeat=result.runs).rerun(None, result.packages)
        return result.with_rerun(replace(rerun, python=python))

    @property
    def signatures(self) -> list[str]:
        """Of the runs that are evidence: the result's first."""
        runs = (self.result, *(group.first for group in self.tally.groups))
        telling = (run for run in runs if evidence(run, self.sought) is not Evidence.NONE)
        return list(dict.fromkeys(run.signature for run in telling if run.signature))

    @property
    def hindrance(self) -> str:
        """What kept it from being evidence, or from being more."""
        firsts = (group.first for group in self.tally.groups)
        unloaded = (run for run in firsts if evidence(run, self.sought) is Evidence.NONE)
        run = self.tally.obstacle or next(unloaded, self.result)
        return f"{run.outcome}: {run.message}"

    def __str__(self) -> str:
        """Such as "segfault in 3 of 10 runs"."""
        if self.result.outcome.skipped or not self.standing.runs:
            return self.hindrance
        kind, outcome = evidence(self.result, self.sought), self.result.outcome
        # Leaving out the runs with another exception would make them read as passes.
        is_bug = kind is Evidence.BUG
        count = self.standing.counts[kind, outcome] if is_bug else self.tally.counts[outcome]
        return f"{outcome} in {count} of {counted(self.result.runs, 'run')}"


class Sampler:
    """Safe to share between threads. Each cell is gated by its controls, which run once."""

    def __init__(
        self,
        execute: Execute,
        progress: Progress,
        jobs: int = 1,
        expect: Callable[[Sequence[Cell]], None] = lambda cells: None,
    ) -> None:
        """`expect` is told of the cells that are about to run."""
        self._execute, self._progress, self._jobs, self._expect = execute, progress, jobs, expect
        self._lock = threading.Lock()
        self._kept: dict[Hashable, tuple[Cell, Tally]] = {}
        self._controls = Once()
        self._reported: set[Hashable] = set()

    def measure(self, cell: Cell) -> CellResult:
        """Run the cell afresh, as often as it asks for, and keep nothing."""
        if cell.case.control:
            key = _control_key(cell)
            with self._lock:
                first_time = key not in self._reported
                self._reported.add(key)
            if first_time:
                return self._control(cell)
        return self._repeated(cell)

    def measure_all(self, cells: Sequence[Cell]) -> Iterator[CellResult]:
        """Results in the order in which they end."""
        self._progress.expect(len(cells))
        self._expect(ordered := interleaved(cells, max(4, 2 * self._jobs)))
        for result in in_threads(self.measure, ordered, self._jobs):
            yield result
            self._progress.step(f"{result.id}: {result.outcome}")

    def afresh(self, cell: Cell, sought: Sought, goal: Goal) -> Sample:
        """Run the cell until the goal is met, and keep nothing."""
        sample = Sample(cell, Tally(), sought)
        while not _is_over(sample, goal):
            sample = Sample(cell, sample.tally.adding(self._run(sample), cell.case), sought)
        return sample

    def sample(self, cell: Cell, sought: Sought) -> Sample:
        """What `extend` has found for the cell, whatever was sought at the time."""
        return Sample(cell, self._kept.get(_key(cell), (cell, Tally()))[1], sought)

    @property
    def cells(self) -> list[Cell]:
        """All that `extend` has run."""
        return [cell for cell, _ in list(self._kept.values())]

    def extend(
        self,
        goals: Sequence[tuple[Cell, Goal]],
        sought: Sought,
        deadline: float | None = None,
        at_its_turn: Callable[[Cell], Cell | None] = lambda cell: cell,
    ) -> bool:
        """Add runs to each cell's tally until its goal is met. False if the deadline came first.

        No download or hang is waited for beyond the deadline, a `time.monotonic()`. `at_its_turn`
        may give a cell another timeout, or None to leave it out.
        """
        over = threading.Event()

        def work(pair: tuple[Cell, Goal]) -> Sample | None:
            if (cell := at_its_turn(pair[0])) is None:
                return None
            while not (_is_over(sample := self.sample(cell, sought), pair[1]) or over.is_set()):
                run = self._run(sample)
                with self._lock:
                    tally = self.sample(cell, sought).tally.adding(run, cell.case)
                    self._kept[_key(cell)] = cell, tally
            return sample

        wanted = [each for each in goals if not _is_over(self.sample(each[0], sought), each[1])]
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
            over.set()
        return not left

    def _run(self, sample: Sample) -> CellResult:
        cell, sought, counts = sample.cell, sample.sought, sample.tally.counts
        for control in cell.controls:
            if (result := self._control(control)).outcome is not Outcome.PASS:
                return _gated(cell, result)
        disturbances = {group.first.disturbed_by for group in sample.tally.groups}
        has_hung = Outcome.TIMEOUT in counts or Disturbance.STALL in disturbances
        # Once a hang has been placed, the caller repeats it where that matters.
        seeks_known_hang = sought.stack and all(
            e.outcome == (Outcome.TIMEOUT,) for e in sought.symptoms
        )
        detail = Detail(
            doubts_hang=not (has_hung or seeks_known_hang),
            untraced=Disturbance.TRACING in disturbances,
        )
        if not cell.options.backtrace:
            return self._execute(cell, detail)
        crashes = sum(count for outcome, count in counts.items() if outcome.is_fatal)
        wanted = (sought.original.outcome,) if sought.original else ANY_CRASH.outcome
        unseen = [each for each in wanted if each.is_fatal and each not in counts]
        if sought.stack and not sought.original:
            # A hang's Python stack takes a whole further timeout, so one is enough.
            unseen = [each for each in unseen if each is not Outcome.TIMEOUT]
        unwind = crashes < _UNWOUND or sought.needs_frames
        return self._execute(cell, replace(detail, unwind=unwind, explain=unseen))

    def _control(self, cell: Cell) -> CellResult:
        return self._controls(_control_key(cell), lambda: self._repeated(cell))

    def _repeated(self, cell: Cell) -> CellResult:
        def is_met(standing: Standing) -> bool:
            return sum(standing.counts.values()) >= cell.repeat

        sample = self.afresh(cell, Sought(symptoms=expected_failures(cell)), is_met)
        return judge(sample.tally, cell.case.expect)


def interleaved(cells: Sequence[Cell], batch_size: int) -> list[Cell]:
    """Controls first and environments in turn, so that workers seldom wait for the same thing.
    Each batch of environments is finished before the next, so that the cache can let it go."""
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


def _key(cell: Cell) -> Hashable:
    return cell.id, cell.choice.provider, cell.choice.release


def _control_key(cell: Cell) -> Hashable:
    options = replace(cell.options, timeout=None)
    return cell.repro, cell.case.name, cell.choice, cell.versions, options


def _gated(cell: Cell, control: CellResult) -> CellResult:
    if control.outcome.skipped:
        stop = stop_for(control.outcome, control.message)
    else:
        detail = f": {control.message}" if control.message else ""
        stop = Unsupported(f"its control {control.case} ends in {control.outcome}{detail}")
    return stopped(cell, stop, Prepared(environment=control.environment, packages=control.packages))


def open_sampler(services: Services, jobs: int = 1) -> Sampler:
    """One that runs real cells."""
    supply = Supply(services)
    return Sampler(supply.run, services.progress, jobs, supply.expect)
