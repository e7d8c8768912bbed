"""From a request to a comment, and to a saved repro if one is wanted."""

import time
from functools import partial

from msgspec.structs import asdict, replace

from crashmatrix.engine.lab import Lab, open_lab
from crashmatrix.engine.plan import notes_of
from crashmatrix.interpreters.package_sources import sources_for
from crashmatrix.model.errors import Stopped, UsageError
from crashmatrix.model.progress import Progress
from crashmatrix.reports.runs import new_header
from crashmatrix.runtimes.local import open_services
from crashmatrix.store.services import Services
from crashmatrix.workflows.isolation import (
    IF_IT_NEEDS_MORE,
    IF_IT_WAS_REFUSED,
    Isolation,
    first_available,
)
from crashmatrix.workflows.triage.comment import comment
from crashmatrix.workflows.triage.findings import (
    Finding,
    Investigation,
    Status,
    Triage,
    comes_and_goes,
)
from crashmatrix.workflows.triage.ground import Ground, ground_for
from crashmatrix.workflows.triage.inquiry import Inquiry
from crashmatrix.workflows.triage.request import TriageRequest
from crashmatrix.workflows.triage.save import save
from crashmatrix.workflows.triage.subject import Subject
from crashmatrix.workflows.triage.to_commit import Checkout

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
    """A report runs in containers, or else confined. The user's own code runs as it is."""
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
        checkout = Checkout(services, request.git) if request.git else None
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
    ground = ground_of(lab, request, subject, isolation)
    allowed = request.seen if isolation is Isolation.NONE else None
    inquiries: list[Inquiry] = []
    try:
        for case in cases:
            seconds = (end - time.monotonic()) / (len(cases) - len(inquiries))
            inquiries.append(Inquiry(lab, ground, subject, case, seconds, allowed))
            inquiries[-1].find_ranges()
            inquiries[-1].look_closer(checkout)
    except Stopped as stop:
        if not inquiries:
            raise
        found = [each.findings(is_partial=each is inquiries[-1]) for each in inquiries]
        raise StoppedEarly(stop.number, _answer(request, subject, ground, found)) from None
    found = [each.findings() for each in inquiries]
    answer = _answer(request, subject, ground, found)
    if request.save and answer.status is not Status.NO_ANSWER:
        save(request.save, found, f"# {request.save.absolute().name}\n\n{answer.markdown}")
    return answer


def ground_of(lab: Lab, request: TriageRequest, subject: Subject, isolation: Isolation) -> Ground:
    environments = request.environments()
    if isolation is Isolation.CONTAINER:
        environments = [replace(environment, container=True) for environment in environments]
    options = replace(
        request.options, wheels_only=subject.is_report, confined=isolation is Isolation.CONFINED
    )
    return ground_for(lab.resolver, environments, subject, options)


def note_on_confinement(found: list[Investigation]) -> str:
    have_crashed = all(investigation.status is Status.REPRODUCED for investigation in found)
    return IF_IT_WAS_REFUSED if have_crashed else IF_IT_NEEDS_MORE


def _answer(
    request: TriageRequest, subject: Subject, ground: Ground, found: list[Investigation]
) -> Triage:
    cells = [sample.result for each in found for sample in each.samples.values()]
    if subject.is_report and not request.save:
        # `crashmatrix run` cannot read a report.
        cells = [replace(each, rerun=request.command(), rerun_arguments=None) for each in cells]
    bisections = [one for each in found for one in (*each.bisections, *each.commits)]
    markdown = comment(found, request.command())
    if ground.options.confined:
        markdown = f"{markdown.rstrip()}\n\n{note_on_confinement(found)}\n"
    return Triage(
        **asdict(replace(new_header(), notes=notes_of(ground.releases))),
        status=min((each.status for each in found), key=list(Status).index),
        claim=subject.claim,
        cells=tuple(cells),
        boundaries=tuple(boundary for each in bisections for boundary in each.boundaries),
        findings=tuple(map(_finding, found)),
        markdown=markdown,
    )


def _finding(found: Investigation) -> Finding:
    at_fault = [*found.of_packages, *found.of_python]
    return Finding(
        case=found.cell.case.name,
        status=found.status,
        reproduced=None if found.obstacle else found.status is Status.REPRODUCED,
        obstacle=found.obstacle,
        cell=found.crash.cell.id if found.crash else None,
        signature=found.crash.result.signature if found.crash else None,
        cause_cell=found.explained.id if found.explained else None,
        axes=tuple(dict.fromkeys(each.axis for each in at_fault)),
        spans=tuple(span for each in at_fault for span in each.spans),
        comes_and_goes=any(map(comes_and_goes, at_fault)),
        layout=found.layout,
        variations=found.variations,
        mends=found.mends,
    )
