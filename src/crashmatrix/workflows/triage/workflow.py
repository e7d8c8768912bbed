"""From a request to a comment, and to a saved repro if one is wanted."""

import os
import time
from functools import partial
from pathlib import Path

from msgspec.structs import asdict, replace

from crashmatrix.engine.lab import Lab, open_lab
from crashmatrix.engine.plan import notes_of
from crashmatrix.environments.package_sources import sources_for
from crashmatrix.investigate.axes.commits import ccache_launcher
from crashmatrix.investigate.axes.history import History
from crashmatrix.investigate.findings import (
    BuiltWith,
    Commits,
    Failure,
    Findings,
    Interrupted,
    ObstacleKind,
    TriageObstacle,
    TriageStatus,
)
from crashmatrix.model.errors import Stopped, UsageError
from crashmatrix.model.progress import Progress
from crashmatrix.reports.findings.comment import comment
from crashmatrix.reports.runs import new_header
from crashmatrix.runtimes.local import open_services
from crashmatrix.store.services import Services
from crashmatrix.workflows.isolation import (
    IF_IT_NEEDS_MORE,
    IF_IT_WAS_REFUSED,
    Isolation,
    first_available,
)
from crashmatrix.workflows.triage.answer import Triage, case_answer
from crashmatrix.workflows.triage.context import Checkout, Context, context_for
from crashmatrix.workflows.triage.pipeline import ALL_STEPS, first_findings, run_steps
from crashmatrix.workflows.triage.request import TriageRequest
from crashmatrix.workflows.triage.save import save
from crashmatrix.workflows.triage.subject import Subject

UNCONFINED = (
    "no container engine answers and this kernel cannot confine it, so the report's code would "
    "run here with your rights"
)


class StoppedEarly(Stopped):
    """Ctrl-C or SIGTERM, with what was known by then."""

    def __init__(self, number: int, answer: Triage) -> None:
        super().__init__(number)
        self.answer = answer


def isolation_of(services: Services, request: TriageRequest, subject: Subject) -> Isolation:
    """Choose a container or else confinement for a report, and neither for the user's own code."""
    if request.unconfined or not subject.is_report:
        return Isolation.NONE
    return first_available(services, Isolation.CONTAINER, Isolation.CONFINED)


def agreed_isolation(services: Services, request: TriageRequest, subject: Subject) -> Isolation:
    """Raise `UsageError` if a report would run with the user's rights, without their consent."""
    isolation = isolation_of(services, request, subject)
    if subject.is_report and isolation is Isolation.NONE and not request.has_consent:
        raise UsageError(
            f"{UNCONFINED}. Read its code and pass --yes, "
            "or see `crashmatrix doctor` for how to get an engine"
        )
    return isolation


def triage_subject(request: TriageRequest, subject: Subject, progress: Progress) -> Triage:
    with open_services(request.settings(), progress) as services:
        isolation = agreed_isolation(services, request, subject)
        checkout = _checkout(services, request.git) if request.git else None
        sources = partial(sources_for, repro=subject.repro, options=request.options)
        lab = open_lab(services, jobs=request.jobs, sources=sources)
        return triage_in(lab, request, subject, isolation=isolation, checkout=checkout)


def triage_in(
    lab: Lab,
    request: TriageRequest,
    subject: Subject,
    *,
    isolation: Isolation,
    checkout: Checkout | None = None,
) -> Triage:
    end, cases = time.monotonic() + request.budget, request.cases(subject.repro)
    context = replace(context_for(lab, request, subject, isolation), checkout=checkout)
    found: list[Findings] = []
    try:
        for case in cases:
            seconds = (end - time.monotonic()) / (len(cases) - len(found))
            found.append(first_findings(context, case))
            run_steps(replace(context, end=time.monotonic() + seconds), found[-1], ALL_STEPS)
    except Stopped as stop:
        if not found:
            raise
        found[-1].add(Interrupted())
        if not found[-1].last(Failure):
            found[-1].add(TriageObstacle(ObstacleKind.STOPPED))
        answer = _as_unsaved(_answer(request, context, found), context)
        raise StoppedEarly(stop.number, answer) from None
    answer = _answer(request, context, found)
    if not request.save or answer.status is TriageStatus.NO_ANSWER:
        return _as_unsaved(answer, context)
    save(request.save, found, f"# {request.save.absolute().name}\n\n{answer.markdown}")
    return answer


def _as_unsaved(answer: Triage, context: Context) -> Triage:
    """Drop the commands of a report's cells, since `crashmatrix run` needs a saved repro."""
    if not context.claim:
        return answer
    cells = tuple(replace(cell, rerun="", rerun_arguments=None) for cell in answer.cells)
    return replace(answer, cells=cells)


def notes_on_confinement(context: Context, found: list[Findings]) -> list[str]:
    if not context.options.confined:
        return []
    have_failed = all(findings.status is TriageStatus.REPRODUCED for findings in found)
    return [IF_IT_WAS_REFUSED if have_failed else IF_IT_NEEDS_MORE]


def _checkout(services: Services, folder: Path) -> Checkout:
    """Refuse a folder that is no repository, before any work."""
    history = History(services, Path(os.path.abspath(folder)))
    history.commit("HEAD")
    return Checkout(history, partial(ccache_launcher, services))


def _answer(request: TriageRequest, context: Context, found: list[Findings]) -> Triage:
    cells, boundaries = [], []
    for findings in found:
        cells += [sample.result for sample in findings.samples.values()]
        commits = [narrowed.bisection for narrowed in findings.all(Commits)]
        cython = [built.bisection for built in findings.all(BuiltWith)]
        for bisection in (*findings.ranges.bisections, *cython, *commits):
            boundaries += list(bisection.boundaries)
    return Triage(
        **asdict(replace(new_header(), notes=notes_of(context.pythons.releases))),
        status=min((findings.status for findings in found), key=list(TriageStatus).index),
        claim=context.subject.claim,
        cells=tuple(cells),
        boundaries=tuple(boundaries),
        findings=tuple(map(case_answer, found)),
        markdown=comment(found, request.command(), notes_on_confinement(context, found)),
    )
