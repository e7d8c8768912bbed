"""From a guilty change to the guilty release: the axis between its good and its bad version."""

from collections.abc import Sequence

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.version import Version

from crashmatrix.engine.lab import Lab
from crashmatrix.environments.package_releases import PackageReleases
from crashmatrix.investigate.axes import links
from crashmatrix.investigate.bisect.axis import Axis, Point
from crashmatrix.investigate.bisect.findings import Boundary, CaseBisection, EndKind
from crashmatrix.investigate.upgrades.changes import Group, PackageChange, PackageChangeKind
from crashmatrix.investigate.upgrades.ends import with_packages
from crashmatrix.model.cells import Cell
from crashmatrix.model.requirements import name_of, pinned_version

# Names the side on which a package is not installed.
ABSENT = "none"


def side_names(change: PackageChange) -> tuple[str, str]:
    """Return what the good and the bad side are called on the change's axis."""
    good, bad = change.good or ABSENT, change.bad or ABSENT
    return (f"{good} (good)", f"{bad} (bad)") if good == bad else (good, bad)


def axis_for(lab: Lab, changes: Group, good: Cell, bad: Cell, dependencies: set[str]) -> Axis:
    """Return the first change's releases, oldest first, between two cells that differ in `changes`.

    The packages of the other changes follow as the installer sees fit. A release that cannot run
    with all else held still is tried again with its `dependencies` free to move too.
    """
    change = changes[0]
    good_name, bad_name = side_names(change)
    ends = [Point(name=good_name, cell=good), Point(name=bad_name, cell=bad)]
    if not change.has_releases_between:
        return Axis(name=change.name, points=tuple(ends), package=change.name)
    oldest, newest = ends if change.kind is PackageChangeKind.UPGRADE else ends[::-1]
    releases = _releases(lab, bad, change.name)
    followers = {other.name for other in changes[1:]}
    points = [oldest]
    for version in _between(releases, oldest.name, newest.name):
        text = releases.versions[version]
        if gap := releases.unfit.get(version):
            points.append(Point(name=text, gap=gap, gap_kind=EndKind.NO_WHEEL))
            continue
        held = with_packages(bad, [f"{releases.spelled}=={text}"])
        cells = [_freeing(held, followers), _freeing(held, followers | dependencies)]
        if held.options.no_deps:
            # The installer may refuse these packages, and without it none can follow.
            cells.insert(len(cells) if followers else 0, held)
        points.append(Point(name=text, cell=cells[0], fallbacks=tuple(cells[1:])))
    points.append(newest)

    def compare(before: str, after: str) -> str | None:
        cell = next(point.cell for point in points if point.name == after)
        return links.between_releases(releases.addresses(cell or bad), before, after)

    return Axis(name=change.name, points=tuple(points), package=change.name, compare=compare)


def boundaries_of(lab: Lab, changes: Group, found: CaseBisection) -> tuple[Boundary, ...]:
    """Return where the bug comes or goes. A package that moves there too gets the same boundary."""
    boundaries = []
    for boundary in found.boundaries:
        if not (boundary.begins_bug or boundary.ends_bug):
            continue
        boundaries.append(boundary)
        old, new = found.probes[boundary.before], found.probes[boundary.after]
        for change in changes[1:]:
            before, after = (side.result.packages.get(change.name, ABSENT) for side in (old, new))
            if before == after:
                continue
            skipped: Sequence[Version] = ()
            if change.has_releases_between and ABSENT not in (before, after):
                skipped = _between(_releases(lab, new.cell, change.name), before, after)
            others = [text for text in boundary.also_changed if name_of(text) != change.name]
            own = replace(
                boundary,
                axis=change.name,
                before=before,
                after=after,
                untested=tuple(map(str, skipped)),
                also_changed=(f"{boundary.axis} {boundary.before} -> {boundary.after}", *others),
                compare=None,
            )
            boundaries.append(own)
    return tuple(boundaries)


def _releases(lab: Lab, cell: Cell, name: str) -> PackageReleases:
    # With a lower bound, a release that has no wheel is built, as the two ends may have been.
    return lab.package_releases(cell, Requirement(f"{name}>=0"))


def _between(releases: PackageReleases, one: str, other: str) -> Sequence[Version]:
    oldest, newest = sorted((Version(one), Version(other)))
    is_early = oldest.is_prerelease or newest.is_prerelease
    between = sorted(version for version in releases.versions if oldest < version < newest)
    return [version for version in between if is_early or not version.is_prerelease]


def _freeing(cell: Cell, names: set[str]) -> Cell:
    """Return the cell with these packages at whichever versions fit the others."""
    lines = []
    for line in cell.options.requirements:
        is_freed = name_of(line) in names and pinned_version(line)
        lines.append(name_of(line) if is_freed else line)
    return cell.with_options(requirements=tuple(lines), no_deps=False)
