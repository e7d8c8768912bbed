"""The answer of the `bisect` command."""

from crashmatrix.investigate.bisect.findings import Boundary, CaseSummary
from crashmatrix.model.results import CellResult
from crashmatrix.reports.runs import Header


class Bisection(Header, frozen=True, kw_only=True):
    """The answer of `bisect`, with the fields of its `--json`."""

    probes: tuple[CellResult, ...]
    boundaries: tuple[Boundary, ...]
    cases: tuple[CaseSummary, ...]
    # False where `bisect` exits with 3: too little could be tested to say anything.
    answered: bool
    rerun: str
    text: str
