"""Which versions to run next, from the runs so far. All of this is pure.

Nothing is remembered but the tallies. A version that passed by luck and fails later is simply
bad from then on, and the search goes on from there.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise, product, takewhile

import msgspec

from crashmatrix.engine import chance
from crashmatrix.engine.chance import Rate
from crashmatrix.engine.evidence import Evidence
from crashmatrix.engine.tally import Standing
from crashmatrix.investigate.bisect.versions import Versions
from crashmatrix.model.vocabulary import Outcome

# Failures that confirm a version and measure its rate.
_FAILURES = 4
# With no rate to go by, passes are repeated in rounds: a crash elsewhere may end the need.
_FIRST_ROUND = 8
# `Rules.min_rate` where each run takes seconds, and the bug does not hang on luck.
STEADY_RATE = 0.6


class Rules(msgspec.Struct, frozen=True, kw_only=True):
    confidence: float = 0.99
    # The rarest failure that must not be taken for a pass.
    min_rate: float = 0.1
    # The fewest runs that make a pass.
    least_runs: int = 1
    exhaustive: bool = False
    # Whether to try every version between equal ends.
    sweep: bool = True
    # Whether to take those for alike too, as between unequal ones.
    thrifty: bool = False
    # Whether the ends of every series rule out `min_rate` of a flaky crash. Not if runs are slow.
    full_ends: bool = True
    # Runs of versions that crash, made before this search.
    prior: Rate = Rate()
    # The index of a version that has the bug, to search outwards from it.
    start: int | None = None

    @property
    def risk(self) -> float:
        """For each boundary. An answer may hold several, and should be right as a whole."""
        return (1 - self.confidence) / 4

    @property
    def blind_runs(self) -> int:
        """Passes that rule out `min_rate`."""
        return max(self.least_runs, chance.runs_to_rule_out(self.min_rate, self.risk))

    @property
    def max_runs(self) -> int:
        return max(500, 10 * self.blind_runs)


class Probe(msgspec.Struct, frozen=True):
    """Run a version until it has so many runs or failures in all, or shows something worse."""

    index: int
    rank: tuple[bool, int]
    runs: int
    failures: int | None = None

    def is_met(self, standing: Standing) -> bool:
        confirmed = self.failures is not None and standing.rate.failures >= self.failures
        worse = standing.rank > self.rank
        return confirmed or worse or standing.runs >= self.runs or standing.is_stuck


class BoundarySearch:
    """One look at the versions. Each of `series` holds indexes of them, oldest first."""

    def __init__(self, versions: Versions, series: Sequence[range], rules: Rules) -> None:
        self.versions, self.rules = versions, rules
        self.standings = standings = versions.standings
        self.untestable = {n for n, standing in enumerate(standings) if standing.is_untestable}
        failing = [
            n for n, standing in enumerate(standings) if standing.fails and n not in self.untestable
        ]
        unclear = [n for n in failing if self._to_expose(standings[n].rate) > rules.max_runs]
        # These fail so seldom that no pass beside them would mean anything.
        self.rare = {n for n in unclear if not self._has_room(n)}
        # The versions that are, or may yet be found, good or bad.
        left_out = self.untestable | self.rare
        self.lines = [line for each in series if (line := [n for n in each if n not in left_out])]
        self._rates: dict[tuple[Evidence, Outcome], Rate] = {}
        examples: dict[tuple[Evidence, Outcome], int] = {}
        for n in failing:
            if n not in self.rare and standings[n].outcome is not Outcome.BUILD_ERROR:
                kind = standings[n].leading[0]
                known = rules.prior if standings[n].has_bug else Rate()
                self._rates[kind] = self._rates.get(kind, known) + standings[n].rate
                if self._has_room(n):
                    examples.setdefault(kind, n)
        self._measuring = [self._until_failure(n) for n in unclear if n not in self.rare] + [
            self._until_failure(n, failures=missing)
            for kind, n in examples.items()
            if (missing := _to_confirm(standings[n]) - self._rates[kind].failures) > 0
        ]
        # An exception on old versions says nothing about how often new ones crash.
        crashes = any(kind is Evidence.BUG and outcome.is_fatal for kind, outcome in self._rates)
        self._crash_seen = crashes or bool(rules.prior.failures)
        measured = list(self._rates.values())
        if rules.prior.failures and not crashes:
            measured.append(rules.prior)
        enough = min(max(map(self._to_expose, measured), default=1), rules.max_runs)
        self._enough = max(enough, rules.least_runs)

    def next_probes(self) -> list[Probe]:
        """They may run at the same time. There are none when the search is over."""
        probes = self._measuring
        if not probes:
            probes = [probe for line in self.lines for probe in self._within(line)]
        if not probes:
            probes = [probe for pair in self.between_series() for probe in self._confirm(*pair)]
        return list({probe.index: probe for probe in probes}.values())

    def tried(self, line: Sequence[int]) -> list[int]:
        return [n for n in line if self.standings[n].runs]

    def infers(self, line: Sequence[int]) -> bool:
        """Whether versions between two like ones are taken to be like them too."""
        first, last = line[0], line[-1]
        if self.rules.exhaustive or not (self.standings[first].runs and self.standings[last].runs):
            return False
        return self.rules.thrifty or not self.versions.are_alike(first, last)

    def changes(self, line: Sequence[int]) -> list[tuple[int, int]]:
        pairs = pairwise(self.tried(line))
        return [pair for pair in pairs if not self.versions.are_alike(*pair)]

    def all_changes(self) -> list[tuple[int, int]]:
        within = (pair for line in self.lines for pair in self.changes(line))
        return sorted([*within, *self.between_series()])

    def between_series(self) -> Iterator[tuple[int, int]]:
        """A series branches off before the patch releases of the one before it, so it brings a
        change only if its first release is unlike all of them."""
        for older, newer in pairwise(filter(None, map(self.tried, self.lines))):
            if not any(self.versions.are_alike(n, newer[0]) for n in older):
                yield older[-1], newer[0]

    def risk(self, before: int, after: int) -> float:
        """The chance that luck made these two look like the sides of a boundary."""
        left, right = self.standings[before], self.standings[after]
        if Outcome.BUILD_ERROR in (left.outcome, right.outcome):
            return 0.0
        if (good := self._milder(before, after)) is None:
            return chance.risk_of_mixture(left.rate.failures, right.rate.failures)
        bad = right if good == before else left
        line = next(line for line in self.lines if good in line)
        place = line.index(good)
        beyond = (self.standings[n] for n in (line[place:] if good == after else line[place::-1]))
        misses = [each.runs for each in takewhile(lambda each: each.rank < bad.rank, beyond)]
        # A few quick failures flatter the rate, and other versions may fail less often.
        rates = (bad.rate, self._rates[bad.leading[0]])
        if not (self.standings[good].has_run or any(rate.passes for rate in rates)):
            return 0.0  # it stops early, and nothing is claimed of the bug there
        risk = max(chance.risk_of_luck(rate, misses, len(line)) for rate in rates)
        if any(rate.passes for rate in rates):
            return max(risk, math.pow(1 - self.rules.min_rate, misses[0]))
        return risk

    def is_decided(self, before: int, after: int) -> bool:
        between = set(range(before + 1, after))
        rare_and_sides = product(self.rare & between, (before, after))
        return (
            between <= self.untestable | self.rare
            and not any(self.versions.are_alike(*pair) for pair in rare_and_sides)
            and not self._confirm(before, after)
            and self.risk(before, after) <= 1 - self.rules.confidence
        )

    def _within(self, line: list[int]) -> list[Probe]:
        ends, tried = (line[0], line[-1]), self.tried(line)
        if untried := [self._up_to(n, 1) for n in ends if n not in tried]:
            return untried
        blind = self._enough if self._crash_seen else max(self._enough, self.rules.blind_runs)
        # A flaky crash may be far rarer in another series, so a series' ends are tried in full.
        is_flaky = any(rate.passes for rate in self._rates.values())
        at_ends = max(blind, self.rules.blind_runs) if is_flaky and self.rules.full_ends else blind
        if self.infers(line):
            # A lucky pass in the middle is caught when its boundary is confirmed.
            return (
                self._repeat(tried, self._enough)
                or self._halve(line)
                or self._confirm_all(line)
                or self._repeat(ends, at_ends)
            )
        first = min(self._enough, _FIRST_ROUND)
        sweeps = self.rules.sweep or self.rules.exhaustive
        return (
            self._repeat(ends, min(blind, _FIRST_ROUND))
            or [self._up_to(n, first) for n in line if sweeps and not self.standings[n].runs]
            or self._confirm_all(line)
            or self._repeat(tried, blind)
            or self._repeat(ends, at_ends)
        )

    def _repeat(self, versions: Sequence[int], runs: int) -> list[Probe]:
        """An exception hides a flaky crash as well as a pass does."""
        return [
            self._up_to(n, min(runs, max(self._enough, _FIRST_ROUND, 3 * self.standings[n].runs)))
            for n in versions
            if self.standings[n].may_hide_more and self.standings[n].runs < runs
        ]

    def _halve(self, line: list[int]) -> list[Probe]:
        usable, probes = set(line), []
        for before, after in self.changes(line):
            # Versions that do not build come in stretches, so step well clear of one.
            groups = groupby(range(before + 1, after), usable.__contains__)
            if longest := max((list(each) for ok, each in groups if ok), key=len, default=None):
                probes.append(self._up_to(longest[len(longest) // 2], self._enough))
        return probes

    def _confirm_all(self, line: list[int]) -> list[Probe]:
        return [probe for pair in self.changes(line) for probe in self._confirm(*pair)]

    def _confirm(self, before: int, after: int) -> list[Probe]:
        good = self._milder(before, after)
        sides = {n: self.standings[n] for n in (before, after) if self._has_room(n)}
        probes = []
        for n, side in sides.items():
            # A fix may only have made the crash rarer, so the good side never gets fewer runs.
            if n == good and side.has_run and side.runs < self.rules.blind_runs:
                probes.append(self._up_to(n, self.rules.blind_runs))
            elif n != good and (missing := _to_confirm(side) - side.rate.failures) > 0:
                probes.append(self._until_failure(n, failures=missing))
        if probes or self.risk(before, after) <= self.rules.risk:
            return probes
        if good is not None:
            return [self._up_to(n, sides[n].runs * 5 // 4 + 1) for n in sides if n == good]
        cheap = [
            n for n, side in sides.items() if side.rate.failures <= (side.few_runs or math.inf)
        ]
        return [self._until_failure(n) for n in cheap or sides]

    def _milder(self, before: int, after: int) -> int | None:
        """The side on which further runs could yet show what the other has."""
        lower, higher = sorted((before, after), key=lambda n: self.standings[n].rank)
        milder = self.standings[lower]
        return lower if milder.rank < self.standings[higher].rank and milder.may_hide_more else None

    def _has_room(self, index: int) -> bool:
        return (
            not self.standings[index].is_stuck and self.standings[index].runs < self.rules.max_runs
        )

    def _up_to(self, index: int, runs: int) -> Probe:
        return Probe(index, self.standings[index].rank, min(runs, self.rules.max_runs))

    def _until_failure(self, index: int, failures: int = 1) -> Probe:
        version = self.standings[index]
        return Probe(index, version.rank, self.rules.max_runs, version.rate.failures + failures)

    def _to_expose(self, rate: Rate) -> int:
        return chance.runs_to_expose(rate, self.rules.risk, self.rules.max_runs)


def _to_confirm(version: Standing) -> int:
    return version.few_runs or _FAILURES
