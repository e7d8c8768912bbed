"""Joining the user's terminal, or their pipes, to the program that `entry_script.py` starts."""

import os
import select
import signal
import socket
import termios
import tty
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from crashmatrix.model.errors import HarnessError

_POLL_SECONDS = 0.2


def is_interactive() -> bool:
    return os.isatty(0) and os.isatty(1)


def lend_streams(link: socket.socket) -> None:
    """Pass this process's standard streams to the program."""
    socket.send_fds(link, [b"."], [0, 1, 2])


def relay(link: socket.socket, has_ended: Callable[[], bool]) -> None:
    """Relay between the user's terminal and the program's, including Ctrl-C and Ctrl-Z."""
    link.sendall(b".")
    _, received, _, _ = socket.recv_fds(link, 1, 1)
    if not received:
        raise HarnessError("cannot make a terminal in this environment; pipe the commands in")
    (theirs,) = received

    def copy_size(*_: object) -> None:
        termios.tcsetwinsize(theirs, termios.tcgetwinsize(0))

    def restore(modes: list[Any]) -> None:
        with suppress(termios.error):  # the terminal may be gone
            termios.tcsetattr(0, termios.TCSADRAIN, modes)

    with ExitStack() as undo:
        undo.callback(os.close, theirs)
        undo.callback(restore, termios.tcgetattr(0))
        undo.callback(signal.signal, signal.SIGWINCH, signal.signal(signal.SIGWINCH, copy_size))
        termios.tcsetattr(theirs, termios.TCSANOW, termios.tcgetattr(0))
        copy_size()
        tty.setraw(0, termios.TCSANOW)
        link.sendall(b".")
        with suppress(OSError):  # how a terminal tells that its other end has closed
            _copy(theirs, has_ended)


def _copy(theirs: int, has_ended: Callable[[], bool]) -> None:
    # A long paste must not block this end while the program waits to print its echo.
    os.set_blocking(theirs, False)
    typed = b""
    while True:
        readers, writers = ([theirs], [theirs]) if typed else ([theirs, 0], [])
        readable, writable, _ = select.select(readers, writers, [], _POLL_SECONDS)
        if theirs in readable:
            shown = os.read(theirs, 65536)
            while shown:
                shown = shown[os.write(1, shown) :]
        elif has_ended():
            return
        if writable:
            typed = typed[os.write(theirs, typed) :]
        if 0 in readable and not (typed := os.read(0, 65536)):
            return
