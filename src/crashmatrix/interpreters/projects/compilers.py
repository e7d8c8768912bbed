"""The compilers that a project's own build system is given."""

import shlex
from pathlib import Path

import msgspec

from crashmatrix.interpreters.builds import BUILD_KINDS
from crashmatrix.interpreters.interpreter import Interpreter
from crashmatrix.model.errors import CellStopped, Unavailable, Unsupported
from crashmatrix.runtimes.protocol import Language, Toolchain

_VARIABLES: dict[Language, str] = {"c": "CC", "c++": "CXX"}
# Build systems disagree on what CFLAGS means, and many projects strip when they link.
_WRAPPER = """#!/bin/sh
link={ldflags}
for word do
    shift
    case $word in
    -s | -g0 | -Wl,-s | -Wl,-S | -Wl,--strip-all | -Wl,--strip-debug) continue ;;
    -c | -E | -S) link= ;;
    esac
    set -- "$@" "$word"
done
eval 'set -- "$@"' "$link"
exec {compiler} "$@" {flags}
"""


class Compilers(msgspec.Struct, frozen=True):
    toolchains: dict[Language, Toolchain]
    # Why a language has none. That matters only if the project asks for it.
    missing: dict[Language, CellStopped]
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
    """Return the variables that name them."""
    flags = [
        "-g",
        *BUILD_KINDS[interpreter.facts.build].project_cflags,
        *compilers.cflags,
        *(word for each in interpreter.facts.includes for word in ("-idirafter", each)),
        *interpreter.installation.cflags,
    ]
    variables = {}
    for language, variable in _VARIABLES.items():
        if toolchain := compilers.toolchains.get(language):
            script = _WRAPPER.format(
                compiler=shlex.join((*launcher, *toolchain.command)),
                flags=shlex.join(flags),
                ldflags=shlex.quote(shlex.join(toolchain.ldflags)),
            )
        else:
            reason = shlex.quote(str(compilers.missing[language]))
            script = f"#!/bin/sh\necho {reason} >&2\nexit 1\n"
        path = folder / f"crashmatrix-{variable.lower()}"
        write_script(path, script.encode())
        # Build systems split these variables at spaces; the folder is on their PATH.
        variables[variable] = path.name if " " in str(path) else str(path)
    return variables


def write_script(path: Path, content: bytes) -> None:
    path.write_bytes(content)
    path.chmod(0o755)
