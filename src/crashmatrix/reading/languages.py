"""Telling code from output, and one language from another. Tags are often wrong or missing."""

import ast
import re
import warnings
from functools import lru_cache
from pathlib import PurePosixPath
from typing import TypeVar

from crashmatrix.reading.clues import Language

# A fence's tag is a suffix, or stands for one.
_TAGS = {"cython": "pyx", "pyrex": "pyx", "c++": "cpp"}
_TAGS |= dict.fromkeys(("python", "python3", "py3", "pycon", "ipython"), "py")
SUFFIXES: dict[Language, tuple[str, ...]] = {
    "python": (".py",),
    "cython": (".pyx", ".pxd", ".pxi"),
    "c": (".c", ".h"),
    "c++": (".cpp", ".cc", ".cxx", ".hpp"),
    "data": (
        ".txt", ".json", ".jsonl", ".csv", ".tsv", ".xml", ".html", ".svg", ".ini", ".toml",
        ".yaml", ".yml", ".sql", ".dat",
    ),
}  # fmt: skip
# In such a report, code that does not parse may be the point.
ABOUT_SYNTAX = re.compile(r"(Syntax|Indentation|Tab) ?Error|pegen|tokeni[sz]er|\bparser\b", re.I)
CRASH = re.compile(
    r"segmentation fault|segfault|core dumped|\bSIG(SEGV|ABRT|BUS|ILL|FPE)\b|bus error|\baborted\b"
    r"|abort trap|\babort  |fatal python error|assertion .{0,500}failed|Sanitizer:|double free",
    re.I,
)
OUTPUT = re.compile(
    r"^(Traceback \(most recent|Fatal Python error|Segmentation fault|Bus error|Aborted\b"
    r"|Killed$|(zsh|fish|bash): |\[\d+\] +\d+ |Starting program: "
    r"|(free|malloc|realloc|munmap_chunk)\(\): |double free or |terminate called |Illegal instr"
    r"|Process finished with |Windows fatal exception"
    r"|(Program|Thread .{1,60}) (received|terminated with) signal|\(gdb\) |\(lldb\) "
    r"|(Current t|T)hread 0x|==\d+==|Python \d\.\d+\.\d|Error compiling Cython|diff --git |@@ -\d"
    r"|  File \".{1,300}\", line \d|#\d+ +0x[0-9a-f]+ in |\S{1,100}: \S{1,200}:\d+: .*Assertion )",
    re.M,
)
_PYTHON = re.compile(
    r"^(import \w|from [\w.]+ import |(async )?def \w+[(\[]|class \w+[(:\[]|type \w+(\[.*\])? = )",
    re.M,
)
_CYTHON = re.compile(
    r"^[ \t]*(cp?def +[\w(]|ctypedef |cimport \w|from [\w.]+ cimport |# *distutils *:)", re.M
)
_C = re.compile(r"^# *include *[<\"]|^PyMODINIT_FUNC|^(static|void|int) [\w *]+\(.*\)\s*\{", re.M)
_CPLUSPLUS = re.compile(r"\bstd::|^# *include *<(\w+|pybind11/.*)>|^(template|namespace)\b", re.M)
# Syntax from after the harness's Python: type parameters, lazy imports, `except A, B`, unpacking in
# a comprehension, and formatted strings that may span lines.
_NEWER_SYNTAX = re.compile(
    r"\b(type \w+ ?[\[=]|(def|class) \w+ ?\[|lazy (import|from) |except\*? [^:\n]{1,200},)"
    r"|[\[({]\s*\*.{1,200}\sfor |(?i:\b(r?[ft]|[ft]r)(\"\"\"|'''))"
)
_FORMATTED_STRING = re.compile(r"\b(r?[ft]|[ft]r)[\"']", re.I)
_PRINTED_LINES = 6
_Node = TypeVar("_Node", bound=ast.AST)
_ACTS = (ast.Import, ast.ImportFrom, ast.Call, ast.FunctionDef, ast.ClassDef, ast.For, ast.While)


def parsed(code: str | bytes) -> ast.Module | None:
    """Return the syntax tree, or None if this Python cannot parse the code."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


@lru_cache(maxsize=16)
def tree_of(code: str | bytes) -> ast.Module:
    """Parse code, or return an empty module. The tree is shared, and must not be changed."""
    return parsed(code) or ast.Module([], [])


def nodes_of(code: str, kind: type[_Node]) -> list[_Node]:
    return [node for node in ast.walk(tree_of(code)) if isinstance(node, kind)]


def is_import(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Import | ast.ImportFrom)


def name_in(node: ast.AST) -> str:
    """Return the last part of a name such as `os.exit`, or "" for any other node."""
    return str(getattr(node, "id", None) or getattr(node, "attr", ""))


def syntax_error_in(code: str) -> str | None:
    """Describe a syntax error, but only one that every release of Python would raise."""
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(code)
    except SyntaxError as error:
        shown = "\n".join(code.split("\n")[(error.lineno or 1) - 1 : error.end_lineno or None])
        may_differ = re.search("f-string|too many|limit", error.msg, re.I)
        if not (may_differ or _FORMATTED_STRING.search(shown) or _NEWER_SYNTAX.search(code)):
            return f"line {error.lineno} of the code: {error.msg}"
    except (ValueError, RecursionError, MemoryError):
        pass
    return None


def is_python(text: str) -> bool:
    """Tell whether text is valid Python, and more than the lone words that output may be."""
    return any(isinstance(node, _ACTS) for node in ast.walk(tree_of(text)))


def language_of_name(name: str) -> Language | None:
    suffix = PurePosixPath(name).suffix
    return next((language for language, known in SUFFIXES.items() if suffix in known), None)


def language_of_tag(info: str) -> Language | None:
    tag = re.split(r"[\s:,{}]", info.lower().lstrip("{."))[0]
    return language_of_name(f"block.{_TAGS.get(tag, tag)}")


def without_output(text: str) -> str:
    """Cut off the program's output, which people paste into the same block as the code."""
    if parsed(text):
        return re.sub(r"(?m)^(Aborted|Killed)\s*\Z", "", text)
    if not (found := OUTPUT.search(text)):
        return text
    lines = text[: found.start()].splitlines(keepends=True)
    # Above the crash there may be a few lines that the program printed itself.
    for count in range(min(len(lines), _PRINTED_LINES)):
        code, printed = "".join(lines[: len(lines) - count]), "".join(lines[len(lines) - count :])
        if not re.search(r"[(=]|^\s+\S", printed, re.M) and parsed(code):
            return code
    return "".join(lines)


def language_of(code: str, info: str) -> Language | None:
    """Guess a block's language. Return None for output, and whatever else is not code."""
    tagged = language_of_tag(info)
    if not code.strip() or info.lower() in ("diff", "patch", "pytb", "gdb", "toml", "yaml", "json"):
        return None
    if tagged == "cython":
        return tagged
    if is_python(code):
        return "cython" if re.search(r"^# *(distutils|cython) *:", code, re.M) else "python"
    if _CYTHON.search(code):
        return "cython"
    if _C.search(code) or tagged in ("c", "c++"):
        return "c++" if tagged == "c++" or _CPLUSPLUS.search(code) else "c"
    # Its syntax may be newer than the Python that reads it here.
    return "python" if _PYTHON.search(code) else None
