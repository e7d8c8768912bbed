"""A search that starts from one version with the bug, for axes on which each try is a download.

It finds the stretch around that version, in steps that double, since a regression and its fix
mostly lie close to the release that was reported. All of this is pure.
"""

from collections.abc import Sequence
from itertools import pairwise, takewhile

from crashmatrix.investigate.bisect.search import BoundarySearch, Probe

# After so many versions in a row that cannot be tested, those beyond are given up.
_PATIENCE = 3


class OutwardSearch(BoundarySearch):
    def infers(self, line: Sequence[int]) -> bool:
        return not self.rules.exhaustive

    def all_changes(self) -> list[tuple[int, int]]:
        """Return the changes at the bug's edge; no others are worth narrowing."""
        return [pair for pair in super().all_changes() if any(map(self.versions.has_bug, pair))]

    def _within(self, line: list[int]) -> list[Probe]:
        tried = self.tried(line)
        wanted = line if self.rules.exhaustive else [len(self.standings) - 1, *self._next(tried)]
        return (
            [self._up_to(n, 1) for n in wanted if n in line and n not in tried]
            or self._repeat(tried, self._enough)
            or [probe for pair in self.all_changes() for probe in self._confirm(*pair)]
        )

    def _next(self, tried: list[int]) -> list[int]:
        bad = [n for n in tried if self.versions.has_bug(n)]
        # Beyond each end of the axis stands a version that is taken to be without the bug.
        edges = pairwise([-1, *tried, len(self.standings)])
        steps = []
        for before, after in edges:
            if (before in bad) == (after in bad):
                continue
            between = range(before + 1, after)
            outwards = between if before in bad else between[::-1]
            known = min(before, after, key=lambda n: n not in bad)
            stride = max(1, abs(known - min(bad, key=lambda n: abs(n - (self.rules.start or 0)))))
            steps += self._step(outwards, stride, bounded=before in tried and after in tried)
        return steps

    def _step(self, outwards: range, stride: int, *, bounded: bool) -> list[int]:
        """`outwards` leads away from a bad version; `bounded` is whether a good one ends it."""
        unusable = self.untestable | self.rare
        near = list(takewhile(lambda n: n not in unusable, outwards))
        if near:
            closed = bounded or len(near) < len(outwards)
            return [near[min(stride - 1, len(near) // 2 if closed else len(near) - 1)]]
        dead = [place for place, n in enumerate(outwards) if n in unusable]
        rest = [n for n in outwards if n not in unusable]
        if not rest or len(dead) >= (3 if bounded else 1) * _PATIENCE:
            return []
        # Next to a good version lies the boundary; with none, step well clear of the dead ones.
        return [rest[0] if bounded else outwards[min(2 * dead[-1] + 1, len(outwards) - 1)]]
