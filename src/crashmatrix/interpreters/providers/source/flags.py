"""What `configure` is told for each kind of build."""

from collections.abc import Sequence

from crashmatrix.interpreters.builds import BUILD_KINDS
from crashmatrix.model.environment import Target
from crashmatrix.model.vocabulary import Libc

# One build tree installs many commits, so the real prefix is filled in afterwards.
PREFIX = "/crashmatrix-prefix"

_ACCUMULATING = ("CFLAGS", "CPPFLAGS", "LDFLAGS")


def configure_arguments(target: Target, ldflags: Sequence[str] = ()) -> list[str]:
    """Paths are relative, since CPython's Makefile cannot take a space in one."""
    own_level = any(
        each.startswith(("OPT=", "--enable-optimizations")) for each in target.configure
    )
    kind = BUILD_KINDS[target.build]
    variables = {
        "CFLAGS": [] if own_level else [kind.optimisation],
        "CPPFLAGS": ["-I../libraries/include"],
        "LDFLAGS": ["-L../libraries/lib", *ldflags],
    }
    others = []
    for argument in target.configure:
        name, _, value = argument.partition("=")
        if name in _ACCUMULATING:
            variables[name].append(value)
        else:
            others.append(argument)
    return [
        # Else a misspelt flag gives a warning, and a build that is not the one asked for.
        "--enable-option-checking=fatal",
        "--without-ensurepip",
        *([f"--build={target.arch}-linux-musl"] if target.libc is Libc.MUSL else []),
        *kind.configure,
        *(["--disable-gil"] if target.free_threaded else []),
        *others,
        *(f"{name}={' '.join(values)}" for name, values in variables.items() if values),
        f"--prefix={PREFIX}",
    ]
