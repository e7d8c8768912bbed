"""Store each distinct file once, by hard-linking a prefix's files to those of other prefixes."""

import mmap
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from isal.isal_zlib import crc32

from crashmatrix.store.inventory import SHARED_FILES
from crashmatrix.store.lean import bytecode, debug_sections

# Links have one time between them. Bytecode names its source's, and then it can be shared too.
_TIME = 1_577_836_800
# Files that may be edited are held in memory. No interpreter has one of a third of this size.
_LARGEST = 200 << 20
_PIECE = 1 << 18

# Changes the content of the file with that name.
Edit = Callable[[str, bytearray], None]


def slim(cache_dir: Path, prefix: Path, edit: Edit = lambda name, content: None) -> None:
    """Compress and share all the files of a new prefix."""

    def change(name: str, content: bytearray) -> range:
        edit(name, content)
        return debug_sections.compress(content)

    share(cache_dir, prefix, change)


def share(
    cache_dir: Path,
    prefix: Path,
    change: Callable[[str, bytearray], range] = lambda name, content: range(0),
) -> None:
    """Link each file to its twin in other prefixes, and to nothing else, such as a download.

    `change` may edit each file first, and returns the part that is to be a hole.
    """
    shared = cache_dir / SHARED_FILES
    shared.mkdir(parents=True, exist_ok=True)
    files = dict(_files(str(prefix)))
    for path, status in files.items():
        content, mode = _content(path, status.st_size), stat.S_IMODE(status.st_mode)
        before, hole = (crc32(content), len(content)), range(0)
        if isinstance(content, bytearray):
            hole = change(name := path.removeprefix(f"{prefix}/"), content)
            source = files.get(bytecode.source_of(path))
            if path.endswith(".pyc") and bytecode.time_in(content, source):
                bytecode.normalise(content, bytecode.source_of(name), _TIME)
        checksum = crc32(content)
        twin = f"{shared}/{checksum:08x}-{len(content)}-{mode:o}"
        has_twin = _is_twin(twin, content)
        if has_twin or status.st_nlink > 1 or (checksum, len(content)) != before:
            os.unlink(path)
            if has_twin and _link(twin, path):
                continue
            debug_sections.write_with_hole(path, content, hole, mode)
        os.utime(path, (_TIME, _TIME))
        _link(path, twin)


def _files(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    with os.scandir(folder) as items:
        for item in items:
            if item.is_dir(follow_symlinks=False):
                yield from _files(item.path)
            elif item.is_file(follow_symlinks=False):
                yield item.path, item.stat()


def _content(path: str, size: int) -> bytearray | memoryview:
    """Read a file, or map one that is too large to hold in memory."""
    with open(path, "rb") as file:
        if size > _LARGEST:
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        file.readinto(content := bytearray(size))
        return content


def _is_twin(twin: str, content: bytearray | memoryview) -> bool:
    """Compare a shared file with `content`, since its name is a weak hash. Remove a mismatch."""
    try:
        with open(twin, "rb", 0) as file:
            status = os.fstat(file.fileno())
            if (status.st_mtime, status.st_size) == (_TIME, len(content)) and all(
                file.read(_PIECE) == bytes(content[start : start + _PIECE])
                for start in range(0, len(content), _PIECE)
            ):
                return True
        os.unlink(twin)
    except OSError:
        pass
    return False


def _link(existing: str, new: str) -> bool:
    """Try to make a hard link. This fails if another run interferes, or the disk has none."""
    try:
        os.link(existing, new)
    except OSError:
        return False
    return True
