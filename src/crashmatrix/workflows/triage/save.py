"""Writing a triaged repro as a folder that is ready for `repros/`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import tomli_w
from msgspec.structs import replace
from packaging.version import Version

from crashmatrix.config.repro_file import DEFAULT_CASE, CaseTable, ReproTable
from crashmatrix.config.repros import REPRO_FILE
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import UsageError
from crashmatrix.model.privacy import shareable_file, shareable_requirement, with_credentials_marked
from crashmatrix.model.repro import DEFAULT_TIMEOUT, Case, Expectation, Repro
from crashmatrix.model.requirements import is_local, name_of
from crashmatrix.model.secret_names import is_secret
from crashmatrix.model.secrets import HIDDEN, NO_SECRETS, Secrets
from crashmatrix.model.vocabulary import Check, Outcome
from crashmatrix.workflows.triage import variants
from crashmatrix.workflows.triage.expectations import expectations_of
from crashmatrix.workflows.triage.experiments import MAX_RUNS, runs_to_clear
from crashmatrix.workflows.triage.findings import Investigation

_ONE_OR_MANY = ("outcome", "python", "build", "libc", "arch", "check")


def check_destination(folder: Path) -> None:
    """Before the work as well as after it, so that no triage ends with nowhere to go."""
    if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        raise UsageError(f"--save: {folder} exists, and nothing is overwritten; name a new folder")
    parent = next(each for each in (folder.absolute(), *folder.absolute().parents) if each.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise UsageError(f"--save: cannot make a folder in {parent}")


def save(folder: Path, findings: Sequence[Investigation], readme: str) -> None:
    repro = findings[0].cell.repro
    secrets = NO_SECRETS
    for found in findings:
        secrets |= found.cell.secrets
    files = {"README.md": readme.encode(), **repro.files}
    write_repro(folder, _table(findings, folder), files, secrets, repro.executables)


def write_repro(
    folder: Path,
    table: ReproTable,
    files: dict[str, bytes],
    secrets: Secrets,
    executables: Sequence[str] = (),
) -> None:
    """Write `repro.toml` and the files into a new folder, without the secrets."""
    check_destination(folder)
    keys = msgspec.to_builtins(table)
    for case in keys.get("cases", {}).values():
        case.update({"expect": list(map(_terse, case["expect"]))} if "expect" in case else {})
        case.update({"check": case["check"][0]} if "check" in case else {})
    for name, content in (files | {REPRO_FILE: tomli_w.dumps(keys).encode()}).items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(shareable_file(name, content, secrets, logins=True))
        if name in executables:
            path.chmod(0o755)


def _table(findings: Sequence[Investigation], folder: Path) -> ReproTable:
    first = findings[0].cell
    repro = first.repro
    pypi, conda = first.packages()
    cases = {
        DEFAULT_CASE if each.claim else each.cell.case.name: _measured_case(each)
        for each in findings
    }
    versions, pins = _package_versions(findings[0])
    pypi = (*(each for each in pypi if name_of(each) not in pins), *filter(None, pins.values()))
    controls = {each.name: _case(replace(first, case=each)) for each in repro.cases if each.control}
    for each in findings:
        if variants.is_gil_kept_off(each.cell):
            # An interpreter with the GIL does not start so; this makes its cells `unsupported`.
            gated = Expectation(outcome=(Outcome.FAIL,), python=(">=3.13",), free_threaded=False)
            starts = Case(name="starts", run=("-c", ""), control=True, expect=(gated,))
            controls[starts.name] = _case(replace(each.cell, case=starts))
    return ReproTable(
        title=repro.title,
        links=repro.links,
        dependencies=tuple(_from(folder, each) for each in pypi),
        conda=conda,
        versions=versions,
        native=tuple(_natives(repro).values()),
        cases=controls | cases,
    )


def _package_versions(findings: Investigation) -> tuple[dict[str, tuple[str, ...]], dict[str, str]]:
    """For a package at fault, a release on each side of its fix. The others may be no newer than
    they ran there; an empty requirement drops one."""
    runs = [findings.crash.result] if findings.crash else []
    versions: dict[str, tuple[str, ...]] = {}
    for each in findings.of_packages[:1]:
        after = [each.probes[boundary.after].result for boundary in each.fixes][:1]
        runs += after
        versions[each.axis] = tuple(run.packages[each.axis] for run in runs)
    pins = dict.fromkeys(versions, "")
    if not (findings.cell.options.as_of or findings.cell.ceilings):
        return versions, pins
    for name in (name for run in runs[:1] for name in run.packages if name not in pins):
        seen = [run.packages[name] for run in runs if name in run.packages]
        pins[name] = (
            f"{name}<={max(seen, key=Version)}" if len(set(seen)) > 1 else f"{name}=={seen[0]}"
        )
    return versions, pins


def _from(folder: Path, requirement: str) -> str:
    return (
        f"./{os.path.relpath(requirement, folder)}"
        if is_local(requirement)
        else shareable_requirement(requirement)
    )


def _natives(repro: Repro) -> dict[str, Any]:
    return {native.name: native for case in repro.cases for native in case.native}


def _measured_case(findings: Investigation) -> CaseTable:
    case, crash = _case(findings.cell), findings.followed
    repeat = (
        min(runs_to_clear(crash), MAX_RUNS) if crash and crash.standing.rate.passes else case.repeat
    )
    python = case.requires_python or findings.pythons_with_wheels
    return replace(case, expect=expectations_of(findings), repeat=repeat, requires_python=python)


def _case(cell: Cell) -> CaseTable:
    case: Case = cell.case
    options = cell.options
    timeout, repeat = cell.timeout, cell.repeat
    built = tuple(each.name for each in case.native)
    return CaseTable(
        program=case.program,
        run=(*options.python_args, *case.run),
        control=case.control,
        expect=case.expect,
        env=_saved_variables(cell),
        timeout=None if timeout == DEFAULT_TIMEOUT else timeout,
        repeat=None if repeat == 1 else repeat,
        requires_python=case.requires_python,
        native=None if len(built) == len(_natives(cell.repro)) else built,
        child_crashes=None if case.child_crashes else False,
        trace=None if case.trace else False,
        endless=case.endless or None,
        check=() if cell.check is Check.NONE else (cell.check,),
    )


def _saved_variables(cell: Cell) -> dict[str, str]:
    """Return the cell's variables. One that is hidden makes `run` ask for `--env NAME`."""
    variables = {}
    for name, value in cell.env.items():
        is_private = is_secret(name, value) or (name, value) in cell.options.passed_env
        variables[name] = (
            HIDDEN if is_private else with_credentials_marked(cell.secrets.hide(value))
        )
    return variables


def _terse(entry: dict[str, Any]) -> dict[str, Any]:
    """As people write it: what selects the cell first, and no list around a single value."""
    single = {key: entry[key][0] for key in _ONE_OR_MANY if len(entry.get(key, ())) == 1}
    later = ("outcome", "message", "frame", "flaky")
    return dict(sorted((entry | single).items(), key=lambda pair: pair[0] in later))
