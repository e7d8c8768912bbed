"""A display that nobody sees: conda-forge's Xvfb, which the supervisor starts for each run."""

import shutil
from pathlib import Path

from msgspec.structs import replace

from crashmatrix.environments.interpreter import Interpreter
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import HarnessError, Unavailable
from crashmatrix.model.jobs import Job
from crashmatrix.model.vocabulary import Libc
from crashmatrix.runtimes.supervisor.display import FOLDER_DESCRIPTOR
from crashmatrix.store.channels import conda
from crashmatrix.store.services import Services

# SDL needs libXext beside libX11.
_SPECS = ("xorg-xvfb-server", "xkeyboard-config >=2.45", "xorg-libxext")
_CLIENT_LIBRARIES = ("libX11*.so.*", "libXau.so.*", "libXdmcp.so.*", "libXext.so.*", "libxcb*.so.*")


def with_display(services: Services, interpreter: Interpreter, cell: Cell, job: Job) -> Job:
    """Return the job with a display, or raise `Unavailable` where there can be none."""
    environment, runtime = interpreter.environment, interpreter.runtime
    if environment.emulated or environment.libc is not Libc.GLIBC:
        raise Unavailable("there is no display on musl or under emulation, for lack of X libraries")
    prefix = conda.tools(services, "Xvfb", _SPECS, _finish)
    server, confined = f"{prefix}/bin/Xvfb", cell.options.confined

    def try_server() -> None:
        trial = Job(argv=("/bin/sh", "-c", ""), env={}, timeout=60, display=server)
        try:
            runtime.run(runtime.confining(trial, is_stranger=True) if confined else trial)
        except HarnessError as error:
            raise Unavailable(f"there is no display {runtime.description}: {error}") from error

    services.provisioned(("display", runtime.identity, confined), try_server)
    env = dict(job.env)
    if not runtime.has_library("libX11.so.6"):
        folders = (env.get("LD_LIBRARY_PATH"), f"{prefix}/clients")
        env["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    return replace(job, display=server, env=env)


def _finish(prefix: Path) -> None:
    """Send compiled keymaps to the run's own folder, and set apart the libraries for programs."""
    # One package has a folder here and another a link, and the installer keeps either.
    keyboards = prefix / "share/X11/xkb"
    if not keyboards.is_symlink():
        shutil.rmtree(keyboards)
        keyboards.symlink_to("../xkeyboard-config-2")
    shutil.rmtree(keyboards / "compiled", ignore_errors=True)
    (keyboards / "compiled").symlink_to(f"/proc/self/fd/{FOLDER_DESCRIPTOR}")
    (prefix / "clients").mkdir()
    for pattern in _CLIENT_LIBRARIES:
        for library in prefix.glob(f"lib/{pattern}"):
            (prefix / "clients" / library.name).symlink_to(f"../lib/{library.name}")
