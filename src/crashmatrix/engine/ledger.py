"""Record every execution of a program. Nothing else counts runs.

A cell's executions are kept as a `Tally`. One that says nothing about the program, such as a
timeout on a starved machine, is excused: it stays in the tally, marked with what was measured, and
is left out of the counts.
"""

import threading
from collections.abc import Hashable

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.tally import Tally
from crashmatrix.model.cells import Cell
from crashmatrix.model.results import CellResult, ExcusedRun


class Execution(msgspec.Struct, kw_only=True):
    """One run of a program, with measurements of how tracing or machine load affected it."""

    result: CellResult
    # One without a `test` excuses the whole run. An excused test has already left `result`.
    excuses: list[ExcusedRun] = []
    # How tracing may have made it fail, in words. Empty if there was no sign of that.
    tracing_effect: str = ""
    # The CPU time of the program and its children. Zero for a suite, whose limit is for each test.
    seconds_of_cpu: float = 0.0
    # After a timeout: the limit in seconds, and how much of it went on waiting for a CPU.
    time_limit: float = 0.0
    seconds_starved: float = 0.0


class Ledger:
    """The tally of every cell that has run. Safe to share between threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[Hashable, tuple[Cell, Tally]] = {}

    def tally(self, cell: Cell) -> Tally:
        entry = self._entries.get(key_of(cell))
        return entry[1] if entry else Tally()

    @property
    def cells(self) -> list[Cell]:
        with self._lock:
            return [cell for cell, _ in self._entries.values()]

    def enter(self, cell: Cell, execution: Execution) -> None:
        """Add an execution to the cell's tally."""
        key = key_of(cell)
        with self._lock:
            _, tally = self._entries.get(key, (cell, Tally()))
            for excuse in execution.excuses:
                tally = tally.excusing(excuse)
            if all(excuse.test for excuse in execution.excuses):
                tally = tally.adding(execution.result, cell.case)
            self._entries[key] = cell, tally

    def release(self, cell: Cell) -> None:
        """Free the memory of a cell whose result has been handed on and is not needed again."""
        with self._lock:
            self._entries.pop(key_of(cell), None)


def key_of(cell: Cell) -> Hashable:
    """Return a key that two cells share only if they run the same program in the same way.

    How often a cell runs, and whether its stacks are taken, are no part of that.
    """
    repro, choice = cell.repro, cell.choice
    controls = [case.key for case in repro.cases if case.control and not cell.case.control]
    return (
        (repro.name, repro.path, tuple(repro.files.items()), repro.dependencies, repro.conda),
        repro.requirement_files,
        (cell.case.key, *controls),
        (choice.request, choice.provider, choice.release),
        (cell.versions, cell.ceilings, replace(cell.options, repeat=None, backtrace=True)),
    )
