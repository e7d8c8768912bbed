"""From an address to function, file, line and module, with inlined calls spelled out."""

import ctypes
import os
from collections.abc import Iterator
from ctypes import byref, c_int, c_void_p
from functools import partial
from typing import Any

from .demangle import demangled
from .libdw import Attribute, Die, DwarfWord, Symbol
from .places import Places

_SUBPROGRAM, _INLINED, _NAMESPACE = 0x2E, 0x1D, 0x39
_SCOPES = (_SUBPROGRAM, _INLINED, _NAMESPACE, 0x0B, 0x25, 0x32)  # and plain, catch and try blocks
_CALL_FILE, _CALL_LINE, _LINKAGE_NAME = 0x58, 0x59, 0x6E
_DATA = 1

# A tag, the addresses that it covers, and its entry in the debug information.
_Scope = tuple[int, list[range], Any]


def _text(raw: bytes | None) -> str | None:
    return raw.decode(errors="replace") if raw else None


def _base_name(raw: bytes | None) -> str | None:
    return _text(raw and os.path.basename(raw))


class Symbols:
    def __init__(self, library: ctypes.CDLL, session: int, places: Places) -> None:
        self._dw = library
        self._session = session
        self._places = places
        self._scopes: dict[int, tuple[list[_Scope], Iterator[_Scope]]] = {}

    def module(self, address: int) -> int | None:
        module: int | None = self._dw.dwfl_addrmodule(self._session, address)
        if module is None:
            return None
        start, end = DwarfWord(), DwarfWord()
        self._dw.dwfl_module_info(module, None, byref(start), byref(end), None, None, None, None)
        return module if start.value <= address < end.value else None

    def elf(self, address: int) -> int | None:
        module = self.module(address)
        return module and self._dw.dwfl_module_getelf(module, byref(DwarfWord()))

    def start_of_module(self, address: int) -> int:
        module, start = self.module(address), DwarfWord()
        if module:
            self._dw.dwfl_module_info(module, None, byref(start), *[None] * 5)
        return start.value

    def has_unwind_table(self, address: int, *, in_debug_information: bool = True) -> bool:
        module, bias = self.module(address), DwarfWord()
        finders = (self._dw.dwfl_module_eh_cfi, self._dw.dwfl_module_dwarf_cfi)
        for find in finders if in_debug_information else finders[:1]:
            table = module and find(module, byref(bias))
            rule = byref(c_void_p())
            if table and self._dw.dwarf_cfi_addrframe(table, address - bias.value, rule) == 0:
                return True
        return False

    def symbol(self, address: int) -> tuple[str | None, int]:
        """Return the name and start of the function that covers the address, not a near one."""
        module, offset, symbol = self.module(address), DwarfWord(), Symbol()
        name = module and self._dw.dwfl_module_addrinfo(
            module, address, byref(offset), symbol, None, None, None
        )
        if not name or offset.value >= symbol[2] or symbol[0] >> 32 & 0xF == _DATA:
            return None, 0
        name = name.partition(b"@")[0]
        return demangled(name, self._dw._name) or _text(name), address - offset.value

    def frames_at(self, address: int) -> list[dict[str, Any]]:
        module, start = self.module(address), DwarfWord()
        if not module:
            return [{}]
        path = self._dw.dwfl_module_info(module, None, byref(start), *[None] * 5)
        look_up = partial(self._look_up, module, path, address)
        return self._places.frames_at(path, address - start.value, look_up)

    def _look_up(self, module: int, path: bytes, address: int) -> list[dict[str, Any]]:
        name = "[vdso]" if path[:5] == b"[vdso" else _base_name(path.removesuffix(b" (deleted)"))
        frames = self._from_debug_information(module, address) or [{}]
        frames[-1]["function"] = frames[-1].get("function") or self.symbol(address)[0]
        return [frame | {"module": name} for frame in frames]

    def _from_debug_information(self, module: int, address: int) -> list[dict[str, Any]]:
        bias = DwarfWord()
        unit = self._dw.dwfl_module_addrdie(module, address, byref(bias))
        if not unit:
            # clang writes no address index, so each unit has to be asked.
            unit = self._dw.dwfl_module_nextcu(module, None, byref(bias))
            while unit and self._dw.dwarf_haspc(unit, address - bias.value) != 1:
                unit = self._dw.dwfl_module_nextcu(module, unit, byref(bias))
        address -= bias.value
        if not unit or self._dw.dwarf_haspc(unit, address) != 1:
            return []
        file, line = None, c_int()
        if row := self._dw.dwarf_getsrc_die(unit, address):
            file = _base_name(self._dw.dwarf_linesrc(row, None, None))
            self._dw.dwarf_lineno(row, byref(line))
        place = {"file": file, "line": line.value or None}
        frames = []
        for function in reversed(self._functions_around(unit, address)):
            frames.append({"function": self._name_of(function), **place})
            place = self._call_site(unit, function)
        return frames or [place]

    def _name_of(self, function: Any) -> str | None:
        storage = Attribute()
        linkage = self._dw.dwarf_attr_integrate(function, _LINKAGE_NAME, storage)
        qualified = linkage and demangled(self._dw.dwarf_formstring(linkage) or b"", self._dw._name)
        return qualified or _text(self._dw.dwarf_diename(function))

    def _functions_around(self, parent: Any, address: int) -> list[Any]:
        """Return the functions at an address, outermost first. libdw's search fails on LTO."""
        for tag, ranges, child in self._scopes_in(parent):
            if tag == _NAMESPACE or any(address in span for span in ranges):
                inner = self._functions_around(child, address)
                if tag in (_SUBPROGRAM, _INLINED):
                    return [child, *inner]
                if inner:
                    return inner
        return []

    def _scopes_in(self, parent: Any) -> Iterator[_Scope]:
        """Yield a DIE's scopes, reading each only once: LTO puts all of CPython into one unit."""
        key = ctypes.cast(parent, ctypes.POINTER(c_void_p))[0]
        read, unread = self._scopes.setdefault(key, ([], self._read_scopes(parent)))
        yield from read
        for scope in unread:
            read.append(scope)
            yield scope

    def _read_scopes(self, parent: Any) -> Iterator[_Scope]:
        child, bounds = Die(), (DwarfWord(), DwarfWord(), DwarfWord())
        pointers, (_, low, high) = [byref(bound) for bound in bounds], bounds
        more = self._dw.dwarf_child(parent, child) == 0
        while more:
            if (tag := self._dw.dwarf_tag(child)) in _SCOPES:
                ranges, position = [], 0
                while (position := self._dw.dwarf_ranges(child, position, *pointers)) > 0:
                    ranges.append(range(low.value, high.value))
                if ranges or tag == _NAMESPACE:
                    yield tag, ranges, Die.from_buffer_copy(child)
            more = self._dw.dwarf_siblingof(child, child) == 0

    def _call_site(self, unit: int, function: Any) -> dict[str, Any]:
        index, files = self._number(function, _CALL_FILE), c_void_p()
        file = None
        if index is not None and self._dw.dwarf_getsrcfiles(unit, byref(files), None) == 0:
            file = _base_name(self._dw.dwarf_filesrc(files, index, None, None))
        return {"file": file, "line": self._number(function, _CALL_LINE)}

    def _number(self, die: Any, name: int) -> int | None:
        value, storage = DwarfWord(), Attribute()
        attribute = self._dw.dwarf_attr(die, name, storage)
        found = attribute and self._dw.dwarf_formudata(attribute, byref(value)) == 0
        return value.value if found else None
