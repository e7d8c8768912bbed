from pathlib import Path

import click

from crashmatrix.cli import options
from crashmatrix.cli.output import refuse_overwriting, write
from crashmatrix.reports.merge import results_file
from crashmatrix.reports.summary import counts_line, exit_status
from crashmatrix.workflows.watch.gather import gather, read_known, write_known
from crashmatrix.workflows.watch.github import Tracker
from crashmatrix.workflows.watch.message import headline, message
from crashmatrix.workflows.watch.news import news_of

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
def command(
    runs: tuple[Path, ...],
    state: Path,
    baseline: Path,
    pins: tuple[Path, ...],
    merged: Path | None,
    issue: bool,
    quiet: bool,
    strict: bool,
) -> int:
    """Print what is new in a scheduled run, as Markdown, or nothing if nothing is.

    A RUN is a results file or a folder of shards. Exit with 1 on a change, and with 3 whenever
    the run is incomplete, a cell is in error or nothing ran.
    """
    refuse_overwriting(merged, [*runs, *pins, state, baseline])
    tracker = Tracker() if issue else None
    run = gather(runs, pins)
    if merged:
        write(merged, results_file(run))
    known, compared_with = read_known(state, baseline)
    news = news_of(run, known)
    if not quiet:
        click.echo(f"{counts_line(run.cells)}\n{headline(news)}", err=True)
    if news.worth_telling:
        markdown = message(news, compared_with)
        write(None, markdown.encode())
        if tracker:
            number = tracker.tell(f"crashmatrix: {headline(news)}", markdown)
            click.echo(f"told in issue {number}", err=True)
    # Only now: news that could not be told is still news the next time.
    write_known(state, news.known)
    if not run.complete or exit_status(run.cells, strict=strict) == 3:
        return 3
    return int(bool(news.changes))
