"""Find where a flaky failure becomes rarer or commoner, among versions that all have it.

Such a change is no boundary, since the bug is on both sides. But to pool the runs of both sides
would give a rate that neither has. The search for boundaries stops at a version's first failure,
so once it is over, this measures the rates that may differ.
"""

from itertools import pairwise

from crashmatrix.engine.chance import Rate
from crashmatrix.investigate.bisect.search import BoundarySearch, Probe
from crashmatrix.investigate.compare import rates_differ
from crashmatrix.model.vocabulary import Outcome

# Failures in a row after which the end of a stretch is taken to fail steadily.
_STEADY_FAILURES = 2
# A rate is measured with so many failures or so many runs, whichever comes first.
_FAILURES, _RUNS = 12, 60
# Each hang takes a whole timeout, so fewer must do.
_HANGS = 5
# A version is measured if luck would explain its difference from a neighbour this rarely.
_SUSPICIOUS = 0.2


class RateSearch:
    def __init__(self, search: BoundarySearch) -> None:
        self._search, self._versions = search, search.versions
        # The versions that have run, in groups of neighbours that fail in the same way.
        self._stretches: list[list[int]] = []
        for line in search.lines:
            previous = None
            for index in search.tried(line):
                if self._may_be_flaky(index):
                    if previous is None or not self._versions.are_alike(previous, index):
                        self._stretches.append([])
                    self._stretches[-1].append(index)
                previous = index if self._may_be_flaky(index) else None

    def changes(self) -> list[tuple[int, int]]:
        """Return pairs of versions whose rates differ. The second of each starts a new rate."""
        changes = []
        for stretch in filter(self._is_flaky, self._stretches):
            pooled: list[int] = []
            for index in stretch:
                for earlier in reversed(pooled):
                    if rates_differ(self._rate(earlier), self._rate(index)):
                        changes.append((earlier, index))
                        pooled = []
                        break
                pooled.append(index)
        return changes

    def next_probes(self) -> list[Probe]:
        """Return the runs that are wanted next, or none once the rates are known."""
        probes: list[Probe] = []
        for stretch in self._stretches:
            if self._is_flaky(stretch):
                probes += map(self._measuring, self._worth_measuring(stretch))
            elif not self._search.standings[stretch[0]].few_runs:
                probes += (self._measuring(end, _STEADY_FAILURES) for end in _ends(stretch))
        probes = self._unmet(probes)
        return probes or self._unmet([self._measuring(index) for index in self._midpoints()])

    def _worth_measuring(self, stretch: list[int]) -> list[int]:
        if len(stretch) == 1:
            return []
        wanted = _ends(stretch)
        for pair in pairwise(stretch):
            if rates_differ(self._rate(pair[0]), self._rate(pair[1]), _SUSPICIOUS):
                wanted += pair
        return list(dict.fromkeys(wanted))

    def _midpoints(self) -> list[int]:
        """Return the middle unmeasured version within each change of rate."""
        usable = {index for line in self._search.lines for index in line}
        midpoints = []
        for before, after in self.changes():
            between = [index for index in range(before + 1, after) if index in usable]
            unmeasured = self._unmet([self._measuring(index) for index in between])
            if unmeasured:
                midpoints.append(unmeasured[len(unmeasured) // 2].index)
        return midpoints

    def _measuring(self, index: int, failures: int = _FAILURES) -> Probe:
        """Return a probe that runs a version often enough to measure its failure rate."""
        standing = self._search.standings[index]
        return Probe(index, standing.rank, _RUNS, _HANGS if standing.few_runs else failures)

    def _unmet(self, probes: list[Probe]) -> list[Probe]:
        return [probe for probe in probes if not probe.is_met(self._search.standings[probe.index])]

    def _may_be_flaky(self, index: int) -> bool:
        standing = self._search.standings[index]
        matters = standing.has_bug or standing.outcome.is_fatal
        return matters and standing.outcome is not Outcome.BUILD_ERROR

    def _rate(self, index: int) -> Rate:
        return self._search.standings[index].rate

    def _is_flaky(self, stretch: list[int]) -> bool:
        return any(self._rate(index).passes for index in stretch)


def _ends(stretch: list[int]) -> list[int]:
    return sorted({stretch[0], stretch[-1]})
