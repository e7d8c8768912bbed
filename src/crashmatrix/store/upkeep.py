"""Measuring, checking and emptying the cache, beside any runs that are using it."""

import time
from collections import Counter

import msgspec

from crashmatrix.store import inventory, seals
from crashmatrix.store.entries import Store


class PruneResult(msgspec.Struct, frozen=True, kw_only=True):
    removed: int
    in_use: int


class VerifyResult(msgspec.Struct, frozen=True, kw_only=True):
    checked: int
    # Each as `KIND/NAME`.
    damaged: list[str]


def sizes(store: Store) -> dict[str, int]:
    """Return the bytes on disk for each kind of entry, counting a shared file only once."""
    folder = store.cache_dir
    entries = sorted(inventory.entries(folder), key=lambda item: item.kind)
    seen: set[int] = set()
    totals: Counter[str] = Counter()
    for item in (*entries, *inventory.downloads(folder), *inventory.records(folder)):
        usage = item.usage()
        totals[item.kind] += sum(size for file, size in usage.items() if file not in seen)
        seen.update(usage)
    return dict(totals)


def prune(store: Store, unused_days: float) -> PruneResult:
    """Remove build trees, half-made entries, those unused for so long, and their downloads."""
    removed = in_use = 0
    before = time.time() - unused_days * 86400
    for item in inventory.entries(store.cache_dir):
        with store.leases.alone(item.lease) as unused:
            if not unused:
                in_use += 1
            is_spare = item.kind == "build-trees" or item.last_used <= before or not unused_days
            if unused and is_spare:
                item.remove()
                removed += 1
    if removed or not unused_days:
        _remove_leftovers(store)
    return PruneResult(removed=removed, in_use=in_use)


def clear(store: Store) -> PruneResult:
    pruned = prune(store, unused_days=0)
    if not pruned.in_use:
        for item in inventory.records(store.cache_dir):
            item.remove()
        store.budget.forget()
    return pruned


def verify(store: Store) -> VerifyResult:
    """Read every entry, and remove those that are not as they were made."""
    checked, damaged = 0, []
    for item in inventory.entries(store.cache_dir):
        path = store.root / item.lease
        store.leases.hold(item.lease)
        if not seals.is_sealed(path):
            continue
        with store.exclusively(f"{item.kind}-{path.name}"):
            checked += 1
            if not (seals.read_seal(path) and seals.has_its_contents(path)):
                # A run that is using it notices, and runs its cell again.
                item.remove()
                damaged.append(item.lease)
    if damaged:
        # Entries are linked or copied from downloads and shared files.
        _remove_leftovers(store)
    return VerifyResult(checked=checked, damaged=damaged)


def _remove_leftovers(store: Store) -> None:
    for item in inventory.downloads(store.cache_dir):
        item.remove_if_unused(store.leases)
    inventory.sweep_shared_files(store.cache_dir)
