"""Reducing a project's test: its file becomes the repro's own, and lies over the project's."""

from pathlib import Path

from msgspec.structs import replace

from crashmatrix.config.files import read_files
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import UsageError
from crashmatrix.model.privacy import shareable
from crashmatrix.model.repro import PYTEST
from crashmatrix.model.results import CellResult
from crashmatrix.model.suites import arguments_for


def with_its_file(cell: Cell, result: CellResult, named: str | None) -> tuple[Cell, str]:
    """The cell that runs its gravest failure alone if that is enough, and the file to reduce."""
    assert result.tests
    failure = result.tests.failures[0]
    given = (word for word in reversed(cell.case.run) if ".py" in word)
    name = (
        named or (next(given, "") if failure.id.startswith("(") else failure.id).partition("::")[0]
    )
    files = read_files(cell.repro.path, [cell.repro.path / name]).contents
    if name not in files:
        raise UsageError(f"{cell.repro.name}: it is not clear which file to reduce; give --file")
    arguments = arguments_for(result, failure)
    # A result has its arguments cleaned for sharing, and pytest needs them as they were typed.
    typed = {shareable(word, cell.secrets): word for word in cell.case.run}
    words = (typed.get(word, word) for word in (arguments and arguments.pytest_args) or ())
    case = replace(cell.case, run=(*PYTEST, *words))
    return replace(cell, case=case, repro=replace(cell.repro, files=files, cases=(case,))), name


def beside(cell: Cell, name: str) -> Path:
    """A name that pytest can import, and whose folder has the same fixtures."""
    path = cell.repro.path / name
    return path.with_stem(f"{path.stem}_reduced")


def as_saved(cell: Cell, name: str, output: Path) -> Cell | None:
    """None if the project's pytest would not find it there."""
    if not output.is_relative_to(cell.repro.path):
        return None
    saved = str(output.relative_to(cell.repro.path))
    run = tuple(
        saved + word.removeprefix(name) if word.partition("::")[0] == name else word
        for word in cell.case.run
    )
    if run == cell.case.run:
        return None
    case, files = replace(cell.case, run=run), {saved: output.read_bytes()}
    return replace(cell, case=case, repro=replace(cell.repro, files=files, cases=(case,)))
