"""Findings as repros: telling which have one already, and saving the others."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from crashmatrix.config.repro_file import CaseTable, ReproTable
from crashmatrix.config.repros import load_repro, repros_in
from crashmatrix.config.saving import write_repro
from crashmatrix.engine.chance import Rate
from crashmatrix.engine.classify.frames import function_name
from crashmatrix.engine.evidence import shows
from crashmatrix.investigate.minimize import runs_to_find
from crashmatrix.investigate.stress.confirm import ConfirmedFinding
from crashmatrix.investigate.stress.explorers import SCRIPT
from crashmatrix.investigate.stress.records import StressFinding, StressStep
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import UsageError
from crashmatrix.model.repro import Case, Expectation, Repro
from crashmatrix.model.requirements import LocalProject, at_version
from crashmatrix.model.vocabulary import Outcome, StressMode
from crashmatrix.reports.findings.stress import finding_blocks, sentence
from crashmatrix.reports.markup import as_text, document

# A saved repro's script applies the stress. This variable only records which mode that is.
_MODE_VARIABLE = "CRASHMATRIX_STRESS"
_CONTROL = "control.py"


def repros_under(folders: Iterable[Path]) -> list[Repro]:
    """Return the repros that can be read. `run` says what is wrong with the others."""
    repros = []
    for folder in dict.fromkeys(folder.resolve() for folder in folders if folder.is_dir()):
        for path in repros_in(folder):
            with suppress(UsageError):
                repros.append(load_repro(path))
    return repros


def repro_with(confirmed: ConfirmedFinding, repros: Sequence[Repro]) -> Repro | None:
    """Return a repro that still expects this fault, whether `--save` or a person wrote it."""
    for repro in repros:
        if any(_expects(case, confirmed) for case in repro.cases):
            return repro
    return None


def _expects(case: Case, confirmed: ConfirmedFinding) -> bool:
    finding, run = confirmed.finding, confirmed.result
    failures = [entry for entry in case.expect if Outcome.PASS not in entry.outcome]
    if _MODE_VARIABLE in case.env:
        return case.name in finding.names and bool(failures)
    function = finding.location and function_name(finding.location)
    return any(function and entry.frame == function and shows(run, entry) for entry in failures)


def save(parent: Path, finding: StressFinding, suite: Cell) -> Path:
    """Write a finding that has a script into a new folder in `parent`, and return that."""
    assert finding.script and finding.control
    name = finding.names[0]
    folder, number = parent / name, 1
    while os.path.lexists(folder):
        number += 1
        folder = parent / f"{name}-{number}"
    case = CaseTable(
        run=(SCRIPT,),
        env={_MODE_VARIABLE: str(finding.mode)},
        repeat=runs_to_find(Rate(finding.failures, finding.runs - finding.failures)),
        expect=_expectations(finding),
    )
    oldest = ">=3.12" if finding.way is StressStep.SUBINTERPRETER else ">=3.9"
    table = ReproTable(
        title=as_text(sentence(finding)),
        requires_python=",".join(filter(None, (oldest, suite.case.requires_python))),
        dependencies=(_requirement(suite, folder),),
        timeout=15.0 if finding.outcome is Outcome.TIMEOUT else 60.0,
        cases={"control": CaseTable(run=(_CONTROL,), control=True), name: case},
    )
    readme = document([f"# {folder.name}", *finding_blocks(finding)])
    files = {SCRIPT: finding.script, _CONTROL: finding.control, "README.md": readme}
    contents = {path: text.encode() for path, text in files.items()}
    write_repro(folder, table, contents, suite.secrets)
    return folder


def _requirement(suite: Cell, folder: Path) -> str:
    assert suite.case.suite
    if suite.case.suite.published:
        return at_version(suite.case.suite.published, suite.case.suite.version)
    path = os.path.relpath(LocalProject.parse(suite.case.suite.project).path, folder.absolute())
    return path if path.startswith("..") else f"./{path}"


def _expectations(finding: StressFinding) -> tuple[Expectation, ...]:
    """Expect the failure on the series where it was seen. On others it may or may not come."""
    outcomes: tuple[Outcome, ...] = (finding.outcome,)
    is_race = finding.mode is StressMode.THREADS
    if is_race:
        outcomes = tuple(dict.fromkeys((finding.outcome, Outcome.SEGFAULT, Outcome.ABORT)))
    series = ".".join(finding.python.split(".")[:2])
    seen = Expectation(
        python=(f"=={series}.*",),
        free_threaded=finding.python.endswith("t"),
        outcome=outcomes,
        message="SystemError" if finding.outcome is Outcome.FAIL else None,
        flaky=finding.failures < finding.runs,
    )
    elsewhere = Expectation(
        free_threaded=is_race or None, outcome=(*outcomes, Outcome.PASS), message=seen.message
    )
    return seen, elsewhere
