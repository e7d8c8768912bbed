"""A package's releases, and the Python and the dependencies that each had in its time."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby

import msgspec
from msgspec.structs import replace
from packaging.version import InvalidVersion, Version

from crashmatrix.engine.lab import Lab
from crashmatrix.interpreters.package_releases import allows, is_wheel_for
from crashmatrix.model.cells import Cell, Choice, target_of
from crashmatrix.model.requirements import at_version, is_local, name_of, pinned_version
from crashmatrix.store.channels.package_index import Distribution
from crashmatrix.workflows.triage import variants
from crashmatrix.workflows.triage.environments import release_of

_GLIBC_NEEDED = re.compile(r"manylinux_2_(\d+)_")
# Wheels for it run on every maintained distribution, so no interpreter is installed to ask.
_COMMON_GLIBC = 28


def _is_pure(file: Distribution) -> bool:
    return any(tag.platform == "any" for tag in file.tags)


class Published(msgspec.Struct, frozen=True, eq=False):
    name: str
    version: Version
    files: list[Distribution]

    @property
    def yanked(self) -> bool:
        return all(each.yanked for each in self.files)

    @property
    def day(self) -> str | None:
        return min((each.day for each in self.files if each.day), default=None)

    @property
    def is_compiled(self) -> bool:
        """Then a pure wheel is only a fallback, which lacks the code that crashes."""
        return any("linux" in tag.platform for each in self.files for tag in each.tags)

    def wheels_for(self, python: Choice) -> list[Distribution]:
        target, release = target_of(python.request), release_of(python)
        fitting = (f for f in self.files if is_wheel_for(f, release, target.libc, target.arch))
        return [each for each in fitting if allows(each, python.release)]

    def day_on(self, python: Choice) -> str | None:
        """A wheel for a new Python may come long after the release."""
        return min((each.day for each in self.wheels_for(python) if each.day), default=None)

    def is_of_the_time_of(self, python: Choice) -> bool:
        if self.is_compiled and all(map(_is_pure, self.wheels_for(python))):
            return False
        minor = release_of(python).version.minor
        own = any(
            tag.abi.startswith(f"cp3{minor}") for f in self.wheels_for(python) for tag in f.tags
        )
        # A series comes out each October, and other packages have wheels for it by the new year.
        return own or self.day is None or self.day >= f"{2012 + minor}-01-01"


class Stock:
    def __init__(
        self,
        lab: Lab,
        pythons: Sequence[Choice],
        held: Sequence[str] = (),
        compiled: Collection[str] = (),
    ) -> None:
        """`pythons` are oldest first. `held` are the user's requirements, which do not float.

        For the `compiled` packages, a pure fallback counts as no wheel.
        """
        self._lab, self.pythons, self._held = lab, list(pythons), tuple(held)
        self._compiled = compiled
        series = (release_of(each).series for each in pythons)
        self._series = dict(zip(series, pythons, strict=True))
        self._published: dict[str, list[Published]] = {}

    def published(self, name: str) -> list[Published]:
        """Oldest first. Raises `CellStopped` if the index cannot be asked."""
        if name not in self._published:
            files = sorted(self._lab.distributions(name), key=lambda each: each.version)
            groups = groupby(files, lambda each: each.version)
            self._published[name] = [
                self._without_misfits(Published(name, version, list(each)))
                for version, each in groups
            ]
        return self._published[name]

    def _without_misfits(self, release: Published) -> Published:
        """They lose their tags, and still tell the release's day and whether it is yanked."""
        no_fallback = release.name in self._compiled and release.is_compiled
        files = [
            replace(each, tags=frozenset())
            if (no_fallback and _is_pure(each)) or self._needs_newer_glibc(each)
            else each
            for each in release.files
        ]
        return replace(release, files=files)

    def _needs_newer_glibc(self, file: Distribution) -> bool:
        found = (_GLIBC_NEEDED.match(tag.platform) for tag in file.tags)
        needed = min((int(each[1]) if each else 0 for each in found), default=0)
        return bool(self.pythons) and needed > _COMMON_GLIBC and needed > self._glibc

    @cached_property
    def _glibc(self) -> int:
        return self._lab.glibc(self.pythons[-1])

    def release(self, name: str, version: str | None) -> Published | None:
        with suppress(InvalidVersion):
            wanted = Version(version or "")
            return next((each for each in self.published(name) if each.version == wanted), None)
        return None

    def line(self, name: str, around: str | None = None) -> list[Published]:
        """The final releases; with a pre-release in question, those of its version too."""
        near = Version(around) if around else None
        early = near.base_version if near and near.is_prerelease else None
        everything = self.published(name)
        line = [
            e for e in everything if not e.version.is_prerelease or e.version.base_version == early
        ]
        # The newest must be one that an installer would choose.
        while line and line[-1].yanked and line[-1].version != near:
            line.pop()
        return line or everything

    def usable(self, name: str, around: str | None = None) -> list[Published]:
        return [each for each in self.line(name, around) if self.series_for([each])]

    def series_for(self, releases: Iterable[Published]) -> list[Choice]:
        """The newest Python of each series for which they all have wheels."""
        releases = list(releases)
        return [p for p in self._series.values() if all(each.wheels_for(p) for each in releases)]

    def pythons_for(self, releases: Sequence[Published]) -> list[Choice]:
        series = {release_of(each).series for each in self.series_for(releases)}
        return [each for each in self.pythons if release_of(each).series in series]

    def python_for(
        self, releases: Sequence[Published], near: Choice | None = None
    ) -> Choice | None:
        """One of their own time: `near` or the nearest to it, and else the newest."""
        fitting = self.series_for(releases)
        timely = [p for p in fitting if all(each.is_of_the_time_of(p) for each in releases)]
        options = timely or fitting[:1]
        if near is None or not options:
            return next(reversed(options), None)
        minor = release_of(near).version.minor
        nearest = min(options, key=lambda each: abs(release_of(each).version.minor - minor))
        same = release_of(nearest).series == release_of(near).series
        return near if same and all(each.wheels_for(near) for each in releases) else nearest

    def pins_of(self, cell: Cell) -> list[Published]:
        requirements = (each for each in cell.packages()[0] if not is_local(each))
        releases = (self.release(name_of(each), pinned_version(each)) for each in requirements)
        return [each for each in releases if each]

    def in_its_time(self, cell: Cell, release: Published, *, newest: bool = False) -> Cell | None:
        """The cell with this release. All else is of its day, or the `newest` that there is."""
        own = (
            each if each in self._held else at_version(each) for each in cell.options.requirements
        )
        floating = with_version(
            cell.with_options(requirements=tuple(own)), release.name, release.version
        )
        held = [each for each in self.pins_of(floating) if each is not release]
        near = None if newest else cell.choice
        python = self.python_for([release, *held], near) or self.python_for([release], near)
        if python is None:
            return None
        dated = floating.with_options(as_of=None if newest else release.day_on(python))
        return replace(variants.on(dated, python), ceilings=())


def with_version(cell: Cell, name: str, version: object) -> Cell:
    own = next((each for each in cell.packages()[0] if name_of(each) == name), name)
    given = {name_of(each): each for each in cell.options.requirements}
    return cell.with_options(
        requirements=tuple((given | {name: at_version(own, version)}).values())
    )


def coarse_to_fine(releases: Sequence[Published]) -> Iterator[Published]:
    """The newest, and then always into the widest gap, so that a short stretch is met early."""
    yield from releases[-1:]
    gaps = [(-1, len(releases) - 1)]
    while gaps:
        before, after = gaps.pop(0)
        if after - before > 1:
            yield releases[middle := (before + after + 1) // 2]
            gaps += [(middle, after), (before, middle)]
