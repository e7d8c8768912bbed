"""A cell's packages as installed, and which of them holds each module and shared library."""

import re
from importlib.metadata import distributions

import msgspec

from crashmatrix.interpreters.interpreter import Interpreter, interpreter_for
from crashmatrix.interpreters.package_sources import requirement_files, sources_of
from crashmatrix.interpreters.packages import PackageSet, packages_for
from crashmatrix.interpreters.projects.wheels import wheels_of, with_projects_built
from crashmatrix.model.cells import Cell
from crashmatrix.model.requirements import constraints_in_force, name_of, overridden
from crashmatrix.store.services import Services

_LIBRARY = re.compile(r"\.so(\.\d+)*$")


class Contents(msgspec.Struct, frozen=True, kw_only=True):
    versions: dict[str, str] = {}
    # The package of each top-level module, and of those one level down, as in `ruamel.yaml`.
    modules: dict[str, str] = {}
    # The package of each extension module and bundled library, by its file's name.
    libraries: dict[str, str] = {}
    # The package of each console script.
    scripts: dict[str, str] = {}
    # The packages that each package requires at one exact version.
    pins: dict[str, list[str]] = {}
    # The links in each package's metadata.
    addresses: dict[str, list[str]] = {}


def packages_of(services: Services, interpreter: Interpreter, cell: Cell) -> PackageSet:
    if not (requirements := with_projects_built(services, interpreter, cell)):
        return PackageSet(executable=interpreter.installation.executable)
    wheels = wheels_of(services, interpreter, cell).values()
    of_commits = [settings for wheel in wheels for settings in wheel.source_settings]
    # As those of --with-requirements do, a suite's constraints give way to what the user names.
    found = [line for file in cell.repro.requirement_files for line in file.constraints]
    named = [line for file in cell.options.requirement_files for line in file.requirements]
    named += [*cell.axis_requirements, *cell.options.requirements]
    files = requirement_files(cell.repro, cell.options)
    sources = sources_of(services, cell, of_commits)
    constraints = [*cell.constraints, *overridden(found, tuple(named))]
    hashes = [pair for file in files for pair in file.hashes]
    for constraint in constraints_in_force(sources.constraints, requirements):
        constraints.append(constraint.requirement)
    for constraint in sources.constraints:
        hashes += [(constraint.requirement, digest) for digest in constraint.hashes]
    return packages_for(
        services,
        interpreter,
        requirements,
        sources,
        wheels_only=cell.options.wheels_only,
        constraints=tuple(constraints),
        hashes=tuple(hashes),
        as_of=cell.options.as_of,
    )


def contents_of(services: Services, cell: Cell) -> Contents:
    """From each wheel's own list of its files. Raises `CellStopped` if they cannot be installed."""
    interpreter = interpreter_for(services, cell.choice, cell.packages()[1])
    packages = packages_of(services, interpreter, cell)
    found = Contents(versions=packages.versions)
    for each in distributions(path=[str(packages.site)]) if packages.site else ():
        name = name_of(each.name)
        found.addresses[name] = [
            value.rpartition(" ")[2]
            for field in ("Project-URL", "Home-page", "Download-URL")
            for value in each.metadata.get_all(field) or ()
        ]
        for line in (each.read_text("RECORD") or "").splitlines():
            parts = line.partition(",")[0].split("/")
            if is_library := _LIBRARY.search(parts[-1]):
                found.libraries[parts[-1]] = name
            if is_library or parts[-1].endswith((".py", ".pyc")):
                stems = [*parts[:-1], parts[-1].partition(".")[0]]
                found.modules.setdefault(stems[0], name)
                found.modules.setdefault(".".join(stems[:2]), name)
    return found
