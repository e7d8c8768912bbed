"""The Python stack of a thread that has crashed or hung, from the interpreter's own dumper.

The stopped thread is made to call the dumper, as a debugger would. The crash or the timeout has
been recorded by then, so nothing that happens here can change the outcome. For x86-64.
Where the dumper cannot be called, `python_frames.py` may still read the stacks.
"""

import mmap
import os
import signal
import time
from contextlib import suppress

from . import kernel, python_frames
from .elf_symbols import address_in
from .kernel import R8, R9, RAX, RCX, RDI, RDX, RED_ZONE, RIP, RSI, RSP, SYSTEM_CALL

_PYTHON, _LIBC = rb"(lib)?python", rb"libc[.-]|ld-musl"
_DUMPERS = (b"_Py_DumpTracebackThreads", b"PyUnstable_DumpTracebackThreads")
_MAX_THREADS, _MAX_BYTES = 100, 1 << 17
_PATIENCE_SECONDS = 1.0
_ARGUMENTS = (RDI, RSI, RDX, RCX, R8, R9)
_NEW_STACK_BYTES, _LENT_BYTES = 1 << 18, 1024
# Nothing is mapped there, so returning to it stops the thread.
_NOWHERE = 0x10
_FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT)


def take(tid: int, path: str, *, on_new_stack: bool = False) -> str:
    """Return every thread's stack, or nothing. `path` is a file for the thread to write.

    No thread is marked as current if this one runs no Python, as a library's worker does not.
    """
    if dump := _from_the_dumper(tid, path, on_new_stack):
        return dump
    with suppress(OSError):
        if runtime := address_in(tid, _PYTHON, (b"_PyRuntime",)):
            return python_frames.read(tid, runtime)
    return ""


def _from_the_dumper(tid: int, path: str, on_new_stack: bool) -> str:
    if os.uname().machine != "x86_64":
        return ""
    with suppress(OSError, OverflowError):
        create = address_in(tid, _LIBC, (b"creat",))
        own_state = address_in(tid, _PYTHON, (b"PyGILState_GetThisThreadState",))
        dump = address_in(tid, _PYTHON, _DUMPERS)
        if create and own_state and dump:
            with open(f"/proc/{tid}/mem", "r+b", 0) as memory:
                thread = _BorrowedThread(tid, memory.fileno())
                try:
                    if on_new_stack:
                        thread.move_to_new_stack()
                    name = thread.push(os.fsencode(path) + b"\0")
                    state = thread.call(own_state)
                    thread.call(dump, thread.call(create, name, 0o600), 0, state, _MAX_THREADS)
                finally:
                    thread.give_back()
            with open(path, errors="replace") as written:
                return written.read(_MAX_BYTES)
    return ""


class _BorrowedThread:
    """A stopped thread that is made to call functions, and then gets its registers back."""

    def __init__(self, tid: int, memory: int) -> None:
        self._tid, self._memory = tid, memory
        self._saved = kernel.raw_registers(tid)
        self._top = self._saved[RSP] - RED_ZONE

    def push(self, data: bytes) -> int:
        self._top = (self._top - len(data)) & ~15
        os.pwrite(self._memory, data, self._top)
        return self._top

    def move_to_new_stack(self) -> None:
        """Make room after an overflow. The one call for that borrows the end of the old stack."""
        allocate = address_in(self._tid, _LIBC, (b"mmap",))
        spans = kernel.writable_memory(self._tid)
        stack = next((span for span in spans if span.stop > self._saved[RSP]), None)
        if not (allocate and stack):
            raise OSError("there is no room for the dumper")
        lent = os.pread(self._memory, _LENT_BYTES, stack.start)
        self._top = stack.start + _LENT_BYTES
        access, kind = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        try:
            start = self.call(allocate, 0, _NEW_STACK_BYTES, access, kind, -1, 0)
        finally:
            os.pwrite(self._memory, lent, stack.start)
        self._top = start + _NEW_STACK_BYTES

    def call(self, function: int, *arguments: int) -> int:
        registers = list(self._saved)
        for slot, value in zip(_ARGUMENTS, arguments, strict=False):
            registers[slot] = value
        os.pwrite(self._memory, _NOWHERE.to_bytes(8, "little"), self._top - 8)
        # -1, or the kernel would restart a system call that the signal interrupted.
        registers[RIP], registers[RSP], registers[SYSTEM_CALL] = function, self._top - 8, -1
        kernel.set_raw_registers(self._tid, registers)
        self._run_until_it_faults()
        after = kernel.raw_registers(self._tid)
        if after[RIP] != _NOWHERE:
            raise OSError("the interpreter's state is too damaged")
        return after[RAX]

    def give_back(self) -> None:
        kernel.set_raw_registers(self._tid, self._saved)

    def _run_until_it_faults(self) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        kernel.resume(self._tid)
        while time.monotonic() < deadline:
            # Only stops: its end is for the follower to see.
            stop = os.waitid(os.P_PID, self._tid, os.WSTOPPED | os.WNOHANG | kernel.WAIT_ALL)
            if stop is None:
                time.sleep(0.0001)
            elif stop.si_status in _FAULTS:
                return
            else:
                kernel.resume(self._tid)
        os.kill(self._tid, signal.SIGKILL)
        raise OSError("the dumper did not return")
