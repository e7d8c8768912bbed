import sys
from pathlib import Path
from typing import Any

import click
import msgspec
from msgspec.structs import replace

from crashmatrix.cli import options
from crashmatrix.cli.output import print_json
from crashmatrix.config.matrix import requests_of
from crashmatrix.config.settings import Settings
from crashmatrix.engine.execute.runner import Runner
from crashmatrix.interpreters.resolve import Resolver
from crashmatrix.model.cells import Cell, CellOptions, Choice, version_axes
from crashmatrix.model.command_line import command_line
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import Unavailable, UsageError
from crashmatrix.model.privacy import shareable_path
from crashmatrix.model.repro import Case, Repro
from crashmatrix.model.text import printable, suggestion
from crashmatrix.model.versions import is_path
from crashmatrix.reports import runs
from crashmatrix.runtimes.container.daemon import connect
from crashmatrix.runtimes.local import open_services
from crashmatrix.store.services import Services
from crashmatrix.workflows.bisect.releases import releases_of
from crashmatrix.workflows.triage.comment import comment
from crashmatrix.workflows.triage.findings import Findings
from crashmatrix.workflows.triage.investigate import investigate
from crashmatrix.workflows.triage.lab import Lab
from crashmatrix.workflows.triage.save import check_destination, save
from crashmatrix.workflows.triage.subject import STANDARD_INPUT, Subject, describe, load_subject

DEFAULT_BUDGET = 900


@click.command("triage")
@click.argument("file", type=click.Path(path_type=Path, allow_dash=True))
@click.option(
    "--block",
    "blocks",
    type=click.IntRange(1),
    multiple=True,
    metavar="N",
    help="Which of a report's runnable blocks is the repro; several are joined.",
)
@click.option("--extract-only", is_flag=True, help="Show what a report holds, and run nothing.")
@click.option(
    "--save",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Keep it as a repro with the measured expectations.",
)
@click.option(
    "--budget",
    type=click.IntRange(1, 10**6),
    default=DEFAULT_BUDGET,
    metavar="SECONDS",
    help=f"Time for the whole triage; by default, {DEFAULT_BUDGET}.",
)
@click.option("--yes", is_flag=True, help="With no container engine, run a report without asking.")
@options.case_option
@options.axis_options
@options.cell_options
@options.jobs_option
@options.json_option
@options.network_options
def command(**flags: Any) -> int:
    """From a bug report to a comment: which releases crash, where, and what matters.

    FILE is a report in Markdown or plain text, a script or a repro folder; - is standard input.
    """
    destination = flags["save"] and flags["save"].expanduser()
    if destination:
        check_destination(destination)
    requests, cell_options = _requests(flags), options.options_from(flags)
    subject = load_subject(flags["file"], flags["blocks"], destination)
    cases = _cases(subject.repro, flags["cases"])
    if flags["extract_only"]:
        return _only_extract(subject, cell_options, destination, as_json=flags["as_json"])
    if subject.is_report:
        click.echo(describe(subject, cell_options), err=True)
        contained = _agree_on_containment(yes=flags["yes"], piped=flags["file"] == STANDARD_INPUT)
        requests = [replace(each, container=each.container or contained) for each in requests]
        cell_options = replace(cell_options, wheels_only=True)

    with options.services_for(flags) as services:
        findings = _triage(services, subject.repro, cases, requests, cell_options, flags)
    typed = _typed(flags)
    if subject.is_report and not destination:
        findings = [_rerun_by(typed, each) for each in findings]
    markdown = comment(findings, typed)
    if flags["as_json"]:
        print_json(_document(findings, markdown))
    else:
        click.echo(markdown.rstrip())
    if obstacles := [each.obstacle for each in findings if each.obstacle]:
        unsaved = "; nothing is saved" if destination else ""
        click.echo(printable(f"crashmatrix: no answer: {obstacles[0]}{unsaved}"), err=True)
        return 3
    if destination:
        _save(destination, findings, f"# {destination.absolute().name}\n\n{markdown}", subject)
    return 0


def _requests(flags: options.Flags) -> list[EnvRequest]:
    if flags["image"] or any(map(is_path, flags["python"])):
        raise UsageError("triage compares releases; for one interpreter or image, use `run`")
    requests = requests_of(options.entry_from(flags), Path())
    if len({replace(each, python=None) for each in requests}) > 1:
        raise UsageError(
            "triage starts from one --build, --libc and --arch, and varies them itself"
        )
    return requests


def _cases(repro: Repro, names: tuple[str, ...]) -> list[Case]:
    known = {case.name: case for case in repro.cases}
    for name in names:
        if name not in known:
            raise UsageError(f"--case: there is no case {name!r}; {suggestion(name, known)}")
    chosen = [known[name] for name in dict.fromkeys(names)]
    return chosen or [case for case in repro.cases if not case.control] or list(repro.cases)


def _only_extract(
    subject: Subject, cell_options: CellOptions, destination: Path | None, *, as_json: bool
) -> int:
    if not subject.is_report or as_json:
        raise UsageError("--extract-only is for a report, and has no JSON form")
    click.echo(describe(subject, cell_options))
    if destination:
        repro, nowhere = subject.repro, Choice(request=EnvRequest())
        cell = Cell(repro=repro, case=repro.cases[0], choice=nowhere, options=cell_options)
        _save(destination, [Findings(cell=cell)], f"# {repro.name}\n", subject)
    return 0


def _agree_on_containment(*, yes: bool, piped: bool) -> bool:
    """Whether there is an engine. Without one, this returns only with the user's consent."""
    try:
        with open_services(Settings.from_environment()) as services:
            engine = connect(services).description
    except Unavailable:
        pass
    else:
        click.echo(f"It runs in containers ({engine}), with no network.", err=True)
        return True
    warning = "no container engine answers, so the report's code would run here with your rights"
    if yes:
        click.echo(f"note: {warning.replace('would run', 'runs')}", err=True)
    elif piped or not sys.stdin.isatty():
        raise UsageError(
            f"{warning}. There is no terminal to ask at: read the code above and pass --yes, "
            "or see `crashmatrix doctor` for how to get an engine"
        )
    elif not click.confirm(f"{warning.capitalize()}. Run it?", err=True):
        raise UsageError("nothing was run")
    return False


def _triage(
    services: Services,
    repro: Repro,
    cases: list[Case],
    requests: list[EnvRequest],
    cell_options: CellOptions,
    flags: options.Flags,
) -> list[Findings]:
    runner, resolver = Runner(services), Resolver(services)
    whole = Lab(runner, flags["jobs"], flags["budget"])
    releases = releases_of(resolver, requests)
    axes = version_axes(repro, cell_options)
    versions = tuple(axis[0] for axis in axes)
    left_out = tuple(
        f"{name} other than {version}: choose another with --with"
        for (name, version), *others in axes
        if others
    )
    findings = []
    for done, case in enumerate(cases):
        lab = Lab(runner, flags["jobs"], whole.seconds_left / (len(cases) - done))
        cell = Cell(
            repro=repro, case=case, choice=releases[-1], versions=versions, options=cell_options
        )
        found = investigate(lab, resolver, cell, releases)
        findings.append(replace(found, left_out=(*found.left_out, *left_out)))
    return findings


def _typed(flags: options.Flags) -> str:
    """The command, with the options that decide its answer and no path of this machine."""
    path = flags["file"]
    file = "-" if path == STANDARD_INPUT else shareable_path(path.expanduser())
    pairs: list[tuple[str, object]] = []
    names = {
        "blocks": "block",
        "cases": "case",
        "requirements": "with",
        "python_args": "python-arg",
    }
    for key in (*names, "python", "build", "libc", "arch", "configure", "env"):
        for value in map(str, flags[key]):
            value = shareable_path(Path(value)) if value.startswith("/") else value
            pairs.append((f"--{names.get(key, key)}", value))
    pairs += (
        (f"--{key}", flags[key] or None) for key in ("provider", "repeat", "timeout", "padding")
    )
    return command_line("triage", file, pairs)


def _rerun_by(typed: str, findings: Findings) -> Findings:
    """`crashmatrix run` cannot read a report."""
    return replace(
        findings,
        crash=findings.crash and replace(findings.crash, rerun=typed),
        cells=tuple(replace(each, rerun=typed) for each in findings.cells),
    )


def _document(findings: list[Findings], markdown: str) -> dict[str, object]:
    def summary(each: Findings) -> dict[str, object]:
        return {
            "case": each.cell.case.name,
            "reproduced": None if each.obstacle else each.crash is not None,
            "cell": each.crash and each.crash.id,
            "signature": each.crash and each.crash.signature,
            "spans": [span for found in each.bisections for span in found.spans],
            "layout": each.layout,
            "variations": [
                msgspec.structs.asdict(varied) | {"result": varied.result and varied.result.id}
                for varied in each.variations
            ],
        }

    return msgspec.structs.asdict(runs.new_header()) | {
        "cells": [cell for each in findings for cell in each.cells],
        "boundaries": [b for each in findings for one in each.bisections for b in one.boundaries],
        "findings": list(map(summary, findings)),
        "markdown": markdown,
    }


def _save(folder: Path, findings: list[Findings], readme: str, subject: Subject) -> None:
    save(folder, findings, readme)
    caution = "; `crashmatrix run` uses no container unless given --container" * subject.is_report
    click.echo(f"saved: {shareable_path(folder)}{caution}", err=True)
