"""Running programs directly on this machine."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from crashmatrix.runtimes.jobs import SYSTEM_PATH, Job, Report
from crashmatrix.runtimes.pool import SupervisorPool

PACKAGE = Path(__file__).parent.parent
_CLEAN_UP_SECONDS = 40


def supervisor_arguments(package: Path) -> list[str]:
    """What follows `python`. Isolated and without `site`, it starts fast and forks cheaply."""
    start = f"sys.path.append({str(package)!r}); from supervisor.serve import main; main()"
    return ["-I", "-S", "-X", "utf8", "-c", f"import sys; {start}"]


def tool_environment() -> dict[str, str]:
    """For package managers, which need the user's proxies, mirrors and certificates."""
    unwanted = ("PYTHON", "VIRTUAL_ENV", "CONDA_PREFIX", "LC_", "FORCE_COLOR")
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(unwanted) and (name + value).isprintable()
    }
    return {"PATH": SYSTEM_PATH, "HOME": str(Path.home()), **kept, "LC_ALL": "C.UTF-8"}


class _HostLink:
    def __init__(self, *arguments: str) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            # In a session of its own, no Ctrl-C or group kill keeps it from cleaning up.
            self._process = subprocess.Popen(
                [sys.executable, *supervisor_arguments(PACKAGE), *arguments],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.PIPE,
                env={k: v for k, v in os.environ.items() if k in ("TMPDIR", "LD_LIBRARY_PATH")},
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


class HostRuntime:
    name = "host"
    identity = "host"
    emulated = False

    def __init__(self, cache_dir: Path) -> None:
        self.env = {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8"}
        self._cache_dir = cache_dir
        self._programs = SupervisorPool(self._start_protecting_cache)
        self._tools = SupervisorPool(_HostLink)

    def run(self, job: Job) -> Report:
        return self._programs.run(job)

    def start_ahead(self, count: int) -> None:
        with suppress(OSError):  # said by the cell that needs one
            self._programs.start_ahead(count)

    def run_writing(self, job: Job, folder: Path) -> Report:
        return self._tools.run(job)

    def run_tool(
        self,
        *argv: str | Path,
        cwd: Path | None = None,
        env: dict[str, str] | None = None,
        files: dict[str, bytes] | None = None,
        timeout: float = 3600,
    ) -> Report:
        """Run one of the machine's own tools, so that it too ends when the harness does."""
        job = Job(
            argv=tuple(map(str, argv)),
            env=tool_environment() | (env or {}),
            cwd=str(cwd) if cwd else None,
            files=files or {},
            timeout=timeout,
            keep=64 << 20,
        )
        return self._tools.run(job)

    def close(self) -> None:
        self._programs.close()
        self._tools.close()

    def _start_protecting_cache(self) -> _HostLink:
        self._cache_dir.mkdir(parents=True, exist_ok=True)
        return _HostLink(str(self._cache_dir))
