"""How far luck explains some runs. One failure shows the bug; passes only make it unlikely."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from functools import lru_cache

import msgspec


class Rate(msgspec.Struct, frozen=True):
    """How often a bad version fails, known from these runs and a uniform prior."""

    failures: int = 0
    passes: int = 0

    @property
    def runs(self) -> int:
        return self.failures + self.passes

    @property
    def share(self) -> float:
        return self.failures / self.runs

    def __add__(self, other: "Rate") -> "Rate":
        return Rate(self.failures + other.failures, self.passes + other.passes)

    def miss(self, runs: int) -> float:
        """The chance that a version as bad as this passes so many runs in a row."""
        passes, total = self.passes + 1, self.failures + self.passes + 2
        longer = math.lgamma(passes + runs) - math.lgamma(total + runs)
        return math.exp(longer - math.lgamma(passes) + math.lgamma(total))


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


def luck(one: Rate, other: Rate) -> float:
    """If both fail equally often, the chance that so many failures fell to `one`, or more.

    This is Fisher's exact test, one-sided.
    """

    def log_ways(runs: int, failures: int) -> float:
        return math.lgamma(runs + 1) - math.lgamma(failures + 1) - math.lgamma(runs - failures + 1)

    failures = one.failures + other.failures
    every_way = log_ways(one.runs + other.runs, failures)
    chances = (
        math.exp(log_ways(one.runs, n) + log_ways(other.runs, failures - n) - every_way)
        for n in range(one.failures, min(one.runs, failures) + 1)
    )
    return round(sum(chances), 12)  # so that one in a hundred is not a hair more
