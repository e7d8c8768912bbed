"""What the kernel counts for this process's control group, in version 1 or 2."""

import os


class Counter:
    def __init__(self, controller: str, file_in_v1: str, file_in_v2: str, event: bytes) -> None:
        self._event = event
        candidates = _candidates(controller, file_in_v1, file_in_v2)
        self._path = next(filter(_is_readable, candidates), None)

    def read(self) -> int:
        if self._path is None:
            return 0
        with open(self._path, "rb", buffering=0) as file:
            words = file.read(512).split()
        return int(words[words.index(self._event) + 1]) if self._event in words else 0


def oom_kills() -> Counter:
    return Counter("memory", "memory.oom_control", "memory.events", b"oom_kill")


def refused_forks() -> Counter:
    return Counter("pids", "pids.events", "pids.events", b"max")


def throttles() -> Counter:
    return Counter("cpu", "cpu.stat", "cpu.stat", b"nr_throttled")


def _is_readable(path: str) -> bool:
    return os.access(path, os.R_OK)


def _candidates(controller: str, file_in_v1: str, file_in_v2: str) -> list[str]:
    candidates = []
    try:
        with open("/proc/self/cgroup") as lines:
            for line in lines:
                _, controllers, group = line.rstrip("\n").split(":", 2)
                # A container sees its own group at the root of the mount.
                for place in (group, ""):
                    if controller in controllers.split(","):
                        candidates.append(f"/sys/fs/cgroup/{controller}{place}/{file_in_v1}")
                    elif not controllers:
                        candidates.append(f"/sys/fs/cgroup{place}/{file_in_v2}")
    except OSError:
        return []
    return candidates
