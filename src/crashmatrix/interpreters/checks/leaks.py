"""The leaks check: `leaks_script.py` repeats the program in one process."""

from crashmatrix.interpreters.checks.setup import Setup, cached_copy
from crashmatrix.interpreters.interpreter import Interpreter
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import Unsupported
from crashmatrix.model.jobs import LOGS
from crashmatrix.model.python_arguments import PythonArguments
from crashmatrix.store.services import Services

# The script's most runs, of which the last are slowed by tracemalloc.
_SLOWDOWN = 30


def setup(services: Services, interpreter: Interpreter, cell: Cell) -> Setup:
    arguments = PythonArguments.of(cell.arguments)
    if cell.case.endless:
        raise Unsupported("the leaks check repeats a program, and this one is endless")
    if arguments.program[:2] == ("-m", "pytest"):
        raise Unsupported(
            "pytest keeps objects of its own from each session; give the leaks check a script "
            "that calls the test"
        )
    script = cached_copy(services, "leaks_script.py")
    return Setup(
        arguments=(*arguments.flags, script, *arguments.program),
        log_env={"CRASHMATRIX_LOGS": LOGS},
        slowdown=_SLOWDOWN,
    )
