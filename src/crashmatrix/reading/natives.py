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

_MODULE = re.compile(r"\b(?:PyInit_|PYBIND11_MODULE\( *)(\w+)", re.A)
_IMPORT = re.compile(r"(?:^|;)[ \t]*(?:from +(\w+)[\w.]* +c?import|c?import +([\w., ]+))", re.M)
_LIBRARY = re.compile(r"\blib(\w+)\.so\b")


def imports_of(code: str) -> set[str]:
    """Top-level names. By pattern, since the code may be Cython, or too new to parse."""
    listed = (each for found in _IMPORT.findall(code) for each in "".join(found).split(","))
    return {re.split(r"[. ]", each.strip())[0] for each in listed} - {""}


def with_compiled_python(sources: Sequence[Source], known: Sequence[Recipe]) -> list[Source]:
    """Much Cython is valid Python; only the line that builds it tells."""
    sources = list(sources)
    has_nameless = any(each.language == "cython" and not each.name for each in sources)
    for name in (name for recipe in known for name in recipe.sources if name.endswith(".pyx")):
        if any(each.name == name for each in sources):
            continue
        stem = name.removesuffix(".pyx")
        scripts = [each for each in sources if each.language == "python"]
        fitting = [each for each in scripts if each.name == f"{stem}.py"] or [
            each
            for each in scripts
            if not (each.name or has_nameless or stem in imports_of(each.text))
        ]
        if fitting:
            sources[sources.index(fitting[0])] = replace(fitting[0], language="cython", name=name)
    return sources


def named_natives(
    sources: Sequence[Source], known: Sequence[Recipe], code: str, installed: Collection[str]
) -> list[Source]:
    """Give nameless native blocks the names by which the rest of the report speaks of them."""
    taken = {each.name for each in sources}
    built = [name for recipe in known for name in recipe.sources if name not in taken]
    stems = {re.split(r"[./]", name)[0] for name in taken if name}
    stems |= {name for each in sources for name in _MODULE.findall(each.text)}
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
            source = replace(source, name=next((n for n in options if n not in taken), None))
            taken.add(source.name)
        named.append(source)
    return named


def natives_of(files: dict[str, str], known: Sequence[Recipe]) -> tuple[list[Native], list[str]]:
    """Everything that could be built, libraries first; and the flags that were refused."""
    compiled = [name for name in files if name.endswith(SOURCE_SUFFIXES)]
    known = [*known, *(recipes.from_comments(n, files[n]) for n in compiled if n.endswith(".pyx"))]
    natives: dict[str, Native] = {}
    refused: list[str] = []
    used: set[str] = set()
    for main in sorted(compiled, key=lambda name: _module_name(name, files[name]) is None):
        if main in used:
            continue
        # The compiler's line may name the C file that Cython wrote.
        spellings = {main, *(main.replace(".pyx", each) for each in (".c", ".cpp"))}
        own = [recipe for recipe in known if spellings & set(recipe.sources)]
        others = [name for recipe in own for name in recipe.sources if name in compiled]
        sources = tuple(dict.fromkeys([main, *(n for n in others if not n.endswith(".pyx"))]))
        used.update(sources)
        given = next((recipe.name for recipe in own if recipe.name), "")
        module = _module_name(main, files[main])
        if module and re.fullmatch(r"\w+(\.\w+)*", given, re.A):
            fits = main.endswith(".pyx") or given.rpartition(".")[2] == module
            module = given if fits else module
        library = given if re.fullmatch(r"\w+", given) else re.split(r"\W", main)[-2]
        cflags, ldflags, others = recipes.sorted_flags(f for each in own for f in each.flags)
        refused += others
        name = module or library.removeprefix("lib") or library
        natives[name] = Native(
            name=name,
            sources=sources,
            kind="extension" if module else "library",
            cflags=tuple(cflags),
            ldflags=tuple(ldflags),
            cython_flags=tuple(flag for each in own for flag in each.cython_flags),
            package_includes=("numpy/_core/include", "numpy/core/include")
            if re.search(r"cimport numpy|numpy cimport|numpy/arrayobject", files[main])
            else (),
        )
    return sorted(natives.values(), key=lambda each: each.kind != "library"), refused


def _module_name(name: str, code: str) -> str | None:
    if name.endswith(".pyx"):
        return re.sub(r"[^\w.]", "_", name.removesuffix(".pyx").replace("/", "."))
    found = _MODULE.search(code)
    return found and found[1]
