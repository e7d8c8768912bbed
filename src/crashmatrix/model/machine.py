"""Facts about the machine that the harness runs on."""

import os
import sysconfig
from functools import cache

from crashmatrix.model.errors import Unavailable
from crashmatrix.model.vocabulary import Arch, Libc, canonical_word


@cache
def host_arch() -> Arch:
    system = os.uname()
    if system.sysname != "Linux" or canonical_word(system.machine) not in tuple(Arch):
        raise Unavailable(
            f"crashmatrix needs Linux on x86-64 or arm64, not {system.sysname} on {system.machine}"
        )
    return Arch(canonical_word(system.machine))


@cache
def host_libc() -> Libc:
    if "CS_GNU_LIBC_VERSION" in os.confstr_names:
        return Libc.GLIBC
    return Libc.MUSL if "musl" in sysconfig.get_config_var("HOST_GNU_TYPE") else Libc.GLIBC


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))
