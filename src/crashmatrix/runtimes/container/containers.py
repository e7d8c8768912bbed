"""Containers whose first process is the supervisor."""

import json
import os
import resource
import socket
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from docker.types import LogConfig, Mount, Ulimit
from docker.utils.socket import STDOUT, SocketError, frames_iter

from crashmatrix.model.errors import HarnessError
from crashmatrix.model.jobs import Job, JobReport
from crashmatrix.model.limits import Limits
from crashmatrix.model.machine import host_arch
from crashmatrix.runtimes.allowance import allowance_of
from crashmatrix.runtimes.container.daemon import OWNER_LABEL, connect, engine_errors, owner
from crashmatrix.runtimes.container.tools import LOADERS, MountedTools, mounted_tools
from crashmatrix.runtimes.local import RUNTIMES, supervisor_arguments
from crashmatrix.runtimes.pool import SupervisorPool
from crashmatrix.runtimes.protocol import Image, ImageContents
from crashmatrix.runtimes.supervisor.control_group import SPARE_BYTES, SPARE_PROCESSES
from crashmatrix.store.services import Services

_PACKAGE_INSIDE = Path("/crashmatrix")


class _ContainerLink:
    """A connection to a container's supervisor. The container is removed when it closes."""

    def __init__(self, services: Services, options: dict[str, Any]) -> None:
        self._api = connect(services).api
        self._stderr = bytearray()
        self._pending = bytearray()
        with engine_errors("starting a container"):
            created = self._api.create_container(**options)
            self._id = created["Id"]
            # A cap that the kernel does not support is dropped with no more than this.
            for warning in created.get("Warnings") or ():
                services.once(warning, partial(services.progress.note, f"the engine: {warning}"))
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
                stream, data = frame
                if stream == STDOUT:
                    self._pending += data
                else:
                    self._stderr += data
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
        return self._stderr.decode(errors="replace") or "its container or the engine has stopped"

    def _remove(self) -> None:
        # The engine may be removing it already, or be gone itself.
        with suppress(OSError):
            self._api.remove_container(self._id, force=True, v=True)
        with suppress(OSError):
            self._api.wait(self._id, timeout=30, condition="removed")


def _limits() -> list[Ulimit]:
    """Return ulimits that the machine allows. Podman's defaults can exceed them, and not start."""
    wanted = {"nofile": (resource.RLIMIT_NOFILE, 4096), "nproc": (resource.RLIMIT_NPROC, 32768)}
    limits = []
    for name, (kind, most) in wanted.items():
        ceiling = resource.getrlimit(kind)[1]
        value = most if ceiling == resource.RLIM_INFINITY else min(most, ceiling)
        limits.append(Ulimit(name=name, soft=value, hard=value))
    return limits


def caps_for(services: Services, asked: Limits) -> tuple[int, int]:
    """Return the kernel's caps on the memory and the processes of a container with these limits.

    They lie above the limits, which the supervisor inside enforces for each job.
    """
    limits = allowance_of(services).limits_for(asked)
    memory = (limits.memory or 0) + SPARE_BYTES
    if not asked.memory and services.settings.container_memory_mb:
        memory = services.settings.container_memory_mb << 20
    return memory, (limits.processes or 0) + SPARE_PROCESSES


def container_options(
    services: Services,
    image: Image,
    tools: MountedTools,
    inputs: tuple[str, ...] = (),
    writable: Path | None = None,
    limits: Limits | None = None,
) -> dict[str, Any]:
    """Return the arguments of the SDK's `create_container`. `inputs` are extra folders to read."""
    engine = connect(services)
    memory, processes = caps_for(services, limits or Limits())
    readable = [str(services.store.root), *inputs]
    mounts = [Mount(path, path, "bind", read_only=True) for path in readable]
    inside, outside = (str(path / "supervisor") for path in (_PACKAGE_INSIDE, RUNTIMES))
    mounts.append(Mount(inside, outside, "bind", read_only=True))
    if tools.emulator:
        mounts.append(Mount(LOADERS[host_arch()], str(tools.loader), "bind", read_only=True))
    if writable:
        mounts.append(Mount(str(writable), str(writable), "bind"))
    # A rootless engine's root is the user already.
    user, group = (0, 0) if engine.rootless else (os.getuid(), os.getgid())
    if image.from_recipe and user:
        accounts = _accounts(services, user, group)
        for name in ("passwd", "group"):
            mounts.append(Mount(f"/etc/{name}", str(accounts / name), "bind", read_only=True))
    hostname = f"cell-{os.urandom(4).hex()}"
    host_config = engine.api.create_host_config(
        auto_remove=True,
        network_mode="none",
        extra_hosts={hostname: "127.0.0.1"},
        read_only=True,
        mounts=mounts,
        tmpfs={"/tmp": "rw,exec,mode=1777"},
        shm_size=memory,
        mem_limit=memory,
        memswap_limit=memory,
        pids_limit=processes,
        cap_drop=["ALL"],
        # SELinux would deny the mounts, and relabelling them would change the user's own files.
        security_opt=["label=disable"],
        log_config=LogConfig(type="none"),
        ulimits=_limits(),
    )
    return {
        "image": image.id,
        "platform": image.platform,
        "hostname": hostname,
        "entrypoint": [*tools.python, *supervisor_arguments(_PACKAGE_INSIDE), "--contained"],
        "command": [],
        "user": f"{user}:{group}",
        "environment": {"LD_PRELOAD": "", "LD_LIBRARY_PATH": ""},
        "working_dir": "/",
        "stdin_open": True,
        "healthcheck": {"test": ["NONE"]},
        "labels": {OWNER_LABEL: owner()},
        "host_config": host_config,
        "use_config_proxy": False,
    }


def _accounts(services: Services, user: int, group: int) -> Path:
    """Write passwd and group files with the user in them, which `getpass.getuser()` needs."""

    def write(folder: Path) -> None:
        users = ("root:x:0:0::/root", f"user:x:{user}:{group}::/tmp", "nobody:x:65534:65534::/")
        (folder / "passwd").write_text("".join(f"{account}:/bin/sh\n" for account in users))
        (folder / "group").write_text(f"root:x:0:\nuser:x:{group}:\nnogroup:x:65534:\n")

    return services.store.get("tools", ("accounts", user, group), write).path


def container_pool(services: Services, options: dict[str, Any], limit: int) -> SupervisorPool:
    pool = SupervisorPool(lambda: _ContainerLink(services, options), limit)
    services.on_close(pool.close)
    return pool


def run_in_new_container(services: Services, options: dict[str, Any], job: Job) -> JobReport:
    with closing(container_pool(services, options, limit=1)) as pool:
        return pool.run(job)


def contents_of(services: Services, image: Image) -> ImageContents:
    """Return the interpreters and compilers on an image's PATH."""

    def survey(folder: Path) -> dict[str, Any]:
        tools = mounted_tools(services, with_emulator=False)
        script = Path(__file__).with_name("image_survey.py").read_text(encoding="utf-8")
        env = {"PATH": image.env["PATH"]}
        job = Job(argv=(*tools.python, "-I", "-S", "-c", script), env=env, timeout=60)
        report = run_in_new_container(services, container_options(services, image, tools), job)
        if not report.ok:
            raise HarnessError(f"cannot look into the image {image.name}", report.output)
        return dict(json.loads(report.stdout))

    entry = services.store.get("facts", ("image", image.identity), survey)
    return msgspec.convert(entry.info, ImageContents)
