"""What the steps of an investigation find, as typed records. None of them holds any wording."""

from collections.abc import Iterable
from enum import Enum, StrEnum, auto
from typing import TypeVar

import msgspec

from crashmatrix.engine.evidence import Evidence
from crashmatrix.engine.sampler import Sample
from crashmatrix.investigate.bisect.findings import Boundary, CaseBisection
from crashmatrix.investigate.bisect.versions import crashes_elsewhere
from crashmatrix.investigate.compare import compare
from crashmatrix.investigate.conditions import Condition
from crashmatrix.investigate.likeness import StackComparison
from crashmatrix.model.cells import Cell
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reading.claim import Claim

PYTHON = "python"


class TriageStatus(StrEnum):
    """A triage's overall answer. With several cases, the first member that any has is used."""

    NO_ANSWER = "no-answer"
    REPRODUCED = "reproduced"
    DIFFERENT_CRASH = "different-crash"
    NOT_REPRODUCED = "not-reproduced"


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """One thing that a step has found."""


class StartingPoint(Finding, frozen=True, kw_only=True):
    """The program, with the reporter's Python and packages."""

    cell: Cell
    # What was done to a report's code to make it run.
    mends: tuple[str, ...] = ()
    # Its number, if the report has several.
    block: int | None = None
    # What the report asks for and could not be had, though the program can run without.
    lacks: tuple["TriageObstacle", ...] = ()


class Approach(Enum):
    AS_GIVEN = auto()
    OTHER_RELEASES = auto()
    OTHER_PYTHONS = auto()
    LISTED_PACKAGES = auto()
    FROM_SOURCE = auto()
    NEWEST_BUILD_TOOLS = auto()
    DISTRIBUTIONS_PYTHON = auto()
    CONDITIONS = auto()
    LAYOUTS = auto()
    REPEATED = auto()
    MEMORY_CHECK = auto()


class Attempt(Finding, frozen=True, kw_only=True):
    """One way in which the failure was looked for."""

    approach: Approach
    conditions: tuple[Condition, ...] = ()
    # Those of its cells that were tried, and how many the time budget cut short.
    samples: tuple[Sample, ...] = ()
    missed: int = 0

    @property
    def is_plain(self) -> bool:
        """Tell whether the attempt varied nothing but versions."""
        others = (Approach.OTHER_RELEASES, Approach.OTHER_PYTHONS, Approach.FROM_SOURCE)
        return self.approach in (Approach.AS_GIVEN, *others)

    @property
    def ran(self) -> list[Sample]:
        return [sample for sample in self.samples if sample.standing.has_run]


class Failure(Finding, frozen=True, kw_only=True):
    """The cell that has the bug, and how that compares with the report."""

    sample: Sample
    has_symptom: bool = True
    # The report's native stack shows another place.
    is_elsewhere: bool = False
    stacks: StackComparison | None = None

    @property
    def is_as_reported(self) -> bool:
        return self.has_symptom and not self.is_elsewhere

    def is_in(self, sample: Sample) -> bool:
        """Tell whether the sample has this failure, and not another that looks like it."""
        return sample.standing.has_bug and not crashes_elsewhere(self.sample, sample, sample.sought)

    def is_gone_in(self, sample: Sample | None) -> bool:
        """Tell whether the sample ran the code under test without this failure."""
        if sample is None:
            return False
        return compare(self.sample.tally, sample.tally, self.sample.sought).looks_like_a_fix


class ObstacleKind(Enum):
    """What a `TriageObstacle` is about. The comments say what its `subject` is."""

    STOPPED = auto()
    OUT_OF_TIME = auto()
    NO_CODE = auto()
    NO_SYMPTOM = auto()
    SYNTAX_ERROR = auto()  # the error
    NEVER_CALLED = auto()
    NO_PACKAGE = auto()  # the module
    NO_SOURCES = auto()  # why not
    CANNOT_INSTALL = auto()  # the installer's message
    HARNESS_ERROR = auto()
    ENDS_EARLY = auto()
    ENDS_OTHERWISE = auto()
    TOO_SLOW = auto()
    ENDLESS = auto()
    WAITS_FOR_A_USER = auto()
    MISSING_PACKAGE = auto()  # its name and version
    MISSING_PYTHON = auto()  # its version
    MISSING_CONDITION = auto()  # its name in the table
    MISSING_SYSTEM = auto()  # its name
    UNUSABLE_COMMAND = auto()  # the command
    RELEASES_WITHOUT_WHEELS = auto()  # the package and the releases
    UNKNOWN_PACKAGES = auto()
    LEAK_UNSEEN = auto()


class Remedy(Enum):
    MORE_TIME = auto()
    LONGER_TIMEOUT = auto()
    HIGHER_LIMIT = auto()
    NAME_THE_PACKAGE = auto()
    GIVE_A_BUILD = auto()
    BUILD_PYTHON = auto()
    EDIT_THE_PLAN = auto()
    RUN_ELSEWHERE = auto()
    TRY_AGAIN = auto()


class TriageObstacle(Finding, frozen=True):
    """Why there is no answer."""

    hindrance: ObstacleKind
    subject: str = ""
    # Why a command cannot be used.
    reason: str = ""
    # What is missing was had, but not together with the reporter's other versions.
    was_had_apart: bool = False
    # A run that shows it, and the attempt that it stopped.
    run: CellResult | None = None
    attempt: Attempt | None = None
    # Set only if it could help.
    remedy: Remedy | None = None


class Ranges(Finding, frozen=True, kw_only=True):
    """Which releases have the failure, and so whose bug it is."""

    bisections: tuple[CaseBisection, ...] = ()
    # The packages on the failure's stacks, innermost first.
    owners: tuple[str, ...] = ()
    # The package whose own tests fail. A new Python may only expose its fault, so it stays a
    # suspect until CPython is seen to have fixed the bug.
    project: str | None = None
    # Where packages are involved: the newest of everything, and the same packages elsewhere.
    newest: Sample | None = None
    is_gone_in_the_newest: bool = False
    other_pythons: tuple[Sample, ...] = ()
    # The Pythons that those packages can be installed on, such as ">=3.8,<3.12".
    requires_python: str | None = None

    @property
    def is_explained(self) -> bool:
        """Tell whether any one change was seen to make the bug come or go."""
        return any(map(_has_a_clean_side, self.bisections))

    @property
    def suspects(self) -> list[str]:
        """Return the packages that were bisected, any of which may decide how a run ends."""
        return [found.axis for found in self.bisections if found.axis != PYTHON]

    @property
    def of_python(self) -> list[CaseBisection]:
        return [found for found in self.bisections if found.axis == PYTHON]

    @property
    def of_packages(self) -> list[CaseBisection]:
        """Return the packages whose releases matter; where nothing's do, the likeliest."""
        tried = [found for found in self.bisections if found.axis != PYTHON]
        for matters in (_has_a_clean_side, lambda found: found.boundaries):
            if mattering := list(filter(matters, tried)):
                return mattering
            if any(map(matters, self.of_python)):
                if any(found.fixes for found in self.of_python):
                    return []
                return [found for found in tried if found.axis == self.project]
        return tried[:1]

    @property
    def blamed(self) -> list[CaseBisection]:
        """Return the bisections whose boundaries began or fixed the bug.

        A package's fault may stay hidden on some Pythons. If the package has fixed it, or the
        newest Python still shows it, those boundaries are no fix of CPython's.
        """
        is_fixed_in_a_package = any(found.fixes for found in self.of_packages)
        pythons = [] if is_fixed_in_a_package or self.only_hides_on_some_pythons else self.of_python
        return [found for found in (*self.of_packages, *pythons) if not comes_and_goes(found)]

    @property
    def only_hides_on_some_pythons(self) -> bool:
        is_of_a_package = self.owners and any(found.boundaries for found in self.of_packages)
        newest = [found.spans[-1].evidence for found in self.of_python if found.spans]
        return bool(is_of_a_package) and Evidence.BUG in newest

    @property
    def first_fixed(self) -> list[Sample]:
        samples = []
        for found in self.blamed:
            samples += [found.probes[fix.after] for fix in found.fixes]
        return samples


class LayoutCheck(Finding, frozen=True, kw_only=True):
    """The crash under several path lengths and interpreter flags, with one allocator."""

    allocator: str
    tried: int
    crashed: int
    # Layouts that time or an error left out.
    missed: int
    sensitive: bool
    # The setting under which every layout crashed.
    certain_with: str | None = None


class Hidden(Finding, frozen=True, kw_only=True):
    """A release beside the range that passed until freed memory was overwritten."""

    sample: Sample
    boundary: Boundary


class Diagnosis(Finding, frozen=True, kw_only=True):
    """The crash's cell under the memory check."""

    checked: Sample
    # What it finds comes with the program's imports alone.
    is_unrelated: bool = False
    # The crash may stay away and the finding does not, so the ranges are those of the finding.
    is_certain: bool = False
    # A release that no longer crashes, and has the same finding.
    remains_in: Sample | None = None

    @property
    def result(self) -> CellResult | None:
        has_found = self.checked.standing.has_bug and not self.is_unrelated
        return self.checked.result if has_found else None


class NeededImport(Finding, frozen=True, kw_only=True):
    """A module without whose import, or without whose early import, the failure stays away."""

    module: str
    without: Sample
    # Set if it must come before this module. If not, the program never uses it.
    before: str | None = None


class OneTest(Finding, frozen=True, kw_only=True):
    """The test of a suite that has the failure. All that follows is about this test."""

    test: str
    # The earlier tests and files that run with it, since it passed alone.
    after: tuple[str, ...] = ()


class BuiltWith(Finding, frozen=True, kw_only=True):
    """The releases of Cython that give the failure, when they translate the same sources."""

    bisection: CaseBisection


class OtherBlock(Finding, frozen=True, kw_only=True):
    """A further block of the report, where the failure is and where it is fixed."""

    number: int
    samples: tuple[Sample, ...]


class Commits(Finding, frozen=True, kw_only=True):
    """The commits between the two releases of a boundary."""

    bisection: CaseBisection


class ConditionEffect(StrEnum):
    NONE = "does not matter"
    MATTERS = "matters"
    CHANGES = "changes the crash"
    UNTESTED = "not tested"


class Variation(Finding, frozen=True, kw_only=True):
    """One condition changed, on a release that fails without the change."""

    factor: str
    baseline: str
    changed_to: str
    effect: ConditionEffect = ConditionEffect.UNTESTED
    # The id of the cell that shows it.
    result: str | None = None
    remark: str = ""


class LeftOut(Finding, frozen=True, kw_only=True):
    """Something that was not done, and why. Both are plain text."""

    what: str
    why: str
    limits_ranges: bool = False


class Interrupted(Finding, frozen=True, kw_only=True):
    """The user stopped the work."""


_Kind = TypeVar("_Kind", bound=Finding)


class Findings:
    """All that was found for one case. Of most kinds, a later finding replaces an earlier one."""

    def __init__(self, claim: Claim | None, findings: Iterable[Finding]) -> None:
        """Collect one case's findings. `claim` is None unless a report is being triaged."""
        self.claim, self._findings = claim, list(findings)
        # All that was run, by the cell's id. It is filled in when the steps have ended.
        self.samples: dict[str, Sample] = {}

    def add(self, finding: Finding) -> None:
        self._findings.append(finding)

    def all(self, kind: type[_Kind]) -> list[_Kind]:
        return [finding for finding in self._findings if isinstance(finding, kind)]

    def last(self, kind: type[_Kind]) -> _Kind | None:
        return next(reversed(self.all(kind)), None)

    @property
    def start(self) -> StartingPoint:
        return self.all(StartingPoint)[-1]

    @property
    def ranges(self) -> Ranges:
        return self.last(Ranges) or Ranges()

    @property
    def status(self) -> TriageStatus:
        failure = self.last(Failure)
        if self.last(TriageObstacle):
            return TriageStatus.NO_ANSWER
        if failure is None:
            return TriageStatus.NOT_REPRODUCED
        return TriageStatus.REPRODUCED if failure.is_as_reported else TriageStatus.DIFFERENT_CRASH

    @property
    def followed(self) -> Sample | None:
        """Return the sample whose failure the ranges are those of."""
        diagnosis, failure = self.last(Diagnosis), self.last(Failure)
        if diagnosis and diagnosis.is_certain:
            return diagnosis.checked
        return failure.sample if failure else None

    @property
    def cell(self) -> Cell:
        """Return the program with the settings under which it fails, or else as it was given."""
        return self.followed.cell if self.followed else self.start.cell

    @property
    def explained(self) -> CellResult | None:
        """Return the run whose `cause` tells why it crashed."""
        diagnosis, failure = self.last(Diagnosis), self.last(Failure)
        if failure and failure.sample.result.cause:
            return failure.sample.result
        return diagnosis.result if diagnosis else None


def _has_a_clean_side(found: CaseBisection) -> bool:
    return any(boundary.clean_side for boundary in found.boundaries)


def comes_and_goes(found: CaseBisection) -> bool:
    """Tell whether a flaky crash is back after a release without it, which may be the heap's luck.

    A series that starts with the crash is no such case, unless the newest of all has it too.
    """
    failing = [probe.standing for probe in found.probes.values() if probe.standing.has_bug]
    if not any(standing.count(Evidence.CLEAN) for standing in failing):
        return False
    clean = {fix.after for fix in found.fixes if fix.to is Outcome.PASS}
    for position, span in enumerate(found.spans):
        if span.first in clean:
            later = [other for other in found.spans[position:] if other.evidence is Evidence.BUG]
            if found.spans[-1] in later or any(other.series == span.series for other in later):
                return True
    return False
