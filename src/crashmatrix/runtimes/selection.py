"""Which runtime a request needs."""

from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.machine import host_arch, host_libc
from crashmatrix.model.versions import is_path, is_source_tree
from crashmatrix.runtimes.container.daemon import connect
from crashmatrix.runtimes.emulated import EmulatedRuntime, check_can_run
from crashmatrix.runtimes.host import host_runtime
from crashmatrix.runtimes.protocol import Runtime
from crashmatrix.store.services import Services


def needs_container(request: EnvRequest) -> bool:
    other_libc = request.libc not in (None, host_libc()) and not names_an_interpreter(request)
    return request.container or request.image is not None or other_libc


def names_an_interpreter(request: EnvRequest) -> bool:
    return is_path(request.python or "") and not is_source_tree(request.python or "")


def check_runtime(services: Services, request: EnvRequest) -> None:
    """Raise `Unavailable` now, before anything is downloaded for a place that does not exist."""
    check_can_run(request.arch)
    if needs_container(request):
        connect(services)


def runtime_for(services: Services, request: EnvRequest, inputs: tuple[str, ...] = ()) -> Runtime:
    """Return the request's runtime. `inputs` are extra folders that a container must read."""
    check_runtime(services, request)
    if needs_container(request):
        # The Docker SDK takes longer to import than a small run takes.
        from crashmatrix.runtimes.container.runtime import container_runtime

        return container_runtime(services, request, inputs)
    if request.arch not in (None, host_arch()):
        return EmulatedRuntime(services, host_runtime(services))
    return host_runtime(services)
