"""Compare the versions along an axis by their runs."""

from collections.abc import Sequence
from typing import Protocol

from crashmatrix.engine.evidence import Evidence, Sought
from crashmatrix.engine.tally import Standing, Tally
from crashmatrix.investigate.compare import Change, Conclusion, compare
from crashmatrix.investigate.sameness import are_on_different_lines
from crashmatrix.investigate.sides import Side


class Sampled(Protocol):
    """The part of a `Sample` that a search reads."""

    @property
    def tally(self) -> Tally: ...

    @property
    def standing(self) -> Standing: ...


class Versions:
    """The runs of each version so far, oldest first, and how any two versions compare.

    A search asks for the same comparisons after every round of runs, so they are kept until one
    of the two sides has run again.
    """

    def __init__(
        self, samples: Sequence[Sampled], sought: Sought, crash: Sampled | None = None
    ) -> None:
        """Hold each version's runs. With `crash`, a steady crash elsewhere is not the bug."""
        self._samples, self._sought, self._crash = list(samples), sought, crash
        self._compared: dict[tuple[int, int], tuple[Tally, Tally, Conclusion]] = {}
        self.standings = [sample.standing for sample in samples]
        # What each version's runs are evidence of.
        self.evidence = [self._evidence_of(sample) for sample in samples]

    def update(self, index: int, sample: Sampled) -> None:
        self._samples[index], self.standings[index] = sample, sample.standing
        self.evidence[index] = self._evidence_of(sample)

    def has_bug(self, index: int) -> bool:
        return self.evidence[index] is Evidence.BUG

    def compare(self, one: int, other: int) -> Conclusion:
        """Say what changed from the older of two versions to the newer."""
        pair = min(one, other), max(one, other)
        before, after = self._samples[pair[0]].tally, self._samples[pair[1]].tally
        kept = self._compared.get(pair)
        if kept is None or kept[0] is not before or kept[1] is not after:
            kept = self._compared[pair] = before, after, compare(before, after, self._sought)
        return kept[2]

    def are_alike(self, one: int, other: int) -> bool:
        """Tell whether two versions fail in the same way or both pass, at whatever rates."""
        if not (self.standings[one].fails or self.standings[other].fails):
            return True
        if self.has_bug(one) != self.has_bug(other):
            return False
        if self._crash and self.has_bug(one):
            return True
        # A version that never reaches the code under test must not share a span with one that does.
        if self.standings[one].has_run != self.standings[other].has_run:
            return False
        return self.compare(one, other).apparent in (Change.SAME, Change.FLAKY)

    def _evidence_of(self, sample: Sampled) -> Evidence:
        if self._crash and crashes_elsewhere(self._crash, sample, self._sought):
            return Evidence.OTHER
        standing = sample.standing
        seeks_no_crash = self._crash and not self._crash.standing.outcome.is_fatal
        only_crashes = standing.outcome.is_fatal and not standing.has_bug
        if seeks_no_crash and only_crashes and standing.count(Evidence.CLEAN):
            # A crash in some runs is another bug. The others show that this one is absent.
            return Evidence.CLEAN
        return standing.evidence


def crashes_elsewhere(crash: Sampled, other: Sampled, sought: Sought) -> bool:
    """Tell whether runs that count as the bug, by their outcome, are in fact a different crash."""
    if not (other.standing.has_bug and crash.standing.outcome.is_fatal):
        return False
    if set(other.standing.leading).isdisjoint(crash.standing.leading):
        sides = Side(crash.tally, sought), Side(other.tally, sought)
        return are_on_different_lines(sides[0].examples, sides[1].examples)
    return compare(crash.tally, other.tally, sought).apparent is Change.DIFFERENT_CRASH
