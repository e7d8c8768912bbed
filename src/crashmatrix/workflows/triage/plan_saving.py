"""Saving what was read from a report as a plan, without its secrets."""

from collections import Counter
from pathlib import Path

from msgspec.structs import replace

from crashmatrix.config.repro_file import ReproTable
from crashmatrix.config.repros import CLAIMS_FILE
from crashmatrix.config.saving import write_repro
from crashmatrix.model.cells import Cell, CellOptions, Choice
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.privacy import with_credentials_marked
from crashmatrix.model.requirements import at_version, name_of
from crashmatrix.model.secret_names import secrets_inside
from crashmatrix.model.secrets import NO_SECRETS, Secrets
from crashmatrix.workflows.triage.description import first_guesses
from crashmatrix.workflows.triage.plan_folder import claims_text
from crashmatrix.workflows.triage.save import saved_requirements, saved_variables
from crashmatrix.workflows.triage.subject import Program, Subject


def save_plan(folder: Path, subject: Subject, options: CellOptions) -> None:
    """Write the likeliest program as a repro, each other one in a subfolder, and the claims."""
    programs: dict[str, Program] = {}
    ways = Counter[int]()
    for program in subject.programs:
        block = program.read.block
        ways[block] += 1
        # No folder of a report's own files has a dot in its name.
        programs[f"block-{block}.{ways[block]}" if programs else "."] = program
    cells = {name: _cell_of(program, subject, options) for name, program in programs.items()}
    secrets = NO_SECRETS
    for cell in cells.values():
        secrets |= cell.secrets
    for statement in subject.claim.statements:
        secrets |= Secrets.of_values(secrets_inside(statement.value))
    claims = claims_text(subject.claim, {name: program.read for name, program in programs.items()})
    for name, cell in cells.items():
        files = {"README.md": f"# {cell.repro.name}\n".encode(), **cell.repro.files}
        if name == ".":
            files[CLAIMS_FILE] = with_credentials_marked(secrets.hide(claims)).encode()
        table = _table_of(cell, programs[name].read.table, folder / name)
        write_repro(folder / name, table, files, cell.secrets)


def _cell_of(program: Program, subject: Subject, options: CellOptions) -> Cell:
    """Add the imported packages that the report names. Any other is left for the user to add."""
    repro = program.repro
    given = set(map(name_of, (*repro.dependencies, *repro.conda, *options.requirements)))
    modules = [name for name in program.read.modules if name not in program.read.conda_modules]
    guesses = first_guesses(modules, subject.packages, given)
    dependencies = list(repro.dependencies)
    for name in dict.fromkeys(guesses.values()):
        if name in subject.packages.named and name not in given:
            version = subject.claim.packages.get(name) or ""
            # Few development builds are published.
            dependencies.append(name if ".dev" in version else at_version(name, version))
    repro = replace(repro, dependencies=tuple(dependencies))
    return Cell(
        repro=repro, case=repro.cases[0], choice=Choice(request=EnvRequest()), options=options
    )


def _table_of(cell: Cell, table: ReproTable, folder: Path) -> ReproTable:
    """Apply the command's options."""
    pypi, conda = cell.packages()
    return replace(
        table,
        dependencies=saved_requirements(pypi, folder),
        conda=conda,
        env=saved_variables(cell),
        run=(*cell.options.python_args, *cell.case.run),
        timeout=cell.timeout,
        repeat=cell.repeat,
    )
