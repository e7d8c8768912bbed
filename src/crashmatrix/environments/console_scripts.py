"""A case that runs a command of an installed package, such as `mypy`, in place of a script."""

import os
from pathlib import Path

from msgspec.structs import replace

from crashmatrix.environments.contents import contents_of
from crashmatrix.environments.interpreter import Interpreter
from crashmatrix.environments.package_set import PackageSet
from crashmatrix.environments.packages import PYTHON_SHEBANG
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import Unsupported
from crashmatrix.model.jobs import Job
from crashmatrix.model.text import listed
from crashmatrix.model.vocabulary import Check
from crashmatrix.store.services import Services

# Enough for a first line that names a long path.
_SHEBANG_BYTES = 8192


def script_folders(cell: Cell, interpreter: Interpreter, packages: PackageSet) -> list[Path]:
    """Return the folders with the scripts of the cell's PyPI packages, then of its conda ones."""
    conda_prefix = interpreter.installation.entry if cell.packages()[1] else None
    return [prefix / "bin" for prefix in (packages.entry, conda_prefix) if prefix]


def with_console_script(services: Services, job: Job, cell: Cell, folders: list[Path]) -> Job:
    """Put the path of the case's console script in place of its name in the job's arguments."""
    name, arguments = cell.case.console_script or "", cell.case.run
    script = next((folder / name for folder in folders if os.path.isfile(folder / name)), None)
    if script is None:
        known = listed(sorted(contents_of(services, cell).scripts))
        remedy = f"they have {known}" if known else "add its package to `dependencies` or `conda`"
        raise Unsupported(f"the cell's packages have no console script {name!r}; {remedy}")
    with script.open("rb") as file:
        is_python = PYTHON_SHEBANG.match(file.read(_SHEBANG_BYTES))
    if is_python:
        python = job.argv[: -len(arguments) - 1]
        return replace(job, argv=(*python, str(script), *arguments))
    if cell.options.python_args:
        raise Unsupported(f"--python-arg is for `python`, and {name} is no Python script")
    if cell.check is Check.LEAKS:
        raise Unsupported(f"the leaks check repeats a Python program, and {name} is none")
    return replace(job, argv=(str(script), *arguments), is_own_program=True)
