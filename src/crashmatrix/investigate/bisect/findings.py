"""What a bisection found, as it is printed as JSON."""

from enum import StrEnum

import msgspec

from crashmatrix.engine.evidence import Evidence
from crashmatrix.engine.sampler import Sample
from crashmatrix.investigate.compare import Change, Trend
from crashmatrix.model.text import from_to
from crashmatrix.model.vocabulary import Outcome


class Boundary(msgspec.Struct, frozen=True, kw_only=True):
    # "python", a package's name, or "commit".
    axis: str
    case: str
    # Of the failing side; of the later one if both fail.
    signature: str | None
    before: str
    after: str
    from_: Outcome = msgspec.field(name="from")
    to: Outcome
    # What the runs of each side are evidence of.
    from_evidence: Evidence
    to_evidence: Evidence
    # What `compare` makes of the two sides, and whether that shows that the bug was fixed.
    kind: Change = Change.UNKNOWN
    is_fix: bool = False
    # The name of the exception with which the later side ends, and the earlier side's.
    raises: str | None = None
    raised: str | None = None
    # The versions between the two. The change may lie in any of them.
    untested: tuple[str, ...]
    confidence: float
    # One version of each `[versions]` axis that was held fixed.
    packages: tuple[str, ...] = ()
    # `after` starts a new series, and descends from no patch release of the one before.
    between_series: bool = False
    # Other packages that differ between the sides, as "numpy 2.0.2 -> 2.2.6".
    also_changed: tuple[str, ...] = ()
    compare: str | None = None
    # For commits: the first line of `after`'s message, whether it is a merge, and the merge that
    # brought it in from a branch.
    subject: str | None = None
    merge: bool = False
    merged_by: str | None = None

    @property
    def change(self) -> str:
        """Return "introduced" or "fixed" if one side passes and the other has the bug, and
        "changed" otherwise."""
        if self.kind is Change.INTRODUCED and self.from_ is Outcome.PASS:
            return "introduced"
        return "fixed" if self.is_fix and self.kind is Change.FIXED else "changed"

    @property
    def begins_bug(self) -> bool:
        return self.to_evidence is Evidence.BUG and self.from_evidence is not Evidence.BUG

    @property
    def ends_bug(self) -> bool:
        return self.from_evidence is Evidence.BUG and self.to_evidence is not Evidence.BUG

    @property
    def clean_side(self) -> str | None:
        """Return the version that ran the code under test without the bug, if the other has it."""
        if self.begins_bug and self.from_evidence is Evidence.CLEAN:
            return self.before
        return self.after if self.ends_bug and self.to_evidence is Evidence.CLEAN else None


class EndKind(StrEnum):
    """Why a range of the bug ends where it does. All but the first two leave it open."""

    # The neighbouring release ran the code under test, under the same conditions, without the bug.
    BOUNDARY = "boundary"
    # The bug goes on in the neighbouring span.
    CONTINUES = "continues"
    OLDEST = "oldest"
    NEWEST = "newest"
    NO_WHEEL = "no-wheel"
    # No provider has the neighbour, or it does not fit the repro, or the network failed.
    UNAVAILABLE = "unavailable"
    HELD_BACK = "held-back"
    OUT_OF_TIME = "out-of-time"
    UNRELATED_ERROR = "unrelated-error"
    # The neighbour was never tried, or passed too few runs to rule out so rare a failure.
    UNCONFIRMED = "unconfirmed"
    # The neighbour passed, but with another Python or other packages.
    OTHER_CONDITIONS = "other-conditions"
    # The neighbour passed, and crashes once the heap is laid out differently.
    LAYOUT = "layout"
    # The neighbour passed its own version of the test, which may have been changed.
    OTHER_TESTS = "other-tests"


class RangeEnd(msgspec.Struct, frozen=True):
    kind: EndKind
    # The version beyond the end that decided its kind.
    neighbor: str | None = None


class RateChange(msgspec.Struct, frozen=True, kw_only=True):
    """Two versions that fail in the same way, at rates that luck does not explain."""

    before: str
    after: str
    trend: Trend


class Span(msgspec.Struct, frozen=True, kw_only=True):
    """Neighbouring versions of one series that fail in the same way and about as often, or pass."""

    axis: str = "python"
    series: str
    first: str
    last: str
    evidence: Evidence
    # First the one that `evidence` is about, then the commonest. `pass` stands alone.
    outcomes: tuple[Outcome, ...]
    counts: dict[Outcome, int]
    # Each signature, and the versions that showed it.
    signatures: dict[str, tuple[str, ...]]
    runs: int
    failures: int
    # It has the bug, and no boundary says since when.
    already_bad: bool
    # It follows the span before it directly, and differs only in how often it fails.
    continues: bool = False
    # Set if it has the bug.
    older_end: RangeEnd | None = None
    newer_end: RangeEnd | None = None

    @property
    def affected(self) -> bool:
        return Outcome.PASS not in self.outcomes

    @property
    def extent(self) -> str:
        return from_to(self.first, self.last)


class CaseSummary(msgspec.Struct, frozen=True, kw_only=True):
    """What the search of one case along one axis covered."""

    axis: str
    case: str
    packages: tuple[str, ...] = ()
    # Changes that could not be narrowed or confirmed. They are not findings.
    undecided: tuple[Boundary, ...]
    spans: tuple[Span, ...]
    rate_changes: tuple[RateChange, ...] = ()
    run: tuple[str, ...]
    inferred: tuple[str, ...]
    # Each version that is neither good nor bad, and why.
    untested: dict[str, str]
    # Those of `untested` that failed, but too seldom to tell good versions from bad.
    too_rare: tuple[str, ...]
    # Every version that passed did so often enough to rule out failing at this rate or above.
    rate_ruled_out: float | None
    # The deadline ended the search.
    expired: bool = False
    # The good and the bad commit behave alike, so those between them were not tried.
    ends_alike: bool = False


class CaseBisection(CaseSummary, frozen=True, kw_only=True):
    # One for each version that was tried, oldest first.
    probes: dict[str, Sample]
    # All that could be tried, oldest first.
    versions: tuple[str, ...]
    boundaries: tuple[Boundary, ...]

    @property
    def affected(self) -> tuple[Span, ...]:
        return tuple(span for span in self.spans if span.affected)

    @property
    def spans_with_bug(self) -> list[Span]:
        return [span for span in self.spans if span.evidence is Evidence.BUG]

    @property
    def versions_with_bug(self) -> list[str]:
        """Return the versions in spans that have the bug, whether they ran or were inferred."""
        versions: list[str] = []
        for span in self.spans_with_bug:
            versions += self.versions[
                self.versions.index(span.first) : self.versions.index(span.last) + 1
            ]
        return versions

    @property
    def fixes(self) -> list[Boundary]:
        return [boundary for boundary in self.boundaries if boundary.is_fix]

    @property
    def errors(self) -> int:
        obstacles = (probe.tally.obstacle for probe in self.probes.values())
        return sum(obstacle.outcome is Outcome.ERROR for obstacle in obstacles if obstacle)

    @property
    def answered(self) -> bool:
        """Tell whether the search reached an answer. Harness errors may hide a boundary."""
        if self.boundaries:
            return self.errors < len(self.run)
        compared = len(self.run) > 1 or bool(self.too_rare)
        return compared and not (self.errors or self.expired or self.ends_alike)
