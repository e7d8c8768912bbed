"""Bisecting over a package's releases on PyPI or conda-forge, on one interpreter."""

import re
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import distributions

from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import compatible_tags, cpython_tags
from packaging.version import InvalidVersion, Version

from crashmatrix.interpreters.interpreter import interpreter_for
from crashmatrix.interpreters.packages import packages_for
from crashmatrix.interpreters.projects.wheels import with_projects_built
from crashmatrix.model.cells import Cell
from crashmatrix.model.environment import Environment
from crashmatrix.model.errors import CellStopped, UsageError
from crashmatrix.model.requirements import name_of
from crashmatrix.model.versions import python_matches
from crashmatrix.model.vocabulary import Libc
from crashmatrix.store.channels import conda
from crashmatrix.store.channels.package_index import Distribution, distributions_of
from crashmatrix.store.services import Services
from crashmatrix.workflows.bisect import links
from crashmatrix.workflows.bisect.axis import Axis
from crashmatrix.workflows.bisect.probing import Point

_LOWER_BOUNDS = (">", ">=", "==", "~=", "===")


def parse_package(text: str) -> Requirement:
    with suppress(InvalidRequirement):
        if not ((wanted := Requirement(text.strip())).url or wanted.marker):
            return wanted
    raise UsageError(
        f"--package: {text!r} is not a name with an optional range, such as 'numpy>=1.24,<2'; "
        "for a project of your own, use --git"
    )


def package_axis(services: Services, cell: Cell, wanted: Requirement) -> Axis:
    """The cell with each release of the package in turn."""
    name = name_of(wanted.name)
    environment = interpreter_for(services, cell.choice).environment
    pypi, from_conda = ({name_of(each): each for each in side} for side in cell.packages())
    if name in from_conda:
        # conda-forge tells `_` from `-`.
        spelled = re.split(r"[^\w.-]", from_conda[name])[0]
        source, releases = "conda-forge", _conda_releases(services, spelled, environment)
        gaps = {}
    else:
        extras = wanted.extras or (Requirement(pypi[name]).extras if name in pypi else ())
        spelled = f"{name}[{','.join(sorted(extras))}]" if extras else name
        files = distributions_of(services, name)
        source, releases = "the package index", {each.version: str(each.version) for each in files}
        gaps = unfit_releases(files, wanted.specifier, environment)

    kept = tuple(each for each in cell.options.requirements if name_of(each) != name)
    cells = {
        releases[version]: replace(
            cell,
            options=replace(cell.options, requirements=(*kept, f"{spelled}=={releases[version]}")),
        )
        for version in _in_range(source, wanted, sorted(releases))
    }
    points = tuple(
        Point(name=version, gap=gap)
        if (gap := gaps.get(Version(version)))
        else Point(name=version, cell=each)
        for version, each in cells.items()
    )
    if all(point.gap for point in points):
        raise UsageError(
            f"--package: no release of {wanted} fits Python {environment.python} (the newest "
            f"{points[-1].gap}); choose another with --python"
        )

    def compare(before: str, after: str) -> str | None:
        addresses = _project_addresses(services, name, cells[after])
        return links.between_releases(addresses, before, after)

    return Axis(name=name, points=points, package=name, compare=compare)


def unfit_releases(
    files: Sequence[Distribution], specifier: SpecifierSet, environment: Environment
) -> dict[Version, str]:
    """Why some releases are not worth a try, which may mean a long build that fails."""
    series = Version(environment.python).release[:2]
    abi = "cp{}{}".format(*series) + ("t" if environment.free_threaded else "m" * (series < (3, 8)))
    tags = (*cpython_tags(series, [abi], ["any"]), *compatible_tags(series, None, ["any"]))
    pythons = {(tag.interpreter, tag.abi) for tag in tags}
    family = "musllinux" if environment.libc is Libc.MUSL else "manylinux"
    platform = re.compile(rf"any|({family}\w*|linux)_{environment.arch}")
    with_wheels = [
        file.version
        for file in files
        for tag in file.tags
        if (tag.interpreter, tag.abi) in pythons and platform.fullmatch(tag.platform)
    ]
    reasons = {}
    if with_wheels and not any(clause.operator in _LOWER_BOUNDS for clause in specifier):
        oldest = min(with_wheels)
        reason = "has no wheel for this Python; a lower bound in --package builds it from source"
        reasons = {file.version: reason for file in files if file.version < oldest}
    allowed = {file.version for file in files if _allows(file, environment.python)}
    return reasons | {
        file.version: f"requires Python {file.requires_python}"
        for file in files
        if file.version not in allowed
    }


def _allows(file: Distribution, python: str) -> bool:
    try:
        return python_matches(file.requires_python or "", python)
    except InvalidSpecifier:
        return True


def _in_range(source: str, wanted: Requirement, releases: list[Version]) -> list[Version]:
    if not releases:
        raise UsageError(f"--package: {source} has no release of {wanted.name}; check the name")
    early = bool(wanted.specifier.prereleases)
    chosen = [each for each in releases if wanted.specifier.contains(each, prereleases=early)]
    if len(chosen) < 2:
        raise UsageError(
            f"--package: {wanted} names {f'only {chosen[0]}' if chosen else 'no release'}, and "
            f"bisecting takes two; {source} has {releases[0]} to {releases[-1]}"
        )
    return chosen


def _conda_releases(services: Services, name: str, environment: Environment) -> dict[Version, str]:
    releases = {}
    for text in sorted(
        {each.version for each in conda.builds_of(services, name, environment.arch)}
    ):
        try:
            releases[Version(text)] = text
        except InvalidVersion:
            services.progress.note(f"{name} {text} is left out, since its place is not clear")
    return releases


def _project_addresses(services: Services, name: str, cell: Cell) -> list[str]:
    """From the metadata of a release from PyPI that has run, and so is installed."""
    pypi, from_conda = cell.packages()
    if name not in map(name_of, pypi):
        return []
    try:
        interpreter = interpreter_for(services, cell.choice, from_conda)
        site = packages_for(
            services, interpreter, with_projects_built(services, interpreter, cell)
        ).site
    except CellStopped:
        return []
    return [
        value.rpartition(" ")[2]
        for each in distributions(name=name, path=[str(site)])
        for field in ("Project-URL", "Home-page", "Download-URL")
        for value in each.metadata.get_all(field) or ()
    ]
