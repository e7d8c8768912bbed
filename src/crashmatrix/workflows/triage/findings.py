"""What a triage found."""

from enum import StrEnum

import msgspec
from packaging.version import Version

from crashmatrix.engine.sampler import Sample
from crashmatrix.model.cells import Cell
from crashmatrix.model.results import CellResult
from crashmatrix.model.versions import Release
from crashmatrix.reports.runs import Header
from crashmatrix.workflows.bisect.answer import Boundary, CaseBisection, Span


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
    # The id of the cell that shows it.
    result: str | None = None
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
    # Those of its cells that were tried.
    samples: tuple[Sample, ...]
    # Cells that the time budget left out.
    missed: int = 0

    @property
    def ran(self) -> list[Sample]:
        return [each for each in self.samples if each.standing.has_run]


class Investigation(msgspec.Struct, frozen=True, kw_only=True):
    """All that was found for one case."""

    # As it was given, or with the settings under which it crashes.
    cell: Cell
    crash: Sample | None = None
    attempts: tuple[Attempt, ...] = ()
    bisections: tuple[CaseBisection, ...] = ()
    layout: LayoutCheck | None = None
    variations: tuple[Variation, ...] = ()
    left_out: tuple[str, ...] = ()
    # All that was run, by id.
    samples: dict[str, Sample] = {}
    # Why there is no answer, if there is none.
    obstacle: str | None = None


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """The answer for one case."""

    case: str
    # None with no answer, and then `obstacle` says why.
    reproduced: bool | None
    obstacle: str | None
    # The id of the cell that has the crash.
    cell: str | None
    signature: str | None
    spans: tuple[Span, ...]
    layout: LayoutCheck | None
    variations: tuple[Variation, ...]


class Triage(Header, frozen=True, kw_only=True):
    """The answer of `triage`, with the fields of its `--json`."""

    cells: tuple[CellResult, ...]
    boundaries: tuple[Boundary, ...]
    findings: tuple[Finding, ...]
    markdown: str


def ends_of_span(span: Span) -> tuple[Version, Version]:
    first, last = (Release.parse(each) for each in (span.first, span.last))
    assert first and last
    return first.version, last.version


def holds(span: Span, release: Release) -> bool:
    first, last = ends_of_span(span)
    return first <= release.version <= last
