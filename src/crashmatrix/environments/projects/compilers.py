"""The compilers that a project's own build system is given."""

import os
import shlex
from pathlib import Path

import msgspec

from crashmatrix.environments.builds import BUILD_KINDS
from crashmatrix.environments.interpreter import Interpreter
from crashmatrix.environments.native import preprocessor, steps
from crashmatrix.model.errors import CellStopped, Unavailable, Unsupported
from crashmatrix.model.jobs import Job
from crashmatrix.runtimes.protocol import CompiledLanguage, Toolchain

_VARIABLES: dict[CompiledLanguage, str] = {"c": "CC", "c++": "CXX"}
# A Makefile may call the compiler by its usual name. These scripts, in a folder that comes first on
# the build's PATH, are the wrappers too, or such code would lack a sanitizer.
ALIASES = "aliases"
_GNU_NAMES: dict[CompiledLanguage, tuple[str, ...]] = {"c": ("cc", "gcc"), "c++": ("c++", "g++")}
_CLANG_NAMES: dict[CompiledLanguage, tuple[str, ...]] = {
    "c": ("cc", "clang"),
    "c++": ("c++", "clang++"),
}
# Build systems disagree on what CFLAGS means, and many projects strip when they link.
# After the real compilation, the script writes down what went into it.
_WRAPPER = r"""#!/bin/sh
link={ldflags} record={records}/$$ source= skip= aliases={aliases}:
case $PATH in *"$aliases"*) PATH=${{PATH%%"$aliases"*}}${{PATH#*"$aliases"}} ;; esac
for word do
    shift
    case $word in
    -s | -g0 | -Wl,-s | -Wl,-S | -Wl,--strip-all | -Wl,--strip-debug) continue ;;
    -c | -E | -S) link= ;;
    *.c | *.cc | *.cpp | *.cxx | *.c++ | *.C) source=yes ;;
    esac
    set -- "$@" "$word"
done
eval 'set -- "$@"' "$link"
{launcher} {compiler} "$@" {flags}
status=$?
printf '%s\n' "$status" "$PWD" "$@" >"$record.words"
[ "$source" ] || exit $status
for word do
    shift
    case $skip$word in
    yes*) skip= ;;
    -o | -MF | -MT | -MQ) skip=yes ;;
    -o* | -M* | -Wp,-M* | -P) ;;
    *) set -- "$@" "$word" ;;
    esac
done
{compiler} "$@" {flags} {tracing} >"$record.trace"
exit $status
"""
_NO_COMPILER = r"""#!/bin/sh
printf '%s\n' 1 "$PWD" "$@" >{records}/$$.words
echo {reason} >&2
exit 1
"""
# Debian's debug headers are links to the release ones, but for pyconfig.h. In a folder that is
# given with -isystem or -idirafter, gcc follows such a link and finds the release pyconfig.h.
_KEEP_LINKS = "-fno-canonical-system-headers"


class Compilers(msgspec.Struct, frozen=True):
    toolchains: dict[CompiledLanguage, Toolchain]
    # Why a language has none. That matters only if the project asks for it.
    missing: dict[CompiledLanguage, CellStopped]
    cflags: tuple[str, ...]

    @property
    def identity(self) -> list[str]:
        return [*(toolchain.identity for toolchain in self.toolchains.values()), *self.cflags]


def compilers_for(interpreter: Interpreter, cflags: tuple[str, ...] = ()) -> Compilers:
    compilers = Compilers({}, {}, cflags)
    for language in _VARIABLES:
        try:
            compilers.toolchains[language] = interpreter.toolchain(language)
        except (Unavailable, Unsupported) as reason:
            compilers.missing[language] = reason
    return compilers


def write_wrappers(
    compilers: Compilers, interpreter: Interpreter, folder: Path, launcher: tuple[str, ...] = ()
) -> dict[str, str]:
    """Write a script for each compiler, and return the variables that name the scripts."""
    (records := folder / "compilations").mkdir()
    (aliases := folder / ALIASES).mkdir()
    flags = ["-g", *BUILD_KINDS[interpreter.facts.build].project_cflags, *compilers.cflags]
    for include in interpreter.facts.includes:
        flags += ["-idirafter", include]
    flags += interpreter.installation.cflags
    variables = {}
    for language, variable in _VARIABLES.items():
        if toolchain := compilers.toolchains.get(language):
            script = _WRAPPER.format(
                launcher=shlex.join(launcher),
                compiler=shlex.join(toolchain.command),
                flags=shlex.join([*flags, *_header_flags(interpreter, toolchain)]),
                records=shlex.quote(str(records)),
                aliases=shlex.quote(str(aliases)),
                tracing=preprocessor.TRACING,
                ldflags=shlex.quote(shlex.join(toolchain.ldflags)),
            )
            is_clang = "clang" in os.path.basename(toolchain.command[0])
            for name in (_CLANG_NAMES if is_clang else _GNU_NAMES)[language]:
                write_script(aliases / name, script.encode())
        else:
            reason = shlex.quote(str(compilers.missing[language]))
            script = _NO_COMPILER.format(records=shlex.quote(str(records)), reason=reason)
        path = folder / f"crashmatrix-{variable.lower()}"
        write_script(path, script.encode())
        # Build systems split these variables at spaces; the folder is on their PATH.
        variables[variable] = path.name if " " in str(path) else str(path)
    return variables


def _header_flags(interpreter: Interpreter, toolchain: Toolchain) -> list[str]:
    """Return the flag that stops gcc from following links. clang neither knows nor needs it."""
    if not preprocessor.has_py_debug(interpreter.facts):
        return []
    command = (*toolchain.command, _KEEP_LINKS, "-E", "-x", "c", os.devnull)
    trial = toolchain.runtime.run(Job(argv=command, env=toolchain.env, timeout=steps.BUILD_SECONDS))
    return [_KEEP_LINKS] if trial.ok else []


class Compilation(msgspec.Struct, frozen=True):
    """One run of a wrapped compiler."""

    folder: str
    words: list[str]
    has_failed: bool
    # From `preprocessor.TRACING`, and empty if it only linked.
    trace: str
    # The sources, headers and libraries that it may have read.
    files: set[str]


def compilations(folder: Path) -> list[Compilation]:
    """Read what the scripts that `write_wrappers` put in the folder have recorded."""
    found = []
    for record in sorted(folder.glob("compilations/*.words")):
        # A compiler that was killed may have left its record empty.
        status, start, *words = os.fsdecode(record.read_bytes() or b"1\n").split("\n")
        traced = record.with_suffix(".trace")
        trace = os.fsdecode(traced.read_bytes()) if traced.exists() else ""
        files = preprocessor.files_in(trace) | steps.linked_files(words)
        paths = {os.path.join(start, name) for name in files}
        found.append(Compilation(start, words, status != "0", trace, paths))
    return found


def write_script(path: Path, content: bytes) -> None:
    path.write_bytes(content)
    path.chmod(0o755)
