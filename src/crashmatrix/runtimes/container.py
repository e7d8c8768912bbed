"""Running programs in containers whose first process is the supervisor."""

import json
import os
import resource
import socket
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from docker.types import LogConfig, Mount, Ulimit
from docker.utils.socket import STDOUT, SocketError, frames_iter
from msgspec.structs import replace

from crashmatrix.environment import Request
from crashmatrix.errors import HarnessError, Unavailable
from crashmatrix.machine import host_arch, host_libc
from crashmatrix.runtimes import images
from crashmatrix.runtimes.emulated import EmulatedRuntime, check_can_run
from crashmatrix.runtimes.engine import OWNER_LABEL, connect, engine_errors, owner
from crashmatrix.runtimes.host import PACKAGE, supervisor_arguments
from crashmatrix.runtimes.jobs import Job, Report, Runtime
from crashmatrix.runtimes.kit import LOADERS, Kit, kit_for
from crashmatrix.runtimes.pool import SupervisorPool
from crashmatrix.vocabulary import Arch
from crashmatrix.workspace import Workspace

MAX_PROCESSES = 1024
_PACKAGE_INSIDE = Path("/crashmatrix")


class _ContainerLink:
    """The container lives as long as this connection: its input closes, it exits, it is removed."""

    def __init__(self, workspace: Workspace, options: dict[str, Any]) -> None:
        self._api = connect(workspace).api
        self._said = bytearray()
        self._pending = bytearray()
        with engine_errors("starting a container"):
            created = self._api.create_container(**options)
            self._id = created["Id"]
            # A cap that the kernel does not support is dropped with no more than this.
            for warning in created.get("Warnings") or ():
                workspace.once(warning, partial(workspace.progress.note, f"the engine: {warning}"))
            try:
                streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
                self._stream: Any = self._api.attach_socket(self._id, params=streams)
                self._socket: socket.socket = getattr(self._stream, "_sock", self._stream)
                self._socket.settimeout(None)
                self._api.start(self._id)
            except BaseException:
                self._remove()
                raise
        self._frames = frames_iter(self._stream, tty=False)

    def send(self, line: bytes) -> None:
        self._socket.sendall(line)

    def receive(self) -> bytes:
        with suppress(SocketError):
            while not self._pending.endswith(b"\n") and (frame := next(self._frames, None)):
                (self._pending if frame[0] == STDOUT else self._said).extend(frame[1])
        line = bytes(self._pending)
        self._pending.clear()
        return line

    def hang_up(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def release(self, scratch_root: str | None) -> str:
        self._remove()
        with suppress(OSError, ValueError):
            self._stream._response.close()
        self._socket.close()
        return self._said.decode(errors="replace") or "its container or the engine has stopped"

    def _remove(self) -> None:
        # The engine may be removing it already, or be gone itself.
        with suppress(OSError):
            self._api.remove_container(self._id, force=True, v=True)
        with suppress(OSError):
            self._api.wait(self._id, timeout=30, condition="removed")


class ContainerRuntime:
    """Cells take turns in a container, so that its caps on memory and processes are theirs."""

    name = "container"
    emulated = False

    def __init__(
        self, workspace: Workspace, image: images.Image, kit: Kit, foreign: bool, *inputs: str
    ) -> None:
        self._workspace = workspace
        self.image = image
        self.kit = kit
        self._foreign = foreign
        self._inputs = inputs
        # A recipe's name holds its hash, so what was built in it outlasts the engine's images.
        self.identity = image.name if image.from_recipe else image.id
        self.env = image.env
        # Environments on the same image share its containers, and each adds one to their number.
        self._pool = workspace.provisioned(("containers", image.id, kit, inputs), self._new_pool)
        self._pool.allow_one_more()

    def run(self, job: Job) -> Report:
        return replace(self._pool.run(job), cache_protected=True)

    def run_writing(self, job: Job, folder: Path) -> Report:
        pool = self._new_pool(folder, limit=1)
        try:
            return pool.run(job)
        finally:
            pool.close()

    def options(self, writable: Path | None = None) -> dict[str, Any]:
        """The arguments of the SDK's `create_container`."""
        engine = connect(self._workspace)
        memory = self._workspace.settings.container_memory_mb << 20
        readable = [str(self._workspace.store.root), *self._inputs]
        mounts = [Mount(path, path, "bind", read_only=True) for path in readable]
        inside, outside = (str(path / "supervisor") for path in (_PACKAGE_INSIDE, PACKAGE))
        mounts.append(Mount(inside, outside, "bind", read_only=True))
        if self._foreign:
            mounts.append(Mount(LOADERS[host_arch()], str(self.kit.loader), "bind", read_only=True))
        if writable:
            mounts.append(Mount(str(writable), str(writable), "bind"))
        host_config = engine.api.create_host_config(
            auto_remove=True,
            network_mode="none",
            read_only=True,
            mounts=mounts,
            tmpfs={"/tmp": "rw,exec,mode=1777"},
            mem_limit=memory,
            memswap_limit=memory,
            pids_limit=MAX_PROCESSES,
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            log_config=LogConfig(type="none"),
            ulimits=_limits(),
        )
        return {
            "image": self.image.id,
            "entrypoint": [*self.kit.python, *supervisor_arguments(_PACKAGE_INSIDE)],
            "command": [],
            # A rootless engine's root is the user already.
            "user": "0:0" if engine.rootless else f"{os.getuid()}:{os.getgid()}",
            "environment": {"LD_PRELOAD": "", "LD_LIBRARY_PATH": ""},
            "working_dir": "/",
            "stdin_open": True,
            "healthcheck": {"test": ["NONE"]},
            "labels": {OWNER_LABEL: owner()},
            "host_config": host_config,
            "use_config_proxy": False,
        }

    def _new_pool(self, writable: Path | None = None, limit: int = 0) -> SupervisorPool:
        options = self.options(writable)
        pool = SupervisorPool(lambda: _ContainerLink(self._workspace, options), limit)
        self._workspace.on_close(pool.close)
        return pool


def _limits() -> list[Ulimit]:
    """Podman's defaults can exceed what the machine allows, and then nothing starts."""
    wanted = {"nofile": (resource.RLIMIT_NOFILE, 4096), "nproc": (resource.RLIMIT_NPROC, 32768)}
    limits = []
    for name, (kind, most) in wanted.items():
        ceiling = resource.getrlimit(kind)[1]
        value = most if ceiling == resource.RLIM_INFINITY else min(most, ceiling)
        limits.append(Ulimit(name=name, soft=value, hard=value))
    return limits


def container_runtime(workspace: Workspace, request: Request, inputs: tuple[str, ...]) -> Runtime:
    if request.image:
        image = images.named_image(workspace, request.image, request.arch)
        arch = _arch_of(workspace, image)
    else:
        arch = request.arch or host_arch()
        image = images.recipe_image(workspace, request.libc or host_libc(), arch)
    foreign = arch is not host_arch()
    check_can_run(arch)
    kit = kit_for(workspace, with_emulator=foreign)
    runtime = ContainerRuntime(workspace, image, kit, foreign, *inputs)
    return EmulatedRuntime(workspace, runtime, kit.emulator) if foreign else runtime


def container_of(runtime: Runtime) -> ContainerRuntime:
    inner = runtime.inner if isinstance(runtime, EmulatedRuntime) else runtime
    assert isinstance(inner, ContainerRuntime)
    return inner


def programs_in(workspace: Workspace, image: images.Image) -> dict[str, Any]:
    """What `image_survey.py` finds in an image."""

    def survey(folder: Path) -> dict[str, Any]:
        kit = kit_for(workspace, with_emulator=False)
        script = Path(__file__).with_name("image_survey.py").read_text(encoding="utf-8")
        env = {"PATH": image.env["PATH"]}
        job = Job(argv=(*kit.python, "-I", "-S", "-c", script), env=env, timeout=60)
        report = ContainerRuntime(workspace, image, kit, False).run_writing(job, folder)
        if not report.ok:
            raise HarnessError(f"cannot look into the image {image.name}", report.output)
        return dict(json.loads(report.stdout))

    return workspace.store.get("facts", ("image", image.id), survey).info


def _arch_of(workspace: Workspace, image: images.Image) -> Arch:
    """From the image's programs: some engines label an imported arm64 image amd64."""
    machine = programs_in(workspace, image)["machine"]
    if machine not in tuple(Arch):
        raise Unavailable(f"the image {image.name} has no x86-64 or arm64 Python on its PATH")
    return Arch(machine)
