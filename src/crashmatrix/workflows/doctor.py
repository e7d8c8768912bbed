"""What this machine can provide, and how to get the rest. Nothing is installed to find out."""

import os
from collections.abc import Callable, Iterator
from functools import partial

import msgspec

from crashmatrix.interpreters.providers import PROVIDERS
from crashmatrix.interpreters.resolve import resolver_for
from crashmatrix.model.environment import Target
from crashmatrix.model.errors import CellStopped, Unavailable
from crashmatrix.model.jobs import Job, JobReport
from crashmatrix.model.machine import host_arch, host_libc
from crashmatrix.model.versions import OLDEST_SUPPORTED
from crashmatrix.model.vocabulary import Arch, Build
from crashmatrix.runtimes import emulated
from crashmatrix.runtimes.compilers import machine_compiler
from crashmatrix.runtimes.container.daemon import connect
from crashmatrix.runtimes.host import host_runtime, machine_libdw
from crashmatrix.runtimes.protocol import Language
from crashmatrix.store.channels import conda
from crashmatrix.store.services import Services


class Checked(msgspec.Struct, frozen=True):
    name: str
    available: bool
    detail: str


def examine(services: Services) -> Iterator[Checked]:
    checks: dict[str, Callable[[Services], str]] = {
        "machine": lambda _: f"Linux on {host_arch()} with {host_libc()}",
        "cache": _cache,
        **{f"provider {name}": partial(_provider, name) for name in resolver_for(services).order},
        "C compiler": partial(_compiler, "c"),
        "C++ compiler": partial(_compiler, "c++"),
        "containers and musl": _engine,
        "arm64": _arm64,
        "backtraces": _backtraces,
        "read-only cache": _protection,
    }
    for name, check in checks.items():
        try:
            yield Checked(name, True, check(services))
        except (CellStopped, OSError) as problem:
            yield Checked(name, False, str(problem))


def _cache(services: Services) -> str:
    folder = services.settings.cache_location
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise Unavailable(f"cannot write to {folder}; set CRASHMATRIX_CACHE_DIR to another folder")
    space = os.statvfs(folder)
    return f"{folder}, with {space.f_bavail * space.f_frsize / 1e9:.0f} GB free"


def _provider(name: str, services: Services) -> str:
    kinds = {str(build): {"build": build} for build in Build}
    kinds["free-threaded"] = {"free_threaded": True}  # type: ignore[dict-item]
    offers, refusals = [], []
    for kind, axes in kinds.items():
        target = msgspec.structs.replace(Target(libc=host_libc(), arch=host_arch()), **axes)
        try:
            listed = PROVIDERS[name].releases(services, target)
        except Unavailable as refusal:
            refusals.append(refusal)
            continue
        if releases := sorted(each for each in listed if each >= OLDEST_SUPPORTED):
            span = f"{releases[0]} to {releases[-1]} ({len(releases)})"
            offers.append(f"{kind} {span if len(releases) > 1 else releases[0]}")
    if not offers:
        raise refusals[0] if refusals else Unavailable("lists no releases")
    return "; ".join(offers)


def _compiler(language: Language, services: Services) -> str:
    if command := machine_compiler(language):
        return services.run_tool(*command, "--version").stdout.partition("\n")[0]
    return "none here, so conda-forge's is fetched when a repro needs one"


def _engine(services: Services) -> str:
    return f"{connect(services).description}; images are built when first needed"


def _arm64(services: Services) -> str:
    if host_arch() is Arch.AARCH64:
        return "native"
    if not conda.builds_of(services, emulated.PACKAGE, host_arch()):
        raise Unavailable(f"the conda channel lacks {emulated.PACKAGE}; use conda-forge itself")
    return "emulated, with conda-forge's QEMU and cross compiler; needs no engine or root"


def _trial(services: Services) -> JobReport:
    job = Job(argv=("/bin/sh", "-c", ""), env={}, timeout=30, trace=True)
    return services.once("trial", lambda: host_runtime(services).run(job))


def _backtraces(services: Services) -> str:
    if not _trial(services).traced:
        raise Unavailable(
            "ptrace is not allowed, so there are no native frames and children's crashes go "
            "unnoticed: run `sudo sysctl kernel.yama.ptrace_scope=1`, or use --container"
        )
    return "the machine's libdw" if machine_libdw() else "libdw is fetched from conda-forge"


def _protection(services: Services) -> str:
    if not _trial(services).cache_protected:
        raise Unavailable(
            "user namespaces are not allowed, so a repro's writes to the cache are detected and "
            "repaired instead of refused; --container refuses them"
        )
    return "repros cannot write to the cache"
