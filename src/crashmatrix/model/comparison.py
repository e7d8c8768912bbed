"""What `--against` finds, as it is printed as JSON."""

from enum import StrEnum

import msgspec

from crashmatrix.model.results import CellResult


class Effect(StrEnum):
    """What the working tree does to a cell or a test."""

    BREAKS = "breaks"
    FIXES = "fixes"
    # It fails in another way, which is no graver.
    CHANGES = "changes"
    # A test that was taken out or is now skipped.
    DROPS = "drops"
    STILL_FAILS = "still fails"
    # It passes and fails on one side or on both, and luck explains the difference.
    FLAKY = "flaky"
    # A side gave no answer, or a crash was too rare to be placed.
    UNKNOWN = "cannot tell"


class Difference(msgspec.Struct, frozen=True, kw_only=True):
    effect: Effect
    # The working tree's cell.
    id: str
    # None for the cell as a whole.
    test: str | None = None
    # The cell, or the test as a cell, on each side that has it; with the counts of all its runs.
    old: CellResult | None
    new: CellResult | None
    note: str = ""


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    # As it was typed.
    revision: str
    commit: str
    differences: tuple[Difference, ...]
    # The commit's own.
    cells: tuple[CellResult, ...]
