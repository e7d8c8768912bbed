"""Compressing a program's debug information where it stands.

libdw, gdb, valgrind and the sanitizers all read sections that are compressed with zlib. No other
byte moves, so the program is loaded exactly as it was, and the room that is freed becomes a hole.
"""

import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from isal import isal_zlib

# 64-bit and little-endian, as both architectures are.
_MAGIC = b"\x7fELF\x02\x01"
_PROGRAM, _LIBRARY = 2, 3
_HEADER = struct.Struct("<16xH22xQ12xHH")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_COMPRESSED_SECTION = struct.Struct("<I4xQQ")
_PLAIN_DATA, _LOADED, _COMPRESSED, _ZLIB = 1, 0x2, 0x800, 1
_BLOCK = 4096


class _ElfSection(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


def compress(content: bytearray) -> range:
    """Compress the debug sections of `content` in place, and return the range that is now zeros."""
    try:
        run = list(_debug_sections(content))
    except (struct.error, IndexError):
        return range(0)
    if not run:
        return range(0)
    start, end = run[0][1].offset, run[-1][1].offset + run[-1][1].size
    packed, headers = bytearray(), {}
    with memoryview(content) as view:
        for place, section in run:
            packed += bytes(-(start + len(packed)) % 8)
            data = _COMPRESSED_SECTION.pack(_ZLIB, section.size, section.alignment)
            data += isal_zlib.compress(view[section.offset : section.offset + section.size], 2)
            headers[place] = section._replace(
                flags=section.flags | _COMPRESSED,
                offset=start + len(packed),
                size=len(data),
                alignment=8,
            )
            packed += data
    if start + len(packed) + _BLOCK > end:
        return range(0)
    content[start:end] = packed.ljust(end - start, b"\0")
    for place, section in headers.items():
        _SECTION.pack_into(content, place, *section)
    return range(start + len(packed), end)


def write_with_hole(path: str, content: bytearray | memoryview, hole: range, mode: int) -> None:
    """Write a sparse file, skipping the bytes in `hole`."""
    with open(path, "xb") as file, memoryview(content) as view:
        os.fchmod(file.fileno(), mode)
        file.write(view[: hole.start])
        file.seek(hole.stop)
        file.write(view[hole.stop :])
        file.truncate(len(content))


def _debug_sections(content: bytearray) -> Iterator[tuple[int, _ElfSection]]:
    """Yield the first contiguous run of debug sections, each with the offset of its header."""
    if not content.startswith(_MAGIC):
        return
    kind, table, count, names = _HEADER.unpack_from(content)
    if kind not in (_PROGRAM, _LIBRARY):
        return
    places = [table + number * _SECTION.size for number in range(count)]
    sections = [_ElfSection(*_SECTION.unpack_from(content, place)) for place in places]
    end = None
    for place, section in sorted(
        zip(places, sections, strict=True), key=lambda pair: pair[1].offset
    ):
        is_debug = content.startswith(b".debug_", sections[names].offset + section.name)
        is_plain = section.kind == _PLAIN_DATA and not section.flags & (_LOADED | _COMPRESSED)
        follows = end is None or 0 <= section.offset - end < max(section.alignment, 1)
        if is_debug and is_plain and follows and 0 < section.size <= len(content) - section.offset:
            yield place, section
            end = section.offset + section.size
        elif end is not None:
            return
