"""Finding a function or a variable in a running program, without libdw's walk over all names."""

import os
import re
import struct
from contextlib import suppress

_HEADER = struct.Struct("<16xH22xQ12xH")
_SECTION = struct.Struct("<4xI16xQQI20x")
_SYMBOL = struct.Struct("<IBxHQ8x")
_FIXED_ADDRESS, _ALL_SYMBOLS, _EXPORTED_SYMBOLS, _VARIABLE, _FUNCTION = 2, 2, 11, 1, 2


def address_in(tid: int, files: bytes, names: tuple[bytes, ...]) -> int | None:
    """Return the address of one of `names`, in the first mapped file that matches `files`."""
    with open(f"/proc/{tid}/maps", "rb") as maps:
        starts = re.findall(rb"(?m)^(\w+)-\w+ \S+ 00000000 \S+ \d+ +(/.*)$", maps.read())
    for start, path in starts:
        if re.match(files, os.path.basename(path)):
            with suppress(OSError, struct.error, IndexError), open(path, "rb") as file:
                if found := _address(file.fileno(), int(start, 16), names):
                    return found
    return None


def _address(file: int, start: int, names: tuple[bytes, ...]) -> int | None:
    kind, offset, count = _HEADER.unpack(os.pread(file, _HEADER.size, 0))
    sections = list(_SECTION.iter_unpack(os.pread(file, count * _SECTION.size, offset)))
    for wanted in (_EXPORTED_SYMBOLS, _ALL_SYMBOLS):
        for section_type, offset, size, link in sections:
            if section_type != wanted:
                continue
            strings = os.pread(file, sections[link][2], sections[link][1])
            table = os.pread(file, size, offset)
            for name in names:
                if value := _value(table, strings, name):
                    return value + (0 if kind == _FIXED_ADDRESS else start)
    return None


def _value(table: bytes, strings: bytes, name: bytes) -> int | None:
    # A name may be stored as the end of a longer one.
    for text in re.finditer(name + b"\0", strings):
        key, place = struct.pack("<I", text.start()), -1
        while (place := table.find(key, place + 1)) >= 0:
            if place % _SYMBOL.size == 0:
                _, info, section, value = _SYMBOL.unpack_from(table, place)
                if section and info & 0xF in (_VARIABLE, _FUNCTION):
                    return int(value)
    return None
