"""A package's releases on PyPI or conda-forge, and which of them fit an interpreter."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import msgspec
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from crashmatrix.environments.contents import contents_of
from crashmatrix.environments.interpreter import interpreter_for
from crashmatrix.environments.package_sources import sources_of
from crashmatrix.environments.projects.wheels import declared_requirements, wheels_of
from crashmatrix.model.cells import Cell
from crashmatrix.model.environment import Environment
from crashmatrix.model.errors import CellStopped, Unsupported
from crashmatrix.model.requirements import local_projects, name_of
from crashmatrix.store.channels import conda
from crashmatrix.store.channels.package_index import (
    Distribution,
    allows,
    distributions_of,
    is_wheel_for,
)
from crashmatrix.store.services import Services


class PackageReleases(msgspec.Struct, frozen=True, kw_only=True):
    source: str
    # The package as its installer wants it named, with any extras.
    spelled: str
    # Each release, as its source spells it.
    versions: dict[Version, str]
    # Why some are not worth a try.
    unfit: dict[Version, str] = {}
    # Those that would have to be built for this interpreter.
    without_wheels: frozenset[Version] = frozenset()
    # Whether one of the cell's own projects is built with it.
    builds_a_project: bool = False
    # The links in the metadata of a cell's release.
    addresses: Callable[[Cell], list[str]] = lambda cell: []


def releases_for(services: Services, cell: Cell, wanted: Requirement) -> PackageReleases:
    """List a package's releases: conda-forge's if the cell uses conda for it, else the indexes'."""
    name = name_of(wanted.name)
    environment = interpreter_for(services, cell.choice).environment
    requirements, conda_specs = cell.packages()
    pypi = {name_of(line): line for line in requirements}
    from_conda = {name_of(spec): spec for spec in conda_specs}
    if name in from_conda:
        # conda-forge tells `_` from `-`.
        spelled = re.split(r"[^\w.-]", from_conda[name])[0]
        versions = _conda_releases(services, spelled, environment)
        return PackageReleases(source="conda-forge", spelled=spelled, versions=versions)
    extras = wanted.extras or (Requirement(pypi[name]).extras if name in pypi else ())
    listed = distributions_of(services, sources_of(services, cell), name)
    files = [file for file in listed if not file.yanked]
    where = environment.release, environment.libc, environment.arch
    fitting = {file.version for file in files if allows(file, environment.python)}
    with_wheels = {file.version for file in files if is_wheel_for(file, *where)}
    return PackageReleases(
        without_wheels=frozenset(fitting - with_wheels),
        source="the package index",
        spelled=f"{name}[{','.join(sorted(extras))}]" if extras else name,
        versions={file.version: str(file.version) for file in files},
        unfit=unfit_releases(files, wanted.specifier, environment),
        builds_a_project=name in _build_requirements(services, cell),
        addresses=partial(_project_addresses, services, name),
    )


def _build_requirements(services: Services, cell: Cell) -> Iterator[str]:
    """Yield the names of the packages that build the cell's projects, declared or not."""
    yield from map(name_of, cell.options.build_requirements)
    for project in local_projects(cell.packages()[0]):
        yield from map(name_of, declared_requirements(services, project))
    with suppress(Unsupported):
        interpreter = interpreter_for(services, cell.choice, cell.packages()[1])
        for wheel in wheels_of(services, interpreter, cell).values():
            yield from wheel.tools


_LOWER_BOUNDS = (">", ">=", "==", "~=", "===")


def unfit_releases(
    files: Sequence[Distribution], specifier: SpecifierSet, environment: Environment
) -> dict[Version, str]:
    """Map each release that is not worth a try, and may mean a long failed build, to the reason."""
    where = environment.release, environment.libc, environment.arch
    with_wheels = [file.version for file in files if is_wheel_for(file, *where)]
    reasons = {}
    if with_wheels and not any(clause.operator in _LOWER_BOUNDS for clause in specifier):
        oldest = min(with_wheels)
        reason = "has no wheel for this Python; a lower bound in --package builds it from source"
        reasons = {file.version: reason for file in files if file.version < oldest}
    allowed = {file.version for file in files if allows(file, environment.python)}
    return reasons | {
        file.version: f"requires Python {file.requires_python}"
        for file in files
        if file.version not in allowed
    }


def _conda_releases(services: Services, name: str, environment: Environment) -> dict[Version, str]:
    releases = {}
    for text in sorted(
        {build.version for build in conda.builds_of(services, name, environment.arch)}
    ):
        try:
            releases[Version(text)] = text
        except InvalidVersion:
            services.progress.note(f"{name} {text} is left out, since its place is not clear")
    return releases


def _project_addresses(services: Services, name: str, cell: Cell) -> list[str]:
    """Return the links in the metadata of the PyPI release that the cell has installed."""
    try:
        return contents_of(services, cell).addresses.get(name, [])
    except CellStopped:
        return []
