"""Python stacks read from a stopped process's memory, in the form that faulthandler prints.

CPython 3.13 and 3.14 do not export their dumper, so it cannot be found in a stripped build, such
as a distribution's. Those releases publish their layout instead, as `_Py_DebugOffsets`.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress

_COOKIE = b"xdebugpy"
# Which word of `_Py_DebugOffsets` each of its parts starts at, by minor version.
_PARTS = {
    13: {"thread": 19, "frame": 28, "code": 34, "bytes": 64, "text": 67},
    14: {"thread": 22, "frame": 31, "code": 39, "bytes": 74, "text": 77},
}
# Each field's part, and its word in that part.
_FIELDS = {
    "interpreters_head": ("", 5),
    "next_interpreter": ("", 8),
    "threads_head": ("", 9),
    "next_thread": ("thread", 2),
    "current_frame": ("thread", 4),
    "thread_id": ("thread", 5),
    "native_thread_id": ("thread", 6),
    "previous": ("frame", 1),
    "executable": ("frame", 2),
    "instr_ptr": ("frame", 3),
    "owner": ("frame", 5),
    "tlbc_index": ("frame", 7),
    "filename": ("code", 1),
    "name": ("code", 2),
    "linetable": ("code", 4),
    "firstlineno": ("code", 5),
    "co_code_adaptive": ("code", 9),
    "co_tlbc": ("code", 10),
    "ob_size": ("bytes", 1),
    "ob_sval": ("bytes", 2),
    "state": ("text", 1),
    "length": ("text", 2),
    "asciiobject_size": ("text", 3),
}
_HEADER = struct.Struct("<8s82Q")
_FIRST_INTERNAL_OWNER, _TAG_BITS = 3, 7
_MAX_ITEMS, _MAX_CHARACTERS, _MAX_TABLE_BYTES = 100, 500, 1 << 22
_CODECS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}
_DAMAGED = (OSError, OverflowError, ValueError, LookupError, struct.error)


def read(tid: int, runtime: int) -> str:
    """Return every thread's stack, or nothing. `runtime` is the address of `_PyRuntime`."""
    with suppress(*_DAMAGED), open(f"/proc/{tid}/mem", "rb", 0) as memory:
        return "\n".join(_InterpreterMemory(memory.fileno(), runtime).threads(tid))
    return ""


def line_at(table: bytes, first_line: int, instruction: int) -> int | None:
    """Look an instruction's index up in a code object's `co_linetable`."""
    line, end, position = first_line, 0, 0
    while position < len(table):
        # An entry's first byte, and no other, has its top bit set.
        form, end = table[position] >> 3 & 15, end + (table[position] & 7) + 1
        start = position = position + 1
        while position < len(table) and table[position] < 128:
            position += 1
        if form in (13, 14):
            line += _signed_number(table[start:position])
        elif form in (11, 12):
            line += form - 10
        if 0 <= instruction < end:
            return None if form == 15 else line
    return None


def _signed_number(data: bytes) -> int:
    value = 0
    for index, byte in enumerate(data):
        value |= (byte & 63) << 6 * index
        if byte < 64:
            break
    return -(value >> 1) if value & 1 else value >> 1


class _InterpreterMemory:
    def __init__(self, memory: int, runtime: int) -> None:
        self._memory, self._runtime = memory, runtime
        words = _HEADER.unpack(os.pread(memory, _HEADER.size, runtime))
        cookie, version, is_free_threaded = words[:3]
        minor, is_final = version >> 16 & 255, version >> 4 & 15 >= 0xC
        if cookie != _COOKIE or not is_final:
            raise ValueError("the layout is not known")
        starts = _PARTS[minor] | {"": 0}
        self._offsets = {name: words[starts[part] + word] for name, (part, word) in _FIELDS.items()}
        # There, each thread runs its own copy of the bytecode, and a text's flags start later.
        self._is_free_threaded_314 = bool(is_free_threaded) and minor == 14

    def threads(self, current_tid: int) -> Iterator[str]:
        first = self._field(self._runtime, "interpreters_head")
        for interpreter in self._chain(first, "next_interpreter"):
            for thread in self._chain(self._field(interpreter, "threads_head"), "next_thread"):
                is_current = self._field(thread, "native_thread_id") == current_tid
                title = "Current thread" if is_current else "Thread"
                text = (
                    f"{title} {self._field(thread, 'thread_id'):#018x} (most recent call first):\n"
                )
                with suppress(*_DAMAGED):
                    for frame in self._chain(self._field(thread, "current_frame"), "previous"):
                        if self._field(frame, "owner", size=1) < _FIRST_INTERNAL_OWNER:
                            text += self._describe(frame)
                yield text

    def _describe(self, frame: int) -> str:
        code = self._field(frame, "executable") & ~_TAG_BITS
        bytecode = code + self._offsets["co_code_adaptive"]
        if self._is_free_threaded_314:
            copy = self._field(frame, "tlbc_index", size=4)
            bytecode = self._number(self._field(code, "co_tlbc") + 8 * (1 + copy), 8)
        table = self._field(code, "linetable")
        size = min(self._field(table, "ob_size"), _MAX_TABLE_BYTES)
        line = line_at(
            os.pread(self._memory, size, table + self._offsets["ob_sval"]),
            self._field(code, "firstlineno", size=4),
            (self._field(frame, "instr_ptr") - bytecode) // 2,
        )
        file, name = (self._text(self._field(code, field)) for field in ("filename", "name"))
        return f'  File "{file}", line {"???" if line is None else line} in {name}\n'

    def _text(self, address: int) -> str:
        flags = self._field(address, "state", size=4) >> (8 if self._is_free_threaded_314 else 2)
        width, is_compact, is_ascii = flags & 7, flags & 8, flags & 16
        if not is_compact:
            return "???"
        start = address + self._offsets["asciiobject_size"] + (0 if is_ascii else 16)
        size = width * min(self._field(address, "length"), _MAX_CHARACTERS)
        text = os.pread(self._memory, size, start).decode(_CODECS[width], "replace")
        return text.encode("unicode_escape").decode()

    def _chain(self, address: int, link: str) -> Iterator[int]:
        for _ in range(_MAX_ITEMS):
            if not address:
                return
            yield address
            address = self._field(address, link)

    def _field(self, address: int, name: str, size: int = 8) -> int:
        return self._number(address + self._offsets[name], size)

    def _number(self, address: int, size: int) -> int:
        return int.from_bytes(os.pread(self._memory, size, address), "little")
