"""What `--against` finds, as it is printed as JSON."""

from enum import StrEnum

import msgspec

from crashmatrix.model.results import CellResult


class Effect(StrEnum):
    """What the working tree does to a cell or a test."""

    BREAKS = "breaks"
    FIXES = "fixes"
    # It fails in another way that is no graver, or less often.
    CHANGES = "changes"
    # A test that was taken out or is now skipped.
    DROPS = "drops"
    STILL_FAILS = "still fails"
    # It passes and fails on one side or on both, and luck explains the difference.
    FLAKY = "flaky"
    # A side gave no answer, or a failure was too rare to be placed.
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
    # The name of the exception with which the working tree's side ends, if it is one.
    exception: str | None = None


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    # As it was typed.
    revision: str
    commit: str
    differences: tuple[Difference, ...]
    # The commit's own.
    cells: tuple[CellResult, ...]
