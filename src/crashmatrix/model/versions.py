"""What users type to name Python versions: `3.11.1`, `3.13t`, `3.11.*`, `>=3.10,<3.13`, a path."""

import re
from collections.abc import Collection, Iterable
from enum import Enum, auto
from functools import cache
from pathlib import Path

import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from crashmatrix.model.errors import UsageError
from crashmatrix.model.privacy import expanded

OLDEST_SUPPORTED = Version("3.7.0a0")
OLDEST_DEFAULT_SERIES = (3, 9)

_SERIES = re.compile(r"\d+\.\d+")
_RELEASE = re.compile(r"\d+\.\d+\.\d+((a|b|rc)\d+)?")
_FREE_THREADED = re.compile(r"(?<=[\d*])t\b")
_ARCHIVES = (".tar.xz", ".tar.gz", ".tar.bz2", ".tgz", ".tar")


class Release(msgspec.Struct, frozen=True, order=True):
    """A CPython version as users write it: `3.13.1t` is free-threaded."""

    version: Version
    free_threaded: bool = False

    @staticmethod
    @cache
    def parse(text: str) -> "Release | None":
        """Parse a version. Return None for anything else, such as a range or a path."""
        try:
            return Release(Version(text.rstrip("t+")), text.endswith("t"))
        except InvalidVersion:
            return None

    @property
    def series(self) -> str:
        return f"{self.version.major}.{self.version.minor}"

    @property
    def is_exact(self) -> bool:
        return len(self.version.release) == 3

    @property
    def can_be_free_threaded(self) -> bool:
        return self.version.release >= (3, 13)

    def spelled(self, text: object) -> str:
        """Format a series or version, with a `t` if this release is free-threaded."""
        return f"{text}t" if self.free_threaded else str(text)

    def __str__(self) -> str:
        return self.spelled(self.version)


class SpecKind(Enum):
    RELEASE = auto()
    SERIES = auto()
    RANGE = auto()
    LATEST = auto()
    PRERELEASE = auto()


class PythonSpec(msgspec.Struct, frozen=True):
    kind: SpecKind
    specifier: SpecifierSet
    free_threaded: bool

    @property
    def exact(self) -> Version | None:
        """Return the release if the spec names exactly one, and otherwise None."""
        return (
            Version(next(iter(self.specifier)).version) if self.kind is SpecKind.RELEASE else None
        )

    def select(self, releases: Iterable[Version], *, unreleased: bool = False) -> list[Version]:
        """Return the releases that the spec stands for, oldest first.

        With `unreleased`, a series that has no final release gives its newest pre-release.
        """
        if exact := self.exact:
            return [exact] if exact in releases else []
        known = sorted({release for release in releases if release >= OLDEST_SUPPORTED})
        if self.kind is SpecKind.PRERELEASE:
            return [newest for newest in known[-1:] if newest.is_prerelease]
        early = bool(self.specifier.prereleases) or (unreleased and self.kind is SpecKind.SERIES)
        matching = [
            release
            for release in known
            if (early or not release.is_prerelease)
            and self.specifier.contains(release, prereleases=True)
        ]
        return matching if self.kind is SpecKind.RANGE else matching[-1:]

    def spelled(self, version: Version | str) -> str:
        return f"{version}t" if self.free_threaded else str(version)


def is_path(text: str) -> bool:
    return "/" in text or text.startswith((".", "~")) or text.endswith(_ARCHIVES)


def split_revision(text: str) -> tuple[Path, str | None]:
    """Split `DIR@REV` into a checkout's path and a revision. A plain path has no revision."""
    folder, at, revision = text.rpartition("@")
    if at and not expanded(text).exists():
        return expanded(folder), revision
    return expanded(text), None


def is_source_tree(text: str) -> bool:
    """Tell whether a path names a CPython tarball, checkout or commit, not an interpreter."""
    path, revision = split_revision(text)
    is_checkout = (path / "Include/patchlevel.h").exists()
    return text.endswith(_ARCHIVES) or is_checkout or (revision is not None and path.is_dir())


@cache
def parse_python(text: str) -> PythonSpec:
    bare, marks = _FREE_THREADED.subn("", text.strip().lower())
    named = {"latest": SpecKind.LATEST, "prerelease": SpecKind.PRERELEASE}
    if (word := bare.removesuffix("-t")) in named:
        return PythonSpec(named[word], SpecifierSet(), word != bare)
    if _SERIES.fullmatch(bare) or _RELEASE.fullmatch(bare):
        kind = SpecKind.SERIES if _SERIES.fullmatch(bare) else SpecKind.RELEASE
        if Version(bare) < OLDEST_SUPPORTED:
            raise UsageError(f"Python {text} is too old; crashmatrix tests 3.7 and newer")
    else:
        kind = SpecKind.RANGE
    try:
        if not bare or bare.isdecimal():
            raise InvalidSpecifier(bare)
        return PythonSpec(kind, parse_specifier(bare), bool(marks))
    except InvalidSpecifier:
        raise UsageError(
            f"{text!r} names no Python; write a release (3.11.1), a series (3.11, 3.13t), "
            "a range ('3.11.*', '>=3.10,<3.13') or a path (./python)"
        ) from None


@cache
def parse_specifier(text: str) -> SpecifierSet:
    """Parse a version specifier. A bare `3.11` means the series, and `3.11.1` one release."""
    text = text.strip()
    if text[:1].isdigit():
        return SpecifierSet(f"=={text}.*" if _SERIES.fullmatch(text) else f"=={text}")
    return SpecifierSet(text)


@cache
def python_matches(specifier: str, version: str) -> bool:
    """Tell whether a version of Python satisfies a specifier.

    A pre-release counts as its final release, unless the specifier names a pre-release.
    """
    wanted, found = parse_specifier(specifier), Version(version)
    names_one = any(re.search(r"\d(a|b|c|rc|\.?dev)", clause.version) for clause in wanted)
    return wanted.contains(found if names_one else Version(found.base_version), prereleases=True)


def allowed_series(required: str | None, usual: list[str]) -> list[str]:
    """Return the series that `required` allows, among `usual` and the older supported ones."""
    if not required:
        return usual
    older = [f"3.{minor}" for minor in range(OLDEST_SUPPORTED.minor, OLDEST_DEFAULT_SERIES[1])]
    return [series for series in (*older, *usual) if python_matches(required, f"{series}.999")]


def with_predecessors(versions: Collection[Version]) -> set[Version]:
    """Add the releases that must have come before: earlier patches, and each series' first."""
    patches = []
    for version in versions:
        patches += [f"{version.major}.{version.minor}.{micro}" for micro in range(version.micro)]
    newest = max((version.minor for version in versions), default=0)
    firsts = (f"3.{minor}.0" for minor in range(OLDEST_SUPPORTED.minor, newest))
    return {*versions, *map(Version, {*patches, *firsts})}
