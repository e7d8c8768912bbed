"""Finding the fewest items of a set that a bug needs: imports, upgrades, variables or tests.

The search knows nothing of what it varies. It bisects for the shortest prefix of the items that
still has the bug, keeps that prefix's last item, and goes on with those before it. So one item
among n takes about log2(n) + 1 cells. Every set that it settles on was seen to have the bug, and
an item that a lucky pass kept is dropped when the result is proved.
"""

from collections.abc import Callable, Hashable, Sequence
from itertools import pairwise
from typing import Generic, TypeVar

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.chance import Rate, runs_to_expose
from crashmatrix.engine.evidence import Evidence, Sought
from crashmatrix.engine.sampler import DeadlinePassed, Goal, Sample, Sampler, until
from crashmatrix.engine.tally import Standing
from crashmatrix.investigate.compare import compare
from crashmatrix.model.cells import Cell

Item = TypeVar("Item", bound=Hashable)

_MAX_RUNS = 300
# So many runs with the bug tell whether it is flaky, and so many are the basis of a proof.
_FIRST_BUGS, _PROOF_BUGS = 3, 5
# The accepted chance that a set with the bug passes all its runs.
_SEARCH_RISK, _PROOF_RISK = 0.05, 0.002
# One bisection steps around so many sets that cannot run.
_MAX_UNTESTABLE = 6


class Minimum(msgspec.Struct, Generic[Item], frozen=True, kw_only=True):
    # In their original order.
    kept: tuple[Item, ...]
    dropped: tuple[Item, ...] = ()
    # The runs with just those. It lacks the bug only if the whole set did.
    sample: Sample
    # After a proof: for each kept item, the runs with only the others.
    without: dict[Item, Sample] = {}
    # False if time ran out, so that fewer items may do.
    is_finished: bool = True

    def is_needed(self, item: Item) -> bool:
        """Tell whether the code under test ran without the item, and proved free of the bug."""
        if item not in self.without:
            return False
        return compare(self.sample.tally, self.without[item].tally, self.sample.sought).is_fix


class Minimizer(Generic[Item]):
    def __init__(
        self,
        sampler: Sampler,
        sought: Sought,
        cell_with: Callable[[tuple[Item, ...]], Cell],
        *,
        deadline: float | None = None,
        steps_around: bool = False,
        rate: Rate | None = None,
        needs_many: bool = False,
    ) -> None:
        """Prepare a search.

        Args:
            sampler: Makes and keeps the runs.
            sought: The bug. Another failure never counts as it.
            cell_with: Returns the cell that has just these items, given in their original order.
            deadline: A `time.monotonic()` after which the best set so far is returned.
            steps_around: Whether a set that cannot run says nothing of its items, like packages
                that do not install together. Otherwise it lacks an item that the program needs.
            rate: How often the whole set has the bug, if that is known. It is then not run again.
            needs_many: Whether a good share of the items will be kept, as of a script's statements.
                The next one is then sought close to the last.
        """
        self._sampler, self._sought, self._cell_with = sampler, sought, cell_with
        self._deadline, self._steps_around, self._rate = deadline, steps_around, rate
        self._needs_many = needs_many
        self._items: tuple[Item, ...] = ()
        self._smallest: tuple[Item, ...] = ()

    def search(self, items: Sequence[Item], *, proves: bool = True) -> Minimum[Item]:
        """Return the fewest items that have the bug. With `proves`, fill in `without` too."""
        self._items = self._smallest = tuple(items)
        try:
            if self._rate is None:
                (whole,) = self._measure([self._items], _until_settled(_MAX_RUNS, _FIRST_BUGS))
                if not whole.standing.has_bug:
                    return Minimum(kept=self._items, sample=whole)
                self._rate = whole.standing.rate
            self._narrow()
            without = self._prove() if proves else {}
        except DeadlinePassed:
            return replace(self._best(), is_finished=False)
        return replace(self._best(), without=without)

    def _narrow(self) -> None:
        required, candidates = list[Item](), list(self._items)
        while candidates and (self._needs_many or not self._has_bug(required)):
            start, end = self._shortest_prefix(required, candidates)
            if not end:
                return
            earlier, last = candidates[:start], candidates[start:end]
            required += self._without_chunks(last, [*required, *earlier])
            candidates = earlier

    def _shortest_prefix(self, required: list[Item], candidates: list[Item]) -> tuple[int, int]:
        """Return the length of a prefix without the bug, and that of the next one with it."""
        good, bad, untestable = 0, len(candidates), set[int]()
        step = 1
        while self._needs_many and bad:
            good = max(0, bad - step)
            if not self._has_bug([*required, *candidates[:good]]):
                break
            bad, step = good, 2 * step
        while len(untestable) < _MAX_UNTESTABLE:
            tried = [good, *sorted(length for length in untestable if good < length < bad), bad]
            low, high = max(pairwise(tried), key=lambda gap: gap[1] - gap[0])
            if high - low <= 1:
                break
            middle = (low + high) // 2
            has_bug = self._has_bug([*required, *candidates[:middle]])
            if has_bug is None:
                untestable.add(middle)
            elif has_bug:
                bad = middle
            else:
                good = middle
        return good, bad

    def _without_chunks(self, group: list[Item], others: list[Item]) -> list[Item]:
        """Shrink a group that no prefix could split, by keeping or dropping ever smaller chunks."""
        size = len(group)
        while size > 1:
            size = (size + 1) // 2
            for start in range(0, len(group), size):
                chunk, rest = group[start : start + size], group[:start] + group[start + size :]
                for smaller in (chunk, rest):
                    if self._has_bug([*others, *smaller]):
                        return self._without_chunks(smaller, others)
        return group

    def _prove(self) -> dict[Item, Sample]:
        """Leave out each kept item in turn, for so many runs that luck cannot explain a pass."""
        while self._smallest:
            kept = self._smallest
            (failing,) = self._measure([kept], _until_settled(_MAX_RUNS, _PROOF_BUGS))
            subsets = [kept[:index] + kept[index + 1 :] for index in range(len(kept))]
            samples = self._measure(subsets, until_cleared(failing))
            for subset, sample in zip(subsets, samples, strict=True):
                if sample.standing.has_bug:
                    self._smallest = subset
                    break
            else:
                return dict(zip(kept, samples, strict=True))
        return {}

    def _has_bug(self, items: Sequence[Item]) -> bool | None:
        """Tell whether the items have the bug.

        Return None if they cannot run and are to be skipped.
        """
        assert self._rate
        chosen = set(items)
        subset = tuple(item for item in self._items if item in chosen)
        (sample,) = self._measure([subset], _until_settled(runs_to_find(self._rate)))
        if sample.standing.has_bug:
            self._smallest = min(subset, self._smallest, key=len)
            return True
        return None if self._steps_around and not sample.standing.has_run else False

    def _measure(self, subsets: Sequence[tuple[Item, ...]], goal: Goal) -> list[Sample]:
        cells = list(map(self._cell_with, subsets))
        return self._sampler.measure_in_time(cells, goal, self._sought, self._deadline)

    def _best(self) -> Minimum[Item]:
        kept = set(self._smallest)
        return Minimum(
            kept=self._smallest,
            dropped=tuple(item for item in self._items if item not in kept),
            sample=self._sampler.sample(self._cell_with(self._smallest), self._sought),
        )


def until_cleared(failing: Sample) -> Goal:
    """Return the goal for a variant of a failing cell: the bug, or enough runs to rule it out."""
    return _until_settled(runs_to_prove(failing.standing.rate))


def runs_to_find(rate: Rate, at_most: int = _MAX_RUNS) -> int:
    """Return how many runs will most likely show a bug that comes at this rate."""
    return runs_to_expose(rate, _SEARCH_RISK, at_most) if rate.passes else 1


def runs_to_prove(rate: Rate) -> int:
    """Return how many runs without a bug that comes at this rate are too many to be luck."""
    return runs_to_expose(rate, _PROOF_RISK, _MAX_RUNS)


def _until_settled(runs: int, bugs: int = 1) -> Goal:
    """Return a goal like `until`'s, also met if the program stops before the code under test."""
    has_enough = until(runs, bugs=bugs)

    def is_met(standing: Standing) -> bool:
        stops_early = standing.count(Evidence.EARLY, Evidence.NONE) and not standing.has_run
        return bool(stops_early) or has_enough(standing)

    return is_met
