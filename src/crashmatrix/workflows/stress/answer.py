"""The answer of the `stress` command."""

from crashmatrix.investigate.stress.records import Coverage, StressFinding
from crashmatrix.model.results import CellResult
from crashmatrix.reports.runs import Header


class Stress(Header, frozen=True, kw_only=True):
    """The answer of `stress`, with the fields of its `--json`."""

    project: str
    headline: str
    # Whether enough has run for a lack of findings to mean something.
    answered: bool
    findings: tuple[StressFinding, ...]
    coverage: tuple[Coverage, ...]
    seed: int
    # The confirmed run of each finding, and any build that failed.
    cells: tuple[CellResult, ...]
    text: str
    markdown: str
