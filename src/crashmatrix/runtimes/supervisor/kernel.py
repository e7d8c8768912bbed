"""The system calls that Python does not wrap."""

import ctypes
import errno
import os
import re
import signal
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]
_libc.ptrace.restype = ctypes.c_long

WAIT_ALL = 0x40000000
JOB_CONTROL_SIGNALS = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
# In place of a descriptor, the working folder.
AT_FDCWD = -100
EVENT_FORK, EVENT_VFORK, EVENT_EXEC, EVENT_FILTER, EVENT_STOP = 1, 2, 4, 7, 128
# Places in `raw_registers`, and how far below the stack pointer it is safe to write.
R10, R9, R8, RAX, RCX, RDX, RSI, RDI, SYSTEM_CALL, RIP, RSP = (
    7,
    8,
    9,
    10,
    11,
    12,
    13,
    14,
    15,
    16,
    19,
)
RED_ZONE = 256
# The set of registers, and the note in a core, with arm64's masks for signed pointers.
POINTER_MASKS = 0x406

_GETREGS, _SETREGS, _DETACH = 12, 13, 17
_CONT, _GETEVENTMSG, _GETSIGINFO, _GETREGSET = 7, 0x4201, 0x4202, 0x4204
_SEIZE, _INTERRUPT, _LISTEN = 0x4206, 0x4207, 0x4208
# Follow fork, vfork, clone and seccomp filters, and kill every tracee if the tracer dies.
_TRACE_OPTIONS = 0x2 | 0x4 | 0x8 | 0x80 | 0x100000
# Follow fork, vfork, clone and exec. The tracees go on, untraced, when the tracer exits.
_IN_PLACE_OPTIONS = 0x2 | 0x4 | 0x8 | 0x10
_SET_PDEATHSIG, _SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVS = 1, 36, 38
_SET_MASK = 2
_TMPFS_MAGIC = 0x01021994
_STATUS_FIELD = re.compile(r"\n(State|Tgid|PPid|TracerPid|SigIgn|SigCgt):\s*(\w+)")


def seize(pid: int, *, in_place: bool = False) -> bool:
    options = _IN_PLACE_OPTIONS if in_place else _TRACE_OPTIONS
    return bool(_libc.ptrace(_SEIZE, pid, None, options) == 0)


def detach(tid: int) -> None:
    _libc.ptrace(_DETACH, tid, None, None)


def resume(tid: int, signal_number: int = 0) -> None:
    _libc.ptrace(_CONT, tid, None, signal_number)


def leave_stopped(tid: int) -> None:
    _libc.ptrace(_LISTEN, tid, None, None)


def interrupt(tid: int) -> bool:
    return bool(_libc.ptrace(_INTERRUPT, tid, None, None) == 0)


def event_message(tid: int) -> int:
    message = ctypes.c_ulong()
    _libc.ptrace(_GETEVENTMSG, tid, None, ctypes.byref(message))
    return message.value


def signal_origin(tid: int) -> tuple[int, int]:
    """Return the pending signal's code, which is above 0 for a fault, and the faulting address."""
    info = ctypes.create_string_buffer(128)
    _libc.ptrace(_GETSIGINFO, tid, None, info)
    code, address = struct.unpack_from("8xi4xQ", info)
    return code, address


def signal_sender(tid: int) -> int:
    """Return the process that sent the pending signal, or 0 for one outside our namespace."""
    return signal_origin(tid)[1] & 0xFFFFFFFF


def registers(tid: int) -> list[int]:
    """Return the registers in DWARF order, program counter last, or [] if the thread is gone."""
    raw = _register_set(tid, 1, 34)
    return in_dwarf_order(raw) if raw else []


def signature_bits(tid: int) -> int:
    """Return the mask of the bits in which arm64 signs return addresses, or 0."""
    return (_register_set(tid, POINTER_MASKS, 2) or [0])[-1]


def was_interrupted(tid: int) -> bool:
    """Tell whether a system call is about to return EINTR, which is in register 0."""
    return registers(tid)[:1] == [2**64 - errno.EINTR]


def _register_set(tid: int, kind: int, most: int) -> list[int]:
    raw = (ctypes.c_uint64 * most)()
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(raw), ctypes.sizeof(raw))
    return raw[: vector[1] // 8] if _libc.ptrace(_GETREGSET, tid, kind, vector) == 0 else []


def in_dwarf_order(raw: Sequence[int]) -> list[int]:
    """Reorder the kernel's registers, of which arm64 has 34 and x86-64 has 27, as DWARF does."""
    if len(raw) == 34:
        return list(raw[:33])
    return [raw[slot] for slot in (10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16)]


def raw_registers(tid: int) -> list[int]:
    """Return an x86-64 thread's registers, in the kernel's order."""
    raw = (ctypes.c_uint64 * 27)()
    _libc.ptrace(_GETREGS, tid, None, raw)
    return list(raw)


def set_raw_registers(tid: int, values: list[int]) -> None:
    _libc.ptrace(_SETREGS, tid, None, (ctypes.c_uint64 * 27)(*values))


def forgo_privileges() -> None:
    _libc.prctl(_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def system_call(number: int, *arguments: int | bytes | None) -> int:
    """Make a call that libc may not have a function for. Raises `OSError`."""
    words = [ctypes.c_long(word) if isinstance(word, int) else word for word in arguments]
    if (result := int(_libc.syscall(ctypes.c_long(number), *words))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def stack_pointer(values: list[int]) -> int:
    return values[31 if len(values) == 33 else 7]


def status_of(tid: int) -> dict[str, str]:
    return dict(_STATUS_FIELD.findall(read_text(f"/proc/{tid}/status")))


def read_text(path: str) -> str:
    """Return the text of a file in /proc or /sys, or nothing if it has gone."""
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read().decode(errors="replace")
    return ""


def writable_memory(tid: int) -> Iterator[range]:
    with suppress(OSError), open(f"/proc/{tid}/maps", "rb") as maps:
        for line in maps:
            addresses, permissions = line.split()[:2]
            if b"w" in permissions:
                start, end = addresses.split(b"-")
                yield range(int(start, 16), int(end, 16))


def is_tmpfs(path: str) -> bool:
    description = (ctypes.c_long * 32)()  # a `struct statfs`, which begins with the type
    return _libc.statfs(os.fsencode(path), description) == 0 and description[0] == _TMPFS_MAGIC


def has_signal(status: dict[str, str], field: str, signal_number: int) -> bool:
    """Tell whether a signal is in one of the masks of /proc/PID/status, such as `SigCgt`."""
    return bool(int(status.get(field, "0"), 16) >> (signal_number - 1) & 1)


def adopt_orphans() -> None:
    _libc.prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def signal_when_orphaned(number: int) -> None:
    _libc.prctl(_SET_PDEATHSIG, number, 0, 0, 0)


def block_signals(blocked: bool) -> None:
    """Block all signals or none. This is faster than Python's call, which names the old mask."""
    _libc.sigprocmask(_SET_MASK, (b"\xff" if blocked else b"\0") * 128, None)


def open_signal_queue() -> int:
    """Return a descriptor from which `read_signals` takes the signals that are blocked."""
    return int(_libc.signalfd(-1, b"\xff" * 128, os.O_NONBLOCK | os.O_CLOEXEC))


def read_signals(queue: int) -> list[tuple[int, int]]:
    """Return the number and the sender of each pending signal. The terminal's sender is 0."""
    try:
        return list(struct.iter_unpack("I8xI112x", os.read(queue, 128 * 64)))
    except BlockingIOError:
        return []


def kill_first_for_memory(pid: int) -> None:
    """Make the kernel's out-of-memory killer pick this process before the harness."""
    with suppress(OSError), open(f"/proc/{pid}/oom_score_adj", "wb", buffering=0) as score:
        score.write(b"1000")
