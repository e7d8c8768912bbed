"""The shared objects of a traced process in load order, from the dynamic loader's own list.

glibc's loader and musl's both publish that list for debuggers, in the program's DT_DEBUG entry.
An emulated program's memory is the emulator's own, so its list is found in the same way.
"""

import os
import re
import struct
from contextlib import suppress
from typing import NamedTuple

_MAPPING = re.compile(rb"(?m)^(\w+)-(\w+) \S+ (\w+) \S+ \d+ +(/.*?)(?: \(deleted\))?$")
# The magic number, the type, the machine, and the offset and number of program headers.
_HEADER = struct.Struct("<5s11xHH12xQ16xH")
# A program header's type, address and size.
_SEGMENT = struct.Struct("<I12xQ16xQ8x")
# In a `struct link_map`: the address of the object's dynamic section, and the next entry.
_ENTRY = struct.Struct("<16xQQ")
_ELF_64, _SHARED_OBJECT, _ARM64 = b"\x7fELF\2", 3, 183
_LOAD, _DYNAMIC, _DT_DEBUG = 1, 2, 21
_MAX_LIBRARIES, _MAX_DYNAMIC_BYTES = 4096, 1 << 16
_UNREADABLE = (OSError, OverflowError, ValueError, struct.error)


class _Mapping(NamedTuple):
    addresses: range
    offset: int
    path: str


class _Binary(NamedTuple):
    path: str
    start: int
    kind: int
    machine: int
    headers_offset: int
    header_count: int


def libraries_of(tid: int, *, emulated: bool = False) -> list[str]:
    """Return the libraries' real paths. If the list is damaged, they are in order of address."""
    with suppress(OSError), open(f"/proc/{tid}/mem", "rb", 0) as file:
        memory, mappings = file.fileno(), _mappings(tid)
        binaries = _binaries(memory, mappings)
        if emulated:
            # An emulated job may start the machine's own programs too.
            binaries = [binary for binary in binaries if binary.machine == _ARM64] or binaries
        program = os.readlink(f"/proc/{tid}/exe")
        for binary in binaries:
            with suppress(*_UNREADABLE):
                if debug := _debug_record(memory, binary):
                    program = binary.path
                    return [path for path in _listed(memory, debug, mappings) if path != program]
        paths = [binary.path for binary in binaries if binary.kind == _SHARED_OBJECT]
        return [path for path in dict.fromkeys(paths) if path != program]
    return []


def _mappings(tid: int) -> list[_Mapping]:
    with open(f"/proc/{tid}/maps", "rb") as maps:
        rows = _MAPPING.findall(maps.read())
    mappings = []
    for start, end, offset, path in rows:
        # Reading a device's memory may act on the device.
        if not path.startswith(b"/dev/") or path.startswith(b"/dev/shm/"):
            addresses = range(int(start, 16), int(end, 16))
            mappings.append(_Mapping(addresses, int(offset, 16), path.decode(errors="replace")))
    return mappings


def _binaries(memory: int, mappings: list[_Mapping]) -> list[_Binary]:
    binaries = []
    for mapping in mappings:
        if mapping.offset == 0:
            start = mapping.addresses.start
            with suppress(*_UNREADABLE):
                magic, *fields = _HEADER.unpack(os.pread(memory, _HEADER.size, start))
                if magic == _ELF_64:
                    binaries.append(_Binary(mapping.path, start, *fields))
    return binaries


def _debug_record(memory: int, binary: _Binary) -> int:
    """Return the address of the loader's `r_debug`, or 0 unless the binary is the program."""
    size, address = binary.header_count * _SEGMENT.size, binary.start + binary.headers_offset
    segments = list(_SEGMENT.iter_unpack(os.pread(memory, size, address)))
    lowest = min(address for kind, address, _ in segments if kind == _LOAD)
    bias = binary.start - (lowest & ~0xFFF)
    for kind, address, size in segments:
        if kind == _DYNAMIC:
            entries = os.pread(memory, min(size, _MAX_DYNAMIC_BYTES), bias + address)
            return int(dict(struct.iter_unpack("<QQ", entries)).get(_DT_DEBUG, 0))
    return 0


def _listed(memory: int, debug: int, mappings: list[_Mapping]) -> list[str]:
    """Name each entry after its mapping, since the loader's name may be relative, or a link."""
    (entry,) = struct.unpack("<8xQ", os.pread(memory, 16, debug))
    paths: list[str] = []
    for _ in range(_MAX_LIBRARIES):
        dynamic, entry = _ENTRY.unpack(os.pread(memory, _ENTRY.size, entry))
        paths += [mapping.path for mapping in mappings if dynamic in mapping.addresses]
        if not entry:
            return list(dict.fromkeys(paths))
    raise ValueError("the loader's list has no end")
