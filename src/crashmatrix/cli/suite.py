from pathlib import Path

import click

from crashmatrix.cli import options
from crashmatrix.cli.run import run_and_show, run_options
from crashmatrix.workflows.run import RunRequest


@click.command("test", cls=options.WithPytestArguments)
@click.argument(
    "path", nargs=-1, type=click.Path(path_type=Path), metavar="[PROJECT] [-- PYTEST_ARGS]"
)
@options.package_option
@options.suite_options
@options.wheels_option
@run_options
def command(
    as_json: bool, grid: bool, path: tuple[Path, ...], package: tuple[str, ...], **given: object
) -> int:
    """Build a project for each environment, and run its own tests.

    PROJECT is by default this folder, and may be a file or a test in a project. A crash or a hang
    fails only its own test, and the others still run. --timeout is for each test; by default, 300.

    pytest runs the tests, or else --command: 'python -m unittest', 'make test', or
    'python -m test test_os' for CPython's. What follows -- is added to it.

    `--package a b c` tests those packages from their source distributions.
    """
    given |= {"package": (*package, *map(str, path))} if package else {"path": path}
    return run_and_show(RunRequest.of(given | {"tests": True}), as_json=as_json, grid=grid)
