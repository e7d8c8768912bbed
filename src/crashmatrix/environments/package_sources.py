"""The package sources of one cell: the user's, and those of its script, projects and files."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from crashmatrix.config.package_sources import values
from crashmatrix.config.package_sources.decide import (
    UserConfiguration,
    decide,
    read_user_configuration,
)
from crashmatrix.config.package_sources.uv_config import project_settings, script_settings
from crashmatrix.config.requirements_file import read_requirements
from crashmatrix.config.tables import located
from crashmatrix.model.cells import Cell, CellOptions
from crashmatrix.model.errors import HarnessError, UsageError
from crashmatrix.model.package_sources import Constraint, PackageSources, SourceSettings
from crashmatrix.model.repro import Repro
from crashmatrix.model.requirements import RequirementsFile, local_projects
from crashmatrix.store.channels.package_index import is_pypi
from crashmatrix.store.services import Services
from crashmatrix.store.strangers_files import is_strangers


def user_sources(services: Services) -> PackageSources:
    """Return the sources of what belongs to no cell, such as crashmatrix's own tools."""
    return decide(_user_configuration(services), is_pypi=partial(is_pypi, services))


def sources_of(
    services: Services, cell: Cell, of_commits: Sequence[SourceSettings] = ()
) -> PackageSources:
    """Return a cell's package sources. `of_commits` has the settings of projects from a commit."""
    return sources_for(services, cell.repro, cell.options, of_commits)


def sources_for(
    services: Services,
    repro: Repro,
    options: CellOptions,
    of_commits: Sequence[SourceSettings] = (),
) -> PackageSources:
    files = requirement_files(repro, options)
    listed: list[str] = []
    for file in files:
        listed += file.requirements
    with _stopping_the_cell():
        if repro.script_with_sources:
            raise UsageError(
                f"[tool.uv] in {repro.script_with_sources} is not followed in a repro folder; "
                "if you trust it, move it to the uv.toml or pyproject.toml of the current folder"
            )
        projects = [*script_settings(repro.script_block, repro.path), *of_commits]
    for project in local_projects((*options.requirements, *listed, *repro.dependencies)):
        if project.path.is_dir() and not is_strangers(services, project.path):
            read = partial(settings_of_project, project.path)
            projects += services.once(("package sources", project.path), read)
    user, in_files = _user_configuration(services), [file.sources for file in files]
    return decide(user, projects, in_files, is_pypi=partial(is_pypi, services))


def requirement_files(repro: Repro, options: CellOptions) -> tuple[RequirementsFile, ...]:
    """Return the file that `test` found by itself, and those of `--with-requirements`."""
    return *repro.requirement_files, *options.requirement_files


def settings_of_project(folder: Path, home: Path | None = None) -> list[SourceSettings]:
    """Read a project's source settings.

    For a commit's checkout, `home` is the user's own folder.
    """
    with _stopping_the_cell():
        return project_settings(folder, home)


def _user_configuration(services: Services) -> UserConfiguration:
    def read() -> UserConfiguration:
        with _stopping_the_cell():
            configuration = _with_constraints(services, read_user_configuration())
        for note in configuration.pip.notes:
            services.progress.note(note)
        return configuration

    return services.once("package sources", read)


def _with_constraints(services: Services, user: UserConfiguration) -> UserConfiguration:
    """Read the constraints files that pip's and uv's settings name."""
    constraints, in_files = [], []
    for named in (*user.pip.constraint_files, *user.uv_variables.constraint_files):
        if named.place.startswith(("http://", "https://")):
            services.progress.note(
                f"a URL in {named.origin} is not followed; download the file, and name that"
            )
            continue
        path = values.path_of(values.index_at(named.place, Path(), named.origin).url)
        if path == Path(os.devnull):  # the usual way to switch the setting off
            continue
        with located(named.origin):
            file = read_requirements(path)
        in_files.append(file.sources)
        for line in (*file.requirements, *file.constraints):
            hashes = tuple(digest for hashed, digest in file.hashes if hashed == line)
            constraints.append(Constraint(requirement=line, origin=named.origin, hashes=hashes))
    return replace(user, constraints=tuple(constraints), in_constraint_files=in_files)


@contextmanager
def _stopping_the_cell() -> Iterator[None]:
    """Turn a bad setting into an error that stops only the cells that need a package."""
    try:
        yield
    except UsageError as error:
        raise HarnessError(f"cannot tell where packages come from: {error}") from None
