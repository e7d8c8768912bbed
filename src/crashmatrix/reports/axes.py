"""What the cells of one repro differ in: the environment, and the versions of packages."""

import re
from collections.abc import Iterable, Sequence
from functools import cache

import msgspec
from msgspec.structs import replace
from packaging.version import Version

from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.requirements import name_of
from crashmatrix.model.results import CellResult
from crashmatrix.model.versions import Release
from crashmatrix.reports.order import NEWEST, version_of
from crashmatrix.reports.summary import row_of

PYTHON, COMMIT = "python", "commit"
# Over more series than this, one that was asked for as a series is called by that name.
_FEW_SERIES = 3
_PIN = re.compile(r"([\w.-]+)==([\w.+!]+)")
_AT_COMMIT = re.compile(r".*@([0-9a-f]{12})[0-9a-f]*")


class AxisValue(msgspec.Struct, frozen=True):
    """One value along an axis."""

    label: str
    # None for what has no place among versions: a commit, or an image that never started.
    version: Version | None = None
    # What sets an environment apart from a release build on glibc and x86-64.
    kind: str = ""
    # It stands for the newest release of a series of Python.
    is_series: bool = False

    @property
    def series(self) -> str:
        return f"{self.version.major}.{self.version.minor}" if self.version else ""

    def follows(self, earlier: "AxisValue") -> bool:
        """Tell whether this is the very next patch release, or the very next series."""
        if not (self.version and earlier.version):
            return False
        if self.is_series and earlier.is_series:
            return self.version.minor == earlier.version.minor + 1
        if len(self.version.release) != 3 or earlier.is_series:
            return False
        is_final = not (self.version.is_prerelease or earlier.version.is_prerelease)
        is_next = self.series == earlier.series and self.version.micro == earlier.version.micro + 1
        return is_final and is_next

    def __str__(self) -> str:
        return f"{self.label} {self.kind}".strip()


class ResultAxis(msgspec.Struct, frozen=True):
    # `PYTHON`, `COMMIT` or a package's.
    name: str
    # In order: by kind, and then oldest first.
    cells: dict[AxisValue, list[CellResult]]
    points: dict[str, AxisValue]

    @classmethod
    def of(cls, name: str, placed: Iterable[tuple[AxisValue, CellResult]]) -> "ResultAxis":
        pairs = sorted(placed, key=lambda pair: _order(pair[0]))
        cells: dict[AxisValue, list[CellResult]] = {}
        for point, cell in pairs:
            cells.setdefault(point, []).append(cell)
        return cls(name, cells, {cell.id: point for point, cell in pairs})


# A cell's point on each axis of a `Space`.
Position = tuple[AxisValue, ...]


class Space(msgspec.Struct, frozen=True):
    """The position of each cell of one repro. Kinds of build, such as "debug", are `traits`."""

    # Of the axes. Python is the first.
    names: tuple[str, ...]
    # For each axis, its points and their ranks, oldest first.
    points: tuple[dict[AxisValue, int], ...]
    # Both by a cell's id.
    positions: dict[str, Position]
    traits: dict[str, tuple[str, ...]]

    @classmethod
    def of(cls, cells: Sequence[CellResult]) -> "Space":
        builds = environments(cells).points
        axes = [_pythons(cells, builds)]
        for axis in package_axes(cells):
            placed = ((axis.points.get(cell.id, AxisValue("unpinned")), cell) for cell in cells)
            axes.append(ResultAxis.of(axis.name, placed))
        ranks, positions = [], {}
        for axis in axes:
            ranks.append({point: rank for rank, point in enumerate(axis.cells)})
        for cell in cells:
            positions[cell.id] = tuple(axis.points[cell.id] for axis in axes)
        return cls(
            names=tuple(axis.name for axis in axes),
            points=tuple(ranks),
            positions=positions,
            traits={cell.id: tuple(builds[cell.id].kind.split()) for cell in cells},
        )

    def order_of(self, cell: CellResult) -> tuple[object, ...]:
        """Return a key that sorts the plainest builds first, and then the oldest versions."""
        traits, position = self.traits[cell.id], self.positions[cell.id]
        ranks = [ranks[point] for ranks, point in zip(self.points, position, strict=True)]
        return len(traits), traits, ranks


def environments(cells: Sequence[CellResult]) -> ResultAxis:
    """Return the axis of Python environments, each a release and a kind of build."""
    # A cell that did not run knows only its series, which another cell may have pinned down.
    ran = {cell.request: cell.environment.release for cell in cells if cell.environment}
    placed = []
    for cell in cells:
        release = cell.environment.release if cell.environment else ran.get(cell.request)
        placed.append((_environment(cell.request, release), cell))
    return ResultAxis.of(PYTHON, placed)


def package_axes(cells: Sequence[CellResult]) -> list[ResultAxis]:
    """Return an axis for each package that has several versions, and one for commits."""
    placed: dict[str, list[tuple[AxisValue, CellResult]]] = {}
    for cell in cells:
        for asked in (*cell.requested_packages, cell.request.python or ""):
            if pin := _PIN.fullmatch(asked):
                version = NEWEST if pin[2] == "latest" else version_of(pin[2])
                placed.setdefault(pin[1], []).append((AxisValue(pin[2], version), cell))
            elif commit := _AT_COMMIT.fullmatch(asked):
                placed.setdefault(COMMIT, []).append((AxisValue(commit[1]), cell))
    found = (ResultAxis.of(name, _naming_latest(name, pairs)) for name, pairs in placed.items())
    return [axis for axis in found if len(axis.cells) > 1]


def cells_by_case(cells: Sequence[CellResult]) -> dict[str, list[CellResult]]:
    """Group the cells that differ only in versions, keyed by their case and shared options."""
    varied = {axis.name for axis in package_axes(cells)}
    found: dict[str, list[CellResult]] = {}
    for cell in cells:
        case, _, extras = row_of(cell).partition(" ")
        kept = (extra for extra in extras.split(",") if _axis_of(extra) not in varied)
        found.setdefault(f"{case} {','.join(kept)}".strip(), []).append(cell)
    return found


def _pythons(cells: Sequence[CellResult], builds: dict[str, AxisValue]) -> ResultAxis:
    """Place the cells by version alone. In a wide matrix, "3.12" means its newest release."""
    every_series = {point.series for point in builds.values() if point.series}
    named_as_series = every_series.copy() if len(every_series) > _FEW_SERIES else set()
    for cell in cells:
        point = builds[cell.id]
        is_prerelease = point.version is not None and point.version.is_prerelease
        if is_prerelease or (cell.request.python or "").removesuffix("t") != point.series:
            named_as_series.discard(point.series)
    placed = []
    for cell in cells:
        point = builds[cell.id]
        if point.series in named_as_series:
            point = AxisValue(point.series, Version(point.series), is_series=True)
        placed.append((replace(point, kind=""), cell))
    return ResultAxis.of(PYTHON, placed)


def _naming_latest(
    package: str, placed: list[tuple[AxisValue, CellResult]]
) -> list[tuple[AxisValue, CellResult]]:
    """Call "latest" by its version, if every cell got the same and it is newer than the rest."""
    latest, name = AxisValue("latest", NEWEST), name_of(package)
    installed = {cell.packages.get(name, "") for point, cell in placed if point == latest} - {""}
    if len(installed) != 1 or not (version := version_of(label := installed.pop())):
        return placed
    if any(point != latest and (point.version or NEWEST) >= version for point, _ in placed):
        return placed
    return [
        (AxisValue(label, version) if point == latest else point, cell) for point, cell in placed
    ]


def _axis_of(requirement: str) -> str | None:
    """Return the name of the axis that a requirement pins, or None if it pins nothing."""
    if pin := _PIN.fullmatch(requirement):
        return pin[1]
    return COMMIT if _AT_COMMIT.fullmatch(requirement) else None


@cache
def _environment(request: EnvRequest, release: Release | None) -> AxisValue:
    python = request.python or ""
    release = release or Release.parse(python)
    if release is None:
        return AxisValue(" ".join(request.words) or "default")
    is_named = python.startswith(("latest", "prerelease")) or python[:1].isdigit()
    is_an_axis = is_named or _AT_COMMIT.fullmatch(python)
    words = [word for word in request.words if not (is_an_axis and word == python)]
    kind = ["free-threaded", *words] if release.free_threaded else words
    return AxisValue(str(release.version), release.version, " ".join(kind))


def _order(point: AxisValue) -> tuple[object, ...]:
    """Return a sort key. Unversioned values keep their order; a series follows its releases."""
    version = point.version or NEWEST
    place = version.release[:2], len(version.release) < 3, version
    return point.version is None, len(point.kind.split()), point.kind, place
