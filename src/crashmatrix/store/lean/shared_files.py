"""Each distinct file once: a prefix's files become hard links to those of other prefixes."""

import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from isal.isal_zlib import crc32

from crashmatrix.store.inventory import SHARED_FILES
from crashmatrix.store.lean import bytecode, debug_sections

# Links have one time between them. Bytecode names its source's, and then it can be shared too.
_TIME = 1_577_836_800
# Files are held in memory. No interpreter has one of a third of this size.
_LARGEST = 200 << 20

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
    """`change` may edit each file first, and returns the part that is to be a hole."""
    shared = cache_dir / SHARED_FILES
    shared.mkdir(parents=True, exist_ok=True)
    files = {path: status for path, status in _files(str(prefix)) if status.st_size <= _LARGEST}
    for path, status in files.items():
        content, mode = bytearray(status.st_size), stat.S_IMODE(status.st_mode)
        with open(path, "rb") as file:
            file.readinto(content)
        before = crc32(content), len(content)
        hole = change(name := path.removeprefix(f"{prefix}/"), content)
        if path.endswith(".pyc") and bytecode.time_in(content, files.get(bytecode.source_of(path))):
            bytecode.normalise(content, bytecode.source_of(name), _TIME)
        checksum = crc32(content)
        twin = f"{shared}/{checksum:08x}-{len(content)}-{mode:o}"
        has_twin = _is_twin(twin, content)
        if has_twin or (checksum, len(content)) != before:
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


def _is_twin(twin: str, content: bytearray) -> bool:
    """It is compared, since its name is a weak checksum and it may have been damaged."""
    try:
        with open(twin, "rb", 0) as file:
            if os.fstat(file.fileno()).st_mtime == _TIME and file.read() == content:
                return True
        os.unlink(twin)
    except OSError:
        pass
    return False


def _link(existing: str, new: str) -> bool:
    """Another run may have been first or swept it away, and some disks have no hard links."""
    try:
        os.link(existing, new)
    except OSError:
        return False
    return True
