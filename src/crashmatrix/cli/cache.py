import click

from crashmatrix.cli import options
from crashmatrix.cli.output import print_json
from crashmatrix.config.settings import Settings
from crashmatrix.model.sizes import in_units
from crashmatrix.runtimes.container.daemon import own_images
from crashmatrix.runtimes.local import open_services
from crashmatrix.store import upkeep

_CONTENTS = {
    "build-trees": "CPython's objects, for bisecting its commits",
    "builds": "compiled extension modules",
    "downloads": "what conda, apt and uv have fetched",
    "facts": "what interpreters and images said about themselves",
    "interpreters": "each Python",
    "libraries": "what interpreters share",
    "listings": "lists of versions",
    "logs": "of CPython builds",
    "packages": "virtual environments and conda prefixes",
    "places": "names of places in binaries, for backtraces",
    "projects": "wheels of your own projects, and of published packages",
    "published": "the sources of published packages",
    "scratch": "work in progress",
    "sources": "CPython's source archives",
    "tools": "compilers, the emulator and other tools",
}


@click.group("cache", invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> None:
    """Measure, check or empty the cache. Safe beside a run: what is in use stays."""
    if context.invoked_subcommand is None:
        context.invoke(size)


@command.command()
@options.json_option
def size(as_json: bool) -> None:
    """Show where the cache is and what it holds."""
    with open_services(Settings.from_environment()) as services:
        sizes, images = upkeep.sizes(services.store), own_images(services)
    folder, total = services.settings.cache_location, sum(sizes.values())
    cap = services.settings.cache_max
    if as_json:
        described = {"path": str(folder), "bytes": total, "kinds": sizes}
        print_json(described | {"max_bytes": cap, "images": images})
        return
    click.echo(f"The cache takes {in_units(total)}, in {folder}")
    for kind, amount in sorted(sizes.items(), key=lambda pair: -pair[1]):
        click.echo(f"  {kind:14}{in_units(amount):>10}  {_CONTENTS[kind]}")
    click.echo(
        f"  {'total':14}{in_units(total):>10}  of at most {in_units(cap)} (CRASHMATRIX_CACHE_MAX)"
    )
    if images:
        click.echo("images in the container engine, outside the cap; `docker rmi NAME` removes one")
    for name, amount in images.items():
        click.echo(f"  {in_units(amount):>24}  {name}")


@command.command()
@options.json_option
def verify(as_json: bool) -> int:
    """Read every file, and remove what is damaged. Exits 1 if anything was."""
    with open_services(Settings.from_environment()) as services:
        verified = upkeep.verify(services.store)
    if as_json:
        print_json(verified)
    else:
        for name in verified.damaged:
            click.echo(f"{name} was damaged and is removed; the next run that needs it makes it")
        click.echo(f"checked {_entries(verified.checked)}; {len(verified.damaged)} damaged")
    return 1 if verified.damaged else 0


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
    _print_pruned(pruned)


@command.command()
def clear() -> None:
    """Remove everything. Container images stay with the engine."""
    with open_services(Settings.from_environment()) as services:
        pruned = upkeep.clear(services.store)
    _print_pruned(pruned)


def _print_pruned(pruned: upkeep.PruneResult) -> None:
    kept = f"; kept {pruned.in_use} that a run is using" if pruned.in_use else ""
    click.echo(f"removed {_entries(pruned.removed)}{kept}")


def _entries(count: int) -> str:
    return "1 entry" if count == 1 else f"{count} entries"
