"""Pairing each cell of a package with the cell on an older Python that it is compared with."""

from collections.abc import Iterator, Sequence

import msgspec

from crashmatrix.model.environment import Environment, EnvRequest
from crashmatrix.model.results import CellResult
from crashmatrix.model.versions import Release
from crashmatrix.reports.order import by_repro
from crashmatrix.reports.summary import row_of


class PackageCell(msgspec.Struct, frozen=True):
    result: CellResult
    release: Release
    # What sets it apart besides its release: the build, libc, architecture, check and options.
    kind: str

    @property
    def python(self) -> str:
        # A package's own test command must not give it a summary apart from the others.
        return f"{self.release} {self.kind.partition('command=')[0]}".strip(" ,")


def with_baselines(cells: Sequence[CellResult]) -> Iterator[tuple[PackageCell, PackageCell]]:
    """Yield each cell that has a baseline, after that baseline.

    The baseline is the package's cell on the nearest older Python of the same kind. The oldest
    free-threaded Python has none, so it is compared with its own series with the GIL.
    """
    environments = {cell.request: cell.environment for cell in cells if cell.environment}
    for results in by_repro(cells).values():
        placed = (_placed(result, environments.get(result.request)) for result in results)
        own = sorted(filter(None, placed), key=lambda cell: cell.release)
        for cell in own:
            if baseline := _baseline_of(cell, own):
                yield baseline, cell


def _baseline_of(cell: PackageCell, candidates: list[PackageCell]) -> PackageCell | None:
    older, with_gil = [], []
    for other in candidates:
        if other.kind != cell.kind:
            continue
        if other.release.free_threaded == cell.release.free_threaded:
            if other.release < cell.release:
                older.append(other)
        elif cell.release.free_threaded and _series(other) <= _series(cell):
            with_gil.append(other)
    return next(reversed(older or with_gil), None)


def _series(cell: PackageCell) -> tuple[int, ...]:
    return cell.release.version.release[:2]


def _placed(result: CellResult, environment: Environment | None) -> PackageCell | None:
    """Pair a result with its Python release, or return None if that is unknown.

    A cell that stopped early takes the release that ran for other packages, or the requested one.
    """
    known = result.environment or environment
    release = known.release if known else Release.parse(result.request.python or "")
    source = known or result.request
    kind = EnvRequest(build=source.build, libc=source.libc, arch=source.arch).label
    options = row_of(result).removeprefix(result.case)
    return PackageCell(result, release, (kind + options).strip()) if release else None
