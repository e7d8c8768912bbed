"""The order of rows and columns, which is the same in every format."""

import re
from collections.abc import Iterable
from functools import cache

from packaging.version import InvalidVersion, Version

from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.results import CellResult
from crashmatrix.model.versions import Release
from crashmatrix.reports.summary import grouped, row_of

_DIGITS = re.compile(r"([0-9]{1,18})")
_PINNED = re.compile(r"(?<===)([0-9][\w.]*)")
NEWEST = Version("9999")

# A repro, and its case with whatever else the id adds to the environment.
RowKey = tuple[str, str]


class Grid:
    """Cells by row, in the order given, and by column, in order of kind and release."""

    def __init__(self, cells: Iterable[CellResult]) -> None:
        self.rows: dict[RowKey, dict[str, CellResult]] = {}
        requests: dict[EnvRequest, str] = {}
        for cell in cells:
            if cell.request not in requests:
                requests[cell.request] = column_of(cell.request)
            self.rows.setdefault((cell.repro, row_of(cell)), {})[requests[cell.request]] = cell
        self.columns: dict[str, tuple[str, ...]] = {
            requests[request]: request.words or ("default",)
            for request in sorted(requests, key=_request_order)
        }

    def release_in(self, column: str) -> str:
        """Return the releases that ran in a column, or "" if its heading names them already."""
        cells = [row[column] for row in self.rows.values() if column in row]
        releases = {cell.environment.python for cell in cells if cell.environment}
        asked = Release.parse(cells[0].request.python or "")
        return (
            ""
            if asked and releases == {str(asked.version)}
            else ", ".join(sorted(releases, key=_natural))
        )


def column_of(request: EnvRequest) -> str:
    return request.label or "default"


def by_repro(cells: Iterable[CellResult]) -> dict[str, list[CellResult]]:
    return grouped((cell.repro, cell) for cell in cells)


def rows_by_repro(rows: Iterable[RowKey]) -> dict[str, list[RowKey]]:
    return grouped((row[0], row) for row in rows)


def cell_order(cell: CellResult) -> tuple[object, ...]:
    """Return the key that sorts cells by repro, case and environment, for display."""
    return (
        _natural(cell.repro),
        cell.control,
        _row_order(row_of(cell)),
        _request_order(cell.request),
    )


@cache
def version_of(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


@cache
def _natural(text: str) -> tuple[str | int, ...]:
    return tuple(int(part) if index % 2 else part for index, part in enumerate(_DIGITS.split(text)))


@cache
def _row_order(row: str) -> tuple[object, ...]:
    parts = _PINNED.split(row)
    return tuple(
        (version_of(part) or NEWEST) if index % 2 else _natural(part)
        for index, part in enumerate(parts)
    )


@cache
def _request_order(request: EnvRequest) -> tuple[object, ...]:
    python = request.python or ""
    kind = tuple(word for word in request.words if word != python)
    release = Release.parse(python) or Release(NEWEST)
    # A series stands for its newest release.
    place = (release.version.release[:2], not release.is_exact, release.version)
    return len(kind), kind, release.free_threaded, place, python
