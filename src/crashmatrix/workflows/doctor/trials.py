"""The checks of `doctor` that try something for real, as a user's first cell would.

Each returns a description of what works, or raises `Unavailable` with a remedy.
"""

import re
import tempfile
from pathlib import Path

from crashmatrix.model.errors import Unavailable
from crashmatrix.model.jobs import Job, JobReport
from crashmatrix.model.limits import Limits, Resource
from crashmatrix.model.results import CellResult
from crashmatrix.model.sizes import in_units
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.runtimes.allowance import allowance_of
from crashmatrix.runtimes.container.daemon import connect
from crashmatrix.runtimes.host import host_runtime, machine_libdw, why_unconfinable
from crashmatrix.store.services import Services
from crashmatrix.workflows.run import RunRequest, run_cells

_REPRO = Path(__file__).with_name("trial")
_ENGINE_REMEDIES = {
    r"mounts? denied|bind source path|not shared|[Pp]ermission denied": (
        "the engine must be able to mount the cache and crashmatrix's own files: share their "
        "folders with it; for snap's Docker, keep both in your home and outside hidden folders"
    ),
    r"cgroup": "a rootless engine needs cgroup v2, and systemd's user session (dbus-user-session)",
    r"cannot pull|apt": "name a Debian image that the engine holds in CRASHMATRIX_BASE_IMAGE",
    r"": "see whether the engine runs anything, and whether it is on this machine",
}


def compiler(services: Services) -> str:
    cell = _cell(services)
    if cell.outcome is not Outcome.SEGFAULT:
        remedy = "install gcc and libc6-dev (Fedora: glibc-devel), or set CC to one that works"
        raise Unavailable(_failure(cell, remedy if cell.environment else ""))
    return f"built a module with {cell.compiler}"


def backtraces(services: Services) -> str:
    if not _shell(services).traced:
        raise Unavailable(
            "ptrace is not allowed, so there are no native frames and children's crashes go "
            "unnoticed: run `sudo sysctl kernel.yama.ptrace_scope=1`, or use --container"
        )
    if (cell := _cell(services)).outcome is not Outcome.SEGFAULT:
        raise Unavailable("not tried, since the C compiler's trial gave no crash to unwind")
    _require_stack(cell, "install libdw1 (Fedora: elfutils-libs), or use --container")
    whose = "the machine's" if machine_libdw() else "conda-forge's"
    return f"traced a crash and unwound it with {whose} libdw"


def engine(services: Services) -> str:
    name = connect(services).description
    if (cell := _cell(services, container=True)).outcome is not Outcome.SEGFAULT:
        said = f"{cell.message} {cell.stderr}"
        remedy = next(text for sign, text in _ENGINE_REMEDIES.items() if re.search(sign, said))
        raise Unavailable(f"{name} answers, but {_failure(cell, remedy)}")
    _require_stack(cell, "the engine's seccomp or AppArmor profile must allow ptrace")
    return f"{name}: built a module in a container, and unwound its crash"


def protection(services: Services) -> str:
    if not _shell(services).cache_protected:
        raise Unavailable(
            "user namespaces are not allowed, so a repro's writes to the cache are detected and "
            "repaired instead of refused; --container refuses them"
        )
    return "repros cannot write to the cache"


def shared_memory(services: Services) -> str:
    if not _shell(services).own_shared_memory:
        raise Unavailable(
            "user namespaces are not allowed, so cells share /dev/shm, and what C code leaves "
            "there stays; --container gives each its own"
        )
    return "each cell has its own"


def limits(services: Services) -> str:
    hog = "import time; held = b'x' * 60_000_000; time.sleep(20)"
    job = Job(argv=(), env={}, timeout=60, limits=Limits(memory=40 * 10**6))
    report = host_runtime(services).run_helper(job, "-I", "-S", "-c", hog)
    if report.exceeded is not Resource.MEMORY:
        raise Unavailable(
            "a program that went over its memory limit was not ended; /proc must be mounted and "
            "list each thread's children, or use --container"
        )
    most = allowance_of(services).defaults
    backed = "the supervisor and a control group"
    if not report.own_control_group:
        backed = "the supervisor alone, since you may make no control group"
    return (
        f"{in_units(most.memory or 0)} of memory, {most.processes:,} processes, "
        f"{in_units(most.disk or 0)} of disk and {in_units(most.output or 0)} of output, "
        f"enforced by {backed}"
    )


def confinement(services: Services) -> str:
    if reason := why_unconfinable(services):
        raise Unavailable(f"{reason}; `reduce` and `triage` use containers instead, or ask")
    host = host_runtime(services)
    with tempfile.NamedTemporaryFile(dir="/tmp") as victim:
        job = Job(argv=("/bin/sh", "-c", 'echo changed > "$0"', victim.name), env={}, timeout=60)
        report = host.run(host.confining(job, is_stranger=False))
        if victim.read():
            raise Unavailable(
                "a confined program changed a file outside its folder; use --container"
            )
    if report.ok:
        return "a confined program's writes were thrown away"
    return (
        "a confined program's writes were refused. With user namespaces and overlayfs they would "
        "be thrown away, and it would have a loopback of its own"
    )


def _shell(services: Services) -> JobReport:
    """Run an empty shell once, for what its report says about this machine."""
    job = Job(argv=("/bin/sh", "-c", ""), env={}, timeout=30, trace=True)
    return services.once("trial", lambda: host_runtime(services).run(job))


def _cell(services: Services, *, container: bool = False) -> CellResult:
    """Build and run the trial repro once. It segfaults on import."""

    def run() -> CellResult:
        options = {"python": "latest", "offline": services.settings.offline}
        request = RunRequest.of({"path": _REPRO, "container": container, **options})
        return run_cells(request, services.progress).run.cells[0]

    return services.once(("trial", container), run)


def _failure(cell: CellResult, remedy: str) -> str:
    return "; ".join(filter(None, (f"a trial ended in {cell.outcome}: {cell.message}", remedy)))


def _require_stack(cell: CellResult, remedy: str) -> None:
    """Raise `Unavailable` unless the stack has the faulting line and the interpreter's frames."""
    names = [frame.function or "" for frame in cell.frames]
    has_line = bool(names) and names[0] == "PyInit_trial" and cell.frames[0].line
    if not (has_line and any(name.startswith("PyImport_") for name in names)):
        top = " < ".join(name or "??" for name in names[:4])
        why = "; ".join(cell.notes) or f"the stack was {top}"
        raise Unavailable(f"a crash was not unwound ({why}); {remedy}")
