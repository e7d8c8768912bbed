"""What is in use, by this run or another, and so must stay in the cache.

Between runs, a lease is a lock on one byte of one file. A thousand cost one descriptor, and the
kernel frees them all when the process dies. Within a run, leases are counted, so that a long run
can let go of what it is done with.
"""

import fcntl
import os
import struct
import threading
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from crashmatrix.store.files import digest, unwritable


class Leases:
    def __init__(self, cache_dir: Path) -> None:
        self._cache_dir = cache_dir
        self._guard = threading.RLock()
        self._file: int | None = None
        self._locked: set[str] = set()
        self._holders: Counter[str] = Counter()
        self._block: ContextVar[set[str] | None] = ContextVar("block", default=None)
        # Counts the times that this run let go of something, which may be gone since.
        self.epoch = 0
        self._let_go_in: dict[str, int] = {}

    def hold(self, name: str) -> None:
        """Lease an entry until the enclosing `holding` block ends, or else for the whole run."""
        with self._guard:
            if name not in self._locked:
                self._lock(name, fcntl.F_RDLCK)
                self._locked.add(name)
            block = self._block.get()
            if block is None or name not in block:
                self._holders[name] += 1
            if block is not None:
                block.add(name)

    def hold_again(self, names: Collection[str], epoch: int) -> bool:
        """Lease the entries again. Return False if any may have been evicted since `epoch`."""
        with self._guard:
            if any(self._let_go_in.get(name, 0) > epoch for name in names):
                return False
            for name in names:
                self.hold(name)
            return True

    @contextmanager
    def holding(self, *, hand_over: bool = False) -> Iterator[set[str]]:
        """Yields the names held in the block. With `hand_over`, the caller goes on holding them."""
        names: set[str] = set()
        outer = self._block.set(names)
        try:
            yield names
        finally:
            self._block.reset(outer)
            with self._guard:
                if hand_over:
                    for name in names:
                        self.hold(name)
                self._holders.subtract(names)

    @contextmanager
    def for_the_run(self) -> Iterator[None]:
        """Make the leases that are taken in the block last for the whole run."""
        outer = self._block.set(None)
        try:
            yield
        finally:
            self._block.reset(outer)

    @contextmanager
    def alone(self, name: str) -> Iterator[bool]:
        """Yield whether an entry is unused. If so, nobody can lease it until the block ends."""
        with self._guard:
            if self._holders[name]:
                yield False
                return
            self.epoch += 1
            self._let_go_in[name] = self.epoch
            self._locked.discard(name)
            try:
                yield self._lock(name, fcntl.F_WRLCK)
            finally:
                self._lock(name, fcntl.F_UNLCK)

    def close(self) -> None:
        with self._guard:
            if self._file is not None:
                os.close(self._file)
                self._file = None
                self._locked.clear()

    def _lock(self, name: str, kind: int) -> bool:
        if self._file is None:
            try:
                (self._cache_dir / "store").mkdir(parents=True, exist_ok=True)
                self._file = os.open(self._cache_dir / "leases", os.O_RDWR | os.O_CREAT, 0o666)
            except OSError as error:
                raise unwritable(error) from error
        # Locks of the open file and not of the process, which may have several runs going.
        command = fcntl.F_OFD_SETLKW if kind == fcntl.F_RDLCK else fcntl.F_OFD_SETLK
        lock = struct.pack("hhqqi4x", kind, os.SEEK_SET, int(digest(name)[:12], 16), 1, 0)
        try:
            fcntl.fcntl(self._file, command, lock)
        except (BlockingIOError, PermissionError):
            return False
        return True
