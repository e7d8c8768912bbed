"""The tree that a repro's `[project]` names. Its tests run on whichever release is installed.

So the tests stay the same while the releases vary, and one that drops a test cannot seem fixed.
"""

import re
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from crashmatrix.config.declared_needs import declared_needs
from crashmatrix.config.project import text_of
from crashmatrix.config.suites import SuiteRequest
from crashmatrix.environments.projects.backend import DoesNotCompile, build_system_of
from crashmatrix.environments.projects.clones import clone
from crashmatrix.environments.projects.published import repro_of_package, repro_of_tree
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import stop_for
from crashmatrix.model.repro import Origin, Repro
from crashmatrix.model.requirements import (
    LocalProject,
    at_version,
    extras_in,
    name_of,
    pinned_version,
    plain_requirement,
)
from crashmatrix.store.services import Services
from crashmatrix.store.strangers_files import members_of

_REPOSITORY = re.compile(r"https://(?:github|gitlab)\.com/(?!sponsors/)\w[\w.-]*/[\w.-]*\w")
_OF_AN_EXTRA = re.compile(r"""(?m)^Requires-Dist: ([^;\n]+); extra == ["']([\w.-]+)["']$""")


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


def source_tree(services: Services, origin: Origin) -> SourceTree:
    """Fetch the clone, or with no repository the source distribution. Raises `CellStopped`."""

    def fetch() -> SourceTree:
        with services.store.leases.for_the_run():
            tree = (_cloned if origin.repository else _published)(services, origin)
        if tree.origin != origin:  # cells ask for the exact release or commit
            services.once(("origin", tree.origin), lambda: tree)
        return tree

    return services.once(("origin", origin), fetch)


def with_sources(services: Services, cell: Cell) -> Cell:
    """Give a cell's suite its tree. Unless the cell names a release, that tree is also built."""
    origin, suite = cell.case.origin, cell.case.suite
    if not (origin and suite) or suite.project:
        return cell
    folder, name = source_tree(services, origin).folder, name_of(origin.package)
    dependencies = cell.repro.dependencies
    if name not in map(name_of, cell.packages()[0]):
        dependencies += (str(LocalProject(folder, extras=extras_in(origin.package))),)
    case = replace(cell.case, suite=replace(suite, project=str(folder), release_of=name))
    return replace(cell, case=case, repro=replace(cell.repro, dependencies=dependencies))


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
    extras: dict[str, list[str]] = {}
    for requirement, extra in _OF_AN_EXTRA.findall(metadata):
        extras.setdefault(name_of(extra), []).append(requirement)
    return SourceTree(
        origin=origin,
        folder=repro.path,
        files=frozenset(member.name for member in members_of(repro.path) if member.open),
        needs=declared_needs(repro.path, repro.name, extras).for_tests,
        env=repro.cases[0].env,
        build_requirements=tuple(filter(None, map(plain_requirement, build_requirements))),
        home=next(iter(_REPOSITORY.findall(metadata)), "").removesuffix(".git"),
    )
