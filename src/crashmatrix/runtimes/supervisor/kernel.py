"""The system calls that Python does not wrap."""

import ctypes
import os
import re
import struct
from collections.abc import Sequence
from contextlib import suppress

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]
_libc.ptrace.restype = ctypes.c_long
_libc.mount.argtypes = [ctypes.c_char_p] * 3 + [ctypes.c_ulong, ctypes.c_void_p]

WAIT_ALL = 0x40000000
EVENT_FILTER, EVENT_STOP = 7, 128
# Places in `raw_registers`, and how far below the stack pointer it is safe to write.
RAX, RCX, RDX, RSI, RDI, SYSTEM_CALL, RIP, RSP = 10, 11, 12, 13, 14, 15, 16, 19
RED_ZONE = 256

_GETREGS, _SETREGS = 12, 13
_CONT, _GETSIGINFO, _GETREGSET = 7, 0x4202, 0x4204
_SEIZE, _INTERRUPT, _LISTEN = 0x4206, 0x4207, 0x4208
# Follow fork, vfork, clone, exec and seccomp filters, and kill every tracee if the tracer dies.
_TRACE_OPTIONS = 0x2 | 0x4 | 0x8 | 0x10 | 0x80 | 0x100000
_SET_PDEATHSIG, _SET_SECCOMP, _SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVS = 1, 22, 36, 38
_SET_MASK = 2
_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_RDONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 1, 32, 4096, 16384, 1 << 19
_STATUS_FIELD = re.compile(r"\n(State|Tgid|PPid|TracerPid|SigIgn|SigCgt):\s*(\w+)")


def seize(pid: int) -> bool:
    return bool(_libc.ptrace(_SEIZE, pid, None, _TRACE_OPTIONS) == 0)


def resume(tid: int, signal_number: int = 0) -> None:
    _libc.ptrace(_CONT, tid, None, signal_number)


def leave_stopped(tid: int) -> None:
    _libc.ptrace(_LISTEN, tid, None, None)


def interrupt(tid: int) -> bool:
    return bool(_libc.ptrace(_INTERRUPT, tid, None, None) == 0)


def signal_origin(tid: int) -> tuple[int, int]:
    """The pending signal's code, above 0 for a fault, and the address that faulted."""
    info = ctypes.create_string_buffer(128)
    _libc.ptrace(_GETSIGINFO, tid, None, info)
    code, address = struct.unpack_from("8xi4xQ", info)
    return code, address


def registers(tid: int) -> list[int]:
    """In DWARF's numbering, with the program counter last. Empty if the thread is gone."""
    raw = (ctypes.c_uint64 * 34)()
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(raw), ctypes.sizeof(raw))
    if _libc.ptrace(_GETREGSET, tid, 1, vector) != 0:
        return []
    return in_dwarf_order(raw[: vector[1] // 8])


def in_dwarf_order(raw: Sequence[int]) -> list[int]:
    """From the kernel's: arm64 has 34, and x86-64 has 27."""
    if len(raw) == 34:
        return list(raw[:33])
    return [raw[slot] for slot in (10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16)]


def raw_registers(tid: int) -> list[int]:
    """x86-64's, in the kernel's order."""
    raw = (ctypes.c_uint64 * 27)()
    _libc.ptrace(_GETREGS, tid, None, raw)
    return list(raw)


def set_raw_registers(tid: int, values: list[int]) -> None:
    _libc.ptrace(_SETREGS, tid, None, (ctypes.c_uint64 * 27)(*values))


def install_filter(program: bytes) -> None:
    _libc.prctl(_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    if _libc.prctl(_SET_SECCOMP, 2, program, 0, 0) != 0:
        raise OSError(ctypes.get_errno(), "emulation needs seccomp filters")


def stack_pointer(values: list[int]) -> int:
    return values[31 if len(values) == 33 else 7]


def status_of(tid: int) -> dict[str, str]:
    try:
        with open(f"/proc/{tid}/status", "rb", buffering=0) as file:
            return dict(_STATUS_FIELD.findall(file.read().decode(errors="replace")))
    except OSError:
        return {}


def adopt_orphans() -> None:
    _libc.prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def signal_when_orphaned(number: int) -> None:
    _libc.prctl(_SET_PDEATHSIG, number, 0, 0, 0)


def block_signals(blocked: bool) -> None:
    """All or none. Python's own call spends long on naming each signal of the old mask."""
    _libc.sigprocmask(_SET_MASK, (b"\xff" if blocked else b"\0") * 128, None)


def kill_first_for_memory(pid: int) -> None:
    """When memory runs out, the kernel should pick the program and not the harness."""
    with suppress(OSError), open(f"/proc/{pid}/oom_score_adj", "wb", buffering=0) as score:
        score.write(b"1000")


def make_read_only(folder: str) -> bool:
    """For this process and its children alone. Not every machine lets a user do that."""
    user, group = os.geteuid(), os.getegid()
    if _libc.unshare(_NEW_MOUNTS) != 0:
        if not _works_in_a_child(user, group):
            return False
        _enter_user_namespace(user, group)
    path = os.fsencode(folder)
    # A remount must repeat the nosuid, nodev and noexec of the mount that it copies.
    kept = os.statvfs(folder).f_flag & 0xE
    return bool(
        _libc.mount(None, b"/", None, _RECURSIVE | _SLAVE, None) == 0
        and _libc.mount(path, path, None, _BIND | _RECURSIVE, None) == 0
        and _libc.mount(None, path, None, _BIND | _REMOUNT | _RDONLY | kept, None) == 0
    )


def _works_in_a_child(user: int, group: int) -> bool:
    """AppArmor may allow the namespace and refuse its set-up, and there is no way back out."""
    if (pid := os.fork()) == 0:
        status = 1
        try:
            _enter_user_namespace(user, group)
            status = int(_libc.mount(None, b"/", None, _RECURSIVE | _SLAVE, None) != 0)
        finally:
            os._exit(status)
    return os.waitpid(pid, 0)[1] == 0


def _enter_user_namespace(user: int, group: int) -> None:
    if _libc.unshare(_NEW_USERS | _NEW_MOUNTS) != 0:
        raise OSError(ctypes.get_errno(), "unshare")
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)


def find_oom_counter() -> str | None:
    """The file in which this process's control group counts its out-of-memory kills."""
    candidates = []
    try:
        with open("/proc/self/cgroup") as lines:
            for line in lines:
                _, controllers, group = line.rstrip("\n").split(":", 2)
                # A container sees its own group at the root of the mount.
                for place in (group, ""):
                    if "memory" in controllers.split(","):
                        candidates.append(f"/sys/fs/cgroup/memory{place}/memory.oom_control")
                    elif not controllers:
                        candidates.append(f"/sys/fs/cgroup{place}/memory.events")
    except OSError:
        return None
    return next((path for path in candidates if os.access(path, os.R_OK)), None)


def oom_kills(counter: str | None) -> int:
    if counter is None:
        return 0
    with open(counter, "rb", buffering=0) as file:
        words = file.read(512).split()
    return int(words[words.index(b"oom_kill") + 1]) if b"oom_kill" in words else 0
