"""Keeping the names that supervisors find for places in binaries. A stack is never kept."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from crashmatrix.model.jobs import Job, JobReport
from crashmatrix.store.files import digest, write_atomically
from crashmatrix.store.services import Services


def folder_for(services: Services, runtime: str, libdw: str) -> str:
    """One for each runtime, so that what ran in a container has no say outside it."""
    name = f"places/{digest(runtime, libdw, _naming_code())}"

    def make() -> str:
        services.store.leases.hold(name)
        folder = services.store.root / name
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            folder.touch()
        return str(folder)

    return services.once(name, make)


def keep(job: Job, report: JobReport) -> JobReport:
    for name, learnt in report.places.items():
        if job.places and re.fullmatch("[0-9a-f]{8}", name):
            path, known = Path(job.places, name), {}
            with suppress(OSError, msgspec.DecodeError):
                known = msgspec.json.decode(path.read_bytes(), type=dict[str, msgspec.Raw])
            with suppress(OSError):
                write_atomically(path, msgspec.json.encode(known | learnt))
    return report


@cache
def _naming_code() -> str:
    """Another release may name the same place differently."""
    package = Path(__file__).with_name("supervisor")
    modules = ("places", "symbols", "demangle", "rust_names")
    return digest([(package / f"{name}.py").read_bytes() for name in modules])
