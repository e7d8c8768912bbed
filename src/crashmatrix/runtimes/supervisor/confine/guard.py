"""Answer, in the supervisor, the system calls for which a confined program needs permission."""

import errno
import fcntl
import os
import select
import socket
import struct
from contextlib import suppress
from typing import Any

from .. import kernel, seccomp, usage
from .calls import METADATA_CALLS, SIGNAL_CALLS, FileCall

_RECEIVE, _RESPOND = 0xC0502100, 0xC0182101
_REQUEST, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_CONTINUE = 1
_DO_NOT_FOLLOW = 0x100
_PATH_BYTES = 4096
# Some releases of `multiprocessing` listen on an abstract socket of this name.
_PYTHONS_LISTENER = b"\0listener-"


class Guard:
    def __init__(self, listener: int, parent: int, rules: dict[str, Any]) -> None:
        """Guard the job that descends from `parent`. `rules` are those of `confine.enter`."""
        self.listener = listener
        self.has_callers = True
        self._parent = parent
        self._own_folders = [rules["scratch"], *(rules["shadowed"] if rules["discarded"] else ())]
        self._own_folders += map(os.path.realpath, rules["writable"])
        self._has_own_network: bool = rules["has_own_network"]
        # The abstract socket of the job's own X server.
        self._display = rules["display"].encode()

    def answer(self, events: int) -> None:
        """Allow or fail the next waiting call. `events` are the listener's poll events."""
        if not events & select.POLLIN:
            self.has_callers = False
            return
        request = bytearray(_REQUEST.size)
        with suppress(OSError):  # the thread has died meanwhile
            fcntl.ioctl(self.listener, _RECEIVE, request)
            identity, tid, _, number, _, _, *arguments = _REQUEST.unpack(request)
            try:
                is_allowed = self._allows(tid, seccomp.name_of(number), arguments)
                error = 0 if is_allowed else errno.EPERM
            except OSError as failure:
                error = failure.errno or errno.EPERM
            response = _RESPONSE.pack(identity, 0, -error, 0 if error else _CONTINUE)
            fcntl.ioctl(self.listener, _RESPOND, response)

    def _allows(self, tid: int, call: str, arguments: list[int]) -> bool:
        if call in SIGNAL_CALLS:
            return self._belongs_to_job(_as_int(arguments[0]))
        if call == "fcntl":
            return self._belongs_to_job(_as_int(arguments[2]))
        if call == "pidfd_send_signal":
            target = usage.numbers_in(f"/proc/{tid}/fdinfo/{_as_int(arguments[0])}").get("Pid")
            return bool(target) and self._belongs_to_job(target or 0)
        if call == "connect":
            return self._may_connect(tid, _read(tid, arguments[1], min(arguments[2], 128)))
        return self._is_own(_file_of(tid, METADATA_CALLS[call], arguments))

    def _belongs_to_job(self, target: int) -> bool:
        """Tell whether a `kill` target belongs to the job. 0 and negative numbers name groups."""
        if target == 0:
            return True
        pid = abs(target)
        if not kernel.status_of(pid):
            raise ProcessLookupError(errno.ESRCH, "no such process")
        while pid not in (0, self._parent):
            pid = int(kernel.status_of(pid).get("PPid", 0))
        return pid == self._parent

    def _may_connect(self, tid: int, address: bytes) -> bool:
        if address[:2] != struct.pack("H", socket.AF_UNIX):
            return True  # such a socket can only be one of the job's own network
        name = address[2:]
        if name.startswith(b"\0"):
            is_own = name == self._display or name.startswith(_PYTHONS_LISTENER)
            return self._has_own_network or is_own
        path = _resolved(tid, kernel.AT_FDCWD, name.partition(b"\0")[0])
        # A folder that could take no layer is read-only, and still has the machine's sockets.
        is_read_only = os.statvfs(f"/proc/{tid}/root{path}").f_flag & os.ST_RDONLY
        return self._is_own(path) and not is_read_only

    def _is_own(self, path: str) -> bool:
        is_no_file = not path.startswith("/") or path.startswith("/memfd:")
        return is_no_file or any(f"{path}/".startswith(f"{own}/") for own in self._own_folders)


def _file_of(tid: int, call: FileCall, arguments: list[int]) -> str:
    descriptor = kernel.AT_FDCWD if call.descriptor is None else _as_int(arguments[call.descriptor])
    name = b""
    if call.path is not None and arguments[call.path]:
        name = _read(tid, arguments[call.path], _PATH_BYTES).partition(b"\0")[0]
    flags = 0 if call.flags is None else arguments[call.flags]
    follows = call.follows_links and not flags & _DO_NOT_FOLLOW
    return _resolved(tid, descriptor, name, follows_links=follows)


def _resolved(tid: int, folder: int, name: bytes, *, follows_links: bool = True) -> str:
    """Return the real path of a name that a thread uses, relative to one of its descriptors."""
    path = os.fsdecode(name)
    start = f"/proc/{tid}/cwd" if folder == kernel.AT_FDCWD else f"/proc/{tid}/fd/{folder}"
    if not path:
        return os.readlink(start)
    if path.startswith("/proc/self/"):
        path = path.replace("self", str(tid), 1)
    path = f"/proc/{tid}/root{path}" if path.startswith("/") else f"{start}/{path}"
    descriptor = os.open(path, os.O_PATH if follows_links else os.O_PATH | os.O_NOFOLLOW)
    try:
        return os.readlink(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)


def _read(tid: int, address: int, size: int) -> bytes:
    try:
        with open(f"/proc/{tid}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)
    except (OSError, OverflowError):
        raise OSError(errno.EFAULT, "bad address") from None


def _as_int(argument: int) -> int:
    """Read a register as the C `int` that it holds."""
    return int(struct.unpack("i", struct.pack("I", argument & 0xFFFFFFFF))[0])
