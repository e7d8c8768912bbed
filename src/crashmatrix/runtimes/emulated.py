"""Running arm64 programs on x86-64 through conda-forge's build of QEMU, without root."""

import re
import shlex
from pathlib import Path

from msgspec.structs import replace

from crashmatrix.channels import conda
from crashmatrix.runtimes.jobs import Job, Report, Runtime
from crashmatrix.workspace import Workspace

PACKAGE = "qemu-execve-aarch64"
TIMEOUT_SCALE = 10
# A common server core. The default one signs return addresses, which is slow and hides frames.
_CPU = "neoverse-n1"
_OWN_MESSAGE = re.compile(r"qemu(?:-[\w-]+)?: uncaught target signal \d+ \([^)\n]*\).*\n")

# What an emulated exec really starts. Left alone, the emulator could not start the host's own
# programs, and would lose its settings to a child that is given an empty environment.
_EXEC_GUEST = """#!/bin/sh
case $(command -p od -An -j18 -N1 -tx1 "$3") in *b7) exec {emulator} -execve "$0" "$@";; esac
shift 2
exec "$@"
"""


class EmulatedRuntime:
    emulated = True

    def __init__(self, workspace: Workspace, inner: Runtime, emulator: str | None = None) -> None:
        """`emulator` is its path in a container, whose own files are then the system's."""
        self._workspace = workspace
        self.inner = inner
        self._emulator = emulator
        self.name = inner.name
        self.identity = f"{inner.identity} emulated"
        self.env = inner.env

    def run(self, job: Job) -> Report:
        return _without_own_messages(self.inner.run(self.wrap(job)))

    def run_writing(self, job: Job, folder: Path) -> Report:
        return _without_own_messages(self.inner.run_writing(self.wrap(job), folder))

    def wrap(self, job: Job) -> Job:
        if self._emulator:
            launcher = [self._emulator]
            sysroot = job.sysroot or "/"
            env = {"QEMU_EXECVE": self._emulator, "QEMU_CPU": _CPU, "QEMU_LD_PREFIX": sysroot}
        else:
            launcher = self._workspace.provisioned(
                ("emulator", job.sysroot), lambda: self._host_launcher(job.sysroot)
            )
            env = {}
        preload = ["-E", f"LD_PRELOAD={job.preload}"] if job.preload else []
        return replace(
            job,
            argv=(*launcher, *preload, *job.argv),
            env=job.env | env,
            timeout=job.timeout * TIMEOUT_SCALE,
            emulated=True,
        )

    def _host_launcher(self, sysroot: str | None) -> list[str]:
        prefix = conda.tools(self._workspace, "the arm64 emulator", [PACKAGE])
        sysroot = sysroot or f"{prefix}/aarch64-conda-linux-gnu/sysroot"
        emulator = [f"{prefix}/bin/{PACKAGE}", "-L", sysroot, "-cpu", _CPU]
        script = _EXEC_GUEST.format(emulator=shlex.join(emulator))

        def write(folder: Path) -> None:
            (folder / "exec-guest").write_text(script, encoding="utf-8")
            (folder / "exec-guest").chmod(0o755)

        entry = self._workspace.store.get("tools", script, write)
        return [*emulator, "-execve", f"{entry.path}/exec-guest"]


def _without_own_messages(report: Report) -> Report:
    crash = report.crash
    return replace(
        report,
        stdout=_OWN_MESSAGE.sub("", report.stdout),
        stderr=_OWN_MESSAGE.sub("", report.stderr),
        crash=crash and replace(crash, last_words=_OWN_MESSAGE.sub("", crash.last_words)),
    )
