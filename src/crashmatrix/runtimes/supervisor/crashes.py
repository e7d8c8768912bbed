"""Record a crash at the moment when its signal is about to be delivered."""

import os
import signal
import stat
import struct
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from . import kernel
from .journal import JournalMonitor
from .link_map import libraries_of
from .output import Output
from .stacks import Stacks

CRASH_SIGNALS = frozenset(
    (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP)
)
_LAST_WORDS = 16384
_NEAR_STACK_TOP = 1 << 20
# What runtimes/guest_registers.c writes: the faulting address, x0 to x30, sp and pc.
_GUEST_RECORD = struct.Struct("34Q")


class _Delivery(NamedTuple):
    number: int
    registers: list[int]
    fault_address: int | None
    stack_top: bytes
    last_words: str


class Crashes:
    def __init__(
        self,
        job: dict[str, Any],
        home: str,
        stderr: Output,
        journal: JournalMonitor | None,
        stacks: Stacks,
        earlier_output: dict[tuple[int, int], int] | None = None,
    ) -> None:
        """Take in `earlier_output` the sizes of log files before the run, by device and inode."""
        self._earlier_output = earlier_output or {}
        self._stacks = stacks
        self._journal = journal
        self._job = job
        self._home = home
        self._stderr = stderr
        self._handled: dict[int, _Delivery] = {}
        self.of_main: dict[str, Any] | None = None
        self.of_children: dict[str, Any] | None = None
        self.seconds_held = 0.0

    def on_signal(self, tid: int, number: int, main_pid: int) -> None:
        """Look at a thread stopped at a crash signal, and record the crash if it is fatal."""
        status = kernel.status_of(tid)
        if not status:
            return
        pid = int(status["Tgid"])
        child = pid != main_pid
        is_first = not (child and (self.of_children or not self._job["child_crashes"]))
        if self.of_main or not (is_first or self._journal):
            return
        delivery = self._observe(tid, number)
        if kernel.has_signal(status, "SigCgt", number) or kernel.has_signal(
            status, "SigIgn", number
        ):
            self._handled[tid] = delivery
            return
        # A handler such as faulthandler raises the signal again; the crash is the first one.
        first = self._handled.get(tid)
        raised_again = first and first.number == number and delivery.fault_address is None
        if first and raised_again and first.stack_top == _stack_top(tid, first.registers):
            delivery = first

        held_since = time.monotonic()
        _stop_other_threads(pid, tid)
        crash = {"signal": number, "child": child, "last_words": delivery.last_words}
        crash |= self._backtrace(pid, tid, delivery)
        crash["libraries"] = libraries_of(tid, emulated=bool(self._job["emulator"]))
        if self._wants_python_stack(crash):
            from . import python_dump

            path, is_full = f"{self._home}/.stack-{pid}", bool(crash.get("stack_overflow"))
            crash["python_dump"] = python_dump.take(tid, path, on_new_stack=is_full)
        self.seconds_held += time.monotonic() - held_since
        if self._journal:
            self._journal.add("crash", pid, crash=crash)
        if child:
            self.of_children = self.of_children or crash
        else:
            self.of_main = crash

    def _wants_python_stack(self, crash: dict[str, Any]) -> bool:
        if self._job.get("is_only_run"):
            return True
        has_room = not crash.get("stack_overflow")
        is_told = "(most recent call first)" in crash["last_words"]
        return bool(self._job["python_stack"] and has_room and not (is_told or self._journal))

    def _observe(self, tid: int, number: int) -> _Delivery:
        code, address = kernel.signal_origin(tid)
        registers = kernel.registers(tid)
        self._stderr.drain()
        words = _redirected_stderr(tid, self._earlier_output) or self._stderr.text()[-_LAST_WORDS:]
        fault_address = address if code > 0 else None
        return _Delivery(number, registers, fault_address, _stack_top(tid, registers), words)

    def _backtrace(self, pid: int, tid: int, delivery: _Delivery) -> dict[str, Any]:
        registers, address = delivery.registers, delivery.fault_address
        if self._job["emulator"]:
            try:
                with open(f"{self._home}/registers-{pid}", "rb") as file:
                    address, *registers = _GUEST_RECORD.unpack(file.read())
            except (OSError, struct.error):
                registers = []
        if not registers:
            return {"frames": []}
        overflow = has_overflowed(delivery.number, address, registers, kernel.writable_memory(tid))
        if not self._job["libdw"]:
            return {"frames": [], "stack_overflow": overflow}
        (frames,), problem = self._stacks.unwind([(tid, registers)])
        return {"frames": frames, "stack_overflow": overflow, "problem": problem}


def _stop_other_threads(pid: int, dying: int) -> None:
    """Keep the other threads from going on, since untraced they would be dead by now."""
    with suppress(OSError):
        for tid in map(int, os.listdir(f"/proc/{pid}/task")):
            if tid != dying:
                kernel.interrupt(tid)


def has_overflowed(
    number: int, fault_address: int | None, registers: list[int], writable: Iterable[range]
) -> bool:
    """Tell whether a fault came of running off the end at which the stack grows.

    A fault above the stack pointer is one only if a new frame has moved the pointer off the stack.
    Otherwise a buffer was overrun, all the way to the stack's other end.
    """
    if number != signal.SIGSEGV or fault_address is None:
        return False
    pointer = kernel.stack_pointer(registers)
    if abs(fault_address - pointer) >= _NEAR_STACK_TOP:
        return False
    return fault_address < pointer or not any(pointer in span for span in writable)


def _stack_top(tid: int, registers: list[int]) -> bytes:
    """Read the top of a thread's stack, by which a signal that is raised again is recognized."""
    with suppress(OSError, OverflowError, IndexError), open(f"/proc/{tid}/mem", "rb", 0) as memory:
        return os.pread(memory.fileno(), 128, kernel.stack_pointer(registers))
    return b""


def _redirected_stderr(tid: int, earlier_output: dict[tuple[int, int], int]) -> str:
    """Return the end of standard error if that is a file, as it is under pytest's capture."""
    path = f"/proc/{tid}/fd/2"
    with suppress(OSError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            start = earlier_output.get((status.st_dev, status.st_ino), 0)
            with open(path, "rb") as file:
                file.seek(
                    max(start if start <= status.st_size else 0, status.st_size - _LAST_WORDS)
                )
                return file.read(_LAST_WORDS).decode(errors="replace")
    return ""
