"""What a bisection found, as it is printed as JSON."""

import msgspec

from crashmatrix.model.results import CellResult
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
        if self.from_ is Outcome.PASS:
            return "introduced"
        return "fixed" if self.to is Outcome.PASS else "changed"


class Span(msgspec.Struct, frozen=True, kw_only=True):
    """Neighbouring versions of one series that behave alike."""

    series: str
    first: str
    last: str
    # The commonest first. `pass` stands alone.
    outcomes: tuple[Outcome, ...]
    # Each signature, and the versions that showed it.
    signatures: dict[str, tuple[str, ...]]
    runs: int
    failures: int
    # It fails, and no boundary says since when.
    already_bad: bool

    @property
    def affected(self) -> bool:
        return Outcome.PASS not in self.outcomes


class Bisection(msgspec.Struct, frozen=True, kw_only=True):
    """One case along one axis."""

    axis: str
    case: str
    packages: tuple[str, ...] = ()
    # One for each version that was tried, oldest first, with the counts of all its runs.
    probes: dict[str, CellResult]
    boundaries: tuple[Boundary, ...]
    # Changes that could not be narrowed or confirmed. They are not findings.
    undecided: tuple[Boundary, ...]
    spans: tuple[Span, ...]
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

    @property
    def affected(self) -> tuple[Span, ...]:
        return tuple(span for span in self.spans if span.affected)

    @property
    def errors(self) -> int:
        return sum(probe.outcome is Outcome.ERROR for probe in self.probes.values())

    @property
    def answered(self) -> bool:
        """An error may hide a boundary, and as many errors as results are an outage."""
        if self.boundaries:
            return self.errors < len(self.run)
        compared = len(self.run) > 1 or bool(self.too_rare)
        return compared and not (self.errors or self.expired or self.ends_alike)
