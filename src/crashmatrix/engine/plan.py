"""What a command line selects: repros, environments and cases."""

import math
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec
from msgspec.structs import replace

from crashmatrix.config import tables
from crashmatrix.config.matrix import (
    MATRIX_FILE,
    Matrix,
    MatrixEntry,
    Selected,
    load_matrix,
    requests_of,
)
from crashmatrix.config.repros import load_repros
from crashmatrix.interpreters.resolve import Resolver
from crashmatrix.model.cells import Cell, CellOptions, Choice, cells_of, version_axes
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import UsageError
from crashmatrix.model.repro import Repro
from crashmatrix.model.text import suggestion
from crashmatrix.model.vocabulary import Arch
from crashmatrix.store.services import Services

MAX_CELLS = 100_000
DEFAULT_REPROS = Path("repros")

Resolve = Callable[[EnvRequest], list[Choice]]


class Selection(msgspec.Struct, frozen=True, kw_only=True):
    paths: tuple[Path, ...] = ()
    matrix: Path | None = None
    sets: tuple[str, ...] = ()
    keyword: str | None = None
    cases: tuple[str, ...] = ()
    # The command line's axis options, and its --container, --provider and --configure.
    entry: MatrixEntry = MatrixEntry()
    # Keeps only this architecture's environments; those that name none count as its own.
    for_arch: Arch | None = None

    @property
    def matrix_file(self) -> Path:
        return self.matrix or Path(MATRIX_FILE)

    def load_matrix(self) -> Matrix:
        if self.matrix is None and not self.matrix_file.exists():
            return Matrix()
        return load_matrix(self.matrix_file)

    def load_repros(self) -> list[Repro]:
        if not self.paths and not DEFAULT_REPROS.is_dir():
            raise UsageError("there is no repros/ folder here; name a script or a repro folder")
        repros = load_repros(self.paths or [DEFAULT_REPROS])
        known = {case.name: None for repro in repros for case in repro.cases}
        for name in self.cases:
            if name not in known:
                raise UsageError(f"--case: no case is named {name!r}; {suggestion(name, known)}")
        return repros


def plan(
    services: Services, selection: Selection, options: CellOptions, resolve: Resolve | None = None
) -> list[Cell]:
    """Every selected cell, once, in the order of repros and then of environments.

    `resolve` stands in for the providers where a run spans machines.
    """
    repros, matrix = selection.load_repros(), selection.load_matrix()
    wanted = [
        (each.request, chosen)
        for each in _environments(selection, matrix, repros)
        if (chosen := [repro for repro in repros if _runs_on(repro, each.repros)])
    ]
    _check_size(sum(_cell_count(repro, options) for _, chosen in wanted for repro in chosen))

    resolve = resolve or Resolver(services, matrix.providers).resolve
    choices: dict[Repro, list[Choice]] = {repro: [] for repro in repros}
    for request, chosen in wanted:
        resolved = resolve(request)
        for repro in chosen:
            choices[repro] += resolved
    _check_size(sum(_cell_count(repro, options) * len(each) for repro, each in choices.items()))

    cells: dict[str, Cell] = {}
    keyword = (selection.keyword or "").casefold()
    for repro, each in choices.items():
        for cell in (cell for choice in each for cell in cells_of(repro, choice, options)):
            named = not selection.cases or cell.case.name in selection.cases
            if named and keyword in (identifier := cell.id).casefold():
                cells.setdefault(identifier, cell)
    return list(cells.values())


def _environments(selection: Selection, matrix: Matrix, repros: list[Repro]) -> list[Selected]:
    file, given = selection.matrix_file, selection.entry
    names = selection.sets or (("default",) if matrix.sets and not given else ())
    for name in names:
        if name not in matrix.sets:
            hint = suggestion(name, matrix.sets)
            raise UsageError(f"{file}: sets: no set is named {name!r}; {hint}")
    entries = [(name, entry) for name in names for entry in matrix.sets[name]]
    if given or not names:
        # Axis options replace a set's environments, and keep its choice of repros.
        globs = dict.fromkeys(entry.repros for _, entry in entries) or {(): None}
        requests = _requests(given, Path(), selection.for_arch)
        return [Selected(each, glob) for glob in globs for each in requests]

    selected = []
    for name, entry in entries:
        with tables.located(f"{file}: sets.{name}"):
            for glob in () if selection.paths else entry.repros:
                if not any(fnmatchcase(repro.name, glob) for repro in repros):
                    hint = suggestion(glob, (repro.name for repro in repros))
                    raise UsageError(f"repros: {glob!r} matches no repro; {hint}")
            entry = replace(
                entry,
                container=entry.container or given.container,
                provider=given.provider or entry.provider,
                configure=entry.configure + given.configure,
            )
            requests = _requests(entry, file.parent, selection.for_arch)
            selected += [Selected(each, entry.repros) for each in requests]
    return selected


def _requests(entry: MatrixEntry, base: Path, for_arch: Arch | None) -> list[EnvRequest]:
    if for_arch is None:
        return requests_of(entry, base)
    if entry.arch and for_arch not in entry.arch:
        return []
    return requests_of(replace(entry, arch=(for_arch,)), base)


def _runs_on(repro: Repro, globs: tuple[str, ...]) -> bool:
    return any(fnmatchcase(repro.name, glob) for glob in globs) if globs else repro.default


def _cell_count(repro: Repro, options: CellOptions) -> int:
    return len(repro.cases) * math.prod(map(len, version_axes(repro, options)))


def _check_size(cells: int) -> None:
    if cells > MAX_CELLS:
        raise UsageError(
            f"that makes {cells:,} cells, and the limit for a run is {MAX_CELLS:,}; "
            "name fewer repros, environments or [versions]"
        )
