"""A cell's packages as installed, and which of them holds each module and shared library."""

import os

import msgspec

from crashmatrix.environments.installed import (
    InstalledPackage,
    installed_conda_packages,
    installed_wheels,
)
from crashmatrix.environments.interpreter import Interpreter, interpreter_for
from crashmatrix.environments.ownership import pinned_by
from crashmatrix.environments.package_set import PackageSet
from crashmatrix.environments.package_sources import requirement_files, sources_of
from crashmatrix.environments.packages import packages_for
from crashmatrix.environments.projects.confined_builds import Builder
from crashmatrix.environments.projects.origins import with_sources
from crashmatrix.environments.projects.wheels import wheels_of, with_projects_built
from crashmatrix.environments.suites.needs import with_test_requirements
from crashmatrix.model.cells import Cell
from crashmatrix.model.package_sources import SourceSettings
from crashmatrix.model.requirements import constraints_in_force, name_of, overridden
from crashmatrix.store.services import Services


class Contents(msgspec.Struct, frozen=True, kw_only=True):
    versions: dict[str, str] = {}
    # The package of each top-level module, and of those one level down, as in `ruamel.yaml`.
    modules: dict[str, str] = {}
    # The package of each extension module and bundled library, by its file's name.
    libraries: dict[str, str] = {}
    # The package of each console script.
    scripts: dict[str, str] = {}
    # The installed packages that each package requires at one exact version.
    pins: dict[str, list[str]] = {}
    # The links in each package's metadata.
    addresses: dict[str, list[str]] = {}


def packages_of(services: Services, interpreter: Interpreter, cell: Cell) -> PackageSet:
    cell = with_sources(services, cell)
    requirements = with_projects_built(services, interpreter, cell)
    if not (requirements or cell.options.isolated):
        return PackageSet(executable=interpreter.installation.executable)
    wheels = wheels_of(services, interpreter, cell).values()
    of_commits: list[SourceSettings] = []
    for wheel in wheels:
        of_commits += wheel.source_settings
    # As those of --with-requirements do, a suite's constraints give way to what the user names.
    found: list[str] = []
    for file in cell.repro.requirement_files:
        found += file.constraints
    named: list[str] = []
    for file in cell.options.requirement_files:
        named += file.requirements
    named += [*cell.axis_requirements, *cell.options.requirements]
    files = requirement_files(cell.repro, cell.options)
    sources = sources_of(services, cell, of_commits)
    constraints = [*cell.constraints, *overridden(found, tuple(named))]
    hashes: list[tuple[str, str]] = []
    for file in files:
        hashes += file.hashes
    for constraint in constraints_in_force(sources.constraints, requirements):
        constraints.append(constraint.requirement)
    for constraint in sources.constraints:
        hashes += [(constraint.requirement, digest) for digest in constraint.hashes]
    builder, suite = Builder(services, interpreter, sources), cell.case.suite
    caveats: tuple[str, ...] = ()
    if suite and suite.published and suite.has_tests and cell.options.builds_sdists:
        requirements, caveats = with_test_requirements(builder, cell, requirements, constraints)
    elif cell.options.builds_sdists:
        requirements = builder.with_releases_built(
            requirements,
            tuple(constraints),
            cell.options.as_of,
            pins=cell.options.build_requirements,
            must_build=cell.options.must_build,
            no_deps=cell.options.no_deps,
        )
    packages = packages_for(
        services,
        interpreter,
        requirements,
        sources,
        wheels_only=cell.options.wheels_only,
        constraints=tuple(constraints),
        hashes=tuple(hashes),
        as_of=cell.options.as_of,
        isolated=cell.options.isolated,
        no_deps=cell.options.no_deps,
    )
    return msgspec.structs.replace(packages, caveats=caveats)


def contents_of(services: Services, cell: Cell) -> Contents:
    """Install the cell's packages, or raise `CellStopped`, and read their own lists of files.

    A conda package that the cell names also owns the files of those that it pins, as `opencv`
    does those of `py-opencv` and `libopencv`.
    """
    conda_specs = cell.packages()[1]
    interpreter = interpreter_for(services, cell.choice, conda_specs)
    site, prefix = packages_of(services, interpreter, cell).site, interpreter.installation.entry
    installed = installed_wheels(site, interpreter.markers) if site else []
    if conda_specs and prefix:
        from_pypi = {package.name for package in installed}
        for package in installed_conda_packages(prefix):
            if package.name not in from_pypi:
                installed.append(package)

    contents = Contents(versions={package.name: package.version for package in installed})
    for package in installed:
        contents.addresses[package.name] = package.addresses
        for dependency, exact_version in package.requires.items():
            if exact_version and dependency in contents.versions:
                contents.pins.setdefault(package.name, []).append(dependency)
    owners = pinned_by([name_of(spec) for spec in conda_specs], contents.pins)
    for package in installed:
        _add_files(contents, package, owners.get(package.name, package.name))
    return contents


def _add_files(contents: Contents, package: InstalledPackage, owner: str) -> None:
    for script in package.scripts:
        contents.scripts.setdefault(script, owner)
    for path in package.libraries:
        contents.libraries.setdefault(os.path.basename(path), owner)
    for module in package.modules:
        contents.modules.setdefault(module, owner)
