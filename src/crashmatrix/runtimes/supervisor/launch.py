"""Starting a program, and ending all that it started.

There is one way to start, traced, untraced or emulated: `parent.py` spawns it. That process is
used again for as long as programs leave nothing behind, since a fork of Python for each would
cost a sixth of a small cell.
"""

import json
import os
import signal
import socket
import time
from contextlib import suppress
from typing import Any

from . import kernel, parent, usage
from .control_group import ControlGroup
from .shared_memory import SharedMemory

_TIDYING_SECONDS = 20


class Launcher:
    def __init__(self, memory: SharedMemory, group: ControlGroup) -> None:
        self._memory, self._group = memory, group
        # Also the session and the group in which programs start.
        self.parent = 0
        self.traced = False
        self._mode: tuple[bool, bool, bool] | None = None

    def start(
        self, job: dict[str, Any], env: dict[str, str], folder: str, outputs: list[int]
    ) -> None:
        mode = job["trace"], bool(job["emulator"]), bool(job["confinement"])
        if mode != self._mode:
            self.end_everything(set())
            self._fork_parent()
            # What a tracee spawns is born traced, so not even its first fork escapes.
            self.traced, self._mode = job["trace"] and kernel.seize(self.parent), mode
        request = [job["argv"], env, folder, self.traced, bool(job["emulator"])]
        request += [job["confinement"], job["display"]]
        socket.send_fds(self.line, [b"."], outputs)
        self.line.sendall(json.dumps(request).encode() + b"\n")

    def news(self) -> list[dict[str, Any]]:
        """Return the parent's messages once `line` is readable. None come after its death."""
        lines, descriptors, _, _ = socket.recv_fds(self.line, 65536, 1)
        told = [json.loads(line) for line in lines.splitlines()]
        for news in told:
            if "has_own_network" in news:
                news["listener"] = descriptors[0]
        return told

    def wait_for_resource_tracker(self, running: set[int]) -> None:
        """Give Python's resource tracker time to unlink the shared memory that a job left.

        The tracker outlives its program and ignores SIGTERM. Where /dev/shm is the machine's, only
        the tracker knows what to remove.
        """
        if self._memory.is_own or not (self.parent and self._memory.new()):
            return
        _kill({self.parent, *running})
        _kill({-self.parent}, signal.SIGTERM)
        deadline = time.monotonic() + _TIDYING_SECONDS
        with suppress(ChildProcessError):
            while self._memory.new() and time.monotonic() < deadline:
                tid, status = os.waitpid(-1, os.WNOHANG | kernel.WAIT_ALL)
                if tid == 0:
                    time.sleep(0.002)
                elif os.WIFSTOPPED(status):
                    kernel.resume(tid, 0 if status >> 16 else os.WSTOPSIG(status))

    def end_everything(self, tracees: set[int]) -> None:
        """Kill and reap every descendant. Orphans become our children, so none hides."""
        if not self.parent:
            return
        _kill({-self.parent, *tracees})
        self.line.close()
        self.parent, self._mode = 0, None
        with suppress(ChildProcessError):  # how the kernel says that none is left
            while True:
                tid, status = os.waitpid(-1, os.WNOHANG | kernel.WAIT_ALL)
                if tid == 0:
                    _kill(set(usage.process_tree(_dependants())))
                    signal.sigtimedwait([signal.SIGCHLD], 0.001)
                elif os.WIFSTOPPED(status):
                    _kill({tid})

    def _fork_parent(self) -> None:
        self.line, theirs = socket.socketpair()
        with theirs:
            supervisor = os.getpid()
            if (pid := os.fork()) == 0:
                parent.serve(theirs, supervisor, self._group)
        self.parent = pid
        kernel.kill_first_for_memory(pid)


def _kill(pids: set[int], number: int = signal.SIGKILL) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _dependants() -> set[int]:
    """Return the processes whose parent or tracer is this one."""
    me = str(os.getpid())
    found = set()
    for name in os.listdir("/proc"):
        if name.isdigit():
            status = kernel.status_of(int(name))
            if me in (status.get("PPid"), status.get("TracerPid")):
                found.add(int(name))
    return found
