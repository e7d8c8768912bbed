"""The compilers that run on this machine: its own, or else conda-forge's."""

import os
import shlex
import shutil

from crashmatrix.model.machine import host_arch
from crashmatrix.model.vocabulary import Arch
from crashmatrix.runtimes.protocol import CompiledLanguage, Runtime, Toolchain
from crashmatrix.store.channels import conda
from crashmatrix.store.channels.conda_downloads import subdir
from crashmatrix.store.services import Services

_NAMES = {"c": ("CC", "cc", "gcc", "clang"), "c++": ("CXX", "c++", "g++", "clang++")}


def machine_compiler(language: CompiledLanguage) -> list[str] | None:
    """Return the command in CC or CXX, or else the first usual compiler on PATH."""
    variable, *names = _NAMES[language]
    candidates = [[name] for name in names]
    if configured := shlex.split(os.environ.get(variable, "")):
        candidates.insert(0, configured)
    for program, *flags in candidates:
        if program and (path := shutil.which(program)):
            return [os.path.abspath(path), *flags]
    return None


def of_this_machine(host: Runtime, command: list[str]) -> Toolchain:
    status = os.stat(command[0])
    return Toolchain(
        runtime=host,
        command=tuple(command),
        identity=f"{command} {status.st_size} {status.st_mtime_ns}",
        env={"PATH": os.environ.get("PATH", os.defpath)},
    )


def from_conda_forge(
    services: Services, host: Runtime, arch: Arch, language: CompiledLanguage
) -> Toolchain:
    platform, triplet = subdir(arch), f"{arch}-conda-linux-gnu"
    package, driver = ("gcc", "gcc") if language == "c" else ("gxx", "g++")
    # An old sysroot, so that what it builds loads on any system that conda-forge supports.
    specs = [f"{package}_impl_{platform} 14.*", f"sysroot_{platform} 2.28.*"]
    prefix = conda.tools(services, f"conda-forge's {language.upper()} compiler for {arch}", specs)
    # Where its OpenMP and C++ runtimes are, which the interpreter may not bring.
    libraries = prefix.glob("lib" if arch is host_arch() else f"lib/gcc/{triplet}/*")
    return Toolchain(
        runtime=host,
        command=(f"{prefix}/bin/{triplet}-{driver}",),
        identity=prefix.name,
        env={"PATH": f"{prefix}/bin:{host.env['PATH']}"},
        ldflags=tuple(f"-Wl,-rpath,{folder}" for folder in libraries),
    )
