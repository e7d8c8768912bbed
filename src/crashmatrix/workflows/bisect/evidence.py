"""What runs prove. One failure shows that a version is bad; passes only make it unlikely."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from functools import cached_property, lru_cache

import msgspec

from crashmatrix.model.vocabulary import Outcome


class Rate(msgspec.Struct, frozen=True):
    """How often a bad version fails, known from these runs and a uniform prior."""

    failures: int = 0
    passes: int = 0

    def __add__(self, other: "Rate") -> "Rate":
        return Rate(self.failures + other.failures, self.passes + other.passes)

    def miss(self, runs: int) -> float:
        """The chance that a version as bad as this passes so many runs in a row."""
        passes, total = self.passes + 1, self.failures + self.passes + 2
        longer = math.lgamma(passes + runs) - math.lgamma(total + runs)
        return math.exp(longer - math.lgamma(passes) + math.lgamma(total))


class Tally(msgspec.Struct, frozen=True, dict=True):
    """The runs of one version so far."""

    counts: dict[Outcome, int] = {}
    # It is neither good nor bad, and is not run again.
    untested: bool = False

    @cached_property
    def runs(self) -> int:
        return sum(self.counts.values())

    @cached_property
    def rate(self) -> Rate:
        passes = self.counts.get(Outcome.PASS, 0)
        return Rate(self.runs - passes, passes)

    @cached_property
    def failing(self) -> list[Outcome]:
        return [outcome for outcome in self.counts if outcome is not Outcome.PASS]

    @cached_property
    def outcome(self) -> Outcome:
        return max(self.failing, key=self.counts.__getitem__, default=Outcome.PASS)

    def adding(self, outcome: Outcome) -> "Tally":
        return Tally(self.counts | {outcome: self.counts.get(outcome, 0) + 1})

    def is_like(self, other: "Tally") -> bool:
        """Corrupt memory may end in a segfault on one run and in an abort on the next."""
        mine, theirs = self.failing, other.failing
        return any(outcome in theirs for outcome in mine) or not (mine or theirs)


@lru_cache(maxsize=4096)
def runs_to_expose(rate: Rate, risk: float, limit: int) -> int:
    """So many passes leave at most `risk` that the version is bad; `limit + 1` if more."""
    return bisect_left(range(limit + 1), True, key=lambda runs: rate.miss(runs) <= risk)


def runs_to_rule_out(rate: float, risk: float) -> int:
    return 1 if rate >= 1 else math.ceil(math.log(risk) / math.log1p(-rate))


def rate_ruled_out(passes: int, confidence: float) -> float:
    return 1 - math.pow(1 - confidence, 1 / passes)


def risk_of_luck(rate: Rate, passes: Iterable[int], versions: int) -> float:
    """The chance that a boundary lies further on, given the passes of each version beyond it.

    Before the runs, every place for it is as likely as any other, and that there is none is as
    likely as all places together: among many bad `versions`, one is bound to be lucky.
    """
    odds, lucky = 0.0, 0
    for count in passes:
        lucky += count
        odds += rate.miss(lucky)
    odds += versions * rate.miss(lucky)
    return odds / (1 + odds)


def risk_of_mixture(left: int, right: int) -> float:
    """At most this often, two versions that fail alike would show two outcomes cleanly apart.

    The first failure on each side is what drew the search there, so it does not count.
    """
    left, right = left - 1, right - 1
    if not (left and right):
        return 1.0
    return math.pow(left / (left + right), left) * math.pow(right / (left + right), right)
