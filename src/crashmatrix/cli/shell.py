from contextlib import ExitStack

import click

from crashmatrix.cli import options
from crashmatrix.cli.display import showing_progress
from crashmatrix.config.request import Request
from crashmatrix.model.text import printable
from crashmatrix.runtimes.local import open_services
from crashmatrix.workflows.debug_shell.session import open_session


@click.command("shell")
@options.one_repro_options
@click.option("--gdb", is_flag=True, help="Open gdb on the case instead of a shell.")
def command(gdb: bool, **given: object) -> int:
    """Open a shell, or gdb, in one cell's environment.

    Commands may be piped in. The exit status is the shell's.
    """
    request = Request.of(given)
    with ExitStack() as resources:
        # The live display must have left the terminal before the shell takes it.
        with showing_progress() as progress:
            services = resources.enter_context(open_services(request.settings(), progress))
            session = open_session(services, request, gdb=gdb)
        click.echo(printable(session.banner), err=True)
        return session.enter()
