"""Installing the two environments for a cell, to learn exactly which packages each one has."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.metadata import PathDistribution

import msgspec
from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from crashmatrix.environments.contents import packages_of
from crashmatrix.environments.installed import installed_wheels
from crashmatrix.environments.interpreter import interpreter_for
from crashmatrix.environments.package_sources import sources_of
from crashmatrix.environments.projects.wheels import wheels_of
from crashmatrix.investigate.upgrades.changes import Installed
from crashmatrix.investigate.upgrades.envs import Env
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import Unsupported
from crashmatrix.model.requirements import (
    extras_in,
    is_local,
    local_projects,
    name_of,
    overridden,
    pinned_version,
    url_of,
    with_extras,
)
from crashmatrix.store.channels.package_index import distributions_of
from crashmatrix.store.channels.uv import WillNotBuild
from crashmatrix.store.services import Services


class End(msgspec.Struct, frozen=True):
    # By normalized name. The cell's own projects are not among them.
    packages: dict[str, Installed]
    # Whether they were installed without regard to their dependencies.
    no_deps: bool = False


def base_cell(cell: Cell, envs: Sequence[Env]) -> Cell:
    """Return the cell with the indexes and hashes of the environments, and none of their packages.

    A project's folder that only one environment names is the program under test, so both get it.
    """
    files = [replace(env.packages, requirements=(), constraints=()) for env in envs]
    repro = replace(cell.repro, requirement_files=(*cell.repro.requirement_files, *files))
    folders = [_project_folders(env) for env in envs]
    shared = set(folders[0]).intersection(*folders) if all(folders) else set().union(*folders)
    own = (*overridden(sorted(shared), cell.packages()[0]), *cell.options.requirements)
    # An interpreter that was downloaded has no packages to hide.
    isolated = cell.choice.provider == "path"
    return replace(cell, repro=repro).with_options(requirements=own, isolated=isolated)


def _project_folders(env: Env) -> list[str]:
    projects = local_projects(env.packages.requirements)
    return [str(project) for project in projects if project.path.is_dir()]


def with_packages(cell: Cell, lines: Sequence[str]) -> Cell:
    """Return the cell with these requirements in place of its own for the same packages."""
    kept = overridden(cell.options.requirements, tuple(lines))
    return cell.with_options(requirements=(*kept, *lines))


def installed_end(services: Services, cell: Cell, env: Env, other: End | None = None) -> End:
    """Install an environment beside what the cell requires, or raise `CellStopped`.

    A day stands for the cell's requirements, and for the top-level packages of the `other` end.
    """
    if env.day:
        wanted = _released_by(services, cell, _top_level(other), env.day) if other else []
        unpinned = overridden(wanted, cell.packages()[0])
        return _install(services, cell.with_options(as_of=env.day), unpinned, needs_day=True)
    own, from_conda = cell.packages()
    interpreter = interpreter_for(services, cell.choice, from_conda)
    # The cell's projects stay, whether the environment lists them by path or by name.
    built = [wheel.name for wheel in wheels_of(services, interpreter, cell).values()]
    lines = overridden(env.requirements_on(interpreter.markers), (*filter(is_local, own), *built))
    cell = replace(cell, ceilings=(*cell.ceilings, *env.packages.constraints))
    lacking = overridden([line for line in own if not is_local(line)], tuple(lines))
    if lacking or not env.is_complete:
        try:
            return _install(services, cell, [_with_extras_of(own, line) for line in lines])
        except Unsupported as conflict:
            is_exact = all(pinned_version(line) or url_of(line) or is_local(line) for line in lines)
            if isinstance(conflict, WillNotBuild) or not (lines and is_exact):
                raise
    # pip lets an upgrade break another package's limits, and many a crash comes of just that.
    if lacking:
        needed = [package.line for package in _install(services, cell, []).packages.values()]
        lines += overridden(needed, tuple(lines))
    return _install(services, cell.with_options(no_deps=True), lines)


def _with_extras_of(own: Sequence[str], line: str) -> str:
    """Keep the extras with which the cell asks for a package that an environment pins."""
    extras = list(extras_in(line))
    for requirement in own:
        if name_of(requirement) == name_of(line):
            extras += extras_in(requirement)
    version = pinned_version(line)
    return f"{with_extras(name_of(line), extras)}=={version}" if version and extras else line


def _top_level(end: End) -> list[str]:
    required = set[str]().union(*(package.requires for package in end.packages.values()))
    lines = []
    for name, package in end.packages.items():
        if not pinned_version(package.line):
            lines.append(package.line)
        elif name not in required:
            lines.append(name)
    return lines


def _released_by(services: Services, cell: Cell, lines: Sequence[str], day: str) -> list[str]:
    """Leave out the packages whose first release came after the day."""
    sources, kept = sources_of(services, cell), []
    for line in lines:
        files = [] if is_local(line) or url_of(line) else distributions_of(services, sources, line)
        if min((file.day or day for file in files), default=day) <= day:
            kept.append(line)
    return kept


def _install(
    services: Services, base: Cell, lines: Sequence[str], *, needs_day: bool = False
) -> End:
    cell = with_packages(base, lines)
    from_index, from_conda = cell.packages()
    interpreter = interpreter_for(services, cell.choice, from_conda)
    found = packages_of(services, interpreter, cell)
    if needs_day and found.missed_day:
        raise Unsupported(found.missed_day)
    # What the installer has resolved lacks the credentials of a URL, and the path of a project.
    pins: dict[str, str | None] = {name_of(pin): pin.partition(" --hash")[0] for pin in found.pins}
    for line in from_index:
        if url_of(line) and url_of(pins.get(name_of(line)) or ""):
            pins[name_of(line)] = line
    of_the_env = local_projects(lines)
    for project, wheel in wheels_of(services, interpreter, cell).items():
        pins[name_of(wheel.name)] = str(project) if project in of_the_env else None
    packages = {}
    for package in installed_wheels(found.site, interpreter.markers) if found.site else ():
        if pin := pins.get(package.name):
            requires = _limits(PathDistribution(package.record).requires or (), interpreter.markers)
            packages[package.name] = Installed(line=pin, version=package.version, requires=requires)
    for line in from_conda:
        if line in lines and (version := pinned_version(line)):
            packages[name_of(line)] = Installed(line=line, version=version)
    return End(packages, cell.options.no_deps)


def _limits(lines: Sequence[str], markers: Mapping[str, str]) -> dict[str, SpecifierSet]:
    limits: dict[str, SpecifierSet] = {}
    for line in lines:
        with suppress(InvalidRequirement, ValueError):  # old wheels have lines that only uv mends
            requirement = Requirement(line)
            if not requirement.marker or requirement.marker.evaluate({**markers, "extra": ""}):
                name = name_of(requirement.name)
                limits[name] = limits.get(name, SpecifierSet()) & requirement.specifier
    return limits
