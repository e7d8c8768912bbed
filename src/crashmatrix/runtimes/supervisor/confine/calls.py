"""The system calls that a confined program may not make, or only with the guard's consent."""

import errno
import os
import socket
from typing import NamedTuple

from .. import seccomp
from ..seccomp import ALLOW, ASK, FAIL


class FileCall(NamedTuple):
    """Which of a call's arguments name the file whose mode, owner, times or attributes it sets."""

    descriptor: int | None = None
    path: int | None = None
    flags: int | None = None
    follows_links: bool = True


_BY_PATH, _BY_LINK = FileCall(path=0), FileCall(path=0, follows_links=False)
_BY_DESCRIPTOR = FileCall(descriptor=0)
METADATA_CALLS = {
    **dict.fromkeys(("chmod", "chown", "utime", "utimes", "setxattr", "removexattr"), _BY_PATH),
    **dict.fromkeys(("lchown", "lsetxattr", "lremovexattr"), _BY_LINK),
    **dict.fromkeys(("fchmod", "fchown", "fsetxattr", "fremovexattr"), _BY_DESCRIPTOR),
    **dict.fromkeys(("fchmodat", "futimesat"), FileCall(0, 1)),
    **dict.fromkeys(("setxattrat", "removexattrat"), FileCall(0, 1, flags=2)),
    **dict.fromkeys(("fchmodat2", "utimensat"), FileCall(0, 1, flags=3)),
    **dict.fromkeys(("fchownat", "file_setattr"), FileCall(0, 1, flags=4)),
}
# Each has its target as the first argument.
SIGNAL_CALLS = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")

# io_uring makes calls that no filter sees, and the others reach the user's keyrings.
_ABSENT = ("io_uring_setup", "add_key", "request_key", "keyctl")
_SET_OWNER, _SET_OWNER_EX = 8, 15
_SOCKET_KIND = 0xF


def restrict(
    *,
    guards_signals: bool,
    guards_connections: bool,
    guards_metadata: bool,
    has_own_network: bool,
) -> int | None:
    """Filter this process's calls. Return the descriptor on which they ask, if any of them do."""
    if not seccomp.knows_this_machine():
        raise OSError(f"it does not know the system calls of {os.uname().machine}")
    refuse, rules = FAIL | errno.EPERM, seccomp.Filter()
    for name in _ABSENT:
        rules.add(name, FAIL | errno.ENOSYS)
    # A limit on another process's CPU time would end it.
    rules.add("prlimit64", ALLOW, {0: 0})
    rules.add("prlimit64", ALLOW, {2: 0})  # it only reads the limit
    rules.add("prlimit64", refuse)

    if guards_connections:
        rules.add("connect", ASK)
        # A datagram needs no connection to reach a socket of the machine's.
        for name in ("socket", "socketpair"):
            for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
                rules.add(name, refuse, {0: socket.AF_UNIX, 1: kind}, masks={1: _SOCKET_KIND})
    families = [socket.AF_UNIX]
    if has_own_network:
        families += [socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK]
    for family in families:
        rules.add("socket", ALLOW, {0: family})
    rules.add("socket", FAIL | errno.EACCES)

    if guards_signals:
        for name in (*SIGNAL_CALLS, "pidfd_send_signal"):
            rules.add(name, ASK)
        # A file's owner gets a signal when it is ready.
        rules.add("fcntl", ASK, {1: _SET_OWNER})
        rules.add("fcntl", refuse, {1: _SET_OWNER_EX})
    if guards_metadata:
        for name in METADATA_CALLS:
            rules.add(name, ASK)
    return rules.install(other_conventions=FAIL | errno.ENOSYS)
