from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from crashmatrix.cli import options
from crashmatrix.cli.display import showing_progress
from crashmatrix.cli.one_repro import one_repro_options
from crashmatrix.config.repros import load_repro
from crashmatrix.config.settings import Settings
from crashmatrix.engine.plan import plan
from crashmatrix.model.text import printable
from crashmatrix.runtimes.local import open_services
from crashmatrix.workflows.debug_shell.session import open_session


@click.command("shell")
@one_repro_options
@click.option("--gdb", is_flag=True, help="Open gdb on the case instead of a shell.")
def command(path: Path, **flags: Any) -> int:
    """Open a shell, or gdb, in one cell's environment.

    Commands may be piped in. The exit status is the shell's.
    """
    load_repro(path)
    selection = options.selection_from(flags | {"paths": (path,)})
    settings = Settings.from_environment(offline=flags["offline"], refresh=flags["refresh"])
    with ExitStack() as resources:
        # The live display must have left the terminal before the shell takes it.
        with showing_progress() as progress:
            services = resources.enter_context(open_services(settings, progress))
            cells = plan(services, selection, options.options_from(flags))
            session = open_session(services, cells, gdb=flags["gdb"])
        click.echo(printable(session.banner), err=True)
        return session.enter()
