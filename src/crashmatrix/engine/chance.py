"""Statistics for flaky failures: one failure proves the bug, but passes only make it unlikely."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from functools import lru_cache

import msgspec


class Rate(msgspec.Struct, frozen=True):
    """The observed failure rate of a bad version. Estimates from it assume a uniform prior."""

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
        """Return the probability that a version with this rate passes `runs` times in a row."""
        passes, total = self.passes + 1, self.failures + self.passes + 2
        longer = math.lgamma(passes + runs) - math.lgamma(total + runs)
        return math.exp(longer - math.lgamma(passes) + math.lgamma(total))


@lru_cache(maxsize=4096)
def runs_to_expose(rate: Rate, risk: float, limit: int) -> int:
    """Return how many passes cut the chance of a missed bug to `risk`, or `limit + 1` if more."""
    return bisect_left(range(limit + 1), True, key=lambda runs: rate.miss(runs) <= risk)


def runs_to_rule_out(rate: float, risk: float) -> int:
    """Return how many passes in a row rule out a failure rate, with at most `risk` of error."""
    return 1 if rate >= 1 else math.ceil(math.log(risk) / math.log1p(-rate))


def rate_ruled_out(passes: int, confidence: float) -> float:
    """Return the lowest failure rate that `passes` in a row rule out at the given confidence."""
    return 1 - math.pow(1 - confidence, 1 / passes)


def risk_of_luck(rate: Rate, passes: Iterable[int], versions: int) -> float:
    """Return the probability that lucky passes hide a boundary further along the axis.

    `passes` has the number of passes of each version beyond the apparent boundary. The prior makes
    every position equally likely, and "no boundary" as likely as all positions together, because
    among many bad `versions` one is bound to be lucky.
    """
    odds, lucky = 0.0, 0
    for count in passes:
        lucky += count
        odds += rate.miss(lucky)
    odds += versions * rate.miss(lucky)
    return odds / (1 + odds)


def risk_of_mixture(left: int, right: int) -> float:
    """Bound the probability that two identical versions would each show only one of two failures.

    `left` and `right` count each version's failures. The first on each side is what drew the search
    there, so it does not count.
    """
    left, right = left - 1, right - 1
    if not (left and right):
        return 1.0
    return math.pow(left / (left + right), left) * math.pow(right / (left + right), right)


def luck(one: Rate, other: Rate) -> float:
    """Return the p-value for `one` failing more often than `other` (Fisher's exact test)."""

    def log_ways(runs: int, failures: int) -> float:
        return math.lgamma(runs + 1) - math.lgamma(failures + 1) - math.lgamma(runs - failures + 1)

    failures = one.failures + other.failures
    every_way = log_ways(one.runs + other.runs, failures)
    chances = (
        math.exp(log_ways(one.runs, count) + log_ways(other.runs, failures - count) - every_way)
        for count in range(one.failures, min(one.runs, failures) + 1)
    )
    return round(sum(chances), 12)  # so that one in a hundred is not a hair more
