"""Runs in the cell's pytest, on 3.7 or newer: finds many crashing tests in one start.

Every so often the process forks. The parent waits as a checkpoint, and the child goes on with the
tests. When a test kills the child, the checkpoint forks again and skips that test. So later tests
have the state that earlier ones left in memory, and nothing is collected twice.

Tests run twice here, and in changing processes, so their results come from another start.
"""

from __future__ import annotations

import fcntl
import gc
import mmap
import os
import random
import signal
import tempfile
import threading
import warnings
from contextlib import suppress

# Held here, out of the reach of a test that replaces them.
from time import monotonic, process_time
from typing import Any, NoReturn

import pytest
from _pytest.runner import runtestprotocol

# A longer interval means fewer forks, but more tests to run again after a crash.
CHECKPOINT_CPU_SECONDS, CHECKPOINT_SECONDS = 0.06, 2.0
# After so many crashes in a row, the checkpoint itself is likely to be damaged.
MAX_CRASHES_IN_A_ROW = 50
RELEASE = signal.SIGUSR1
WAKING_SIGNALS = {RELEASE, signal.SIGCHLD}
# Places in the memory that all the processes share.
RUNNING, FURTHEST, CAN_RESUME = range(3)


def fork() -> int:
    """Fork without reseeding `random`, and without Python's warning about threads."""
    state = random.getstate()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        pid = os.fork()
    random.setstate(state)
    return pid


def has_one_thread() -> bool:
    return len(os.listdir("/proc/self/task")) == 1


def can_fork() -> bool:
    """Tell whether a fork would keep all of this process: no other thread, and no child."""
    with suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return False
    if threading.active_count() == 1 and not has_one_thread():
        # OpenBLAS, which numpy loads, stops its idle threads at a fork and restarts them on demand.
        pid = fork()
        if not pid:
            os._exit(0)
        os.waitpid(pid, 0)
    return has_one_thread()


class CrashSearch:
    def __init__(self, journal: Any, recorder: Any) -> None:
        self.journal, self.recorder = journal, recorder
        self.shared = memoryview(mmap.mmap(-1, 3 * 8)).cast("q")
        self.shared[FURTHEST] = -1
        # Each forked process holds a shared lock on it, so the first one can wait for them all.
        self.lock = tempfile.TemporaryFile(dir=journal.folder)  # noqa: SIM115
        self.first_pid = os.getpid()
        self.checkpoint_pid = 0
        self.crashed: set[int] = set()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> NoReturn:
        # Otherwise each full collection would copy every page of memory, after every fork.
        gc.freeze()
        items, due, cpu_due = session.items, 0.0, 0.0
        for index, item in enumerate(items):
            if monotonic() >= due or process_time() >= cpu_due or index - 1 in self.crashed:
                self.make_checkpoint()
                due = monotonic() + CHECKPOINT_SECONDS
                cpu_due = process_time() + CHECKPOINT_CPU_SECONDS
            if index in self.crashed:
                # It still has to tear down the fixtures that the next test does not use.
                item.add_marker(pytest.mark.skip)
            self.recorder.is_replaying = index <= self.shared[FURTHEST]
            self.shared[RUNNING], self.shared[FURTHEST] = index, max(index, self.shared[FURTHEST])
            next_item = items[index + 1] if index + 1 < len(items) else None
            try:
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=next_item)
            except BaseException:  # such as pytest.exit(); the journal has the reason
                os._exit(1)
        self.shared[CAN_RESUME] = False
        self.leave()

    def pytest_runtest_protocol(self, item: Any, nextitem: Any) -> bool:
        """Run a test without the cost of reporting it to the terminal and to other plugins."""
        self.recorder.reports += runtestprotocol(item, log=False, nextitem=nextitem)
        return True

    def make_checkpoint(self) -> None:
        """Return in a new child, and again in another each time that a test kills the child."""
        if not can_fork():
            self.shared[CAN_RESUME] = False
            return
        if self.checkpoint_pid:
            os.kill(self.checkpoint_pid, RELEASE)
        self.checkpoint_pid = os.getpid()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, WAKING_SIGNALS)
        self.shared[CAN_RESUME] = True
        for child in iter(fork, 0):
            self.wait_for_crash(child)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        fcntl.lockf(self.lock, fcntl.LOCK_SH)
        self.journal.continue_in_fork()

    def wait_for_crash(self, child: int) -> None:
        """Return if the tests can go on from this checkpoint. Otherwise end the process."""
        ended = 0
        while not ended:
            if signal.sigwait(WAKING_SIGNALS) == RELEASE:
                self.leave()
            ended, status = os.waitpid(child, os.WNOHANG)
        code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        # Without ptrace, nobody else sees how the child ended.
        self.journal.add("ended", pid=child, status=code)
        index = self.shared[RUNNING]
        is_hopeless = index in self.crashed or self.crashed.issuperset(
            range(index - MAX_CRASHES_IN_A_ROW, index)
        )
        # SIGFPE is how the supervisor stops a test that hangs, and with it the whole start.
        if is_hopeless or code == -signal.SIGFPE or not self.shared[CAN_RESUME]:
            self.leave()
        if RELEASE in signal.sigpending():  # the child had become a checkpoint itself
            self.leave()
        self.crashed.add(index)

    def leave(self) -> NoReturn:
        self.journal.add("finish")
        if os.getpid() == self.first_pid:
            fcntl.lockf(self.lock, fcntl.LOCK_EX)
        os._exit(0)
