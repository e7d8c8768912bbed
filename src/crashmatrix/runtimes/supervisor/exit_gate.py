"""Keeps a process from exiting while tracing delays the crash of one of its threads.

Untraced, a thread that faults ends its process within microseconds. Traced, the thread waits for
the supervisor at the fault, and again when a handler such as faulthandler raises the signal anew.
Another thread could exit meanwhile, and the crash would become a pass. So every exit is stopped
(see `call_filter`), and goes ahead once no thread of the process is on its way to a crash. The
main program's exit ends the whole job, so it waits for a crashing child too.
"""

import time

from . import kernel
from .starvation import read_thread

# A thread that goes to sleep, or computes for this long, has recovered from its fault.
_HANDLER_CPU_SECONDS = 0.05
# How long after a fault, and after the start of an exit, the fault can hold the exit up.
_PATIENCE_SECONDS = 2.0


class ExitGate:
    def __init__(self) -> None:
        # When each thread that is about to exit its process arrived.
        self.waiting: dict[int, float] = {}
        self._last_faults: dict[int, float] = {}
        # The CPU time that each faulting thread had used when it first held up an exit.
        self._cpu_at_exit: dict[int, float] = {}

    def note_fault(self, tid: int) -> None:
        self._last_faults[tid] = time.monotonic()

    def hold(self, tid: int) -> None:
        self.waiting[tid] = time.monotonic()

    def forget(self, tid: int) -> None:
        for table in (self.waiting, self._last_faults, self._cpu_at_exit):
            table.pop(tid, None)

    def release(self, main_pid: int) -> None:
        """Resume the exits that need not wait. Call this once all pending stops are handled."""
        now = time.monotonic()
        faulted = []
        for tid, when in self._last_faults.items():
            if now - when < _PATIENCE_SECONDS and tid not in self.waiting:
                faulted.append(tid)
        for tid, arrived in list(self.waiting.items()):
            must_wait = any(self._may_lose_crash(tid, other, main_pid) for other in faulted)
            if not must_wait or now - arrived > _PATIENCE_SECONDS:
                del self.waiting[tid]
                kernel.resume(tid)
        if not self.waiting:
            self._cpu_at_exit.clear()

    def _may_lose_crash(self, exiting: int, faulted: int, main_pid: int) -> bool:
        # /proc lists a thread under each thread of its own process, and under no other.
        ends_the_job = read_thread(main_pid, exiting) is not None
        thread = read_thread(faulted if ends_the_job else exiting, faulted)
        if thread is None or thread.state == "S":
            return False
        cpu_at_exit = self._cpu_at_exit.setdefault(faulted, thread.seconds_run)
        return thread.seconds_run - cpu_at_exit < _HANDLER_CPU_SECONDS
