from pathlib import Path

import click

from crashmatrix.cli import options
from crashmatrix.cli.consent import asking_for_consent
from crashmatrix.cli.display import showing_progress
from crashmatrix.cli.output import print_json
from crashmatrix.model.errors import UsageError
from crashmatrix.model.privacy import removed_secrets_text, shareable_path
from crashmatrix.model.text import printable
from crashmatrix.workflows.triage.answer import Triage
from crashmatrix.workflows.triage.description import describe, describe_statements
from crashmatrix.workflows.triage.no_code import answer_without_code
from crashmatrix.workflows.triage.plan_saving import save_plan
from crashmatrix.workflows.triage.request import DEFAULT_BUDGET, TriageRequest
from crashmatrix.workflows.triage.subject import NothingToRun, Subject
from crashmatrix.workflows.triage.workflow import (
    StoppedEarly,
    triage_subject,
)


@click.command("triage")
@click.argument("path", type=click.Path(path_type=Path, allow_dash=True), metavar="FILE")
@click.option(
    "--block",
    type=int,
    multiple=True,
    metavar="N",
    help="Run only this block of a report; several are joined.",
)
@click.option("--extract-only", is_flag=True, help="Show what a report holds, and run nothing.")
@click.option(
    "--save",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Keep it as a repro with the measured expectations; with --extract-only, as a plan.",
)
@click.option(
    "--budget",
    type=int,
    metavar="SECONDS",
    help=f"Time for the whole triage; by default, {DEFAULT_BUDGET}.",
)
@options.unconfined_option
@options.yes_option
@click.option(
    "--git",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Go on to the commit, in this checkout of the package or of CPython.",
)
@options.case_option
@options.axis_options
@options.cell_options
@options.jobs_option
@options.json_option
@options.network_options
def command(as_json: bool, extract_only: bool, **given: object) -> int:
    """Reproduce a bug report, and write a comment on it.

    The comment says which releases crash, where, and under which conditions.

    FILE is a report in Markdown or plain text, the address of a GitHub issue, a saved plan, a
    script or a repro folder; - is standard input.
    """
    request = TriageRequest.of(given)
    try:
        subject = request.subject()
    except NothingToRun as report:
        if extract_only:
            raise
        answer, reason = answer_without_code(report, request.command())
        _print(answer, as_json=as_json)
        click.echo(printable(f"crashmatrix: no answer: {reason}"), err=True)
        return 3
    if extract_only:
        if not subject.is_report:
            raise UsageError("--extract-only is for a report or a plan")
        text = "\n".join([describe(subject, request.options), *describe_statements(subject.claim)])
        if as_json:
            print_json({"claim": subject.claim, "text": text})
        else:
            click.echo(text)
        if request.save:
            save_plan(request.save, subject, request.options)
        return _saved(request, subject)
    if subject.is_report:
        request = asking_for_consent(request, subject)
    try:
        with showing_progress() as progress:
            answer = triage_subject(request, subject, progress)
    except StoppedEarly as stop:
        _print(stop.answer, as_json=as_json)
        raise
    _print(answer, as_json=as_json)
    for obstacle in filter(None, (case.obstacle for case in answer.findings)):
        unsaved = "; nothing is saved" if request.save else ""
        click.echo(printable(f"crashmatrix: no answer: {obstacle}{unsaved}"), err=True)
        return 3
    return _saved(request, subject)


def _print(answer: Triage, *, as_json: bool) -> None:
    if as_json:
        print_json(answer)
    else:
        click.echo(answer.markdown.rstrip())


def _saved(request: TriageRequest, subject: Subject) -> int:
    if request.save:
        caution = (
            "; `crashmatrix run` runs it with your rights, unless given --container or --confined"
        )
        told = f"saved: {shareable_path(request.save)}"
        click.echo(told + caution if subject.is_report else told, err=True)
        saved = {path.name: path.read_bytes() for path in request.save.rglob("*") if path.is_file()}
        if removed := removed_secrets_text(saved):
            click.echo(f"note: {removed}", err=True)
    return 0
