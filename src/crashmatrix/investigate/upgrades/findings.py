"""What a search between two environments found."""

from enum import StrEnum

import msgspec

from crashmatrix.engine.sampler import Sample
from crashmatrix.investigate.bisect.findings import Boundary, CaseBisection
from crashmatrix.investigate.upgrades.changes import Group, PackageChange


class Problem(StrEnum):
    """Why no change is blamed."""

    GOOD_DOES_NOT_INSTALL = "good-does-not-install"
    BAD_DOES_NOT_INSTALL = "bad-does-not-install"
    NO_DIFFERENCE = "no-difference"
    BAD_LACKS_BUG = "bad-lacks-bug"
    GOOD_HAS_BUG = "good-has-bug"
    # It did not run the code under test, or failed in another way.
    GOOD_IS_NOT_CLEAN = "good-is-not-clean"
    # Some changes have the bug, and the runs without them prove nothing.
    UNPROVEN = "unproven"
    OUT_OF_TIME = "out-of-time"


class Culprit(msgspec.Struct, frozen=True, kw_only=True):
    """A change that was shown to be needed for the bug, or several that cannot be separated."""

    changes: Group
    # Changes without which it does not install or import. They were applied on both sides.
    prerequisites: Group = ()
    # Along the releases of the first change's package, with all else held still.
    bisection: CaseBisection
    # Where the bug comes or goes, for each of the changes. Empty if no release was confirmed.
    boundaries: tuple[Boundary, ...]


class UpgradeFinding(msgspec.Struct, frozen=True, kw_only=True):
    # The two environments as the user named them, without home paths.
    good_name: str
    bad_name: str
    # Their packages that could not be installed again, and are in no run.
    left_out: tuple[str, ...] = ()
    changes: tuple[PackageChange, ...] = ()
    # The runs of each environment. None if they were not made.
    good: Sample | None = None
    bad: Sample | None = None
    # Each is enough for the bug, and needs all its culprits.
    causes: tuple[tuple[Culprit, ...], ...] = ()
    # Whether the bad environment was shown to be sound once the culprits are undone.
    is_rest_cleared: bool = False
    # Changes that were undone with the culprits, since they need those.
    dependents: Group = ()
    problem: Problem | None = None
    # The installer's words, for an environment that does not install.
    reason: str = ""
    # With a problem: the fewest changes that were seen to have the bug.
    suspects: Group = ()

    @property
    def culprits(self) -> list[Culprit]:
        culprits: list[Culprit] = []
        for cause in self.causes:
            culprits += cause
        return culprits

    @property
    def guilty(self) -> list[PackageChange]:
        changes: list[PackageChange] = []
        for culprit in self.culprits:
            changes += culprit.changes
        return changes

    @property
    def boundaries(self) -> tuple[Boundary, ...]:
        boundaries: list[Boundary] = []
        for culprit in self.culprits:
            boundaries += culprit.boundaries
        return tuple(boundaries)
