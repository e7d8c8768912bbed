"""Starting the command as the user's shell would have, but traced."""

import errno
import os
import signal
from typing import Any, NoReturn

from .. import kernel


class StartedCommand:
    def __init__(
        self, request: dict[str, Any], output: int, streams: list[int], *, ignores_children: bool
    ) -> None:
        """Start the program with the descriptor `output` as each of the standard `streams`."""
        gate, opener = os.pipe()
        self._errors, error_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.pid = os.fork()
        if self.pid == 0:
            try:
                os.close(opener)
                os.read(gate, 1)  # until it is traced
                for stream in streams:
                    os.dup2(output, stream)
                _restore_signals(request["blocked_signals"], ignores_children)
                _execute(request["program"], request["argv"], request["env"])
            except OSError as error:
                os.write(error_writer, str(error.errno).encode())
            finally:
                os._exit(127)
        self.traced = kernel.seize(self.pid, in_place=True)
        for descriptor in (gate, opener, error_writer, output):
            os.close(descriptor)

    def has_started(self) -> bool:
        """Tell whether the process has stopped being a copy of the supervisor."""
        return kernel.read_text(f"/proc/{self.pid}/cmdline") != kernel.read_text(
            "/proc/self/cmdline"
        )

    def start_error(self) -> int:
        """Return the errno with which the program failed to start, or 0."""
        try:
            return int(os.read(self._errors, 16) or 0)
        except BlockingIOError:
            return 0


def _restore_signals(blocked: list[int], ignores_children: bool) -> None:
    """Undo what Python and the supervisor have changed. All else is inherited from the user."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    if ignores_children:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def _execute(program: str, argv: list[str], env: dict[str, str]) -> NoReturn:
    """Exec the program. The strings hold bytes as Latin-1, which no locale can garble."""
    path = program.encode("latin-1")
    words = [word.encode("latin-1") for word in argv]
    variables = {name.encode("latin-1"): value.encode("latin-1") for name, value in env.items()}
    try:
        os.execve(path, words, variables)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        with open(path, "rb") as file:
            if b"\0" in file.read(128):
                raise
    # A shell takes a text without a `#!` line for a shell script.
    os.execve("/bin/sh", [b"sh", path, *words[1:]], variables)
