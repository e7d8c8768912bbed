"""Showing a stranger's code, and asking before it runs with the user's full rights."""

import sys

import click
from msgspec.structs import replace

from crashmatrix.config.files import STANDARD_INPUT
from crashmatrix.model.errors import UsageError
from crashmatrix.runtimes.container.daemon import connect
from crashmatrix.runtimes.local import open_services
from crashmatrix.workflows.isolation import Isolation
from crashmatrix.workflows.triage.description import describe, packages_shown
from crashmatrix.workflows.triage.request import TriageRequest
from crashmatrix.workflows.triage.subject import Subject
from crashmatrix.workflows.triage.workflow import UNCONFINED, isolation_of


def asking_for_consent(request: TriageRequest, subject: Subject) -> TriageRequest:
    """Ask the user's consent. With nobody to ask, return the request for `triage` to refuse."""
    click.echo(describe(subject, request.options), err=True)
    with open_services(request.settings()) as services:
        isolation = isolation_of(services, request, subject)
        engine = connect(services).description if isolation is Isolation.CONTAINER else None
    if engine:
        click.echo(f"It runs in containers ({engine}), with no network.", err=True)
    elif isolation is Isolation.CONFINED:
        click.echo("It runs confined, with no network and no access to your files.", err=True)
    elif request.unconfined:
        click.echo("note: the report's code runs here with your rights", err=True)
    elif request.yes:
        click.echo(f"note: {UNCONFINED.replace('would run', 'runs')}", err=True)
    elif request.one_path() != STANDARD_INPUT and sys.stdin.isatty():
        if not click.confirm(f"{UNCONFINED.capitalize()}. Run it?", err=True):
            raise UsageError("nothing was run")
        return replace(request, yes=True, seen=packages_shown(subject, request.options))
    return request
