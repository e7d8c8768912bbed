"""Reading the command's standard error, while it still reaches the user at once.

A file is left to the command and read afterwards. Anything else is replaced by a pipe or a
pseudo-terminal, which a thread copies from, so that a slow reader never holds the tracer up.
"""

import errno
import os
import re
import select
import stat
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from .. import kernel
from ..output import Output
from .terminal import Terminal

# Python colours its tracebacks on a terminal.
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_MAX_UNSENT_CHUNKS = 256
_PATIENCE_SECONDS = 0.2


class Stderr(Output):
    """Standard error that is a file. The command is given `writer`."""

    terminal: Terminal | None = None

    def must_carry(self, stream: int) -> bool:
        """Tell whether another stream must go through the relay too, to stay in order with this
        one.
        """
        return False

    def start(self) -> None:
        """Begin to pass output on. Call this after the command has been forked."""

    def finish(self, is_in_a_hurry: Callable[[], bool]) -> None:
        """Take in, and pass on, all that has been written so far."""
        size, position = os.fstat(self.reader).st_size, os.lseek(self.reader, 0, os.SEEK_CUR)
        start = position if position <= size else 0
        os.lseek(self.reader, max(start, size - self._tail_limit), os.SEEK_SET)
        super().drain()

    def drain(self) -> bool:
        self.finish(bool)
        return True

    def serve_daemons(self) -> None:
        """Keep the output of processes that outlive the command flowing, without waiting."""

    def text(self) -> str:
        return _ESCAPES.sub("", super().text())


class _Relay(Stderr):
    def __init__(self, keep: int, terminal: Terminal | None) -> None:
        self.terminal = terminal
        self._unsent: deque[bytes] = deque()
        super().__init__(keep, [], self._unsent.append, terminal.ends if terminal else None)
        self._lock = threading.Lock()
        self._wakeup = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._thread = threading.Thread(target=self._copy, daemon=True)
        self._is_open, self._is_finishing = True, False

    def must_carry(self, stream: int) -> bool:
        ours, theirs = os.fstat(2), os.fstat(stream)
        keeps_order = self.terminal or not stat.S_ISCHR(ours.st_mode)  # /dev/null does not
        return bool(keeps_order) and os.path.samestat(ours, theirs)

    def start(self) -> None:
        self._thread.start()

    def drain(self) -> bool:
        self._take()
        os.eventfd_write(self._wakeup, 1)
        return self._is_open

    def text(self) -> str:
        with self._lock:
            return super().text()

    def finish(self, is_in_a_hurry: Callable[[], bool]) -> None:
        self._is_finishing = True
        self.drain()
        self._thread.join(_PATIENCE_SECONDS)
        while self._thread.is_alive() and not is_in_a_hurry():
            self._thread.join(_PATIENCE_SECONDS)

    def serve_daemons(self) -> None:
        if not self._is_open or self._thread.is_alive() or os.fork():
            return
        os.setsid()
        os.chdir("/")
        for descriptor in set(map(int, os.listdir("/proc/self/fd"))):
            if descriptor not in (2, self.reader, self._wakeup):
                with suppress(OSError):
                    os.close(descriptor)
        kernel.block_signals(False)
        if self.terminal:
            self.terminal.let_go()
        self._is_finishing = False
        self._copy()

    def _take(self) -> None:
        with self._lock:
            if self._is_open and len(self._unsent) < _MAX_UNSENT_CHUNKS:
                self._is_open = Output.drain(self)

    def _read(self) -> bytes:
        return self.terminal.read() if self.terminal else super()._read()

    def _copy(self) -> None:
        poller = select.poll()
        for descriptor in (self.reader, self._wakeup):
            poller.register(descriptor, select.POLLIN)
        is_last = False
        while not is_last:
            poller.poll(self.terminal.milliseconds_to_wait() if self.terminal else None)
            with suppress(BlockingIOError):
                os.eventfd_read(self._wakeup)
            is_last = self._is_finishing
            self._take()
            is_last |= not self._is_open
            if self.terminal:
                self.terminal.keep_in_step()
            while self._unsent:
                self._send(self._unsent.popleft())

    def _send(self, chunk: bytes) -> None:
        while chunk:
            try:
                chunk = chunk[os.write(2, chunk) :]
            except BlockingIOError:
                select.select([], [2], [])
            except OSError as error:
                with self._lock:
                    if error.errno in (errno.EPIPE, errno.EIO) and self._is_open:
                        # The user's reader has gone, and the command should find that out too.
                        self._is_open = False
                        os.dup2(self._wakeup, self.reader, inheritable=False)
                return


def open_stderr(keep: int) -> Stderr:
    with suppress(OSError):
        if os.isatty(2):
            return _Relay(keep, Terminal())
        if stat.S_ISREG(os.fstat(2).st_mode):
            reader = os.open("/proc/self/fd/2", os.O_RDONLY)
            os.lseek(reader, 0, os.SEEK_END)
            return Stderr(keep, [], ends=(reader, os.dup(2)))
    return _Relay(keep, None)
