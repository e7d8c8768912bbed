"""What a build that succeeded has left out. Its tests may then pass without running the code."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from zipfile import ZipFile

from crashmatrix.environments.native import preprocessor
from crashmatrix.environments.projects.compilers import Compilation
from crashmatrix.environments.projects.reads import is_test_or_repro
from crashmatrix.environments.projects.sources import Sources
from crashmatrix.model.text import listed

_EXTENSION = re.compile(r"((?:\w+/)*\w+)\.(cpython-[^./]+|abi3t?)\.so|((?:\w+/)*(?!lib)\w+)\.so")
_OF_THE_INSTALLER = re.compile(r"^[^/]+\.data/(purelib|platlib)/")
_LIBRARY = re.compile(r"\.so(\.\d+)*$")
_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C")
_CODE = re.compile(r"\.(py|pyx|px[di]|[ch](c|pp|xx)?|cmake|mk|build|rs)$|(Makefile|Lists\.txt)$")
_USES_PYTHON = re.compile(rb"Python\.h|PyInit_|pybind11|nanobind")
_MODULE_ENTRY = re.compile(rb"Py(Init|ModExport)U?_")
_MAX_IGNORED = 100


def installed_names(wheel: Path) -> list[str]:
    """List a wheel's files by their places in site-packages."""
    with ZipFile(wheel) as archive:
        names = [_OF_THE_INSTALLER.sub("", name) for name in archive.namelist()]
    return [name for name in names if not re.match(r"[^/]+\.(dist-info|data)/|.*/$", name)]


def extensions_in(names: list[str]) -> tuple[str, ...]:
    """Return the extension modules among a wheel's files, by the names that import them."""
    matches = filter(None, map(_EXTENSION.fullmatch, names))
    return tuple(sorted((match[1] or match[3]).replace("/", ".") for match in matches))


def importable_extensions(wheel: Path) -> tuple[str, ...]:
    """Return a wheel's extension modules, without the libraries that it has for ctypes."""
    names = []
    with ZipFile(wheel) as archive:
        for name in archive.namelist():
            if name.endswith(".so") and _MODULE_ENTRY.search(archive.read(name)):
                names.append(_OF_THE_INSTALLER.sub("", name))
    return extensions_in(names)


def has_native_code(names: list[str]) -> bool:
    return any(map(_LIBRARY.search, names))


def failed_parts(compiled: list[Compilation], folder: Path, installed: list[str]) -> list[str]:
    """Name the sources and extensions on which the compiler failed, in a build that went on.

    A build also compiles small programs to learn about the machine. Those use no Python, and are
    mostly removed again. `folder` is the one that the build worked in.
    """
    succeeded = set()
    for run in compiled:
        if not run.has_failed:
            succeeded.update(_subjects(run))
    shipped = set(map(os.path.basename, installed))
    failed = []
    for run in compiled:
        for path in _subjects(run) if run.has_failed else ():
            if path in succeeded or not path.is_relative_to(folder.resolve()):
                continue
            if path.suffix == ".so":
                is_part = ".cpython-" in path.name or ".abi3" in path.name
                is_part = is_part and path.name not in shipped
            else:
                is_part = path.is_file() and (
                    preprocessor.uses_python(run.trace)
                    or _USES_PYTHON.search(path.read_bytes()) is not None
                    or not has_native_code(installed)
                )
            if is_part:
                failed.append(path.name)
    return sorted(set(failed))


def _subjects(run: Compilation) -> list[Path]:
    """Return the sources that a run compiles, and the library that it links."""
    words = [word for word in run.words if word.endswith(_COMPILED)]
    if "-o" in run.words[:-1] and (output := run.words[run.words.index("-o") + 1]).endswith(".so"):
        words.append(output)
    return [Path(os.path.realpath(os.path.join(run.folder, word))) for word in words]


def pure_python_caveat(sources: Sources, installed: list[str]) -> str:
    """Return a caveat if a project has an extension's sources but its wheel has no native code."""
    if has_native_code(installed):
        return ""
    for name, entry in sources.entries.items():
        is_own = name.startswith(sources.prefix) and not is_test_or_repro(sources, name)
        if not (is_own and entry.kind == "file" and name.endswith((*_COMPILED, ".pyx"))):
            continue
        if name.endswith(".pyx") or _USES_PYTHON.search(_content(entry.origin)):
            source = name.removeprefix(sources.prefix)
            return f"the build made no extension of {source!r}, so only Python code ran"
    return ""


def ignored_files_caveat(sources: Sources, generated: Collection[str]) -> str:
    """Name the files that git ignores, that the project's code names, and that no build made."""
    left_out = [name for name in sources.ignored if name not in generated and name.isprintable()]
    waiting = {name: os.path.basename(name).encode() for name in left_out[:_MAX_IGNORED]}
    named = []
    for source, entry in sources.entries.items():
        if not (waiting and entry.kind == "file" and _CODE.search(source)):
            continue
        content = _content(entry.origin)
        for name, word in list(waiting.items()):
            if word in content and re.search(
                rb"(?<![\w.-])%s(?![\w.-])" % re.escape(word), content
            ):
                named.append(name.removeprefix(sources.prefix))
                del waiting[name]
    if not named:
        return ""
    return (
        f"the project's code names {listed(sorted(named), 3)}, which git ignores, so the build and "
        "the tests ran without it; `git add --force --intent-to-add` takes such a file along"
    )


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:  # it was removed after the survey
        return b""
