"""How a report builds its native code: compiler lines, a setup.py and `# distutils:` comments."""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from crashmatrix.config.repro_file import SOURCE_SUFFIXES
from crashmatrix.reading.clues import Recipe
from crashmatrix.reading.languages import name_in, nodes_of
from crashmatrix.reading.names import inside

# Flags that change the code and name no file or program. The rest is a stranger's to choose.
_HARMLESS = re.compile(
    r"-[DU]\w+(=[\w.+-]*)?|-O[0-3sg]?|-std=[\w+]+|-pthread|-fopenmp|-l\w[\w+]*"
    r"|-f(no-)?(wrapv|strict-aliasing|strict-overflow|exceptions|rtti|inline|fast-math"
    r"|omit-frame-pointer|stack-protector(-all|-strong)?)",
    re.A,
)
# The harness sets these itself, or they change nothing in what runs.
_NEEDLESS = re.compile(r"-(shared|fPIC|fpic|g\w*|[ILW].*|c|w|o|lpython.*|-(includes|cflags|ext).*)")
_DIRECTIVE = re.compile(r"[\w.]+=[\w.-]+(,[\w.]+=[\w.-]+)*", re.A)
_DISTUTILS = re.compile(r"^# *distutils *: *(\w+) *= *(.*)", re.M)


def sorted_flags(flags: Iterable[str]) -> tuple[list[str], list[str], list[str]]:
    """Sort flags into those for the compiler, those for the linker, and the refused."""
    wanted = [flag for flag in dict.fromkeys(flags) if not _NEEDLESS.fullmatch(flag)]
    libraries = [flag for flag in wanted if flag.startswith("-l") and _HARMLESS.fullmatch(flag)]
    cflags = [flag for flag in wanted if flag not in libraries and _HARMLESS.fullmatch(flag)]
    return cflags, libraries, [flag for flag in wanted if not _HARMLESS.fullmatch(flag)]


def from_compiler(arguments: Sequence[str]) -> Iterator[Recipe]:
    output = arguments[arguments.index("-o") + 1] if "-o" in arguments[:-1] else ""
    name = re.split(r"\W", output.rpartition("/")[2])[0]
    flags = tuple(word for word in arguments if word.startswith("-"))
    if sources := _sources(arguments):
        yield Recipe(sources=sources, name=name or None, flags=flags)


def from_cythonize(arguments: Sequence[str]) -> Iterator[Recipe]:
    given = {"--cplus" if word == "-+" else word for word in arguments}
    flags: list[str] = [flag for flag in ("--cplus", "-2") if flag in given]
    for before, word in pairwise(["", *arguments]):
        if before in ("-X", "--directive") or word.startswith(("-X", "--directive=")):
            directive = word.removeprefix("-X").removeprefix("--directive=")
            flags += ["-X", directive] if _DIRECTIVE.fullmatch(directive) else []
    for source in _sources(map(as_pyx, arguments)):
        yield Recipe(sources=(source,), cython_flags=tuple(flags))


def from_setup(code: str) -> Iterator[Recipe]:
    """Yield the recipes in the literal arguments of `Extension` and `cythonize`."""
    for call in nodes_of(code, ast.Call):
        called = name_in(call.func)
        given = {keyword.arg: _literal(keyword.value) for keyword in call.keywords}
        if called.endswith("Extension"):
            given |= dict(zip(("name", "sources"), map(_literal, call.args), strict=False))
            yield _extension(given)
        elif called == "cythonize":
            directives = given.get("compiler_directives")
            directives = directives if isinstance(directives, dict) else {}
            if level := given.get("language_level"):
                directives["language_level"] = level
            options = [f"-X{key}={value}" for key, value in directives.items()]
            # Its modules may be anywhere in the file, behind a variable.
            named = re.findall(r"[\"']([\w./-]{1,200}\.pyx?)[\"']", code)
            yield from from_cythonize([*options, *named])


def from_comments(name: str, code: str) -> Recipe:
    given = {key: re.findall(r"[^\s,\[\]]+", value) for key, value in _DISTUTILS.findall(code)}
    given["sources"] = [name, *given.get("sources", ())]
    return _extension(given)


def _extension(given: dict[Any, Any]) -> Recipe:
    def listed(key: str) -> list[Any]:
        value = given.get(key)
        return list(value) if isinstance(value, list | tuple) else []

    defines = []
    for macro in listed("define_macros"):
        parts = macro if isinstance(macro, list | tuple) else [macro]
        defines.append("-D" + "=".join(str(part) for part in parts if part is not None))
    flags = (
        *defines,
        *(f"-U{macro}" for macro in listed("undef_macros")),
        *map(str, listed("extra_compile_args") + listed("extra_link_args")),
        *(f"-l{library}" for library in listed("libraries")),
    )
    return Recipe(
        sources=_sources(map(str, listed("sources"))),
        name=given["name"] if isinstance(given.get("name"), str) else None,
        flags=flags,
        cython_flags=("--cplus",) if given.get("language") == "c++" else (),
    )


def as_pyx(name: str) -> str:
    """Rename a .py file that Cython compiles to .pyx, or Python would just import it."""
    return f"{name}x" if name.endswith(".py") else name


def _sources(words: Iterable[str]) -> tuple[str, ...]:
    names = (inside(word) for word in words if word.endswith(SOURCE_SUFFIXES) and word[0] != "-")
    return tuple(dict.fromkeys(filter(None, names)))


def _literal(node: ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError, RecursionError):
        return None
