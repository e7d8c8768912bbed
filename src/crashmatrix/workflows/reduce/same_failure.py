"""How often to run a changed script, and for how long, to see whether it still has the failure."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from crashmatrix.engine.chance import Rate, runs_to_rule_out
from crashmatrix.engine.evidence import Evidence, Sought
from crashmatrix.engine.lab import Lab
from crashmatrix.engine.sampler import Goal, Sample, Sampler, until
from crashmatrix.investigate.minimize import Minimizer
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import HarnessError, UsageError
from crashmatrix.model.jobs import REFUSED
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.workflows.isolation import IF_IT_NEEDS_MORE

_SHORT_TIMEOUT = 1.0
_RATE_RUNS = 12
_RATE_SECONDS = 5.0
_MAX_TRIES = 100
# A changed script may kill its supervisor now and then. So many in a row is something else.
_MAX_ERRORS = 5


def first_failing(lab: Lab, cells: Sequence[Cell]) -> tuple[Cell, CellResult]:
    """Run the cells in order, and return the first with a failure that can be reduced."""
    others = []
    for cell in cells:
        with lab.progress.activity(f"running {cell.id}"):
            result = lab.sampler.measure(cell)
        if result.outcome is Outcome.ERROR:
            raise HarnessError(f"{cell.id}: {result.message}")
        if result.wrong_output and not result.closest_line:
            raise UsageError(
                f"{cell.id}: {result.message}; an empty program would fail in the same way, so "
                "make the script print the wrong value"
            )
        if _is_worth_reducing(result):
            return cell, result
        others.append(result)
    told = ""
    for other in others[:20]:
        message = f": {other.message}" if other.message else ""
        told += f"\n  {other.id}: {other.outcome}{message}"
    has_run = any(result.outcome in (Outcome.PASS, Outcome.FAIL) for result in others)
    if has_run and any(cell.options.confined for cell in cells):
        told += f"\n{IF_IT_NEEDS_MORE}"
    if any(result.outcome is Outcome.PASS for result in others):
        raise UsageError(
            "there is nothing to reduce, since no cell fails; name an environment where it does, "
            f"or give --repeat if it is flaky{told}"
        )
    raise HarnessError(f"there is nothing to reduce, since no cell ran to its end{told}")


def _is_worth_reducing(result: CellResult) -> bool:
    """Tell whether the failure is the script's own, and not an unexpected limit or a refusal."""
    if result.outcome.is_limit:
        return result.outcome in result.expected
    if not result.outcome.crashed and REFUSED in result.caveats:
        return False
    return bool(result.signature) and result.outcome is not Outcome.BUILD_ERROR


def tries_for(rate: float) -> int:
    """Return how many runs show a failure with this rate 19 times in 20."""
    if rate >= 1:
        return 1
    return min(_MAX_TRIES, max(2, runs_to_rule_out(rate, 0.05)))


class SameFailure:
    """Tests whether changed scripts fail exactly as the original did."""

    def __init__(self, sampler: Sampler, cell: Cell, original: CellResult) -> None:
        self._sampler, self._sought, self._errors = sampler, Sought(original=original), 0
        self._full_timeout = cell.timeout
        self.timeout = min(cell.timeout, max(2 * _SHORT_TIMEOUT, 5 * original.seconds))
        rate = Rate(
            original.counts[original.outcome], original.runs - original.counts[original.outcome]
        )
        if original.outcome is not Outcome.TIMEOUT:
            runs = min(_RATE_RUNS - rate.runs, int(_RATE_SECONDS / max(original.seconds, 0.01)))
            more = self._sample(_alone(cell), self.timeout, until(runs, bugs=None)).standing
            rate += Rate(more.count(Evidence.BUG), more.runs - more.count(Evidence.BUG))
        self._rate, self.tries = rate, tries_for(rate.share)
        if original.outcome is Outcome.TIMEOUT and not cell.options.timeout:
            self.timeout = _SHORT_TIMEOUT
            while self.timeout < self._full_timeout and not self.shows(cell):
                self.timeout = min(self._full_timeout, 3 * self.timeout)

    def shows(self, cell: Cell) -> bool:
        """Tell whether a candidate has the failure. Its controls run only if it does."""
        variants = (_alone(cell), cell) if cell.controls else (cell,)
        for variant in variants:
            if not self._sample(variant, self.timeout, until(self.tries)).standing.has_bug:
                return False
        return True

    def fewest(
        self, items: Sequence[str], cell_with: Callable[[tuple[str, ...]], Cell], deadline: float
    ) -> tuple[str, ...]:
        """Return the fewest items whose cell has the failure. No control is run."""

        def quick_cell(kept: tuple[str, ...]) -> Cell:
            return _alone(cell_with(kept)).with_options(timeout=self.timeout)

        search = Minimizer(
            self._sampler, self._sought, quick_cell, deadline=deadline, rate=self._rate
        )
        return search.search(items, proves=False).kept

    def confirm(self, cell: Cell) -> Sample:
        """Run a cell with its full timeout, and with more tries if the failure is flaky."""
        return self._sample(cell, self._full_timeout, until(3 * self.tries - 2))

    def _sample(self, cell: Cell, timeout: float, goal: Goal) -> Sample:
        cell = cell.with_options(repeat=1, timeout=timeout, backtrace=True)
        sample = self._sampler.further(cell, self._sought, goal)
        if not sample.standing.has_bug:  # thousands of candidates are rejected, each for good
            for rejected in (cell, *cell.controls):
                self._sampler.ledger.release(rejected)
        obstacle = sample.tally.obstacle
        # With an exit status, pytest ran, and the candidate has only lost its test.
        is_ours = obstacle and obstacle.outcome is Outcome.ERROR and obstacle.exit_code is None
        self._errors = self._errors + 1 if is_ours else 0
        if obstacle and self._errors >= _MAX_ERRORS:
            raise HarnessError(obstacle.message)
        return sample


def _alone(cell: Cell) -> Cell:
    """Return the cell without its repro's other cases, so that no control runs."""
    return replace(cell, repro=replace(cell.repro, cases=(cell.case,)))
