"""`bisect` on a report: a triage up to its ranges, or its first runs and then what is asked."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from msgspec.structs import replace

from crashmatrix.config.keywords import Keywords
from crashmatrix.config.request import Request
from crashmatrix.engine.lab import Lab
from crashmatrix.investigate.bisect.search import Rules
from crashmatrix.investigate.findings import Findings, TriageObstacle, TriageStatus
from crashmatrix.investigate.pythons import release_of
from crashmatrix.model.cells import Cell
from crashmatrix.model.command_line import CommandLine
from crashmatrix.model.errors import Error
from crashmatrix.model.privacy import expanded
from crashmatrix.model.progress import Progress
from crashmatrix.model.repro import Repro
from crashmatrix.model.text import one_line
from crashmatrix.reports.findings.headline import headline
from crashmatrix.reports.findings.obstacles import why_no_answer
from crashmatrix.reports.markup import as_text
from crashmatrix.runtimes.local import open_services
from crashmatrix.store.services import Services
from crashmatrix.workflows.bisect.environments import between_environments, read_envs
from crashmatrix.workflows.bisect.workflow import (
    Bisected,
    BisectRequest,
    answer_for,
    answer_of,
    lab_for,
    one_repro,
    recorded,
    what_to_vary,
)
from crashmatrix.workflows.triage.context import Context, context_for
from crashmatrix.workflows.triage.pipeline import RANGE_STEPS, first_findings, run_steps
from crashmatrix.workflows.triage.request import TriageRequest
from crashmatrix.workflows.triage.steps.reproduce import best_of, first_runs
from crashmatrix.workflows.triage.subject import Subject, is_own, spelled
from crashmatrix.workflows.triage.workflow import agreed_isolation, notes_on_confinement

# A bisection has no budget.
_SECONDS = 1e6


class AnyBisectRequest(BisectRequest, frozen=True, kw_only=True):
    """A request whose path may be a report."""

    unconfined: bool = False
    yes: bool = False

    @classmethod
    def _own(cls, keywords: Keywords) -> dict[str, Any]:
        switches = {name: keywords.switch(name) for name in ("unconfined", "yes")}
        return BisectRequest._own(keywords) | switches

    def command_line(self) -> CommandLine:
        line = BisectRequest.command_line(self)
        return replace(line, paths=tuple(map(spelled, self.selection.paths)))


def bisect_any(
    request: AnyBisectRequest,
    progress: Callable[[], AbstractContextManager[Progress]],
    consent: Callable[[TriageRequest, Subject], TriageRequest] = lambda request, subject: request,
) -> Bisected:
    """Bisect a repro or a report. `consent` may ask the user, so progress is shown after it."""

    def bisect(services: Services, lab: Lab, narrowed: AnyBisectRequest, repro: Repro) -> Bisected:
        if request.compares_environments:
            envs = read_envs(services, request)
            search = partial(between_environments, services, lab, narrowed, repro, envs)
        else:
            search = partial(answer_for, lab, repro, what_to_vary(services, lab, narrowed, repro))
        return recorded(request, lab, search)

    if request.selection.suite or is_own(expanded(request.one_path())):
        repro = one_repro(request)
        with progress() as shown, open_services(request.settings(), shown) as services:
            return bisect(services, lab_for(services, request), request, repro)
    shared = {name: getattr(request, name) for name in Request.__struct_fields__}
    reading = TriageRequest(**shared, unconfined=request.unconfined, yes=request.yes)
    reading = consent(reading, subject := reading.subject())
    with progress() as shown, open_services(request.settings(), shown) as services:
        isolation, lab = agreed_isolation(services, reading, subject), lab_for(services, request)
        context = context_for(lab, reading, subject, isolation)
        has_rules = request.is_min_rate_given or replace(request.rules, sweep=True) != Rules()
        rules = request.rules if has_rules else None
        context = replace(context, rules=rules, end=time.monotonic() + _SECONDS)
        if not (request.package or request.good):
            return recorded(request, lab, lambda: _ranges(request, context))
        search = best_of(search for _, search in first_runs(context))
        if search.obstacle:
            reason = why_no_answer(Findings(context.claim, [search.obstacle]))
            raise Error(f"no answer: {as_text(reason or '')}")
        return bisect(services, lab, *_from_the_start(request, search.start.cell))


def _from_the_start(request: AnyBisectRequest, cell: Cell) -> tuple[AnyBisectRequest, Repro]:
    """Give the request the reporter's packages and Python, but for what is to be varied."""
    entry = request.selection.entry
    is_cpython = request.git and (request.git / "Include/patchlevel.h").exists()
    python = entry.python or (() if is_cpython else (str(release_of(cell.choice)),))
    entry = replace(entry, python=python, container=cell.choice.request.container)
    options = replace(cell.options, requirements=request.options.requirements)
    narrowed = replace(
        request, selection=replace(request.selection, entry=entry, cases=()), options=options
    )
    # The cell's case, since a project's has been given its sources.
    return narrowed, replace(
        cell.repro,
        cases=(cell.case,),
        dependencies=cell.packages()[0] if cell.case.origin else cell.options.requirements,
    )


def _ranges(request: AnyBisectRequest, context: Context) -> Bisected:
    findings = first_findings(context, context.subject.repro.cases[0])
    run_steps(context, findings, RANGE_STEPS)
    ranges = findings.ranges
    found = () if findings.last(TriageObstacle) else (*ranges.of_packages, *ranges.of_python)
    notes = [as_text(headline(findings)), *(f"mended: {mend}" for mend in findings.start.mends)]
    notes += notes_on_confinement(context, [findings])
    bisected = answer_of(request, findings.cell.repro.name, found, tuple(map(one_line, notes)))
    # `crashmatrix run` cannot read a report.
    probes = tuple(
        replace(sample.result, rerun=request.command(), rerun_arguments=None)
        for sample in findings.samples.values()
    )
    answered = bisected.answer.answered or findings.status is TriageStatus.NOT_REPRODUCED
    return replace(bisected, answer=replace(bisected.answer, probes=probes, answered=answered))
