"""What every cell is asked about suites. Plain runs import this, so it imports little."""

from collections.abc import Container

from crashmatrix.config.selection import DEFAULT_REPROS
from crashmatrix.model.cells import Cell
from crashmatrix.model.python_arguments import PythonArguments
from crashmatrix.model.repro import PYTEST, Suite
from crashmatrix.model.requirements import local_projects
from crashmatrix.model.suite_commands import runs_cpython_tests

_ADDOPTS = "PYTEST_ADDOPTS"
# How each plugin's options begin, and the one that turns it off.
_MEASURING = {
    "pytest-cov": ("--cov", "--no-cov"),
    "pytest-benchmark": ("--benchmark", "--benchmark-disable"),
}


def suite_of(cell: Cell) -> Suite | None:
    """Return the suite that the cell runs, or None for an ordinary program.

    A repro counts as a suite if it runs pytest among a given project's tests, or CPython's tests.
    """
    has_own_tests = any(name == "test.py" or name.startswith("test/") for name in cell.repro.files)
    if not (cell.case.suite or has_own_tests) and runs_cpython_tests(("python", *cell.arguments)):
        return Suite(project="", command=("python",))
    if cell.case.suite or PythonArguments.of(cell.arguments).program[:2] != PYTEST:
        return cell.case.suite
    folder = cell.repro.path.resolve()
    for project in local_projects(cell.packages()[0]) if folder.is_dir() else ():
        if folder.is_relative_to(root := project.path.resolve()):
            inside = folder.relative_to(root)
            if not inside.is_relative_to(DEFAULT_REPROS):
                return Suite(project=str(project.path), folder="/".join(inside.parts))
    return None


def pytest_variables(cell: Cell, installed: Container[str]) -> dict[str, str]:
    """Return a suite's PYTEST_ADDOPTS: the options that find its tests, and then the user's.

    The user's value must not replace ours, or pytest would silently collect fewer tests.
    """
    if not cell.case.suite:
        return {}
    ours, given = (env.get(_ADDOPTS, "") for env in (cell.case.env, cell.env))
    parts = [*dict.fromkeys((ours, given)), *_without_measuring(cell, installed)]
    return {_ADDOPTS: " ".join(filter(None, parts))} if any(parts) else {}


def _without_measuring(cell: Cell, installed: Container[str]) -> list[str]:
    """Return the options that keep a published package's pytest from coverage and timing.

    Both are slow, and fail a suite for reasons that are not the package's, most of all on a new
    Python. The user's own arguments may ask for them.
    """
    suite, options = cell.case.suite, []
    for plugin, (prefix, switch) in _MEASURING.items():
        is_asked_for = any(argument.startswith(prefix) for argument in cell.case.run)
        if plugin in installed and not is_asked_for:
            options.append(switch)
    return options if suite and suite.published and not suite.command else []
