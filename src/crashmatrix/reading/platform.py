"""The build, libc and architecture that a report speaks of."""

import re
from collections.abc import Sequence
from typing import Any

from crashmatrix.model.vocabulary import Arch, Build, Libc, Outcome

_FREE_THREADED_BUILD = re.compile(
    r"free-threading build|(?<![\d.])3\.1\d(\.\d+\w*)?t\b|\bcp31\dt\b|-31\dtd?-"
    r"|--disable-gil|PYTHON_GIL=0|-X ?gil=0"
)
_FREE_THREADING = re.compile(r"free.?thread|no-?gil|without the GIL|GIL (is )?disabled", re.I)
_BANNER = re.compile(r"Python 3\.\d+\.\d+\S* [(|]")
_DEBUG = re.compile(
    r"with-pydebug|\bPy_DEBUG\b|python[\d.]*-dbg|python_d\.exe"
    r"|\bdebug[ -](build|interpreter|python)|\bpydebug\b|cpython-3\d+t?d-",
    re.I,
)
_SANITIZER = re.compile(r"(?:ERROR|WARNING): (\w+)Sanitizer")
_ARM = re.compile(r"aarch64|arm64|graviton", re.I)
_NOT_ARM_LINUX = re.compile(r"x86.64|amd64|\bx64\b|\bmac ?os|\bdarwin\b|\bmacbook|\bwin32\b", re.I)
_LINUX = re.compile(r"linux|ubuntu|debian|fedora|centos|\brhel\b|alpine|\bwsl|docker|\[GCC ", re.I)


def platform_fields(
    text: str, python: str | None, symptoms: Sequence[str], *, has_packages: bool
) -> dict[str, Any]:
    """Return the fields `free_threaded`, `build`, `arch` and `libc` of a report's claim."""
    is_arm = _LINUX.search(text) and _ARM.search(text) and not _NOT_ARM_LINUX.search(text)
    return {
        "free_threaded": _is_free_threaded(text, python),
        "build": _build(text, symptoms, has_packages=has_packages),
        "arch": Arch.AARCH64 if is_arm else None,
        "libc": Libc.MUSL if re.search(r"\balpine\b|\bmusl", text, re.I) else None,
    }


def _is_free_threaded(text: str, python: str | None) -> bool:
    if _FREE_THREADED_BUILD.search(text):
        return True
    too_old = python is not None and re.match(r"3\.(\d|1[012])\b", python)
    return bool(_FREE_THREADING.search(text)) and not (too_old or _BANNER.search(text))


def _build(text: str, symptoms: Sequence[str], *, has_packages: bool) -> Build | None:
    if (sanitizer := _SANITIZER.search(text)) and Outcome.SEGFAULT not in symptoms:
        return Build.TSAN if sanitizer[1] == "Thread" else Build.ASAN
    # CPython's own assertions are compiled only into its debug builds.
    asserts = Outcome.ASSERT in symptoms and not has_packages
    return Build.DEBUG if asserts or _DEBUG.search(text) else None
