"""From a project to its findings, with their repros and a record of the run."""

from contextlib import closing
from pathlib import Path

import msgspec
from msgspec.structs import asdict, replace

from crashmatrix.config.selection import DEFAULT_REPROS
from crashmatrix.engine.sampler import quiet_sampler
from crashmatrix.investigate.stress.confirm import ConfirmedFinding
from crashmatrix.investigate.stress.explorers import EXPLORERS, STRESS_MODES
from crashmatrix.investigate.stress.records import Coverage, StressFinding
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import Stopped
from crashmatrix.model.privacy import shareable_path
from crashmatrix.model.progress import Progress
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Outcome, StressMode
from crashmatrix.reports.findings import stress as wording
from crashmatrix.reports.markup import as_text, document
from crashmatrix.reports.recording import RunWriter
from crashmatrix.reports.runs import Answer, new_header
from crashmatrix.runtimes.local import open_services
from crashmatrix.workflows.stress.answer import Stress
from crashmatrix.workflows.stress.repros import repro_with, repros_under, save
from crashmatrix.workflows.stress.request import StressRequest
from crashmatrix.workflows.stress.targets import Targets
from crashmatrix.workflows.stress.turns import Exploration, ExplorerTurns


class Stressed(msgspec.Struct, frozen=True):
    answer: Stress
    exit_status: int
    # Where it is recorded, if it is.
    file: Path | None = None


def stress_project(request: StressRequest, progress: Progress) -> Stressed:
    """Ctrl-C ends the search, and what is known by then is returned."""
    header, stop = new_header(), None
    modes = [mode for mode in STRESS_MODES if not request.modes or mode in request.modes]
    with open_services(request.settings(), progress) as services:
        sampler = quiet_sampler(services)
        targets = Targets(services, sampler, request)
        by_mode = targets.for_modes(modes)
        turns = ExplorerTurns(
            sampler,
            request,
            progress,
            lambda finding: progress.finding(as_text(wording.sentence(finding))),
        )
        for mode in modes:
            explorers = [explorer for explorer in EXPLORERS if explorer.mode is mode]
            turns.explorations += [Exploration(explorer, by_mode[mode]) for explorer in explorers]
        try:
            turns.run()
        except Stopped as stopped:
            stop = stopped
    findings = _known_or_saved(request, targets.suite, turns.confirmed)
    was_stopped = stop is not None
    coverage = tuple(entry.coverage(was_stopped=was_stopped) for entry in turns.explorations)
    project = targets.suite.repro.name
    blocks = wording.report_blocks(project, findings, coverage, was_stopped=was_stopped)
    answer = Stress(
        **asdict(header),
        project=project,
        headline=as_text(blocks[0]),
        answered=is_answered(coverage, request.modes) and not stop,
        findings=tuple(findings),
        coverage=coverage,
        seed=request.seed,
        cells=_cells(turns, findings),
        text=wording.as_plain_text(blocks),
        markdown=document(blocks),
    )
    status = 1 if any(not finding.known for finding in findings) else 0 if answer.answered else 3
    return Stressed(answer, 128 + stop.number if stop else status, _record(request, answer))


def is_answered(coverage: tuple[Coverage, ...], asked: tuple[StressMode, ...]) -> bool:
    """Tell whether the modes that were asked for have run, or else any, with no crash in doubt."""
    ran = {entry.mode for entry in coverage if not entry.hindrance}
    return bool(ran) and ran >= set(asked) and not any(entry.unconfirmed for entry in coverage)


def _known_or_saved(
    request: StressRequest, suite: Cell, confirmed: list[ConfirmedFinding]
) -> list[StressFinding]:
    folders = [DEFAULT_REPROS, *filter(None, [request.save])]
    if suite.case.suite and not suite.case.suite.published:
        folders.append(suite.repro.path / DEFAULT_REPROS)
    repros, findings = repros_under(folders), []
    for entry in confirmed:
        finding = entry.finding
        command = request.command(finding.mode, finding.python, finding.test)
        finding = replace(finding, command=command)
        if repro := repro_with(entry, repros):
            repros.remove(repro)  # a second fault in the same function is still news
            finding = replace(finding, known=shareable_path(repro.path))
        elif request.save and finding.script:
            finding = replace(finding, saved=shareable_path(save(request.save, finding, suite)))
        findings.append(finding)
    return findings


def _cells(turns: ExplorerTurns, findings: list[StressFinding]) -> tuple[CellResult, ...]:
    cells = {}
    for number, (entry, finding) in enumerate(zip(turns.confirmed, findings, strict=True), 1):
        run, case = entry.result, f"{number}-{finding.names[0]}"
        identifier = f"{run.repro}/{case}@{run.id.partition('@')[2]}"
        cells[identifier] = replace(
            run, id=identifier, case=case, rerun=finding.command, rerun_arguments=None
        )
    for exploration in turns.explorations:
        result = exploration.obstacle and exploration.obstacle.result
        if result and result.outcome is not Outcome.PASS:
            cells[result.id] = replace(result, rerun="", rerun_arguments=None)
    return tuple(cells.values())


def _record(request: StressRequest, answer: Stress) -> Path | None:
    if request.results is None:
        return None
    with closing(
        RunWriter(request.results, replace(new_header(), started=answer.started))
    ) as writer:
        for cell in answer.cells:
            writer.add(cell)
        writer.finish(Answer("stress", answer.markdown))
    return writer.path
