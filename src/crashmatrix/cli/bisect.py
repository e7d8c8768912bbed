import sys
from pathlib import Path

import click

from crashmatrix.cli import options
from crashmatrix.cli.consent import asking_for_consent
from crashmatrix.cli.display import showing_progress
from crashmatrix.cli.output import print_json
from crashmatrix.investigate.bisect.search import Rules
from crashmatrix.model.privacy import shareable_path
from crashmatrix.reports.screen import print_lines
from crashmatrix.workflows.triage.bisecting import AnyBisectRequest, bisect_any

_DEFAULTS = Rules()


@click.command("bisect")
@options.one_path_arguments
@options.axis_options
@click.option("--package", metavar="REQUIREMENT", help="Vary this package, as in 'numpy>=1.24'.")
@click.option(
    "--git",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Vary the commit of this checkout of CPython or of a package.",
)
@click.option("--good", metavar="ENV", help="An environment without the bug; with --git, a commit.")
@click.option("--bad", metavar="ENV", help="An environment with the bug; with --git, a commit.")
@click.option("--exhaustive", is_flag=True, help="Run every version, and infer nothing.")
@click.option(
    "--confidence",
    type=float,
    metavar="P",
    help=f"How sure a boundary must be; by default, {_DEFAULTS.confidence}.",
)
@click.option(
    "--min-rate",
    type=float,
    metavar="P",
    help=f"The rarest crash not to take for a pass; by default, {_DEFAULTS.min_rate}.",
)
@options.unconfined_option
@options.yes_option
@options.suite_options
@options.case_option
@options.matrix_option
@options.cell_options
@options.jobs_option
@options.strict_option
@options.results_option
@options.json_option
@options.network_options
def command(as_json: bool, **given: object) -> int:
    """Find the versions between which a repro's outcome changes.

    Over the CPython releases that --python names, where 3.11 means the whole series; by default,
    every series from 3.9. With --package or --git, --python is the one interpreter to use.

    With --good and --bad, it finds the upgrade that did it. ENV is a requirements file, uv.lock,
    pylock.toml, poetry.lock, a virtual environment, a day such as 2025-03-01, or pins such as
    'numpy==2.0.2,scipy==1.13.1'.

    PATH may be a bug report, whose bug is followed along whatever is at fault. It may be
    a project too, or one of its tests, as in tests/test_x.py::test_y.
    """
    found = bisect_any(AnyBisectRequest.of(given).recorded(), showing_progress, asking_for_consent)
    if as_json:
        print_json(found.answer)
    else:
        print_lines(sys.stdout, found.lines)
    assert found.file is not None
    click.echo(f"results: {shareable_path(found.file)}", err=True)
    return 0 if found.answer.answered else 3
