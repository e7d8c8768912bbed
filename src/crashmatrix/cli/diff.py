from functools import partial
from pathlib import Path

import click

from crashmatrix.cli import options
from crashmatrix.cli.output import output_option, show, write
from crashmatrix.reports.diff import text
from crashmatrix.reports.diff.compare import comparable, compare
from crashmatrix.reports.merge import files_in, read_merged, refuse_overwriting
from crashmatrix.reports.screen import print_lines


@click.command("diff")
@click.argument("old", type=click.Path(path_type=Path))
@click.argument("new", type=click.Path(path_type=Path))
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "markdown"], case_sensitive=False),
    default="table",
    show_default=True,
    help="`markdown` fits in a GitHub issue.",
)
@options.json_option
@output_option
def command(old: Path, new: Path, form: str, as_json: bool, output: Path | None) -> int:
    """Say what changed between two runs. Exit with 1 if anything did.

    OLD and NEW are each a results file, a --json document or a folder of shards.
    """
    if as_json and form != "table":
        raise click.UsageError(f"give either --json or --format {form}")
    old_files, new_files = files_in([old]), files_in([new])
    refuse_overwriting(output, [*old_files, *new_files])
    keep = comparable()
    diff = compare(read_merged(old_files, keep), read_merged(new_files, keep))
    if as_json:
        write(output, text.document(diff))
    elif form == "markdown":
        write(output, text.markdown(diff).encode())
    else:
        show(output, partial(print_lines, lines=text.terminal_lines(diff)))
    return int(bool(diff.changes))
