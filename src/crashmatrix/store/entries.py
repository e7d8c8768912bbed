"""Folders that are made once, named after their inputs and shared between runs.

An entry is built in place, since prefixes cannot be moved, and counts only once its seal is
written. Whatever a killed run left without a seal is deleted by the next one that needs it,
or by the very next one if it may hold the user's own files.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import msgspec

from crashmatrix.config.settings import Settings
from crashmatrix.model.errors import HarnessError
from crashmatrix.model.progress import Progress
from crashmatrix.store import inventory, manifest, seals
from crashmatrix.store.budget import Budget
from crashmatrix.store.files import digest, unwritable
from crashmatrix.store.inventory import EntryKind
from crashmatrix.store.leases import Leases

# Supervisors go on using tools between cells, and facts are too small to be worth letting go.
_KEPT_FOR_THE_RUN = ("tools", "facts")
# Until it is sealed, one of these may hold a whole copy of the user's project, secrets included.
_WITH_USERS_FILES = ("scratch", "projects")


class CacheEntry(msgspec.Struct, frozen=True):
    path: Path
    # What the function that made the entry returned. Under `needs` it may list the `name` of
    # other entries; it is whole only with them, and they stay for as long as it does.
    info: dict[str, Any]

    @property
    def name(self) -> str:
        return f"{self.path.parent.name}/{self.path.name}"


class Store:
    def __init__(self, settings: Settings, progress: Progress) -> None:
        self.cache_dir = settings.cache_dir
        self.root = self.cache_dir / "store"
        self.leases = Leases(self.cache_dir)
        self.budget = Budget(settings, self.leases, progress)
        self._progress = progress
        self._vital: dict[Path, manifest.Manifest] = {}
        # When each entry that another one needs was last found whole.
        self._needed_in: dict[str, int] = {}
        # A cache that cannot be written to is reported when something is needed from it.
        with suppress(OSError, HarnessError):
            self._remove_abandoned_copies()

    def get(
        self,
        kind: EntryKind,
        inputs: object,
        make: Callable[[Path], dict[str, Any] | None],
        activity: str | None = None,
        *,
        still_valid: Callable[[dict[str, Any]], bool] = lambda info: True,
    ) -> CacheEntry:
        """Return the entry for `inputs`. If there is none, call `make` to fill an empty folder."""
        path = self.root / kind / digest(inputs)
        with self.leases.for_the_run() if kind in _KEPT_FOR_THE_RUN else nullcontext():
            self.leases.hold(f"{kind}/{path.name}")
        if (entry := self._open(path)) and still_valid(entry.info):
            return entry
        with self.exclusively(f"{kind}-{path.name}"):
            if (entry := self._open(path)) and still_valid(entry.info):
                return entry
            if entry is None and seals.is_sealed(path):
                self._discard(path)
            seals.remove_entry(path)
            try:
                path.mkdir(parents=True)
                with self._progress.activity(activity) if activity else nullcontext():
                    info = make(path)
                files = self._list(path)
                entry = self._seal(path, info or {}, files)
            except BaseException:
                seals.remove_entry(path)
                raise
        if kind == "packages":
            # Most files of a set are links to those of other sets.
            self.budget.add(inventory.unshared_size(path))
        else:
            self.budget.add(sum(size for size, _ in files.values()))
        return entry

    def has(self, kind: EntryKind, inputs: object) -> bool:
        return seals.is_sealed(self.root / kind / digest(inputs))

    def folder_with(self, files: dict[str, bytes]) -> Path:
        """Return a cache folder that holds the given files, so that containers can read them."""

        def write(folder: Path) -> None:
            for name, content in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)

        return self.get("tools", files, write).path

    def downloads(self, tool: str) -> Path:
        """Return a package manager's download folder, leased for the whole run."""
        with self.leases.for_the_run():
            return self._downloads(tool)

    @contextmanager
    def using_downloads(self, tool: str) -> Iterator[Path]:
        """Lease a package manager's download folder for the block only, to allow eviction."""
        with self.leases.holding():
            yield self._downloads(tool)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield a temporary folder on the cache's disk. The next run removes it after a kill."""
        path = self.root / "scratch" / os.urandom(8).hex()
        with self.leases.for_the_run():
            self.leases.hold(f"scratch/{path.name}")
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

    def looks_whole(self, path: Path) -> bool:
        """Check quickly that the vital files of an entry opened by this run are unchanged."""
        return path in self._vital and manifest.unchanged(path, self._vital[path])

    def discard_if_damaged(self, path: Path) -> None:
        self._needed_in.clear()
        with self.exclusively(f"{path.parent.name}-{path.name}"):
            # Another thread or run may have made it again in the meantime.
            if not (self._open(path) and seals.is_intact(path)):
                self._discard(path)

    def close(self) -> None:
        if self._vital:
            self.budget.settle()
        self.leases.close()

    def _remove_abandoned_copies(self) -> None:
        """Remove the scratch folders and unfinished project builds that no live run holds."""
        for kind in _WITH_USERS_FILES:
            for path in inventory.own(self.cache_dir, f"store/{kind}"):
                if path.suffix or seals.is_sealed(path):
                    continue
                with self.leases.alone(f"{kind}/{path.name}") as unused:
                    # Its run may have finished it in the meantime.
                    if unused and not seals.is_sealed(path):
                        seals.remove_entry(path)

    def _downloads(self, tool: str) -> Path:
        self.leases.hold(f"downloads/{tool}")
        folder = self.cache_dir / "downloads" / tool
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(OSError):
            folder.touch()
        return folder

    def _open(self, path: Path) -> CacheEntry | None:
        """Return the entry at `path`, or None if it or an entry that it needs is missing or
        damaged.
        """
        seal = seals.read_seal(path)
        if seal is None or seal.path != str(path) or not (seals.is_sealed(path) and path.is_dir()):
            return None
        if not all(map(self._open_needed, seal.needs)):
            return None
        if not manifest.unchanged(path, seal.vital):
            intact = seals.is_intact(path)
            return self._seal(path, seal.info, seals.files_of(path)) if intact else None
        self._vital[path] = seal.vital
        with suppress(OSError):
            seals.seal_of(path).touch()  # eviction goes by the time of last use
        return CacheEntry(path, seal.info)

    def _open_needed(self, name: str) -> bool:
        """Lease and check an entry that another one needs, only once while it stays leased."""
        epoch = self._needed_in.get(name)
        if epoch is not None and self.leases.hold_again([name], epoch):
            return True
        self.leases.hold(name)
        if self._open(self.root / name) is None:
            return False
        self._needed_in[name] = self.leases.epoch
        return True

    def _list(self, path: Path) -> manifest.Manifest:
        try:
            return seals.list_files(path)
        except OSError as error:
            raise unwritable(error) from error

    def _seal(self, path: Path, info: dict[str, Any], files: manifest.Manifest) -> CacheEntry:
        try:
            seal = seals.write_seal(path, info, files)
        except OSError as error:
            raise unwritable(error) from error
        self._vital[path] = seal.vital
        return CacheEntry(path, seal.info)

    def _discard(self, path: Path) -> None:
        self._progress.note(f"the cache entry {path.parent.name}/{path.name} is damaged; remaking")
        self._vital.pop(path, None)
        seals.remove_entry(path)
