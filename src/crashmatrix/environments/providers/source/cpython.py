"""CPython's own steps: configure, compile, install.

They work in a folder that holds `cpython` (the sources, built in place), `libraries` and `staged`.
"""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from crashmatrix.environments.builds import TSAN_SUPPRESSIONS
from crashmatrix.environments.providers.source import libraries
from crashmatrix.environments.providers.source.builder import SourceBuilder
from crashmatrix.environments.providers.source.flags import PREFIX
from crashmatrix.model.errors import Unavailable

TREE = "cpython"

_HOLDS_PREFIX = (
    "bin/*",
    "lib/pkgconfig/*.pc",
    "lib/python3*/_sysconfig*",
    "lib/python3*/build-details.json",
    "lib/python3*/config-*/Makefile",
)
# Reproducers import `test.support`; the rest of these is large and seldom imported.
_WITHOUT_BYTECODE = r"/(test/(?!support/|__init__)|(tests|idlelib|lib2to3|tkinter|turtledemo)/)"
_SURVEY = """
import ctypes, importlib.util, zlib
names = "bz2", "decimal", "lzma", "sqlite3", "ssl"
print("lacks", *(name for name in names if not importlib.util.find_spec("_" + name)))
"""


def configure(builder: SourceBuilder, work: Path, arguments: Sequence[str]) -> None:
    script = work / TREE / "configure"
    if not (script.is_file() and (work / TREE / "Include/patchlevel.h").is_file()):
        raise Unavailable(f"{builder.what}: these are not CPython's sources")
    if script.read_bytes().partition(b"\n")[0].endswith(b"\r"):
        raise Unavailable(
            f"{builder.what}: `configure` has Windows line endings; "
            "check it out again with core.autocrlf=false"
        )
    # From 3.15, its own copy of libmpdec no longer stands in for the system's.
    minor = re.search(
        rb"PY_MINOR_VERSION\s+(\d+)", (work / TREE / "Include/patchlevel.h").read_bytes()
    )
    libraries.supply(
        builder, work / "libraries", with_mpdecimal=bool(minor and int(minor[1]) >= 15)
    )
    builder.step("configuring", work / TREE, "sh", "./configure", *arguments)


def compile_tree(builder: SourceBuilder, work: Path, *variables: str) -> None:
    builder.step("compiling", work / TREE, *builder.make, *variables)


def install(builder: SourceBuilder, work: Path, entry: Path, *variables: str) -> None:
    staged = work / "staged"
    shutil.rmtree(staged, ignore_errors=True)
    make = ("make", f"DESTDIR=../{staged.name}", *variables)
    # Left to itself, `libinstall` compiles the library and its tests to bytecode three times.
    builder.step("installing", work / TREE, *make, "libinstall", "PYTHON_FOR_BUILD=true")
    builder.step("installing", work / TREE, *make, "install", "--assume-old=libinstall")
    prefix = staged / PREFIX.lstrip("/")
    # A second copy of the one in lib/, which programs that embed Python are linked with.
    for archive in prefix.glob("lib/python3*/config-*/libpython3*.a"):
        archive.unlink()
    _fill_in_prefix(prefix, entry)
    if (suppressions := work / TREE / "Tools/tsan").is_dir():
        shutil.copytree(suppressions, prefix / TSAN_SUPPRESSIONS)

    python, env = str(prefix / "bin/python3"), variables_for(prefix)
    survey = builder.step("checking", prefix, python, "-I", "-B", "-c", _SURVEY, env=env)
    if lacking := survey.rpartition("lacks")[2].split():
        builder.services.progress.note(
            f"{builder.what} has no {', '.join(lacking)}: the compiler lacks their libraries"
        )
    # Cells cannot write bytecode, so each would compile all that it imports.
    compileall = (python, "-I", "-m", "compileall", "-q", "-x", _WITHOUT_BYTECODE, "lib")
    with builder.services.progress.activity(f"writing bytecode for {builder.what}"):
        builder.attempt(prefix, *compileall, env=env)
    prefix.replace(entry)


def variables_for(prefix: Path) -> dict[str, str]:
    """Return the LD_LIBRARY_PATH that a build with `--enable-shared` needs."""
    return {"LD_LIBRARY_PATH": f"{prefix}/lib"} if any(prefix.glob("lib/libpython3*.so*")) else {}


def _fill_in_prefix(prefix: Path, entry: Path) -> None:
    """Write the real prefix into the files that extension builds read."""
    for pattern in _HOLDS_PREFIX:
        for path in prefix.glob(pattern):
            if not path.is_symlink() and not (content := path.read_bytes()).startswith(b"\x7fELF"):
                path.write_bytes(content.replace(PREFIX.encode(), bytes(entry)))
