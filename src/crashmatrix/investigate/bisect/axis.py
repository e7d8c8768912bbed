"""An ordered row of cells that differ in one thing, such as a release or a commit."""

from collections.abc import Callable

import msgspec

from crashmatrix.investigate.bisect.findings import EndKind
from crashmatrix.model.cells import Cell


class Point(msgspec.Struct, frozen=True, kw_only=True):
    """One version on an axis, with its cell or the reason why it has none."""

    name: str
    series: str = ""
    cell: Cell | None = None
    # Other cells with this version. Each is tried if those before it cannot run the code.
    fallbacks: tuple[Cell, ...] = ()
    gap: str = ""
    gap_kind: EndKind = EndKind.UNAVAILABLE


class Axis(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    # Oldest first. At least one has a cell, and the cells differ only along the axis.
    points: tuple[Point, ...]
    # The address at which upstream shows the changes between two versions.
    compare: Callable[[str, str], str | None] = lambda before, after: None
    # The package that changes along the axis, if one does.
    package: str | None = None
