"""Prefixes made of conda-forge packages. py-rattler is imported only on a cache miss."""

import os
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from crashmatrix.model.errors import Unavailable, Unsupported
from crashmatrix.model.machine import host_arch
from crashmatrix.model.vocabulary import Arch
from crashmatrix.store.channels.conda_downloads import Package, subdir
from crashmatrix.store.entries import CacheEntry, EntryKind
from crashmatrix.store.services import Services

if TYPE_CHECKING:
    from crashmatrix.store.channels.rattler_client import RattlerClient


class _Solution(msgspec.Struct, frozen=True):
    packages: tuple[Package, ...] = ()
    conflict: str = ""


def builds_of(services: Services, name: str, arch: Arch) -> list[Package]:
    """Every build of a package, the most recent rebuild of each version first."""
    return services.listings.get(
        f"conda-forge's list of {name} for {arch}",
        services.settings.conda_channel,
        list[Package],
        lambda: _client(services).search(name, subdir(arch)),
    )


def solved_prefix(services: Services, what: str, specs: Sequence[str], arch: Arch) -> CacheEntry:
    """A prefix of the newest packages that fit: it follows the channel, an hour behind at most."""

    def solve() -> _Solution:
        try:
            return _Solution(_client(services).solve(specs, subdir(arch)))
        except Unsupported as conflict:
            return _Solution(conflict=conflict.log)

    inputs = (services.settings.conda_channel, specs, arch)
    solution = services.listings.get(f"conda-forge's versions of {what}", inputs, _Solution, solve)
    if solution.conflict:
        raise Unsupported(f"conda-forge has no {what} that fit together", solution.conflict)
    exact = [package.spec for package in solution.packages]
    return prefix(services, "packages", what, [exact], arch)


def prefix(
    services: Services,
    kind: EntryKind,
    what: str,
    alternatives: Sequence[Sequence[str]],
    arch: Arch,
    finish: Callable[[Path], None] | None = None,
) -> CacheEntry:
    """Install the first list of specs that can be solved, once."""

    def make(folder: Path) -> dict[str, Any]:
        packages = _client(services).install(alternatives, subdir(arch), folder)
        _revive_bytecode(folder)
        if finish:
            finish(folder)
        return {"packages": {each.name: (each.version, each.build) for each in packages}}

    inputs = (services.settings.conda_channel, alternatives, arch)
    return services.store.get(kind, inputs, make, f"installing {what}")


def tools(
    services: Services,
    what: str,
    specs: Sequence[str],
    finish: Callable[[Path], None] | None = None,
) -> Path:
    """Programs for the harness's own use."""

    def install() -> Path:
        try:
            return prefix(services, "tools", what, [specs], host_arch(), finish).path
        except Unsupported as conflict:
            raise Unavailable(f"conda-forge does not have {what} here", conflict.log) from conflict

    return services.provisioned(("tools", *specs), install)


def _client(services: Services) -> "RattlerClient":
    from crashmatrix.store.channels.rattler_client import RattlerClient

    return services.once("rattler", lambda: RattlerClient(services))


def _revive_bytecode(folder: Path) -> None:
    """Packaging moves some sources' times by a second, and Python then compiles them on every
    start, since cells cannot write to the cache."""
    libraries = {library.resolve() for library in folder.glob("lib/python3*")}
    for cache in (each for library in libraries for each in _bytecode_folders(str(library))):
        for name in os.listdir(cache):
            source = f"{os.path.dirname(cache)}/{name.partition('.')[0]}.py"
            with suppress(OSError, struct.error), open(f"{cache}/{name}", "rb", 0) as file:
                flags, modified, size = struct.unpack("<4xIII", file.read(16))
                status = os.stat(source)
                if (
                    not flags
                    and size == status.st_size
                    and 0 < abs(status.st_mtime - modified) <= 2
                ):
                    os.utime(source, (modified, modified))


def _bytecode_folders(library: str) -> list[str]:
    return [folder for folder, _, _ in os.walk(library) if folder.endswith("/__pycache__")]
