"""List what the cache holds, in the pieces that can be removed one by one.

The cache's folder may be one of the user's, with a `downloads/` or a `logs/` of their own. So
nothing counts as part of the cache unless it has a name that crashmatrix or its tools would give.
"""

import os
import re
import stat
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

import msgspec

from crashmatrix.store import files, seals
from crashmatrix.store.leases import Leases

EntryKind = Literal[
    "build-trees",
    "builds",
    "facts",
    "interpreters",
    "libraries",
    "packages",
    "places",
    "projects",
    "published",
    "scratch",
    "sources",
    "tools",
]
# One link to each distinct file that entries share. See `lean/shared_files.py`.
SHARED_FILES = "store/files"

_DIGEST = "[0-9a-f]{16}"
_BESIDE = "|".join(map(re.escape, seals.SUFFIXES))
_TOOL_FILES = r"CACHEDIR\.TAG|\.gitignore|\.lock|\.tmp\w{6}"
_OWN_NAMES = {
    **{f"store/{kind}": rf"{_DIGEST}({_BESIDE})?" for kind in get_args(EntryKind)},
    SHARED_FILES: r"[0-9a-f]{8}-\d+-[0-7]+",
    "downloads/apt": _DIGEST,
    "downloads/bytecode": _DIGEST,
    "downloads/ccache": rf"{_TOOL_FILES}|[0-9a-f]|tmp|lock",
    "downloads/conda": r".+-.+-.+\.lock|\.cache\.lock",
    "downloads/conda-index": r"[0-9a-f]{8}\.(json|info\.json|lock|shards-cache-v\d+)|shards-v\d+",
    "downloads/uv": rf"{_TOOL_FILES}|(archive|binaries|builds|environments|files|flat-index|git"
    r"|interpreter|osv|python|sdists|simple|wheels)-v\d+",
    "listings": rf"{_DIGEST}\.json",
    "logs": rf"build-{_DIGEST}\.log",
}
# Entries without a seal that are not half made.
_NEVER_SEALED = ("build-trees", "places")

# Bytes on disk, by the file's number on it, so that hard links count once.
Usage = dict[int, int]


class CacheItem(msgspec.Struct, kw_only=True, eq=False):
    """A part of the cache that is evicted as a whole."""

    kind: str
    # The name of the lease that its users hold.
    lease: str
    paths: list[Path]
    # 0 for an entry that is not sealed, such as what a killed run left.
    last_used: float
    needs: list[str] = []

    def usage(self) -> Usage:
        return _usage(self.paths)

    def remove(self) -> None:
        # A seal or a lock vouches for the folder, and goes first.
        for path in sorted(self.paths, key=lambda path: path.suffix not in (".seal", ".lock")):
            files.remove(path)

    def remove_if_unused(self, leases: Leases) -> bool:
        with leases.alone(self.lease) as unused:
            if unused:
                self.remove()
            return unused


def entries(cache_dir: Path) -> list[CacheItem]:
    """Return the entries, least recently used first, and each before the entries that it needs."""
    items = []
    for kind in get_args(EntryKind):
        for stem, paths in _by_stem(own(cache_dir, f"store/{kind}")).items():
            items.append(_entry(kind, stem, paths))
    by_name = {item.lease: item for item in items}
    for item in items:
        for needed in filter(None, map(by_name.get, item.needs)):
            needed.last_used = max(needed.last_used, item.last_used + 0.001)
    return sorted(items, key=lambda item: item.last_used)


def downloads(cache_dir: Path) -> Iterator[CacheItem]:
    """Yield the package managers' downloads."""

    def item(lease: str, paths: list[Path], stamp: Path) -> CacheItem:
        return CacheItem(kind="downloads", lease=lease, paths=paths, last_used=_time_of(stamp))

    # These can only go as a whole. They count by their oldest part, or they would grow for ever.
    for tool in ("bytecode", "ccache", "conda-index", "uv"):
        if paths := own(cache_dir, folder := f"downloads/{tool}"):
            yield item(folder, paths, min(paths, key=_time_of))
    for path in own(cache_dir, "downloads/apt"):
        yield item(f"downloads/apt/{path.name}", [path], path)
    # A package may have any name, and is known by the lock beside it.
    for lock in own(cache_dir, "downloads/conda"):
        package = lock.with_suffix("")
        unpacked = [package] if package.is_dir() and not package.is_symlink() else []
        yield item(f"downloads/conda/{package.name}", [lock, *unpacked], lock)


def records(cache_dir: Path) -> Iterator[CacheItem]:
    """Yield the version lists and the logs, which are small and read without a lease."""
    for kind in ("listings", "logs"):
        if paths := own(cache_dir, kind):
            yield CacheItem(kind=kind, lease=kind, paths=paths, last_used=0)


def sweep_shared_files(cache_dir: Path) -> None:
    """Remove shared files that no entry links to. A run about to link to one keeps its own copy."""
    for path in own(cache_dir, SHARED_FILES):
        with suppress(OSError):
            if path.stat().st_nlink == 1:
                path.unlink()


def unshared_size(entry: Path) -> int:
    """Return the bytes on disk of an entry, without the files that other entries have too."""
    statuses = list(_statuses([entry, *map(entry.with_suffix, seals.SUFFIXES)]))
    links = Counter(status.st_ino for status in statuses)
    usage: Usage = {}
    for status in statuses:
        # One more link is the file's name in SHARED_FILES.
        if stat.S_ISDIR(status.st_mode) or status.st_nlink <= links[status.st_ino] + 1:
            usage[status.st_ino] = status.st_blocks * 512
    return sum(usage.values())


def own(cache_dir: Path, folder: str) -> list[Path]:
    """List the paths that crashmatrix or its tools made in one of the folders of `_OWN_NAMES`."""
    pattern = re.compile(_OWN_NAMES[folder])
    with suppress(OSError), os.scandir(cache_dir / folder) as found:
        return [
            Path(child.path)
            for child in found
            if pattern.fullmatch(child.name) and not child.is_symlink()
        ]
    return []


def _by_stem(paths: list[Path]) -> dict[Path, list[Path]]:
    groups = defaultdict(list)
    for path in paths:
        groups[path.with_suffix("")].append(path)
    return groups


def _entry(kind: str, path: Path, paths: list[Path]) -> CacheItem:
    seal = seals.read_seal(path)
    if kind in _NEVER_SEALED:
        last_used = _time_of(path)
    else:
        last_used = _time_of(seals.seal_of(path)) if seals.is_sealed(path) else 0
    return CacheItem(
        kind=kind,
        lease=f"{kind}/{path.name}",
        paths=paths,
        last_used=last_used,
        needs=seal.needs if seal else [],
    )


def _time_of(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0


def _usage(paths: Iterable[Path]) -> Usage:
    return {status.st_ino: status.st_blocks * 512 for status in _statuses(paths)}


def _statuses(paths: Iterable[Path]) -> Iterator[os.stat_result]:
    """Yield the `lstat` of each path and of everything below it."""
    waiting = list(map(str, paths))
    while waiting:
        # Other runs add and remove files meanwhile.
        with suppress(OSError):
            yield (status := os.lstat(path := waiting.pop()))
            if stat.S_ISDIR(status.st_mode):
                waiting += (f"{path}/{name}" for name in os.listdir(path))
