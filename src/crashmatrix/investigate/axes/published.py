"""A package's published releases, and the Pythons that each of them can be installed on."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby

import msgspec
from msgspec.structs import replace
from packaging.version import InvalidVersion, Version

from crashmatrix.engine.lab import Lab
from crashmatrix.environments.projects.confined_builds import tool_days
from crashmatrix.investigate.conditions import moved_to
from crashmatrix.investigate.pythons import by_series, release_of
from crashmatrix.model.cells import Cell, Choice, target_of
from crashmatrix.model.requirements import at_version, is_local, name_of, pinned_version, url_of
from crashmatrix.store.channels.package_index import Distribution, allows, is_wheel_for

_PURE = re.compile(r"py3-none-any\.whl")
_GLIBC_NEEDED = re.compile(r"manylinux_2_(\d+)_")
# Wheels for this glibc run on every maintained distribution, so no interpreter need be asked.
_COMMON_GLIBC = 28


def _is_pure(file: Distribution) -> bool:
    return any(tag.platform == "any" for tag in file.tags)


class PublishedRelease(msgspec.Struct, frozen=True, eq=False):
    """One release of a package. Days are those of uploads, as in 2023-06-13."""

    name: str
    version: Version
    files: list[Distribution]
    # Whether its source distribution may serve where no wheel does.
    may_build: bool = False

    @property
    def day(self) -> str | None:
        return min((file.day for file in self.files if file.day), default=None)

    @property
    def is_compiled(self) -> bool:
        """Tell whether the release has Linux wheels. A pure wheel beside them lacks native code."""
        return any("linux" in tag.platform for file in self.files for tag in file.tags)

    def files_for(self, python: Choice) -> list[Distribution]:
        """Return the release's wheels for a Python, or else its sources if building is allowed."""
        names = [file.filename for file in self.files]
        # An installer would take a pure wheel before the sources.
        if (
            (wheels := self.wheels_for(python))
            or not self.may_build
            or _PURE.search(" ".join(names))
        ):
            return wheels
        sources = [file for file in self.files if file.filename.endswith((".tar.gz", ".zip"))]
        return [file for file in sources if allows(file, python.release)]

    def wheels_for(self, python: Choice) -> list[Distribution]:
        target, release = target_of(python.request), release_of(python)
        return [
            file
            for file in self.files
            if is_wheel_for(file, release, target.libc, target.arch)
            and allows(file, python.release)
        ]

    def day_on(self, python: Choice) -> str | None:
        """Return the day of its wheel for this Python, which may be long after the release."""
        if not (wheels := self.wheels_for(python)) and self.may_build:
            return tool_days(self.day, release_of(python), is_old=True)[0]
        return min((file.day for file in wheels if file.day), default=None)

    def is_contemporary_with(self, python: Choice) -> bool:
        wheels, minor = self.files_for(python), release_of(python).version.minor
        if self.is_compiled and all(map(_is_pure, wheels)):
            return False
        if any(tag.abi.startswith(f"cp3{minor}") for file in wheels for tag in file.tags):
            return True
        # A series comes out each October, and other packages have wheels for it by the new year.
        return self.day is None or self.day >= f"{2012 + minor}-01-01"


class ReleaseIndex:
    """Looks up releases and their wheels.

    Methods raise `CellStopped` if the index is unreachable.
    """

    def __init__(self, lab: Lab, pythons: Sequence[Choice], compiled: Collection[str] = ()) -> None:
        """Index releases for `pythons`, oldest first. `compiled` packages need a native wheel."""
        self._lab, self.pythons, self._compiled = lab, list(pythons), compiled
        self._newest_of_each_series = [series[-1] for series in by_series(pythons)]
        self._published: dict[str, list[PublishedRelease]] = {}
        self.buildable: set[str] = set()

    def allow_builds(self, name: str, *, allowed: bool = True) -> None:
        """Allow or forbid building the package's releases that have no wheel."""
        self.buildable = self.buildable | {name} if allowed else self.buildable - {name}
        self._published.pop(name, None)

    def release(self, name: str, version: str | None) -> PublishedRelease | None:
        with suppress(InvalidVersion):
            wanted = Version(version or "")
            return next((found for found in self._all(name) if found.version == wanted), None)
        return None

    def releases(self, name: str, around: str | None = None) -> list[PublishedRelease]:
        """Return the final releases, oldest first; around a pre-release, its siblings too."""
        near = Version(around) if around else None
        early = near.base_version if near and near.is_prerelease else None
        releases = []
        for release in self._all(name):
            version = release.version
            if version.is_prerelease and version.base_version != early:
                continue
            # 0.0.0 only reserves a name, or is a build that lost its version.
            if any(version.release) or version == near:
                releases.append(release)
        # The newest must be one that an installer would choose.
        while releases and releases[-1].version != near:
            if not all(file.yanked for file in releases[-1].files):
                break
            releases.pop()
        return releases or self._all(name)

    def usable(self, name: str, around: str | None = None) -> list[PublishedRelease]:
        return [release for release in self.releases(name, around) if self.series_for([release])]

    def unusable(self, name: str) -> list[PublishedRelease]:
        """Return the package's releases that cannot be installed on any of the Pythons."""
        usable = self.usable(name)
        return [release for release in self.releases(name) if release not in usable]

    def series_for(self, releases: Sequence[PublishedRelease]) -> list[Choice]:
        """Return the newest Python of each series for which all the releases have wheels."""
        pythons = self._newest_of_each_series
        for release in releases:
            pythons = list(filter(release.files_for, pythons))
        return pythons

    def pythons_for(self, releases: Sequence[PublishedRelease]) -> list[Choice]:
        series = {release_of(python).series for python in self.series_for(releases)}
        return [python for python in self.pythons if release_of(python).series in series]

    def python_for(
        self, releases: Sequence[PublishedRelease], near: Choice | None = None
    ) -> Choice | None:
        """Choose a Python of the releases' own time: the nearest to `near`, or else the newest."""
        fitting = contemporary = self.series_for(releases)
        for release in releases:
            contemporary = list(filter(release.is_contemporary_with, contemporary))
        options = contemporary or fitting[:1]
        if near is None or not options:
            return next(reversed(options), None)
        minor = release_of(near).version.minor
        nearest = min(options, key=lambda python: abs(release_of(python).version.minor - minor))
        is_same_series = release_of(nearest).series == release_of(near).series
        fits = all(release.files_for(near) for release in releases)
        return near if is_same_series and fits else nearest

    def pins_of(self, cell: Cell) -> list[PublishedRelease]:
        """Return the releases that the cell asks the index for by their exact version."""
        pins = []
        for requirement in cell.packages()[0]:
            if version := pinned_version(requirement):
                pins.append(self.release(name_of(requirement), version))
        return list(filter(None, pins))

    def as_released(
        self,
        cell: Cell,
        release: PublishedRelease,
        kept: Collection[str] = (),
        *,
        newest: bool = False,
    ) -> Cell | None:
        """Return the cell with this release, and the Python and other packages of its day.

        The requirements in `kept` stay as they are. With `newest`, all else is today's. Return
        None if no Python has a wheel of the release.
        """
        for requirement in _from_the_index(cell):
            if requirement not in kept and at_version(requirement) != requirement:
                cell = with_version(cell, name_of(requirement), None)
        cell = with_version(cell, release.name, release.version)
        near = None if newest else cell.choice
        python = self.python_for(self.pins_of(cell), near) or self.python_for([release], near)
        if python is None:
            return None
        if newest and release.may_build:  # sources are not tied to the Pythons of their time
            python = (self.series_for(self.pins_of(cell)) or [python])[-1]
        dated = cell.with_options(as_of=None if newest else release.day_on(python))
        return with_release(replace(moved_to(dated, python), ceilings=()), release)

    def _all(self, name: str) -> list[PublishedRelease]:
        if name not in self._published:
            files = sorted(self._lab.distributions(name), key=lambda file: file.version)
            self._published[name] = [
                self._without_unusable_wheels(
                    PublishedRelease(name, version, list(group), name in self.buildable)
                )
                for version, group in groupby(files, lambda file: file.version)
            ]
        return self._published[name]

    def _without_unusable_wheels(self, release: PublishedRelease) -> PublishedRelease:
        """Clear the tags of unusable wheels, but keep their upload day and yanked state."""
        needs_native_code = release.name in self._compiled and release.is_compiled
        files = []
        for file in release.files:
            is_unusable = (needs_native_code and _is_pure(file)) or self._needs_newer_glibc(file)
            files.append(replace(file, tags=frozenset()) if is_unusable else file)
        return replace(release, files=files)

    def _needs_newer_glibc(self, file: Distribution) -> bool:
        matches = (_GLIBC_NEEDED.match(tag.platform) for tag in file.tags)
        needed = min((int(match[1]) if match else 0 for match in matches), default=0)
        return bool(self.pythons) and needed > _COMMON_GLIBC and needed > self._glibc

    @cached_property
    def _glibc(self) -> int:
        return self._lab.glibc(self.pythons[-1])


def _from_the_index(cell: Cell) -> list[str]:
    return [line for line in cell.packages()[0] if not (is_local(line) or url_of(line))]


def named_packages(cell: Cell) -> list[str]:
    """Return the packages that the cell asks for by name, and not by path or address."""
    names = [name_of(line) for line in (*_from_the_index(cell), *cell.packages()[1])]
    # What a project's tests need is no likelier to be at fault than what the project does.
    return [name for name in names if not is_for_its_tests(cell, name)]


def is_for_its_tests(cell: Cell, name: str) -> bool:
    is_needed = name in map(name_of, cell.repro.dependencies)
    return is_needed and cell.case.origin is not None and name != name_of(cell.case.origin.package)


def with_release(cell: Cell, release: PublishedRelease) -> Cell:
    """Return the cell with this release, which is built if it has no wheel."""
    cell = with_version(cell, release.name, release.version)
    return cell if release.wheels_for(cell.choice) else cell.with_options(builds_sdists=True)


def with_version(cell: Cell, name: str, version: object) -> Cell:
    """Return the cell with the package at this version, or at any for None."""
    current = next((line for line in cell.packages()[0] if name_of(line) == name), name)
    requirements = {name_of(line): line for line in cell.options.requirements}
    requirements[name] = at_version(current, version)
    return cell.with_options(requirements=tuple(requirements.values()))


def coarse_to_fine(releases: Sequence[PublishedRelease]) -> Iterator[PublishedRelease]:
    """Yield the newest, then always the middle of the widest gap, to meet a short range early."""
    yield from releases[-1:]
    gaps = [(-1, len(releases) - 1)]
    while gaps:
        before, after = gaps.pop(0)
        if after - before > 1:
            middle = (before + after + 1) // 2
            yield releases[middle]
            gaps += [(middle, after), (before, middle)]
