from pathlib import Path

import click

from crashmatrix.cli import options
from crashmatrix.cli.display import showing_progress
from crashmatrix.cli.output import print_json
from crashmatrix.model.cells import Cell
from crashmatrix.model.text import counted, printable
from crashmatrix.reports.runs import SCHEMA
from crashmatrix.workflows.run import RunRequest, list_cells


@click.command("list", cls=options.WithPytestArguments)
@options.paths_argument
@options.planning_options
@click.option("--tests", is_flag=True, help="Those of `test`, whose arguments it then takes.")
@options.suite_options
@options.wheels_option
@click.option(
    "--write-pins",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Record what floating versions stand for now, for `run --pins` on each shard.",
)
@options.json_option
@options.network_options
def command(as_json: bool, write_pins: Path | None, **given: object) -> int:
    """List the cells that `run` would run, without running them."""
    request = RunRequest.of(given)
    with showing_progress() as progress:
        cells = list_cells(request, progress, write_pins)
    selection = request.selection
    if as_json:
        print_json({"schema": SCHEMA, "cells": list(map(_described, cells))})
        return 0
    width = max((len(cell.id) for cell in cells), default=0)
    for cell in cells:
        choice = cell.choice
        source = choice.outcome or f"{choice.release} from {choice.provider}".strip()
        click.echo(printable(f"{cell.id:{width}}  {source}"))
    problems = dict.fromkeys(
        f"{cell.choice.outcome}: {cell.choice.problem}" for cell in cells if cell.choice.outcome
    )
    hidden = (
        []
        if selection.sets
        else [repro.name for repro in selection.load_repros() if not repro.default]
    )
    if hidden:
        problems[f"not run by default: {', '.join(hidden)}"] = None
    click.echo(printable("\n".join([*problems, counted(len(cells), "cell")])), err=True)
    return 0


def _described(cell: Cell) -> dict[str, object]:
    choice = cell.choice
    return {
        "id": cell.id,
        "repro": cell.repro.name,
        "title": cell.repro.title,
        "case": cell.case.name,
        "control": cell.case.control,
        "request": choice.request.for_sharing,
        "requested_packages": cell.requested_packages,
        "provider": choice.provider or None,
        "release": choice.release or None,
        "problem": choice.problem or None,
    }
