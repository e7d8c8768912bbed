"""The folders that programs run in."""

import binascii
import os
import shutil
import stat
from contextlib import suppress
from typing import Any

from . import namespaces

# Heap layout decides some crashes, and the length of a script's path decides the layout.
_ROOT_LENGTH = 32


def make_root() -> str:
    for parent in ("/tmp", "/var/tmp", "/dev/shm", os.environ.get("TMPDIR", "/tmp")):
        try:
            if os.statvfs(parent).f_flag & os.ST_NOEXEC:
                continue  # no extension could be loaded from there
            root = f"{parent}/crashmatrix-"
            root += os.urandom(16).hex()[: max(8, _ROOT_LENGTH - len(root))]
            os.mkdir(root, 0o700)
        except OSError:
            continue
        return root
    raise OSError("no temporary folder can be written to and executed from; set TMPDIR to one")


class DiscardedWrites:
    """Memory that takes what a confined program writes outside its scratch folder."""

    def __init__(self, root: str, *, has_namespaces: bool) -> None:
        self._mount = f"{root}/discarded"
        self._has_namespaces = has_namespaces
        self._folder: str | None = None

    def new_folder(self) -> str | None:
        """Return a folder for the next program, or None where its writes can only be refused."""
        if self._has_namespaces and not os.path.exists(self._mount):
            os.mkdir(self._mount)
            self._has_namespaces = namespaces.mount("tmpfs", self._mount, "mode=700,size=100%")
        if self._has_namespaces:
            self._folder = f"{self._mount}/{os.urandom(4).hex()}"
            os.mkdir(self._folder)
        return self._folder

    def clear(self) -> None:
        if self._folder:
            remove(self._folder)
        self._folder = None

    def close(self) -> None:
        namespaces.unmount(self._mount)


def fill(folder: str, job: dict[str, Any]) -> None:
    """Put the job's tree in the folder, and its files, copies and links over the tree."""
    if job["tree"]:
        shutil.copytree(job["tree"], folder, symlinks=True, dirs_exist_ok=True)
    for name in (*job["files"], *job["copies"], *job["links"]):
        if "/" in name or job["tree"]:
            _make_room(folder, name)
    for name, content in job["files"].items():
        with open(f"{folder}/{name}", "wb") as file:
            file.write(binascii.a2b_base64(content))
    for name, source in job["copies"].items():
        shutil.copyfile(source, f"{folder}/{name}")
    for name, target in job["links"].items():
        os.symlink(target, f"{folder}/{name}")
    for name in job["executables"]:
        os.chmod(f"{folder}/{name}", 0o755)


def _make_room(folder: str, name: str) -> None:
    """Make the folders above a new file, and remove whatever has the file's name."""
    path = folder
    for part in name.split("/")[:-1]:
        path += f"/{part}"
        # Nothing may be written through a link that leads out of the scratch folder.
        if os.path.islink(path):
            is_inside = f"{os.path.realpath(path)}/".startswith(f"{os.path.realpath(folder)}/")
            if not (is_inside and os.path.isdir(path)):
                os.unlink(path)
        os.makedirs(path, exist_ok=True)
    with suppress(FileNotFoundError):
        os.unlink(f"{folder}/{name}")


def collect(folder: str, names: list[str]) -> dict[str, str]:
    found = {}
    for name in names:
        if os.path.isfile(f"{folder}/{name}"):
            with open(f"{folder}/{name}", "rb") as file:
                found[name] = binascii.b2a_base64(file.read(), newline=False).decode()
    return found


def is_full(folder: str) -> bool:
    space = os.statvfs(folder)
    return space.f_blocks > 0 and space.f_bavail * space.f_frsize < 256 * 1024


def remove(folder: str) -> None:
    with suppress(OSError, RecursionError):
        shutil.rmtree(folder)
        return
    # A program may have taken away its own permissions.
    with suppress(OSError, RecursionError):
        if not os.path.islink(folder):
            os.chmod(folder, stat.S_IRWXU)
        for parent, folders, _ in os.walk(folder):
            for name in folders:
                if not os.path.islink(f"{parent}/{name}"):
                    os.chmod(f"{parent}/{name}", stat.S_IRWXU)
        shutil.rmtree(folder)
