"""Running arm64 programs on x86-64 through conda-forge's build of QEMU, without root."""

import re
from pathlib import Path

from msgspec.structs import replace
from packaging.version import Version

from crashmatrix.model.errors import HarnessError, Unavailable
from crashmatrix.model.jobs import Job, JobReport
from crashmatrix.model.machine import host_arch
from crashmatrix.model.vocabulary import Arch, Libc
from crashmatrix.runtimes import compilers, gdb
from crashmatrix.runtimes.host import host_runtime
from crashmatrix.runtimes.protocol import (
    CompiledLanguage,
    Debugger,
    Image,
    ImageContents,
    Runtime,
    Toolchain,
)
from crashmatrix.store.channels import conda
from crashmatrix.store.channels.conda_downloads import GUEST_GLIBC
from crashmatrix.store.services import Services

PACKAGE = "qemu-execve-aarch64"
# It depends on a sysroot, which goes unused; this is the smallest.
SPECS = (PACKAGE, "sysroot_linux-aarch64 2.28.*")
TIMEOUT_SCALE = 10
# A common server core. The default one signs return addresses, which is slow and hides frames.
_CPU = "neoverse-n1"
_OWN_MESSAGE = re.compile(r"qemu(?:-[\w-]+)?: uncaught target signal \d+ \([^)\n]*\).*\n")


def check_can_run(arch: Arch | None) -> None:
    if arch is Arch.X86_64 and host_arch() is not Arch.X86_64:
        raise Unavailable("x86-64 is not emulated on arm64; run this cell on an x86-64 machine")


class EmulatedRuntime:
    """Wraps another runtime, whose programs for arm64 then start in QEMU."""

    emulated = True

    def __init__(
        self, services: Services, inner: Runtime, emulator: str | None = None, *, cross: bool = True
    ) -> None:
        """Wrap `inner`. In a container, `emulator` is QEMU's path, and the image is the sysroot.

        Without `cross`, the compiler is the one that `inner` has, and is emulated too.
        """
        self._services, self._inner = services, inner
        self._emulator, self._cross = emulator, cross
        self.name, self.in_container = inner.name, inner.in_container
        self.description = f"{inner.description}, emulated"
        self.identity = f"{inner.identity} emulated"
        self.env, self.tool_env = inner.env, inner.tool_env

    def run(self, job: Job) -> JobReport:
        report = _without_own_messages(self._inner.run(self._supervised(job)))
        if job.mentions(rb"RLIMIT_(AS|DATA|STACK)"):
            report = report.with_limit(
                "the emulator ignores RLIMIT_AS, RLIMIT_DATA and RLIMIT_STACK, which the program "
                "uses; on real arm64 it may end otherwise"
            )
        if report.says("Function not implemented|Exec format error|Protocol not available"):
            report = report.with_limit("the emulator may lack a system call that failed here")
        return report

    def run_writing(self, job: Job, folder: Path) -> JobReport:
        return _without_own_messages(self._inner.run_writing(self._supervised(job), folder))

    def run_helper(self, job: Job, *arguments: str) -> JobReport:
        job = replace(job, emulator=self._launcher(job), trace=True)
        return self._inner.run_helper(job, *arguments)

    def unwinding(self, job: Job, *, intrusive: bool) -> Job:
        if not intrusive:
            return job
        job = self._inner.unwinding(job, intrusive=True)
        return replace(job, preload=self._register_writer(), dump_on_timeout=True)

    def confining(self, job: Job, *, is_stranger: bool, project: Path | None = None) -> Job:
        return self._inner.confining(job, is_stranger=is_stranger, project=project)

    def toolchain(self, language: CompiledLanguage, libc: Libc) -> Toolchain:
        if self._cross:
            return self._cross_toolchain(language)
        return replace(self._inner.toolchain(language, libc), runtime=self, identity=self.identity)

    def for_builds(self) -> Runtime:
        return (
            EmulatedRuntime(self._services, host_runtime(self._services)) if self._cross else self
        )

    def make(self, toolchain: Toolchain) -> tuple[int, dict[str, str]]:
        return self._inner.make(toolchain)

    def has_library(self, name: str) -> bool:
        return False

    def image(self) -> tuple[Image, ImageContents]:
        return self._inner.image()

    def debugger(self, job: Job, python: Version) -> Debugger:
        if self.in_container:
            raise Unavailable(
                "gdb cannot debug an emulated program in a container; "
                "leave out --container and --image"
            )
        return gdb.on_emulator(job, python, self._launcher(job))

    def _supervised(self, job: Job) -> Job:
        """Return the job, changed to start under the emulator."""
        launcher = self._launcher(job)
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

    def _launcher(self, job: Job) -> tuple[str, ...]:
        """Return the emulator's command line, which goes before an arm64 program."""
        if self._emulator:
            return (self._emulator, "-L", job.sysroot or "/", "-cpu", _CPU)
        prefix = conda.tools(self._services, "the arm64 emulator", SPECS)
        return (f"{prefix}/bin/{PACKAGE}", "-L", job.sysroot or self._sysroot(), "-cpu", _CPU)

    def _sysroot(self) -> str:
        """Fetch a glibc solved for arm64. As QEMU's dependency it would follow the host's."""
        specs = [f"sysroot_linux-aarch64 {GUEST_GLIBC}.*"]
        prefix = conda.tools(self._services, "glibc for arm64", specs, arch=Arch.AARCH64)
        return f"{prefix}/aarch64-conda-linux-gnu/sysroot"

    def _cross_toolchain(self, language: CompiledLanguage) -> Toolchain:
        host = host_runtime(self._services)
        return compilers.from_conda_forge(self._services, host, Arch.AARCH64, language)

    def _register_writer(self) -> str:
        """Build a handler that saves the program's registers, since ptrace sees only QEMU's."""
        source = Path(__file__).with_name("guest_registers.c").read_bytes()

        def make(folder: Path) -> None:
            toolchain = self._cross_toolchain("c")
            flags = ("-shared", "-fPIC", "-O1", "-nostdlib", "-fno-stack-protector")
            job = Job(
                argv=(*toolchain.command, *flags, "handler.c", "-o", "handler.so"),
                env=toolchain.env,
                files={"handler.c": source},
                collect=("handler.so",),
                timeout=300,
            )
            if not (report := toolchain.runtime.run(job)).ok:
                raise HarnessError("cannot build the crash handler", report.output)
            (folder / "handler.so").write_bytes(report.collected["handler.so"])

        return f"{self._services.store.get('tools', source, make).path}/handler.so"


def _is_interpreter(program: str) -> bool:
    return "/" in program and Path(program).name.startswith("python")


def _without_own_messages(report: JobReport) -> JobReport:
    """Remove QEMU's own "uncaught target signal" lines from the output."""
    crash = report.crash
    return replace(
        report,
        stdout=_OWN_MESSAGE.sub("", report.stdout),
        stderr=_OWN_MESSAGE.sub("", report.stderr),
        crash=crash and replace(crash, last_words=_OWN_MESSAGE.sub("", crash.last_words)),
    )
