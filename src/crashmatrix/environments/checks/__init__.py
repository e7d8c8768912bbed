"""What each check does to a cell's program. `engine/classify/findings` reads what they report."""

from collections.abc import Callable

from crashmatrix.environments.checks import leaks, memory, sanitizers
from crashmatrix.environments.checks.setup import Setup, require_glibc
from crashmatrix.environments.interpreter import Interpreter
from crashmatrix.model.cells import Cell
from crashmatrix.model.vocabulary import Check, Libc
from crashmatrix.store.services import Services

_SETUPS: dict[Check, Callable[[Services, Interpreter, Cell], Setup]] = {
    Check.NONE: lambda services, interpreter, cell: Setup(),
    Check.MEMORY: memory.setup,
    Check.ADDRESS: sanitizers.address,
    Check.THREADS: sanitizers.threads,
    Check.LEAKS: leaks.setup,
}


def refuse_hopeless(cell: Cell) -> None:
    """Refuse a check that cannot work, before an interpreter is compiled for nothing."""
    if cell.check in (Check.MEMORY, Check.ADDRESS):
        require_glibc(cell.choice.request.libc or Libc.GLIBC, f"the {cell.check} check")


def setup_for(services: Services, interpreter: Interpreter, cell: Cell) -> Setup:
    """Return how the cell's check changes its job. Raise `Unsupported` if it cannot work."""
    return _SETUPS[cell.check](services, interpreter, cell)
