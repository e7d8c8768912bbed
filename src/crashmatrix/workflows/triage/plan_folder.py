"""A plan: what was read from a report, saved as a repro folder with a `claims.toml`."""

import os
import re
from collections.abc import Sequence
from datetime import date
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import tomli_w
from msgspec.structs import replace

from crashmatrix.config import tables
from crashmatrix.config.files import read_files
from crashmatrix.config.repro_file import ReproTable
from crashmatrix.config.repros import CLAIMS_FILE, REPRO_FILE, paths_of_repro
from crashmatrix.model.errors import UsageError
from crashmatrix.model.repro import Table
from crashmatrix.model.results import Frame
from crashmatrix.model.text import suggestion
from crashmatrix.reading.claim import Claim, claim_of
from crashmatrix.reading.languages import syntax_error_in
from crashmatrix.reading.mending import only_defines
from crashmatrix.reading.modules import foreign_modules
from crashmatrix.reading.programs import SCRIPT
from crashmatrix.reading.report import Extraction, Reading, is_endless, modules_and_installs
from crashmatrix.reading.restrictions import check_like_a_report
from crashmatrix.reading.statements import Statement, Topic
from crashmatrix.reading.symptoms import SYMPTOMS
from crashmatrix.reading.tools import CHECKERS, executes_its_input
from crashmatrix.reading.versions import PYTHON, is_python_version, is_version

FORMAT_VERSION = 1
_HEADER = """\
# What a bug report says, the likeliest first. Edit freely, then run `crashmatrix triage` on this
# folder. What repro.toml sets, such as a pinned version, goes before what is claimed here.
"""


class ProgramTable(Table, frozen=True, kw_only=True):
    block: int = 1
    mends: tuple[str, ...] = ()
    line: int = 0
    should_fail: bool = True
    # False where the report is about code that does not parse.
    should_parse: bool = True
    conda_modules: tuple[str, ...] = ()
    requirement_files: tuple[str, ...] = ()


class ClaimsTable(Table, frozen=True, kw_only=True):
    version: int
    day: str | None = None
    statements: tuple[Statement, ...] = ()
    frames: tuple[Frame, ...] = ()
    python_stack: tuple[Frame, ...] = ()
    # By folder, the likeliest first. The plan's own folder is ".".
    programs: dict[str, ProgramTable] = {}


def plan_at(path: Path) -> Path | None:
    """Return the plan's folder if `path` is a plan, or one of a plan's two TOML files."""
    folder = path.parent if path.name in (REPRO_FILE, CLAIMS_FILE) else path
    return folder if os.path.lexists(folder / CLAIMS_FILE) else None


def claims_text(claim: Claim, programs: dict[str, Extraction]) -> str:
    """Return the content of `claims.toml`, for the programs in the given folders."""
    table: dict[str, Any] = {"version": FORMAT_VERSION, "day": claim.day}
    table["statements"] = msgspec.to_builtins(claim.statements)
    for key, frames in (("frames", claim.frames), ("python-stack", claim.python_stack)):
        table[key] = list(map(_without_blanks, msgspec.to_builtins(frames)))
    table["programs"] = {}
    for folder, read in programs.items():
        table["programs"][folder] = msgspec.to_builtins(
            ProgramTable(
                block=read.block,
                line=read.line,
                mends=read.mends,
                should_fail=read.is_claimed,
                should_parse=bool(read.syntax_error)
                or not syntax_error_in(read.files.get(read.script or "", "")),
                conda_modules=read.conda_modules,
                requirement_files=read.requirement_files,
            )
        )
    return _HEADER + tomli_w.dumps(_without_blanks(table))


def _without_blanks(table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value}


def read_plan(folder: Path, blocks: Sequence[int] = ()) -> Reading:
    """Read a plan as its report would be read. With `blocks`, only those programs are taken."""
    with tables.located(folder / CLAIMS_FILE):
        claims = _checked_claims(_read_inside(folder / CLAIMS_FILE, folder))
    programs = []
    for name, entry in (claims.programs or {".": ProgramTable()}).items():
        if not blocks or entry.block in blocks:
            with tables.located(folder / name / REPRO_FILE):
                programs.append(_read_program(folder / name, folder, entry))
    if not programs:
        raise UsageError(f"--block: the plan has no block {blocks[0]}; --extract-only lists them")
    modules, installs = modules_and_installs(programs)
    # Of two pins the later wins, and that should be the likeliest program's.
    installs += programs[0].table.dependencies
    claim, packages = claim_of(claims.statements, modules, installs, programs[0].table.title)
    claim = replace(claim, day=claims.day, frames=claims.frames, python_stack=claims.python_stack)
    claim = replace(claim, expected_output=programs[0].table.prints or claim.expected_output)
    return Reading(programs=tuple(programs), claim=claim, packages=packages)


def _check_inside(path: Path, plan: Path) -> None:
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(plan)):
        raise UsageError(f"{path} links out of the plan; put a copy in place of the link")


def _read_inside(path: Path, plan: Path) -> dict[str, Any]:
    _check_inside(path, plan)
    if not path.is_file():
        raise UsageError(f"there is no such file; restore it, or mend [programs] in {CLAIMS_FILE}")
    return tables.read_toml(path)


def _checked_claims(content: dict[str, Any]) -> ClaimsTable:
    if isinstance(version := content.get("version"), int) and version > FORMAT_VERSION:
        raise UsageError(f"version: {version} is a newer format; upgrade crashmatrix")
    claims = tables.convert(content, ClaimsTable)
    try:
        day = claims.day and date.fromisoformat(claims.day).isoformat()
    except ValueError:
        raise UsageError(f'day: {claims.day!r} is no date; write it as "2024-05-31"') from None
    for folder in claims.programs:
        if not re.fullmatch(r"\.|\w[\w.-]{0,100}", folder):
            raise UsageError(f'programs: {folder!r} is not "." or the name of a subfolder')
    for index, statement in enumerate(claims.statements):
        with tables.located(f"statements[{index}]"):
            _check_statement(statement)
    return replace(claims, day=day)


def _check_statement(statement: Statement) -> None:
    name, value = statement.name, statement.value
    if statement.topic is Topic.SYMPTOM and name not in SYMPTOMS:
        raise UsageError(f"{name!r} is no symptom; {suggestion(name, SYMPTOMS)}")
    if statement.topic is not Topic.VERSION:
        return
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name):
        raise UsageError(f'{name!r} is no name of a package; write one such as "numpy" or "python"')
    is_valid = is_version(value.removesuffix("+")) and value == value.strip()
    if name.lower() == PYTHON:
        is_valid = value == "main" or is_python_version(value)
    if not is_valid:
        raise UsageError(f'{value!r} is no version of {name}; write one such as "3.12.1"')


def _read_program(folder: Path, plan: Path, entry: ProgramTable) -> Extraction:
    table = tables.convert(_read_inside(folder / REPRO_FILE, plan), ReproTable)
    check_like_a_report(table)
    paths = []
    for path in paths_of_repro(folder):
        _check_inside(path, plan)
        if path not in (folder / REPRO_FILE, folder / "README.md"):
            paths.append(path)
    contents = read_files(folder, paths).contents
    files = {name: data.decode(errors="surrogateescape") for name, data in contents.items()}
    run = table.run or (() if table.console_script or table.program else (SCRIPT,))
    return _extraction_of(replace(table, run=run, expect=()), files, entry)


def _extraction_of(table: ReproTable, files: dict[str, str], entry: ProgramTable) -> Extraction:
    """Work out from the files, which may have been edited, what a program imports and does."""
    run, tool = table.run or (), table.console_script
    script = next((name for name in (*run, SCRIPT) if name in files), None)
    is_python = not tool or run[:1] == ("python",)
    following = dict(pairwise(run)) if is_python else {}
    module, code = following.get("-m"), following.get("-c", files.get(script or "", ""))
    runs_code = module not in CHECKERS and executes_its_input(tool, run)
    executed = files | {"-c.py": following.get("-c", "")} if runs_code else {}
    executed["-m.py"] = f"import {module}" if module else ""
    modules = foreign_modules(executed, [native.name for native in table.native])
    return Extraction(
        block=entry.block,
        table=table,
        files=files,
        script=script,
        mends=entry.mends,
        modules=() if table.project else tuple(modules),
        requirement_files=entry.requirement_files,
        is_claimed=entry.should_fail,
        is_inert=not (tool or module) and only_defines(code),
        line=entry.line,
        is_endless=runs_code and is_endless(code, files),
        syntax_error=syntax_error_in(code) if runs_code and entry.should_parse else None,
        conda_modules=tuple(
            name for name in entry.conda_modules if table.conda and name in modules
        ),
    )
