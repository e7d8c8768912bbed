"""Facts about the machine that the harness runs on."""

import os
import sys
from contextlib import suppress
from functools import cache

from crashmatrix.model.errors import Unavailable
from crashmatrix.model.vocabulary import Arch, Libc, canonical_word


def require_linux() -> None:
    if (system := sys.platform) != "linux":
        name = {"darwin": "macOS", "win32": "Windows"}.get(system, system)
        wsl = ", or in WSL2" if system == "win32" else ""
        raise Unavailable(
            f"this needs Linux, and does not run on {name}. Run it in a Linux container, with the "
            f"recipe in containers/crashmatrix{wsl}; docs/platforms.md has the two commands"
        )


@cache
def host_arch() -> Arch:
    require_linux()
    if canonical_word(machine := os.uname().machine) not in tuple(Arch):
        raise Unavailable(f"crashmatrix needs Linux on x86-64 or arm64, not on {machine}")
    return Arch(canonical_word(machine))


@cache
def host_libc() -> Libc:
    # musl knows the name too, and refuses it.
    with suppress(OSError, ValueError):
        if os.confstr("CS_GNU_LIBC_VERSION"):
            return Libc.GLIBC
    return Libc.MUSL


def usable_cores() -> int:
    require_linux()
    return len(os.sched_getaffinity(0))
