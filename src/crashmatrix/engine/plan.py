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
from crashmatrix.environments.resolve import resolver_for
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
    """Return every selected cell once, ordered by repro and then by environment.

    `published` are the selection's `published_repros`.
    """
    repros, matrix = [*selection.load_repros(), *published], selection.load_matrix()
    wanted = []
    for selected in _environments(selection, matrix, repros):
        chosen = [repro for repro in repros if _runs_on(repro, selected)]
        if chosen:
            wanted.append((selected, chosen))
    fewest_cells = 0
    for _, chosen in wanted:
        fewest_cells += sum(_cell_count(repro, options) for repro in chosen)
    _check_size(fewest_cells)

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
    _check_size(sum(_cell_count(repro, options) * len(pairs) for repro, pairs in choices.items()))

    cells: dict[str, Cell] = {}
    keyword = (selection.keyword or "").casefold()
    for repro, pairs in choices.items():
        for choice, cell_options in pairs:
            for cell in cells_of(repro, choice, cell_options):
                named = not selection.cases or cell.case.name in selection.cases
                if named and keyword in (identifier := cell.id).casefold():
                    cells.setdefault(identifier, cell)
    check_build_requirements(cells.values())
    return list(cells.values())


def published_repros(
    services: Services, selection: Selection, options: CellOptions, versions: Mapping[str, str] = {}
) -> list[Repro]:
    """Fetch the selected published packages. If a fetch fails, the package's cells say why.

    `versions` has the release that a requirement meant when the run was pinned.
    """
    request = selection.suite
    if not (request and request.packages):
        return []
    from crashmatrix.environments.projects.published import repro_of_package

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
    """Choose the series that a project's `requires-python` allows, plus one free-threaded build."""
    request = usual[0].request
    if request.python is None:  # they are not known
        return usual
    known = {choice.request.python or "": choice for choice in usual}
    if not (series := allowed_series(required, list(known))):
        raise UsageError(f"no released series fits requires-python {required}; give --python")
    choices = [known.get(name) or resolve(replace(request, python=name))[0] for name in series]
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
        and not any(any(map(is_local, cell.packages()[0])) for cell in cells)
    ):
        raise UsageError(
            "--build-with: there is no project to build; name yours, as in `--with .`. "
            "A repro's own Cython is chosen by --with"
        )


def plan_here(services: Services, request: Request) -> list[Cell]:
    """Plan with the releases that this machine's providers have now, and note gaps in ranges."""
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
    entries = []
    for name in names:
        for entry in matrix.sets[name]:
            entries.append((name, entry))
    if given or not names:
        # Axis options replace a set's environments, and keep its choice of repros.
        globs = dict.fromkeys(entry.repros for _, entry in entries) or {(): None}
        asked = _selected(given, Path(), selection.for_arch)
        return [replace(environment, repros=glob) for glob in globs for environment in asked]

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
    environments = []
    for check in entry.check or (Check.NONE,):
        for request in requests_of(entry, base, check):
            environments.append(Selected(request, entry.repros, check))
    return environments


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
