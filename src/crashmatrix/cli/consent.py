"""Showing a stranger's code, and asking before it runs outside a container."""

import sys

import click
from msgspec.structs import replace

from crashmatrix.config.files import STANDARD_INPUT
from crashmatrix.model.errors import UsageError
from crashmatrix.workflows.triage.description import describe, packages_shown
from crashmatrix.workflows.triage.request import TriageRequest
from crashmatrix.workflows.triage.subject import Subject
from crashmatrix.workflows.triage.workflow import UNCONFINED, engine_for_reports


def asking_for_consent(request: TriageRequest, subject: Subject) -> TriageRequest:
    """With nobody to ask, the request stays as it is, and the triage refuses it."""
    click.echo(describe(subject, request.options), err=True)
    if engine := engine_for_reports(request):
        click.echo(f"It runs in containers ({engine}), with no network.", err=True)
    elif request.yes:
        click.echo(f"note: {UNCONFINED.replace('would run', 'runs')}", err=True)
    elif request.one_path() != STANDARD_INPUT and sys.stdin.isatty():
        if not click.confirm(f"{UNCONFINED.capitalize()}. Run it?", err=True):
            raise UsageError("nothing was run")
        return replace(request, yes=True, seen=packages_shown(subject, request.options))
    return request
