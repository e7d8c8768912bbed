"""Cache the symbol names that supervisors find for addresses in binaries, but never stacks."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from crashmatrix.model.jobs import Job, JobReport
from crashmatrix.store.files import digest, write_atomically
from crashmatrix.store.services import Services


def folder_for(services: Services, runtime: str, libdw: str) -> str:
    """Return a runtime's own cache folder, so that a container cannot affect the host's names."""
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
    """Save the names that a job's supervisor learnt, and return the report unchanged."""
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
    """Digest the code that names addresses, since another release may name them differently."""
    package = Path(__file__).with_name("supervisor")
    modules = ("places", "symbols", "demangle", "rust_names")
    return digest([(package / f"{name}.py").read_bytes() for name in modules])
