"""Running many cells at once."""

import queue
import threading
from collections import Counter
from collections.abc import Iterator, Sequence

from crashmatrix.execute.runner import Runner
from crashmatrix.plan.cells import Cell
from crashmatrix.results import CellResult


def run_cells(runner: Runner, cells: Sequence[Cell], jobs: int) -> Iterator[CellResult]:
    """Results in the order in which they end."""
    waiting: queue.SimpleQueue[Cell] = queue.SimpleQueue()
    for cell in interleaved(cells):
        waiting.put(cell)
    finished: queue.SimpleQueue[CellResult | BaseException] = queue.SimpleQueue()
    stopped = threading.Event()

    def work() -> None:
        try:
            while not stopped.is_set():
                finished.put(runner.run(waiting.get_nowait()))
        except queue.Empty:
            pass
        except BaseException as error:
            finished.put(error)

    progress = runner.workspace.progress
    progress.expect(len(cells))
    # Daemons, unlike an executor's threads: Ctrl-C must not wait for a download.
    for _ in range(min(jobs, len(cells))):
        threading.Thread(target=work, daemon=True).start()
    try:
        for _ in cells:
            result = finished.get()
            if isinstance(result, BaseException):
                raise result
            yield result
            progress.step(f"{result.id}: {result.outcome}")
    finally:
        stopped.set()


def interleaved(cells: Sequence[Cell]) -> list[Cell]:
    """Controls first and environments in turn, so that workers seldom wait for the same thing."""
    seen: Counter[object] = Counter()
    ranked: list[tuple[int, int, Cell]] = []
    for cell in sorted(cells, key=lambda cell: not cell.case.control):
        ranked.append((seen[cell.choice], len(ranked), cell))
        seen[cell.choice] += 1
    return [cell for _, _, cell in sorted(ranked)]
