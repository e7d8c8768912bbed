"""Compiling a module, letting it crash and unwinding it, as a user's first cell would."""

import re
from pathlib import Path

from crashmatrix.model.errors import Unavailable
from crashmatrix.model.jobs import Job, JobReport
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.runtimes.container.daemon import connect
from crashmatrix.runtimes.host import host_runtime, machine_libdw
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


def _shell(services: Services) -> JobReport:
    job = Job(argv=("/bin/sh", "-c", ""), env={}, timeout=30, trace=True)
    return services.once("trial", lambda: host_runtime(services).run(job))


def _cell(services: Services, *, container: bool = False) -> CellResult:
    def run() -> CellResult:
        options = {"python": "latest", "offline": services.settings.offline}
        request = RunRequest.of({"path": _REPRO, "container": container, **options})
        return run_cells(request, services.progress).run.cells[0]

    return services.once(("trial", container), run)


def _failure(cell: CellResult, remedy: str) -> str:
    return "; ".join(filter(None, (f"a trial ended in {cell.outcome}: {cell.message}", remedy)))


def _require_stack(cell: CellResult, remedy: str) -> None:
    """From the faulting line, through the interpreter's own frames."""
    names = [frame.function or "" for frame in cell.frames]
    has_line = bool(names) and names[0] == "PyInit_trial" and cell.frames[0].line
    if not (has_line and any(name.startswith("PyImport_") for name in names)):
        why = "; ".join(cell.notes) or f"the stack was {' < '.join(n or '??' for n in names[:4])}"
        raise Unavailable(f"a crash was not unwound ({why}); {remedy}")
