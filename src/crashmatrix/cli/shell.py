import shlex
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from crashmatrix.cli import options
from crashmatrix.cli.display import showing_progress
from crashmatrix.cli.one_repro import one_repro_options
from crashmatrix.errors import CellStopped, CrashmatrixError
from crashmatrix.execute.prepare import Prepared, prepare
from crashmatrix.load.repros import load_repro
from crashmatrix.plan.selection import plan
from crashmatrix.reports.summary import printable
from crashmatrix.settings import Settings
from crashmatrix.shell import programs
from crashmatrix.shell.choosing import only_cell
from crashmatrix.shell.session import enter
from crashmatrix.workspace import Workspace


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
            workspace = resources.enter_context(Workspace(settings, progress))
            cell = only_cell(plan(workspace, selection, options.options_from(flags)))
            prepared = Prepared()
            try:
                job = prepare(workspace, cell, prepared)
            except CellStopped as stop:
                told = f"{cell.id}: {stop.outcome}: {stop}\n{stop.log}"
                raise CrashmatrixError(printable(told.rstrip())) from stop
            assert prepared.interpreter is not None
            runtime = prepared.interpreter.runtime
            folder = resources.enter_context(workspace.store.scratch())
            if flags["gdb"]:
                program = programs.gdb(workspace, runtime, job)
                start = "continue" if runtime.emulated else "run"
            else:
                program = programs.shell(job, folder / "bin")
                start = shlex.join(["python", *job.argv[1:]])
        place = "in a container" if runtime.name == "container" else "on this machine"
        banner = (
            f"{cell.id}: Python {prepared.interpreter.facts.version} {place}"
            f"{', emulated' * runtime.emulated}. This folder is a copy, and is deleted on exit.\n"
            f"To run the case: {start}"
        )
        click.echo(printable(banner), err=True)
        return enter(runtime, job, program, folder)
