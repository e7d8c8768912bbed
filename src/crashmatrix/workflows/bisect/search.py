"""Which versions to run next, from the runs so far. All of this is pure.

Nothing is remembered but the tallies. A version that passed by luck and fails later is simply
bad from then on, and the search goes on from there.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

import msgspec

from crashmatrix.model.vocabulary import Outcome
from crashmatrix.workflows.bisect import evidence
from crashmatrix.workflows.bisect.evidence import Rate, Tally

# Failures that confirm a version and measure its rate. Each hang costs a whole timeout.
_FAILURES = 4
_FEWER_FAILURES = {Outcome.TIMEOUT: 2, Outcome.OUT_OF_MEMORY: 2, Outcome.BUILD_ERROR: 1}
# With no rate to go by, passes are repeated in rounds: a crash elsewhere may end the need.
_FIRST_ROUND = 8


class Rules(msgspec.Struct, frozen=True, kw_only=True):
    confidence: float = 0.99
    # The rarest failure that must not be taken for a pass.
    min_rate: float = 0.1
    # The fewest runs that make a pass.
    least_runs: int = 1
    exhaustive: bool = False
    # Whether to try every version between equal ends.
    sweep: bool = True
    # Runs of versions that crash, made before this search.
    prior: Rate = Rate()

    @property
    def risk(self) -> float:
        """For each boundary. An answer may hold several, and should be right as a whole."""
        return (1 - self.confidence) / 4

    @property
    def blind_runs(self) -> int:
        """Passes that rule out `min_rate`."""
        return max(self.least_runs, evidence.runs_to_rule_out(self.min_rate, self.risk))

    @property
    def max_runs(self) -> int:
        return max(500, 10 * self.blind_runs)


class Probe(msgspec.Struct, frozen=True):
    """Run a version `runs` more times, or until it has failed `failures` more times."""

    index: int
    runs: int = 1
    failures: int = 1


class BoundarySearch:
    """One look at the tallies. Each of `series` holds indexes of versions, oldest first."""

    def __init__(self, tallies: Sequence[Tally], series: Sequence[range], rules: Rules) -> None:
        self.tallies, self.rules = tallies, rules
        failing = [n for n, tally in enumerate(tallies) if tally.failing and not tally.untested]
        unclear = [n for n in failing if self._to_expose(tallies[n].rate) > rules.max_runs]
        # These fail so seldom that no pass beside them would mean anything.
        self.rare = {n for n in unclear if tallies[n].runs >= rules.max_runs}
        # The versions that are, or may yet be found, good or bad.
        lines = (
            [n for n in each if not tallies[n].untested and n not in self.rare] for each in series
        )
        self.lines = [line for line in lines if line]

        rates: dict[Outcome, Rate] = {}
        examples: dict[Outcome, int] = {}
        for n in failing:
            outcome = tallies[n].outcome
            if n not in self.rare and outcome is not Outcome.BUILD_ERROR:
                known = rules.prior if _is_crash(outcome) else Rate()
                rates[outcome] = rates.get(outcome, known) + tallies[n].rate
                if tallies[n].runs < rules.max_runs:
                    examples.setdefault(outcome, n)
        self._rates = rates
        self._measuring = [self._until_failure(n) for n in unclear if n not in self.rare] + [
            self._until_failure(n, failures=missing)
            for outcome, n in examples.items()
            if (missing := _to_confirm(outcome) - rates[outcome].failures) > 0
        ]
        # An exception on old versions says nothing about how often new ones crash.
        self._crash_seen = bool(rules.prior.failures) or any(map(_is_crash, rates))
        measured = list(rates.values())
        if rules.prior.failures and not any(map(_is_crash, rates)):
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
        return [n for n in line if self.tallies[n].counts]

    def infers(self, line: Sequence[int]) -> bool:
        """Whether versions between two like ones are taken to be like them too."""
        first, last = self.tallies[line[0]], self.tallies[line[-1]]
        return (
            not self.rules.exhaustive and bool(first.runs and last.runs) and not first.is_like(last)
        )

    def changes(self, line: Sequence[int]) -> list[tuple[int, int]]:
        pairs = pairwise(self.tried(line))
        return [(a, b) for a, b in pairs if not self.tallies[a].is_like(self.tallies[b])]

    def all_changes(self) -> list[tuple[int, int]]:
        within = (pair for line in self.lines for pair in self.changes(line))
        return sorted([*within, *self.between_series()])

    def between_series(self) -> Iterator[tuple[int, int]]:
        """A series branches off before the patch releases of the one before it, so it brings a
        change only if its first release is unlike all of them."""
        for older, newer in pairwise(filter(None, map(self.tried, self.lines))):
            if not any(self.tallies[n].is_like(self.tallies[newer[0]]) for n in older):
                yield older[-1], newer[0]

    def risk(self, before: int, after: int) -> float:
        """The chance that luck made these two look like the sides of a boundary."""
        left, right = self.tallies[before], self.tallies[after]
        if Outcome.BUILD_ERROR in (left.outcome, right.outcome):
            return 0.0
        if left.failing and right.failing:
            return evidence.risk_of_mixture(left.rate.failures, right.rate.failures)
        bad, good = (before, after) if left.failing else (after, before)
        line = next(line for line in self.lines if good in line)
        place = line.index(good)
        passes = []
        for n in line[place:] if good > bad else line[place::-1]:
            if self.tallies[n].failing:
                break
            passes.append(self.tallies[n].runs)
        # A few quick failures flatter the rate, and other versions may fail less often.
        rates = (self.tallies[bad].rate, self._rates[self.tallies[bad].outcome])
        risk = max(evidence.risk_of_luck(rate, passes, len(line)) for rate in rates)
        if any(rate.passes for rate in rates):
            return max(risk, math.pow(1 - self.rules.min_rate, passes[0]))
        return risk

    def is_decided(self, before: int, after: int) -> bool:
        between = range(before + 1, after)
        sides = (self.tallies[before], self.tallies[after])
        return (
            all(self.tallies[n].untested or n in self.rare for n in between)
            and not any(self.tallies[n].is_like(s) for n in self.rare & {*between} for s in sides)
            and not self._confirm(before, after)
            and self.risk(before, after) <= 1 - self.rules.confidence
        )

    def _within(self, line: list[int]) -> list[Probe]:
        ends, tried = (line[0], line[-1]), self.tried(line)
        if untried := [Probe(n) for n in ends if n not in tried]:
            return untried
        halving = self.infers(line)
        blind = self._enough if self._crash_seen else max(self._enough, self.rules.blind_runs)
        if halving:
            # A lucky pass in the middle is caught when its boundary is confirmed.
            return (
                self._repeat(tried, self._enough)
                or self._halve(line)
                or self._confirm_all(line)
                or self._repeat(ends, blind)
            )
        first = min(self._enough, _FIRST_ROUND)
        sweeps = self.rules.sweep or self.rules.exhaustive
        return (
            self._repeat(ends, min(blind, _FIRST_ROUND))
            or [Probe(n, first) for n in line if sweeps and not self.tallies[n].counts]
            or self._confirm_all(line)
            or self._repeat(tried, blind)
        )

    def _repeat(self, versions: Sequence[int], passes: int) -> list[Probe]:
        probes = []
        for n in versions:
            if not self.tallies[n].failing and (runs := self.tallies[n].runs) < passes:
                this_round = max(self._enough, _FIRST_ROUND, 3 * runs)
                probes.append(Probe(n, min(passes, this_round) - runs))
        return probes

    def _halve(self, line: list[int]) -> list[Probe]:
        usable, probes = set(line), []
        for before, after in self.changes(line):
            # Versions that do not build come in stretches, so step well clear of one.
            groups = groupby(range(before + 1, after), usable.__contains__)
            if longest := max((list(each) for ok, each in groups if ok), key=len, default=None):
                probes.append(Probe(longest[len(longest) // 2], self._enough))
        return probes

    def _confirm_all(self, line: list[int]) -> list[Probe]:
        return [probe for pair in self.changes(line) for probe in self._confirm(*pair)]

    def _confirm(self, before: int, after: int) -> list[Probe]:
        sides = {n: self.tallies[n] for n in (before, after)}
        room = {n: tally for n, tally in sides.items() if tally.runs < self.rules.max_runs}
        # A fix may only have made the crash rarer, so the passing side never gets fewer runs.
        probes = [
            self._until_failure(n, failures=missing) if tally.failing else Probe(n, missing)
            for n, tally in room.items()
            if (missing := self._missing(tally)) > 0
        ]
        if probes or self.risk(before, after) <= self.rules.risk:
            return probes
        if good := [n for n, tally in sides.items() if not tally.failing]:
            return [self._until_failure(n, sides[n].runs // 4 + 1) for n in good if n in room]
        spare = [n for n, tally in room.items() if not _is_costly(tally)]
        return [self._until_failure(n) for n in spare or room]

    def _missing(self, tally: Tally) -> int:
        if tally.failing:
            return _to_confirm(tally.outcome) - tally.rate.failures
        return self.rules.blind_runs - tally.runs

    def _until_failure(self, index: int, runs: int | None = None, failures: int = 1) -> Probe:
        room = self.rules.max_runs - self.tallies[index].runs
        return Probe(index, min(runs or room, room), failures)

    def _to_expose(self, rate: Rate) -> int:
        return evidence.runs_to_expose(rate, self.rules.risk, self.rules.max_runs)


def _is_crash(outcome: Outcome) -> bool:
    return outcome.crashed or outcome is Outcome.TIMEOUT


def _to_confirm(outcome: Outcome) -> int:
    return _FEWER_FAILURES.get(outcome, _FAILURES)


def _is_costly(tally: Tally) -> bool:
    return tally.rate.failures > _FEWER_FAILURES.get(tally.outcome, tally.runs)
