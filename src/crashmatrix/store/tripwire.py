"""Noticing writes to cache entries, without looking at every file after every cell."""

import os
import threading
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path

import msgspec
from inotify_simple import INotify, flags

from crashmatrix.store.seals import files_of

_WRITES = flags.MODIFY | flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO


class Tripwire:
    """Watches entries with inotify. One that cannot be watched never counts as quiet."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._owners: dict[int, Hashable] = {}
        self._tried: set[Hashable] = set()
        self._quiet: set[Hashable] = set()
        self._events: INotify | None = None

    def arm(self, key: Hashable, entry: Path) -> None:
        with self._guard, suppress(OSError, msgspec.DecodeError):
            if key not in self._tried:
                self._tried.add(key)
                self._events = self._events or INotify()
                for folder in _folders(entry):
                    self._owners[self._events.add_watch(f"{entry}/{folder}", _WRITES)] = key
                self._quiet.add(key)

    def is_quiet(self, key: Hashable) -> bool:
        """Tell whether nothing but bytecode can have been written to an entry since `arm`."""
        with self._guard:
            events = self._events.read(timeout=0) if self._events else ()
            for event in events:
                if event.mask & flags.Q_OVERFLOW:
                    self._quiet.clear()
                elif event.name != "__pycache__":
                    self._quiet.discard(self._owners.get(event.wd))
            return key in self._quiet

    def close(self) -> None:
        with self._guard:
            if self._events:
                self._events.close()
            self._events, self._quiet = None, set()


def _folders(entry: Path) -> set[str]:
    folders = {""}
    for folder in {name.rpartition("/")[0] for name in files_of(entry)}:
        while folder not in folders:
            folders.add(folder)
            folder = os.path.dirname(folder)
    return {folder for folder in folders if not folder.endswith("__pycache__")}
