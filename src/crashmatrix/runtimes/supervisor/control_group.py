"""Control groups, version 1 or 2: what the kernel counts in ours, and a group for programs."""

import os
from contextlib import suppress
from typing import Any

from .kernel import read_text

_MOUNT = "/sys/fs/cgroup"
_PREFIX = "crashmatrix-"
# The kernel's caps lie above a job's limits. They count cached files too, and make a fork fail,
# so they serve only for a job that grows faster than it is sampled.
SPARE_BYTES, SPARE_PROCESSES = 256 << 20, 64


class GroupCounter:
    """A named counter in a cgroup file, read from the first of several paths that is readable."""

    def __init__(self, paths: list[str], name: str) -> None:
        self._name = name
        self._path = next((path for path in paths if os.access(path, os.R_OK)), None)

    def read(self) -> int:
        words = read_text(self._path).split() if self._path else []
        return int(words[words.index(self._name) + 1]) if self._name in words else 0


class ControlGroup:
    """The group in which programs run: a new one where the user may make one, else ours."""

    def __init__(self, *, wants_own: bool, is_container: bool) -> None:
        self._memory = _make_group("memory") if wants_own else None
        self._pids = _make_group("pids") if wants_own else None
        self._caps: dict[str, Any] | None = None
        self.is_own = self._memory is not None
        # In a group that others share, an event may be theirs.
        self._has_own_memory = self.is_own or is_container
        memory = [self._memory] if self._memory else _folders("memory")
        pids = []
        if self._pids:
            pids = [self._pids]
        elif is_container:
            pids = _folders("pids")
        self._kills = GroupCounter(
            _files(memory, "memory.oom_control", "memory.events"), "oom_kill"
        )
        self._refusals = GroupCounter(_files(pids, "pids.events"), "max")
        self._at_cap = GroupCounter(_files(memory, "memory.events"), "oom")
        self._memory_folders = memory
        self._before = self._events()
        # Whether a process of the job has died of SIGKILL.
        self.saw_a_kill = False

    def begin(self, limits: dict[str, Any] | None) -> None:
        """Set the caps for the next job, and count its events from here."""
        self._before, self.saw_a_kill = self._events(), False
        if limits == self._caps:
            return
        self._caps = limits
        if self._memory:
            cap = limits["memory"] + SPARE_BYTES if limits else None
            _write(f"{self._memory}/memory.max", cap or "max")
            _write(f"{self._memory}/memory.limit_in_bytes", cap or -1)
        if self._pids:
            cap = limits["processes"] + SPARE_PROCESSES if limits else None
            _write(f"{self._pids}/pids.max", cap or "max")

    def join(self) -> None:
        """Move this process, which has one thread, into the group."""
        for folder in {self._memory, self._pids} - {None}:
            # Version 1 moves a single thread without waiting for all the CPUs.
            if not _write(f"{folder}/tasks", 0):
                _write(f"{folder}/cgroup.procs", 0)

    def has_killed_for_memory(self) -> bool:
        is_ours = self._has_own_memory or self.saw_a_kill
        return is_ours and self._kills.read() > self._before[0]

    def has_refused_a_fork(self) -> bool:
        return self._refusals.read() > self._before[1]

    def has_reached_its_memory_cap(self) -> bool:
        """Tell whether memory ran out at this group's own cap, and not further up."""
        if not self._has_own_memory:
            return False
        for folder in self._memory_folders:
            if peak := read_text(f"{folder}/memory.max_usage_in_bytes"):  # version 1
                return int(peak) > 0.95 * int(read_text(f"{folder}/memory.limit_in_bytes"))
        return self._at_cap.read() > self._before[2]

    def remove(self) -> None:
        for folder in filter(None, {self._memory, self._pids}):
            with suppress(OSError):
                os.rmdir(folder)

    def _events(self) -> tuple[int, int, int]:
        return self._kills.read(), self._refusals.read(), self._at_cap.read()


def throttles() -> GroupCounter:
    """Return the counter of how often this process's group was throttled for CPU."""
    return GroupCounter(_files(_folders("cpu"), "cpu.stat"), "nr_throttled")


def _make_group(controller: str) -> str | None:
    """Return the folder of a new group with this controller, or None if none can be made."""
    for own in _folders(controller):
        if os.path.exists(f"{own}/tasks"):
            return _make_group_in(own)
        if not os.path.exists(f"{own}/cgroup.procs"):
            continue
        # In version 2, a group that holds processes can have no groups with limits. So ours goes
        # beside it, if that place is delegated to the user and no limit is escaped that way.
        parent = os.path.dirname(own)
        is_offered = controller in read_text(f"{parent}/cgroup.subtree_control").split()
        caps = (read_text(f"{own}/{name}") for name in ("memory.max", "memory.high", "cpu.max"))
        if is_offered and os.geteuid() and all(cap[:3] in ("", "max") for cap in caps):
            return _make_group_in(parent)
    return None


def _make_group_in(parent: str) -> str | None:
    folder = f"{parent}/{_PREFIX}{os.getpid()}"
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError:
        return None
    for name in os.listdir(parent):
        if name.startswith(_PREFIX) and not os.path.exists(f"/proc/{name.removeprefix(_PREFIX)}"):
            with suppress(OSError):  # its supervisor was killed
                os.rmdir(f"{parent}/{name}")
    return folder


def _write(path: str, value: object) -> bool:
    with suppress(OSError), open(path, "r+b", buffering=0) as file:
        file.write(str(value).encode())
        return True
    return False


def _files(folders: list[str], *names: str) -> list[str]:
    return [f"{folder}/{name}" for folder in folders for name in names]


def _folders(controller: str) -> list[str]:
    """Return the places where this process's group for a controller may be mounted."""
    folders = []
    for line in read_text("/proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        # A container sees its own group at the root of the mount.
        for place in (group.rstrip("/"), ""):
            if controller in controllers.split(","):
                folders.append(f"{_MOUNT}/{controller}{place}")
            elif not controllers:
                folders.append(f"{_MOUNT}{place}")
    return folders
