"""A pseudo-terminal that stands in for the user's as the command's output.

The real one stays the command's input and controlling terminal, so typing, Ctrl-C and Ctrl-Z need
no help. But curses sets its modes through its output, so they are copied to the real terminal.
"""

import errno
import fcntl
import os
import select
import termios
from collections.abc import Callable
from contextlib import suppress

_OUTPUT_FLAGS, _LOCAL_FLAGS = 1, 3
_ADDS_RETURNS = termios.OPOST | termios.ONLCR
_TICK_MILLISECONDS = 25


class Terminal:
    def __init__(self) -> None:
        self._master, slave = self.ends = os.openpty()
        self._name = os.ttyname(slave)
        self._first_modes = termios.tcgetattr(2)
        termios.tcsetattr(slave, termios.TCSANOW, self._first_modes)
        self._own_first_modes = self._copied_modes = termios.tcgetattr(self._master)
        self._is_in_use = True
        # Tells whether one of the command's threads is waiting to read from a file.
        self.is_being_read: Callable[[str], bool] = lambda path: False
        self.copy_size()

    def read(self) -> bytes:
        """Return output as the command wrote it, since the real terminal adds its own returns."""
        try:
            chunk = os.read(self._master, 65536)
        except OSError as error:
            if error.errno == errno.EIO:  # every writer has gone
                return b""
            raise
        if termios.tcgetattr(self._master)[_OUTPUT_FLAGS] & _ADDS_RETURNS != _ADDS_RETURNS:
            return chunk
        if chunk.endswith(b"\r"):
            with suppress(OSError):
                chunk += os.read(self._master, 1)
        return chunk.replace(b"\r\n", b"\n")

    def milliseconds_to_wait(self) -> int | None:
        """Return how often `keep_in_step` must be called, since mode changes raise no event."""
        return _TICK_MILLISECONDS if self._is_in_use else None

    def keep_in_step(self) -> None:
        """Copy the command's terminal modes to the real terminal."""
        with suppress(OSError, termios.error):
            if self._is_in_use and _is_in_foreground():
                modes = termios.tcgetattr(self._master)
                if modes != self._copied_modes:
                    termios.tcsetattr(2, termios.TCSANOW, modes)
                    self._copied_modes = modes
                if not modes[_LOCAL_FLAGS] & (termios.ICANON | termios.ECHO):
                    self._pass_keys_on()

    def copy_size(self) -> None:
        with suppress(OSError):
            size = fcntl.ioctl(2, termios.TIOCGWINSZ, bytes(8))
            fcntl.ioctl(self._master, termios.TIOCSWINSZ, size)

    def on_continued(self) -> None:
        """Have the command's modes copied again, since the shell has set its own meanwhile."""
        self.copy_size()
        if self._copied_modes != self._own_first_modes:
            self._copied_modes = []

    def restore_modes(self) -> None:
        """Put back the modes from before the run, as a shell does after a command is killed."""
        self.let_go()
        with suppress(termios.error):
            if _is_in_foreground():
                termios.tcsetattr(2, termios.TCSANOW, self._first_modes)

    def let_go(self) -> None:
        self._is_in_use = False

    def _pass_keys_on(self) -> None:
        """Serve a pager, which reads its keys from standard error."""
        if select.select([2], [], [], 0)[0] and self.is_being_read(self._name):
            os.write(self._master, os.read(2, 1024))


def _is_in_foreground() -> bool:
    try:
        return os.tcgetpgrp(2) == os.getpgrp()
    except OSError:
        return True  # it is not the controlling terminal, so there is no background
