"""Keeps a program from changing the user's files, reaching the network or signalling others.

Landlock forbids, with no need for privileges. Where there are namespaces too, the program gets
a loopback of its own, and its writes succeed and are thrown away. A seccomp filter closes what
this kernel's Landlock leaves open.
"""

import os
from typing import Any

from .. import kernel, namespaces
from ..shared_memory import SharedMemory
from . import calls, landlock, mounts

_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
# Those of `multiprocessing`: semaphores, shared memory and heaps.
_PYTHONS_SEGMENTS = ("sem.", "psm_", "pym-")


def enter(rules: dict[str, Any], *, has_own_network: bool) -> int | None:
    """Confine this process for good. Return a descriptor that `guard.Guard` must serve, if any.

    `rules` is a job's `Confinement`, with its `scratch` folder. Where there are namespaces, it
    also has a folder for the writes that are `discarded`.
    """
    version, has_mounts = landlock.version(), bool(rules["discarded"])
    if version < (1 if has_mounts else landlock.WITH_TRUNCATION):
        raise OSError(
            "it needs Landlock: Linux 6.2, or 5.13 with user namespaces, and `landlock` among the "
            "kernel's security modules"
        )
    # Threads are named through /proc.
    writable = [rules["scratch"], "/proc/self", *(f"/dev/{name}" for name in _DEVICES)]
    writable += rules["writable"]
    if has_mounts:
        writable += mounts.enter(rules)
    elif not _holds_files_of_the_user(SharedMemory.FOLDER):
        writable.append(SharedMemory.FOLDER)
    # Through the machine's terminals, a stranger could read what the user types.
    if has_mounts or not rules["is_stranger"]:
        writable += ["/dev/ptmx", "/dev/pts"]
    readable = [*rules["system"], *rules["readable"]] if rules["is_stranger"] else ["/"]
    kernel.forgo_privileges()
    namespaces.drop_capabilities()
    landlock.restrict(version, readable, writable, rules["hidden"])
    return calls.restrict(
        guards_signals=version < landlock.WITH_SCOPES,
        guards_connections=version < landlock.WITH_SOCKET_FILES,
        guards_metadata=not has_mounts,
        has_own_network=has_own_network,
    )


def _holds_files_of_the_user(folder: str) -> bool:
    """Tell whether a folder has writable files, which Landlock would expose along with new ones."""
    try:
        with os.scandir(folder) as entries:
            others = [entry for entry in entries if not entry.name.startswith(_PYTHONS_SEGMENTS)]
        return any(os.access(entry.path, os.W_OK) for entry in others)
    except OSError:
        return True
