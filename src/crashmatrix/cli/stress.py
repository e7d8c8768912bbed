from pathlib import Path

import click

from crashmatrix.cli import options
from crashmatrix.cli.display import showing_progress
from crashmatrix.cli.output import print_json
from crashmatrix.model.privacy import shareable_path
from crashmatrix.model.text import printable
from crashmatrix.model.vocabulary import StressMode
from crashmatrix.workflows.stress.request import DEFAULT_BUDGET, StressRequest
from crashmatrix.workflows.stress.workflow import stress_project


@click.command("stress", cls=options.WithPytestArguments)
@click.argument(
    "path", nargs=-1, type=click.Path(path_type=Path), metavar="[PROJECT] [-- PYTEST_ARGS]"
)
@click.option("--package", metavar="REQUIREMENT", help="Stress this published package instead.")
@click.option(
    "--mode",
    multiple=True,
    type=options.Word(StressMode),
    help="Only this mode; by default, all that can run.",
)
@click.option(
    "--budget",
    type=float,
    metavar="SECONDS",
    help=f"Time for all modes, once the project is built; by default, {DEFAULT_BUDGET:g}.",
)
@click.option("--seed", type=int, metavar="N", help="Orders the tests and types; by default, 0.")
@click.option(
    "--save",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Write a repro for each new finding into this folder, such as repros.",
)
@options.unconfined_option
@options.needs_options
@click.option("--command", hidden=True)  # taken only to say why it cannot be used
@options.axis_options
@options.cell_options
@options.jobs_option
@options.results_option
@options.json_option
@options.network_options
def command(as_json: bool, **given: object) -> int:
    """Provoke crashes in a project's extension modules.

    It fails allocations, uses half-made objects, imports again, shares objects between threads
    and collects garbage. Only confirmed faults of the project itself are reported. One that has a
    repro in repros/ is known, and does not fail the run. --timeout is for each test.
    """
    with showing_progress() as progress:
        stressed = stress_project(StressRequest.of(given).recorded(), progress)
    if as_json:
        print_json(stressed.answer)
    else:
        click.echo(printable(stressed.answer.text), nl=False)
    if stressed.file:
        click.echo(f"results: {shareable_path(stressed.file)}", err=True)
    return stressed.exit_status
