"""Running programs directly on this machine."""

import ctypes
import os
import shutil
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec.structs import replace
from packaging.version import Version

from crashmatrix.model.errors import Error, HarnessError, Unavailable, Unsupported
from crashmatrix.model.jobs import SYSTEM_PATH, Job, JobReport
from crashmatrix.model.machine import host_arch, host_libc, usable_cores
from crashmatrix.model.vocabulary import Libc
from crashmatrix.runtimes import compilers, confinement, gdb, places
from crashmatrix.runtimes.allowance import allowance_of
from crashmatrix.runtimes.local import LocalLink, tool_environment
from crashmatrix.runtimes.pool import SupervisorPool
from crashmatrix.runtimes.protocol import (
    CompiledLanguage,
    Debugger,
    Image,
    ImageContents,
    Runtime,
    Toolchain,
)
from crashmatrix.store.channels import conda
from crashmatrix.store.services import Services

# As Python reports it of a segment, and as C does.
_NAME_TAKEN = r"File exists: '/[^/']+'|(shm|sem|mq)_open.*File exists|(shm|sem|msg)get.*File exists"
_INVALID, _NAMES_A_USER = "Invalid argument", rb"chown|set[res]*[ug]id|groups?\b|user="


def host_runtime(services: Services) -> Runtime:
    return _host(services)


def _host(services: Services) -> "_HostRuntime":
    return services.once("host", lambda: _HostRuntime(services))


def start_supervisors(services: Services, count: int) -> None:
    """Start supervisors ahead of the first cells. The cells report any failure."""
    with suppress(Error, OSError):
        _host(services).programs.start_ahead(count)


def why_unconfinable(services: Services) -> str | None:
    """Try to confine a program on this machine. Return None if that works."""

    def attempt() -> str | None:
        host, job = _host(services), Job(argv=("/bin/sh", "-c", ""), env={}, timeout=60)
        try:
            report = host.run(host.confining(job, is_stranger=True))
        except HarnessError as error:
            return str(error).replace("cannot confine /bin/sh: ", "")
        return None if report.ok else f"a confined shell did not run: {report.stderr.strip()}"

    return services.once("confinement", attempt)


@cache
def machine_libdw() -> str | None:
    try:
        ctypes.CDLL("libdw.so.1")
    except OSError:
        return None
    return "libdw.so.1"


def libdw_here(services: Services) -> str:
    return machine_libdw() or f"{conda.tools(services, 'elfutils', ['elfutils'])}/lib/libdw.so.1"


class _HostRuntime:
    name = identity = "host"
    description = "on this machine"
    emulated = in_container = False

    def __init__(self, services: Services) -> None:
        self.env = {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8"}
        self.tool_env = tool_environment()
        self._services = services
        self.programs = SupervisorPool(self._start_protecting_cache)
        services.on_close(self.programs.close)

    def run(self, job: Job) -> JobReport:
        report = allowance_of(self._services).run(job, self._run_with_free_names)
        if job.confinement:
            return places.keep(job, confinement.with_caveat(report, job.confinement))
        if report.cache_protected and report.says("Read-only file system"):
            report = report.with_limit("a cell cannot write to its interpreter or its packages")
        is_in_user_namespace = report.cache_protected and os.geteuid() != 0
        if is_in_user_namespace and report.says(_INVALID) and job.mentions(_NAMES_A_USER):
            report = report.with_limit(
                "a cell knows only your own user and group; any other is an invalid argument"
            )
        return places.keep(job, report)

    def _run_with_free_names(self, job: Job) -> JobReport:
        """Run a job, and again alone if another cell may have held a name in /dev/shm."""
        report = self.programs.run(job)
        if not report.own_shared_memory and report.says(_NAME_TAKEN):
            # Another cell may hold the name just now.
            first = report.with_caveat("a name in /dev/shm was taken, which cells share here")
            report = replace(self.programs.run_alone(job), replaced=(first,))
            if report.says(_NAME_TAKEN):
                report = report.with_limit(
                    "cells share this machine's /dev/shm, where an earlier run may have left that "
                    "name; --container gives each its own"
                )
        return report

    def run_writing(self, job: Job, folder: Path) -> JobReport:
        if job.confinement:
            rules = replace(job.confinement, writable=(str(folder),))
            return self.run(replace(job, confinement=rules))
        return self._services.run_as_tool(job)

    def run_helper(self, job: Job, *arguments: str) -> JobReport:
        env = {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
        return self.run(replace(job, argv=(sys.executable, *arguments), env=env))

    def unwinding(self, job: Job, *, intrusive: bool) -> Job:
        libdw = libdw_here(self._services)
        return replace(
            job, libdw=libdw, places=places.folder_for(self._services, self.identity, libdw)
        )

    def confining(self, job: Job, *, is_stranger: bool, project: Path | None = None) -> Job:
        rules = confinement.confinement_for(
            self._services.settings, is_stranger=is_stranger, project=project, program=job.argv[0]
        )
        return replace(job, confinement=rules)

    def toolchain(self, language: CompiledLanguage, libc: Libc) -> Toolchain:
        if libc is not host_libc():
            if language == "c++":
                raise Unsupported("there is no C++ compiler for musl here; use an Alpine --image")
            if not (wrapper := shutil.which("musl-gcc")):
                raise Unavailable("no compiler for musl: run `sudo apt-get install musl-tools`")
            return replace(compilers.of_this_machine(self, [wrapper]), has_openmp=False)
        if command := compilers.machine_compiler(language):
            return compilers.of_this_machine(self, command)
        return compilers.from_conda_forge(self._services, self, host_arch(), language)

    def for_builds(self) -> Runtime:
        return self

    def make(self, toolchain: Toolchain) -> tuple[int, dict[str, str]]:
        env = {"PATH": toolchain.env["PATH"]}
        # conda-forge's compiler brings these under its own prefix, and the machine may have none.
        for tool in ("ar", "ranlib"):
            beside = toolchain.command[0].removesuffix("gcc") + tool
            if not shutil.which(tool, path=env["PATH"]) and shutil.which(beside):
                env[tool.upper()] = beside
        if not shutil.which("make", path=env["PATH"]):
            env["PATH"] += f":{self._tool('make', 'make')}/bin"
        return usable_cores(), env

    def has_library(self, name: str) -> bool:
        folders = (f"/{lib}/{host_arch()}-linux-gnu" for lib in ("lib", "usr/lib"))
        return any(Path(folder, name).exists() for folder in folders)

    def image(self) -> tuple[Image, ImageContents]:
        raise Unavailable("the provider image needs an --image")

    def debugger(self, job: Job, python: Version) -> Debugger:
        program = shutil.which("gdb") or f"{self._tool('gdb', gdb.PACKAGE)}/bin/gdb"
        return gdb.native(job, python, os.path.abspath(program))

    def _tool(self, what: str, spec: str) -> Path:
        return conda.tools(self._services, what, [spec])

    def _start_protecting_cache(self) -> LocalLink:
        self._services.store.leases.hold("runs")  # which makes the folder
        return LocalLink(str(self._services.settings.cache_dir))
