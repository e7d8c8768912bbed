"""Running many cells at once."""

from collections import Counter
from collections.abc import Iterator, Sequence

from crashmatrix.engine.execute.runner import Runner
from crashmatrix.engine.threads import in_threads
from crashmatrix.model.cells import Cell
from crashmatrix.model.results import CellResult


def run_cells(runner: Runner, cells: Sequence[Cell], jobs: int) -> Iterator[CellResult]:
    """Results in the order in which they end."""
    progress = runner.services.progress
    progress.expect(len(cells))
    for result in in_threads(runner.run, interleaved(cells), jobs):
        yield result
        progress.step(f"{result.id}: {result.outcome}")


def interleaved(cells: Sequence[Cell]) -> list[Cell]:
    """Controls first and environments in turn, so that workers seldom wait for the same thing."""
    seen: Counter[object] = Counter()
    ranked: list[tuple[int, int, Cell]] = []
    for cell in sorted(cells, key=lambda cell: not cell.case.control):
        ranked.append((seen[cell.choice], len(ranked), cell))
        seen[cell.choice] += 1
    return [cell for _, _, cell in sorted(ranked)]
