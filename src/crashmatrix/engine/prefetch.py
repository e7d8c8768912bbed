"""Download interpreters ahead of their cells, so that downloads, unpacking and cells overlap."""

import threading
from collections.abc import Sequence
from contextlib import suppress

from crashmatrix.engine.execute.one_run import Detail, run_once, stopped
from crashmatrix.engine.ledger import Execution
from crashmatrix.environments.interpreter import interpreter_for
from crashmatrix.environments.providers.conda_forge import CondaForge
from crashmatrix.model.cells import Cell, Choice, target_of
from crashmatrix.model.errors import CellStopped, HarnessError
from crashmatrix.model.text import counted
from crashmatrix.model.versions import python_matches
from crashmatrix.runtimes.selection import check_runtime
from crashmatrix.store.services import Services

_AHEAD = 2
_DISK_FOR_A_RELEASE = 40_000_000
# In a smaller cache, what is fetched ahead would be evicted before its turn.
_SMALLEST_CAP = 500_000_000


class Prefetcher:
    """Runs cells, while fetching the interpreters of the next few in the background."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._lock = threading.Lock()
        self._waiting: list[Choice] = []
        # Being fetched or already fetched, and not yet used by a cell.
        self._ahead: set[Choice] = set()
        self._refused: dict[Choice, HarnessError] = {}

    def expect(self, cells: Sequence[Cell]) -> None:
        """Queue the missing interpreters of cells that are about to run in this order."""
        if self._services.settings.offline:
            return
        choices = dict.fromkeys(cell.choice for cell in cells if _takes_a_lean_python(cell))
        missing = {}
        for choice in choices:
            if (size := self._to_fetch(choice)) is not None:
                missing[choice] = size
        refused = {}
        try:
            if missing:
                what, disk = counted(len(missing), "interpreter"), _DISK_FOR_A_RELEASE
                budget = self._services.store.budget
                budget.expect(what, sum(missing.values()), len(missing) * disk)
        except HarnessError as refusal:
            refused, missing = dict.fromkeys(missing, refusal), {}
        roomy = self._services.settings.cache_max >= _SMALLEST_CAP
        with self._lock:
            self._waiting, self._ahead = list(missing) if roomy else [], set()
            self._refused = refused

    def run(self, cell: Cell, detail: Detail) -> list[Execution]:
        if (refusal := self._refused.get(cell.choice)) and _takes_a_lean_python(cell):
            return [Execution(result=stopped(cell, refusal))]
        with self._lock:
            self._ahead.discard(cell.choice)
            self._waiting = [choice for choice in self._waiting if choice != cell.choice]
            while self._waiting and len(self._ahead) < _AHEAD:
                self._ahead.add(choice := self._waiting.pop(0))
                threading.Thread(target=self._fetch, args=[choice], daemon=True).start()
        return run_once(self._services, cell, detail)

    def _to_fetch(self, choice: Choice) -> int | None:
        """Return the size of an interpreter's download, or None if there is nothing to fetch."""
        services, request = self._services, choice.request
        with suppress(CellStopped):
            size = CondaForge().bytes_to_fetch(services, choice.release, target_of(request))
            if size is not None:
                check_runtime(services, request)
            return size
        return None

    def _fetch(self, choice: Choice) -> None:
        # Its cells will tell what went wrong.
        with suppress(CellStopped, OSError), self._services.store.leases.holding():
            interpreter_for(self._services, choice)


def _takes_a_lean_python(cell: Cell) -> bool:
    """Tell whether the cell will run on a conda-forge Python with no further conda packages."""
    choice, required = cell.choice, cell.case.requires_python
    return (
        choice.provider == "conda-forge"
        and choice.outcome is None
        and not cell.packages()[1]
        and (not required or python_matches(required, choice.release))
    )
