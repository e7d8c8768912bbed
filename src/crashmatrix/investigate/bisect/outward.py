"""Search outwards from one version with the bug, for axes on which each try is a download.

The steps double in length, since a regression and its fix mostly lie close to the release that was
reported.
"""

from collections.abc import Sequence
from itertools import pairwise, takewhile

from crashmatrix.investigate.bisect.search import BoundarySearch, Probe

# Give up on a direction after this many untestable versions in a row.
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
        untried = [
            self._up_to(index, 1) for index in wanted if index in line and index not in tried
        ]
        return untried or self._repeat(tried, self._enough) or self._confirm_all(self.all_changes())

    def _next(self, tried: list[int]) -> list[int]:
        """Return the next version to try beyond each edge of the versions that have the bug."""
        bad = [index for index in tried if self.versions.has_bug(index)]
        # Beyond each end of the axis stands a version that is taken to be without the bug.
        edges = pairwise([-1, *tried, len(self.standings)])
        steps = []
        for before, after in edges:
            if (before in bad) == (after in bad):
                continue
            between = range(before + 1, after)
            outwards = between if before in bad else between[::-1]
            known_bad = before if before in bad else after
            origin = min(bad, key=lambda index: abs(index - (self.rules.start or 0)))
            stride = max(1, abs(known_bad - origin))
            steps += self._step(outwards, stride, bounded=before in tried and after in tried)
        return steps

    def _step(self, outwards: range, stride: int, *, bounded: bool) -> list[int]:
        """Pick at most one version of `outwards`, a range that leads away from a bad version.

        `bounded` says whether a good version is known to lie at the far end.
        """
        unusable = self.untestable | self.rare
        near = list(takewhile(lambda index: index not in unusable, outwards))
        if near:
            closed = bounded or len(near) < len(outwards)
            return [near[min(stride - 1, len(near) // 2 if closed else len(near) - 1)]]
        dead = [place for place, index in enumerate(outwards) if index in unusable]
        rest = [index for index in outwards if index not in unusable]
        if not rest or len(dead) >= (3 if bounded else 1) * _PATIENCE:
            return []
        # Next to a good version lies the boundary; with none, step well clear of the dead ones.
        return [rest[0] if bounded else outwards[min(2 * dead[-1] + 1, len(outwards) - 1)]]
