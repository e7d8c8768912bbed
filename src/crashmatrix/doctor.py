"""What this machine can provide, and how to get the rest. Nothing is installed to find out."""

import os
from collections.abc import Callable, Iterator
from functools import partial

import msgspec

from crashmatrix.build.toolchain import Language, machine_compiler
from crashmatrix.channels import conda
from crashmatrix.environment import Target
from crashmatrix.errors import CellStopped, Unavailable
from crashmatrix.execute.backtraces import machine_libdw
from crashmatrix.machine import host_arch, host_libc
from crashmatrix.plan.resolve import Resolver
from crashmatrix.providers import provider_named
from crashmatrix.runtimes import emulated
from crashmatrix.runtimes.engine import connect
from crashmatrix.runtimes.jobs import Job, Report
from crashmatrix.specs import OLDEST_SUPPORTED
from crashmatrix.vocabulary import Arch, Build
from crashmatrix.workspace import Workspace


class Finding(msgspec.Struct, frozen=True):
    name: str
    available: bool
    detail: str


def examine(workspace: Workspace) -> Iterator[Finding]:
    checks: dict[str, Callable[[Workspace], str]] = {
        "machine": lambda _: f"Linux on {host_arch()} with {host_libc()}",
        "cache": _cache,
        **{f"provider {name}": partial(_provider, name) for name in Resolver(workspace).order},
        "C compiler": partial(_compiler, "c"),
        "C++ compiler": partial(_compiler, "c++"),
        "containers and musl": _engine,
        "arm64": _arm64,
        "backtraces": _backtraces,
        "read-only cache": _protection,
    }
    for name, check in checks.items():
        try:
            yield Finding(name, True, check(workspace))
        except (CellStopped, OSError) as problem:
            yield Finding(name, False, str(problem))


def _cache(workspace: Workspace) -> str:
    folder = workspace.settings.cache_dir
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise Unavailable(f"cannot write to {folder}; set CRASHMATRIX_CACHE_DIR to another folder")
    space = os.statvfs(folder)
    return f"{folder}, with {space.f_bavail * space.f_frsize / 1e9:.0f} GB free"


def _provider(name: str, workspace: Workspace) -> str:
    kinds = {str(build): {"build": build} for build in Build}
    kinds["free-threaded"] = {"free_threaded": True}  # type: ignore[dict-item]
    offers, refusals = [], []
    for kind, axes in kinds.items():
        target = msgspec.structs.replace(Target(libc=host_libc(), arch=host_arch()), **axes)
        try:
            listed = provider_named(name).releases(workspace, target)
        except Unavailable as refusal:
            refusals.append(refusal)
            continue
        if releases := sorted(each for each in listed if each >= OLDEST_SUPPORTED):
            span = f"{releases[0]} to {releases[-1]} ({len(releases)})"
            offers.append(f"{kind} {span if len(releases) > 1 else releases[0]}")
    if not offers:
        raise refusals[0] if refusals else Unavailable("lists no releases")
    return "; ".join(offers)


def _compiler(language: Language, workspace: Workspace) -> str:
    if command := machine_compiler(language):
        return workspace.host.run_tool(*command, "--version").stdout.partition("\n")[0]
    return "none here, so conda-forge's is fetched when a repro needs one"


def _engine(workspace: Workspace) -> str:
    return f"{connect(workspace).description}; images are built when first needed"


def _arm64(workspace: Workspace) -> str:
    if host_arch() is Arch.AARCH64:
        return "native"
    if not conda.builds_of(workspace, emulated.PACKAGE, host_arch()):
        raise Unavailable(f"the conda channel lacks {emulated.PACKAGE}; use conda-forge itself")
    return "emulated, with conda-forge's QEMU and cross compiler; needs no engine or root"


def _trial(workspace: Workspace) -> Report:
    job = Job(argv=("/bin/sh", "-c", ""), env={}, timeout=30, trace=True)
    return workspace.once("trial", lambda: workspace.host.run(job))


def _backtraces(workspace: Workspace) -> str:
    if not _trial(workspace).traced:
        raise Unavailable(
            "ptrace is not allowed, so there are no native frames and children's crashes go "
            "unnoticed: run `sudo sysctl kernel.yama.ptrace_scope=1`, or use --container"
        )
    return "the machine's libdw" if machine_libdw() else "libdw is fetched from conda-forge"


def _protection(workspace: Workspace) -> str:
    if not _trial(workspace).cache_protected:
        raise Unavailable(
            "user namespaces are not allowed, so a repro's writes to the cache are detected and "
            "repaired instead of refused; --container refuses them"
        )
    return "repros cannot write to the cache"
