"""Named memory, semaphores and queues, which outlive the program that made them."""

import ctypes
import os
from contextlib import suppress

from . import kernel, namespaces, scratch

_SEGMENTS, _QUEUES = "/dev/shm", "/dev/mqueue"
_libc = ctypes.CDLL(None)
# For each kind of System V object, what follows its id in the call that removes it.
_REMOVAL = {"shm": (0, None), "msg": (0, None), "sem": (0, 0)}


class SharedMemory:
    """Tracks what programs leave in /dev/shm. If it `is_own`, no other process can see it."""

    FOLDER = _SEGMENTS

    def __init__(self, *, is_own: bool) -> None:
        self.is_own = is_own
        self._folders = [_SEGMENTS, _QUEUES] if is_own else [_SEGMENTS]
        self._before: set[tuple[str, int]] = set()

    def remember(self) -> None:
        """Record what exists now, as the baseline for `new`."""
        self._before = self._entries()

    def new(self) -> set[str]:
        """Return the paths that have appeared since `remember`."""
        return {path for path, _ in self._entries() - self._before}

    def system_v_bytes(self) -> int:
        """Return the memory in System V segments, which a program need not keep mapped."""
        rows = kernel.read_text("/proc/sysvipc/shm").splitlines()[1:]
        return sum(int(row.split()[-2]) for row in rows)

    def clear(self) -> None:
        if not self.is_own:
            return
        for path in self.new():
            try:
                os.unlink(path)
            except OSError:
                scratch.remove(path)
        for kind, arguments in _REMOVAL.items():
            with suppress(OSError), open(f"/proc/sysvipc/{kind}", "rb", 0) as table:
                for row in table.read().splitlines()[1:]:
                    getattr(_libc, f"{kind}ctl")(int(row.split()[1]), *arguments)

    def _entries(self) -> set[tuple[str, int]]:
        """Return each path with its inode, since a name may pass from one cell to the next."""
        entries: set[tuple[str, int]] = set()
        for folder in self._folders:
            with suppress(OSError):
                entries.update((entry.path, entry.inode()) for entry in os.scandir(folder))
        return entries


def require_room() -> None:
    """Raise `OSError` if /dev/shm is full, since a SIGBUS is then not the program's fault."""
    if os.path.isdir(_SEGMENTS) and scratch.is_full(_SEGMENTS):
        raise OSError(
            f"{_SEGMENTS} is full; if crashmatrix runs in a container, give that --shm-size=4g"
        )


def separate() -> bool:
    """Mount a private /dev/shm. Its folders stay visible, since people build and work in them."""
    if not (os.path.isdir(_SEGMENTS) and namespaces.separate_ipc()):
        return False
    if os.path.isdir(_QUEUES) and not namespaces.mount("mqueue", _QUEUES):
        return False
    machines = os.open(_SEGMENTS, os.O_RDONLY)
    try:
        if not namespaces.mount("tmpfs", _SEGMENTS):
            return False
        for entry in os.scandir(machines):
            if entry.is_dir():
                os.mkdir(f"{_SEGMENTS}/{entry.name}")
                namespaces.bind(
                    f"/proc/self/fd/{machines}/{entry.name}", f"{_SEGMENTS}/{entry.name}"
                )
    finally:
        os.close(machines)
    return True
