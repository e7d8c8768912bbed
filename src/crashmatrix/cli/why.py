from pathlib import Path

import click

from crashmatrix.cli import options
from crashmatrix.workflows.why.request import WhyRequest
from crashmatrix.workflows.why.start import needs_no_explanation, run_command


# What follows the command's name is its own, also without `--`.
@click.command("why", context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, metavar="-- COMMAND...")
@click.option("--once", is_flag=True, help="Run it once, and make no experiments.")
@click.option("--repeat", type=int, metavar="N", help="For a rare crash: run it up to N times.")
@click.option(
    "--timeout", type=float, metavar="SECONDS", help="Take every thread's stack then, and end it."
)
@click.option(
    "--good",
    metavar="ENV",
    help="Find the upgrade that did it, since this lock file, virtual environment or day.",
)
@click.option(
    "--save",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Keep a repro with only the code and packages that are needed.",
)
@click.option(
    "--budget",
    type=float,
    metavar="SECONDS",
    help="Time for the experiments; by default, 300 and 40 times the first run.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, dir_okay=False),
    metavar="FILE",
    help="Write the report to this file.",
)
@click.option("--unconfined", is_flag=True, help="Give the further runs your full rights too.")
@click.option("--offline", is_flag=True, help="Use only what is cached.")
@options.json_option
def command(as_json: bool, output: Path | None, **given: object) -> int:
    """Run a command that crashes, and find out why.

    It finds the imports, the upgrade or the earlier test that the crash needs.

    The first run is your own, in this folder and with your variables. Further runs are confined,
    so that the command's side effects happen once.
    """
    request = WhyRequest.of(given)
    run = run_command(request, stdout_to_stderr=as_json)
    if needs_no_explanation(request, run) and not (as_json or output):
        click.echo("crashmatrix: No crash: the command passed", err=True)
        return 0
    # Importing this takes as long again as all the rest.
    from crashmatrix.cli.why_answer import explain_and_print

    return explain_and_print(request, run, output, as_json=as_json)
