"""A view of the files that only this process and its children have. Not every machine allows it."""

import ctypes
import os

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mount.argtypes = [ctypes.c_char_p] * 3 + [ctypes.c_ulong, ctypes.c_void_p]

_NEW_MOUNTS, _NEW_IPC, _NEW_USERS = 0x20000, 0x8000000, 0x10000000
_RDONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 1, 32, 4096, 16384, 1 << 19
_NOSUID_NODEV_NOEXEC = 0xE


def enter() -> bool:
    user, group = os.geteuid(), os.getegid()
    if _libc.unshare(_NEW_MOUNTS) != 0:
        if not _works_in_a_child(user, group):
            return False
        _enter_user_namespace(user, group)
    return _keep_mounts_in()


def separate_ipc() -> bool:
    return bool(_libc.unshare(_NEW_IPC) == 0)


def make_read_only(folder: str) -> bool:
    # A remount must repeat the flags of the mount that it copies.
    flags = _BIND | _REMOUNT | _RDONLY | _flags_of(folder)
    return bind(folder, folder) and _libc.mount(None, os.fsencode(folder), None, flags, None) == 0


def bind(source: str, target: str) -> bool:
    paths = os.fsencode(source), os.fsencode(target)
    return bool(_libc.mount(*paths, None, _BIND | _RECURSIVE, None) == 0)


def cover(folder: str, kind: bytes) -> bool:
    """With a new file system of this kind."""
    return bool(_libc.mount(kind, os.fsencode(folder), kind, _flags_of(folder), None) == 0)


def _flags_of(folder: str) -> int:
    return os.statvfs(folder).f_flag & _NOSUID_NODEV_NOEXEC


def _keep_mounts_in() -> bool:
    return bool(_libc.mount(None, b"/", None, _RECURSIVE | _SLAVE, None) == 0)


def _works_in_a_child(user: int, group: int) -> bool:
    """AppArmor may allow the namespace and refuse its set-up, and there is no way back out."""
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
