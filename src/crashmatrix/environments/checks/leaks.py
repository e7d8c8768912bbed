"""The leaks check: `leaks_script.py` repeats the program in one process."""

from crashmatrix.environments.checks.setup import Setup, cached_copy
from crashmatrix.environments.interpreter import Interpreter
from crashmatrix.environments.suites.cells import suite_of
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import Unsupported
from crashmatrix.model.jobs import LOGS
from crashmatrix.model.python_arguments import PythonArguments
from crashmatrix.model.repro import PYTEST
from crashmatrix.store.services import Services

# The script's most runs, of which the last are slowed by tracemalloc.
_SLOWDOWN = 30


def setup(services: Services, interpreter: Interpreter, cell: Cell) -> Setup:
    arguments = PythonArguments.of(cell.arguments)
    if cell.case.endless:
        raise Unsupported("the leaks check repeats a program, and this one is endless")
    if suite := suite_of(cell):
        if suite.command:
            raise Unsupported(
                "the leaks check repeats tests only under plain pytest; give --command pytest, "
                "or for CPython's tests use -R 3:3 and --build debug"
            )
        return Setup(slowdown=_SLOWDOWN)  # its plugin repeats each test
    if cell.case.program:
        raise Unsupported(
            "the leaks check repeats a Python program, and cannot repeat a native one"
        )
    if arguments.program[:2] == PYTEST:
        raise Unsupported(
            "pytest keeps objects of its own from each session; give the leaks check a script "
            "that calls the test, or use `crashmatrix test`"
        )
    script = cached_copy(services, "leaks_script.py")
    return Setup(
        arguments=(*arguments.flags, script, *arguments.program),
        log_env={"CRASHMATRIX_LOGS": LOGS},
        slowdown=_SLOWDOWN,
    )
