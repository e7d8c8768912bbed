"""The seccomp filter that stops a traced program at the few system calls that need attention."""

import ctypes
import errno
import os
import struct
from contextlib import suppress

from . import interrupted_calls, kernel

# Why a thread was stopped, as `kernel.event_message` tells it.
EXIT, EXEC, TIMED_WAIT = 1, 2, 3

# For each machine: the kernel's name for its calling convention, then exit_group and clone.
_MACHINES = {"x86_64": (0xC000003E, 231, 56), "aarch64": (0xC00000B7, 94, 220)}
_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_SET, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER, _CONVENTION, _FIRST_ARGUMENT = 0, 4, 16
_FAIL, _TRACE, _ALLOW = 0x00050000, 0x7FF00000, 0x7FFF0000
_CLONE_UNTRACED = 0x00800000
EXECVE, EXECVEAT = 59, 322


def install(*, emulated: bool) -> None:
    """Filter this process and its descendants. Without a tracer, the filtered calls would fail."""
    if emulated:
        stops = dict.fromkeys(interrupted_calls.TIMED_WAITS, TIMED_WAIT)
        _install(stops | {EXECVE: EXEC, EXECVEAT: EXEC})
    else:
        # A native program can run without the filter, and only its exit is then never held.
        with suppress(OSError):
            _install({})


def _install(stops: dict[int, int]) -> None:
    if (machine := os.uname().machine) not in _MACHINES:
        return
    convention, exit_group, clone = _MACHINES[machine]
    # Each jump gives the number of instructions to skip if true, and if false.
    program = [
        (_LOAD, 0, 0, _CONVENTION),
        (_JUMP_IF_EQUAL, 1, 0, convention),
        (_RETURN, 0, 0, _ALLOW),
        (_LOAD, 0, 0, _NUMBER),
    ]
    for number, reason in (stops | {exit_group: EXIT}).items():
        program += [(_JUMP_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _TRACE | reason)]
    # An untraced child could never exit. LeakSanitizer makes one in order to trace its parent,
    # which cannot work here anyway, and says so when it is refused.
    program += [
        (_JUMP_IF_EQUAL, 0, 3, clone),
        (_LOAD, 0, 0, _FIRST_ARGUMENT),
        (_JUMP_IF_SET, 0, 1, _CLONE_UNTRACED),
        (_RETURN, 0, 0, _FAIL | errno.EPERM),
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    kernel.install_filter(struct.pack("HP", len(program), ctypes.addressof(code)))
