"""A row of cells along the releases of Python, and the ranges in which it fails."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import msgspec
from packaging.version import Version

from crashmatrix.model.results import CellResult
from crashmatrix.model.versions import Release
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.summary import row_of


class FailingRange(msgspec.Struct, frozen=True):
    """Neighbours among the releases tried that have one outcome. Others may lie between."""

    outcome: Outcome
    releases: tuple[Version, ...]

    @property
    def extent(self) -> str:
        first, last = self.releases[0], self.releases[-1]
        if len(self.releases) <= 2:
            return " and ".join(map(str, self.releases))
        return f"{first} to {last} ({len(self.releases)} tried)"


class Strip(msgspec.Struct, frozen=True):
    """Cells that differ in nothing but the release."""

    repro: str
    row: str
    # What sets the environments apart from a release build on glibc and x86-64.
    kind: str
    # Oldest first.
    cells: dict[Version, CellResult]

    @property
    def ran(self) -> bool:
        return not all(cell.outcome.skipped for cell in self.cells.values())

    @property
    def failures(self) -> list[FailingRange]:
        spans = groupby(self.cells, key=lambda release: self.cells[release].outcome)
        return [
            FailingRange(outcome, tuple(releases)) for outcome, releases in spans if failed(outcome)
        ]


def failed(outcome: Outcome) -> bool:
    return outcome is not Outcome.PASS and not outcome.skipped


def _release_of(cell: CellResult) -> Release | None:
    """The release that ran or, where none did, the exact one that was asked for."""
    if cell.environment:
        return cell.environment.release
    asked = Release.parse(cell.request.python or "")
    return asked if asked and asked.is_exact else None


def _kind_of(cell: CellResult, release: Release) -> str:
    python = cell.request.python or ""
    names_release = python.startswith(("latest", "prerelease")) or python[:1].isdigit()
    words = [word for word in cell.request.words if not (names_release and word == python)]
    return " ".join(["free-threaded", *words] if release.free_threaded else words)


def strips(cells: Iterable[CellResult]) -> Iterator[Strip]:
    groups: dict[tuple[str, str, str], dict[Version, CellResult]] = {}
    for cell in cells:
        if release := _release_of(cell):
            group = groups.setdefault((cell.repro, row_of(cell), _kind_of(cell, release)), {})
            # `3.12` and `3.12.15` may be one release, and a pass must not hide a failure.
            group[release.version] = max(group.get(release.version, cell), cell, key=_weight)
    for (repro, row, kind), group in groups.items():
        yield Strip(repro, row, kind, dict(sorted(group.items())))


def _weight(cell: CellResult) -> tuple[bool, bool]:
    return failed(cell.outcome), not cell.outcome.skipped
