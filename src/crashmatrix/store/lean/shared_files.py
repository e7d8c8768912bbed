"""Each distinct file once: a prefix's files become hard links to those of other prefixes."""

import os
import stat
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from isal.isal_zlib import crc32

from crashmatrix.store.inventory import SHARED_FILES
from crashmatrix.store.lean import debug_sections

# Links have one time between them. Bytecode names its source's, and then it can be shared too.
_TIME = 1_577_836_800
_BYTECODE_HEADER = struct.Struct("<4xIII")

# Changes the content of the file with that name.
Edit = Callable[[str, bytearray], None]


def slim(cache_dir: Path, prefix: Path, edit: Edit = lambda name, content: None) -> None:
    """Compress and share all the files of a new prefix."""
    shared = cache_dir / SHARED_FILES
    shared.mkdir(parents=True, exist_ok=True)
    files = dict(_files(str(prefix)))
    for path, status in files.items():
        content, mode = bytearray(status.st_size), stat.S_IMODE(status.st_mode)
        with open(path, "rb") as file:
            file.readinto(content)
        before = crc32(content), len(content)
        edit(path.removeprefix(f"{prefix}/"), content)
        if path.endswith(".pyc") and is_bytecode_of(content, files.get(source_of(path))):
            struct.pack_into("<I", content, 8, _TIME)
        hole = debug_sections.compress(content)
        checksum = crc32(content)
        twin = f"{shared}/{checksum:08x}-{len(content)}-{mode:o}"
        if _link_to(twin, path, content):
            continue
        if (checksum, len(content)) != before:
            os.unlink(path)
            debug_sections.write_with_hole(path, content, hole, mode)
        os.utime(path, (_TIME, _TIME))
        # Another run may have been first, or the disk may have no hard links.
        with suppress(OSError):
            os.link(path, twin)


def source_of(bytecode: str) -> str:
    folder, _, name = bytecode.rpartition("/__pycache__/")
    return f"{folder}/{name.partition('.')[0]}.py"


def is_bytecode_of(content: bytes | bytearray, source: os.stat_result | None) -> bool:
    """Packaging moves some sources' times by a second. Python would then compile them on every
    start, since cells cannot write to the cache."""
    if source is None or len(content) < _BYTECODE_HEADER.size:
        return False
    by_hash, modified, size = _BYTECODE_HEADER.unpack_from(content)
    return not by_hash and size == source.st_size and abs(source.st_mtime - modified) <= 2


def _files(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    with os.scandir(folder) as items:
        for item in items:
            if item.is_dir(follow_symlinks=False):
                yield from _files(item.path)
            elif item.is_file(follow_symlinks=False):
                yield item.path, item.stat()


def _link_to(twin: str, path: str, content: bytearray) -> bool:
    """The twin is compared, since its name is a weak checksum and it may have been damaged."""
    try:
        with open(twin, "rb") as file:
            if os.fstat(file.fileno()).st_mtime != _TIME or file.read() != content:
                os.unlink(twin)
                return False
        os.link(twin, draft := f"{path}.shared")
    except OSError:
        return False
    os.replace(draft, path)
    return True
