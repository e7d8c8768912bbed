"""Restarts the system calls that an ignored signal interrupts only because of tracing.

The kernel drops an ignored signal, such as SIGCHLD, unless there is a tracer to show it to. Most
calls then restart unseen, but those in this module fail with EINTR (see signal(7)).

A wait with a timeout can be restarted only if its start is known. Learning that takes a stop at
every such wait, which is worth it only under emulation: there, no untraced run can settle a doubt.
"""

import ctypes
import math
import os
import signal
import struct
import time
from contextlib import suppress

from . import kernel
from .kernel import R8, R10, RAX, RDX, RED_ZONE, RSP, SYSTEM_CALL

# The calls' numbers are those of x86-64. arm64's kernel keeps no first argument to restart with.
_EPOLL_WAIT, _EPOLL_PWAIT, _SEMOP = 232, 281, 65
# The register with each call's timeout: milliseconds for those two, else a pointer to a timespec.
TIMED_WAITS = {
    _EPOLL_WAIT: R10,
    _EPOLL_PWAIT: R10,
    441: R10,  # epoll_pwait2
    128: RDX,  # rt_sigtimedwait
    220: R10,  # semtimedop
    208: R8,  # io_getevents
}
# read, write, readv, writev, connect, accept, accept4, and the send and recv families, on a socket
# with SO_RCVTIMEO or SO_SNDTIMEO.
_SOCKET_CALLS = frozenset((0, 1, 19, 20, 42, 43, 288, 44, 45, 46, 47, 299, 307))
# ERESTARTNOHAND: the kernel restarts the call, or returns EINTR if a handler runs first.
_RESTART = -514
_TIMESPEC = struct.Struct("qq")
_IGNORED_BY_DEFAULT = (signal.SIGCHLD, signal.SIGURG, signal.SIGWINCH, signal.SIGCONT)


class InterruptedCalls:
    def __init__(self) -> None:
        # Whether some call failed, or waited longer, than it would have untraced.
        self.disturbed = False
        self._wait_started: dict[int, float] = {}

    def on_timed_wait(self, tid: int) -> None:
        self._wait_started[tid] = time.monotonic()

    def on_signal(self, tid: int, number: int) -> None:
        """Undo the interruption, if this signal caused one and would have been dropped."""
        if kernel.was_interrupted(tid) and _is_ignored(tid, number):
            is_undone = os.uname().machine == "x86_64" and self._restart(tid)
            self.disturbed |= not is_undone

    def _restart(self, tid: int) -> bool:
        """Restart the thread's call if possible. Return whether the program cannot tell."""
        registers = kernel.raw_registers(tid)
        call = ctypes.c_long(registers[SYSTEM_CALL]).value
        if call < 0:
            return True  # The thread is in no call, or a real handler has just returned.
        if call in TIMED_WAITS:
            if not self._shorten_timeout(tid, call, registers):
                return False
        elif call != _SEMOP and call not in _SOCKET_CALLS:
            return False
        registers[RAX] = _RESTART
        kernel.set_raw_registers(tid, registers)
        # A socket's timeout starts over, as it does when a program retries the call itself.
        return call not in _SOCKET_CALLS

    def _shorten_timeout(self, tid: int, call: int, registers: list[int]) -> bool:
        """Take the time already waited off the call's timeout. Return False if it is unknown."""
        slot, in_milliseconds = TIMED_WAITS[call], call in (_EPOLL_WAIT, _EPOLL_PWAIT)
        timeout = ctypes.c_int(registers[slot]).value if in_milliseconds else registers[slot]
        is_endless = timeout < 0 if in_milliseconds else timeout == 0
        if is_endless:
            return True
        if tid not in self._wait_started:
            return False
        waited = time.monotonic() - self._wait_started[tid]
        if in_milliseconds:
            registers[slot] = max(0, math.ceil(timeout - waited * 1000))
            return True
        with suppress(OSError, struct.error), open(f"/proc/{tid}/mem", "r+b", 0) as memory:
            seconds, nanoseconds = _TIMESPEC.unpack(os.pread(memory.fileno(), 16, timeout))
            left = max(0, seconds * 10**9 + nanoseconds - int(waited * 1e9))
            # The caller's own timespec is constant, so the new one goes on the unused stack.
            registers[slot] = (registers[RSP] - RED_ZONE) & ~15
            os.pwrite(memory.fileno(), _TIMESPEC.pack(*divmod(left, 10**9)), registers[slot])
            return True
        return False


def _is_ignored(tid: int, number: int) -> bool:
    status = kernel.status_of(tid)
    is_dropped = number in _IGNORED_BY_DEFAULT and not kernel.has_signal(status, "SigCgt", number)
    return is_dropped or kernel.has_signal(status, "SigIgn", number)
