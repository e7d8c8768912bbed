"""What an entry's files looked like when it was made, to notice damage later."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from isal.isal_zlib import crc32

# Size, and modification time in nanoseconds.
Stamp = tuple[int, int]
# By relative path.
Manifest = dict[str, Stamp]

_SMALL_ENTRY = 64
_PIECE = 1 << 18


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_size, status.st_mtime_ns


def _same(found: Stamp | None, listed: Stamp) -> bool:
    """Compare two stamps, allowing for a CI cache that cut the time to whole seconds."""
    return found == listed or found == (listed[0], listed[1] - listed[1] % 10**9)


def _files(folder: str, prefix: str = "") -> Iterator[tuple[str, Stamp]]:
    with os.scandir(folder) as items:
        for item in items:
            if item.is_dir(follow_symlinks=False):
                yield from _files(item.path, f"{prefix}{item.name}/")
            elif item.is_symlink():
                yield prefix + item.name, (0, 0)
            else:
                # Python writes bytecode under a passing name.
                with suppress(FileNotFoundError):
                    yield prefix + item.name, _stamp(item.stat())


def survey(root: Path) -> Manifest:
    """Return the size and time of every file below `root`."""
    # Names that are not UTF-8 cannot be stored as JSON, and are no interpreter's.
    return {name: stamp for name, stamp in _files(str(root)) if name.isprintable()}


def checksums(root: Path, manifest: Manifest) -> dict[str, int]:
    sums = {}
    for name, (size, _) in manifest.items():
        if size:
            with suppress(FileNotFoundError), open(f"{root}/{name}", "rb", 0) as file:
                total = 0
                while piece := file.read(min(size, _PIECE)):
                    total = crc32(piece, total)
                sums[name] = total
    return sums


def same_contents(root: Path, manifest: Manifest, sums: dict[str, int]) -> bool:
    """Tell whether the files with an unchanged size and time still have their checksums."""
    alike = {}
    for name, stamp in survey(root).items():
        if name in sums and _same(stamp, manifest[name]):
            alike[name] = stamp
    return checksums(root, alike).items() <= sums.items()


def vital_part(root: Path, manifest: Manifest) -> Manifest:
    """Return the few paths of an entry that are checked on every use.

    A cut in native code can pass for a segfault, and a file dropped where Python looks at
    start-up can turn any outcome into any other. Other damage shows as an exception.
    """
    if len(manifest) <= _SMALL_ENTRY:
        return {name: stamp for name, stamp in manifest.items() if stamp != (0, 0)}
    vital = {
        name: stamp
        for name, stamp in manifest.items()
        if stamp != (0, 0) and (".so" in name or "bin/" in name or name.endswith(".cfg"))
    }
    for pattern in ("lib/python3*", "lib/python3*/site-packages", "usr/lib/python3*"):
        for folder in root.glob(pattern):
            vital[str(folder.relative_to(root))] = _stamp(folder.stat())
    return vital


def unchanged(root: Path, stamps: Manifest) -> bool:
    """Tell whether the listed paths still have their sizes and times."""
    try:
        return all(
            _same(_stamp(os.stat(f"{root}/{name}")), stamp) for name, stamp in stamps.items()
        )
    except OSError:
        return False


def intact(root: Path, manifest: Manifest) -> bool:
    """Tell whether no file was changed, removed or added, except bytecode that Python wrote."""
    try:
        found = survey(root)
    except OSError:
        return False
    for name, stamp in manifest.items() - found.items():
        if _same(found.get(name), stamp):
            continue
        is_removed_or_newer = name not in found or found[name][1] > stamp[1]
        if not ("__pycache__/" in name and is_removed_or_newer):
            return False
    return all("__pycache__/" in name for name in found.keys() - manifest.keys())
