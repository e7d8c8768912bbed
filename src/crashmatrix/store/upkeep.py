"""Measuring and emptying the cache, beside any runs that are using it.

The cache's folder may be one of the user's, with a `downloads/` or a `logs/` of their own. So
nothing counts as part of the cache unless it has a name that crashmatrix or its tools would give.
"""

import os
import re
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import get_args

import msgspec

from crashmatrix.store.entries import EntryKind, Store, remove_entry, seal_of

_DIGEST = "[0-9a-f]{16}"
_TOOL_FILES = r"CACHEDIR\.TAG|\.gitignore|\.lock|\.tmp\w{6}"
_OWN_NAMES = {
    **{f"store/{kind}": rf"{_DIGEST}(\.seal|\.files)?" for kind in get_args(EntryKind)},
    "downloads/apt": _DIGEST,
    "downloads/bytecode": _DIGEST,
    "downloads/ccache": rf"{_TOOL_FILES}|[0-9a-f]|tmp|lock",
    "downloads/conda": r".+-.+-.+\.lock|\.cache\.lock",
    "downloads/conda-index": r"[0-9a-f]{8}\.(json|info\.json|lock|shards-cache-v\d+)|shards-v\d+",
    "downloads/uv": rf"{_TOOL_FILES}|(archive|binaries|builds|environments|flat-index|git"
    r"|interpreter|osv|python|sdists|simple|wheels)-v\d+",
    "listings": rf"{_DIGEST}\.json",
    "logs": rf"build-{_DIGEST}\.log",
}


class Pruned(msgspec.Struct, frozen=True, kw_only=True):
    removed: int
    in_use: int


def sizes(store: Store) -> dict[str, int]:
    """Bytes on disk for each kind of entry. Hard-linked files count once."""
    seen: set[tuple[int, int]] = set()
    totals: dict[str, int] = {}
    for folder in _OWN_NAMES:
        kind = folder.removeprefix("store/").partition("/")[0]
        for path in _own(store, folder):
            inside = (f"{parent}/{name}" for parent, _, names in os.walk(path) for name in names)
            for file in inside if path.is_dir() else [str(path)]:
                with suppress(FileNotFoundError):
                    status = os.lstat(file)
                    if (status.st_dev, status.st_ino) not in seen:
                        seen.add((status.st_dev, status.st_ino))
                        totals[kind] = totals.get(kind, 0) + status.st_blocks * 512
    return totals


def prune(store: Store, unused_days: float) -> Pruned:
    """Remove half-made entries, those unused for so long, and the downloads they came from."""
    removed = in_use = 0
    for entry in sorted({path.with_suffix("") for path in _own(store, "store")}):
        if not store.lease(f"{entry.parent.name}/{entry.name}", exclusive=True):
            in_use += 1
            continue
        seal = seal_of(entry)
        if not seal.exists() or time.time() - seal.stat().st_mtime >= unused_days * 86400:
            remove_entry(entry)
            removed += 1
    downloads = _own(store, "downloads")
    if downloads and (removed or not unused_days) and store.lease("downloads", exclusive=True):
        _remove(downloads)
    return Pruned(removed=removed, in_use=in_use)


def clear(store: Store) -> Pruned:
    pruned = prune(store, unused_days=0)
    if not pruned.in_use:
        _remove([*_own(store, "listings"), *_own(store, "logs")])
    return pruned


def _own(store: Store, part: str) -> list[Path]:
    """What crashmatrix made in one of the folders of `_OWN_NAMES`, or in all below `part`."""
    found = []
    for folder, pattern in _OWN_NAMES.items():
        if part in (folder, folder.partition("/")[0]):
            paths = (store.cache_dir / folder).glob("*")
            named = [path for path in paths if re.fullmatch(pattern, path.name)]
            if folder == "downloads/conda":
                # A package may have any name, and is known by the lock beside it.
                named += [lock.with_suffix("") for lock in named if lock.with_suffix("").is_dir()]
            found += [path for path in named if not path.is_symlink()]
    return found


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
