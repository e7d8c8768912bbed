"""How a check changes a job, and what several checks need."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from crashmatrix.environments.checks.free_lists import preload_for
from crashmatrix.environments.interpreter import Interpreter
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import Unsupported
from crashmatrix.model.jobs import Job
from crashmatrix.model.python_arguments import PythonArguments
from crashmatrix.model.vocabulary import Build, Libc
from crashmatrix.store.services import Services


class Setup(msgspec.Struct, frozen=True, kw_only=True):
    # A tool with its options, then those that send its report to the logs, then what it starts.
    tool: tuple[str, ...] = ()
    to_logs: tuple[str, ...] = ()
    loader: tuple[str, ...] = ()
    # In place of what follows `python`.
    arguments: tuple[str, ...] = ()
    # These replace the case's own variables.
    env: dict[str, str] = {}
    log_env: dict[str, str] = {}
    slowdown: float = 1
    # What the check cannot see in this cell.
    blind_spots: tuple[str, ...] = ()
    sees_children: bool = True

    def applied(self, job: Job, *, logged: bool) -> Job:
        """Return the job under this check. Without `logged`, the tool reports to standard error."""
        return replace(
            job,
            launcher=(*self.tool, *(self.to_logs if logged else ()), *self.loader),
            argv=(job.argv[0], *self.arguments) if self.arguments else job.argv,
            env=job.env | self.env | (self.log_env if logged else {}),
            timeout=job.timeout * self.slowdown,
            has_logs=job.has_logs or (logged and bool(self.to_logs or self.log_env)),
        )


def require_glibc(libc: Libc, tool: str) -> None:
    if libc is not Libc.GLIBC:
        raise Unsupported(f"{tool} is not at hand for {libc}; use --libc glibc")


def require_native_glibc(interpreter: Interpreter, tool: str, *unfit: Build) -> None:
    found = interpreter.environment
    if found.emulated:
        raise Unsupported(f"{tool} does not run under emulation; use an {found.arch} machine")
    require_glibc(found.libc, tool)
    if found.build in unfit:
        raise Unsupported(f"{tool} cannot run beside the sanitizer of a --build {found.build}")


def watching_objects(
    services: Services, interpreter: Interpreter, cell: Cell, tool_runtime: str = ""
) -> Setup:
    """Make Python give each dead object back to `free`, where a tool notices it.

    Python would keep them in its allocator's pools and on free lists. `tool_runtime` names the
    libraries that must be preloaded before any other.
    """
    env: dict[str, str] = {}
    library, blind_spots = preload_for(services, interpreter)
    if preloaded := list(filter(None, (tool_runtime, cell.env.get("LD_PRELOAD"), library))):
        env["LD_PRELOAD"] = " ".join(preloaded)
    if interpreter.environment.build is Build.ASAN:  # which is built without the pools
        return Setup(env=env, blind_spots=blind_spots)
    if PythonArguments.of(cell.arguments).ignore_variables:
        raise Unsupported(
            f"the {cell.check} check needs PYTHONMALLOC=malloc, which -E and -I ignore; drop them"
        )
    if not interpreter.facts.free_threaded:
        return Setup(env=env | {"PYTHONMALLOC": "malloc"}, blind_spots=blind_spots)
    return Setup(
        env=env | {"PYTHONMALLOC": "debug"},
        blind_spots=(
            "a free-threaded build keeps its objects in mimalloc, so the check sees the misuse of "
            "one only if that leads to a bad address; a build with the GIL shows more",
        ),
    )


def cached_copy(services: Services, name: str) -> str:
    """Copy a file of this package into the cache, where containers can read it."""
    content = Path(__file__).with_name(name).read_bytes()
    return str(services.store.folder_with({name: content}) / name)
