"""Which crash to report, when several of a command's processes die."""

import signal
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from .. import kernel
from ..crashes import Crashes
from .processes import TracedProgram


class CrashChoice:
    """Keeps the main process's crash, or else that of the outermost Python, or else the first."""

    def __init__(self, main_pid: int, new_watch: Callable[[], Crashes]) -> None:
        self._main_pid, self._new_watch = main_pid, new_watch
        self._watches: WeakKeyDictionary[TracedProgram, Crashes] = WeakKeyDictionary()
        self._faulted: WeakSet[TracedProgram] = WeakSet()
        self.crash: dict[str, Any] | None = None
        self.program: TracedProgram | None = None
        self.seconds_held = 0.0

    def on_signal(self, tid: int, number: int, program: TracedProgram) -> None:
        if kernel.signal_origin(tid)[0] > 0:
            self._faulted.add(program)
        if self.program and self._rank(program) >= self._rank(self.program):
            return
        if self._is_passed_on(number, program):
            return
        if program not in self._watches:
            self._watches[program] = self._new_watch()
        watch = self._watches[program]
        watch.on_signal(tid, number, self._main_pid)
        if crash := watch.of_main or watch.of_children:
            self.crash, self.program = crash, program
            self.seconds_held += watch.seconds_held

    def _rank(self, program: TracedProgram) -> tuple[bool, bool, int]:
        return program.pid != self._main_pid, not program.python, program.depth

    def _is_passed_on(self, number: int, program: TracedProgram) -> bool:
        """Tell whether a wrapper, such as `timeout`, is only dying of its child's signal."""
        if not (self.crash and self.program) or self.crash["signal"] != number:
            return False
        may_be_its_own = program in self._faulted or (program.python and number == signal.SIGABRT)
        ancestors = [ancestor.pid for ancestor in self.program.lineage()]
        return not may_be_its_own and program.pid in ancestors
