"""Keeping the cache within CRASHMATRIX_CACHE_MAX, and within its disk.

Measuring it takes seconds. So runs add what they make to a tally, generously, and the cache is
measured only when the tally passes the cap.
"""

import shutil
import threading
from collections import Counter
from contextlib import suppress

from crashmatrix.config.settings import Settings
from crashmatrix.model.errors import HarnessError
from crashmatrix.model.progress import Progress
from crashmatrix.model.sizes import in_units
from crashmatrix.store import inventory
from crashmatrix.store.files import write_atomically
from crashmatrix.store.leases import Leases

# Eviction goes below the cap, so that the next entry does not set it off again.
_FILLED_TO = 0.9
_WORTH_TELLING = 200_000_000
# What is being unpacked and what is in use, where the cap leaves no room for it.
_WORKING_ROOM = 500_000_000


class Budget:
    def __init__(self, settings: Settings, leases: Leases, progress: Progress) -> None:
        self._settings, self._leases, self._progress = settings, leases, progress
        self._tally = settings.cache_dir / "store/.tally"
        self._trimming = threading.Lock()
        # The size after the last trim. It exceeds the cap if the entries were all in use.
        self._left = 0
        self._told = False

    def expect(self, what: str, download: int, disk: int) -> None:
        """Announce a large download, and refuse one that the disk cannot hold."""
        folder, cap = self._settings.cache_dir, self._settings.cache_max
        free = shutil.disk_usage(folder).free
        if free < disk:
            # Once the cache is at its cap, it makes its own room.
            with self._trimming:
                growth = min(disk, max(cap - self._trim(), 0) + _WORKING_ROOM)
            if (free := shutil.disk_usage(folder).free) < growth:
                raise HarnessError(
                    f"{what} would take about {in_units(disk)}, and the cache's disk has "
                    f"{in_units(free)} free; make room, move it with CRASHMATRIX_CACHE_DIR, or "
                    f"lower CRASHMATRIX_CACHE_MAX from {in_units(cap)}"
                )
        if download >= _WORTH_TELLING:
            self._progress.note(
                f"fetching {what}: {in_units(download)} to download, about {in_units(disk)} on disk"
            )

    def add(self, size: int) -> None:
        """Count newly written bytes, and evict entries if the cache may now be over its cap."""
        with self._trimming, suppress(OSError):
            if self._tally.exists():
                with self._tally.open("a") as tally:
                    tally.write(f"{size}\n")
            # Where all was in use, only a good deal more is worth another look.
            if self._is_over(max(self._settings.cache_max, round(self._left / _FILLED_TO))):
                self._left = self._trim()

    def settle(self) -> None:
        """Bring the cache under its cap at the end of a run, when the run's entries are free."""
        with self._trimming, suppress(OSError, HarnessError):
            if self._is_over(self._settings.cache_max):
                self._trim()

    def forget(self) -> None:
        """Drop the running total, so that the cache is measured again."""
        self._tally.unlink(missing_ok=True)

    def _is_over(self, limit: int) -> bool:
        if self._settings.offline:
            return False
        try:
            return sum(map(int, self._tally.read_bytes().split())) > limit
        except (OSError, ValueError):
            return True

    def _trim(self) -> int:
        """Measure the cache, bring it under its cap, and return its size."""
        folder, cap = self._settings.cache_dir, self._settings.cache_max
        items = [*inventory.entries(folder), *inventory.downloads(folder)]
        usages = {item: item.usage() for item in sorted(items, key=lambda item: item.last_used)}
        owners: Counter[int] = Counter()
        needed: Counter[str] = Counter()
        sizes: inventory.Usage = {}
        for item, usage in usages.items():
            owners.update(usage.keys())
            needed.update(item.needs)
            sizes.update(usage)
        size = sum(sizes.values())
        # Offline, what is removed cannot be fetched again.
        if size > cap and not self._settings.offline:
            for item, usage in usages.items():
                if size > cap * _FILLED_TO and not needed[item.lease] and self._evict(item):
                    owners.subtract(usage.keys())
                    needed.subtract(item.needs)
                    size -= sum(file_size for file, file_size in usage.items() if not owners[file])
            inventory.sweep_shared_files(folder)
        with suppress(OSError):
            write_atomically(self._tally, b"%d\n" % size)
        return size

    def _evict(self, item: inventory.CacheItem) -> bool:
        removed = item.remove_if_unused(self._leases)
        if removed and not self._told:
            self._told = True
            self._progress.note(
                f"the cache is at its cap of {in_units(self._settings.cache_max)} "
                "(CRASHMATRIX_CACHE_MAX), so what was used longest ago is removed"
            )
        return removed
