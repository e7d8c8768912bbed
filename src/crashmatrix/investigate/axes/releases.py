"""Bisecting over CPython's releases, series by series, since fixes are backported."""

from collections.abc import Sequence

from msgspec.structs import replace
from packaging.version import Version

from crashmatrix.environments.resolve import Resolver
from crashmatrix.investigate.axes import links
from crashmatrix.investigate.bisect.axis import Axis, Point
from crashmatrix.model.cells import Cell, Choice
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import UsageError, stop_for
from crashmatrix.model.versions import (
    OLDEST_DEFAULT_SERIES,
    Release,
    SpecKind,
    is_path,
    parse_python,
)


def resolved(resolver: Resolver, request: EnvRequest) -> list[Choice]:
    choices = resolver.resolve(request)
    if choices[0].outcome is not None:
        raise stop_for(choices[0].outcome, choices[0].problem)
    return choices


def releases_of(resolver: Resolver, requests: Sequence[EnvRequest]) -> list[Choice]:
    """List every release that the requests name, oldest first, all from one provider."""
    ranges = [replace(request, python=_as_range(request)) for request in requests]
    if len({parse_python(request.python or "").free_threaded for request in ranges}) > 1:
        raise UsageError("--python: bisect free-threaded builds and the others separately")
    choices = []
    for request in ranges:
        choices += resolved(resolver, request)
    if len(providers := dict.fromkeys(choice.provider for choice in choices)) > 1:
        raise UsageError(
            f"those releases come from {' and '.join(providers)}, whose builds may differ in "
            "more than their version; choose one with --provider"
        )
    by_version = {Version(choice.release): replace(choice, substitutes=()) for choice in choices}
    return [by_version[version] for version in sorted(by_version)]


def release_axis(cell: Cell, choices: Sequence[Choice], requests: Sequence[EnvRequest]) -> Axis:
    """Return an axis with the cell on each of `choices`, and gaps for the missing releases."""
    specs = [parse_python(_as_range(request)) for request in requests]
    cells = {Version(choice.release): replace(cell, choice=choice) for choice in choices}
    earlier = set()
    for version in cells:
        for micro in range(version.micro):
            earlier.add(Version(f"{version.major}.{version.minor}.{micro}"))
    minors = {version.minor for version in cells}
    whole_series = {
        Version(f"3.{minor}") for minor in range(min(minors), max(minors)) if minor not in minors
    }
    points = []
    for version in sorted(earlier.union(cells, whole_series)):
        name, series = specs[0].spelled(version), specs[0].spelled(Release(version).series)
        if version in cells:
            points.append(Point(name=name, series=series, cell=cells[version]))
        elif any(version in spec.specifier for spec in specs):
            points.append(Point(name=name, series=series, gap=f"{choices[0].provider} lacks it"))
        elif version > min(cells):
            points.append(Point(name=name, series=series, gap="--python leaves it out"))
    return Axis(name="python", points=tuple(points), compare=links.between_pythons)


def _as_range(request: EnvRequest) -> str:
    python = request.python
    if request.image or (python and is_path(python)):
        raise UsageError(
            f"{request.image or python} is one interpreter; name a series such as 3.12 with "
            "--python, or say what to vary with --package or --git"
        )
    if python is None:
        return ">={}.{}".format(*OLDEST_DEFAULT_SERIES)
    kind = parse_python(python).kind
    if kind in (SpecKind.LATEST, SpecKind.PRERELEASE):
        raise UsageError(f"--python: {python} is one release; name a series or a range to bisect")
    return f"{python.strip()}.*" if kind is SpecKind.SERIES else python
