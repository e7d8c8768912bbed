"""Detach from the programs that cannot work under a tracer.

A debugger must trace its own children. A set-uid program such as sudo is denied its rights if it
is traced when it starts, so it is made to start again, untraced, before its first instruction.
"""

import os
import stat
import struct
from contextlib import suppress

from .. import kernel
from ..kernel import RDI, RDX, RED_ZONE, RIP, RSI, RSP
from .processes import TracedProgram

_DEBUGGERS = ("gdb", "gdb-multiarch", "lldb-server", "ltrace", "rr", "strace")
# x86-64 for: execve(rdi, rsi, rdx); exit_group(126)
_START_AGAIN = bytes.fromhex("b83b000000 0f05 bf7e000000 b8e7000000 0f05")
_LONG_MODE, _CODE_SEGMENT = 0x33, 17


def let_go(program: TracedProgram) -> bool:
    """Detach from a program stopped at its exec if tracing would break it, and tell if so."""
    is_debugger = program.name in _DEBUGGERS
    if not (is_debugger or (_lacks_its_rights(program) and _start_again(program))):
        return False
    kernel.detach(program.pid)
    return True


def _lacks_its_rights(program: TracedProgram) -> bool:
    """Tell whether tracing has cost a program its set-uid, set-gid or file capabilities."""
    if os.geteuid() == 0:
        return False  # root's tracees are denied nothing
    with suppress(OSError):
        file = os.stat(program.binary)
        if file.st_mode & stat.S_ISUID and file.st_uid != os.geteuid():
            return True
        if file.st_mode & stat.S_ISGID and file.st_gid != os.getegid():
            return True
        # A Python that may bind low ports is still the very program whose crash is sought.
        return not program.python and bool(os.getxattr(program.binary, "security.capability"))
    return False


def _start_again(program: TracedProgram) -> bool:
    """Patch a process so that its first instructions exec its program again."""
    if os.uname().machine != "x86_64":
        return False
    registers = kernel.raw_registers(program.pid)
    if registers[_CODE_SEGMENT] != _LONG_MODE:
        return False
    with suppress(OSError), open(f"/proc/{program.pid}/mem", "r+b", 0) as file:
        # A new stack holds the number of arguments, the arguments, a null, and the variables.
        memory, top, path = file.fileno(), registers[RSP], os.fsencode(program.binary) + b"\0"
        (count,) = struct.unpack("Q", os.pread(memory, 8, top))
        registers[RDI] = top - RED_ZONE - len(path)
        registers[RSI], registers[RDX] = top + 8, top + 8 * (count + 2)
        os.pwrite(memory, path, registers[RDI])
        os.pwrite(memory, _START_AGAIN, registers[RIP])
        kernel.set_raw_registers(program.pid, registers)
        return True
    return False
