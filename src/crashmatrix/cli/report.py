from functools import partial
from pathlib import Path

import click

from crashmatrix.cli.options import grid_option
from crashmatrix.cli.output import output_option, show, write
from crashmatrix.config.results_folder import RESULTS, results_aside
from crashmatrix.model.privacy import shareable_path
from crashmatrix.model.text import printable
from crashmatrix.reports import merge
from crashmatrix.reports.breakage.findings import with_breakage
from crashmatrix.reports.html import html
from crashmatrix.reports.junit import junit
from crashmatrix.reports.markdown import markdown
from crashmatrix.reports.merge import refuse_overwriting
from crashmatrix.reports.summary import counts_line, exit_status, incomplete_line
from crashmatrix.reports.terminal import print_report

_DOCUMENTS = {"markdown": markdown, "html": html, "junit": junit}


@click.command("report")
@click.argument("runs", nargs=-1, type=click.Path(path_type=Path), metavar="[RUN]...")
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", *_DOCUMENTS, "jsonl"], case_sensitive=False),
    default="table",
    show_default=True,
    help="`jsonl` is the merged run as one results file.",
)
@grid_option
@output_option
@click.option(
    "--strict",
    is_flag=True,
    help="Exit with 3 if the run is incomplete, nothing ran, or a cell is in error or unavailable.",
)
def command(
    runs: tuple[Path, ...], form: str, output: Path | None, strict: bool, grid: bool
) -> int:
    """Show stored runs or shards, merged into one.

    A RUN is a results file, a --json document or a folder of them; by default, the newest run
    that was started here. Those of why, bisect, triage and stress have their answer too. Where
    runs hold the same cell, the later one counts.
    """
    if not runs:
        runs = (merge.newest_in(RESULTS, results_aside()),)
        click.echo(printable(f"results: {shareable_path(runs[0])}"), err=True)
    files = merge.files_in(runs)
    refuse_overwriting(output, files)
    run = with_breakage(merge.read_merged(files))
    if form == "table":
        show(output, partial(print_report, run=run, with_grid=grid))
    else:
        write(
            output, merge.results_file(run) if form == "jsonl" else _DOCUMENTS[form](run).encode()
        )

    has_gaps = exit_status(run.cells, strict=True) == 3 and not run.is_only_an_answer
    untrustworthy = not run.complete or has_gaps
    if untrustworthy and (output or form != "table"):
        click.echo(printable(f"{incomplete_line(run)}\n{counts_line(run.cells)}".strip()), err=True)
    return 3 if strict and untrustworthy else 0
