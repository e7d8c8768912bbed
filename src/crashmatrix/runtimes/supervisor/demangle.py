"""C++ and Rust symbols as people write them: `space::Class::method`, without types."""

import ctypes
import os
import re
from functools import cache

from . import rust_names

_INNERMOST_BRACKETS = re.compile(r"<[^<>()]*>|\([^<>()]*\)|\[[^\[\]]*\]")
# Such as `.isra.0`. Rust has dots within a name too.
_CLONE_SUFFIX = re.compile(rb"(?<!\.)(\.\w+)+$")


@cache
def _demangler(libdw: str) -> "ctypes._NamedFuncPointer | None":
    try:
        library = ctypes.CDLL(os.path.join(os.path.dirname(libdw), "libstdc++.so.6"))
    except OSError:
        return None
    function = library["__cxa_demangle"]
    function.restype = ctypes.c_char_p
    return function


def demangled(symbol: bytes, libdw: str) -> str | None:
    """Return a symbol's plain name, or None if it is not mangled. libstdc++ is sought by libdw."""
    if symbol.startswith(b"_R"):
        return rust_names.from_v0(symbol.decode(errors="replace"))
    demangle = _demangler(libdw) if symbol.startswith(b"_Z") else None
    full = demangle(_CLONE_SUFFIX.sub(b"", symbol), None, None, None) if demangle else None
    return bare_name(full.decode(errors="replace")) if full else None


def bare_name(full: str) -> str:
    """Strip the types and template arguments from a demangled name."""
    if rust_names.is_rust(full):
        return rust_names.bare(full)
    # An operator's own brackets would pass for those of a type.
    name, operator, rest = full.replace("(anonymous namespace)::", "").partition("::operator")
    removed = 1
    while removed:
        name, removed = _INNERMOST_BRACKETS.subn("", name)
    name = re.sub(r" (const\b|volatile\b|&&?)", "", name).split()[-1]
    if operator:
        name += operator + ("()" if rest.startswith("()") else rest.partition("(")[0].strip())
    return name
