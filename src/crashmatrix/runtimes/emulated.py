"""Running arm64 programs on x86-64 through conda-forge's build of QEMU, without root."""

import re
from pathlib import Path

from msgspec.structs import replace

from crashmatrix.channels import conda
from crashmatrix.errors import Unavailable
from crashmatrix.machine import host_arch
from crashmatrix.runtimes.jobs import Job, Report, Runtime
from crashmatrix.vocabulary import Arch
from crashmatrix.workspace import Workspace

PACKAGE = "qemu-execve-aarch64"
TIMEOUT_SCALE = 10
# A common server core. The default one signs return addresses, which is slow and hides frames.
_CPU = "neoverse-n1"
_OWN_MESSAGE = re.compile(r"qemu(?:-[\w-]+)?: uncaught target signal \d+ \([^)\n]*\).*\n")


def check_can_run(arch: Arch | None) -> None:
    if arch is Arch.X86_64 and host_arch() is not Arch.X86_64:
        raise Unavailable("x86-64 is not emulated on arm64; run this cell on an x86-64 machine")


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
        return _without_own_messages(self.inner.run(self._supervised(job)))

    def run_writing(self, job: Job, folder: Path) -> Report:
        return _without_own_messages(self.inner.run_writing(self._supervised(job), folder))

    def _supervised(self, job: Job) -> Job:
        launcher = self.launcher(job)
        if preload := job.preload:
            # QEMU splits this option at commas, and the loader its value at spaces and colons.
            if re.search("[ ,:]", preload):
                job = replace(job, copies=job.copies | {"../preload.so": preload})
                preload = "../preload.so"
            launcher += ("-E", f"LD_PRELOAD={preload} {job.env.get('LD_PRELOAD', '')}".strip())
        return replace(
            job,
            # The supervisor can start a script or find a name on PATH; this works untraced too.
            argv=(*launcher, *job.argv) if _is_interpreter(job.argv[0]) else job.argv,
            timeout=job.timeout * TIMEOUT_SCALE,
            emulator=launcher,
            # No emulated program can use ptrace itself, and its children depend on it.
            trace=True,
        )

    def launcher(self, job: Job) -> tuple[str, ...]:
        """The words that go before an arm64 program."""
        if self._emulator:
            return (self._emulator, "-L", job.sysroot or "/", "-cpu", _CPU)
        prefix = conda.tools(self._workspace, "the arm64 emulator", [PACKAGE])
        sysroot = job.sysroot or f"{prefix}/aarch64-conda-linux-gnu/sysroot"
        return (f"{prefix}/bin/{PACKAGE}", "-L", sysroot, "-cpu", _CPU)


def _is_interpreter(program: str) -> bool:
    return "/" in program and Path(program).name.startswith("python")


def _without_own_messages(report: Report) -> Report:
    crash = report.crash
    return replace(
        report,
        stdout=_OWN_MESSAGE.sub("", report.stdout),
        stderr=_OWN_MESSAGE.sub("", report.stderr),
        crash=crash and replace(crash, last_words=_OWN_MESSAGE.sub("", crash.last_words)),
    )
