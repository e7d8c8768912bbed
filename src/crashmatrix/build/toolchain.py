"""Which compiler builds for an interpreter, and where that compiler runs."""

import os
import shlex
import shutil
from typing import Literal

import msgspec

from crashmatrix.channels import conda
from crashmatrix.environment import Environment
from crashmatrix.errors import Unavailable, Unsupported
from crashmatrix.machine import host_arch, host_libc
from crashmatrix.runtimes.jobs import Runtime
from crashmatrix.vocabulary import Arch, Libc
from crashmatrix.workspace import Workspace

Language = Literal["c", "c++"]

_NAMES = {"c": ("CC", "cc", "gcc", "clang"), "c++": ("CXX", "c++", "g++", "clang++")}


class Toolchain(msgspec.Struct, frozen=True, kw_only=True):
    runtime: Runtime
    command: tuple[str, ...]
    # Changes whenever the compiler does.
    identity: str
    env: dict[str, str]
    ldflags: tuple[str, ...] = ()
    # Debian's musl-gcc would link glibc's OpenMP runtime, which musl cannot load.
    has_openmp: bool = True


def toolchain_for(
    workspace: Workspace, runtime: Runtime, environment: Environment, language: Language
) -> Toolchain:
    if environment.image or (runtime.name == "container" and not runtime.emulated):
        return _in_container(workspace, runtime, environment, language)
    if runtime.emulated:
        return cross_toolchain(workspace, language)
    if environment.libc is not host_libc():
        if language == "c++":
            raise Unsupported("there is no C++ compiler for musl here; use an Alpine --image")
        if not (wrapper := shutil.which("musl-gcc")):
            raise Unavailable("no compiler for musl: run `sudo apt-get install musl-tools`")
        return msgspec.structs.replace(_on_host(workspace, [wrapper]), has_openmp=False)
    return host_toolchain(workspace, language)


def host_toolchain(workspace: Workspace, language: Language) -> Toolchain:
    if command := machine_compiler(language):
        return _on_host(workspace, command)
    return _from_conda_forge(workspace, host_arch(), language)


def cross_toolchain(workspace: Workspace, language: Language) -> Toolchain:
    return _from_conda_forge(workspace, Arch.AARCH64, language)


def machine_compiler(language: Language) -> list[str] | None:
    variable, *names = _NAMES[language]
    for program, *flags in (shlex.split(os.environ.get(variable, "")) or [""], *zip(names)):
        if program and (path := shutil.which(program)):
            return [os.path.abspath(path), *flags]
    return None


def build_variables(workspace: Workspace) -> dict[str, str]:
    """For other people's build systems: nothing, unless the machine lacks a compiler."""
    if machine_compiler("c"):
        return {}
    c, cxx = (host_toolchain(workspace, language) for language in ("c", "c++"))
    return {
        "CC": shlex.join(c.command),
        "CXX": shlex.join(cxx.command),
        "LDFLAGS": shlex.join(cxx.ldflags),
    }


def _on_host(workspace: Workspace, command: list[str]) -> Toolchain:
    status = os.stat(command[0])
    return Toolchain(
        runtime=workspace.host,
        command=tuple(command),
        identity=f"{command} {status.st_size} {status.st_mtime_ns}",
        env={"PATH": os.environ.get("PATH", os.defpath)},
    )


def _from_conda_forge(workspace: Workspace, arch: Arch, language: Language) -> Toolchain:
    platform, triplet = conda.subdir(arch), f"{arch}-conda-linux-gnu"
    package, driver = ("gcc", "gcc") if language == "c" else ("gxx", "g++")
    # An old sysroot, so that what it builds loads on any system that conda-forge supports.
    specs = [f"{package}_impl_{platform} 14.*", f"sysroot_{platform} 2.28.*"]
    prefix = conda.tools(workspace, f"conda-forge's {language.upper()} compiler for {arch}", specs)
    # Where its OpenMP and C++ runtimes are, which the interpreter may not bring.
    libraries = prefix.glob("lib" if arch is host_arch() else f"lib/gcc/{triplet}/*")
    return Toolchain(
        runtime=workspace.host,
        command=(f"{prefix}/bin/{triplet}-{driver}",),
        identity=prefix.name,
        env={"PATH": f"{prefix}/bin:{workspace.host.env['PATH']}"},
        ldflags=tuple(f"-Wl,-rpath,{folder}" for folder in libraries),
    )


def _in_container(
    workspace: Workspace, runtime: Runtime, environment: Environment, language: Language
) -> Toolchain:
    from crashmatrix.runtimes.container import container_of, programs_in

    image = container_of(runtime).image
    musl_recipe = image.from_recipe and environment.libc is Libc.MUSL
    if musl_recipe and language == "c++":
        raise Unsupported("the musl image has no C++ compiler; use an Alpine --image")
    driver = "cc" if language == "c" else "c++"
    if image.from_recipe:
        command = driver
    elif not (command := programs_in(workspace, image)[driver]):
        raise Unavailable(
            f"the image {image.name} has no {language.upper()} compiler; "
            f"use one that has, or add {'gcc' if language == 'c' else 'g++'} to it"
        )
    return Toolchain(
        runtime=runtime,
        command=(command,),
        identity=runtime.identity,
        env=runtime.env,
        has_openmp=not musl_recipe,
    )
