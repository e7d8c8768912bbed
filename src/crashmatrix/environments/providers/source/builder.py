"""Running the steps of a build where its compiler is, and keeping the log of one that fails."""

import re
import shlex
from pathlib import Path

from crashmatrix.environments.builds import QUIET_SANITIZERS
from crashmatrix.model.errors import HarnessError, Unavailable
from crashmatrix.model.jobs import Job, JobReport
from crashmatrix.runtimes.protocol import Toolchain
from crashmatrix.store.files import digest
from crashmatrix.store.services import Services

_STEP_SECONDS = 4 * 3600
_LOG_LINES_SHOWN = 30
_CAUSE = re.compile(r"^.*(?:\berror:|Error:|undefined reference).*", re.MULTILINE)


class BuildFailed(Unavailable):
    """A step ran to its end and failed: these sources do not build with this compiler."""


class SourceBuilder:
    def __init__(self, services: Services, toolchain: Toolchain, what: str) -> None:
        self.services = services
        self.toolchain = toolchain
        self.what = what
        self._log: list[str] = []
        jobs, tools = toolchain.runtime.make(toolchain)
        own = {"CC": shlex.join(toolchain.command), **QUIET_SANITIZERS}
        self._env = toolchain.runtime.env | toolchain.env | tools | own
        self.make = ("make", f"-j{jobs}")

    def attempt(self, folder: Path, *argv: str, env: dict[str, str] | None = None) -> JobReport:
        """Run a command in `folder`, which it may change, as it may the folders beside it."""
        job = Job(
            argv=("/bin/sh", "-c", 'exec "$@" 2>&1', "sh", *argv),
            env=self._env | (env or {}),
            cwd=str(folder),
            timeout=_STEP_SECONDS,
            keep=16 << 20,
        )
        report = self.toolchain.runtime.run_writing(job, folder.parent)
        self._log.append(f"$ {shlex.join(argv)}\n{report.output}")
        return report

    def step(self, doing: str, folder: Path, *argv: str, env: dict[str, str] | None = None) -> str:
        """Run a step and return its output. If it fails, save the log and raise."""
        with self.services.progress.activity(f"{doing} {self.what}"):
            report = self.attempt(folder, *argv, env=env)
        if report.ok:
            return report.output
        if "./configure" in argv and (details := folder / "config.log").exists():
            self._log.append(f"$ cat config.log\n{details.read_text('utf-8', 'replace')}")
        lines = report.output.strip().splitlines()[-_LOG_LINES_SHOWN:] or ["it said nothing"]
        cause = _CAUSE.search(report.output)
        trouble = _machine_trouble(report)
        reason = trouble or (cause[0] if cause else lines[-1]).strip()[:300]
        kind = HarnessError if trouble else BuildFailed
        message = f"{doing} {self.what} failed: {reason}; the log is {self._keep_log(folder)}"
        raise kind(message, "\n".join(lines))

    def _keep_log(self, folder: Path) -> Path:
        name = f"build-{digest(self.what, folder)}.log"
        path = self.services.settings.cache_dir / "logs" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text("\n".join(self._log), encoding="utf-8")
        return path


def _machine_trouble(report: JobReport) -> str:
    """Say why a step failed if the machine, and not the sources, is to blame."""
    if "No space left on device" in report.output:
        return "the disk is full"
    if report.timed_out:
        return f"it took over {_STEP_SECONDS // 3600} hours"
    if report.exit_code is None or "Killed signal terminated program" in report.output:
        return "it was killed, perhaps for lack of memory"
    return ""
