"""The package sources of one cell: the user's, its projects' and its requirements files'."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from crashmatrix.config.package_sources.decide import (
    UserConfiguration,
    decide,
    read_user_configuration,
)
from crashmatrix.config.package_sources.uv_config import project_settings
from crashmatrix.model.cells import Cell, CellOptions
from crashmatrix.model.errors import HarnessError, UsageError
from crashmatrix.model.package_sources import PackageSources, SourceSettings
from crashmatrix.model.repro import Repro
from crashmatrix.model.requirements import RequirementsFile, local_projects
from crashmatrix.store.services import Services


def user_sources(services: Services) -> PackageSources:
    """Return the sources of what belongs to no cell, such as crashmatrix's own tools."""
    return decide(_user_configuration(services))


def sources_of(
    services: Services, cell: Cell, of_commits: Sequence[SourceSettings] = ()
) -> PackageSources:
    """`of_commits` are the settings of those projects that the cell takes from a commit."""
    return sources_for(services, cell.repro, cell.options, of_commits)


def sources_for(
    services: Services,
    repro: Repro,
    options: CellOptions,
    of_commits: Sequence[SourceSettings] = (),
) -> PackageSources:
    files = requirement_files(repro, options)
    listed = [requirement for file in files for requirement in file.requirements]
    projects = list(of_commits)
    for project in local_projects((*options.requirements, *listed, *repro.dependencies)):
        if project.path.is_dir():
            read = partial(settings_of_project, project.path)
            projects += services.once(("package sources", project.path), read)
    return decide(_user_configuration(services), projects, [file.sources for file in files])


def requirement_files(repro: Repro, options: CellOptions) -> tuple[RequirementsFile, ...]:
    """Return the file that `test` found by itself, and those of `--with-requirements`."""
    return *repro.requirement_files, *options.requirement_files


def settings_of_project(folder: Path, home: Path | None = None) -> list[SourceSettings]:
    """If `folder` is a commit's checkout, `home` is the user's own folder of that project."""
    with _stopping_the_cell():
        return project_settings(folder, home)


def _user_configuration(services: Services) -> UserConfiguration:
    def read() -> UserConfiguration:
        with _stopping_the_cell():
            configuration = read_user_configuration()
        for note in configuration.pip.notes:
            services.progress.note(note)
        return configuration

    return services.once("package sources", read)


@contextmanager
def _stopping_the_cell() -> Iterator[None]:
    """A bad setting stops only the cells that need a package."""
    try:
        yield
    except UsageError as error:
        raise HarnessError(f"cannot tell where packages come from: {error}") from None
