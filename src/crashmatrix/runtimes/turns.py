"""Lets jobs run side by side, and now and then one of them alone."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Turns:
    """A lock that lets jobs run side by side, or one of them alone."""

    def __init__(self, limit: int | None = None) -> None:
        """Allow at most `limit` jobs at once."""
        self._limit = limit
        self._changed = threading.Condition()
        self._running = 0
        # Held by a job that runs alone, and for a moment by each other one as it starts.
        self._turn = threading.RLock()

    def allow_one_more(self) -> None:
        with self._changed:
            self._limit = (self._limit or 0) + 1
            self._changed.notify_all()

    @contextmanager
    def beside_others(self) -> Iterator[None]:
        with self._turn, self._changed:
            self._changed.wait_for(lambda: self._limit is None or self._running < self._limit)
            self._running += 1
        try:
            yield
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Wait until no job runs, and let no other thread start one."""
        with self._turn:
            with self._changed:
                self._changed.wait_for(lambda: not self._running)
            yield
