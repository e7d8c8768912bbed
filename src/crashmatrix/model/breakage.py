"""What a Python breaks among published packages, as it is printed as JSON."""

from enum import StrEnum

import msgspec

from crashmatrix.model.comparison import Effect
from crashmatrix.model.vocabulary import Outcome


class Recheck(msgspec.Struct, frozen=True, kw_only=True):
    """What further runs on both Pythons made of one difference. A run stores these."""

    # The two cells.
    id: str
    baseline: str
    test: str | None
    effect: Effect | None
    # The outcomes of the runs on the older Python, and on the newer.
    before: dict[Outcome, int]
    after: dict[Outcome, int]


class BreakKind(StrEnum):
    # A hang or a check's finding too.
    CRASH = "crash"
    # It does not compile, or it uses a C function that is found missing when it is loaded.
    BUILD = "build"
    FAILURE = "failure"


class Affected(msgspec.Struct, frozen=True, kw_only=True):
    """One package's part in a `Break`."""

    package: str
    # Empty if it does not build.
    tests: tuple[str, ...]
    # Those of the first test, or of the build.
    message: str
    rerun: str


class Break(msgspec.Struct, frozen=True, kw_only=True):
    """One way in which packages fail that did not fail so on the older Python."""

    kind: BreakKind
    signature: str
    affected: tuple[Affected, ...]


class PackageStatus(StrEnum):
    BROKEN = "broken"
    # Something may have got worse, and the runs do not prove it.
    UNCLEAR = "unclear"
    # One of the two Pythons gave no result to compare.
    NOT_COMPARED = "not-compared"
    UNAFFECTED = "unaffected"


class PackageFinding(msgspec.Struct, frozen=True, kw_only=True):
    package: str
    version: str | None
    # The two cells.
    id: str
    baseline: str
    status: PackageStatus
    # Why it is `unclear` or `not-compared`.
    reason: str = ""
    # The tests that are set aside: they fail on the older Python too, or only in some runs.
    already_failing: tuple[str, ...] = ()
    flaky: tuple[str, ...] = ()
    # Of `already_failing`: the signatures of the crashes and hangs, and the files that could not
    # be collected, whose tests were therefore not compared.
    already_crashing: tuple[str, ...] = ()
    uncollected: tuple[str, ...] = ()
    # The tests that fail, without proof that the Python is the cause.
    unclear: tuple[str, ...] = ()
    # What else differs between the two cells, as in "numpy 2.2.6 to 2.3.1".
    other_changes: tuple[str, ...] = ()
    # On a free-threaded Python, it turned the GIL back on.
    gil_enabled: bool = False
    # Whether its build made an extension module. None if it does not build, or is not compared.
    has_extension: bool | None = None


class Breakage(msgspec.Struct, frozen=True, kw_only=True):
    """What one Python breaks, compared with the one before it."""

    python: str
    baseline: str
    # By kind, and then those of the most packages first.
    breaks: tuple[Break, ...]
    packages: tuple[PackageFinding, ...]

    def with_status(self, status: PackageStatus) -> list[PackageFinding]:
        return [finding for finding in self.packages if finding.status is status]
