"""Getting out of an x86-64 library that has no unwind tables, which musl has not.

The stack is searched for the call that entered the library. Old return addresses lie about there
too, so one counts only if the function that it called can be seen to be still active.
"""

import struct
from typing import Protocol

from .symbols import Symbols

_BP, _SP = 6, 7
_SEARCHED_BYTES = 16384
_ENDBR64 = b"\xf3\x0f\x1e\xfa"


class Unwinding(Protocol):
    symbols: Symbols

    def read(self, address: int, size: int) -> bytes: ...
    def word(self, address: int) -> int: ...
    def walk(self, registers: list[int]) -> list[int]: ...


def walk_past_library(process: Unwinding, registers: list[int]) -> list[int]:
    symbols, pc, sp = process.symbols, registers[-1], registers[_SP]
    library = symbols.module(pc)
    data = process.read(sp, _SEARCHED_BYTES)
    words = struct.unpack_from(f"{len(data) // 8}Q", data)

    # Function start to an address inside it, for each of the library's that may be active.
    active = {symbols.symbol(pc)[1]: pc}
    entries = []
    for slot, word in enumerate(words if library else ()):
        module = symbols.module(word)
        if module == library:
            active.setdefault(symbols.symbol(word - 1)[1], word - 1)
        elif module and symbols.module(callee := _callee(process, word)) == library:
            # At the very top of the stack it can only be the caller of a leaf function.
            if callee in active or slot == 0:
                entries = [(slot, active.get(callee, pc))]
                break
            entries.append((slot, pc))
    if not entries:
        return process.walk(registers)

    slot, inside = entries[0]
    caller = [*registers[:-1], words[slot] - 1]
    caller[_SP] = sp + 8 * (slot + 1)
    # The caller's frame pointer is still in its register, or the library pushed it. A wrong
    # one leads nowhere or skips frames, so the right one gives the longest stack.
    pushed = (word for word in words[:slot] if 0 <= word - caller[_SP] < 1 << 20)
    walks = (
        process.walk([*caller[:_BP], pointer, *caller[_BP + 1 :]])
        for pointer in dict.fromkeys((registers[_BP], *pushed))
    )
    return [*dict.fromkeys((pc, inside)), *max(walks, key=len)]


def _callee(process: Unwinding, return_address: int) -> int:
    """Return the target of the call before this address, through the PLT, or 0 if unknown."""
    call = process.read(return_address - 6, 6)
    if len(call) < 6:
        return 0
    target = return_address + int.from_bytes(call[2:], "little", signed=True)
    if call[:2] == b"\xff\x15":
        return process.word(target)
    if call[1] != 0xE8:
        return 0
    stub = process.read(target, 11)
    jump = stub.removeprefix(_ENDBR64).removeprefix(b"\xf2")
    if not jump.startswith(b"\xff\x25"):
        return 0
    after_jump = target + len(stub) - len(jump) + 6
    return process.word(after_jump + int.from_bytes(jump[2:6], "little", signed=True))
