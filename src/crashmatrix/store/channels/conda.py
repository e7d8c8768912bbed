"""Prefixes made of conda-forge packages. py-rattler is imported only on a cache miss."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from crashmatrix.model.errors import Unavailable, Unsupported
from crashmatrix.model.machine import host_arch
from crashmatrix.model.vocabulary import Arch
from crashmatrix.store.channels.conda_downloads import CondaPackage, subdir
from crashmatrix.store.entries import CacheEntry
from crashmatrix.store.lean import bytecode
from crashmatrix.store.services import Services

if TYPE_CHECKING:
    from crashmatrix.store.channels.rattler_client import RattlerClient

# 200 MB each in a sysroot, under names that glibc never opens.
_SPARE_LOCALES = "*/sysroot/usr/lib64/locale/locale-archive.*"


class _Solution(msgspec.Struct, frozen=True):
    packages: tuple[CondaPackage, ...] = ()
    conflict: str = ""


def builds_of(services: Services, name: str, arch: Arch) -> list[CondaPackage]:
    """List every build of a package, the most recent rebuild of each version first."""
    return services.listings.get(
        f"conda-forge's list of {name} for {arch}",
        services.settings.conda_channel,
        list[CondaPackage],
        lambda: _client(services).search(name, subdir(arch)),
    )


def solved_prefix(services: Services, what: str, specs: Sequence[str], arch: Arch) -> CacheEntry:
    """Return a prefix of the newest packages that fit, as the channel was at most an hour ago."""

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

    def make(folder: Path) -> dict[str, Any]:
        packages = _client(services).install(what, exact, subdir(arch), folder, keep_downloads=True)
        _revive_bytecode(folder)
        return _listed(packages)

    return services.store.get(
        "packages", _inputs(services, [exact], arch), make, f"installing {what}"
    )


def python(services: Services, what: str, specs: Sequence[str], arch: Arch) -> CacheEntry:
    """Install the first of the specs that can be solved, as a lean Python prefix."""

    def make(folder: Path) -> dict[str, Any]:
        from crashmatrix.store.channels import conda_python

        client = _client(services)
        archives = client.archives(specs, subdir(arch))
        needs = conda_python.make(services.store, client.unpack, archives, folder)
        return _listed([archive.package for archive in archives]) | {"needs": needs}

    return services.store.get(
        "interpreters", _inputs(services, specs, arch), make, f"installing {what}"
    )


def has_python(services: Services, specs: Sequence[str], arch: Arch) -> bool:
    return services.store.has("interpreters", _inputs(services, specs, arch))


def tools(
    services: Services,
    what: str,
    specs: Sequence[str],
    finish: Callable[[Path], None] | None = None,
    arch: Arch | None = None,
) -> Path:
    """Install programs for crashmatrix's own use, and return their prefix."""

    def make(folder: Path) -> dict[str, Any]:
        from crashmatrix.store.lean.shared_files import slim

        platform = subdir(arch or host_arch())
        packages = _client(services).install(what, specs, platform, folder, keep_downloads=False)
        for path in folder.glob(_SPARE_LOCALES):
            path.unlink()
        slim(services.store.cache_dir, folder)
        if finish:
            finish(folder)
        return _listed(packages)

    def install() -> Path:
        inputs = _inputs(services, [specs], arch or host_arch())
        try:
            return services.store.get("tools", inputs, make, f"installing {what}").path
        except Unsupported as conflict:
            raise Unavailable(f"conda-forge does not have {what} here", conflict.log) from conflict

    return services.provisioned(("tools", *specs), install)


def _inputs(services: Services, specs: object, arch: Arch) -> object:
    return services.settings.conda_channel, specs, arch


def _listed(packages: Sequence[CondaPackage]) -> dict[str, Any]:
    return {"packages": {package.name: (package.version, package.build) for package in packages}}


def _client(services: Services) -> "RattlerClient":
    from crashmatrix.store.channels.rattler_client import RattlerClient

    return services.once("rattler", lambda: RattlerClient(services))


def _revive_bytecode(folder: Path) -> None:
    """Give each source the time that its bytecode names."""
    for library in {library.resolve() for library in folder.glob("lib/python3*")}:
        for path in map(str, library.rglob("__pycache__/*.pyc")):
            with suppress(OSError), open(path, "rb", 0) as file:
                status = os.stat(source := bytecode.source_of(path))
                modified = bytecode.time_in(file.read(16), status)
                if modified and modified != status.st_mtime:
                    os.utime(source, (modified, modified))
