"""The source tree that a repro's `[project]` names. Its tests run on whichever release is installed.

So the tests stay the same while the releases vary, and one that drops a test cannot seem fixed.
"""

import posixpath
import re
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from crashmatrix.config.project import text_of
from crashmatrix.config.suites import SuiteRequest
from crashmatrix.interpreters.projects.backend import DoesNotCompile, build_system_of
from crashmatrix.interpreters.projects.clones import clone
from crashmatrix.interpreters.projects.published import repro_of_package, repro_of_tree
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import stop_for
from crashmatrix.model.repro import Origin, Repro
from crashmatrix.model.requirements import (
    LocalProject,
    at_version,
    extras_in,
    is_local,
    name_of,
    pinned_version,
    plain_requirement,
)
from crashmatrix.store.services import Services
from crashmatrix.store.strangers_files import members_of

_REPOSITORY = re.compile(r"https://(?:github|gitlab)\.com/(?!sponsors/)\w[\w.-]*/[\w.-]*\w")


class SourceTree(msgspec.Struct, frozen=True, kw_only=True):
    # With the exact release or commit, and the name that a clone gives itself.
    origin: Origin
    folder: Path
    files: frozenset[str]
    # What its tests need besides the project, and the variables that lead pytest to them.
    needs: tuple[str, ...] = ()
    env: dict[str, str] = {}
    build_requirements: tuple[str, ...] = ()
    # The repository that its metadata links to.
    home: str = ""

    def requirements_in(self, name: str, depth: int = 3) -> list[str]:
        """Return the plain requirements of one of its files, and of those that it includes."""
        requirements, name = [], posixpath.normpath(name)
        for line in text_of(self.folder / name).splitlines() if name in self.files else ():
            line = re.split(r"(?:^|\s)#|\\$| --hash", line)[0].strip()
            if depth and (included := re.fullmatch(r"(?:-r|--requirement)[ =]*(.+)", line)):
                path = posixpath.join(posixpath.dirname(name), included[1])
                requirements += self.requirements_in(path, depth - 1)
            elif requirement := plain_requirement(line):
                requirements.append(requirement)
        return requirements


def source_tree(services: Services, origin: Origin) -> SourceTree:
    """Fetch the clone, or with no repository the source distribution. Raises `CellStopped`."""

    def fetch() -> SourceTree:
        with services.store.leases.for_the_run():
            tree = (_cloned if origin.repository else _published)(services, origin)
        return services.once(("origin", tree.origin), lambda: tree, replace=True)

    return services.once(("origin", origin), fetch)


def with_sources(services: Services, cell: Cell) -> tuple[Cell, Path | None]:
    """Return the cell and its project's folder. The tree is built unless a release is named."""
    if not (origin := cell.case.origin):
        return cell, None
    folder = source_tree(services, origin).folder
    itself = str(LocalProject(folder, extras=extras_in(origin.package)))
    if not {name_of(origin.package), itself} & set(map(name_of, cell.packages()[0])):
        dependencies = (*cell.repro.dependencies, itself)
        cell = replace(cell, repro=replace(cell.repro, dependencies=dependencies))
    return cell, folder


def _published(services: Services, origin: Origin) -> SourceTree:
    repro = repro_of_package(services, origin.package, SuiteRequest())
    suite = repro.cases[0].suite
    assert suite
    if suite.obstacle:
        raise stop_for(*suite.obstacle)
    return _tree_of(repro, Origin(package=at_version(origin.package, suite.version)))


def _cloned(services: Services, origin: Origin) -> SourceTree:
    name, version = name_of(origin.package), pinned_version(origin.package)
    tags = (f"v{version}", version, f"{name}-{version}") if version else ("HEAD",)
    with services.store.scratch() as scratch:
        revisions = (origin.revision,) if origin.revision else tags
        commit = clone(services, origin.repository, revisions, scratch / name)
        description = f"{version}-0-g{commit[:7]}" if version else ""
        repro = repro_of_tree(services, scratch / name, SuiteRequest(), name, description)
    package = origin.package if version else re.sub(r"^[\w.-]+", repro.name, origin.package)
    return _tree_of(repro, replace(origin, package=package, revision=commit))


def _tree_of(repro: Repro, origin: Origin) -> SourceTree:
    build_requirements: tuple[str, ...] = ()
    with suppress(DoesNotCompile):
        build_requirements = build_system_of(repro.path, repro.name).requires
    metadata = text_of(repro.path / "PKG-INFO").partition("\n\n")[0]
    return SourceTree(
        origin=origin,
        folder=repro.path,
        files=frozenset(member.name for member in members_of(repro.path) if member.open),
        needs=tuple(line for line in repro.dependencies if not is_local(line)),
        env=repro.cases[0].env,
        build_requirements=tuple(filter(None, map(plain_requirement, build_requirements))),
        home=next(iter(_REPOSITORY.findall(metadata)), "").removesuffix(".git"),
    )
