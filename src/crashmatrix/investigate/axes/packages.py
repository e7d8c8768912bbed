"""Bisecting over a package's releases on PyPI or conda-forge, on one interpreter."""

from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from crashmatrix.interpreters.package_releases import PackageReleases
from crashmatrix.investigate.axes import links
from crashmatrix.investigate.bisect.axis import Axis, Point
from crashmatrix.investigate.bisect.findings import EndKind
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import UsageError
from crashmatrix.model.requirements import name_of, overridden


def parse_package(text: str) -> Requirement:
    with suppress(InvalidRequirement):
        if not ((wanted := Requirement(text.strip())).url or wanted.marker):
            return wanted
    raise UsageError(
        f"--package: {text!r} is not a name with an optional range, such as 'numpy>=1.24,<2'; "
        "for a project of your own, use --git"
    )


def package_axis(cell: Cell, wanted: Requirement, releases: PackageReleases) -> Axis:
    """The cell with each release of the package in turn."""
    name = name_of(wanted.name)
    kept = tuple(each for each in cell.options.requirements if name_of(each) != name)
    points = {}
    for version in _in_range(releases.source, wanted, sorted(releases.versions)):
        text, gap = releases.versions[version], releases.unfit.get(version, "")
        pin = (f"{releases.spelled}=={text}",)
        pinned = cell.with_options(requirements=(*kept, *pin))
        if releases.builds_a_project:
            others = overridden(cell.options.build_requirements, pin)
            pinned = pinned.with_options(build_requirements=(*others, *pin))
        points[text] = Point(
            name=text, cell=None if gap else pinned, gap=gap, gap_kind=EndKind.NO_WHEEL
        )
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
    chosen = [each for each in releases if wanted.specifier.contains(each, prereleases=early)]
    if len(chosen) < 2:
        raise UsageError(
            f"--package: {wanted} names {f'only {chosen[0]}' if chosen else 'no release'}, and "
            f"bisecting takes two; {source} has {releases[0]} to {releases[-1]}"
        )
    return chosen
