"""The conversation with the harness: a request, at most one question about libdw, and a report."""

import json
import os
import signal
import sys
from contextlib import suppress
from typing import Any

from .. import kernel
from ..stacks import Frames, Stacks
from .relay import open_stderr
from .start import StartedCommand
from .tracer import Tracer


class _Harness:
    def __init__(self, line: int) -> None:
        os.set_inheritable(line, False)
        self.line = line
        self._answers = open(line, "rb", closefd=False)  # noqa: SIM115

    def receive(self) -> Any:
        """Return the next message, or None if the harness has gone."""
        with suppress(OSError, ValueError):
            return json.loads(self._answers.readline())
        return None

    def send(self, **message: object) -> None:
        data = memoryview(json.dumps(message).encode() + b"\n")
        with suppress(OSError):
            while data:
                data = data[os.write(self.line, data) :]


class _StacksOnDemand(Stacks):
    """Asks the harness for libdw only when there is a stack to unwind: it may need a download."""

    def __init__(self, harness: _Harness) -> None:
        super().__init__({}, "/proc/")  # there is no scratch folder, and no binary is in this one
        self._harness = harness

    def unwind(self, threads: list[tuple[int, list[int]]]) -> tuple[list[Frames], str]:
        if not self._job:
            self._harness.send(needs_libdw=True)
            self._job = self._harness.receive() or {"problem": "the run was stopped"}
        if "problem" in self._job:
            return [[] for _ in threads], self._job["problem"]
        return super().unwind(threads)


def main() -> None:
    """Run one command. The only argument is the descriptor of a socket to the harness."""
    kernel.block_signals(True)
    _fill_closed_streams()
    harness = _Harness(int(sys.argv[1]))
    if request := harness.receive():
        ignores_children = signal.signal(signal.SIGCHLD, signal.SIG_DFL) == signal.SIG_IGN
        stderr = open_stderr(request["keep"])
        streams = [1, 2] if request["stdout_to_stderr"] or stderr.must_carry(1) else [2]
        command = StartedCommand(request, stderr.writer, streams, ignores_children=ignores_children)
        stderr.start()
        tracer = Tracer(command, stderr, _StacksOnDemand(harness), harness.line)
        answer = tracer.run(request["timeout"])
        harness.send(**answer, start_error=command.start_error())
        stderr.serve_daemons()
    os._exit(0)


def _fill_closed_streams() -> None:
    """Open /dev/null on closed standard streams. For the command they stay closed."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
