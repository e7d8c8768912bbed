"""What a provider is."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol, runtime_checkable

import msgspec
from packaging.version import Version

from crashmatrix.model.environment import Target
from crashmatrix.model.jobs import Job
from crashmatrix.runtimes.protocol import Runtime
from crashmatrix.store.services import Services

_COMMON_IMPORTS = "import ctypes, json, subprocess, sysconfig, threading, traceback, weakref"


class Installation(msgspec.Struct, frozen=True, kw_only=True):
    """An interpreter on disk. What it really is, only running it tells."""

    executable: str
    provider: str
    # Equal only for the same interpreter: builds and package sets are cached under it.
    identity: str
    distribution: str = ""
    entry: Path | None = None
    # Further entries that it links into.
    needs: tuple[Path, ...] = ()
    env: dict[str, str] = {}
    cflags: tuple[str, ...] = ()
    # Where its libc is under emulation, if it brings its own.
    sysroot: str | None = None
    # Name to version and build, for packages that were installed together with it.
    packages: dict[str, tuple[str, str]] = {}


# It may still be in the making, and a call waits for it.
LazyRuntime = Callable[[], Runtime]


class Provider(Protocol):
    def releases(self, services: Services, target: Target) -> list[Version]:
        """Raises `Unavailable` to say why it has none, and `Outage` if it cannot tell."""

    def install(
        self, services: Services, release: str, target: Target, runtime: LazyRuntime
    ) -> Installation:
        """`release` is one of `releases`, or the path that the request names."""


@runtime_checkable
class Searches(Protocol):
    """A provider that can vouch for one release when its whole list is slow or out of reach."""

    def has(self, services: Services, target: Target, release: Version) -> bool: ...


def vouches_for(provider: Provider, services: Services, target: Target, release: Version) -> bool:
    return isinstance(provider, Searches) and provider.has(services, target, release)


def compile_common_modules(runtime: Runtime, installation: Installation, folder: Path) -> None:
    """Cells cannot write bytecode, so without this each would compile these modules again."""
    job = Job(
        argv=(installation.executable, "-I", "-c", _COMMON_IMPORTS),
        env=runtime.env | installation.env,
        sysroot=installation.sysroot,
        timeout=120,
    )
    runtime.run_writing(job, folder)
