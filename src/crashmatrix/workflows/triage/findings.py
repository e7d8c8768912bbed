"""What a triage found."""

from enum import StrEnum

import msgspec
from packaging.version import Version

from crashmatrix.engine.evidence import Evidence
from crashmatrix.engine.sampler import Sample
from crashmatrix.investigate.bisect.findings import Boundary, CaseBisection, Span
from crashmatrix.investigate.bisect.versions import crashes_elsewhere
from crashmatrix.investigate.compare import compare
from crashmatrix.model.cells import Cell
from crashmatrix.model.results import CellResult
from crashmatrix.model.versions import Release
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reading.claim import Claim
from crashmatrix.reports.runs import Header
from crashmatrix.workflows.identify.answer import Identification
from crashmatrix.workflows.triage.conditions import Lack
from crashmatrix.workflows.triage.likeness import Likeness


class Status(StrEnum):
    """Of several cases, the first of these that any has stands for all."""

    NO_ANSWER = "no-answer"
    REPRODUCED = "reproduced"
    DIFFERENT_CRASH = "different-crash"
    NOT_REPRODUCED = "not-reproduced"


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
    # It adds no setting to the repro.
    is_plain: bool = True

    @property
    def ran(self) -> list[Sample]:
        return [each for each in self.samples if each.standing.has_run]


class OtherBlock(msgspec.Struct, frozen=True, kw_only=True):
    """A further block of the report, where the repro crashes and where it is fixed."""

    number: int
    there: Sample
    fixed: Sample | None = None


class Diagnosis(msgspec.Struct, frozen=True, kw_only=True):
    """The crash's cell under the memory check."""

    checked: Sample
    # What it finds comes with the program's imports alone.
    is_unrelated: bool = False
    # The crash may stay away and the finding does not, so the ranges are those of the finding.
    is_certain: bool = False
    # A release that no longer crashes, and has the same finding.
    remains_in: Sample | None = None

    @property
    def finding(self) -> CellResult | None:
        return (
            self.checked.result if self.checked.standing.has_bug and not self.is_unrelated else None
        )


class Investigation(msgspec.Struct, frozen=True, kw_only=True):
    """All that was found for one case."""

    # As it was given, or with the settings under which it crashes.
    cell: Cell
    crash: Sample | None = None
    attempts: tuple[Attempt, ...] = ()
    bisections: tuple[CaseBisection, ...] = ()
    layout: LayoutCheck | None = None
    # It looked fixed here, until the allocator's debug hooks were on.
    hiding: Sample | None = None
    diagnosis: Diagnosis | None = None
    variations: tuple[Variation, ...] = ()
    left_out: tuple[str, ...] = ()
    # All that was run, by id.
    samples: dict[str, Sample] = {}
    # Why there is no answer, if there is none.
    obstacle: str | None = None
    lacks: tuple[Lack, ...] = ()
    # The work went on when this was written down.
    is_partial: bool = False

    # Where packages are involved: the newest of everything, and the same on other Pythons.
    newest: Sample | None = None
    pythons: tuple[Sample, ...] = ()
    # The packages on the crash's stacks, innermost first.
    owners: tuple[str, ...] = ()
    # Boundaries at which something else changed too.
    unisolated: tuple[Boundary, ...] = ()
    commits: tuple[CaseBisection, ...] = ()
    # The Pythons that the crash's packages can be installed on, such as ">=3.8,<3.12".
    pythons_with_wheels: str | None = None

    # For a report: what was read, what was done to its code, and how the rest of it fares.
    claim: Claim | None = None
    mends: tuple[str, ...] = ()
    likeness: Likeness = Likeness()
    block: int | None = None
    other_blocks: tuple[OtherBlock, ...] = ()

    @property
    def status(self) -> Status:
        if self.obstacle:
            return Status.NO_ANSWER
        if self.crash is None:
            return Status.NOT_REPRODUCED
        return Status.DIFFERENT_CRASH if self.likeness.reported else Status.REPRODUCED

    @property
    def followed(self) -> Sample | None:
        """What the ranges are those of."""
        return (
            self.diagnosis.checked if self.diagnosis and self.diagnosis.is_certain else self.crash
        )

    @property
    def explained(self) -> CellResult | None:
        """The run whose `cause` tells why it crashed."""
        own = self.crash.result if self.crash and self.crash.result.cause else None
        return own or (self.diagnosis.finding if self.diagnosis else None)

    @property
    def of_python(self) -> list[CaseBisection]:
        return [each for each in self.bisections if each.axis == "python"]

    @property
    def of_packages(self) -> list[CaseBisection]:
        """Those whose releases matter; where nothing's do, the likeliest."""
        tried = [each for each in self.bisections if each.axis != "python"]
        matter = [each for each in tried if each.boundaries]
        is_pythons = any(each.boundaries for each in self.of_python)
        return matter or ([] if is_pythons else tried[:1])

    @property
    def blamed(self) -> list[CaseBisection]:
        """Those whose boundaries began or fixed the bug.

        A package's fault may stay hidden on some Pythons. If the newest still shows it, those
        boundaries are no fix of CPython's.
        """
        newest = [each.spans[-1] for each in self.of_python if each.spans]
        only_shows = self.owners and any(each.boundaries for each in self.of_packages)
        only_shows = only_shows and any(each.evidence is Evidence.BUG for each in newest)
        tried = [*self.of_packages, *([] if only_shows else self.of_python)]
        return [each for each in tried if not comes_and_goes(each)]

    @property
    def first_clean(self) -> list[Sample]:
        """Return the first release after each fix."""
        return [found.probes[fix.after] for found in self.blamed for fix in found.fixes]

    def has_the_crash(self, sample: Sample) -> bool:
        """Tell whether the runs show this crash, and not another with the same outcome."""
        is_another = self.crash and crashes_elsewhere(self.crash, sample, sample.sought)
        return sample.standing.has_bug and not is_another


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """The answer for one case."""

    case: str
    status: Status
    # None with no answer, and then `obstacle` says why.
    reproduced: bool | None
    obstacle: str | None
    # The id of the cell that has the crash.
    cell: str | None
    signature: str | None
    # The id of the cell whose `cause` tells why.
    cause_cell: str | None
    # What is at fault, as far as is known: "python", or packages' names.
    axes: tuple[str, ...]
    spans: tuple[Span, ...]
    # Then a span that passed may have the bug all the same.
    comes_and_goes: bool
    layout: LayoutCheck | None
    variations: tuple[Variation, ...]
    mends: tuple[str, ...]


class Triage(Header, frozen=True, kw_only=True):
    """The answer of `triage`, with the fields of its `--json`."""

    status: Status
    # What was read from a report. For a script or a repro, it is empty.
    claim: Claim
    cells: tuple[CellResult, ...]
    boundaries: tuple[Boundary, ...]
    findings: tuple[Finding, ...]
    # Of a report that has a stack and no code.
    identified: Identification | None = None
    markdown: str


def looks_fixed(crash: Sample, other: Sample | None) -> bool:
    """Tell whether the other cell ran the code under test without the crash."""
    return other is not None and compare(crash.tally, other.tally, crash.sought).looks_like_a_fix


def comes_and_goes(found: CaseBisection) -> bool:
    """Tell whether a flaky crash is back after a release without it, which may be the heap's luck.

    A series that starts with the crash is no such case, unless the newest of all has it too.
    """
    bad = found.spans_with_bug
    bug_runs = (probe.standing for probe in found.probes.values() if probe.standing.has_bug)
    if not any(standing.count(Evidence.CLEAN) for standing in bug_runs):
        return False
    clean = {fix.after for fix in found.fixes if fix.to is Outcome.PASS}
    for position, span in enumerate(found.spans):
        if span.first in clean:
            later = [other for other in found.spans[position:] if other in bad]
            if found.spans[-1] in later or any(other.series == span.series for other in later):
                return True
    return False


def ends_of_span(span: Span) -> tuple[Version, Version]:
    first, last = (Release.parse(each) for each in (span.first, span.last))
    assert first and last
    return first.version, last.version


def holds(span: Span, release: Release) -> bool:
    first, last = ends_of_span(span)
    return first <= release.version <= last
