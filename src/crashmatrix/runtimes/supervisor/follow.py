"""Following one program to its end.

The program and its descendants are traced. That is how a child's crash is seen when its parent
hides it, and how a dying thread is held still for its backtrace, with nothing loaded into it.
"""

import os
import select
import signal
import time
from contextlib import suppress
from typing import Any

from . import call_filter, display, guest_exec, kernel, late_sanitizer, shared_memory, usage
from .confine.guard import Guard
from .crashes import CRASH_SIGNALS, Crashes
from .exit_gate import ExitGate
from .interrupted_calls import InterruptedCalls
from .journal import JournalMonitor
from .launch import Launcher
from .limits import LimitWatch
from .link_map import libraries_of
from .output import Output
from .printed_lines import PrintedLines
from .stacks import Stacks
from .starvation import StarvationMeter, children_of

_HELPERS = (b".resource_tracker import main", b"multiprocessing.forkserver import main")
_DUMP_SECONDS = 5.0
_JOURNAL_SECONDS = 0.25
_DISPLAY_SECONDS, _DISPLAY_TICK_SECONDS = 60.0, 0.01
# The supervisor looks at the clock so often. If it finds far more time gone, it was paused too.
_TICK_SECONDS, _PAUSE_SECONDS = 0.25, 1.0
# Or a program that starves the supervisor would never run out of time.
_MAX_PAUSES = 5
_HELD_EXIT_TICK_SECONDS = 0.002


class HarnessGone(Exception):
    pass


def _is_doing_work(pid: int) -> bool:
    """Tell whether a process is alive, and is no helper that is meant to outlive its program."""
    try:
        with open(f"/proc/{pid}/cmdline", "rb") as file:
            command = file.read()  # a zombie's is empty
    except OSError:
        return False
    return bool(command) and not any(helper in command for helper in _HELPERS)


class Follower:
    """Runs one job: waits for its events, enforces its time limit, and builds its report."""

    def __init__(
        self, job: dict[str, Any], home: str, wakeup: int, launcher: Launcher, watch: LimitWatch
    ) -> None:
        self._watch = watch
        self._job = job
        self._home = home
        self._launcher = launcher
        self._wakeup = wakeup
        self._printed = PrintedLines(job["expected_lines"], job["sought_lines"])
        self._stdout = Output(job["keep"], job["sought"], self._printed.feed)
        self._stderr = Output(job["keep"], job["sought"])
        self._journal = JournalMonitor(f"{home}/.journal", job) if job["journal"] else None
        self._stacks = Stacks(job, home)
        self._crashes = Crashes(job, home, self._stderr, self._journal, self._stacks)
        self._tracees: set[int] = set()
        self._pid = 0
        self._status: int | None = None
        self._child_failed = False
        self._pauses: list[float] = []
        self._seconds_tracing = 0.0
        self._seconds_of_cpu = 0.0
        self._calls = InterruptedCalls()
        self._exits = ExitGate()
        self._starvation = StarvationMeter(self._clock())
        self._stopped_from_outside = False
        self._preloads_asan = False
        # Whether the program left no process behind; None until its parent has told, or died.
        self._alone: bool | None = None
        # It answers those of a confined program's system calls that must ask.
        self._guard: Guard | None = None
        # The session of the job's X server, once that listens.
        self._display = 0

    def run(self, folder: str, env: dict[str, str]) -> dict[str, Any]:
        self._preloads_asan = "libasan" in env.get("LD_PRELOAD", "")
        outputs = (self._stdout, self._stderr)
        writers = [output.writer for output in outputs]
        started = self._clock()
        try:
            try:
                self._launcher.start(self._job, env, folder, writers)
            finally:
                for writer in writers:
                    os.close(writer)
            if self._job["display"]:
                started = self._wait_for_display()
            report = self._follow(started)
        finally:
            for output in outputs:
                output.drain()
            if not self._alone:
                self._end_the_rest()
            for output in outputs:
                os.close(output.reader)
            if self._guard:
                os.close(self._guard.listener)
            journal = self._journal.close() if self._journal else ""
        return report | {
            **self._printed.report(),
            "journal": journal,
            "places": self._stacks.places,
            "traced": self._launcher.traced,
            "child_failed": self._child_failed,
            "interrupted": self._calls.disturbed,
            "pid": self._pid,
            "stdout": self._stdout.text(),
            "stderr": self._stderr.text(),
        }

    def _end_the_rest(self) -> None:
        is_alive = self._pid and self._status is None
        self._launcher.wait_for_resource_tracker({self._pid} if is_alive else set())
        self._launcher.end_everything(self._tracees)

    def _clock(self) -> float:
        """Return a time that stands still while a crash is inspected or the whole run is paused."""
        return time.monotonic() - self._crashes.seconds_held - sum(self._pauses)

    def _wait_for_display(self) -> float:
        """Return the time at which the X server began to listen, and so the program started."""
        deadline = self._clock() + _DISPLAY_SECONDS
        while not self._display:
            if self._watch.exceeded:
                raise OSError("the X server does not fit in the cell's limits; raise them")
            if not self._is_running() or self._clock() > deadline:
                raise OSError("the X server did not start")
            self._wait_until(self._clock() + _DISPLAY_TICK_SECONDS)
        return self._clock()

    def _belongs_to_display(self, tid: int) -> bool:
        return display.is_in_session(tid, self._display)

    def _require_display(self) -> None:
        """Refuse the run if its X server has died, since Xlib then ends the program."""
        servers = filter(self._belongs_to_display, self._processes())
        if self._display and not any(map(_is_doing_work, servers)):
            raise OSError("the X server died while the program ran")

    def _follow(self, started: float) -> dict[str, Any]:
        stuck = 0
        if self._journal:
            stuck = self._wait_while_it_advances(self._journal)
        else:
            self._wait_until(started + self._job["timeout"])
        self._sample_usage()
        if self._status and not self._watch.exceeded:
            self._require_display()
        status = self._status
        report: dict[str, Any] = {
            "seconds": self._clock() - started,
            "seconds_tracing": self._seconds_tracing,
            "seconds_of_cpu": self._seconds_of_cpu,
            "timed_out": status is None and not self._watch.exceeded,
            "exit_code": None,
            "signal": None,
        }
        if self._watch.exceeded:
            report["crash"] = self._crashes.of_children
            self._end_for_excess()
        elif status is None:
            report["crash"] = self._crashes.of_children
            if not self._pid:
                raise OSError("the time ran out before the program had started")
            report |= self._explain_timeout(started, stuck)
            if self._launcher.traced:
                is_emulated = bool(self._job["emulator"])
                report["hung_libraries"] = libraries_of(stuck or self._pid, emulated=is_emulated)
            if self._journal:
                self._inspect_stuck_step(self._journal, stuck)
            else:
                self._inspect_hang(report)
        elif crash := self._crashes.of_main:
            # Unwatched, it ends here. Taking its Python stack may have ended it in another way.
            report["signal"], report["crash"] = crash["signal"], crash
        elif os.WIFEXITED(status):
            report["exit_code"] = os.WEXITSTATUS(status)
            left = [] if self._alone else filter(_is_doing_work, self._processes())
            report["left_running"] = not all(map(self._belongs_to_display, left))
            report["crash"] = self._crashes.of_children
        else:
            report["signal"] = os.WTERMSIG(status)
            report["crash"] = self._crashes.of_children
        return report

    def _processes(self) -> list[int]:
        """Return the program, and the orphans of the job that its parent has adopted."""
        parent = self._launcher.parent
        return [self._pid, *children_of(parent, parent)]

    def _sample_usage(self) -> None:
        self._watch.sample([] if self._alone else self._processes(), self._piped_bytes())

    def _piped_bytes(self) -> int:
        return self._stdout.total + self._stderr.total

    def _end_for_excess(self) -> None:
        """Tell the journal which of a suite's processes passed the limit, and stop the growth."""
        if self._journal:
            busy = self._journal.busy_processes(self._clock(), self._pid)
            self._journal.add("exceeded", self._watch.heaviest(busy))
        if self._status is None and self._pid:
            for pid in filter(_is_doing_work, usage.process_tree(self._processes())):
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)

    def _explain_timeout(self, started: float, stuck: int) -> dict[str, Any]:
        """Measure whether the job was kept from running, before a stack dump disturbs it."""
        self._starvation.sample(self._clock(), self._processes())
        since = self._journal.limit_started(stuck) if self._journal else started
        is_stopped = self._stopped_from_outside
        # One test may deadlock while a suite's other workers are busy.
        suspects = self._processes() if stuck in (0, self._pid) else [stuck]
        return {
            "seconds_starved": self._starvation.seconds_lost(
                since, stopped_from_outside=is_stopped
            ),
            "seconds_of_cpu": self._starvation.seconds_of_cpu,
            "all_blocked": not is_stopped and self._starvation.is_blocked(suspects),
        }

    def _inspect_hang(self, report: dict[str, Any]) -> None:
        if self._job["dump_on_timeout"]:
            # Asked for by a second run whose handler writes the stacks down and dies.
            # Not SIGABRT, which the emulator keeps for itself.
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGFPE)
            self._wait_until(self._clock() + _DUMP_SECONDS)
            if dump := self._crashes.of_main:
                report["hung"] = [{"frames": dump["frames"]}]
        elif self._job["libdw"] and not self._job["emulator"]:
            report["hung"], report["hung_problem"] = self._stacks.of_a_hang(
                self._pid, self._tracees
            )
            if self._job["python_stack"] and kernel.registers(self._pid):
                from . import python_dump

                report["hung_python_dump"] = python_dump.take(self._pid, f"{self._home}/.stack")

    def _is_running(self) -> bool:
        return (self._status is None or self._alone is None) and not self._watch.exceeded

    def _wait_while_it_advances(self, journal: JournalMonitor) -> int:
        """Wait while a suite makes progress. Return the process that is stuck, or else the main
        one.
        """
        while self._is_running():
            now = self._clock()
            if (stuck := journal.overdue(now, self._pid)) is not None:
                return stuck
            self._wait_until(now + _JOURNAL_SECONDS)
        return self._pid

    def _inspect_stuck_step(self, journal: JournalMonitor, pid: int) -> None:
        """Take a stuck test's native stack, and have its faulthandler print the Python one."""
        journal.add("hung", pid)
        if self._job["libdw"] and not self._job["emulator"]:
            processes = {tid: int(kernel.status_of(tid).get("Tgid", 0)) for tid in self._tracees}
            own = {tid for tid, process in processes.items() if journal.descends_from(process, pid)}
            journal.add("hung", pid, threads=self._stacks.of_a_hang(pid, own)[0])
            for tid in own:
                kernel.resume(tid)
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGFPE)
        self._wait_until(self._clock() + _DUMP_SECONDS)

    def _wait_until(self, deadline: float) -> None:
        outputs = {output.reader: output for output in (self._stdout, self._stderr)}
        poller, line = select.poll(), self._launcher.line.fileno()
        for descriptor in (0, self._wakeup, line, *outputs):
            poller.register(descriptor, select.POLLIN)
        now = self._clock()
        while self._is_running():
            if self._guard and self._guard.has_callers:
                poller.register(self._guard.listener, select.POLLIN)
            if (gap := self._clock() - now) > _PAUSE_SECONDS and len(self._pauses) < _MAX_PAUSES:
                self._pauses.append(gap)
            left = deadline - (now := self._clock())
            if self._starvation.is_due(now):
                self._starvation.sample(now, self._processes())
            tick = _HELD_EXIT_TICK_SECONDS if self._exits.waiting else _TICK_SECONDS
            wait = min(left, tick, self._watch.due - time.monotonic())
            for descriptor, events in poller.poll(max(wait, 0) * 1000):
                if descriptor == 0:
                    raise HarnessGone
                if descriptor == self._wakeup:
                    os.read(self._wakeup, 65536)
                    began = self._clock()
                    with suppress(ChildProcessError):
                        self._take_events()
                    self._seconds_tracing += self._clock() - began
                elif self._guard and descriptor == self._guard.listener:
                    self._guard.answer(events)
                    if not self._guard.has_callers:
                        poller.unregister(descriptor)
                elif not (self._take_news() if descriptor == line else outputs[descriptor].drain()):
                    poller.unregister(descriptor)
            if self._exits.waiting:
                self._exits.release(self._pid)
            self._watch.check_counts(len(self._tracees), self._piped_bytes())
            if time.monotonic() >= self._watch.due:
                self._sample_usage()
            if left <= 0:
                return

    def _take_news(self) -> bool:
        """Handle the launcher's messages. Return False once the program's parent has died."""
        told = self._launcher.news()
        for news in told:
            if "failure" in news:
                raise OSError(news["failure"])
            self._pid = news.get("pid", self._pid)
            if "listener" in news:
                rules = self._job["confinement"] | {"has_own_network": news["has_own_network"]}
                rules["display"] = self._job["display"]["address"] if self._job["display"] else ""
                self._guard = Guard(news["listener"], self._launcher.parent, rules)
            if "display" in news:
                self._display = news["display"]
                self._tracees -= {tid for tid in self._tracees if self._belongs_to_display(tid)}
            if "status" in news:
                self._on_end(self._pid, news["status"])
                self._alone, self._seconds_of_cpu = news["alone"], news["cpu"]
        if not told:
            self._alone = False
            if self._status is None and not kernel.status_of(self._pid):
                raise OSError("the program's parent was killed, and its status was lost")
        return bool(told)

    def _take_events(self) -> None:
        """Handle the pending stops and exits of traced threads."""
        # Bounded, or a program that forks without end could keep the supervisor from its clock.
        for _ in range(256):
            tid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED | kernel.WAIT_ALL)
            if tid == 0:
                return
            if tid == self._launcher.parent:
                if os.WIFSTOPPED(status):  # by its own spawn, or by the program
                    self._continue_parent(tid)
            elif os.WIFSTOPPED(status) and self._belongs_to_display(tid):
                kernel.resume(tid, 0 if status >> 16 else os.WSTOPSIG(status))
            elif os.WIFSTOPPED(status):
                self._on_stop(tid, os.WSTOPSIG(status), event=status >> 16)
            else:
                self._on_end(tid, status)
        signal.raise_signal(signal.SIGCHLD)

    def _continue_parent(self, pid: int) -> None:
        if self._launcher.traced:
            kernel.resume(pid)
        else:
            os.kill(pid, signal.SIGCONT)

    def _on_end(self, tid: int, status: int) -> None:
        self._tracees.discard(tid)
        self._exits.forget(tid)
        if self._journal:
            self._journal.ended(tid, status)
        if os.WIFSIGNALED(status) and os.WTERMSIG(status) == signal.SIGKILL:
            self._watch.note_a_kill()
        if tid == self._pid:
            self._status = status
        elif os.WIFEXITED(status) and os.WEXITSTATUS(status):
            self._child_failed = True

    def _on_stop(self, tid: int, number: int, event: int) -> None:
        # A traced program stops at its birth, before its parent can name it.
        self._pid = self._pid or tid
        if self._journal and tid not in self._tracees:
            status = kernel.status_of(tid)
            if status.get("Tgid") == str(tid):
                self._journal.born(tid, int(status["PPid"]))
        self._tracees.add(tid)
        if event == kernel.EVENT_STOP and number in kernel.JOB_CONTROL_SIGNALS:
            kernel.leave_stopped(tid)
        elif event == kernel.EVENT_FILTER:
            self._on_filtered_call(tid)
        elif event:
            kernel.resume(tid)
        else:
            self._calls.on_signal(tid, number)
            if number in (signal.SIGSTOP, signal.SIGCONT):
                is_from_outside = kernel.signal_sender(tid) not in self._tracees
                self._stopped_from_outside = number == signal.SIGSTOP and is_from_outside
            if number == signal.SIGBUS:
                shared_memory.require_room()
            if number in CRASH_SIGNALS:
                self._crashes.on_signal(tid, number, self._pid)
                self._exits.note_fault(tid)
            kernel.resume(tid, number)

    def _on_filtered_call(self, tid: int) -> None:
        match kernel.event_message(tid):
            case call_filter.EXIT:
                if self._journal and self._preloads_asan and late_sanitizer.was_refused(tid):
                    self._journal.add("unsanitized", int(kernel.status_of(tid).get("Tgid", tid)))
                self._exits.hold(tid)
                return
            case call_filter.EXEC:
                guest_exec.redirect(tid, self._job["emulator"])
            case call_filter.TIMED_WAIT:
                self._calls.on_timed_wait(tid)
        kernel.resume(tid)
