"""Which of a report's C, C++ and Cython blocks are modules or libraries, and their names."""

import re
import sys
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from crashmatrix.config.repro_file import SOURCE_SUFFIXES
from crashmatrix.model.repro import Native
from crashmatrix.reading import recipes
from crashmatrix.reading.clues import Recipe, Source
from crashmatrix.reading.languages import SUFFIXES, language_of_name
from crashmatrix.reading.names import top_module

_MODULE = re.compile(r"\b(?:PyInit_|PYBIND11_MODULE\( *)(\w+)", re.A)
_IMPORT = re.compile(r"(?:^|;)[ \t]*(?:from +(\w+)[\w.]* +c?import|c?import +([\w., ]+))", re.M)
_USES_NUMPY = re.compile(r"cimport numpy|numpy cimport|numpy/arrayobject")
_NUMPY_INCLUDES = ("numpy/_core/include", "numpy/core/include")
_LIBRARY = re.compile(r"\blib(\w+)\.so\b")


def imports_of(code: str) -> set[str]:
    """Return the top-level modules, found by pattern: the code may be Cython, or too new."""
    listed = ",".join(map("".join, _IMPORT.findall(code))).split(",")
    return {re.split(r"[. ]", module.strip())[0] for module in listed} - {""}


def with_compiled_python(sources: Sequence[Source], known: Sequence[Recipe]) -> list[Source]:
    """Turn into Cython the Python blocks that a recipe builds, since much Cython is Python."""
    sources = list(sources)
    has_nameless = any(source.language == "cython" and not source.name for source in sources)
    for name in _sources_of(known):
        if not name.endswith(".pyx") or any(source.name == name for source in sources):
            continue
        stem = name.removesuffix(".pyx")
        scripts = [source for source in sources if source.language == "python"]
        fitting = [script for script in scripts if script.name == f"{stem}.py"]
        for script in scripts:
            if not (script.name or has_nameless or stem in imports_of(script.text)):
                fitting.append(script)
        if fitting:
            sources[sources.index(fitting[0])] = replace(fitting[0], language="cython", name=name)
    return sources


def named_natives(
    sources: Sequence[Source], known: Sequence[Recipe], code: str, installed: Collection[str]
) -> list[Source]:
    """Give nameless native blocks the names by which the rest of the report speaks of them."""
    taken = {source.name for source in sources}
    built = [name for name in _sources_of(known) if name not in taken]
    stems = {top_module(name) for name in taken if name}
    stems |= {name for source in sources for name in _MODULE.findall(source.text)}
    foreign = {*sys.stdlib_module_names, *installed, *stems, "cython", "pyximport", "numpy"}
    unmet = sorted(imports_of(code) - foreign)
    named = []
    for source in sources:
        if source.name is None and source.language != "python":
            suffix = SUFFIXES[source.language][0]
            if source.language == "cython":
                guesses = unmet if len(unmet) == 1 else [] if code else ["extension"]
            else:
                guesses = _MODULE.findall(source.text) or _LIBRARY.findall(code)
            fitting = [name for name in built if language_of_name(name) == source.language]
            own = [name for name in fitting if name.removesuffix(suffix) in guesses]
            options = (*own, *fitting, *(guess + suffix for guess in guesses))
            free = (name for name in options if name not in taken)
            source = replace(source, name=next(free, None))
            taken.add(source.name)
        named.append(source)
    return named


def natives_of(files: dict[str, str], known: Sequence[Recipe]) -> tuple[list[Native], list[str]]:
    """Return the libraries and then the extensions to build, and the flags that were refused."""
    compiled = [name for name in files if name.endswith(SOURCE_SUFFIXES)]
    cython = [name for name in compiled if name.endswith(".pyx")]
    known = [*known, *(recipes.from_comments(name, files[name]) for name in cython)]
    natives: dict[str, Native] = {}
    refused: list[str] = []
    used: set[str] = set()
    for main in sorted(compiled, key=lambda name: _module_name(name, files[name]) is None):
        if main in used:
            continue
        # The compiler's line may name the C file that Cython wrote.
        spellings = {main, *(main.replace(".pyx", suffix) for suffix in (".c", ".cpp"))}
        own = [recipe for recipe in known if spellings & set(recipe.sources)]
        others = [name for name in _sources_of(own) if name in compiled and name not in cython]
        sources = tuple(dict.fromkeys([main, *others]))
        used.update(sources)
        given = next((recipe.name for recipe in own if recipe.name), "")
        module = _module_name(main, files[main])
        if module and re.fullmatch(r"\w+(\.\w+)*", given, re.A):
            fits = main.endswith(".pyx") or given.rpartition(".")[2] == module
            module = given if fits else module
        library = given if re.fullmatch(r"\w+", given) else re.split(r"\W", main)[-2]
        flags = [flag for recipe in own for flag in recipe.flags]
        cflags, ldflags, unsafe = recipes.sorted_flags(flags)
        refused += unsafe
        name = module or library.removeprefix("lib") or library
        natives[name] = Native(
            name=name,
            sources=sources,
            kind="extension" if module else "library",
            cflags=tuple(cflags),
            ldflags=tuple(ldflags),
            cython_flags=tuple(flag for recipe in own for flag in recipe.cython_flags),
            package_includes=_NUMPY_INCLUDES if _USES_NUMPY.search(files[main]) else (),
        )
    return sorted(natives.values(), key=lambda native: native.kind != "library"), refused


def _sources_of(known: Sequence[Recipe]) -> list[str]:
    return [name for recipe in known for name in recipe.sources]


def _module_name(name: str, code: str) -> str | None:
    if name.endswith(".pyx"):
        return re.sub(r"[^\w.]", "_", name.removesuffix(".pyx").replace("/", "."))
    found = _MODULE.search(code)
    return found and found[1]
