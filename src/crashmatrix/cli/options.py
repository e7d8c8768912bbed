"""Options that several commands take, each declared once, under its name in the Python API."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Any, TypeVar

import click

from crashmatrix.model.vocabulary import PROVIDER_NAMES, Arch, Build, Check, Libc, canonical_word

F = TypeVar("F", bound=Callable[..., Any])


class Word(click.Choice[StrEnum]):
    """A choice among an enum's values that also accepts their aliases, such as arm64."""

    def normalize_choice(self, choice: object, ctx: click.Context | None) -> str:
        return canonical_word(str(choice))


def combined(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """Return one decorator that applies several, with their options in the order given."""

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
    _many("--check", "check", "Also find faults that cause no crash.", type=Word(Check)),
    _many("--image", "image", "Use the Python in this OCI image.", metavar="REF"),
    click.option("--container", is_flag=True, help="Put every environment in a container."),
    click.option(
        "--provider",
        metavar="NAME",
        help="Take interpreters from this provider alone.",
        shell_complete=lambda _context, _parameter, typed: [
            name for name in PROVIDER_NAMES if name.startswith(typed)
        ],
    ),
    _many("--configure", "configure", "Build from source with this flag.", metavar="FLAG"),
)
case_option = _many("--case", "case", "Only this case, and its controls.", metavar="NAME")
matrix_option = click.option(
    "--matrix", type=click.Path(path_type=Path), help="Read this instead of ./matrix.toml."
)
narrowing_options = combined(
    matrix_option,
    _many("--set", "set", "A set of matrix.toml; by default, `default`.", metavar="NAME"),
    click.option("-k", "k", metavar="TEXT", help="Only cells whose id holds this text."),
    case_option,
    axis_options,
)
cell_options = combined(
    _many("--with", "with_", "Install this package or project too.", metavar="REQUIREMENT"),
    _many(
        "--with-requirements",
        "with_requirements",
        "Install the packages of this requirements or lock file too.",
        metavar="FILE",
    ),
    _many(
        "--build-with",
        "build_with",
        "Build your project with this, as in cython==3.0.12.",
        metavar="REQUIREMENT",
    ),
    click.option("--as-of", metavar="DAY", help="Take unpinned packages as they were on this day."),
    _many(
        "--env",
        "env",
        "Set a variable for the repro. NAME alone passes yours on, and records only the name.",
        metavar="NAME[=VALUE]",
    ),
    _many("--python-arg", "python_arg", "Put this before the repro's arguments.", metavar="ARG"),
    click.option("--repeat", type=int, metavar="N", help="Run each cell N times."),
    click.option(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="Limit for one run; ten times this under emulation.",
    ),
    click.option(
        "--padding",
        type=int,
        metavar="N",
        help="Lengthen the scratch path, which moves the heap's layout.",
    ),
    click.option(
        "--memory-limit",
        metavar="SIZE",
        help="For one cell, as in 4G; by default, most of what is free.",
    ),
    click.option(
        "--process-limit", type=int, metavar="N", help="Processes and threads of one cell."
    ),
    click.option("--disk-limit", metavar="SIZE", help="What one cell may write to its folder."),
    click.option("--output-limit", metavar="SIZE", help="What one cell may print."),
    click.option("--no-backtrace", is_flag=True, help="Collect no native or Python stacks."),
)
network_options = combined(
    click.option("--refresh", is_flag=True, help="Renew version lists and images now."),
    click.option("--offline", is_flag=True, help="Use only what is cached."),
)
jobs_option = click.option(
    "-j",
    "--jobs",
    type=int,
    metavar="N",
    help="Cells at once; by default, one for each core.",
)

yes_option = click.option(
    "--yes", is_flag=True, help="Where nothing can confine a report, run it without asking."
)
unconfined_option = click.option(
    "--unconfined", is_flag=True, help="Run the code on this machine with your full rights."
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON document on standard output."
)
grid_option = click.option(
    "--grid", is_flag=True, help="Show every cell, below the summary of each repro."
)
results_option = click.option(
    "--results",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Where to record the run; by default, results/.",
)
strict_option = click.option(
    "--strict/--no-strict",
    default=None,
    help="Exit with 3 if a cell is unavailable. On when CI is set, and with --wheels.",
)


class WithPytestArguments(click.Command):
    """A command that passes what follows `--` to pytest, even if no path is given."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args and self.runs_tests(args) else len(args)
        rest = super().parse_args(ctx, args[:end])
        if args[end + 1 :]:
            ctx.params["pytest_args"] = tuple(args[end + 1 :])
        return rest

    def runs_tests(self, args: list[str]) -> bool:
        return self.name in ("test", "stress") or "--tests" in args


paths_argument = click.argument(
    "path", nargs=-1, type=click.Path(path_type=Path), metavar="[PATH]..."
)
# What decides the cells of a run, for `run`, `test` and `list`.
planning_options = combined(
    narrowing_options,
    cell_options,
    click.option("--shard", metavar="I/N", help="Only the I-th of N parts, counted from 1."),
    click.option(
        "--for-arch",
        type=Word(Arch),
        help="Only this architecture's environments; those that name none count as its own.",
    ),
)
needs_options = combined(
    _many("--group", "group", "What the tests need: this dependency group.", metavar="NAME"),
    _many("--extra", "extra", "What the tests need: this extra of the project.", metavar="NAME"),
)
suite_options = combined(
    needs_options,
    click.option("--command", metavar="TEXT", help="Run the tests with this, and not with pytest."),
)
wheels_option = click.option(
    "--wheels",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Install the wheel in DIR that fits each environment, in place of a build.",
)
package_option = _many(
    "--package", "package", "Test this published package, confined.", metavar="REQUIREMENT"
)
# For commands that take one repro, or else a project's tests.
one_path_arguments = combined(
    click.argument("path", type=click.Path(path_type=Path)),
    click.argument("pytest_args", nargs=-1, metavar="[-- PYTEST_ARGS]"),
)
# For commands that pick one cell of that.
one_repro_options = combined(
    one_path_arguments,
    suite_options,
    narrowing_options,
    cell_options,
    network_options,
)
