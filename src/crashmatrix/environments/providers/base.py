"""The interface that every provider of interpreters implements."""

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
    """An interpreter on disk. Its version and build are learnt later, by running it."""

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


# The runtime may still be starting, in which case a call waits for it.
LazyRuntime = Callable[[], Runtime]


class Provider(Protocol):
    def releases(self, services: Services, target: Target) -> list[Version]:
        """List the releases. Raise `Unavailable` if there are none, and `Outage` if unknown."""

    def install(
        self, services: Services, release: str, target: Target, runtime: LazyRuntime
    ) -> Installation:
        """Install one of `releases`, or the interpreter at the path that the request names."""


@runtime_checkable
class Searches(Protocol):
    """A provider that can look up one release when its whole list is slow or unreachable."""

    def has(self, services: Services, target: Target, release: Version) -> bool: ...


def vouches_for(provider: Provider, services: Services, target: Target, release: Version) -> bool:
    """Tell whether a provider can confirm that it has a release, without listing them all."""
    return isinstance(provider, Searches) and provider.has(services, target, release)


def compile_common_modules(runtime: Runtime, installation: Installation, folder: Path) -> None:
    """Write bytecode for common modules, which read-only cells would otherwise each compile."""
    job = Job(
        argv=(installation.executable, "-I", "-c", _COMMON_IMPORTS),
        env=runtime.env | installation.env,
        sysroot=installation.sysroot,
        timeout=120,
    )
    runtime.run_writing(job, folder)
