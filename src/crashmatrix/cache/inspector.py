"""Whether the cache entries behind a cell were whole for as long as it ran."""

import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from crashmatrix.cache.store import Store, is_intact, made_at

if TYPE_CHECKING:
    from crashmatrix.cache.tripwire import Tripwire

# How long a check of all an entry's files holds, where no cell can have written to it.
_TRUSTED_SECONDS = 60.0

# An entry, and when it was made.
Mark = tuple[Path, int | None]


class Inspector:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._guard = threading.Lock()
        self._checked: dict[Mark, float] = {}
        self._seen: set[Mark] = set()
        # Only once a cell has turned out to be able to write to the cache.
        self._tripwire: Tripwire | None = None
        # Those that may have been written to in a way that the tripwire did not see.
        self._doubted: set[Mark] = set()

    def before(self, entries: Iterable[Path]) -> list[Mark]:
        marks = [(entry, made_at(entry)) for entry in entries]
        with self._guard:
            self._seen.update(marks)
            if self._tripwire:
                for mark in marks:
                    self._tripwire.arm(mark, mark[0])
        return marks

    def spoiled(self, marks: list[Mark], *, exposed: bool, suspect: bool) -> bool:
        """Damaged entries are thrown out. `exposed` says that the cell could write to the cache,
        and `suspect` that its result is one that damage can cause."""
        if exposed:
            self._start_watching()
        spoiled = [mark[0] for mark in marks if not self._is_whole(mark, suspect)]
        if spoiled:
            with self._guard:
                # Entries share files through hard links.
                self._doubted |= self._seen
                self._checked.clear()
        for entry in spoiled:
            self._store.discard_if_damaged(entry)
        return bool(spoiled)

    def close(self) -> None:
        if self._tripwire:
            self._tripwire.close()

    def _start_watching(self) -> None:
        from crashmatrix.cache.tripwire import Tripwire

        with self._guard:
            if self._tripwire is None:
                self._doubted |= self._seen
                self._tripwire = Tripwire()

    def _is_whole(self, mark: Mark, suspect: bool) -> bool:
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
