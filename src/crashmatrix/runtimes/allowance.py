"""How much of the machine cells may use, on the host and in containers together.

A cell may use most of what is free. While others run beside it, it gets only its share of that,
and if it needs more it runs again, alone. So `--jobs` changes no outcome, and all cells together
never take more than one of them may.
"""

import os
import resource
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import asdict, replace

from crashmatrix.model.jobs import Job, JobReport
from crashmatrix.model.limits import Limits, Resource
from crashmatrix.runtimes.supervisor.kernel import read_text
from crashmatrix.runtimes.supervisor.usage import numbers_in
from crashmatrix.runtimes.turns import Turns
from crashmatrix.store.services import Services

_SHARE_OF_FREE_MEMORY = 0.75
_MAX_PROCESSES = 8192
_MAX_DISK, _MAX_OUTPUT = 10 * 10**9, 4 * 10**9
# A machine with less to spare than this is still asked for it, or nothing at all could run.
_LEAST = Limits(memory=200 * 10**6, processes=64, disk=100 * 10**6)
_CGROUPS = Path("/sys/fs/cgroup")


def allowance_of(services: Services) -> "Allowance":
    return services.once("allowance", lambda: Allowance(default_limits(), services.settings.jobs))


class Allowance:
    def __init__(self, defaults: Limits, jobs: int) -> None:
        self.defaults = defaults
        self._jobs = jobs
        self._turns = Turns()

    def limits_for(self, asked: Limits) -> Limits:
        """Return the limits that were asked for, with the machine's in place of the rest."""
        given = {name: value for name, value in asdict(asked).items() if value}
        return replace(self.defaults, **given)

    def run(self, job: Job, execute: Callable[[Job], JobReport]) -> JobReport:
        """Run a job within its limits, through `execute`. A job without limits just runs."""
        if job.limits is None:
            return execute(job)
        limits = self.limits_for(job.limits)
        share = self._share_of(limits)
        with self._turns.beside_others():
            report = execute(replace(job, limits=share))
        if report.exceeded and self._may_fit_alone(report.exceeded, share, limits):
            first = report.with_caveat("it needed more than its share of the machine")
            with self._turns.alone():
                report = replace(execute(replace(job, limits=limits)), replaced=(first,))
        if report.exceeded:
            report = replace(report, limit_message=limits.message_for(report.exceeded))
        return report

    def _share_of(self, limits: Limits) -> Limits:
        shares = {}
        for name in (Resource.MEMORY, Resource.PROCESSES, Resource.DISK):
            share = max(getattr(_LEAST, name), getattr(self.defaults, name) // self._jobs)
            shares[str(name)] = min(share, getattr(limits, name))
        return replace(limits, **shares) if self._jobs > 1 else limits

    def _may_fit_alone(self, exceeded: Resource, share: Limits, limits: Limits) -> bool:
        if exceeded is Resource.FREE_MEMORY:
            return self._jobs > 1
        return bool(getattr(share, exceeded) < getattr(limits, exceeded))


def default_limits() -> Limits:
    """Return the limits that fit what this machine has free now."""
    memory = int(free_memory() * _SHARE_OF_FREE_MEMORY)
    return Limits(
        memory=max(_LEAST.memory or 0, memory - memory % 10**8),
        processes=max(_LEAST.processes or 0, min(_MAX_PROCESSES, free_processes() // 2)),
        disk=max(_LEAST.disk or 0, min(_MAX_DISK, _free_disk() // 2)),
        output=_MAX_OUTPUT,
    )


def free_memory(cgroups: Path = _CGROUPS) -> int:
    """Return the bytes that are available on the machine, and in each of our control groups."""
    amounts = [numbers_in("/proc/meminfo").get("MemAvailable", 4 << 20) * 1024]
    for group in _groups_above(cgroups, "memory"):
        cap = _number_in(group / "memory.max") or _number_in(group / "memory.limit_in_bytes")
        if cap:
            words = read_text(f"{group}/memory.stat").split()
            held = dict(zip(words[::2], words[1::2], strict=False))
            # Version 2's names, or else version 1's. Cached files would make room.
            kinds = ("anon", "shmem") if "anon" in held else ("total_rss", "total_shmem")
            amounts.append(cap - sum(int(held.get(kind, 0)) for kind in kinds))
    return min(amounts)


def free_processes(cgroups: Path = _CGROUPS) -> int:
    """Return how many more processes and threads the kernel would let this user start."""
    caps = [_number_in(Path("/proc/sys/kernel", name)) for name in ("pid_max", "threads-max")]
    running = read_text("/proc/loadavg").partition("/")[2].partition(" ")[0]
    amounts = [cap - int(running or 0) for cap in caps if cap]
    if (of_the_user := resource.getrlimit(resource.RLIMIT_NPROC)[0]) > 0 and os.geteuid():
        amounts.append(of_the_user)
    for group in _groups_above(cgroups, "pids"):
        if cap := _number_in(group / "pids.max"):
            amounts.append(cap - _number_in(group / "pids.current"))
    return min(amounts, default=2 * _MAX_PROCESSES)


def _free_disk() -> int:
    """Return the room where the supervisor makes its scratch folders."""
    for folder in ("/tmp", "/var/tmp"):
        with suppress(OSError):
            if os.access(folder, os.W_OK) and not os.statvfs(folder).f_flag & os.ST_NOEXEC:
                return shutil.disk_usage(folder).free
    return 2 * _MAX_DISK


def _groups_above(mount: Path, controller: str) -> Iterator[Path]:
    """Yield the folder of this process's control group, and of each group that holds it."""
    for line in read_text("/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(",") or not controllers:
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                yield mount / (controller if controllers else "") / group


def _number_in(path: Path) -> int:
    """Return 0 for a file that is missing, or that says `max`."""
    text = read_text(str(path)).strip()
    return int(text) if text.isdecimal() else 0
