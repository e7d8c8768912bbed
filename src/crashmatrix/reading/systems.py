"""The systems, processors and interpreters that a report may name, and that no cell can have."""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from crashmatrix.reading.statements import Statement, Topic, statements_matching
from crashmatrix.reading.versions import PYTHON

_OTHER_SYSTEMS = {
    "macOS": (
        r"\bmac ?os|\bos ?x\b|\bdarwin\b|\bmacbook|\b(?-i:Mac)\b|\bapple (silicon|m\d)"
        r"|EXC_BAD_ACCESS|Segmentation fault: 11"
    ),
    "Windows": (
        r"(?:(?<=\bon )|(?<=\bunder )|^\W*)windows\b(?! (of|are|that)\b)"
        r"|\bwin(dows[ -]?)?(7|8|1[01]|server)\b|0xC0000005"
        r"|\b(os|platform|system)\W{1,6}windows\b|\b(in|for|using|and|or) (?-i:Windows)\b"
        r"|\bwin32\b|\bwin_amd64\b|\bMSC v\.|\b[C-E]:\\\w"
    ),
    "BSD": r"\b(free|open|net)bsd\b",
    "AIX": r"\b(?-i:AIX)\b",
    "Solaris": r"\b(solaris|illumos)\b",
    "Cygwin": r"\bcygwin\b",
    "Android": r"\b(android|termux)\b",
    "WebAssembly": r"\b(pyodide|emscripten|wasm32)\b",
}
_LINUX = r"linux|ubuntu|debian|fedora|centos|\brhel\b|alpine|\bwsl|docker|\[GCC "
_OTHER_PROCESSORS = {
    "s390x": r"(?<![a-z])s390x?\b",
    "PowerPC": r"(?<![a-z])(ppc64|powerpc)",
    "32-bit x86": r"(?<![a-z])i[36]86\b",
    "32-bit ARM": r"(?<![a-z])arm(v[67]\w*|hf|el)\b",
    "a 32-bit system": r"\b32[- ]?bit(\)| (system|platform|machine|arch|python|linux|os|rasp))",
    "RISC-V": r"(?<![a-z])risc-?v",
    "MIPS": r"(?<![a-z])mips(64|el)",
    "SPARC": r"(?<![a-z])sparc",
    "LoongArch": r"(?<![a-z])loong(arch)?64",
}
_OUR_PROCESSORS = r"x86.64|amd64|aarch64|arm64"
_OTHER_INTERPRETERS = {
    # "PyPy" alone is too often a slip for PyPI.
    "PyPy": r"\bpypy[ -]?v?\d|(?:(?<=\bon )|(?<=\bunder ))pypy\b",
    "GraalPy": r"\bgraalpy",
}
_PYTHON_2 = {"Python 2": r"\bpython[ :]{0,2}2\.[4-7]\b"}


def system_statements(text: str, versions: Sequence[Statement]) -> Iterator[Statement]:
    """Yield each system, processor and interpreter that a report names and no cell can have.

    One is doubtful if the report also fails on a counterpart that a cell has, such as Linux.
    `versions` are the versions that the report states.
    """
    for signs, counterparts in (
        (_OTHER_SYSTEMS, _mentions(text, "Linux", _LINUX)),
        (_OTHER_PROCESSORS, _mentions(text, "x86-64 or arm64", _OUR_PROCESSORS)),
        (_OTHER_INTERPRETERS, _mentions(text, "CPython", r"\bcpython\b")),
        (_PYTHON_2, [version for version in versions if version.name == PYTHON]),
    ):
        fails_here_too = not all(statement.is_doubtful for statement in counterparts)
        for name, sign in signs.items():
            if found := _mentions(text, name, sign):
                best = min(found, key=lambda statement: statement.is_doubtful)
                yield replace(best, is_doubtful=best.is_doubtful or fails_here_too)


def _mentions(text: str, name: str, sign: str) -> list[Statement]:
    return statements_matching(text, Topic.SYSTEM, name, re.compile(sign, re.I))
