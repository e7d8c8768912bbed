"""Cells that differ from another in one setting. All of this is pure."""

import re
from itertools import groupby

from msgspec.structs import replace

from crashmatrix.model.cells import Cell, Choice, target_of
from crashmatrix.model.python_arguments import PythonArguments
from crashmatrix.model.vocabulary import Build, Check
from crashmatrix.workflows.triage.environments import release_of

ALLOCATOR = "PYTHONMALLOC"
NO_GIL = ("PYTHON_GIL", "0")
# Scratch paths that fall in different size classes, and flags that mean nothing to a repro.
_LAYOUTS = (
    (16, ()),
    (0, ("-B",)),
    (48, ("-u",)),
    (100, ()),
    (8, ("-X", "layout")),
    (32, ()),
    (0, ("-X", "faulthandler")),
    (64, ("-B",)),
    (24, ("-X", "utf8")),
    (80, ()),
    (150, ("-W", "ignore::FutureWarning")),
)


def ignores_variables(cell: Cell) -> bool:
    return PythonArguments.of(cell.arguments).ignore_variables


def has_a_watched_heap(cell: Cell) -> bool:
    """Then neither the allocator nor the heap's layout is the cell's to choose."""
    return cell.check in (Check.MEMORY, Check.ADDRESS)


def under_valgrind(cell: Cell) -> Cell:
    env = tuple(pair for pair in cell.options.env if pair[0] != ALLOCATOR)
    return cell.with_options(check=Check.MEMORY, env=env)


def allocator_of(cell: Cell) -> str:
    env = cell.env
    flags = " ".join(PythonArguments.of(cell.arguments).flags)
    dev_mode = env.get("PYTHONDEVMODE") or re.search(r"-X ?dev\b", flags)
    return env.get(ALLOCATOR) or ("debug" if dev_mode else "default")


def other_allocators(cell: Cell) -> list[str]:
    """A debug build's default is `debug`, and a free-threaded one cannot use `malloc`."""
    target = target_of(cell.choice.request)
    usable = {
        "default": True,
        "debug": target.build is not Build.DEBUG,
        "malloc": not target.free_threaded,
    }
    return [name for name in usable if usable[name] and name != allocator_of(cell)]


def with_allocator(cell: Cell, name: str) -> Cell:
    env = tuple(pair for pair in cell.options.env if pair[0] != ALLOCATOR)
    bare = cell.with_options(env=env)
    return bare if allocator_of(bare) == name else cell.with_options(env=(*env, (ALLOCATOR, name)))


def hooked(cell: Cell) -> Cell | None:
    """With the allocator's debug hooks, unless it has them or cannot be given them."""
    moot = ignores_variables(cell) or has_a_watched_heap(cell) or allocator_of(cell) == "debug"
    return None if moot else with_allocator(cell, "debug")


def with_gil_kept_off(cell: Cell) -> Cell:
    if ignores_variables(cell):
        return cell.with_options(python_args=("-Xgil=0", *cell.options.python_args))
    return cell.with_options(env=tuple((dict(cell.options.env) | dict([NO_GIL])).items()))


def on(cell: Cell, choice: Choice) -> Cell:
    """The cell on another interpreter. One with the GIL does not start if it is to be kept off."""
    if not release_of(choice).free_threaded:
        env = tuple(pair for pair in cell.options.env if pair != NO_GIL)
        python_args = tuple(each for each in cell.options.python_args if each != "-Xgil=0")
        cell = cell.with_options(env=env, python_args=python_args)
    return replace(cell, choice=choice)


def layouts_of(cell: Cell) -> list[Cell]:
    """The cell itself first."""
    given = cell.options
    varied = (
        replace(given, padding=padding, python_args=(*flags, *given.python_args))
        for padding, flags in (() if has_a_watched_heap(cell) else _LAYOUTS)
    )
    return [replace(cell, options=options) for options in dict.fromkeys((given, *varied))]


def ends_of(choices: list[Choice]) -> list[Choice]:
    """The last and the first release of each series, newest first."""
    groups = [list(each) for _, each in groupby(choices, lambda choice: release_of(choice).series)]
    return list(dict.fromkeys(end for each in reversed(groups) for end in (each[-1], each[0])))


def is_gil_kept_off(cell: Cell) -> bool:
    return NO_GIL in cell.options.env or "-Xgil=0" in cell.options.python_args
