"""The native libraries that a cell's program had loaded when it crashed or hung."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from crashmatrix.engine.classify.frames import without_own_library
from crashmatrix.engine.execute.prepare import Prepared
from crashmatrix.environments.installed import installed_conda_packages, installed_wheels
from crashmatrix.environments.ownership import LibraryOwners, conda_wholes
from crashmatrix.model.jobs import JobReport
from crashmatrix.model.results import CellResult, Library
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.store.services import Services


def with_libraries(
    result: CellResult, reports: Sequence[JobReport], services: Services, prepared: Prepared
) -> CellResult:
    """Add the libraries of the process whose end the result tells, each with its package.

    `reports` has the program's run, or each start of a suite's pytest.
    """
    for report in reports:
        if paths := _loaded_in(report, result):
            key = ("library owners", prepared.sites, prepared.conda_prefix)
            owners = services.provisioned(key, lambda: _read_owners(prepared))
            libraries = _named(paths, owners, _built_files(owners, prepared), report.folder)
            return replace(result, libraries=libraries)
    return result


def _loaded_in(report: JobReport, result: CellResult) -> tuple[str, ...]:
    if result.outcome is Outcome.TIMEOUT:
        return report.hung_libraries
    if not (report.crash and result.outcome.is_fatal) or result.outcome.is_limit:
        return ()
    # A suite is known by one of its crashes.
    is_another = result.tests and without_own_library(report.crash.frames) != result.frames
    return () if is_another else report.crash.libraries


def _read_owners(prepared: Prepared) -> LibraryOwners:
    packages = installed_conda_packages(prepared.conda_prefix) if prepared.conda_prefix else []
    for site in prepared.sites:
        packages += installed_wheels(site, {})
    return LibraryOwners(packages, conda_wholes(packages))


def _built_files(owners: LibraryOwners, prepared: Prepared) -> dict[str, str]:
    """Map the name of each library of the user's projects to its project."""
    if not prepared.projects:
        return {}
    built = {}
    for path, owner in owners.by_path.items():
        if owner in prepared.projects:
            built[os.path.basename(path)] = owner
    return built


def _named(
    paths: Sequence[str], owners: LibraryOwners, built_files: dict[str, str], folder: str
) -> tuple[Library, ...]:
    libraries = []
    for path in paths:
        # The name is as the program saw it. In a container, only the cache's links are the host's.
        name = os.path.basename(path)
        owner = None if owners.is_empty else owners.owner_of(os.path.realpath(path))
        # A suite runs in a copy of its project, which has copies of what was built.
        if not owner and path.startswith(f"{folder}/"):
            owner = built_files.get(name)
        libraries.append(Library(name, owner))
    return tuple(libraries)
