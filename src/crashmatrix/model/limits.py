"""The limits on what one run of a cell may use."""

from enum import StrEnum

import msgspec

from crashmatrix.model.sizes import in_units
from crashmatrix.model.vocabulary import Outcome


class Resource(StrEnum):
    MEMORY = "memory"
    # The run was within its limit, but the machine as a whole had no memory left.
    FREE_MEMORY = "free-memory"
    PROCESSES = "processes"
    DISK = "disk"
    OUTPUT = "output"

    @property
    def outcome(self) -> Outcome:
        is_memory = self in (Resource.MEMORY, Resource.FREE_MEMORY)
        return Outcome.OUT_OF_MEMORY if is_memory else Outcome.OVER_LIMIT


class Limits(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Resource limits, in bytes or in processes and threads. None means the default."""

    memory: int | None = None
    processes: int | None = None
    disk: int | None = None
    output: int | None = None

    def options(self) -> list[tuple[str, object]]:
        """Return the command line's options that ask for these limits."""
        return [
            ("--memory-limit", self.memory and _as_typed(self.memory)),
            ("--process-limit", self.processes),
            ("--disk-limit", self.disk and _as_typed(self.disk)),
            ("--output-limit", self.output and _as_typed(self.output)),
        ]

    def message_for(self, exceeded: Resource) -> str:
        """Say which limit a run has passed, and how to raise it."""
        match exceeded:
            case Resource.FREE_MEMORY:
                return "the machine ran out of memory; free some, or lower --jobs"
            case Resource.MEMORY:
                limit, option = f"memory limit of {in_units(self.memory or 0)}", "memory"
            case Resource.PROCESSES:
                limit, option = f"limit of {self.processes:,} processes and threads", "process"
            case Resource.DISK:
                limit, option = f"disk limit of {in_units(self.disk or 0)}", "disk"
            case Resource.OUTPUT:
                limit, option = f"output limit of {in_units(self.output or 0)}", "output"
        return f"it went over the {limit}; --{option}-limit raises that"


def _as_typed(size: int) -> str:
    """Return a short text that `parse_size` reads as exactly this size."""
    for unit, factor in (("G", 10**9), ("GiB", 1 << 30), ("M", 10**6), ("MiB", 1 << 20)):
        if size % factor == 0:
            return f"{size // factor}{unit}"
    return f"{size / 1000:.3f}".rstrip("0").rstrip(".") + "k"
