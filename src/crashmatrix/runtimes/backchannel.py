"""Talking to a helper program while a runtime runs it as a job."""

import os
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path

from crashmatrix.model.errors import HarnessError
from crashmatrix.model.jobs import JobReport

SOCKET = "socket"
# For a job that ends when its user says so.
NO_TIMEOUT = 1e9


@contextmanager
def connected(
    folder: Path, what: str, run: Callable[[], JobReport]
) -> Iterator[tuple[socket.socket, Future[JobReport]]]:
    """Call `run` in a thread, and wait for its program to connect to `SOCKET` in `folder`."""
    ended: Future[JobReport] = Future()
    folder.chmod(0o700)
    with socket.socket(socket.AF_UNIX) as listener:
        # A socket's path may hold only 107 bytes, and the cache may be anywhere.
        descriptor = os.open(folder, os.O_PATH)
        try:
            listener.bind(f"/proc/self/fd/{descriptor}/{SOCKET}")
        finally:
            os.close(descriptor)
        listener.listen()

        def work() -> None:
            try:
                ended.set_result(run())
            except BaseException as error:
                ended.set_exception(error)
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)  # wakes `accept`

        threading.Thread(target=work, daemon=True).start()
        try:
            connection, _ = listener.accept()
        except OSError:
            raise failure(what, ended.result()) from None
    (folder / SOCKET).unlink()
    with connection:
        yield connection, ended


def failure(what: str, report: JobReport) -> HarnessError:
    reason = report.stderr.strip().rpartition("\n")[2] or "it was killed"
    return HarnessError(f"{what} failed: {reason}", report.output)
