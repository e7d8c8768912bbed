"""Which runtime a request needs."""

from crashmatrix.environment import Request
from crashmatrix.machine import host_arch, host_libc
from crashmatrix.runtimes.emulated import EmulatedRuntime, check_can_run
from crashmatrix.runtimes.jobs import Runtime
from crashmatrix.specs import is_path, is_source_tree
from crashmatrix.workspace import Workspace


def needs_container(request: Request) -> bool:
    other_libc = request.libc not in (None, host_libc()) and not names_an_interpreter(request)
    return request.container or request.image is not None or other_libc


def names_an_interpreter(request: Request) -> bool:
    return is_path(request.python or "") and not is_source_tree(request.python or "")


def check_runtime(workspace: Workspace, request: Request) -> None:
    """Raise `Unavailable` now, before anything is downloaded for a place that does not exist."""
    check_can_run(request.arch)
    if needs_container(request):
        from crashmatrix.runtimes.engine import connect

        connect(workspace)


def runtime_for(workspace: Workspace, request: Request, inputs: tuple[str, ...] = ()) -> Runtime:
    """`inputs` are folders outside the cache that a container must be able to read."""
    check_runtime(workspace, request)
    if needs_container(request):
        from crashmatrix.runtimes.container import container_runtime

        return container_runtime(workspace, request, inputs)
    if request.arch not in (None, host_arch()):
        return EmulatedRuntime(workspace, workspace.host)
    return workspace.host
