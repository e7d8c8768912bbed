"""Conda packages, unpacked once and shared by installs that run at the same time.

py-rattler locks the first layer of its cache for a whole install, so each install has a first layer
of its own. What it fetched moves to the shared layer once it is known to be complete.
"""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec

from crashmatrix.model.errors import Outage
from crashmatrix.model.vocabulary import Arch
from crashmatrix.store.services import Services

# What emulated programs run on, whatever this machine has.
GUEST_GLIBC = "2.34"


class CondaPackage(msgspec.Struct, frozen=True):
    name: str
    version: str
    build: str
    # Of its archive, in bytes.
    size: int

    @property
    def spec(self) -> str:
        return f"{self.name} =={self.version} {self.build}"

    @property
    def folder(self) -> str:
        return f"{self.name}-{self.version}-{self.build}"


class Archive(msgspec.Struct, frozen=True, kw_only=True):
    package: CondaPackage
    platform: str
    url: str
    sha256: bytes | None


def subdir(arch: Arch) -> str:
    return "linux-64" if arch is Arch.X86_64 else "linux-aarch64"


def check_may_fetch(services: Services, name: str) -> None:
    if services.settings.offline:
        raise Outage(f"{name} is not cached, and --offline forbids fetching")


@contextmanager
def cache_layers(services: Services, packages: Iterable[CondaPackage]) -> Iterator[list[Path]]:
    """Yield py-rattler's cache folders for one install. Only one install fetches each package."""
    store = services.store
    names = [package.folder for package in packages]
    with ExitStack() as held:
        shared = held.enter_context(store.using_downloads("conda"))
        for name in names:
            store.leases.hold(f"downloads/conda/{name}")
        absent = []
        # In one order, so that no two installs wait for each other.
        for name in sorted(name for name in names if not _looks_whole(shared / name)):
            with ExitStack() as lock:
                lock.enter_context(store.exclusively(f"conda-{name}"))
                if not _looks_whole(shared / name):
                    check_may_fetch(services, name)
                    shutil.rmtree(shared / name, ignore_errors=True)
                    held.push(lock.pop_all())
                    absent.append(name)
        own = held.enter_context(store.scratch())
        yield [own, shared]
        for name in absent:
            # The first holds the checksum by which py-rattler knows the second.
            for part in (f"{name}.lock", name):
                (own / part).replace(shared / part)
        for name in names:
            (shared / f"{name}.lock").touch()  # eviction goes by the time of last use


@contextmanager
def no_cache(services: Services) -> Iterator[list[Path]]:
    """Yield a temporary cache folder, for a prefix that should hold the only copy of its files."""
    with services.store.scratch() as own:
        yield [own]


def missing(services: Services, packages: Iterable[CondaPackage]) -> list[CondaPackage]:
    shared = services.store.cache_dir / "downloads/conda"
    return [package for package in packages if not (shared / package.folder).exists()]


def _looks_whole(unpacked: Path) -> bool:
    """Tell whether an unpacked package is undamaged, by its files' sizes and times.

    The files are hard-linked into prefixes, and so are damaged with them. Checking hashes would
    take as long as fetching the package again.
    """
    try:
        unpacked_at = unpacked.stat().st_mtime
        for file in msgspec.json.decode((unpacked / "info/paths.json").read_bytes())["paths"]:
            status = os.lstat(f"{unpacked}/{file['_path']}")
            resized = status.st_size != file.get("size_in_bytes", status.st_size)
            if stat.S_ISREG(status.st_mode) and (resized or status.st_mtime > unpacked_at):
                return False
    except (OSError, msgspec.DecodeError):
        return False
    return True
