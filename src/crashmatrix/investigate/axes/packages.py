"""Bisecting over a package's releases on PyPI or conda-forge, on one interpreter."""

from collections.abc import Callable, Collection
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from crashmatrix.environments.package_releases import PackageReleases
from crashmatrix.investigate.axes import links
from crashmatrix.investigate.bisect.axis import Axis, Point
from crashmatrix.investigate.bisect.findings import CaseBisection, EndKind
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import UsageError
from crashmatrix.model.requirements import name_of, overridden

_ROUNDS_OF_BUILDS = 4


def parse_package(text: str) -> Requirement:
    with suppress(InvalidRequirement):
        if not ((wanted := Requirement(text.strip())).url or wanted.marker):
            return wanted
    raise UsageError(
        f"--package: {text!r} is not a name with an optional range, such as 'numpy>=1.24,<2'; "
        "for a project of your own, use --git"
    )


def bisect_package(
    cell: Cell,
    wanted: Requirement,
    releases: PackageReleases,
    search: Callable[[Axis], CaseBisection],
) -> CaseBisection:
    """Bisect the releases, and then build those beside a range that were left out at first."""
    building: set[str] = set()
    for _ in range(_ROUNDS_OF_BUILDS):
        found = search(package_axis(cell, wanted, releases, building))
        ends = []
        for span in found.spans:
            ends += [end for end in (span.older_end, span.newer_end) if end]
        beside = {end.neighbor or "" for end in ends if end.kind is EndKind.NO_WHEEL}
        if not (more := {*unbuilt_between(found), *beside} - building):
            break
        building |= more
    return found


def unbuilt_between(found: CaseBisection) -> list[str]:
    """Return the releases that were never tried, between one with the bug and one without."""
    unbuilt = []
    for boundary in found.boundaries:
        if boundary.clean_side:
            unbuilt += [version for version in boundary.untested if version not in found.probes]
    return unbuilt


def package_axis(
    cell: Cell, wanted: Requirement, releases: PackageReleases, building: Collection[str] = ()
) -> Axis:
    """Return an axis of the package's releases.

    Releases in `building` are tried without a wheel.
    """
    name = name_of(wanted.name)
    kept = tuple(line for line in cell.options.requirements if name_of(line) != name)
    points = {}
    for version in _in_range(releases.source, wanted, sorted(releases.versions)):
        text, gap = releases.versions[version], releases.unfit.get(version, "")
        has_no_wheel = version in releases.without_wheels
        if has_no_wheel and (text in building or cell.options.must_build == name):
            gap = ""
        pin = (f"{releases.spelled}=={text}",)
        pinned = cell.with_options(requirements=(*kept, *pin))
        if releases.builds_a_project:
            others = overridden(cell.options.build_requirements, pin)
            pinned = pinned.with_options(build_requirements=(*others, *pin))
        cells = [pinned]
        if has_no_wheel:
            # Confined, and with the tools of its time. The user's own repro may need their set-up.
            built = pinned.with_options(builds_sdists=True)
            cells = [built] if cell.options.wheels_only else [built, pinned]
        points[text] = Point(name=text, cell=cells[0], fallbacks=tuple(cells[1:]))
        if gap:
            points[text] = Point(name=text, gap=gap, gap_kind=EndKind.NO_WHEEL)
    if all(point.gap for point in points.values()):
        raise UsageError(
            f"--package: no release of {wanted} fits Python {cell.choice.release} (the newest "
            f"{gap}); choose another with --python"
        )

    def compare(before: str, after: str) -> str | None:
        return links.between_releases(releases.addresses(points[after].cell or cell), before, after)

    return Axis(name=name, points=tuple(points.values()), package=name, compare=compare)


def _in_range(source: str, wanted: Requirement, releases: list[Version]) -> list[Version]:
    if not releases:
        raise UsageError(f"--package: {source} has no release of {wanted.name}; check the name")
    early = bool(wanted.specifier.prereleases)
    chosen = [
        version for version in releases if wanted.specifier.contains(version, prereleases=early)
    ]
    if len(chosen) < 2:
        raise UsageError(
            f"--package: {wanted} names {f'only {chosen[0]}' if chosen else 'no release'}, and "
            f"bisecting takes two; {source} has {releases[0]} to {releases[-1]}"
        )
    return chosen
