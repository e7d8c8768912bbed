"""What is mounted into every container so that the supervisor runs there.

It is a Python, libdw and a glibc for this machine's architecture. So it needs nothing of the
image, is never emulated, and does not share the faults of the interpreter under test.
"""

from pathlib import Path

import msgspec

from crashmatrix.channels import conda
from crashmatrix.machine import host_arch
from crashmatrix.runtimes import emulated
from crashmatrix.vocabulary import Arch
from crashmatrix.workspace import Workspace

_GLIBC = ("libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1")
LOADERS = {Arch.X86_64: "/lib64/ld-linux-x86-64.so.2", Arch.AARCH64: "/lib/ld-linux-aarch64.so.1"}


class Kit(msgspec.Struct, frozen=True):
    prefix: Path

    @property
    def libraries(self) -> Path:
        return self.prefix / f"{host_arch()}-conda-linux-gnu/sysroot/lib64"

    @property
    def loader(self) -> Path:
        return (self.libraries / Path(LOADERS[host_arch()]).name).resolve()

    @property
    def python(self) -> list[str]:
        path = f"{self.prefix}/lib:{self.libraries}"
        return [str(self.loader), "--library-path", path, f"{self.prefix}/bin/python3"]

    @property
    def libdw(self) -> str:
        return f"{self.prefix}/lib/libdw.so.1"

    @property
    def emulator(self) -> str:
        return f"{self.prefix}/bin/{emulated.PACKAGE}"


def kit_for(workspace: Workspace, *, with_emulator: bool) -> Kit:
    def link_glibc(prefix: Path) -> None:
        # The emulator is started by the kernel, so only its own search path can lead it here.
        for name in _GLIBC:
            (prefix / "lib" / name).symlink_to(Kit(prefix).libraries / name)

    specs = ["python 3.12.*", "elfutils", f"sysroot_{conda.subdir(host_arch())} 2.28.*"]
    if with_emulator:
        specs.append(emulated.PACKAGE)
    finish = link_glibc if with_emulator else None
    return Kit(conda.tools(workspace, "the container supervisor's Python", specs, finish))
