"""Everything up to the moment when a cell's program can start."""

import os
from collections.abc import Callable
from pathlib import Path

import msgspec

from crashmatrix.interpreters.contents import packages_of
from crashmatrix.interpreters.interpreter import Interpreter, interpreter_for
from crashmatrix.interpreters.native.modules import build_all
from crashmatrix.model.cells import Cell
from crashmatrix.model.environment import Environment
from crashmatrix.model.errors import Unsupported
from crashmatrix.model.jobs import Job
from crashmatrix.model.requirements import name_of
from crashmatrix.model.versions import python_matches
from crashmatrix.runtimes.protocol import Runtime
from crashmatrix.store.services import Services

# A report ends in SIGABRT, so that it shows in the wait status, and a segfault stays one.
# The leak checker cannot work in a traced process.
_SANITIZERS = {
    "ASAN_OPTIONS": "abort_on_error=1:handle_segv=0:handle_sigbus=0:handle_sigfpe=0"
    ":detect_leaks=0:allocator_may_return_null=1",
    "UBSAN_OPTIONS": "abort_on_error=1:halt_on_error=1",
}


class Prepared(msgspec.Struct, kw_only=True):
    """Filled step by step, so that a cell that stops early still says how far it came."""

    environment: Environment | None = None
    packages: dict[str, str] = {}
    package_builds: dict[str, str] = {}
    compiler: str | None = None


def prepare(
    services: Services,
    cell: Cell,
    prepared: Prepared,
    uses: Callable[[Path | None], None] = lambda entry: None,
) -> tuple[Runtime, Job]:
    """Provision and build, or raise `CellStopped`. Each step is noted in `prepared`, and `uses`
    is told of each cache entry."""
    pypi, conda = cell.packages()
    if cell.choice.version:
        _require_python(cell, cell.choice.release)
    interpreter = interpreter_for(services, cell.choice, conda)
    installation = interpreter.installation
    prepared.environment = interpreter.environment
    uses(installation.entry)
    _require_python(cell, interpreter.facts.version)
    if conda:
        everything = {name_of(name): each for name, each in installation.packages.items()}
        named = set(map(name_of, conda))
        prepared.packages = {name: each[0] for name, each in everything.items() if name in named}
        prepared.package_builds = {name: " ".join(each) for name, each in everything.items()}

    executable, copies = installation.executable, {}
    if pypi or cell.case.native:
        packages = packages_of(services, interpreter, cell)
        executable = packages.executable
        uses(packages.entry)
        prepared.packages |= packages.versions
        prepared.package_builds |= packages.builds
        contained = cell.options.wheels_only and interpreter.runtime.confined
        natives = cell.case.native
        for built in build_all(services, interpreter, packages, cell.repro, natives, contained):
            copies[built.name] = str(built.file)
            uses(built.entry)
            prepared.compiler = built.compiler

    return interpreter.runtime, Job(
        argv=(executable, *cell.options.python_args, *cell.case.run),
        env=_variables(cell, interpreter, executable),
        timeout=cell.timeout,
        files=cell.repro.files,
        executables=cell.repro.executables,
        copies=copies,
        padding=cell.options.padding,
        trace=cell.case.trace,
        child_crashes=cell.case.child_crashes,
        sysroot=installation.sysroot,
    )


def _require_python(cell: Cell, version: str) -> None:
    required = cell.case.requires_python
    if required and not python_matches(required, version):
        raise Unsupported(f"requires Python {required}")


def _variables(cell: Cell, interpreter: Interpreter, executable: str) -> dict[str, str]:
    """Built from nothing: no variable of the harness's own reaches a cell."""
    base = interpreter.runtime.env | interpreter.installation.env
    own = cell.case.env | dict(cell.options.env)
    env = base | {"PATH": f"{os.path.dirname(executable)}:{base['PATH']}", "PYTHONNOUSERSITE": "1"}
    sanitizers = {
        name: ":".join(filter(None, (options, own.get(name))))
        for name, options in _SANITIZERS.items()
    }
    return env | own | sanitizers
