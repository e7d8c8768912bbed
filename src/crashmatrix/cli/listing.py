from pathlib import Path
from typing import Any

import click

from crashmatrix.cli import options
from crashmatrix.cli.output import print_json
from crashmatrix.cli.run import planning_options
from crashmatrix.engine.pins import pin, write_pins
from crashmatrix.engine.plan import plan
from crashmatrix.model.cells import Cell
from crashmatrix.model.shards import Shard
from crashmatrix.model.text import printable
from crashmatrix.reports.runs import SCHEMA


@click.command("list")
@planning_options
@click.option(
    "--write-pins",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Record what floating versions stand for now, for `run --pins` on each shard.",
)
@options.json_option
@options.network_options
def command(**flags: Any) -> int:
    """List the cells that `run` would run, without running them."""
    shard = Shard.parse(flags["shard"]) if flags["shard"] else None
    selection, cell_options = options.selection_from(flags), options.options_from(flags)
    with options.services_for(flags) as services:
        if flags["write_pins"]:
            cells, pins = pin(services, selection, cell_options)
            write_pins(flags["write_pins"], pins)
        else:
            cells = plan(services, selection, cell_options)
    cells = shard.take(cells) if shard else cells
    if flags["as_json"]:
        print_json({"schema": SCHEMA, "cells": list(map(_described, cells))})
        return 0
    width = max((len(cell.id) for cell in cells), default=0)
    for cell in cells:
        choice = cell.choice
        source = choice.outcome or f"{choice.release} from {choice.provider}".strip()
        click.echo(printable(f"{cell.id:{width}}  {source}"))
    problems = dict.fromkeys(
        f"{c.choice.outcome}: {c.choice.problem}" for c in cells if c.choice.outcome
    )
    hidden = [] if selection.sets else [r.name for r in selection.load_repros() if not r.default]
    if hidden:
        problems[f"not run by default: {', '.join(hidden)}"] = None
    click.echo(printable("\n".join([*problems, f"{len(cells)} cells"])), err=True)
    return 0


def _described(cell: Cell) -> dict[str, object]:
    choice = cell.choice
    return {
        "id": cell.id,
        "repro": cell.repro.name,
        "title": cell.repro.title,
        "case": cell.case.name,
        "control": cell.case.control,
        "request": choice.request,
        "requested_packages": cell.requested_packages,
        "provider": choice.provider or None,
        "release": choice.release or None,
        "problem": choice.problem or None,
    }
