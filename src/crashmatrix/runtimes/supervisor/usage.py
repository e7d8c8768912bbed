"""Measures the memory, threads and files that a job's processes hold, from /proc."""

import math
import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from .kernel import read_text
from .starvation import children_of

_FIELD = re.compile(r"^(\w+):\s+(\d+)", re.MULTILINE)
# Even an empty file takes room.
BYTES_PER_FILE = 4096


class ProcessUsage(NamedTuple):
    parent: int
    threads: int
    # Pages that a fork shares count in each process that has them.
    private_bytes: int
    shared_bytes: int
    page_table_bytes: int


class Memory(NamedTuple):
    """In bytes. Mapped files do not count, since the kernel can drop their pages."""

    private: int
    shared: int


class OpenFile(NamedTuple):
    descriptor: int
    path: str
    device: int
    size: int
    is_deleted: bool


def process_tree(roots: Iterable[int]) -> dict[int, ProcessUsage]:
    """Return these processes and their descendants, by process id."""
    processes: dict[int, ProcessUsage] = {}
    pending = list(roots)
    while pending:
        pid = pending.pop()
        if pid in processes or not (status := numbers_in(f"/proc/{pid}/status")):
            continue
        processes[pid] = ProcessUsage(
            parent=status["PPid"],
            threads=status["Threads"],
            private_bytes=(status.get("RssAnon", 0) + status.get("VmSwap", 0)) * 1024,
            shared_bytes=status.get("RssShmem", 0) * 1024,
            page_table_bytes=status.get("VmPTE", 0) * 1024,
        )
        with suppress(OSError):
            for tid in os.listdir(f"/proc/{pid}/task"):
                pending += children_of(pid, int(tid))
    return processes


def memory_at_most(processes: dict[int, ProcessUsage]) -> Memory:
    """Return a quick upper bound, which counts a shared page once for each process."""
    private = sum(
        process.private_bytes + process.page_table_bytes for process in processes.values()
    )
    return Memory(private, sum(process.shared_bytes for process in processes.values()))


def exact_memory(processes: dict[int, ProcessUsage]) -> Memory:
    """Count each page once. The kernel walks every page for this, so it is slow."""
    if len(processes) == 1:
        return memory_at_most(processes)
    totals = {pid: numbers_in(f"/proc/{pid}/smaps_rollup") for pid in processes}
    private = shared = 0
    for pid, process in processes.items():
        total = totals[pid]
        if _is_one_memory(total, totals.get(process.parent, {})):
            continue
        if "Pss_Anon" in total:
            private += (total["Pss_Anon"] + total["SwapPss"]) * 1024 + process.page_table_bytes
            shared += total["Pss_Shmem"] * 1024
        elif total:  # before Linux 5.3
            private += total["Pss"] * 1024
        else:  # it forbids a look, or has just ended or started another program
            private += numbers_in(f"/proc/{pid}/status").get("RssAnon", 0) * 1024
    return Memory(private, shared)


def _is_one_memory(child: dict[str, int], parent: dict[str, int]) -> bool:
    """Tell whether a child runs in its parent's memory, as it does between vfork and exec.

    A fork starts with no page of a file mapped. The two were read a moment apart.
    """
    if not (child and parent):
        return False
    in_files = [total["Rss"] - total["Anonymous"] for total in (child, parent)]
    has_same_files = math.isclose(*in_files, rel_tol=0.02)
    return has_same_files and math.isclose(child["Anonymous"], parent["Anonymous"], rel_tol=0.1)


def open_files(pids: Iterable[int]) -> list[OpenFile]:
    """Return the regular files that these processes have open, each once."""
    files: dict[tuple[int, int], OpenFile] = {}
    for pid in pids:
        try:
            descriptors = sorted(map(int, os.listdir(f"/proc/{pid}/fd")))
        except OSError:
            continue
        for descriptor in descriptors:
            link = f"/proc/{pid}/fd/{descriptor}"
            with suppress(OSError):
                status = os.stat(link)
                if stat.S_ISREG(status.st_mode) and (status.st_dev, status.st_ino) not in files:
                    files[status.st_dev, status.st_ino] = OpenFile(
                        descriptor=descriptor,
                        path=os.readlink(link),
                        device=status.st_dev,
                        size=status.st_blocks * 512,
                        is_deleted=status.st_nlink == 0,
                    )
    return list(files.values())


def bytes_written(pids: Iterable[int]) -> int:
    """Return what these processes, and the children that they reaped, have passed to `write`."""
    return sum(numbers_in(f"/proc/{pid}/io").get("wchar", 0) for pid in pids)


def size_of(paths: Iterable[str], changed_since_ns: int = 0) -> int:
    """Return the room that these files and folders take, with all that is in them."""
    total, seen, pending = 0, set(), list(paths)
    while pending:
        path = pending.pop()
        with suppress(OSError):
            status = os.lstat(path)
            if status.st_ino not in seen and status.st_ctime_ns >= changed_since_ns:
                seen.add(status.st_ino)
                total += max(BYTES_PER_FILE, status.st_blocks * 512)
            if stat.S_ISDIR(status.st_mode):
                pending += [f"{path}/{name}" for name in os.listdir(path)]
    return total


def used_on(folder: str) -> int:
    """Return the room that is in use on a folder's whole file system."""
    try:
        space = os.statvfs(folder)
    except OSError:
        return 0
    blocks, files = space.f_blocks - space.f_bfree, space.f_files - space.f_ffree
    return blocks * space.f_frsize + files * BYTES_PER_FILE


def numbers_in(path: str) -> dict[str, int]:
    """Read a file of /proc that has lines such as `Threads: 4`."""
    return {name: int(value) for name, value in _FIELD.findall(read_text(path))}
