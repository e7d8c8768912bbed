"""Making the bytecode of one source the same in every release that has it."""

import os
import struct

_HEADER = struct.Struct("<4xIII")
# marshal's kinds of ASCII string, plain and interned, with the same for under 256 characters.
_SHORT_KINDS = {0xE1: b"\xfa", 0xC1: b"\xda"}
_BUILD_FOLDER = b"/home/conda/feedstock_root/"


def source_of(bytecode: str) -> str:
    folder, _, name = bytecode.rpartition("/__pycache__/")
    return f"{folder}/{name.partition('.')[0]}.py"


def time_in(content: bytes | bytearray, source: os.stat_result | None) -> int | None:
    """Return the source time stored in the bytecode, or None if it does not match `source`.

    Packaging moves some sources' times by a second. Python would then compile them on every
    start, since cells cannot write to the cache.
    """
    if source is None or len(content) < _HEADER.size:
        return None
    by_hash, modified, size = _HEADER.unpack_from(content)
    fits = not by_hash and size == source.st_size and abs(source.st_mtime - modified) <= 2
    return int(modified) if fits else None


def set_time(content: bytearray, modified: int) -> None:
    """Set the time that the bytecode names for its source."""
    struct.pack_into("<I", content, 8, modified & 0xFFFFFFFF)


def normalise(content: bytearray, source: str, modified: int) -> None:
    """Give bytecode a fixed source time, and the relative path `source` for its build path.

    Python fills in the real path on import.
    """
    set_time(content, modified)
    if (start := content.find(_BUILD_FOLDER, _HEADER.size + 5)) < 0:
        return
    kind, length = struct.unpack_from("<BI", content, start - 5)
    name = os.fsencode(source)
    if kind in _SHORT_KINDS and len(name) < 256 and content.endswith(name, start, start + length):
        content[start - 5 : start + length] = _SHORT_KINDS[kind] + bytes([len(name)]) + name
