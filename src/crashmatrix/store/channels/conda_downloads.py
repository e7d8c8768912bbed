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


class Package(msgspec.Struct, frozen=True):
    name: str
    version: str
    build: str

    @property
    def spec(self) -> str:
        return f"{self.name} =={self.version} {self.build}"


def subdir(arch: Arch) -> str:
    return "linux-64" if arch is Arch.X86_64 else "linux-aarch64"


@contextmanager
def cache_layers(services: Services, names: Iterable[str]) -> Iterator[list[Path]]:
    """For installing these packages, each `NAME-VERSION-BUILD`. Only one install fetches each."""
    store = services.store
    shared = store.downloads("conda")
    with ExitStack() as held:
        absent = []
        # In one order, so that no two installs wait for each other.
        for name in sorted(name for name in names if not _looks_whole(shared / name)):
            with ExitStack() as lock:
                lock.enter_context(store.exclusively(f"conda-{name}"))
                if not _looks_whole(shared / name):
                    if services.settings.offline:
                        raise Outage(f"{name} is not cached, and --offline forbids fetching")
                    shutil.rmtree(shared / name, ignore_errors=True)
                    held.push(lock.pop_all())
                    absent.append(name)
        own = held.enter_context(store.scratch())
        yield [own, shared]
        for name in absent:
            # The first holds the checksum by which py-rattler knows the second.
            for part in (f"{name}.lock", name):
                (own / part).replace(shared / part)


def _looks_whole(unpacked: Path) -> bool:
    """Its files are hard-linked into prefixes, and damaged with them. Checking their hashes would
    take as long as fetching them, so this goes by their sizes and times."""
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
