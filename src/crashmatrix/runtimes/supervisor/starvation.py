"""Measures whether a job that timed out was kept from running, or was blocked.

The job's threads are sampled from /proc a few times a second, which needs no tracing. A job that
ends before the first sample is due costs nothing.
"""

import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from . import control_group, kernel
from .kernel import read_text

_SAMPLE_SECONDS = 0.25
# A job with thousands of threads is sampled less often, so that sampling stays this cheap.
_MAX_SAMPLING_SHARE = 0.01
# A thread that waits for the GIL wakes every 5 ms, and must still count as blocked.
_NOTICEABLE_CPU_SHARE = 0.05
_CLOCK_TICK = 1 / os.sysconf("SC_CLK_TCK")
_STATE_AND_SLEEPS = re.compile(r"\nState:\s*(\w).*\nvoluntary_ctxt_switches:\s*(\d+)", re.DOTALL)
_RUNNABLE, _BUSY, _STOPPED, _DEAD = "R", "RD", "Tt", "ZX"


class ThreadTimes(NamedTuple):
    state: str
    times_slept: int
    seconds_run: float
    seconds_waited: float


class CpuSample(NamedTuple):
    """The kernel's running totals for a job at one moment."""

    time: float
    threads: dict[int, ThreadTimes]
    # By process, with its finished threads and the children that it has reaped.
    process_seconds: dict[int, float]
    # How long each core that the job may use has worked, for anyone.
    core_seconds: dict[int, float]
    times_throttled: int


class StarvationMeter:
    def __init__(self, started: float) -> None:
        """Start measuring. All times are on the caller's clock, which leaves out pauses."""
        self._samples = [CpuSample(started, {}, {}, {}, 0)]
        self._due = started + _SAMPLE_SECONDS
        self._throttles: control_group.GroupCounter | None = None
        # Each entry holds the end of an interval, and the seconds lost in the interval.
        self._losses: list[tuple[float, float]] = []
        # A program may stop itself for good, so a stop counts only once someone else ends it.
        self._open_stop: list[tuple[float, float]] = []

    def is_due(self, now: float) -> bool:
        return now >= self._due

    def sample(self, now: float, roots: Iterable[int]) -> None:
        """Record what the processes in `roots` and their descendants lost since the last sample."""
        cpu_before = time.process_time()
        self._throttles = self._throttles or control_group.throttles()
        before, after = self._samples[-1], _take_sample(now, roots, self._throttles.read())
        self._samples = [*self._samples[-2:], after]
        if _stayed_stopped(before, after):
            self._open_stop.append((now, now - before.time))
        else:
            self._losses += self._open_stop
            self._open_stop = []
            if seconds := seconds_starved(before, after):
                self._losses.append((now, seconds))
        cost = time.process_time() - cpu_before
        self._due = now + max(_SAMPLE_SECONDS, cost / _MAX_SAMPLING_SHARE)

    @property
    def seconds_of_cpu(self) -> float:
        """Return the CPU time that the job had used at the last sample."""
        return sum(self._samples[-1].process_seconds.values())

    def seconds_lost(self, since: float, *, stopped_from_outside: bool) -> float:
        """Return the time after `since` in which the job was starved, throttled or stopped."""
        losses = self._losses + (self._open_stop if stopped_from_outside else [])
        return sum(min(seconds, end - since) for end, seconds in losses if end > since)

    def is_blocked(self, roots: list[int]) -> bool:
        """Tell whether every thread of `roots` and their descendants sleeps, and has lately."""
        *earlier, latest = self._samples
        before = earlier[-1]
        if latest.time - before.time < _SAMPLE_SECONDS / 2 and len(earlier) > 1:
            before = earlier[-2]
        # Look a few times, to pass over a thread that woke only to check a lock.
        for _ in range(5):
            after = _take_sample(latest.time, roots, 0)
            if not any(_is_busy(tid, thread) for tid, thread in after.threads.items()):
                noticeable = _NOTICEABLE_CPU_SHARE * (after.time - before.time)
                return bool(after.threads) and _cpu_seconds(before, after) < noticeable
            time.sleep(0.002)
        return False


def seconds_starved(before: CpuSample, after: CpuSample) -> float:
    """Return how much sooner the job would have done this interval's work, given the CPUs."""
    elapsed = after.time - before.time
    if elapsed <= 0:
        return 0.0
    used = _cpu_seconds(before, after)
    waited = 0.0
    for tid, thread in after.threads.items():
        waited += _seconds_waited(before.threads.get(tid), thread, elapsed)

    # Beyond one thread for each core, the job's threads wait only for one another. The same goes
    # for a job that uses up a quota of a whole core or more.
    was_throttled = bool(before.threads) and after.times_throttled > before.times_throttled
    cores = 1 if was_throttled else len(after.core_seconds)
    wanted = min(used + waited, cores * elapsed)
    denied = wanted - used
    if not was_throttled and before.core_seconds.keys() == after.core_seconds.keys():
        used_by_all = sum(after.core_seconds.values()) - sum(before.core_seconds.values())
        denied = min(denied, used_by_all - used)
    parallelism = max(1.0, wanted / elapsed)
    return max(0.0, denied) / parallelism


def _seconds_waited(before: ThreadTimes | None, after: ThreadTimes, elapsed: float) -> float:
    if before is None:
        return min(elapsed, after.seconds_waited)
    if before.state == after.state == _RUNNABLE and before.times_slept == after.times_slept:
        # The kernel's count lacks a wait that is still going on, and time that a hypervisor took.
        return max(0.0, elapsed - (after.seconds_run - before.seconds_run))
    return min(elapsed, max(0.0, after.seconds_waited - before.seconds_waited))


def _cpu_seconds(before: CpuSample, after: CpuSample) -> float:
    by_threads = 0.0
    for tid, thread in after.threads.items():
        earlier = before.threads.get(tid)
        by_threads += max(0.0, thread.seconds_run - (earlier.seconds_run if earlier else 0.0))
    # Coarser, but includes the threads and children that came and went between the samples.
    by_processes = 0.0
    for pid, seconds in after.process_seconds.items():
        by_processes += seconds - before.process_seconds.get(pid, 0.0)
    return max(by_threads, by_processes - 2 * _CLOCK_TICK)


def _is_busy(tid: int, thread: ThreadTimes) -> bool:
    """Tell whether the thread can run, waits for a disk, or waits only for the supervisor."""
    if thread.state == "t":
        unhandled_stop = os.WSTOPPED | os.WNOHANG | os.WNOWAIT | kernel.WAIT_ALL
        with suppress(ChildProcessError):
            return os.waitid(os.P_PID, tid, unhandled_stop) is not None
    return thread.state in _BUSY


def _stayed_stopped(before: CpuSample, after: CpuSample) -> bool:
    are_stopped = all(thread.state in _STOPPED for thread in after.threads.values())
    return bool(after.threads) and are_stopped and before.threads == after.threads


def _take_sample(now: float, roots: Iterable[int], times_throttled: int) -> CpuSample:
    threads: dict[int, ThreadTimes] = {}
    process_seconds: dict[int, float] = {}
    cores: set[int] = set()
    pending = list(roots)
    while pending:
        pid = pending.pop()
        if pid in process_seconds:
            continue
        # Any process or thread may end while it is being read.
        with suppress(OSError):
            fields = read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()
            process_seconds[pid] = sum(map(int, fields[11:15])) * _CLOCK_TICK
            for tid in map(int, os.listdir(f"/proc/{pid}/task")):
                pending += children_of(pid, tid)
                if thread := read_thread(pid, tid):
                    threads[tid] = thread
                    with suppress(OSError):
                        cores |= os.sched_getaffinity(tid)
    return CpuSample(now, threads, process_seconds, _core_seconds(cores), times_throttled)


def children_of(pid: int, tid: int) -> list[int]:
    """Return the processes that one thread has started or adopted."""
    return [int(child) for child in read_text(f"/proc/{pid}/task/{tid}/children").split()]


def read_thread(pid: int, tid: int) -> ThreadTimes | None:
    """Return the thread's totals, or None if the process has no such live thread."""
    folder = f"/proc/{pid}/task/{tid}"
    status = _STATE_AND_SLEEPS.search(read_text(f"{folder}/status"))
    if not status or status[1] in _DEAD:
        return None
    run, waited, _ = (read_text(f"{folder}/schedstat") or "0 0 0").split()
    return ThreadTimes(status[1], int(status[2]), int(run) / 1e9, int(waited) / 1e9)


def _core_seconds(cores: set[int]) -> dict[int, float]:
    seconds = {}
    for core, columns in re.findall(r"^cpu(\d+) (.*)", read_text("/proc/stat"), re.MULTILINE):
        if int(core) in cores:
            user, nice, system, _idle, _disk_wait, *interrupts_and_steal = columns.split()[:8]
            ticks = sum(map(int, (user, nice, system, *interrupts_and_steal)))
            seconds[int(core)] = ticks * _CLOCK_TICK
    return seconds
