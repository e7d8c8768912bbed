"""Options that several commands take, each declared once."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Any, TypeVar

import click

from crashmatrix.cli.display import showing_progress
from crashmatrix.config.matrix import MatrixEntry
from crashmatrix.config.repro_file import MAX_REPEAT
from crashmatrix.config.settings import Settings
from crashmatrix.config.tables import located
from crashmatrix.engine.plan import Selection
from crashmatrix.model import requirements
from crashmatrix.model.cells import CellOptions
from crashmatrix.model.errors import UsageError
from crashmatrix.model.machine import usable_cores
from crashmatrix.model.vocabulary import Arch, Build, Libc, canonical_word
from crashmatrix.runtimes.local import open_services
from crashmatrix.store.services import Services

F = TypeVar("F", bound=Callable[..., Any])
# A command's parsed options, by name.
Flags = dict[str, Any]


class Word(click.Choice[StrEnum]):
    def normalize_choice(self, choice: object, ctx: click.Context | None) -> str:
        return canonical_word(str(choice))


def combined(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _many(flag: str, name: str, help: str, **more: Any) -> Callable[[F], F]:
    return click.option(flag, name, multiple=True, help=help, **more)


axis_options = combined(
    _many(
        "--python",
        "python",
        "3.11.1, 3.11 (its newest), 3.13t, '3.11.*', '>=3.10,<3.13' or a path.",
        metavar="SPEC",
    ),
    _many("--build", "build", "Kind of build.", type=Word(Build)),
    _many("--libc", "libc", "C library.", type=Word(Libc)),
    _many("--arch", "arch", "Architecture; amd64 and arm64 work too.", type=Word(Arch)),
    _many("--image", "image", "Use the Python in this OCI image.", metavar="REF"),
    click.option("--container", is_flag=True, help="Put every environment in a container."),
    click.option("--provider", metavar="NAME", help="Take interpreters from this provider alone."),
    _many("--configure", "configure", "Build from source with this flag.", metavar="FLAG"),
)
case_option = _many(
    "--case", "cases", "Only this case; its controls still gate it.", metavar="NAME"
)
matrix_option = click.option(
    "--matrix", type=click.Path(path_type=Path), help="Read this instead of ./matrix.toml."
)
selection_options = combined(
    click.argument("paths", nargs=-1, type=click.Path(path_type=Path), metavar="[PATH]..."),
    matrix_option,
    _many("--set", "sets", "A set of matrix.toml; by default, `default`.", metavar="NAME"),
    click.option("-k", "keyword", metavar="TEXT", help="Only cells whose id holds this text."),
    case_option,
    axis_options,
)
cell_options = combined(
    _many("--with", "requirements", "Install this package or project too.", metavar="REQUIREMENT"),
    _many("--env", "env", "Set a variable for the repro.", metavar="NAME=VALUE"),
    _many("--python-arg", "python_args", "Put this before the repro's arguments.", metavar="ARG"),
    click.option(
        "--repeat", type=click.IntRange(1, MAX_REPEAT), metavar="N", help="Run each cell N times."
    ),
    click.option(
        "--timeout",
        type=click.FloatRange(0, 1e7, min_open=True),
        metavar="SECONDS",
        help="Limit for one run; ten times this under emulation.",
    ),
    click.option(
        "--padding",
        type=click.IntRange(0, 200),
        default=0,
        metavar="N",
        help="Lengthen the scratch path, which moves the heap's layout.",
    ),
    click.option("--no-backtrace", is_flag=True, help="Collect no native or Python stacks."),
)
network_options = combined(
    click.option("--refresh", is_flag=True, help="Renew version lists and images now."),
    click.option("--offline", is_flag=True, help="Use only what is cached."),
)
jobs_option = click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1, 256),
    default=usable_cores,
    metavar="N",
    help="Cells at once; by default, one for each core.",
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON document on standard output."
)
results_option = click.option(
    "--results",
    type=click.Path(path_type=Path),
    default="results",
    metavar="DIR",
    help="Where to record the run; by default, results/.",
)
strict_option = click.option(
    "--strict/--no-strict",
    default=lambda: os.environ.get("CI", "").lower() not in ("", "0", "false"),
    help="Exit with 3 if a cell is unavailable. On when CI is set.",
)


def entry_from(flags: Flags) -> MatrixEntry:
    names = ("python", "build", "libc", "arch", "image", "container", "provider", "configure")
    return MatrixEntry(**{name: flags[name] for name in names})


def selection_from(flags: Flags) -> Selection:
    given = {name: flags[name] for name in Selection.__struct_fields__ if name in flags}
    return Selection(**given, entry=entry_from(flags))


def options_from(flags: Flags) -> CellOptions:
    variables = {}
    for setting in flags["env"]:
        name, equals, value = setting.partition("=")
        if not (name and equals):
            raise UsageError(f"--env: {setting!r} is not NAME=VALUE")
        variables[name] = value
    if math.isnan(flags["timeout"] or 0):
        raise UsageError("--timeout: give a number of seconds")
    with located("--with"):
        wanted = [requirements.checked(each, Path()) for each in flags["requirements"]]
    return CellOptions(
        requirements=tuple(dict.fromkeys(wanted)),
        env=tuple(variables.items()),
        python_args=flags["python_args"],
        repeat=flags["repeat"],
        timeout=flags["timeout"],
        padding=flags["padding"],
        backtrace=not flags["no_backtrace"],
    )


@contextmanager
def services_for(flags: Flags) -> Iterator[Services]:
    """Services that show their progress on standard error."""
    settings = Settings.from_environment(
        offline=flags.get("offline", False),
        refresh=flags.get("refresh", False),
        lists_not_before=flags.get("planned", 0.0),
    )
    with showing_progress() as progress, open_services(settings, progress) as services:
        yield services
