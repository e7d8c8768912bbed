"""What is mounted into every container so that the supervisor runs there.

It is a Python, libdw and a glibc for this machine's architecture. So it needs nothing of the
image, is never emulated, and does not share the faults of the interpreter under test.
"""

from pathlib import Path

import msgspec

from crashmatrix.model.machine import host_arch
from crashmatrix.model.vocabulary import Arch
from crashmatrix.runtimes import emulated
from crashmatrix.store.channels import conda
from crashmatrix.store.channels.conda_downloads import subdir
from crashmatrix.store.services import Services

_GLIBC = ("libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1")
LOADERS = {Arch.X86_64: "/lib64/ld-linux-x86-64.so.2", Arch.AARCH64: "/lib/ld-linux-aarch64.so.1"}


class MountedTools(msgspec.Struct, frozen=True):
    prefix: Path
    with_emulator: bool = False

    @property
    def libraries(self) -> Path:
        return self.prefix / f"{host_arch()}-conda-linux-gnu/sysroot/lib64"

    @property
    def loader(self) -> Path:
        real = (self.libraries / Path(LOADERS[host_arch()]).name).resolve()
        return self.prefix / real.relative_to(self.prefix.resolve())

    def launched(self, prefix: Path, program: str) -> list[str]:
        """Return the command that runs a conda prefix's program on this glibc, not the image's."""
        libraries = f"{prefix}/lib:{self.libraries}"
        return [str(self.loader), "--library-path", libraries, f"{prefix}/bin/{program}"]

    @property
    def python(self) -> list[str]:
        return self.launched(self.prefix, "python3")

    @property
    def libdw(self) -> str:
        return f"{self.prefix}/lib/libdw.so.1"

    @property
    def emulator(self) -> str | None:
        return f"{self.prefix}/bin/{emulated.PACKAGE}" if self.with_emulator else None


def specs_of_tools(arch: Arch) -> list[str]:
    return ["python 3.12.*", "elfutils", f"sysroot_{subdir(arch)} 2.28.*"]


def mounted_tools(services: Services, *, with_emulator: bool) -> MountedTools:
    def link_glibc(prefix: Path) -> None:
        # The emulator is started by the kernel, so only its own search path can lead it here.
        for name in _GLIBC:
            (prefix / "lib" / name).symlink_to(MountedTools(prefix).libraries / name)

    specs = specs_of_tools(host_arch())
    if with_emulator:
        specs += emulated.SPECS
    finish = link_glibc if with_emulator else None
    prefix = conda.tools(services, "the container supervisor's Python", specs, finish)
    return MountedTools(prefix, with_emulator)
