import sys

import click
from rich.table import Table
from rich.text import Text

from crashmatrix.cli import options
from crashmatrix.cli.display import showing_progress
from crashmatrix.cli.output import print_json
from crashmatrix.config.settings import Settings
from crashmatrix.reports.screen import new_console, print_lines
from crashmatrix.runtimes.local import open_services
from crashmatrix.workflows.doctor import examine


@click.command("doctor")
@options.json_option
@options.network_options
def command(as_json: bool, offline: bool, refresh: bool) -> int:
    """Try what this machine can do, and say how to get the rest."""
    settings = Settings.from_environment(offline=offline, refresh=refresh)
    with showing_progress() as progress, open_services(settings, progress) as services:
        findings = list(examine(services))
    if as_json:
        print_json({"findings": findings})
        return 0
    if missing := [finding.name for finding in findings if not finding.available]:
        headline = f"This machine lacks: {'; '.join(missing)}.", "bold yellow"
    else:
        headline = "Everything that was tried works on this machine.", "bold green"
    print_lines(sys.stdout, [headline, ("", "")])
    table = Table.grid(padding=(0, 2))
    for _ in range(3):
        table.add_column(overflow="fold")
    for finding in findings:
        state = Text("ok", "green") if finding.available else Text("missing", "bold yellow")
        table.add_row(state, finding.name, finding.detail)
    new_console(sys.stdout).print(table)
    return 0
