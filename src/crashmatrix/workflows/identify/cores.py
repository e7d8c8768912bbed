"""A crash from its core file: the native stack through libdw, and Python's through pystack."""

import os
import sys
from pathlib import Path

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.classify.outcome import STACK_OVERFLOW, read_signal
from crashmatrix.environments.packages import python_with
from crashmatrix.model.errors import CellStopped, Error, Unavailable, UsageError
from crashmatrix.model.results import Frame
from crashmatrix.model.text import listed
from crashmatrix.reading.stacks import pystack
from crashmatrix.runtimes import core_file
from crashmatrix.runtimes.host import libdw_here
from crashmatrix.store.services import Services
from crashmatrix.workflows.identify.answer import ObservedCrash
from crashmatrix.workflows.identify.traces import sighting_of

_PYSTACK = "pystack>=1.5,<2"


def sighting_in_core(services: Services, path: Path) -> ObservedCrash:
    # In a process of its own, since a damaged core may crash libdw.
    report = services.run_tool(
        *(sys.executable, "-m", core_file.__name__, libdw_here(services), path.absolute()),
        env={"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
    )
    if not report.ok:
        reason = report.stderr.strip().rpartition("\n")[2] or "libdw died of it"
        refusal = UsageError if report.exit_code == core_file.REFUSED else Error
        raise refusal(f"{path} cannot be read as a core file: {reason}")
    core = msgspec.json.decode(report.stdout, type=core_file.Core)
    notes = []
    if core.is_cut_short:
        notes.append("the core file is cut short, so its stacks may be too; see `ulimit -c`")
    if core.absent:
        notes.append(
            "the stack ends where it enters a file that is not here, or has changed since: "
            f"{listed(core.absent, 4)}. Run this where it crashed"
        )
    try:
        python = _python_stack(services, path, core)
    except CellStopped as stop:
        python = ()
        notes.append(f"no Python stack: {stop}")
    outcome, message = read_signal(core.signal, core.last_words) if core.signal else (None, "")
    message = STACK_OVERFLOW if core.stack_overflow else message
    found = sighting_of(outcome, core.signal or None, message, core.frames, python)
    return replace(found, notes=tuple(notes))


def _python_stack(services: Services, path: Path, core: core_file.Core) -> tuple[Frame, ...]:
    if not core.executable:
        raise Unavailable("the interpreter that crashed is not here")
    python = python_with(services, _PYSTACK)[1]
    report = services.run_tool(
        python, "-I", "-m", "pystack", "--no-color", "core", path.absolute(), core.executable
    )
    if not report.ok:
        raise Unavailable("pystack finds no interpreter that it knows in the core")
    for thread in pystack.threads_in(report.stdout):
        if thread.id == str(core.thread) and thread.python_stack:
            return thread.python_stack
    raise Unavailable("no Python code was running in that thread")
