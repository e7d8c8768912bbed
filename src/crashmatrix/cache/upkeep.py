"""Measuring and emptying the cache, beside any runs that are using it."""

import os
import shutil
import time
from pathlib import Path

import msgspec

from crashmatrix.cache.store import Store, remove_entry, seal_of


class Pruned(msgspec.Struct, frozen=True, kw_only=True):
    removed: int
    in_use: int


def sizes(store: Store) -> dict[str, int]:
    """Bytes on disk for each kind of entry. Hard-linked files count once."""
    seen: set[tuple[int, int]] = set()

    def measure(folder: Path) -> int:
        total = 0
        for parent, _, names in os.walk(folder):
            for name in names:
                try:
                    status = os.lstat(f"{parent}/{name}")
                except FileNotFoundError:
                    continue
                if (status.st_dev, status.st_ino) not in seen:
                    seen.add((status.st_dev, status.st_ino))
                    total += status.st_blocks * 512
        return total

    others = (store.cache_dir / name for name in ("downloads", "listings", "logs"))
    folders = [*sorted(store.root.glob("*")), *others]
    return {folder.name: measure(folder) for folder in folders if folder.is_dir()}


def prune(store: Store, unused_days: float) -> Pruned:
    """Remove half-made entries, those unused for so long, and the downloads they came from."""
    removed = in_use = 0
    for entry in sorted({path.with_suffix("") for path in store.root.glob("*/[!.]*")}):
        if not store.lease(f"{entry.parent.name}/{entry.name}", exclusive=True):
            in_use += 1
            continue
        seal = seal_of(entry)
        if not seal.exists() or time.time() - seal.stat().st_mtime >= unused_days * 86400:
            remove_entry(entry)
            removed += 1
    if (removed or not unused_days) and store.lease("downloads", exclusive=True):
        shutil.rmtree(store.cache_dir / "downloads", ignore_errors=True)
    return Pruned(removed=removed, in_use=in_use)


def clear(store: Store) -> Pruned:
    pruned = prune(store, unused_days=0)
    if not pruned.in_use:
        for name in ("listings", "logs"):
            shutil.rmtree(store.cache_dir / name, ignore_errors=True)
    return pruned
