import sys
from pathlib import Path

import click

from crashmatrix.cli import options
from crashmatrix.cli.display import showing_progress
from crashmatrix.model.privacy import shareable_path
from crashmatrix.model.text import printable_json
from crashmatrix.reports.runs import document_chunks, slim
from crashmatrix.reports.summary import counts_line
from crashmatrix.reports.terminal import print_run
from crashmatrix.workflows.run import RunRequest, run_cells

run_options = options.combined(
    options.planning_options,
    click.option(
        "--against",
        metavar="REV",
        help="Compare with this commit, and exit with 1 only if something got worse.",
    ),
    click.option(
        "--confined",
        is_flag=True,
        help="Keep cells from changing your files, and from the network and other processes.",
    ),
    options.jobs_option,
    click.option(
        "--pins",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="Take floating versions from this file of `list --write-pins`.",
    ),
    options.strict_option,
    options.results_option,
    click.option(
        "--name", metavar="NAME", help="Record the run as NAME.jsonl, replacing that file."
    ),
    click.option("--resume", is_flag=True, help="Finish the newest unfinished run of these cells."),
    options.grid_option,
    options.json_option,
    options.network_options,
)


@click.command("run")
@options.paths_argument
@run_options
def command(as_json: bool, grid: bool, **given: object) -> int:
    """Run a script or repros on many Python releases and builds.

    A PATH is a script, a repro folder or a folder of repros; by default, repros/.
    """
    return run_and_show(RunRequest.of(given), as_json=as_json, grid=grid)


def run_and_show(request: RunRequest, *, as_json: bool, grid: bool) -> int:
    with showing_progress() as progress:
        finished = run_cells(request.recorded(), progress, keep=slim)
    assert finished.file is not None
    if as_json:
        chunks = document_chunks(finished.file, finished.run)
        sys.stdout.buffer.writelines(map(printable_json, chunks))
        click.echo(counts_line(finished.run.cells), err=True)
    else:
        print_run(sys.stdout, finished.run, with_grid=grid)
    sys.stdout.flush()
    click.echo(f"results: {shareable_path(finished.file)}", err=True)
    return finished.exit_status
