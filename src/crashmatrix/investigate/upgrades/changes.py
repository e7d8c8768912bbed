"""How two sets of packages differ, and which differences can only be applied together. Pure."""

from collections.abc import Collection, Iterable, Mapping
from enum import StrEnum

import msgspec
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from crashmatrix.model.requirements import pinned_version


class Installed(msgspec.Struct, frozen=True, kw_only=True):
    """One package of an environment."""

    # What installs it: `name==version`, `name @ URL` or a path.
    line: str
    version: str
    # The versions of other packages that it accepts.
    requires: dict[str, SpecifierSet] = {}


class PackageChangeKind(StrEnum):
    UPGRADE = "upgrade"
    DOWNGRADE = "downgrade"
    ADDITION = "addition"
    REMOVAL = "removal"
    # It comes from another URL or folder.
    REPLACEMENT = "replacement"


class PackageChange(msgspec.Struct, frozen=True):
    name: str
    kind: PackageChangeKind
    # Its version in each environment, or None where it is absent.
    good: str | None
    bad: str | None

    @property
    def has_releases_between(self) -> bool:
        """Tell whether both sides are releases, so that there may be others between them."""
        return self.kind in (PackageChangeKind.UPGRADE, PackageChangeKind.DOWNGRADE)


# Changes that move together, since their packages pin each other.
Group = tuple[PackageChange, ...]


class Differences:
    def __init__(self, good: Mapping[str, Installed], bad: Mapping[str, Installed]) -> None:
        self._good, self._bad = good, bad
        changes = {}
        for name in sorted({*good, *bad}):
            if change := _change(name, good.get(name), bad.get(name)):
                changes[name] = change
        self.changes = tuple(changes.values())
        self._needs = self._needs_among(changes)
        groups: dict[frozenset[str], Group] = {}
        # A change needs more than any that it needs, so every prefix of the groups installs.
        for name in sorted(changes, key=lambda name: len(self._needs[name])):
            groups[self._needs[name]] = (*groups.get(self._needs[name], ()), changes[name])
        self.groups = tuple(groups.values())

    def names_for(self, groups: Iterable[Group]) -> set[str]:
        """Return the packages of these groups, and those that must move for them to install."""
        return set[str]().union(*(self._needs[group[0].name] for group in groups))

    def lines_with(self, moved: Collection[str]) -> tuple[str, ...]:
        """Return the good environment's requirements, with these packages as in the bad one."""
        lines = []
        for name in sorted({*self._good, *self._bad}):
            is_unchanged = name not in self._needs
            if package := (self._bad if is_unchanged or name in moved else self._good).get(name):
                lines.append(package.line)
        return tuple(lines)

    def dependencies_of(self, name: str) -> set[str]:
        """Return what the package requires in either environment."""
        sides = filter(None, (self._good.get(name), self._bad.get(name)))
        return set[str]().union(*(package.requires for package in sides))

    def _needs_among(self, changed: Collection[str]) -> dict[str, frozenset[str]]:
        """Map each changed package to itself and all that must move with it or before it."""
        direct: dict[str, set[str]] = {name: set() for name in changed}
        for name in changed:
            for other in self.dependencies_of(name).intersection(changed):
                if _fits_only_its_own(self._bad.get(name), other, self._bad, self._good):
                    direct[name].add(other)
                if _fits_only_its_own(self._good.get(name), other, self._good, self._bad):
                    direct[other].add(name)
        needs = {}
        for name in changed:
            reached, waiting = {name}, [name]
            while waiting:
                new = direct[waiting.pop()] - reached
                reached |= new
                waiting += new
            needs[name] = frozenset(reached)
        return needs


def _fits_only_its_own(
    package: Installed | None,
    dependency: str,
    own: Mapping[str, Installed],
    other: Mapping[str, Installed],
) -> bool:
    """Tell whether a package accepts a dependency as in its own environment, but not the other."""
    if package is None or (wanted := package.requires.get(dependency)) is None:
        return False

    def fits(found: Installed | None) -> bool:
        return found is not None and wanted.contains(found.version, prereleases=True)

    return fits(own.get(dependency)) and not fits(other.get(dependency))


def _change(name: str, good: Installed | None, bad: Installed | None) -> PackageChange | None:
    if good is None or bad is None:
        kind = PackageChangeKind.REMOVAL if good else PackageChangeKind.ADDITION
    elif good.line == bad.line:
        return None
    elif not (pinned_version(good.line) and pinned_version(bad.line)):
        kind = PackageChangeKind.REPLACEMENT
    else:
        try:
            old, new = Version(good.version), Version(bad.version)
            if old == new:
                return None
            kind = PackageChangeKind.UPGRADE if old < new else PackageChangeKind.DOWNGRADE
        except InvalidVersion:
            kind = PackageChangeKind.REPLACEMENT
    return PackageChange(name, kind, good.version if good else None, bad.version if bad else None)
