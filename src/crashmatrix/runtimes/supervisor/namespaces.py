"""A view of files and network for only this process and its children, where that is allowed."""

import ctypes
import fcntl
import os
import socket
import struct

from .kernel import AT_FDCWD, system_call

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mount.argtypes = [ctypes.c_char_p] * 3 + [ctypes.c_ulong, ctypes.c_char_p]

_NEW_MOUNTS, _NEW_IPC, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x8000000, 0x10000000, 0x40000000
_RDONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 1, 32, 4096, 16384, 1 << 19
_NOSUID_NODEV_NOEXEC = 0xE
_DETACH = 2
_SET_MOUNT_ATTRIBUTES, _WHOLE_TREE = 442, 0x8000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_CAPABILITIES_VERSION = 0x20080522


def enter() -> bool:
    """Enter a new mount namespace, through a user namespace if need be. Tell whether it worked."""
    user, group = os.geteuid(), os.getegid()
    if _libc.unshare(_NEW_MOUNTS) != 0:
        if not _works_in_a_child(user, group):
            return False
        _enter_user_namespace(user, group)
    return _keep_mounts_in()


def separate_ipc() -> bool:
    return bool(_libc.unshare(_NEW_IPC) == 0)


def separate_mounts() -> None:
    """Give this process a copy of the mounts that `enter` gave its ancestor."""
    if _libc.unshare(_NEW_MOUNTS) != 0:
        raise OSError(ctypes.get_errno(), "no further mount namespace is allowed")


def separate_network() -> bool:
    """Leave this process only a loopback of its own."""
    if _libc.unshare(_NEW_NETWORK) != 0:
        return False
    with socket.socket(type=socket.SOCK_DGRAM) as control:
        fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    return True


def drop_capabilities() -> None:
    """Give up root's powers, and those that come with a user namespace."""
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITIES_VERSION, 0))
    if _libc.capset(header, bytes(24)) != 0:
        raise OSError(ctypes.get_errno(), "its capabilities cannot be dropped")


def set_read_only(folder: str, is_read_only: bool, *, recursive: bool = False) -> None:
    """Change the mount at this folder, on Linux 5.12 or later."""
    attributes = struct.pack("4Q", is_read_only, not is_read_only, 0, 0)
    where = AT_FDCWD, os.fsencode(folder), _WHOLE_TREE if recursive else 0
    system_call(_SET_MOUNT_ATTRIBUTES, *where, attributes, len(attributes))


def make_read_only(folder: str) -> bool:
    # A remount must repeat the flags of the mount that it copies.
    flags = _BIND | _REMOUNT | _RDONLY | _flags_of(folder)
    return bind(folder, folder) and _libc.mount(None, os.fsencode(folder), None, flags, None) == 0


def bind(source: str, target: str) -> bool:
    paths = os.fsencode(source), os.fsencode(target)
    return bool(_libc.mount(*paths, None, _BIND | _RECURSIVE, None) == 0)


def mount(kind: str, folder: str, options: str = "") -> bool:
    """Cover a folder with a new file system of this kind."""
    if not os.path.isdir(folder):
        return False
    words = kind.encode(), os.fsencode(folder), kind.encode()
    return bool(_libc.mount(*words, _flags_of(folder), options.encode()) == 0)


def unmount(folder: str) -> None:
    _libc.umount2(os.fsencode(folder), _DETACH)


def _flags_of(folder: str) -> int:
    return os.statvfs(folder).f_flag & _NOSUID_NODEV_NOEXEC


def _keep_mounts_in() -> bool:
    """Stop this namespace's mounts from propagating to the machine's."""
    return bool(_libc.mount(None, b"/", None, _RECURSIVE | _SLAVE, None) == 0)


def _works_in_a_child(user: int, group: int) -> bool:
    """Try a user namespace in a child first: AppArmor may refuse its set-up, with no way back."""
    if (pid := os.fork()) == 0:
        status = 1
        try:
            _enter_user_namespace(user, group)
            status = int(not _keep_mounts_in())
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
