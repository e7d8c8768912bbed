"""What `configure` is told for each kind of build."""

from collections.abc import Sequence

from crashmatrix.environments.builds import BUILD_KINDS
from crashmatrix.model.environment import Target
from crashmatrix.model.vocabulary import Libc

# One build tree installs many commits, so the real prefix is filled in afterwards.
PREFIX = "/crashmatrix-prefix"

_ACCUMULATING = ("CFLAGS", "CPPFLAGS", "LDFLAGS")


def configure_arguments(target: Target, ldflags: Sequence[str] = ()) -> list[str]:
    """Return `configure`'s arguments. Paths are relative: the Makefile cannot take spaces."""
    own_level = any(
        argument.startswith(("OPT=", "--enable-optimizations")) for argument in target.configure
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
    # Without the first, a misspelt flag gives a warning, and a build that was not asked for.
    arguments = ["--enable-option-checking=fatal", "--without-ensurepip"]
    if target.libc is Libc.MUSL:
        arguments.append(f"--build={target.arch}-linux-musl")
    arguments += kind.configure
    if target.free_threaded:
        arguments.append("--disable-gil")
    arguments += others
    arguments += [f"{name}={' '.join(values)}" for name, values in variables.items() if values]
    return [*arguments, f"--prefix={PREFIX}"]
