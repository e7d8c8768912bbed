"""The answer of the `bisect` command."""

import msgspec

from crashmatrix.investigate.bisect.findings import Boundary, CaseSummary
from crashmatrix.investigate.upgrades.changes import PackageChange
from crashmatrix.investigate.upgrades.findings import Problem
from crashmatrix.model.results import CellResult
from crashmatrix.reports.runs import Header


class EnvironmentSummary(msgspec.Struct, frozen=True, kw_only=True):
    """What the search of one case between two environments found."""

    case: str
    changes: tuple[PackageChange, ...]
    # The names of those that were shown to be needed for the bug.
    guilty: tuple[str, ...]
    problem: Problem | None


class Bisection(Header, frozen=True, kw_only=True):
    """The answer of `bisect`, with the fields of its `--json`."""

    probes: tuple[CellResult, ...]
    boundaries: tuple[Boundary, ...]
    cases: tuple[CaseSummary, ...]
    # With `--good ENV --bad ENV`.
    environments: tuple[EnvironmentSummary, ...] = ()
    # False where `bisect` exits with 3: too little could be tested to say anything.
    answered: bool
    rerun: str
    text: str
