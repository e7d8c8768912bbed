"""Work in threads that nobody has to wait for.

They are daemons, unlike an executor's: Ctrl-C and a deadline must not wait for a download.
"""

import queue
import sysconfig
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context
from typing import TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")

# Before Python 3.12, a thread finds this table half empty while another is filling it.
sysconfig.get_config_vars()


def _start(work: Callable[[], None]) -> None:
    """Start a thread in the caller's context, so that its cache leases belong to the caller."""
    threading.Thread(target=copy_context().run, args=[work], daemon=True).start()


def in_threads(
    work: Callable[[Item], Answer], items: Sequence[Item], jobs: int, deadline: float | None = None
) -> Iterator[Answer]:
    """Yield the results of `work` as they finish, until `deadline`, a `time.monotonic()` value."""
    waiting = deque(items)
    finished: queue.SimpleQueue[tuple[Answer] | BaseException] = queue.SimpleQueue()

    def seconds_left() -> float | None:
        return None if deadline is None else max(0, deadline - time.monotonic())

    def drain() -> None:
        while seconds_left() != 0:
            try:
                item = waiting.popleft()
            except IndexError:
                return
            try:
                finished.put((work(item),))
            except BaseException as error:
                finished.put(error)
                return

    for _ in items[:jobs]:
        _start(drain)
    try:
        for _ in items:
            answer = finished.get(timeout=seconds_left())
            if isinstance(answer, BaseException):
                raise answer
            yield answer[0]
    except queue.Empty:
        return
    finally:
        waiting.clear()


def in_background(work: Callable[[], Answer]) -> Callable[[], Answer]:
    """Start the work, and return a function that waits for its answer."""
    finished: queue.SimpleQueue[tuple[Answer] | BaseException] = queue.SimpleQueue()

    def run() -> None:
        try:
            finished.put((work(),))
        except BaseException as error:
            finished.put(error)

    def wait() -> Answer:
        if isinstance(answer := finished.get(), BaseException):
            raise answer
        return answer[0]

    _start(run)
    return wait


def together(first: Callable[[], Item], second: Callable[[], Answer]) -> tuple[Item, Answer]:
    """Run two functions concurrently. If the first raises, do not wait for the second."""
    wait_for_second = in_background(second)
    return first(), wait_for_second()
