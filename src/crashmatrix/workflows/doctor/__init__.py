"""What this machine can provide, and how to get the rest."""

import os
from collections.abc import Callable, Iterator
from functools import partial

import msgspec

from crashmatrix.environments.providers import provider_named
from crashmatrix.environments.resolve import resolver_for
from crashmatrix.model.environment import Target
from crashmatrix.model.errors import Error, Unavailable
from crashmatrix.model.machine import host_arch, host_libc
from crashmatrix.model.versions import OLDEST_SUPPORTED
from crashmatrix.model.vocabulary import Arch, Build
from crashmatrix.runtimes import emulated
from crashmatrix.runtimes.compilers import machine_compiler
from crashmatrix.store.channels import conda
from crashmatrix.store.services import Services
from crashmatrix.workflows.doctor import trials


class DoctorCheck(msgspec.Struct, frozen=True):
    name: str
    available: bool
    detail: str


def examine(services: Services) -> Iterator[DoctorCheck]:
    """Run each of `doctor`'s checks, and yield its result."""
    checks: dict[str, Callable[[Services], str]] = {
        "machine": lambda _: f"Linux on {host_arch()} with {host_libc()}",
        "cache": _cache,
        **{f"provider {name}": partial(_provider, name) for name in resolver_for(services).order},
        "C compiler": trials.compiler,
        "C++ compiler": _cxx_compiler,
        "containers and musl": trials.engine,
        "arm64": _arm64,
        "backtraces": trials.backtraces,
        "read-only cache": trials.protection,
        "shared memory": trials.shared_memory,
        "limits": trials.limits,
        "confinement": trials.confinement,
    }
    for name, check in checks.items():
        try:
            yield DoctorCheck(name, True, check(services))
        except (Error, OSError) as problem:
            yield DoctorCheck(name, False, str(problem))


def _cache(services: Services) -> str:
    folder = services.settings.cache_location
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise Unavailable(f"cannot write to {folder}; set CRASHMATRIX_CACHE_DIR to another folder")
    space = os.statvfs(folder)
    return f"{folder}, with {space.f_bavail * space.f_frsize / 1e9:.0f} GB free"


def _provider(name: str, services: Services) -> str:
    """Describe the releases that a provider offers for each kind of build."""
    kinds = {str(build): {"build": build} for build in Build}
    kinds["free-threaded"] = {"free_threaded": True}  # type: ignore[dict-item]
    offers, refusals = [], []
    for kind, axes in kinds.items():
        target = msgspec.structs.replace(Target(libc=host_libc(), arch=host_arch()), **axes)
        try:
            listed = provider_named(name).releases(services, target)
        except Unavailable as refusal:
            refusals.append(refusal)
            continue
        if releases := sorted(release for release in listed if release >= OLDEST_SUPPORTED):
            span = f"{releases[0]} to {releases[-1]} ({len(releases)})"
            offers.append(f"{kind} {span if len(releases) > 1 else releases[0]}")
    if not offers:
        raise refusals[0] if refusals else Unavailable("lists no releases")
    return "; ".join(offers)


def _cxx_compiler(services: Services) -> str:
    if command := machine_compiler("c++"):
        if not (report := services.run_tool(*command, "--version")).ok:
            raise Unavailable(f"{command[0]} does not start; install g++, or set CXX")
        return report.stdout.partition("\n")[0]
    return "none here, so conda-forge's is fetched when a repro needs one"


def _arm64(services: Services) -> str:
    if host_arch() is Arch.AARCH64:
        return "native"
    if not conda.builds_of(services, emulated.PACKAGE, host_arch()):
        raise Unavailable(f"the conda channel lacks {emulated.PACKAGE}; use conda-forge itself")
    return "emulated, with conda-forge's QEMU and cross compiler; needs no engine or root"
