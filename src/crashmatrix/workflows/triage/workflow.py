"""From a request to a comment, and to a saved repro if one is wanted."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from crashmatrix.config.keywords import Keywords
from crashmatrix.config.matrix import requests_of
from crashmatrix.config.request import Request
from crashmatrix.engine.lab import Lab, open_lab
from crashmatrix.engine.plan import notes_of
from crashmatrix.model.cells import Cell, Choice, version_axes
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import Unavailable, UsageError
from crashmatrix.model.progress import Progress
from crashmatrix.model.repro import Case, Repro
from crashmatrix.model.text import suggestion
from crashmatrix.model.versions import is_path
from crashmatrix.reports.runs import new_header
from crashmatrix.runtimes.container.daemon import connect
from crashmatrix.runtimes.local import open_services
from crashmatrix.store.services import Services
from crashmatrix.workflows.bisect.releases import releases_of
from crashmatrix.workflows.triage.comment import comment
from crashmatrix.workflows.triage.findings import Finding, Investigation, Triage
from crashmatrix.workflows.triage.investigate import investigate
from crashmatrix.workflows.triage.save import check_destination, save
from crashmatrix.workflows.triage.subject import STANDARD_INPUT, Subject, load_subject

DEFAULT_BUDGET = 900
UNCONFINED = "no container engine answers, so the report's code would run here with your rights"


class TriageRequest(Request, frozen=True, kw_only=True):
    blocks: tuple[int, ...] = ()
    save: Path | None = None
    budget: float = DEFAULT_BUDGET
    # Consent to run a report where there is no container engine.
    yes: bool = False

    @classmethod
    def _own(cls, keywords: Keywords) -> dict[str, Any]:
        return {
            "blocks": keywords.numbers("block", 1, 10**6),
            "save": keywords.path("save"),
            "budget": keywords.number("budget", 1.0, 1e6) or DEFAULT_BUDGET,
            "yes": keywords.switch("yes"),
        }

    def command(self) -> str:
        """With the options that decide its answer."""
        line = self.command_line()
        if self.one_path() == STANDARD_INPUT:
            line = replace(line, paths=("-",))
        return line.text("triage", *(("--block", number) for number in self.blocks))

    def subject(self) -> Subject:
        """Read what is to be triaged, and refuse a wrong request before any work."""
        if self.save:
            check_destination(self.save)
        self.environments()
        subject = load_subject(self.one_path(), self.blocks, self.save)
        self.cases(subject.repro)
        return subject

    def environments(self) -> list[EnvRequest]:
        entry = self.selection.entry
        if entry.image or any(map(is_path, entry.python)):
            raise UsageError("triage compares releases; for one interpreter or image, use `run`")
        requests = requests_of(entry, Path())
        if len({replace(each, python=None) for each in requests}) > 1:
            raise UsageError(
                "triage starts from one --build, --libc and --arch, and varies them itself"
            )
        return requests

    def cases(self, repro: Repro) -> list[Case]:
        known = {case.name: case for case in repro.cases}
        for name in self.selection.cases:
            if name not in known:
                raise UsageError(f"--case: there is no case {name!r}; {suggestion(name, known)}")
        chosen = [known[name] for name in dict.fromkeys(self.selection.cases)]
        return chosen or [case for case in repro.cases if not case.control] or list(repro.cases)


def engine_for_reports(request: TriageRequest) -> str | None:
    """The container engine in which a stranger's code would run, if one answers."""
    with open_services(request.settings()) as services:
        return _engine(services)


def _engine(services: Services) -> str | None:
    with suppress(Unavailable):
        return connect(services).description
    return None


def triage_subject(request: TriageRequest, subject: Subject, progress: Progress) -> Triage:
    """A report runs in containers; where there is no engine, only with the request's consent."""
    with open_services(request.settings(), progress) as services:
        confined = subject.is_report and _engine(services) is not None
        if subject.is_report and not (confined or request.yes):
            raise UsageError(
                f"{UNCONFINED}. Read its code and pass --yes, "
                "or see `crashmatrix doctor` for how to get an engine"
            )
        return triage_in(open_lab(services, jobs=request.jobs), request, subject, confined=confined)


def triage_in(lab: Lab, request: TriageRequest, subject: Subject, *, confined: bool) -> Triage:
    end, repro = time.monotonic() + request.budget, subject.repro
    environments = [replace(e, container=e.container or confined) for e in request.environments()]
    releases = releases_of(lab.resolver, environments)
    options = replace(request.options, wheels_only=subject.is_report)
    axes = version_axes(repro, options)
    left_out = notes_of(releases) + tuple(
        f"{name} other than {version}: choose another with --with"
        for (name, version), *others in axes
        if others
    )
    found: list[Investigation] = []
    for case in (cases := request.cases(repro)):
        versions = tuple(axis[0] for axis in axes)
        cell = Cell(repro=repro, case=case, choice=releases[-1], versions=versions, options=options)
        each = investigate(
            lab, cell, releases, (end - time.monotonic()) / (len(cases) - len(found))
        )
        found.append(replace(each, left_out=(*each.left_out, *left_out)))
    markdown = comment(found, request.command())
    if request.save and not any(each.obstacle for each in found):
        save(request.save, found, f"# {request.save.absolute().name}\n\n{markdown}")
    cells = [sample.result for each in found for sample in each.samples.values()]
    if subject.is_report and not request.save:
        # `crashmatrix run` cannot read a report.
        cells = [replace(each, rerun=request.command(), rerun_arguments=None) for each in cells]
    return Triage(
        **asdict(replace(new_header(), notes=notes_of(releases))),
        cells=tuple(cells),
        boundaries=tuple(b for each in found for one in each.bisections for b in one.boundaries),
        findings=tuple(map(_finding, found)),
        markdown=markdown,
    )


def save_extracted(request: TriageRequest, subject: Subject, folder: Path) -> None:
    """The report's files as a repro, with nothing measured."""
    repro, nowhere = subject.repro, Choice(request=EnvRequest())
    cell = Cell(repro=repro, case=repro.cases[0], choice=nowhere, options=request.options)
    save(folder, [Investigation(cell=cell)], f"# {repro.name}\n")


def _finding(found: Investigation) -> Finding:
    return Finding(
        case=found.cell.case.name,
        reproduced=None if found.obstacle else found.crash is not None,
        obstacle=found.obstacle,
        cell=found.crash.cell.id if found.crash else None,
        signature=found.crash.result.signature if found.crash else None,
        spans=tuple(span for each in found.bisections for span in each.spans),
        layout=found.layout,
        variations=found.variations,
    )
