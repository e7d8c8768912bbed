"""The user's command as a cell, and its variants. All of this is pure."""

import re
from collections.abc import Collection
from pathlib import Path

from msgspec.structs import replace

from crashmatrix.model.cells import Cell, CellOptions, Choice
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.in_place import HookLog, HookPlan, InPlace
from crashmatrix.model.jobs import Process
from crashmatrix.model.repro import Case, Repro
from crashmatrix.model.results import CellResult
from crashmatrix.model.text import is_utf8
from crashmatrix.model.user_environment import PrivateEnvironment

# No experiment takes these away, and no repro has them: they lead to this user's session.
SESSION_VARIABLES = (
    *("PATH", "HOME", "DISPLAY", "XAUTHORITY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR"),
    "DBUS_SESSION_BUS_ADDRESS",
)
_WINDOW_LIBRARY = re.compile(r"lib(Qt\dGui|tk|tcl\d+tk|gtk|SDL|glfw|wx)")


def cell_of(process: Process, options: CellOptions, library_folders: tuple[str, ...] = ()) -> Cell:
    """Return the cell that starts a Python process again, just as it was started."""
    in_place = InPlace(
        folder=process.folder,
        input_file=process.input_file,
        plan=HookPlan(library_folders=library_folders),
    )
    env = {name: value for name, value in process.env.items() if is_utf8(name + value)}
    case = Case(name="command", run=process.arguments, env=env, in_place=in_place)
    repro = Repro(name="why", path=Path(process.folder), cases=(case,), files={})
    python = process.executable
    choice = Choice(request=EnvRequest(python=python), provider="path", release=python)
    return Cell(repro=repro, case=case, choice=choice, options=options)


def has_windows(cell: Cell, environment: PrivateEnvironment) -> bool:
    """Tell whether the program had an X display, and had loaded a library that opens windows."""
    names = [library.name for library in environment.loaded]
    return bool(cell.env.get("DISPLAY")) and any(map(_WINDOW_LIBRARY.match, names))


def in_place_of(cell: Cell) -> InPlace:
    assert cell.case.in_place
    return cell.case.in_place


def plan_of(cell: Cell) -> HookPlan:
    return in_place_of(cell).plan


def log_of(run: CellResult) -> HookLog:
    return run.hook_log or HookLog()


def with_plan(cell: Cell, plan: HookPlan) -> Cell:
    return replace(cell, case=replace(cell.case, in_place=replace(in_place_of(cell), plan=plan)))


def without_modules(cell: Cell, modules: Collection[str]) -> Cell:
    """Return the cell as if the modules were not installed. The user's own code gets stubs."""
    plan = plan_of(cell)
    hidden = tuple(sorted({*plan.missing, *modules}))
    return with_plan(cell, replace(plan, missing=hidden, stubbed=hidden))


def with_unused_module(cell: Cell, module: str) -> Cell:
    """Return the cell in which the module is loaded, and the user's own code gets a stub for it."""
    plan = plan_of(cell)
    return with_plan(cell, replace(plan, stubbed=(*plan.stubbed, module)))


def without_variables(cell: Cell, names: Collection[str]) -> Cell:
    env = {name: value for name, value in cell.case.env.items() if name not in names}
    return replace(cell, case=replace(cell.case, env=env))
