"""Work that many threads need and only one should do."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

from crashmatrix.model.errors import CellStopped

T = TypeVar("T")


class Once:
    """A thread-safe memo. It keeps failures too, so fifty cells try a failing download once."""

    def __init__(self) -> None:
        self._locks: dict[Hashable, threading.Lock] = {}
        self._answers: dict[Hashable, Any] = {}

    def __call__(self, key: Hashable, compute: Callable[[], T]) -> T:
        answers = self._answers
        with self._locks.setdefault(key, threading.Lock()):
            if key not in answers:
                try:
                    answers[key] = compute()
                except CellStopped as stop:
                    answers[key] = stop
            answer = answers[key]
        if isinstance(answer, CellStopped):
            raise answer.with_traceback(None)
        return cast("T", answer)

    def forget(self) -> None:
        self._answers = {}
