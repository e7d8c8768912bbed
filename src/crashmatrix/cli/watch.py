from pathlib import Path
from typing import Any

import click

from crashmatrix.cli import options
from crashmatrix.cli.output import write
from crashmatrix.config.request import in_ci
from crashmatrix.workflows.watch.workflow import WatchRequest, watch

_FILE = click.Path(path_type=Path, dir_okay=False)


@click.command("watch")
@click.argument("runs", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="RUN...")
@click.option("--state", type=_FILE, required=True, help="Where to remember earlier runs.")
@click.option(
    "--baseline",
    type=_FILE,
    default="results/baseline.jsonl",
    show_default=True,
    help="Compare with this run, if it exists, while there is no state.",
)
@click.option("--pins", type=_FILE, multiple=True, help="Every cell in it must have a result.")
@click.option("--merged", type=_FILE, help="Write the merged run here, with what it lacks.")
@click.option("--issue", is_flag=True, help="Tell the news in one GitHub issue too.")
@click.option("--quiet", is_flag=True, help="Leave out the counts on standard error, for cron.")
@options.strict_option
def command(quiet: bool, strict: bool | None, **given: Any) -> int:
    """Say what is new in a scheduled run.

    It prints Markdown, or nothing if nothing is new.

    A RUN is a results file or a folder of shards. Exit with 1 on a change, and with 3 whenever
    the run is incomplete, a cell is in error or nothing ran.
    """

    def note(text: str) -> None:
        if not quiet:
            click.echo(text, err=True)

    request = WatchRequest(strict=in_ci() if strict is None else strict, **given)
    return watch(request, lambda news: write(None, news.encode()), note)
