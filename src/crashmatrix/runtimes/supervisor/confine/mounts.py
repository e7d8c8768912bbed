"""A confined program's view of the files: read-only, with layers that take its writes."""

import os
import re
import stat
from contextlib import suppress
from typing import Any

from .. import kernel, namespaces

# Their sockets would start programs outside the confinement.
_SERVICES = ("/run/user", "/run/dbus")
# Each layer takes time to mount.
_MAX_LAYERS = 24


def enter(rules: dict[str, Any]) -> list[str]:
    """Give this process the view that `rules` ask for. Return the folders that it can write to."""
    namespaces.separate_mounts()
    scratch, shadowed = rules["scratch"], rules["shadowed"]
    kept = [*rules["readable"], *rules["writable"]]
    if not rules["is_stranger"]:
        kept += [path for path in _mount_points() if path != os.path.dirname(rules["discarded"])]
    # A layer hides whatever is mounted below it, so those are mounted again on top.
    sources = {}
    for path in (*kept, scratch):
        if _is_below(path, shadowed):
            with suppress(OSError):
                sources[path] = _held_open(path)
    layers = _Layers(rules["discarded"])
    for folder in shadowed:
        if rules["is_stranger"]:
            layers.replace(folder)
        else:
            layers.cover(folder)
    for path, source in sources.items():
        with suppress(OSError):
            os.makedirs(path, exist_ok=True)
        namespaces.bind(source, path)
    for folder in _SERVICES:
        if os.path.isdir(folder) and not _is_below(scratch, [folder]):
            layers.replace(folder)
    if not namespaces.mount("devpts", "/dev/pts", "newinstance,ptmxmode=0666"):
        layers.replace("/dev/pts")
    for folder in (scratch, *rules["writable"]):
        if not _is_below(folder, shadowed):
            namespaces.bind(folder, folder)
    namespaces.bind("/proc/self", "/proc/self")

    namespaces.set_read_only("/", True, recursive=True)
    writable = [*layers.folders, "/dev/shm"]
    for folder in (*writable, scratch, *rules["writable"], "/proc/self"):
        with suppress(OSError):
            namespaces.set_read_only(folder, False)
    # Through the descriptor that it had, a program could change the real /dev/null's mode.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    return writable


class _Layers:
    """Mounts that keep a program's writes in one folder, which is deleted after it."""

    def __init__(self, storage: str) -> None:
        self._storage = _held_open(storage)
        self._count = 0
        self.folders: list[str] = []

    def cover(self, folder: str) -> None:
        """Let the folder seem writable, with all its files. Failing that, it stays read-only."""
        if self._count >= 2 * _MAX_LAYERS:
            return
        upper, work = self._new_folder(like=folder), self._new_folder(like=folder)
        options = f"lowerdir={_held_open(folder)},upperdir={upper},workdir={work},userxattr"
        if namespaces.mount("overlay", folder, options):
            self.folders.append(folder)
            return
        # In a user namespace, a folder with a mount below it takes no layer, but its parts do.
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in sorted(entries, key=lambda entry: (entry.name[0] == ".", entry.name)):
                if entry.is_dir(follow_symlinks=False) and os.access(entry, os.W_OK | os.R_OK):
                    self.cover(entry.path)

    def replace(self, folder: str) -> None:
        """Put an empty folder in this one's place."""
        if os.path.isdir(folder) and namespaces.bind(self._new_folder(like=folder), folder):
            self.folders.append(folder)

    def _new_folder(self, like: str) -> str:
        self._count += 1
        path = f"{self._storage}/{self._count}"
        os.mkdir(path)
        os.chmod(path, stat.S_IMODE(os.stat(like).st_mode) | stat.S_IRWXU)
        return path


def _held_open(path: str) -> str:
    """Return a name for what is at `path` now, which no later mount changes."""
    return f"/proc/self/fd/{os.open(path, os.O_PATH)}"


def _is_below(path: str, folders: list[str]) -> bool:
    return any(path.startswith(f"{folder}/") for folder in folders)


def _mount_points() -> list[str]:
    points = []
    for line in kernel.read_text("/proc/self/mountinfo").splitlines():
        points.append(re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), line.split()[4]))
    return points
