import click
from rich.filesize import decimal

from crashmatrix.cli import options
from crashmatrix.cli.output import print_json
from crashmatrix.config.settings import Settings
from crashmatrix.runtimes.local import open_services
from crashmatrix.store import upkeep


@click.group("cache", invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> None:
    """Measure or empty the cache. Safe beside a run: what is in use stays."""
    if context.invoked_subcommand is None:
        context.invoke(size)


@command.command()
@options.json_option
def size(as_json: bool) -> None:
    """Show where the cache is and what it holds."""
    with open_services(Settings.from_environment()) as services:
        sizes = upkeep.sizes(services.store)
    folder, total = services.settings.cache_location, sum(sizes.values())
    if as_json:
        print_json({"path": str(folder), "bytes": total, "kinds": sizes})
        return
    click.echo(folder)
    for kind, amount in (*sizes.items(), ("total", total)):
        click.echo(f"  {kind:14}{decimal(amount):>10}")


@command.command()
@click.option(
    "--days",
    type=click.FloatRange(min=0),
    default=30,
    show_default=True,
    help="Keep what was used within so many days.",
)
def prune(days: float) -> None:
    """Remove what has not been used lately, and what killed runs left half made."""
    with open_services(Settings.from_environment()) as services:
        pruned = upkeep.prune(services.store, days)
    _tell(pruned)


@command.command()
def clear() -> None:
    """Remove everything. Container images stay with the engine."""
    with open_services(Settings.from_environment()) as services:
        pruned = upkeep.clear(services.store)
    _tell(pruned)


def _tell(pruned: upkeep.Pruned) -> None:
    kept = f"; kept {pruned.in_use} that a run is using" if pruned.in_use else ""
    click.echo(f"removed {pruned.removed} entries{kept}")
