"""Saving a triaged repro, with the expectations that were measured."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from packaging.version import Version

from crashmatrix.config.repro_file import DEFAULT_CASE, CaseTable, ReproTable
from crashmatrix.config.saving import write_repro
from crashmatrix.investigate.conditions import GIL_KEPT_OFF
from crashmatrix.investigate.experiments import MAX_RUNS, runs_to_clear
from crashmatrix.investigate.findings import Failure, Findings
from crashmatrix.model.cells import Cell
from crashmatrix.model.privacy import shareable_requirement, with_credentials_marked
from crashmatrix.model.repro import DEFAULT_TIMEOUT, Case, Expectation, Repro
from crashmatrix.model.requirements import is_local, name_of
from crashmatrix.model.secret_names import is_secret
from crashmatrix.model.secrets import HIDDEN, NO_SECRETS
from crashmatrix.model.vocabulary import Check, Outcome
from crashmatrix.workflows.triage.expectations import expectations_of


def save(folder: Path, findings: Sequence[Findings], readme: str) -> None:
    repro = findings[0].cell.repro
    secrets = NO_SECRETS
    for found in findings:
        secrets |= found.cell.secrets
    files = {"README.md": readme.encode(), **repro.files}
    write_repro(folder, _table(findings, folder), files, secrets, repro.executables)


def saved_requirements(requirements: Sequence[str], folder: Path) -> tuple[str, ...]:
    """Make paths relative to the folder, and take logins out of addresses."""
    return tuple(
        f"./{os.path.relpath(line, folder)}" if is_local(line) else shareable_requirement(line)
        for line in requirements
    )


def saved_variables(cell: Cell) -> dict[str, str]:
    """Return the cell's variables. One that is hidden makes `run` ask for `--env NAME`."""
    variables = {}
    for name, value in cell.env.items():
        is_private = is_secret(name, value) or (name, value) in cell.options.passed_env
        variables[name] = (
            HIDDEN if is_private else with_credentials_marked(cell.secrets.hide(value))
        )
    return variables


def _table(findings: Sequence[Findings], folder: Path) -> ReproTable:
    first = findings[0].cell
    repro, (pypi, conda) = first.repro, first.packages()
    versions, pins = _package_versions(findings[0])
    requirements = [line for line in pypi if name_of(line) not in (*versions, *pins)]
    cases = {case.name: _case(replace(first, case=case)) for case in repro.cases if case.control}
    for found in findings:
        if GIL_KEPT_OFF.holds(found.cell) and not GIL_KEPT_OFF.holds(found.start.cell):
            # An interpreter with the GIL does not start so; this makes its cells `unsupported`.
            gated = Expectation(outcome=(Outcome.FAIL,), python=(">=3.13",), free_threaded=False)
            starts = Case(name="starts", run=("-c", ""), control=True, expect=(gated,))
            cases[starts.name] = _case(replace(found.cell, case=starts))
    for found in findings:
        cases[DEFAULT_CASE if found.claim else found.cell.case.name] = _measured_case(found)
    return ReproTable(
        title=repro.title,
        links=repro.links,
        dependencies=saved_requirements([*requirements, *pins.values()], folder),
        conda=conda,
        project=first.case.origin,
        from_source=first.options.must_build,
        build_with=first.options.build_requirements if first.options.builds_sdists else (),
        versions=versions,
        native=tuple(_natives(repro).values()),
        cases=cases,
    )


def _package_versions(findings: Findings) -> tuple[dict[str, tuple[str, ...]], dict[str, str]]:
    """Return a release on each side of the fix, and pins that keep the others as they ran."""
    if not (failure := findings.last(Failure)):
        return {}, {}
    runs, versions, pins = [failure.sample.result], {}, {}
    for found in findings.ranges.of_packages[:1]:
        runs += [found.probes[fix.after].result for fix in found.fixes][:1]
        versions[found.axis] = tuple(run.packages[found.axis] for run in runs)
    is_dated = findings.cell.options.as_of or findings.cell.ceilings
    for name in runs[0].packages if is_dated and not findings.cell.repro.conda else ():
        seen = {run.packages[name] for run in runs if name in run.packages}
        if name not in versions:
            pins[name] = f"{name}{'<=' if len(seen) > 1 else '=='}{max(seen, key=Version)}"
    return versions, pins


def _natives(repro: Repro) -> dict[str, Any]:
    return {native.name: native for case in repro.cases for native in case.native}


def _measured_case(findings: Findings) -> CaseTable:
    case, failing = _case(findings.cell), findings.followed
    if failing and failing.standing.rate.passes:
        case = replace(case, repeat=min(runs_to_clear(failing), MAX_RUNS))
    python = case.requires_python or findings.ranges.requires_python
    return replace(case, expect=expectations_of(findings), requires_python=python)


def _case(cell: Cell) -> CaseTable:
    case, built = cell.case, tuple(native.name for native in cell.case.native)
    return CaseTable(
        program=case.program,
        console_script=case.console_script,
        run=(*cell.options.python_args, *case.run),
        control=case.control,
        expect=case.expect,
        env=saved_variables(cell),
        timeout=None if cell.timeout == DEFAULT_TIMEOUT else cell.timeout,
        repeat=None if cell.repeat == 1 else cell.repeat,
        requires_python=case.requires_python,
        native=None if len(built) == len(_natives(cell.repro)) else built,
        child_crashes=None if case.child_crashes else False,
        trace=None if case.trace else False,
        endless=case.endless or None,
        prints=case.prints,
        fails_on=case.fails_on,
        display=case.display or None,
        check=() if cell.check is Check.NONE else (cell.check,),
    )
