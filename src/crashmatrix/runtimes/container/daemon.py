"""Connect to Docker or Podman, and turn their failures into the harness's errors."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from crashmatrix.model.errors import CellStopped, HarnessError, Unavailable
from crashmatrix.model.privacy import without_addresses
from crashmatrix.store.services import Services

if TYPE_CHECKING:
    from docker import APIClient

OWNER_LABEL = "crashmatrix.owner"
_HOW_TO_GET_ONE = (
    "run `sudo apt-get install docker.io && sudo usermod -aG docker $USER` and log in again, "
    "or `sudo apt-get install podman && systemctl --user enable --now podman.socket`, "
    "or point DOCKER_HOST at an engine on this machine"
)


class Daemon(msgspec.Struct, frozen=True):
    api: "APIClient"
    description: str
    rootless: bool


def connect(services: Services) -> Daemon:
    return services.once("engine", lambda: _connect(services))


def own_images(services: Services) -> dict[str, int]:
    """Return the size of each image that crashmatrix made, or nothing without an engine."""
    try:
        with engine_errors("listing images"):
            listed = connect(services).api.images(all=True)
    except CellStopped:
        return {}
    by_id = {image["Id"]: image for image in listed}
    tags = {image["Id"]: _own_tag(image.get("RepoTags") or ()) for image in listed}
    sizes = {}
    for image in listed:
        if not tags[image["Id"]]:
            continue
        base = by_id.get(image.get("ParentId"))
        while base and not tags[base["Id"]]:
            base = by_id.get(base.get("ParentId"))
        sizes[tags[image["Id"]]] = image["Size"] - (base["Size"] if base else 0)
    return dict(sorted(sizes.items()))


def _own_tag(tags: Iterable[str]) -> str:
    own = re.compile(
        r"(localhost/|docker\.io/library/)?crashmatrix-(glibc|musl|arm64|pulled)(-[\w-]+)?:"
    )
    return next(filter(own.match, tags), "")


@contextmanager
def engine_errors(doing: str) -> Iterator[None]:
    from docker.errors import APIError, DockerException
    from urllib3.exceptions import HTTPError

    try:
        yield
    except (DockerException, HTTPError, OSError) as error:
        reason = error.explanation if isinstance(error, APIError) else error
        message = f"the container engine failed while {doing}: {reason}"
        raise HarnessError(without_addresses(message)) from error


def owner() -> str:
    """Return a label for this process: the boot, the PID namespace and the process id."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot}/{os.stat('/proc/self/ns/pid').st_ino}/{os.getpid()}"


def _addresses() -> list[str]:
    if named := os.environ.get("DOCKER_HOST"):
        missing = named.startswith("unix:///") and not os.path.exists(named.removeprefix("unix://"))
        return [] if missing else [named]
    session = os.environ.get("XDG_RUNTIME_DIR", f"/run/user/{os.getuid()}")
    sockets = (
        "/var/run/docker.sock",
        f"{session}/docker.sock",
        f"{session}/podman/podman.sock",
        "/run/podman/podman.sock",
    )
    return [f"unix://{path}" for path in (_context_socket(), *sockets) if os.access(path, os.W_OK)]


def _context_socket() -> str:
    """Return the socket of the current Docker context, unless it is remote."""
    from docker.context import ContextAPI

    # The SDK raises a bare Exception for a context that it cannot read.
    with suppress(Exception):
        context = ContextAPI.get_context(os.environ.get("DOCKER_CONTEXT"))
        if context and (host := str(context.Host)).startswith("unix://"):
            return host.removeprefix("unix://")
    return ""


def _connect(services: Services) -> Daemon:
    for address in _addresses():
        import docker
        from docker.utils import kwargs_from_env

        options = kwargs_from_env({**os.environ, "DOCKER_HOST": address})
        with suppress(docker.errors.DockerException, OSError):
            api = docker.APIClient(version="auto", timeout=120, **options)
            services.on_close(api.close)
            # Builds start from local images. The SDK would still ask every credential helper.
            api._set_auth_headers = lambda headers: None  # type: ignore[attr-defined]
            product = api.version()["Components"][0]
            name = "Podman" if "Podman" in product["Name"] else "Docker"
            rootless = "name=rootless" in (api.info().get("SecurityOptions") or ())
            _remove_abandoned_containers(api)
            return Daemon(api, f"{name} {product['Version']}", rootless)
    where = " at DOCKER_HOST" if os.environ.get("DOCKER_HOST") else ""
    raise Unavailable(f"no container engine answers{where}: {_HOW_TO_GET_ONE}")


def _remove_abandoned_containers(api: "APIClient") -> None:
    """Remove the containers of dead runs. Only one that is running can remove itself."""
    here = owner().rpartition("/")[0]
    for container in api.containers(all=True, filters={"label": OWNER_LABEL}):
        place, _, pid = container["Labels"][OWNER_LABEL].rpartition("/")
        if place == here and not os.path.exists(f"/proc/{pid}"):
            with suppress(OSError):
                api.remove_container(container["Id"], force=True, v=True)
