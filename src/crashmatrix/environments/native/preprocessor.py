"""Asking the preprocessor which headers a compilation read, and which Python they describe.

An extension that is compiled for another configuration often loads, and then miscounts references
or crashes through no fault of its own.
"""

import os
import re
import shlex

from crashmatrix.environments.interpreter import Facts
from crashmatrix.model.errors import HarnessError

_FLAGS = ("Py_DEBUG", "Py_GIL_DISABLED")
_WANTED = rf'^# 1 "|^#(define|undef) (PY_MINOR_VERSION|{"|".join(_FLAGS)})( |$)'
# For `sh`, to follow a compiler's command that has no `-o`. It prints a trace.
TRACING = (
    f"-E -dD </dev/null 2>/dev/null | PATH=$PATH:/usr/bin:/bin grep -aE {shlex.quote(_WANTED)}"
)


def files_in(trace: str) -> set[str]:
    """Return the sources and headers that were read, as the compiler spells them."""
    return set(re.findall(r'^# 1 "([^<].*)"', trace, re.M))


def uses_python(trace: str) -> bool:
    return "PY_MINOR_VERSION" in trace


def check_configuration(trace: str, facts: Facts, what: str) -> None:
    """Raise `HarnessError` if the code was compiled for another Python than the interpreter."""
    defined = {}
    for directive, name, value in re.findall(r"^#(define|undef) (\w+) *(\S*)", trace, re.M):
        defined[name] = value if directive == "define" else None
    if (minor := defined.get("PY_MINOR_VERSION")) is None:
        return
    mismatch = f"for Python 3.{minor}" if minor != facts.version.split(".")[1] else ""
    for flag, expected in zip(_FLAGS, (has_py_debug(facts), facts.free_threaded), strict=True):
        if (defined.get(flag) is not None) != expected:
            mismatch = mismatch or f"{'without' if expected else 'with'} {flag}"
    if mismatch:
        headers = sorted(name for name in files_in(trace) if os.path.basename(name) == "pyconfig.h")
        raise misconfigured(what, mismatch, "".join(f"it read {name}\n" for name in headers))


def check_symbols(binary: bytes, facts: Facts, what: str) -> None:
    """Check an extension whose compilation was not seen, by the functions that Py_DECREF calls."""
    if b"\0_Py_Dealloc\0" not in binary:
        return
    if has_py_debug(facts) and b"\0_Py_NegativeRefcount\0" not in binary:
        raise misconfigured(what, "without Py_DEBUG")
    if facts.free_threaded and b"\0_Py_DecRefShared" not in binary:
        raise misconfigured(what, "without Py_GIL_DISABLED")


def has_py_debug(facts: Facts) -> bool:
    """Tell from the ABI flags whether Py_DEBUG is set, as it may be in a sanitized build too."""
    return re.match(r"\.cpython-\d+t?d", facts.extension_suffix) is not None


def misconfigured(what: str, mismatch: str, log: str = "") -> HarnessError:
    return HarnessError(
        f"{what} was compiled {mismatch}, unlike the interpreter; have its build take Python's "
        "headers and flags from `sysconfig`",
        log,
    )
