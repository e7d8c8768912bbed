"""`bisect` on a report: a triage up to its ranges, or its first runs and then what is asked."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from msgspec.structs import replace

from crashmatrix.config.keywords import Keywords
from crashmatrix.config.request import Request
from crashmatrix.investigate.bisect.search import Rules
from crashmatrix.model.cells import Cell
from crashmatrix.model.command_line import CommandLine
from crashmatrix.model.errors import Error
from crashmatrix.model.privacy import expanded
from crashmatrix.model.progress import Progress
from crashmatrix.model.repro import Repro
from crashmatrix.model.text import one_line
from crashmatrix.runtimes.local import open_services
from crashmatrix.workflows.bisect.workflow import (
    Bisected,
    BisectRequest,
    answer_for,
    answer_of,
    bisect_repro,
    lab_for,
    recorded,
    what_to_vary,
)
from crashmatrix.workflows.isolation import Isolation
from crashmatrix.workflows.triage.environments import release_of
from crashmatrix.workflows.triage.findings import Status
from crashmatrix.workflows.triage.headline import headline
from crashmatrix.workflows.triage.inquiry import Inquiry
from crashmatrix.workflows.triage.request import TriageRequest
from crashmatrix.workflows.triage.subject import Subject, is_own, spelled
from crashmatrix.workflows.triage.workflow import agreed_isolation, ground_of, note_on_confinement

# A bisection has no budget.
_SECONDS = 1e6


class AnyBisectRequest(BisectRequest, frozen=True, kw_only=True):
    """Its path may be a report."""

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
    """`consent` may ask the user, so progress is shown only after it."""
    if request.selection.suite or is_own(expanded(request.one_path())):
        with progress() as shown:
            return bisect_repro(request, shown)
    shared = {name: getattr(request, name) for name in Request.__struct_fields__}
    reading = TriageRequest(**shared, unconfined=request.unconfined, yes=request.yes)
    reading = consent(reading, subject := reading.subject())
    with progress() as shown, open_services(request.settings(), shown) as services:
        isolation, lab = agreed_isolation(services, reading, subject), lab_for(services, request)
        ground = ground_of(lab, reading, subject, isolation)
        if request.is_min_rate_given or replace(request.rules, sweep=True) != Rules():
            ground = replace(ground, rules=request.rules)
        allowed = reading.seen if isolation is Isolation.NONE else None
        inquiry = Inquiry(lab, ground, subject, subject.repro.cases[0], _SECONDS, allowed)
        if not (request.package or request.git):
            return recorded(request, lab, lambda: _ranges(request, inquiry))
        assert inquiry.reproduction
        start = inquiry.reproduction.first_runs()
        if start.problem:
            raise Error(f"no answer: {start.problem}")
        narrowed, repro = _from_the_start(request, start.cell)
        variation = what_to_vary(services, lab, narrowed, repro)
        return recorded(request, lab, lambda: answer_for(lab, repro, variation))


def _from_the_start(request: AnyBisectRequest, cell: Cell) -> tuple[AnyBisectRequest, Repro]:
    """With the reporter's packages and Python, but for what is to be varied."""
    entry = request.selection.entry
    is_cpython = request.git and (request.git / "Include/patchlevel.h").exists()
    python = entry.python or (() if is_cpython else (str(release_of(cell.choice)),))
    entry = replace(entry, python=python, container=cell.choice.request.container)
    options = replace(cell.options, requirements=request.options.requirements)
    narrowed = replace(
        request, selection=replace(request.selection, entry=entry, cases=()), options=options
    )
    return narrowed, replace(cell.repro, dependencies=cell.options.requirements)


def _ranges(request: AnyBisectRequest, inquiry: Inquiry) -> Bisected:
    inquiry.find_ranges()
    known = inquiry.findings()
    found = () if known.obstacle else (*known.of_packages, *known.of_python)
    said = (headline(known), *(f"mended: {each}" for each in known.mends))
    if known.cell.options.confined:
        said += (note_on_confinement([known]),)
    bisected = answer_of(
        request, known.cell.repro.name, found, tuple(one_line(e).replace("**", "") for e in said)
    )
    # `crashmatrix run` cannot read a report.
    probes = (
        replace(e.result, rerun=request.command(), rerun_arguments=None)
        for e in known.samples.values()
    )
    answered = bisected.answer.answered or known.status is Status.NOT_REPRODUCED
    return replace(
        bisected, answer=replace(bisected.answer, probes=tuple(probes), answered=answered)
    )
