"""Deciding whether a changed script still fails as the original does."""

import time
from collections.abc import Iterable

from msgspec.structs import replace

from crashmatrix.engine.execute.runner import Runner
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import HarnessError, UsageError
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.store.services import Services
from crashmatrix.workflows.bisect.evidence import runs_to_rule_out

_SHORT_TIMEOUT = 1.0
_RATE_RUNS = 12
_RATE_SECONDS = 5.0
_MAX_TRIES = 100
# A changed script may kill its supervisor now and then. So many in a row is something else.
_MAX_ERRORS = 5


def first_failing(services: Services, cells: Iterable[Cell]) -> tuple[Cell, CellResult]:
    runner, others = Runner(services), []
    for cell in cells:
        with services.progress.activity(f"running {cell.id}"):
            result = runner.run(cell)
        if result.outcome is Outcome.ERROR:
            raise HarnessError(f"{cell.id}: {result.message}")
        if result.signature and result.outcome is not Outcome.BUILD_ERROR:
            return cell, result
        others.append(result)
    told = "".join(
        f"\n  {each.id}: {each.outcome}{each.message and ': '}{each.message}"
        for each in others[:20]
    )
    if any(each.outcome is Outcome.PASS for each in others):
        raise UsageError(
            "there is nothing to reduce, since no cell fails; name an environment where it does, "
            f"or give --repeat if it is flaky{told}"
        )
    raise HarnessError(f"there is nothing to reduce, since no cell ran{told}")


def is_same(original: CellResult, result: CellResult) -> bool:
    if not _ends_alike(original, result) or result.signature != original.signature:
        return False
    # A run that is merely slow looks like any busy loop, so it must be in the same function too.
    return not _is_vague_hang(original) or _innermost(result) == _innermost(original)


def tries_for(rate: float) -> int:
    """Enough runs to see, 19 times in 20, a failure that comes at this rate."""
    if rate >= 1:
        return 1
    return min(_MAX_TRIES, max(2, runs_to_rule_out(rate, 0.05)))


class SameFailure:
    def __init__(self, services: Services, cell: Cell, original: CellResult) -> None:
        self._services = services
        self._original = original
        self._errors = 0
        self._hangs = original.outcome is Outcome.TIMEOUT
        self._full_timeout = cell.options.timeout or cell.case.timeout
        self.timeout = min(self._full_timeout, max(2 * _SHORT_TIMEOUT, 5 * original.seconds))
        self.tries = tries_for(self._rate(cell))
        if self._hangs and not cell.options.timeout:
            self.timeout = _SHORT_TIMEOUT
            while self.timeout < self._full_timeout and not self.shows(cell):
                self.timeout = min(self._full_timeout, 3 * self.timeout)

    def shows(self, cell: Cell) -> bool:
        """Most candidates end in another way, which a run without backtraces tells cheaply."""
        if not (self._hangs or any(self._ends_alike(cell) for _ in range(self.tries))):
            return False
        return is_same(self._original, self._until_it_fails(cell, self.timeout, self.tries))

    def confirm(self, cell: Cell) -> CellResult:
        """With the whole timeout, and more patience for a flaky failure."""
        return self._until_it_fails(cell, self._full_timeout, 3 * self.tries - 2)

    def _until_it_fails(self, cell: Cell, timeout: float, tries: int) -> CellResult:
        for _ in range(tries):
            result = self._run(cell, timeout, backtrace=True)
            if result.outcome.skipped or is_same(self._original, result):
                break
        return result

    def _ends_alike(self, cell: Cell) -> bool:
        alone = replace(cell, repro=replace(cell.repro, cases=(cell.case,)))
        return _ends_alike(self._original, self._run(alone, self.timeout, backtrace=False))

    def _rate(self, cell: Cell) -> float:
        runs, hits = self._original.runs, self._original.counts[self._original.outcome]
        deadline = time.monotonic() + _RATE_SECONDS - self._original.seconds
        while runs < _RATE_RUNS and not self._hangs and time.monotonic() < deadline:
            runs, hits = runs + 1, hits + self._ends_alike(cell)
        return hits / runs

    def _run(self, cell: Cell, timeout: float, *, backtrace: bool) -> CellResult:
        options = replace(cell.options, repeat=1, timeout=timeout, backtrace=backtrace)
        # A runner remembers each control, and no two candidates share one.
        result = Runner(self._services).run(replace(cell, options=options))
        self._errors = self._errors + 1 if result.outcome is Outcome.ERROR else 0
        if self._errors >= _MAX_ERRORS:
            raise HarnessError(result.message)
        return result


def _ends_alike(original: CellResult, result: CellResult) -> bool:
    return (result.outcome, result.child) == (original.outcome, original.child)


def _is_vague_hang(result: CellResult) -> bool:
    return result.signature in ("timeout", "timeout: busy")


def _innermost(result: CellResult) -> list[str | None]:
    return [frame.function for frame in result.python_stack[:1]]
