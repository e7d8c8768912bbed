"""Proving that a crash of the user's command stays away when one thing is changed."""

import os
from collections.abc import Callable, Sequence
from enum import Enum, auto

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.chance import Rate
from crashmatrix.engine.classify.outcome import is_corruption
from crashmatrix.engine.evidence import Sought
from crashmatrix.engine.sampler import Sample, Sampler, until
from crashmatrix.investigate.command.cells import log_of, plan_of, with_plan
from crashmatrix.investigate.conditions import DEBUG_HOOKS
from crashmatrix.investigate.minimize import (
    Item,
    Minimizer,
    Minimum,
    runs_to_find,
    runs_to_prove,
)
from crashmatrix.model.cells import Cell
from crashmatrix.model.results import CellResult, Frame
from crashmatrix.model.vocabulary import Outcome

_BUGS, _MAX_RUNS = 3, 100
# A run that ends within this share of the time limit is no hang that has merely got lucky.
_QUICK = 1 / 3


class Necessity(Enum):
    NEEDED = auto()
    # The smallest program needs it. The whole command, or another heap layout, does not.
    PARTLY_NEEDED = auto()
    UNPROVED = auto()


class Trials(msgspec.Struct, frozen=True, kw_only=True):
    """Runs variants of a command in search of its crash, until a deadline."""

    sampler: Sampler
    original: CellResult
    # How often the unchanged command has the crash.
    rate: Rate
    # The line that a run must get past to count, unless it passes as a whole.
    line: Frame | None
    # Whether a crash elsewhere is another one. Damaged memory or a race may show anywhere.
    is_tied_to_the_line: bool = False
    # A `time.monotonic()`.
    deadline: float

    @property
    def sought(self) -> Sought:
        line = self.line if self.is_tied_to_the_line else None
        return Sought(original=self.original, own_line=line, rejects_environment_errors=True)

    def measure(self, cells: Sequence[Cell], runs: int, bugs: int = 1) -> list[Sample]:
        goals = [(cell, until(runs, bugs=bugs)) for cell in cells]
        self.sampler.extend(goals, self.sought, self.deadline)
        return [self.sampler.sample(cell, self.sought) for cell in cells]

    def has_crash(self, cell: Cell) -> bool:
        return self.measure([cell], runs_to_find(self.rate))[0].standing.has_bug

    def minimize(
        self,
        items: Sequence[Item],
        cell_with: Callable[[tuple[Item, ...]], Cell],
        *,
        needs_many: bool = False,
    ) -> Minimum[Item]:
        """Find the fewest items with the crash. The cell with all of them is known to have it."""
        minimizer = Minimizer(
            self.sampler,
            self.sought,
            cell_with,
            deadline=self.deadline,
            rate=self.rate,
            needs_many=needs_many,
        )
        return minimizer.search(items, proves=False)

    def prove(
        self, failing: Cell, changed: Cell, whole: Cell, *, needs_the_line: bool = False
    ) -> tuple[Necessity, int]:
        """Tell whether a change takes the crash away, and in how many runs it did.

        Args:
            failing: The smallest variant of the command that has the crash.
            changed: That variant with the change.
            whole: The command itself with the change.
            needs_the_line: Whether the change may keep the program from coming to the crash's
                line, so that a pass by itself proves nothing.
        """
        (first,) = self.measure([changed], 1)
        if not (self._has_survived(first) and self._came_far_enough(first, needs_the_line)):
            return Necessity.UNPROVED, 0
        (crashing,) = self.measure([failing], _MAX_RUNS, _BUGS)
        rate = self.rate + crashing.standing.rate
        others = [whole]
        if is_corruption(self.original.outcome, self.original.message):
            # Any change moves the heap, and may hide a bad access that this allocator shows.
            others += filter(None, [DEBUG_HOOKS.switched(changed, on=True)])
        goals = [(changed, until(runs_to_prove(rate)))]
        goals += [(cell, until(runs_to_find(rate))) for cell in others if cell != changed]
        is_finished = self.sampler.extend(goals, self.sought, self.deadline)
        clean, *elsewhere = (self.sampler.sample(cell, self.sought) for cell, _ in goals)
        has_enough = clean.standing.runs >= runs_to_prove(rate) and crashing.standing.has_bug
        if not (is_finished and has_enough and self._has_survived(clean)):
            return Necessity.UNPROVED, 0
        if any(sample.standing.has_bug or sample.standing.outcome.crashed for sample in elsewhere):
            return Necessity.PARTLY_NEEDED, clean.standing.runs
        return Necessity.NEEDED, clean.standing.runs

    def _has_survived(self, sample: Sample) -> bool:
        """Tell whether the program was loaded, and none of its runs crashed or hung."""
        is_fatal = any(outcome.is_fatal for outcome in sample.tally.counts)
        return bool(sample.standing.runs) and not is_fatal

    def _came_far_enough(self, sample: Sample, needs_the_line: bool) -> bool:
        run, log = sample.result, log_of(sample.result)
        is_quick = run.seconds < _QUICK * sample.cell.timeout
        if self.original.outcome is Outcome.TIMEOUT and not is_quick:
            return False
        # A program that was still running at the time limit has the outcome `pass` too.
        has_passed = run.outcome is Outcome.PASS and run.seconds < sample.cell.timeout
        if test := log_of(self.original).running_test:
            has_passed = test in log.passed_tests
        elif plan_of(sample.cell).tests == ():
            has_passed = True  # pytest fails for lack of a test, and has come to its exit
        if has_passed and not needs_the_line:
            return True
        if not (self.line and self.line.line) or (needs_the_line and not has_passed):
            return False
        line = os.path.basename(self.line.file or ""), self.line.function or "", self.line.line
        cell = with_plan(sample.cell, replace(plan_of(sample.cell), watched_line=line))
        (watched,) = self.measure([cell], 1)
        return self._has_survived(watched) and log_of(watched.result).passed_the_line
