"""Running programs in containers."""

from functools import partial
from pathlib import Path

from msgspec.structs import replace
from packaging.version import Version

from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import Unavailable, Unsupported
from crashmatrix.model.jobs import Job, JobReport
from crashmatrix.model.limits import Limits
from crashmatrix.model.machine import host_arch, host_libc, usable_cores
from crashmatrix.model.vocabulary import Arch, Libc
from crashmatrix.runtimes import gdb, places
from crashmatrix.runtimes.allowance import allowance_of
from crashmatrix.runtimes.container import images
from crashmatrix.runtimes.container.containers import (
    caps_for,
    container_options,
    container_pool,
    contents_of,
    run_in_new_container,
)
from crashmatrix.runtimes.container.tools import MountedTools, mounted_tools
from crashmatrix.runtimes.emulated import EmulatedRuntime, check_can_run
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
from crashmatrix.store.threads import together

_BYTES_PER_COMPILER = 512 << 20


def container_runtime(services: Services, request: EnvRequest, inputs: tuple[str, ...]) -> Runtime:
    if request.image:
        image = images.named_image(services, request.image, request.arch)
        # From the image's programs: some engines label an imported arm64 image amd64.
        if (machine := contents_of(services, image).machine) not in tuple(Arch):
            raise Unavailable(f"the image {image.name} has no x86-64 or arm64 Python on its PATH")
        check_can_run(arch := Arch(machine or ""))
        tools = mounted_tools(services, with_emulator=arch is not host_arch())
    else:
        arch = request.arch or host_arch()
        image, tools = together(
            lambda: images.recipe_image(services, request.libc or host_libc(), arch),
            lambda: mounted_tools(services, with_emulator=arch is not host_arch()),
        )
    runtime = _ContainerRuntime(services, image, tools, inputs)
    if tools.emulator:
        return EmulatedRuntime(services, runtime, tools.emulator, cross=image.from_recipe)
    return runtime


class _ContainerRuntime:
    """Runs one cell at a time in each container, so that the container's caps are the cell's."""

    name = "container"
    description = "in a container"
    emulated, in_container = False, True

    def __init__(
        self, services: Services, image: Image, tools: MountedTools, inputs: tuple[str, ...]
    ) -> None:
        self._services, self._image, self._tools = services, image, tools
        self._megabytes = services.settings.container_memory_mb
        self._options = partial(container_options, services, image, tools, inputs)
        # A recipe's name holds its hash, so what was built in it outlasts the engine's images.
        self.identity = image.name if image.from_recipe else image.identity
        self.env = self.tool_env = image.env
        # Environments on the same image share its containers, and each adds one to their number.
        self._pool = services.provisioned(
            ("containers", image.identity, image.from_recipe, tools, inputs),
            lambda: container_pool(services, self._options(), limit=0),
        )
        self._pool.allow_one_more()

    def run(self, job: Job) -> JobReport:
        if job.limits and not job.limits.memory and self._megabytes:
            job = replace(job, limits=replace(job.limits, memory=self._megabytes << 20))
        report = allowance_of(self._services).run(job, self._run_where_it_fits)
        if report.says("Network is unreachable|Temporary failure in name resolution"):
            report = report.with_limit("a container has no network")
        if report.says("Read-only file system"):
            report = report.with_limit("in a container, only /tmp and /dev/shm can be written to")
        if report.says("Operation not permitted"):
            report = report.with_limit(
                "a container has no privileges, and refuses some system calls"
            )
        return places.keep(job, report)

    def _run_where_it_fits(self, job: Job) -> JobReport:
        """Run a job in the pool, or in a new container if its limits exceed the usual caps."""
        memory, processes = caps_for(self._services, Limits())
        limits = job.limits or Limits()
        if (limits.memory or 0) <= memory and (limits.processes or 0) <= processes:
            return self._pool.run(job)
        return run_in_new_container(self._services, self._options(limits=limits), job)

    def run_writing(self, job: Job, folder: Path) -> JobReport:
        return run_in_new_container(self._services, self._options(writable=folder), job)

    def run_helper(self, job: Job, *arguments: str) -> JobReport:
        return self.run(replace(job, argv=(*self._tools.python, *arguments), env={}))

    def unwinding(self, job: Job, *, intrusive: bool) -> Job:
        libdw = self._tools.libdw
        return replace(
            job, libdw=libdw, places=places.folder_for(self._services, self.identity, libdw)
        )

    def confining(self, job: Job, *, is_stranger: bool, project: Path | None = None) -> Job:
        return job

    def toolchain(self, language: CompiledLanguage, libc: Libc) -> Toolchain:
        musl_recipe = self._image.from_recipe and libc is Libc.MUSL
        if musl_recipe and language == "c++":
            raise Unsupported("the musl image has no C++ compiler; use an Alpine --image")
        command: str | None = "cc" if language == "c" else "c++"
        if not self._image.from_recipe:
            contents = contents_of(self._services, self._image)
            command = contents.cc if language == "c" else contents.cxx
        if not command:
            raise Unavailable(
                f"the image {self._image.name} has no {language.upper()} compiler; "
                f"use one that has, or add {'gcc' if language == 'c' else 'g++'} to it"
            )
        return Toolchain(
            runtime=self,
            command=(command,),
            identity=self.identity,
            env=self.env,
            has_openmp=not musl_recipe,
        )

    def for_builds(self) -> Runtime:
        return self

    def make(self, toolchain: Toolchain) -> tuple[int, dict[str, str]]:
        room = caps_for(self._services, Limits())[0] // _BYTES_PER_COMPILER
        return min(usable_cores(), room or 1), {}

    def has_library(self, name: str) -> bool:
        return False

    def image(self) -> tuple[Image, ImageContents]:
        return self._image, contents_of(self._services, self._image)

    def debugger(self, job: Job, python: Version) -> Debugger:
        prefix = conda.tools(self._services, "gdb", [gdb.PACKAGE])
        return gdb.native(job, python, *self._tools.launched(prefix, "gdb"))
