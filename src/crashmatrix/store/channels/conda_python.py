"""A conda-forge Python without an install: the unpacked package is its own prefix.

Each library that it depends on is unpacked once for all interpreters, and linked into them.
"""

import os
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from crashmatrix.store import files
from crashmatrix.store.channels.conda_downloads import Archive
from crashmatrix.store.entries import CacheEntry, Store
from crashmatrix.store.lean.placeholders import Placeholders
from crashmatrix.store.lean.shared_files import slim
from crashmatrix.store.threads import in_threads, together

Unpack = Callable[[Archive, Path], None]

_NEVER_READ = ("info", "man", "share/doc", "share/info", "share/man")
# As large as the interpreter, which has the same code built in. Few cells want it.
_LIBPYTHON = ("lib/libpython*", "lib/python3*/config-*/libpython*")
_SMALLEST_WHOLE_INTERPRETER = 1 << 20
# OpenSSL looks for the certificates in its own prefix.
_KEPT_TOGETHER = ("openssl", "ca-certificates")
_DOWNLOADS_AT_ONCE = 4


def make(store: Store, unpack: Unpack, archives: Sequence[Archive], prefix: Path) -> list[str]:
    """Fill `prefix`, and return the names of the entries that it now needs."""
    own = [archive for archive in archives if archive.package.name == "python"]
    others = [
        archive for archive in archives if archive.package.name not in ("python", "libpython")
    ]
    groups = [[archive] for archive in others if archive.package.name not in _KEPT_TOGETHER]
    kept_together = [archive for archive in others if archive.package.name in _KEPT_TOGETHER]
    if kept_together:
        groups.append(kept_together)

    def fill_own() -> None:
        placeholders = _unpack_all(unpack, own, prefix)
        if (prefix / "bin/python3").stat().st_size >= _SMALLEST_WHOLE_INTERPRETER:
            for pattern in _LIBPYTHON:
                for path in prefix.glob(pattern):
                    path.unlink()
        else:
            apart = [archive for archive in archives if archive.package.name == "libpython"]
            _unpack_all(unpack, apart, prefix, placeholders)
        slim(store.cache_dir, prefix, placeholders.fill)

    # The prefix is filled by this thread, so that nothing writes to it after a failure.
    _, libraries = together(
        fill_own,
        lambda: list(in_threads(partial(_library, store, unpack), groups, _DOWNLOADS_AT_ONCE)),
    )
    libraries.sort(key=lambda library: library.path)
    for library in libraries:
        _link(str(library.path), str(prefix), depth=0)
    return [library.name for library in libraries]


def _library(store: Store, unpack: Unpack, archives: list[Archive]) -> CacheEntry:
    def fill(folder: Path) -> None:
        slim(store.cache_dir, folder, _unpack_all(unpack, archives, folder).fill)

    return store.get(
        "libraries",
        sorted((archive.package.spec, archive.platform, archive.sha256) for archive in archives),
        fill,
    )


def _unpack_all(
    unpack: Unpack, archives: list[Archive], folder: Path, placeholders: Placeholders | None = None
) -> Placeholders:
    placeholders = placeholders or Placeholders(folder)
    for archive in archives:
        unpack(archive, folder)
        placeholders.read(folder)
        for name in _NEVER_READ:
            files.remove(folder / name)
    return placeholders


def _link(source: str, target: str, depth: int) -> None:
    """Link a library's files into a prefix.

    Programs and libraries find each other by relative paths, so they get hard links. A folder of
    data, such as thousands of terminal descriptions, gets one symbolic link.
    """
    for item in os.scandir(source):
        place = f"{target}/{item.name}"
        if item.is_dir(follow_symlinks=False):
            if depth and not os.path.lexists(place):
                os.symlink(item.path, place)
                continue
            if os.path.islink(place):
                # A second library has files for this folder.
                first = os.path.realpath(place)
                os.unlink(place)
                os.mkdir(place)
                _link(first, place, depth + 1)
            os.makedirs(place, exist_ok=True)
            _link(item.path, place, depth + 1)
        elif not os.path.lexists(place):
            try:
                os.link(item.path, place, follow_symlinks=False)
            except OSError:
                shutil.copy2(item.path, place, follow_symlinks=False)
