"""Starting arm64 programs in the emulator, whoever execs them, without root or binfmt_misc.

`call_filter` stops each exec, and where the program is for arm64 its arguments are rewritten
to start the emulator. Only for x86-64 hosts, since nothing is emulated elsewhere.
"""

import ctypes
import os
import struct
from contextlib import suppress

from . import kernel
from .call_filter import EXECVE, EXECVEAT
from .kernel import R10, RDI, RDX, RED_ZONE, RSI, RSP, SYSTEM_CALL

_ARM64 = b"\xb7\x00"


def redirect(tid: int, emulator: list[str]) -> None:
    """Make a stopped exec of an arm64 program start the emulator. On any error, leave it alone."""
    with suppress(OSError, OverflowError, ValueError), open(f"/proc/{tid}/mem", "r+b", 0) as file:
        memory, registers = file.fileno(), kernel.raw_registers(tid)
        folder = kernel.AT_FDCWD
        if registers[SYSTEM_CALL] == EXECVEAT:
            folder = ctypes.c_int(registers[RDI]).value
            registers[RDI], registers[RSI], registers[RDX] = (
                registers[slot] for slot in (RSI, RDX, R10)
            )
            registers[SYSTEM_CALL] = EXECVE
        path = os.pread(memory, 4096, registers[RDI]).partition(b"\0")[0]
        if folder != kernel.AT_FDCWD and not path.startswith(b"/"):
            # By its name, since the descriptor may close at the exec.
            path = os.path.join(os.readlink(b"/proc/%d/fd/%d" % (tid, folder)), path).rstrip(b"/")
        if (command := _arm64_command(tid, path)) is None:
            return
        arguments: list[int] = []
        while pointer := int.from_bytes(
            os.pread(memory, 8, registers[RSI] + 8 * len(arguments)), "little"
        ):
            arguments.append(pointer)
        # Each word is new text, or the address of text that the process has already.
        words: list[bytes | int] = [*map(os.fsencode, emulator)]
        if command == [path]:
            words += [b"-0", arguments[0] if arguments else path]
        words += [*command, *arguments[1:]]

        text = b"".join(word + b"\0" for word in words if isinstance(word, bytes))
        table = (registers[RSP] - RED_ZONE - len(text) - 8 * (len(words) + 1)) & ~15
        place = table + 8 * (len(words) + 1)
        pointers = []
        for word in words:
            pointers.append(place if isinstance(word, bytes) else word)
            place += len(word) + 1 if isinstance(word, bytes) else 0
        block = struct.pack(f"{len(words) + 1}Q", *pointers, 0) + text
        if os.pwrite(memory, block, table) == len(block):
            registers[RDI], registers[RSI] = pointers[0], table
            kernel.set_raw_registers(tid, registers)


def _arm64_command(tid: int, path: bytes, depth: int = 0) -> list[bytes] | None:
    """Return the command for an arm64 program or a script run by one, and None for any other."""
    location = os.path.join(f"/proc/{tid}/cwd".encode(), path)
    # Not os.access: it drops our capabilities in the user namespace, and /proc then refuses us.
    if depth > 4 or not (os.path.isfile(location) and os.stat(location).st_mode & 0o111):
        return None
    with open(location, "rb") as file:
        head = file.read(256)
    if head.startswith(b"#!"):
        interpreter, *argument = head[2:].partition(b"\n")[0].strip().split(None, 1)
        command = _arm64_command(tid, interpreter, depth + 1)
        return command and [*command, *argument, path]
    return [path] if head.startswith(b"\x7fELF") and head[18:20] == _ARM64 else None
