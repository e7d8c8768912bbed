"""Folders that are made once, named after their inputs and shared between runs.

An entry is built in place, since prefixes cannot be moved, and counts only once its seal is
written. Whatever a killed run left without a seal is deleted by the next one that needs it.
"""

import fcntl
import hashlib
import os
import shutil
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import msgspec

from crashmatrix.model.errors import HarnessError
from crashmatrix.model.progress import Progress
from crashmatrix.store import manifest

EntryKind = Literal[
    "build-trees",
    "builds",
    "facts",
    "interpreters",
    "libraries",
    "packages",
    "projects",
    "scratch",
    "sources",
    "tools",
]


class CacheEntry(msgspec.Struct, frozen=True):
    path: Path
    # What the function that made the entry returned.
    info: dict[str, Any]


class _Seal(msgspec.Struct):
    info: dict[str, Any]
    vital: manifest.Manifest
    path: str


def digest(*inputs: object) -> str:
    encoded = msgspec.json.encode(inputs, enc_hook=str, order="deterministic")
    return hashlib.sha256(encoded).hexdigest()[:16]


def write_atomically(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def unwritable(error: OSError) -> HarnessError:
    return HarnessError(
        f"cannot write to the cache: {error.strerror}; "
        "mend that, or set CRASHMATRIX_CACHE_DIR to another folder"
    )


def seal_of(entry: Path) -> Path:
    return entry.with_suffix(".seal")


def _list_of(entry: Path) -> Path:
    return entry.with_suffix(".files")


def files_of(entry: Path) -> manifest.Manifest:
    return msgspec.json.decode(_list_of(entry).read_bytes(), type=manifest.Manifest)


def made_at(entry: Path) -> int | None:
    """Tells one making of an entry from the next. None while it is not there."""
    try:
        return _list_of(entry).stat().st_mtime_ns
    except OSError:
        return None


def is_intact(entry: Path) -> bool:
    """The slow check, of every file."""
    try:
        return manifest.intact(entry, files_of(entry))
    except (OSError, msgspec.DecodeError):
        return False


def remove_entry(entry: Path) -> None:
    seal_of(entry).unlink(missing_ok=True)
    _list_of(entry).unlink(missing_ok=True)
    shutil.rmtree(entry, ignore_errors=True)


class Store:
    def __init__(self, cache_dir: Path, progress: Progress) -> None:
        self.cache_dir = cache_dir
        self.root = cache_dir / "store"
        self._progress = progress
        self._vital: dict[Path, manifest.Manifest] = {}
        self._guard = threading.Lock()
        self._leases: int | None = None

    def get(
        self,
        kind: EntryKind,
        inputs: object,
        make: Callable[[Path], dict[str, Any] | None],
        activity: str | None = None,
        *,
        still_valid: Callable[[dict[str, Any]], bool] = lambda info: True,
    ) -> CacheEntry:
        """The entry for `inputs`. If there is none, `make` fills an empty folder."""
        path = self.root / kind / digest(inputs)
        self.lease(f"{kind}/{path.name}")
        if (entry := self._open(path)) and still_valid(entry.info):
            return entry
        with self.exclusively(f"{kind}-{path.name}"):
            if (entry := self._open(path)) and still_valid(entry.info):
                return entry
            if entry is None and seal_of(path).exists():
                self._discard(path)
            remove_entry(path)
            try:
                path.mkdir(parents=True)
                if activity is None:
                    info = make(path)
                else:
                    with self._progress.activity(activity):
                        info = make(path)
                return self._seal(path, info or {})
            except BaseException:
                remove_entry(path)
                raise

    def folder_with(self, files: dict[str, bytes]) -> Path:
        """For files of the harness's own, which containers can read only in the cache."""

        def write(folder: Path) -> None:
            for name, content in files.items():
                (folder / name).write_bytes(content)

        return self.get("tools", files, write).path

    def downloads(self, tool: str) -> Path:
        """The folder where a package manager keeps what it has fetched."""
        self.lease("downloads")
        folder = self.cache_dir / "downloads" / tool
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder on the cache's disk. If a kill leaves it, the next pruning takes it."""
        path = self.root / "scratch" / os.urandom(8).hex()
        self.lease(f"scratch/{path.name}")
        path.mkdir(parents=True)
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)

    @contextmanager
    def exclusively(self, name: str) -> Iterator[None]:
        """Hold a lock against other threads and other runs."""
        import filelock

        with ExitStack() as held:
            try:
                held.enter_context(filelock.FileLock(self.cache_dir / "locks" / name))
            except OSError as error:
                raise unwritable(error) from error
            yield

    def lease(self, name: str, *, exclusive: bool = False) -> bool:
        """Runs share a lease on what they use; pruning takes only what it can lease alone.

        Each is one byte of one file, so a thousand entries cost one descriptor, and the kernel
        frees them all when the process dies.
        """
        with self._guard:
            if self._leases is None:
                self._leases = self._open_leases()
        # Locks of the open file and not of the process, which may have several runs going.
        command = fcntl.F_OFD_SETLK if exclusive else fcntl.F_OFD_SETLKW
        kind = fcntl.F_WRLCK if exclusive else fcntl.F_RDLCK
        lock = struct.pack("hhqqi4x", kind, os.SEEK_SET, int(digest(name)[:12], 16), 1, 0)
        try:
            fcntl.fcntl(self._leases, command, lock)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def _open_leases(self) -> int:
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            return os.open(self.cache_dir / "leases", os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise unwritable(error) from error

    def looks_whole(self, path: Path) -> bool:
        """The quick check, of an entry that this run has opened."""
        return path in self._vital and manifest.unchanged(path, self._vital[path])

    def discard_if_damaged(self, path: Path) -> None:
        with self.exclusively(f"{path.parent.name}-{path.name}"):
            # Another thread or run may have made it again in the meantime.
            if not (self._open(path) and is_intact(path)):
                self._discard(path)

    def close(self) -> None:
        with self._guard:
            if self._leases is not None:
                os.close(self._leases)
                self._leases = None

    def _open(self, path: Path) -> CacheEntry | None:
        try:
            seal = msgspec.json.decode(seal_of(path).read_bytes(), type=_Seal)
        except (OSError, msgspec.DecodeError):
            return None
        moved = seal.path != str(path)
        if moved or not path.is_dir():
            return None
        if not manifest.unchanged(path, seal.vital):
            return self._seal(path, seal.info, files_of(path)) if is_intact(path) else None
        self._vital[path] = seal.vital
        with suppress(OSError):
            seal_of(path).touch()  # pruning goes by the time of last use
        return CacheEntry(path, seal.info)

    def _seal(
        self, path: Path, info: dict[str, Any], files: manifest.Manifest | None = None
    ) -> CacheEntry:
        try:
            if files is None:
                files = manifest.survey(path)
                write_atomically(_list_of(path), msgspec.json.encode(files))
            vital = manifest.vital_part(path, files)
            encoded = msgspec.json.encode(_Seal(info, vital, str(path)))
            write_atomically(seal_of(path), encoded)
        except OSError as error:
            raise unwritable(error) from error
        self._vital[path] = vital
        return CacheEntry(path, msgspec.json.decode(encoded, type=_Seal).info)

    def _discard(self, path: Path) -> None:
        self._progress.note(f"the cache entry {path.parent.name}/{path.name} is damaged; remaking")
        self._vital.pop(path, None)
        remove_entry(path)
