"""Following the user's command to its end, or to Ctrl-C, SIGTERM or its timeout."""

import math
import os
import select
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .. import kernel
from ..crashes import CRASH_SIGNALS, Crashes
from ..interrupted_calls import InterruptedCalls
from ..stacks import Stacks
from . import untraceable
from .crash_choice import CrashChoice
from .processes import Processes, TracedProgram
from .relay import Stderr
from .start import StartedCommand

_INTERRUPTS = (signal.SIGINT, signal.SIGTERM)
# What `Crashes` asks of a job. The stacks find their own libdw.
_JOB = {"child_crashes": True, "emulator": (), "libdw": True, "is_only_run": True}
_STOPPING_SECONDS, _HEAD_START_SECONDS, _CLEAN_UP_SECONDS = 2.0, 0.1, 2.0
# A signal to the whole group reaches its members one by one, and the harness passes it on later.
_GROUP_SIGNAL_SECONDS, _ECHO_SECONDS = 0.05, 2.0
_TICK_SECONDS, _UNTRACED_TICK_SECONDS = 0.25, 0.02
_READ = "0" if os.uname().machine == "x86_64" else "63"


class Tracer:
    def __init__(self, command: StartedCommand, stderr: Stderr, stacks: Stacks, line: int) -> None:
        self._command, self._stderr, self._stacks, self._line = command, stderr, stacks, line
        self._harness = os.getppid()
        self._signals = kernel.open_signal_queue()
        self._poller = select.poll()
        for descriptor in (self._signals, line):
            self._poller.register(descriptor, select.POLLIN)
        self._processes = Processes(command.pid)
        self._main = self._processes.by_pid[command.pid]
        self._crashes = CrashChoice(command.pid, self._new_crash_watch)
        self._calls = InterruptedCalls()
        self._status: int | None = None
        self._has_events = False
        # The signal that asked for the end, and when the command last sent one to its own group.
        self._interrupt, self._own_signal_at = 0, -math.inf
        # While the command is being stopped: the signal with which each thread is to go on.
        self._held: dict[int, int] | None = None
        self._is_ending = False
        self._suspended_at: float | None = None
        self._seconds_suspended = 0.0
        self._let_go: dict[str, None] = {}
        self._home = ""
        if stderr.terminal:
            stderr.terminal.is_being_read = self._is_being_read

    def run(self, timeout: float | None) -> dict[str, Any]:
        """Return the fields of an `InPlaceReport`, and the names of programs that went untraced."""
        started = self._clock()
        deadline = math.inf if timeout is None else started + timeout
        self._wait(lambda: self._status is not None or bool(self._interrupt), deadline)
        self._take_events()  # a child may be crashing just now
        status, crash, culprit = self._status, self._crashes.crash, self._crashes.program
        if status is None and crash and not crash["child"]:
            status = crash["signal"]  # it is still writing its core
            self._wait(lambda: self._status is not None, math.inf)
        report: dict[str, Any] = {"seconds": self._clock() - started, "crash": crash}
        if status is None:
            stuck, stacks = self._inspect_hang()
            report |= stacks | {"timed_out": True}
            culprit = culprit or stuck
        elif crash and not crash["child"]:
            # Taking its Python stack may have ended it in another way.
            report["signal"] = crash["signal"]
        elif os.WIFSIGNALED(status):
            report["signal"], culprit = os.WTERMSIG(status), culprit or self._main
        else:
            report["exit_code"] = os.WEXITSTATUS(status)
        if status is None:
            # What it says while it is being ended is no part of the hang.
            self._stderr.drain()
            report["stderr"] = self._stderr.text()
            self._end_command()
        self._stderr.finish(lambda: self._is_ending or self._take_signals())
        if culprit and self._stderr.terminal:
            self._stderr.terminal.restore_modes()
        self._remove_home()
        self._take_signals()
        return self._answer(report, culprit)

    def _answer(self, report: dict[str, Any], culprit: TracedProgram | None) -> dict[str, Any]:
        origin = culprit or self._processes.last_failed_python or self._processes.first_python
        report = {
            "stderr": self._stderr.text(),
            "traced": self._command.traced,
            "child_failed": self._processes.child_failed,
            "interrupted": self._calls.disturbed,
            "places": self._stacks.places,
        } | report
        return {
            "report": report,
            "process": origin.main_python() if origin else None,
            "crashed_program": culprit.name if culprit else "",
            "was_interrupted": bool(self._interrupt),
            "let_go": list(self._let_go),
        }

    def _clock(self) -> float:
        """Return a time that stands still while a crash is inspected, and from Ctrl-Z to `fg`."""
        now = time.monotonic()
        if self._suspended_at and kernel.status_of(self._harness).get("State") in ("T", "t"):
            now = self._suspended_at
        return now - self._crashes.seconds_held - self._seconds_suspended

    def _wait(self, is_done: Callable[[], bool], deadline: float, tick: float = 0.0) -> None:
        tick = tick or (_TICK_SECONDS if self._command.traced else _UNTRACED_TICK_SECONDS)
        while not is_done() and (left := deadline - self._clock()) > 0:
            ready = self._poller.poll(0 if self._has_events else min(left, tick) * 1000)
            if any(descriptor == self._line for descriptor, _ in ready):
                # The harness was killed, and the command stands in its place.
                self._poller.unregister(self._line)
                self._interrupt = self._interrupt or signal.SIGTERM
            self._take_signals()
            if not self._command.traced:
                self._look_from_outside()
            self._take_events()

    def _take_signals(self) -> bool:
        """Handle the supervisor's own signals. Return whether the user has asked for the end."""
        for number, sender in kernel.read_signals(self._signals):
            if number == signal.SIGCHLD:
                self._has_events = True
            elif number in _INTERRUPTS and signal.getsignal(number) != signal.SIG_IGN:
                self._on_interrupt(number, sender)
            elif number in kernel.JOB_CONTROL_SIGNALS:
                self._suspended_at = time.monotonic()
            elif number == signal.SIGCONT:
                if self._suspended_at:
                    self._seconds_suspended += time.monotonic() - self._suspended_at
                self._suspended_at = None
                if self._stderr.terminal:
                    self._stderr.terminal.on_continued()
            elif number == signal.SIGWINCH and self._stderr.terminal:
                self._stderr.terminal.copy_size()
        return bool(self._interrupt)

    def _on_interrupt(self, number: int, sender: int) -> None:
        now = time.monotonic()
        if sender in self._processes.by_pid:
            self._own_signal_at = now  # as from a script's `trap 'kill 0' EXIT`
        elif sender != self._harness or now - self._own_signal_at > _ECHO_SECONDS:
            self._interrupt = self._interrupt or number

    def _take_events(self) -> None:
        # Bounded, or a program that forks without end could keep the supervisor from its clock.
        for _ in range(256):
            self._has_events = False
            try:
                tid, status = os.waitpid(-1, os.WNOHANG | kernel.WAIT_ALL)
            except ChildProcessError:
                return
            if tid == 0:
                return
            if os.WIFSTOPPED(status):
                self._on_stop(tid, os.WSTOPSIG(status), event=status >> 16)
            else:
                self._processes.on_end(tid, status)
                if tid == self._command.pid:
                    self._status = status
        self._has_events = True

    def _on_stop(self, tid: int, number: int, event: int) -> None:
        self._processes.meet(tid)
        if not event:
            self._on_signal(tid, number)
        elif event != kernel.EVENT_STOP:
            self._on_new_program(tid, event)
        elif self._holds(tid):
            return
        elif number in kernel.JOB_CONTROL_SIGNALS:
            kernel.leave_stopped(tid)
        else:
            kernel.resume(tid)

    def _on_new_program(self, tid: int, event: int) -> None:
        if event == kernel.EVENT_EXEC:
            program = self._on_exec(tid)
            if untraceable.let_go(program):
                self._let_go[program.name] = None
                self._processes.forget(tid)
                return
        elif event in (kernel.EVENT_FORK, kernel.EVENT_VFORK):
            # Now, while its parent is sure to be alive.
            self._processes.meet(kernel.event_message(tid))
        if self._held is not None:
            kernel.interrupt(tid)  # in the middle of a system call it cannot be borrowed
        kernel.resume(tid)

    def _on_exec(self, pid: int) -> TracedProgram:
        program = self._processes.on_exec(pid)
        if pid == self._command.pid:
            self._main = program
        return program

    def _on_signal(self, tid: int, number: int) -> None:
        self._calls.on_signal(tid, number)
        if number in CRASH_SIGNALS:
            if not self._is_ending and (program := self._processes.by_thread.get(tid)):
                self._crashes.on_signal(tid, number, program)
        elif number in _INTERRUPTS and not self._is_ending and self._is_interrupt(tid):
            # The command gets the signal once its stacks have been taken.
            self._start_holding()
            number = 0
        elif number in (signal.SIGWINCH, signal.SIGCONT) and self._stderr.terminal:
            self._stderr.terminal.copy_size()
        elif number in kernel.JOB_CONTROL_SIGNALS and self._stderr.terminal:
            self._follow_into_background(tid)
        if number in CRASH_SIGNALS or not self._holds(tid, number):
            kernel.resume(tid, number)

    def _is_interrupt(self, tid: int) -> bool:
        """Tell whether a thread's SIGINT or SIGTERM is the user's, to the whole process group."""
        if self._take_signals() or kernel.signal_sender(tid) in self._processes.by_pid:
            return bool(self._interrupt)
        deadline = time.monotonic() + _GROUP_SIGNAL_SECONDS
        while not self._take_signals() and time.monotonic() < deadline:
            time.sleep(0.002)
        return bool(self._interrupt)

    def _follow_into_background(self, tid: int) -> None:
        """Give the shell its prompt back when an editor, say, suspends only itself."""
        if tid == kernel.signal_sender(tid) == self._command.pid:
            self._suspended_at = self._suspended_at or time.monotonic()
            with suppress(OSError):
                os.kill(self._harness, signal.SIGTSTP)

    def _start_holding(self) -> dict[int, int]:
        if self._held is None:
            self._held = {}
        return self._held

    def _holds(self, tid: int, number: int = 0) -> bool:
        """Keep a thread stopped if the command is being stopped, and tell whether it was kept."""
        if self._held is not None:
            self._held[tid] = number
        return self._held is not None

    def _inspect_hang(self) -> tuple[TracedProgram, dict[str, Any]]:
        """Stop every thread of the command, and take their stacks."""
        if not self._command.traced:
            pythons = [program for program in self._processes.by_pid.values() if program.python]
            return (pythons or [self._main])[0], {}
        held = self._start_holding()
        pids = self._members()

        def threads() -> dict[int, TracedProgram]:
            known = self._processes.by_thread.items()
            return {tid: program for tid, program in known if program.pid in pids}

        for tid in threads().keys() - held.keys():
            kernel.interrupt(tid)
        self._wait(lambda: threads().keys() <= held.keys(), self._clock() + _STOPPING_SECONDS)
        stopped = {tid: program for tid, program in threads().items() if tid in held}
        if not stopped:
            return self._main, {"hung_problem": "none of its threads could be stopped"}
        from . import hang

        return hang.inspect(stopped, self._stacks, self._make_home(), self._command.pid)

    def _members(self) -> set[int]:
        """Return the command's processes, without the daemons that have left it and its session."""
        from ..usage import process_tree

        pids = set(process_tree([self._command.pid])) if self._status is None else set()
        for pid in self._processes.by_pid:
            with suppress(OSError):
                if os.getsid(pid) == os.getsid(0):
                    pids.add(pid)
        return pids

    def _end_command(self) -> None:
        self._is_ending = True
        pids = self._members()
        _kill(pids, self._interrupt or signal.SIGTERM)
        _kill(pids, signal.SIGCONT)
        self._release_threads()

        def survivors() -> set[int]:
            return {pid for pid in pids if kernel.status_of(pid).get("State", "Z") != "Z"}

        def is_over() -> bool:
            return self._status is not None and not survivors()

        self._wait(is_over, self._clock() + _CLEAN_UP_SECONDS, _UNTRACED_TICK_SECONDS)
        if not is_over():
            pids = survivors() | self._members()
            _kill(pids, signal.SIGKILL)
            self._wait(is_over, self._clock() + _STOPPING_SECONDS, _UNTRACED_TICK_SECONDS)

    def _release_threads(self) -> None:
        """Let main threads go first. Python acts on a signal only once that thread wakes up."""
        held, self._held = self._held or {}, None
        for tid in held.keys() & self._processes.by_pid.keys():
            kernel.resume(tid, held.pop(tid))
        if held:
            self._wait(lambda: False, self._clock() + _HEAD_START_SECONDS)
        for tid, number in held.items():
            kernel.resume(tid, number)

    def _look_from_outside(self) -> None:
        """Learn what can be seen of an untraced command's processes."""
        if self._command.has_started():
            from ..usage import process_tree

            for pid in process_tree([self._command.pid]):
                self._processes.meet(pid)
                with suppress(OSError, KeyError):
                    is_new = os.readlink(f"/proc/{pid}/exe") != self._processes.by_pid[pid].binary
                    if is_new and kernel.read_text(f"/proc/{pid}/cmdline"):
                        self._on_exec(pid)

    def _is_being_read(self, path: str) -> bool:
        for tid in list(self._processes.by_thread):
            with suppress(OSError, ValueError):
                call, descriptor = kernel.read_text(f"/proc/{tid}/syscall").split()[:2]
                if call == _READ and os.readlink(f"/proc/{tid}/fd/{int(descriptor, 16)}") == path:
                    return True
        return False

    def _new_crash_watch(self) -> Crashes:
        earlier_output = self._processes.earlier_output
        return Crashes(_JOB, self._make_home(), self._stderr, None, self._stacks, earlier_output)

    def _make_home(self) -> str:
        """Return a folder for the command's processes to write their Python stacks into."""
        import tempfile

        with suppress(OSError):
            self._home = self._home or tempfile.mkdtemp(prefix="crashmatrix-stacks-")
        return self._home or os.devnull

    def _remove_home(self) -> None:
        if self._home:
            import shutil

            shutil.rmtree(self._home, ignore_errors=True)


def _kill(pids: set[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)
