"""What a triage found."""

from enum import StrEnum

import msgspec

from crashmatrix.model.cells import Cell
from crashmatrix.model.results import CellResult
from crashmatrix.workflows.bisect.answer import Bisection


class Effect(StrEnum):
    NONE = "does not matter"
    MATTERS = "matters"
    CHANGES = "changes the crash"
    UNTESTED = "not tested"


class Variation(msgspec.Struct, frozen=True, kw_only=True):
    """One thing changed, on a release that crashes without the change."""

    # "build", "free-threading", "allocator", "libc" or "architecture".
    factor: str
    baseline: str
    changed_to: str
    effect: Effect
    result: CellResult | None = None
    remark: str = ""


class LayoutCheck(msgspec.Struct, frozen=True, kw_only=True):
    """The crash under several path lengths and interpreter flags, with one allocator."""

    allocator: str
    tried: int
    crashed: int
    # Layouts that time or an error left out.
    missed: int
    sensitive: bool
    # The setting under which every layout crashed.
    certain_with: str | None = None


class Attempt(msgspec.Struct, frozen=True, kw_only=True):
    """One way in which the crash was looked for."""

    name: str
    results: tuple[CellResult, ...]
    # Cells that the time budget left out.
    missed: int = 0


class Findings(msgspec.Struct, frozen=True, kw_only=True):
    """For one case."""

    # As it was given, or with the settings under which it crashes.
    cell: Cell
    crash: CellResult | None = None
    attempts: tuple[Attempt, ...] = ()
    bisections: tuple[Bisection, ...] = ()
    layout: LayoutCheck | None = None
    variations: tuple[Variation, ...] = ()
    left_out: tuple[str, ...] = ()
    cells: tuple[CellResult, ...] = ()
    # Why there is no answer, if there is none.
    obstacle: str | None = None
