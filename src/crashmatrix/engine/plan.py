"""From a selection to the cells of a run."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec.structs import replace

from crashmatrix.config import tables
from crashmatrix.config.matrix import (
    Matrix,
    MatrixEntry,
    Selected,
    packages_in,
    requests_of,
)
from crashmatrix.config.request import Request
from crashmatrix.config.selection import Selection
from crashmatrix.engine.previous_series import with_previous_series
from crashmatrix.interpreters.resolve import resolver_for
from crashmatrix.model.cells import Cell, CellOptions, Choice, cells_of, version_axes
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import UsageError
from crashmatrix.model.repro import Case, Repro
from crashmatrix.model.requirements import is_local, name_of
from crashmatrix.model.text import suggestion
from crashmatrix.model.versions import Release, allowed_series
from crashmatrix.model.vocabulary import Arch, Check
from crashmatrix.store.services import Services
from crashmatrix.store.threads import in_threads

MAX_CELLS = 100_000
_FETCHED_AT_ONCE = 4

Resolve = Callable[[EnvRequest], list[Choice]]


def plan(
    selection: Selection, options: CellOptions, resolve: Resolve, published: Sequence[Repro] = ()
) -> list[Cell]:
    """Every selected cell, once, in the order of repros and then of environments.

    `published` are the selection's `published_repros`.
    """
    repros, matrix = [*selection.load_repros(), *published], selection.load_matrix()
    wanted = [
        (each, chosen)
        for each in _environments(selection, matrix, repros)
        if (chosen := [repro for repro in repros if _runs_on(repro, each)])
    ]
    _check_size(sum(_cell_count(repro, options) for _, chosen in wanted for repro in chosen))

    choices: dict[Repro, list[tuple[Choice, CellOptions]]] = {repro: [] for repro in repros}
    for selected, chosen in wanted:
        checked = replace(options, check=selected.check)
        found = resolve(selected.request)
        names_python = selected.request.python or selected.request.image
        for repro in chosen:
            own = found
            if selection.suite and not names_python:
                own = _choices_for_suite(repro.cases[0], found, resolve)
            choices[repro] += [(choice, checked) for choice in own]
    if len(published) > 1:
        choices = with_previous_series(choices, resolve)
    _check_size(sum(_cell_count(repro, options) * len(each) for repro, each in choices.items()))

    cells: dict[str, Cell] = {}
    keyword = (selection.keyword or "").casefold()
    for repro, each in choices.items():
        for cell in (cell for pair in each for cell in cells_of(repro, *pair)):
            named = not selection.cases or cell.case.name in selection.cases
            if named and keyword in (identifier := cell.id).casefold():
                cells.setdefault(identifier, cell)
    check_build_requirements(cells.values())
    return list(cells.values())


def published_repros(
    services: Services, selection: Selection, options: CellOptions, versions: Mapping[str, str] = {}
) -> list[Repro]:
    """Fetch the published packages that are selected. One that cannot be has cells that say why.

    `versions` has the release that a requirement meant when the run was pinned.
    """
    request = selection.suite
    if not (request and request.packages):
        return []
    from crashmatrix.interpreters.projects.published import repro_of_package

    names = Counter(map(name_of, request.packages))

    def fetch(requirement: str) -> tuple[str, Repro]:
        version = versions.get(requirement)
        repro = repro_of_package(services, requirement, request, options.as_of, version)
        # Two releases of one package need different ids.
        return requirement, repro if names[repro.name] == 1 else replace(repro, name=requirement)

    repros = dict(in_threads(fetch, request.packages, _FETCHED_AT_ONCE))
    return [repros[requirement] for requirement in request.packages]


def _choices_for_suite(case: Case, usual: list[Choice], resolve: Resolve) -> list[Choice]:
    try:
        return choices_for_project(case.requires_python, usual, resolve)
    except UsageError:
        if case.suite and case.suite.published:
            return usual[-1:]  # its cell will say why it cannot run, and the others go on
        raise


def choices_for_project(
    required: str | None, usual: list[Choice], resolve: Resolve
) -> list[Choice]:
    """The series that its tests run on, in place of the usual ones, and one free-threaded."""
    request = usual[0].request
    if request.python is None:  # they are not known
        return usual
    known = {choice.request.python or "": choice for choice in usual}
    if not (series := allowed_series(required, list(known))):
        raise UsageError(f"no released series fits requires-python {required}; give --python")
    choices = [known.get(each) or resolve(replace(request, python=each))[0] for each in series]
    # The newest may come only from another provider, which would have to download or compile it.
    free_threaded: list[Choice] = []
    for name, choice in reversed(list(zip(series, choices, strict=True))):
        if (release := Release.parse(name)) and release.can_be_free_threaded:
            free_threaded += resolve(replace(request, python=f"{name}t"))
            if free_threaded[-1].provider == choice.provider:
                return [*choices, free_threaded[-1]]
    return [*choices, *free_threaded[:1]]


def check_build_requirements(cells: Collection[Cell]) -> None:
    pinned = any(cell.options.build_requirements for cell in cells)
    if (
        pinned
        and not any(cell.options.builds_sdists for cell in cells)
        and not any(is_local(each) for cell in cells for each in cell.packages()[0])
    ):
        raise UsageError(
            "--build-with: there is no project to build; name yours, as in `--with .`. "
            "A repro's own Cython is chosen by --with"
        )


def plan_here(services: Services, request: Request) -> list[Cell]:
    """With what this machine's providers have now. What a range has to do without is told."""
    resolver = resolver_for(services, request.selection.load_matrix().providers)
    published = published_repros(services, request.selection, request.options)
    cells = plan(request.selection, request.options, resolver.resolve, published)
    for note in notes_of(cell.choice for cell in cells):
        services.progress.note(note)
    return cells


def notes_of(choices: Iterable[Choice]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(choice.note for choice in choices if choice.note))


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
        asked = _selected(given, Path(), selection.for_arch)
        return [replace(each, repros=glob) for glob in globs for each in asked]

    selected = []
    packages = packages_in(entry for _, entry in entries)
    for name, entry in entries:
        with tables.located(f"{file}: sets.{name}"):
            for glob in () if selection.paths or selection.suite else entry.repros:
                if not any(fnmatchcase(repro.name, glob) for repro in repros):
                    hint = suggestion(glob, (repro.name for repro in repros))
                    raise UsageError(f"repros: {glob!r} matches no repro; {hint}")
            entry = replace(
                entry,
                container=entry.container or given.container,
                provider=given.provider or entry.provider,
                configure=entry.configure + given.configure,
                check=given.check or entry.check,
            )
            own = packages_in([entry]) or packages
            others = tuple(package for package in packages if package not in own)
            for found in _selected(entry, file.parent, selection.for_arch):
                selected.append(replace(found, other_packages=others))
    return selected


def _selected(entry: MatrixEntry, base: Path, for_arch: Arch | None) -> list[Selected]:
    if for_arch:
        if entry.arch and for_arch not in entry.arch:
            return []
        entry = replace(entry, arch=(for_arch,))
    return [
        Selected(request, entry.repros, check)
        for check in entry.check or (Check.NONE,)
        for request in requests_of(entry, base, check)
    ]


def _runs_on(repro: Repro, selected: Selected) -> bool:
    suite, globs = repro.cases[0].suite, selected.repros
    if suite and suite.published in selected.other_packages:
        return False
    return any(fnmatchcase(repro.name, glob) for glob in globs) if globs else repro.default


def _cell_count(repro: Repro, options: CellOptions) -> int:
    return len(repro.cases) * math.prod(map(len, version_axes(repro, options)))


def _check_size(cells: int) -> None:
    if cells > MAX_CELLS:
        raise UsageError(
            f"that makes {cells:,} cells, and the limit for a run is {MAX_CELLS:,}; "
            "name fewer repros, environments or [versions]"
        )
