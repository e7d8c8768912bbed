"""Answers that are remembered for a run, together with the cache entries that they rest on."""

from collections.abc import Callable, Hashable
from typing import TypeVar

from crashmatrix.store.leases import Leases
from crashmatrix.store.once import Once

T = TypeVar("T")


class RunLongMemo(Once):
    """A memo that leases the cache entries behind each answer for the whole run."""

    def __init__(self, leases: Leases) -> None:
        super().__init__()
        self._leases = leases

    def __call__(self, key: Hashable, compute: Callable[[], T]) -> T:
        with self._leases.for_the_run():
            return super().__call__(key, compute)


class Provisioned(Once):
    """A memo that leases an answer's entries to each caller, and recomputes it after eviction."""

    def __init__(self, leases: Leases) -> None:
        super().__init__()
        self._leases = leases

    def __call__(self, key: Hashable, compute: Callable[[], T]) -> T:
        def with_entries() -> tuple[T, frozenset[str], int]:
            with self._leases.holding(hand_over=True) as names:
                return compute(), frozenset(names), self._leases.epoch

        while True:
            answer, names, epoch = remembered = super().__call__(key, with_entries)
            if self._leases.hold_again(names, epoch):
                return answer
            with self._locks[key]:
                if self._answers.get(key) is remembered:
                    del self._answers[key]
