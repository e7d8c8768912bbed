"""Which versions to run next, from the runs so far. All of this is pure.

Nothing is remembered but the tallies. A version that passed by luck and fails later is simply
bad from then on, and the search goes on from there.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise, product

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
# `Rules.min_rate` for a bug that is not flaky, where each run takes seconds.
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
    # Whether to assume that versions between equal ends behave like them.
    infer_equal_ends: bool = False
    # Whether the ends of every series rule out `min_rate` of a flaky crash. Not if runs are slow.
    full_ends: bool = True
    # Runs of versions that crash, made before this search.
    prior: Rate = Rate()
    # The index of a version that has the bug, to search outwards from it.
    start: int | None = None

    @property
    def risk(self) -> float:
        """Return the risk allowed for one boundary. An answer may hold several boundaries."""
        return (1 - self.confidence) / 4

    @property
    def blind_runs(self) -> int:
        """Return how many passes rule out `min_rate`, when no failure rate has been measured."""
        return max(self.least_runs, chance.runs_to_rule_out(self.min_rate, self.risk))

    @property
    def max_runs(self) -> int:
        return max(500, 10 * self.blind_runs)


class Probe(msgspec.Struct, frozen=True):
    """A request to run a version until it has enough runs or failures, or shows something worse."""

    index: int
    rank: tuple[bool, int]
    runs: int
    failures: int | None = None

    def is_met(self, standing: Standing) -> bool:
        confirmed = self.failures is not None and standing.rate.failures >= self.failures
        worse = standing.rank > self.rank
        return confirmed or worse or standing.runs >= self.runs or standing.is_stuck


class BoundarySearch:
    """One step of the search. Each of `series` holds indexes of versions, oldest first.

    A "line" is a series without the versions that cannot be judged good or bad.
    """

    def __init__(self, versions: Versions, series: Sequence[range], rules: Rules) -> None:
        self.versions, self.rules = versions, rules
        self.standings = standings = versions.standings
        self.untestable: set[int] = set()
        failing = []
        for index, standing in enumerate(standings):
            if standing.is_untestable:
                self.untestable.add(index)
            elif standing.fails:
                failing.append(index)
        unclear = [
            index for index in failing if self._to_expose(standings[index].rate) > rules.max_runs
        ]
        # These fail so seldom that no pass beside them would mean anything.
        self.rare = {index for index in unclear if not self._has_room(index)}
        # The versions that are, or may yet be found, good or bad.
        left_out = self.untestable | self.rare
        self.lines: list[list[int]] = []
        for indexes in series:
            if line := [index for index in indexes if index not in left_out]:
                self.lines.append(line)
        self._rates: dict[tuple[Evidence, Outcome], Rate] = {}
        examples: dict[tuple[Evidence, Outcome], int] = {}
        for index in failing:
            standing = standings[index]
            if index not in self.rare and standing.outcome is not Outcome.BUILD_ERROR:
                kind = standing.leading[0]
                known = rules.prior if standing.has_bug else Rate()
                self._rates[kind] = self._rates.get(kind, known) + standing.rate
                if self._has_room(index):
                    examples.setdefault(kind, index)
        self._measuring = [
            self._until_failure(index) for index in unclear if index not in self.rare
        ]
        for kind, index in examples.items():
            missing = _to_confirm(standings[index]) - self._rates[kind].failures
            if missing > 0:
                self._measuring.append(self._until_failure(index, failures=missing))
        # An exception on old versions says nothing about how often new ones crash.
        crashes = any(kind is Evidence.BUG and outcome.is_fatal for kind, outcome in self._rates)
        self._crash_seen = crashes or bool(rules.prior.failures)
        measured = list(self._rates.values())
        if rules.prior.failures and not crashes:
            measured.append(rules.prior)
        enough = min(max(map(self._to_expose, measured), default=1), rules.max_runs)
        self._enough = max(enough, rules.least_runs)

    def next_probes(self) -> list[Probe]:
        """Return the runs wanted next, which may be made in parallel. An empty list ends the
        search.
        """
        probes = self._measuring
        if not probes:
            probes = [probe for line in self.lines for probe in self._within(line)]
        if not probes:
            probes = self._confirm_all(self.between_series())
        return list({probe.index: probe for probe in probes}.values())

    def tried(self, line: Sequence[int]) -> list[int]:
        return [index for index in line if self.standings[index].runs]

    def infers(self, line: Sequence[int]) -> bool:
        """Tell whether untried versions between two alike ones are assumed to behave the same."""
        first, last = line[0], line[-1]
        if self.rules.exhaustive or not (self.standings[first].runs and self.standings[last].runs):
            return False
        return self.rules.infer_equal_ends or not self.versions.are_alike(first, last)

    def changes(self, line: Sequence[int]) -> list[tuple[int, int]]:
        """Return the pairs of consecutive tried versions that behave differently."""
        pairs = pairwise(self.tried(line))
        return [pair for pair in pairs if not self.versions.are_alike(*pair)]

    def all_changes(self) -> list[tuple[int, int]]:
        within = (pair for line in self.lines for pair in self.changes(line))
        return sorted([*within, *self.between_series()])

    def between_series(self) -> Iterator[tuple[int, int]]:
        """Yield the changes from one series to the next.

        A series branches off before the patch releases of the previous one, so it brings a change
        only if its first release is unlike all of them.
        """
        for older, newer in pairwise(filter(None, map(self.tried, self.lines))):
            if not any(self.versions.are_alike(index, newer[0]) for index in older):
                yield older[-1], newer[0]

    def risk(self, before: int, after: int) -> float:
        """Return the probability that two versions look like a boundary only by chance."""
        left, right = self.standings[before], self.standings[after]
        if Outcome.BUILD_ERROR in (left.outcome, right.outcome):
            return 0.0
        if (good := self._milder(before, after)) is None:
            return chance.risk_of_mixture(left.rate.failures, right.rate.failures)
        bad = right if good == before else left
        line = next(line for line in self.lines if good in line)
        place = line.index(good)
        outwards = line[place:] if good == after else line[place::-1]
        misses = []
        for index in outwards:
            if self.standings[index].rank >= bad.rank:
                break
            misses.append(self.standings[index].runs)
        # A few quick failures flatter the rate, and other versions may fail less often.
        rates = (bad.rate, self._rates[bad.leading[0]])
        if not (self.standings[good].has_run or any(rate.passes for rate in rates)):
            return 0.0  # it stops early, and nothing is claimed of the bug there
        risk = max(chance.risk_of_luck(rate, misses, len(line)) for rate in rates)
        if any(rate.passes for rate in rates):
            return max(risk, math.pow(1 - self.rules.min_rate, misses[0]))
        return risk

    def is_decided(self, before: int, after: int) -> bool:
        """Tell whether a change is narrowed as far as possible and confirmed by enough runs."""
        between = set(range(before + 1, after))
        rare_and_sides = product(self.rare & between, (before, after))
        return (
            between <= self.untestable | self.rare
            and not any(self.versions.are_alike(*pair) for pair in rare_and_sides)
            and not self._confirm(before, after)
            and self.risk(before, after) <= 1 - self.rules.confidence
        )

    def _within(self, line: list[int]) -> list[Probe]:
        """Return the runs wanted next within one series."""
        ends, tried = (line[0], line[-1]), self.tried(line)
        if untried := [self._up_to(index, 1) for index in ends if index not in tried]:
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
                or self._confirm_all(self.changes(line))
                or self._repeat(ends, at_ends)
            )
        first = min(self._enough, _FIRST_ROUND)
        sweeps = self.rules.sweep or self.rules.exhaustive
        to_sweep = [index for index in line if not self.standings[index].runs] if sweeps else []
        return (
            self._repeat(ends, min(blind, _FIRST_ROUND))
            or [self._up_to(index, first) for index in to_sweep]
            or self._confirm_all(self.changes(line))
            or self._repeat(tried, blind)
            or self._repeat(ends, at_ends)
        )

    def _repeat(self, versions: Sequence[int], runs: int) -> list[Probe]:
        """Ask for more runs of versions whose passes or exceptions may hide a flaky crash."""
        probes = []
        for index in versions:
            standing = self.standings[index]
            if standing.may_hide_more and standing.runs < runs:
                next_round = max(self._enough, _FIRST_ROUND, 3 * standing.runs)
                probes.append(self._up_to(index, min(runs, next_round)))
        return probes

    def _halve(self, line: list[int]) -> list[Probe]:
        """Ask for a version in the middle of each change that is not narrowed yet."""
        usable, probes = set(line), []
        for before, after in self.changes(line):
            # Versions that do not build come in stretches, so step well clear of one.
            groups = groupby(range(before + 1, after), usable.__contains__)
            stretches = [list(indexes) for is_usable, indexes in groups if is_usable]
            if longest := max(stretches, key=len, default=None):
                probes.append(self._up_to(longest[len(longest) // 2], self._enough))
        return probes

    def _confirm_all(self, changes: Iterable[tuple[int, int]]) -> list[Probe]:
        probes = []
        for before, after in changes:
            probes += self._confirm(before, after)
        return probes

    def _confirm(self, before: int, after: int) -> list[Probe]:
        """Return the runs still needed to show that a change is not due to chance."""
        good = self._milder(before, after)
        sides = {index: self.standings[index] for index in (before, after) if self._has_room(index)}
        probes = []
        for index, side in sides.items():
            # A fix may only have made the crash rarer, so the good side never gets fewer runs.
            if index == good and side.has_run and side.runs < self.rules.blind_runs:
                probes.append(self._up_to(index, self.rules.blind_runs))
            elif index != good and (missing := _to_confirm(side) - side.rate.failures) > 0:
                probes.append(self._until_failure(index, failures=missing))
        if probes or self.risk(before, after) <= self.rules.risk:
            return probes
        if good is not None:
            return [self._up_to(good, sides[good].runs * 5 // 4 + 1)] if good in sides else []
        cheap = []
        for index, side in sides.items():
            if not side.few_runs or side.rate.failures <= side.few_runs:
                cheap.append(index)
        return [self._until_failure(index) for index in cheap or sides]

    def _milder(self, before: int, after: int) -> int | None:
        """Return the side that further runs could show to fail like the other, if there is one."""
        lower, higher = sorted((before, after), key=lambda index: self.standings[index].rank)
        milder = self.standings[lower]
        return lower if milder.rank < self.standings[higher].rank and milder.may_hide_more else None

    def _has_room(self, index: int) -> bool:
        """Tell whether a version can be run again."""
        return (
            not self.standings[index].is_stuck and self.standings[index].runs < self.rules.max_runs
        )

    def _up_to(self, index: int, runs: int) -> Probe:
        return Probe(index, self.standings[index].rank, min(runs, self.rules.max_runs))

    def _until_failure(self, index: int, failures: int = 1) -> Probe:
        version = self.standings[index]
        return Probe(index, version.rank, self.rules.max_runs, version.rate.failures + failures)

    def _to_expose(self, rate: Rate) -> int:
        """Return how many passes rule out a failure with this rate."""
        return chance.runs_to_expose(rate, self.rules.risk, self.rules.max_runs)


def _to_confirm(version: Standing) -> int:
    """Return how many failures confirm that a version is bad."""
    return version.few_runs or _FAILURES
