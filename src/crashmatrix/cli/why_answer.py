"""Printing the answer of `why`."""

import sys
import tempfile
from pathlib import Path

import click

from crashmatrix.cli.display import showing_progress
from crashmatrix.cli.output import print_json, write
from crashmatrix.investigate.command.findings import Explanation
from crashmatrix.model.jobs import InPlaceReport
from crashmatrix.model.text import printable
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.findings.why import saved_lines, summary
from crashmatrix.reports.markup import as_text, document
from crashmatrix.workflows.why.answer import Why, answer_of
from crashmatrix.workflows.why.request import WhyRequest
from crashmatrix.workflows.why.workflow import explain


def explain_and_print(
    request: WhyRequest, run: InPlaceReport, output: Path | None, *, as_json: bool
) -> int:
    """Run the experiments on a command's crash, print the answer, and return the exit status."""
    with showing_progress() as progress:
        explanation = explain(request, run, progress)
    answer = answer_of(explanation)
    if as_json:
        print_json(answer)
    elif answer.outcome is Outcome.PASS:
        # Standard output stays the command's own, so that a step in a pipeline can be wrapped.
        _print_notes(f"crashmatrix: {answer.headline}", *answer.notes)
    else:
        _print_report(explanation, answer, output)
    if output:
        write(output, answer.markdown.encode())
    if request.save:
        _print_notes(*map(as_text, saved_lines(explanation)))
    return 0 if answer.outcome is Outcome.PASS else 1


def _print_report(explanation: Explanation, answer: Why, output: Path | None) -> None:
    """Print the whole report to a pipe. For a terminal, print a summary and save the rest."""
    if not (output or sys.stdout.isatty()):
        click.echo(printable(f"\n{answer.markdown}"), nl=False)
        return
    click.echo(printable(f"\n{document(summary(explanation))}"))
    if explanation.result.outcome.is_fatal and not output:
        with tempfile.NamedTemporaryFile(prefix="crash-", suffix=".md", delete=False) as file:
            file.write(answer.markdown.encode())
        output = Path(file.name)
    if output:
        _print_notes(f"The whole report, with the environment: {output}")


def _print_notes(*lines: str) -> None:
    for line in lines:
        click.echo(printable(line), err=True)
