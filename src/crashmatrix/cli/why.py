import sys
import tempfile
from pathlib import Path

import click

from crashmatrix.cli import options
from crashmatrix.cli.display import showing_progress
from crashmatrix.cli.output import print_json, write
from crashmatrix.investigate.command.findings import Explanation
from crashmatrix.model.text import printable
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.findings.why import saved_lines, summary
from crashmatrix.reports.markup import as_text, document
from crashmatrix.workflows.why.answer import Why, answer_of
from crashmatrix.workflows.why.request import WhyRequest
from crashmatrix.workflows.why.workflow import explain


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
    """Run a command that dies, and find the imports, upgrade or earlier test that did it.

    The first run is your own, in this folder and with your variables. Further runs are confined,
    so that the command's side effects happen once.
    """
    request = WhyRequest.of(given)
    explanation = explain(request, showing_progress, stdout_to_stderr=as_json)
    answer = answer_of(explanation)
    if as_json:
        print_json(answer)
    elif answer.outcome is Outcome.PASS:
        # Standard output stays the command's own, so that a step in a pipeline can be wrapped.
        _tell(f"crashmatrix: {answer.headline}", *answer.notes)
    else:
        _print_report(explanation, answer, output)
    if output:
        write(output, answer.markdown.encode())
    if request.save:
        _tell(*map(as_text, saved_lines(explanation)))
    return 0 if answer.outcome is Outcome.PASS else 1


def _print_report(explanation: Explanation, answer: Why, output: Path | None) -> None:
    """Spare a terminal the long lists. The command cannot simply be run again to get them."""
    if not (output or sys.stdout.isatty()):
        click.echo(printable(f"\n{answer.markdown}"), nl=False)
        return
    click.echo(printable(f"\n{document(summary(explanation))}"))
    if explanation.result.outcome.is_fatal and not output:
        with tempfile.NamedTemporaryFile(prefix="crash-", suffix=".md", delete=False) as file:
            file.write(answer.markdown.encode())
        output = Path(file.name)
    if output:
        _tell(f"The whole report, with the environment: {output}")


def _tell(*lines: str) -> None:
    for line in lines:
        click.echo(printable(line), err=True)
