"""Check that the cache entries behind a result were undamaged while the result was made.

`manifest.py` is the only test for damage, and `seals.py` stores what it compares with. This module
decides when the test is worth its time: after a suspicious failure, or when a cell could write to
the cache and `tripwire.py` cannot rule out that it did.
"""

import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from crashmatrix.model.errors import HarnessError
from crashmatrix.store.entries import Store
from crashmatrix.store.once import Once
from crashmatrix.store.seals import is_intact, made_at

if TYPE_CHECKING:
    from crashmatrix.store.tripwire import Tripwire

T = TypeVar("T")

# How long a check of all an entry's files holds, where no cell can have written to it.
_TRUSTED_SECONDS = 60.0
# An entry, and when it was made.
_EntryStamp = tuple[Path, int | None]


class Use:
    """The entries that one attempt used, and the reasons to check them afterwards."""

    def __init__(self, watch: Callable[[Path], _EntryStamp]) -> None:
        self._watch = watch
        self.marks: list[_EntryStamp] = []
        # Its program was able to write to the cache.
        self.exposed = False
        # It ended in a way that damage can cause.
        self.suspect = False

    def add(self, entry: Path | None) -> None:
        """Register an entry, before running anything that depends on it."""
        if entry:
            self.marks.append(self._watch(entry))


class DamageGuard:
    def __init__(self, store: Store, provisioned: Once) -> None:
        self._store = store
        self._provisioned = provisioned
        self._lock = threading.Lock()
        self._checked: dict[_EntryStamp, float] = {}
        self._seen: set[_EntryStamp] = set()
        # Only once a cell has turned out to be able to write to the cache.
        self._tripwire: Tripwire | None = None
        # Entries that may have been written to in a way that the tripwire did not see.
        self._doubted: set[_EntryStamp] = set()

    def on_whole_entries(self, attempt: Callable[[Use], T]) -> T:
        """Return the result of `attempt`, retrying once if an entry that it used was damaged."""
        for _ in range(2):
            use = Use(self._watch)
            with self._store.leases.holding():
                answer = attempt(use)
                if not self._discard_damaged(use):
                    return answer
            self._provisioned.forget()
        raise HarnessError("the repro, or something beside it, keeps changing the cache")

    def close(self) -> None:
        if self._tripwire:
            self._tripwire.close()

    def _watch(self, entry: Path) -> _EntryStamp:
        mark = entry, made_at(entry)
        with self._lock:
            self._seen.add(mark)
            if self._tripwire:
                self._tripwire.arm(mark, entry)
        return mark

    def _discard_damaged(self, use: Use) -> bool:
        """Remove the damaged entries that an attempt used, and tell whether there were any."""
        with self._lock:
            if use.exposed and self._tripwire is None:
                from crashmatrix.store.tripwire import Tripwire  # slow to import

                self._doubted |= self._seen
                self._tripwire = Tripwire()
        damaged = [mark[0] for mark in use.marks if not self._is_whole(mark, use.suspect)]
        if damaged:
            with self._lock:
                # Entries share files through hard links.
                self._doubted |= self._seen
                self._checked.clear()
        for entry in damaged:
            self._store.discard_if_damaged(entry)
        return bool(damaged)

    def _is_whole(self, mark: _EntryStamp, suspect: bool) -> bool:
        entry, made = mark
        if made is None or made != made_at(entry):
            return False
        thorough = False
        if self._tripwire:
            self._tripwire.arm(mark, entry)
            thorough = mark in self._doubted or not self._tripwire.is_quiet(mark)
        if suspect and not thorough:
            age = time.monotonic() - self._checked.get(mark, -_TRUSTED_SECONDS)
            thorough = age >= _TRUSTED_SECONDS or not self._store.looks_whole(entry)
        if thorough:
            if not is_intact(entry):
                return False
            self._checked[mark] = time.monotonic()
            self._doubted.discard(mark)
        return True
