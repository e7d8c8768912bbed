"""Watches whether a job passes its limits on memory, processes, disk or output.

The job is measured from outside, and no allocation or fork is refused below a limit. An rlimit
would instead break sanitizers, and turn a lack of memory into an exception or a crash.
"""

import math
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from . import kernel, usage
from .control_group import ControlGroup
from .shared_memory import SharedMemory

# `Resource` of `crashmatrix.model.limits`.
MEMORY, FREE_MEMORY, PROCESSES = "memory", "free-memory", "processes"
DISK, OUTPUT = "disk", "output"
_IN_BYTES = (MEMORY, DISK, OUTPUT)

# The next sample is due when a job that grows this fast could reach a limit.
_BYTES_PER_SECOND = 10 * 10**9
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.01, 0.25
_MAX_SAMPLING_SHARE = 0.1
# With less free than this, the machine is about to stall, whoever has taken the rest.
_MACHINE_RESERVE = 256 << 20


class LimitWatch:
    def __init__(
        self, job: dict[str, Any], home: str, memory: SharedMemory, group: ControlGroup
    ) -> None:
        """Start to watch, once `home` holds the job's files. A job may have no limits."""
        self._limits, self._memory, self._group = job["limits"], memory, group
        self._scratch = _GrowingFolder(home)
        self._entry = _GrowingFolder(job["entry"]) if job["entry"] else None
        discarded = job["confinement"] and job["confinement"]["discarded"]
        self._discarded = _GrowingFolder(discarded) if discarded else None
        self._segments_before = usage.used_on(memory.FOLDER)
        self._segments_seen_open: set[str] = set()
        self.exceeded: str | None = None
        # When the next sample is due, as a `time.monotonic()`.
        self.due = math.inf
        if self._limits:
            self.due = time.monotonic() + _pause_for(min(self._limits[name] for name in _IN_BYTES))

    def note_a_kill(self) -> None:
        """Record that a process of the job died of SIGKILL, perhaps for lack of memory."""
        self._group.saw_a_kill = True
        self.due = 0.0

    def check_counts(self, threads: int, piped_bytes: int) -> None:
        """Check the figures that the supervisor has anyway."""
        if self._limits and threads > self._limits[PROCESSES]:
            self.exceeded = self.exceeded or PROCESSES
        elif self._limits and piped_bytes > self._limits[OUTPUT]:
            self.exceeded = self.exceeded or OUTPUT

    def sample(self, roots: Iterable[int], piped_bytes: int) -> None:
        """Measure the processes in `roots` with their descendants, and what they have written."""
        self.exceeded = self.exceeded or self._refused_by_the_kernel()
        self.due = math.inf
        if self.exceeded or not self._limits:
            return
        began = time.monotonic()
        used = self._measure(usage.process_tree(roots), piped_bytes)
        over = [resource for resource, amount in used.items() if amount > self._limits[resource]]
        if over or _starves_the_machine(used[MEMORY]):
            self.exceeded = over[0] if over else FREE_MEMORY
        room = min(self._limits[resource] - used[resource] for resource in _IN_BYTES)
        now = time.monotonic()
        self.due = now + max(_pause_for(room), min(1.0, (now - began) / _MAX_SAMPLING_SHARE))

    def heaviest(self, pids: list[int]) -> int:
        """Return the process that, with its descendants, holds most of what was exceeded."""

        def weight(pid: int) -> int:
            processes = usage.process_tree([pid])
            if self.exceeded == PROCESSES:
                return sum(process.threads for process in processes.values())
            if self.exceeded in (DISK, OUTPUT):
                return usage.bytes_written(processes)
            return sum(usage.memory_at_most(processes))

        return max(pids, key=weight)

    def remove_segments(self) -> None:
        """Free what a job that was ended has left in the machine's /dev/shm."""
        if not self.exceeded:
            return
        for path in self._segments_seen_open & self._memory.new():
            with suppress(OSError):
                os.unlink(path)

    def _refused_by_the_kernel(self) -> str | None:
        if self._group.has_killed_for_memory():
            return MEMORY if self._group.has_reached_its_memory_cap() else FREE_MEMORY
        return PROCESSES if self._group.has_refused_a_fork() else None

    def _measure(
        self, processes: dict[int, usage.ProcessUsage], piped_bytes: int
    ) -> dict[str, int]:
        output, disk, in_memory, in_entry = piped_bytes, 0, 0, 0
        for file in usage.open_files(processes):
            if file.path.startswith("/memfd:"):
                in_memory += file.size
            elif file.path.startswith(f"{self._memory.FOLDER}/") and not self._memory.is_own:
                self._segments_seen_open.add(file.path)
                in_memory += file.size if file.is_deleted else 0
            elif file.is_deleted and file.device == self._scratch.device:
                disk += file.size
                # That is how pytest captures a test's output.
                output += file.size if file.descriptor in (1, 2) else 0
            elif file.is_deleted and self._entry and file.device == self._entry.device:
                in_entry += file.size
        matters_from = self._limits[DISK] - disk
        if self._scratch.is_in_memory:
            matters_from = min(matters_from, self._limits[MEMORY] // 16)
        # What others free on the same disk can hide growth, so the last sample always walks.
        disk += self._scratch.growth(matters_from) if processes else self._scratch.walk()
        in_memory += disk if self._scratch.is_in_memory else 0
        if self._entry:
            room = self._limits[DISK] - disk - in_entry
            disk += in_entry + (self._entry.growth(room) if processes else self._entry.walk())
        if self._discarded:
            discarded = self._discarded.growth_of_its_file_system()
            disk, in_memory = disk + discarded, in_memory + discarded
        in_memory += self._segment_bytes(processes)
        return {
            OUTPUT: output,
            PROCESSES: sum(process.threads for process in processes.values()),
            DISK: disk,
            MEMORY: self._memory_with(in_memory, processes),
        }

    def _memory_with(self, file_bytes: int, processes: dict[int, usage.ProcessUsage]) -> int:
        """Add up the processes' memory and that of files, which they may have mapped."""

        def total(memory: usage.Memory) -> int:
            return memory.private + max(memory.shared, file_bytes)

        amount = total(usage.memory_at_most(processes))
        # Twice, since a page is counted again if a process that shared it exits meanwhile.
        for _ in range(2):
            if amount > self._limits[MEMORY] or _starves_the_machine(amount):
                amount = total(usage.exact_memory(processes))
        return amount

    def _segment_bytes(self, processes: Iterable[int]) -> int:
        growth = max(0, usage.used_on(self._memory.FOLDER) - self._segments_before)
        if self._memory.is_own:
            return growth + self._memory.system_v_bytes()
        # Others write there too, so a job is charged no more than it has written anywhere.
        return growth and min(usage.size_of(self._memory.new()), usage.bytes_written(processes))


class _GrowingFolder:
    """Measures how much a job has added to a folder, walking it only when that may matter."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.device = os.stat(path).st_dev
        self.is_in_memory = kernel.is_tmpfs(path)
        self._used_at_first = self._used = usage.used_on(path)
        self._at_most = 0
        self._walked = 0
        # The files that the job was given do not count.
        self._started = time.time_ns()

    def growth_of_its_file_system(self) -> int:
        return max(0, usage.used_on(self._path) - self._used_at_first)

    def growth(self, matters_from: int) -> int:
        """Return 0 while the whole file system has grown by less than `matters_from`."""
        used = usage.used_on(self._path)
        has_changed = used != self._used
        self._at_most += max(0, used - self._used)
        self._used = used
        if has_changed and self._at_most > matters_from:
            self.walk()
        elif has_changed:
            self._walked = 0
        return self._walked

    def walk(self) -> int:
        self._at_most = self._walked = usage.size_of([self._path], self._started)
        return self._walked


def _pause_for(room: int) -> float:
    """Return the seconds until the next sample, given the bytes left below the nearest limit."""
    return min(_LONGEST_PAUSE, max(_SHORTEST_PAUSE, room / _BYTES_PER_SECOND))


def _starves_the_machine(held: int) -> bool:
    """Tell whether memory is about to run out, and ending a job that holds so much would help."""
    if held < 2 * _MACHINE_RESERVE:
        return False
    available = usage.numbers_in("/proc/meminfo").get("MemAvailable")
    return available is not None and available * 1024 < _MACHINE_RESERVE
