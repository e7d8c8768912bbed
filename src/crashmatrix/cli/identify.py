import sys
from pathlib import Path

import click

from crashmatrix.cli import options
from crashmatrix.cli.display import showing_progress
from crashmatrix.cli.output import print_json
from crashmatrix.config.settings import Settings
from crashmatrix.reports.screen import print_lines
from crashmatrix.workflows.identify.text import terminal_lines
from crashmatrix.workflows.identify.workflow import identify_file


@click.command("identify")
@click.argument("path", type=click.Path(path_type=Path, allow_dash=True), metavar="FILE")
@click.option(
    "--against",
    type=click.Path(path_type=Path),
    multiple=True,
    metavar="PATH",
    help="A repro, a results file or a folder of them; by default, repros/ and results/.",
)
@options.json_option
@options.network_options
def command(
    path: Path, against: tuple[Path, ...], as_json: bool, offline: bool, refresh: bool
) -> None:
    """Say whether a pasted stack or a core file is a known crash.

    FILE is a core file, or holds what faulthandler, gdb, lldb, valgrind or a sanitizer printed;
    - is standard input.
    """
    settings = Settings.from_environment(offline=offline, refresh=refresh)
    with showing_progress() as progress:
        found = identify_file(path, against, settings, progress)
    if as_json:
        print_json(found)
    else:
        print_lines(sys.stdout, terminal_lines(found))
