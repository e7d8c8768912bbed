"""The options of commands that pick one cell of one repro."""

from pathlib import Path

import click

from crashmatrix.cli import options

one_repro_options = options.combined(
    click.argument("path", type=click.Path(path_type=Path)),
    options.matrix_option,
    click.option("--set", "sets", multiple=True, metavar="NAME", help="A set of matrix.toml."),
    click.option("-k", "keyword", metavar="TEXT", help="Only cells whose id holds this text."),
    options.case_option,
    options.axis_options,
    options.cell_options,
    options.network_options,
)
