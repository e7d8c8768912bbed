"""Unwinding one stopped process, or its core, with libdw, from given registers.

The registers are an argument, not read by libdw, because they may be those of an earlier signal
or of the guest inside an emulator, whose memory is the emulator's own.
"""

import ctypes
import os
from collections.abc import Callable
from ctypes import byref, c_bool, c_void_p
from functools import cache, partial
from typing import Any

from . import libdw, stack_scan
from .libdw import DwarfWord
from .places import Places
from .symbols import Symbols

_MAX_FRAMES = 96
_ENTRY_POINT_BYTES = 48
_X86_64_REGISTERS, _SP, _LINK = 17, 7, 30


def backtraces(
    library: ctypes.CDLL,
    threads: list[tuple[int, list[int]]],
    memories: list[int],
    places: Places,
    signature_bits: int,
) -> list[list[dict[str, Any]]]:
    processes: dict[bytes, Unwinder] = {}
    stacks = []
    for (tid, registers), memory in zip(threads, memories, strict=True):
        with open(f"/proc/{tid}/status", "rb") as status:
            group = next(line for line in status if line.startswith(b"Tgid"))
        if group not in processes:
            processes[group] = Unwinder(
                library, _session_of_process(library, tid), tid, partial(_read, memory), places
            )
            processes[group].signature_bits = signature_bits
        stacks.append(processes[group].backtrace(registers))
    return stacks


def session_of_files(library: ctypes.CDLL, starts: dict[str, int]) -> int:
    session: int = library.dwfl_begin(_finders(library))
    for path, start in starts.items():
        library.dwfl_report_elf(session, os.fsencode(path), os.fsencode(path), -1, start, False)
    library.dwfl_report_end(session, None, None)
    return session


def _session_of_process(library: ctypes.CDLL, tid: int) -> int:
    session: int = library.dwfl_begin(_finders(library))
    if library.dwfl_linux_proc_report(session, tid) != 0:
        raise OSError("cannot read the process's memory map")
    library.dwfl_report_end(session, None, None)
    return session


@cache  # libdw keeps a pointer to them
def _finders(library: ctypes.CDLL) -> Any:
    return (c_void_p * 4)(
        libdw.address_of(library.dwfl_linux_proc_find_elf),
        libdw.address_of(library.dwfl_standard_find_debuginfo),
    )


def _read(memory: int, address: int, size: int) -> bytes:
    try:
        return os.pread(memory, size, address)
    except (OSError, OverflowError):
        return b""


class Unwinder:
    # Whether a stack begins where the last signal interrupted it, and not in the handler.
    skips_handlers = False
    # Where arm64 signs return addresses. Only the newest libdw can be told, so it never sees them.
    signature_bits = 0

    def __init__(
        self,
        library: ctypes.CDLL,
        session: int,
        tid: int,
        read: Callable[[int, int], bytes],
        places: Places,
    ) -> None:
        self._dw = library
        self._tid = tid
        self._read = read
        self._registers: list[int] = []
        self._session = session
        self.symbols = Symbols(library, self._session, places)
        self._callbacks = (
            libdw.NextThread(self._next_thread),
            libdw.ReadMemory(self._read_word),
            libdw.SetRegisters(self._set_registers),
        )
        next_thread, read_word, set_registers = map(libdw.address_of, self._callbacks)
        self._table = (c_void_p * 7)(next_thread, None, read_word, set_registers)
        self._attached = False

    def backtrace(self, registers: list[int]) -> list[dict[str, Any]]:
        x86_64 = len(registers) == _X86_64_REGISTERS
        registers = list(registers)
        if not x86_64:
            registers[_LINK] &= ~self.signature_bits
        addresses = []
        if not self.symbols.module(registers[-1]):
            # A call through a bad pointer: the caller's address is where the call left it.
            caller = self.word(registers[_SP]) if x86_64 else registers[_LINK]
            if self.symbols.has_unwind_table(caller - 1):
                addresses.append(registers[-1])
                registers[-1] = caller - 1
                registers[_SP] += 8 if x86_64 else 0
        if x86_64 and not self.symbols.has_unwind_table(registers[-1]):
            addresses += stack_scan.walk_past_library(self, registers)
        else:
            addresses += self.walk(registers)
        frames = []
        for address in addresses:
            frames += self.symbols.frames_at(address)
        return frames

    def walk(self, registers: list[int]) -> list[int]:
        """Return an address inside each frame's current instruction, innermost first."""
        if not self._attached:
            # libdw learns the architecture from any one of the program's modules.
            elf = next(filter(None, map(self.symbols.elf, reversed(registers))), None)
            if not self._dw.dwfl_attach_state(self._session, elf, self._tid, self._table, None):
                raise OSError(self._dw.dwfl_errmsg(-1).decode())
            self._attached = True
        self._registers = registers
        addresses: list[int] = []

        def on_frame(frame: int, _: int) -> int:
            pc, interrupted = DwarfWord(), c_bool()
            self._dw.dwfl_frame_pc(frame, byref(pc), None)
            if addresses and self._is_bare_entry_point(pc.value - 1):
                addresses.append(pc.value - 1)
                return 1
            if not self._dw.dwfl_frame_pc(frame, byref(pc), byref(interrupted)):
                return 1
            if interrupted and self.skips_handlers:
                addresses.clear()
            addresses.append(pc.value if interrupted else pc.value - 1)
            return int(len(addresses) >= _MAX_FRAMES)

        self._dw.dwfl_getthread_frames(self._session, self._tid, libdw.OnFrame(on_frame), None)
        while len(addresses) > 1 and not self.symbols.module(addresses[-1]):
            addresses.pop()
        return addresses

    def read(self, address: int, size: int) -> bytes:
        return self._read(address, size)

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")

    def _is_bare_entry_point(self, address: int) -> bool:
        """Tell whether this is `_start`, whose caller libdw would seek in all debug information."""
        start = self.symbols.start_of_module(address)
        header = self.read(start, 32) if start else b""
        entry = int.from_bytes(header[24:], "little") + (start if header[16:17] == b"\3" else 0)
        is_near = 0 <= address - entry < _ENTRY_POINT_BYTES
        return is_near and not self.symbols.has_unwind_table(address, in_debug_information=False)

    def _next_thread(self, session: int, _: int, state: Any) -> int:
        if state[0]:
            return 0
        state[0] = session
        return self._tid

    def _read_word(self, session: int, address: int, result: Any, _: int) -> bool:
        data = self.read(address, 8)
        result[0] = int.from_bytes(data, "little") & ~self.signature_bits
        return len(data) == 8

    def _set_registers(self, thread: int, _: int) -> bool:
        # On x86-64 the program counter is DWARF's register 16; on arm64 it has no number.
        values = self._registers[:32]
        self._dw.dwfl_thread_state_register_pc(thread, self._registers[-1])
        array = (DwarfWord * len(values))(*values)
        return bool(self._dw.dwfl_thread_state_registers(thread, 0, len(values), array))
