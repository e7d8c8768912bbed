"""How a report builds its native code: compiler lines, a setup.py and `# distutils:` comments."""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from crashmatrix.config.repro_file import SOURCE_SUFFIXES
from crashmatrix.reading.clues import Recipe
from crashmatrix.reading.languages import parsed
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
    """For the compiler, for the linker, and refused."""
    wanted = [flag for flag in dict.fromkeys(flags) if not _NEEDLESS.fullmatch(flag)]
    taken = [flag for flag in wanted if _HARMLESS.fullmatch(flag)]
    return (
        [flag for flag in taken if not flag.startswith("-l")],
        [flag for flag in taken if flag.startswith("-l")],
        [flag for flag in wanted if flag not in taken],
    )


def from_compiler(arguments: Sequence[str]) -> Iterator[Recipe]:
    output = arguments[arguments.index("-o") + 1] if "-o" in arguments[:-1] else ""
    name = re.match(r"\w*", output.rpartition("/")[2])
    flags = tuple(each for each in arguments if each.startswith("-"))
    if sources := _sources(arguments):
        yield Recipe(sources=sources, name=name[0] or None if name else None, flags=flags)


def from_cythonize(arguments: Sequence[str]) -> Iterator[Recipe]:
    given = {"--cplus" if each == "-+" else each for each in arguments}
    flags: list[str] = [flag for flag in ("--cplus", "-2") if flag in given]
    for before, word in zip(["", *arguments], arguments, strict=False):
        if before in ("-X", "--directive") or word.startswith(("-X", "--directive=")):
            flags += _directive(word.removeprefix("-X").removeprefix("--directive="))
    for source in _sources(map(as_pyx, arguments)):
        yield Recipe(sources=(source,), cython_flags=tuple(flags))


def from_setup(code: str) -> Iterator[Recipe]:
    """From the literal arguments of `Extension` and `cythonize`."""
    tree = parsed(code)
    for call in (node for node in ast.walk(tree or ast.Pass()) if isinstance(node, ast.Call)):
        called = getattr(call.func, "id", None) or getattr(call.func, "attr", "")
        given = {each.arg: _literal(each.value) for each in call.keywords}
        if called.endswith("Extension"):
            given |= dict(zip(("name", "sources"), map(_literal, call.args), strict=False))
            name = given.get("name")
            yield _extension(given, name if isinstance(name, str) else None)
        elif called == "cythonize":
            directives = given.get("compiler_directives")
            directives = directives if isinstance(directives, dict) else {}
            if level := given.get("language_level"):
                directives["language_level"] = level
            flags = [
                flag for pair in directives.items() for flag in _directive("{}={}".format(*pair))
            ]
            # Its modules may be anywhere in the file, behind a variable.
            named = re.findall(r"[\"']([\w./-]{1,200}\.pyx?)[\"']", code)
            for source in _sources(map(as_pyx, named)):
                yield Recipe(sources=(source,), cython_flags=tuple(flags))


def from_comments(name: str, code: str) -> Recipe:
    given: dict[Any, Any] = {
        key: re.findall(r"[^\s,\[\]]+", value) for key, value in _DISTUTILS.findall(code)
    }
    given["sources"] = [name, *given.get("sources", ())]
    return _extension(given, None)


def _extension(given: dict[Any, Any], name: str | None) -> Recipe:
    def listed(key: str) -> list[Any]:
        value = given.get(key)
        return list(value) if isinstance(value, list | tuple) else []

    macros = [
        "=".join(str(part) for part in each if part is not None)
        if isinstance(each, list | tuple)
        else each
        for each in listed("define_macros")
    ]
    flags = (
        *(f"-D{each}" for each in macros),
        *(f"-U{each}" for each in listed("undef_macros")),
        *map(str, listed("extra_compile_args") + listed("extra_link_args")),
        *(f"-l{each}" for each in listed("libraries")),
    )
    return Recipe(
        sources=_sources(map(str, listed("sources"))),
        name=name,
        flags=flags,
        cython_flags=("--cplus",) if given.get("language") == "c++" else (),
    )


def as_pyx(name: str) -> str:
    """Cython compiles a .py file too. Here it must be a .pyx, or Python would just import it."""
    return f"{name}x" if name.endswith(".py") else name


def _directive(text: str) -> list[str]:
    return ["-X", text] if _DIRECTIVE.fullmatch(text) else []


def _sources(words: Iterable[str]) -> tuple[str, ...]:
    names = (inside(word) for word in words if word.endswith(SOURCE_SUFFIXES) and word[0] != "-")
    return tuple(dict.fromkeys(filter(None, names)))


def _literal(node: ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError, RecursionError):
        return None
