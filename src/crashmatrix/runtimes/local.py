"""Supervisors that are processes of this machine, and the services that run tools in them."""

import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from crashmatrix.config.settings import Settings
from crashmatrix.model.jobs import SYSTEM_PATH, Job, JobReport
from crashmatrix.model.machine import require_linux
from crashmatrix.model.privacy import home_folder
from crashmatrix.model.progress import Progress
from crashmatrix.runtimes.pool import SupervisorPool
from crashmatrix.store.damage import DamageGuard
from crashmatrix.store.entries import Store
from crashmatrix.store.listings import Listings
from crashmatrix.store.provisioned import Provisioned, RunLongMemo
from crashmatrix.store.services import Services

# The folder that holds the package `supervisor`.
RUNTIMES = Path(__file__).parent
_CLEAN_UP_SECONDS = 40


def supervisor_arguments(package: Path, module: str = "serve") -> list[str]:
    """Return Python's arguments for a supervisor. Without `site`, it starts and forks fast."""
    start = f"sys.path.append({str(package)!r}); from supervisor.{module} import main; main()"
    return ["-I", "-S", "-X", "utf8", "-c", f"import sys; {start}"]


def tool_environment() -> dict[str, str]:
    """Return the variables for package managers, with the user's proxies and certificates."""
    unwanted = ("PYTHON", "VIRTUAL_ENV", "CONDA_PREFIX", "LC_", "FORCE_COLOR")
    # These would have uv choose or refuse interpreters, which is for crashmatrix to do.
    uv_python = re.compile(
        r"UV_(PYTHON(_PREFERENCE|_DOWNLOADS)?|(NO_)?MANAGED_PYTHON|SYSTEM_PYTHON)"
    )
    kept = {
        name: value
        for name, value in os.environ.items()
        if not (name.startswith(unwanted) or uv_python.fullmatch(name))
        and (name + value).isprintable()
    }
    if home := home_folder():
        kept["HOME"] = home
    return {"PATH": SYSTEM_PATH, **kept, "LC_ALL": "C.UTF-8"}


class LocalLink:
    """A connection to a supervisor that is a process of this machine."""

    def __init__(self, *arguments: str) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            # In a session of its own, no Ctrl-C or group kill keeps it from cleaning up.
            self._process = subprocess.Popen(
                [sys.executable, *supervisor_arguments(RUNTIMES), *arguments],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.PIPE,
                env={
                    name: value
                    for name, value in os.environ.items()
                    if name in ("TMPDIR", "LD_LIBRARY_PATH")
                },
                cwd="/",
                start_new_session=True,
            )
        self._lines = self._socket.makefile("rb")

    def send(self, line: bytes) -> None:
        self._socket.sendall(line)

    def receive(self) -> bytes:
        return self._lines.readline()

    def hang_up(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def release(self, scratch_root: str | None) -> str:
        try:
            _, said = self._process.communicate(timeout=_CLEAN_UP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            _, said = self._process.communicate()
        self._lines.close()
        self._socket.close()
        if scratch_root and self._process.returncode:
            shutil.rmtree(scratch_root, ignore_errors=True)
        return said.decode(errors="replace")


def open_services(settings: Settings, progress: Progress | None = None) -> Services:
    """Create the services of one invocation, which the caller must close."""
    require_linux()
    progress = progress or Progress()
    store, tools = Store(settings, progress), SupervisorPool(LocalLink)
    provisioned = Provisioned(store.leases)
    services = Services(
        settings=settings,
        progress=progress,
        store=store,
        listings=Listings(settings, progress),
        guard=DamageGuard(store, provisioned),
        run_tool=partial(_run_tool, tools),
        run_as_tool=tools.run,
        once=RunLongMemo(store.leases),
        provisioned=provisioned,
        resources=ExitStack(),
    )
    for resource in (store, services.guard, tools):
        services.on_close(resource.close)
    return services


def _run_tool(
    pool: SupervisorPool,
    *argv: str | Path,
    cwd: Path | None = None,
    env: dict[str, str] | None = None,
    files: dict[str, bytes] | None = None,
) -> JobReport:
    """Run one of the machine's tools through a supervisor, so that it ends with the harness."""
    job = Job(
        argv=tuple(map(str, argv)),
        env=tool_environment() | (env or {}),
        cwd=str(cwd) if cwd else None,
        files=files or {},
        timeout=3600,
        keep=64 << 20,
    )
    return pool.run(job)
