"""Choosing how a suite starts: in its project, among CPython's tests, or as a mere import."""

from collections.abc import Callable
from pathlib import Path

from crashmatrix.environments.interpreter import Interpreter
from crashmatrix.environments.projects.wheels import Wheel
from crashmatrix.environments.suites.cpython import with_cpython_tests
from crashmatrix.environments.suites.setup import in_project, with_runner
from crashmatrix.environments.suites.shell_variables import withheld_caveats
from crashmatrix.environments.suites.without_tests import importing
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import Unsupported
from crashmatrix.model.jobs import Job
from crashmatrix.model.python_arguments import PythonArguments
from crashmatrix.model.repro import Suite
from crashmatrix.model.requirements import LocalProject
from crashmatrix.store.services import Services


def suite_job(
    services: Services,
    interpreter: Interpreter,
    cell: Cell,
    job: Job,
    suite: Suite,
    wheels: dict[LocalProject, Wheel],
    site: Path | None,
    uses: Callable[[Path | None], None],
    *,
    logged: bool,
) -> tuple[Job, tuple[str, ...]]:
    """Turn a cell's plain job into one that runs its suite. Return that job and its caveats."""
    if not suite.has_tests:
        job, caveat = importing(job, next(iter(wheels.values())).path)
        return job, (caveat,)
    is_own_command = suite.command and suite.project
    if PythonArguments.of(cell.arguments).ignore_variables and not is_own_command:
        raise Unsupported("a project's tests need PYTHONPATH, which -E and -I ignore; drop them")
    caveats: tuple[str, ...] = ()
    if suite.project:
        # A stranger's tests must not get the user to pass on a secret.
        if not (suite.published or cell.case.origin):
            caveats = withheld_caveats(services, suite, cell.env)
        job = in_project(services, interpreter, job, suite, wheels, site, logged=logged)
    else:
        job, caveats = with_cpython_tests(services, interpreter, job, uses)
    return with_runner(services, interpreter, cell, job, suite, logged=logged), caveats
