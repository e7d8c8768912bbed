"""Reduce a project's test file, by making it a file of the repro that shadows the project's."""

from pathlib import Path

from msgspec.structs import replace

from crashmatrix.config.files import read_files
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import UsageError
from crashmatrix.model.suites import file_of


def with_its_file(cell: Cell, name: str) -> tuple[Cell, str]:
    """Return the cell with the file to reduce as its own, and the file's name."""
    files = read_files(cell.repro.path, [cell.repro.path / name]).contents
    if name not in files:
        raise UsageError(f"{cell.repro.name}: it is not clear which file to reduce; give --file")
    return replace(cell, repro=replace(cell.repro, files=files, cases=(cell.case,))), name


def beside(cell: Cell, name: str) -> Path:
    """Return a path for the reduced file that pytest can import, with the same fixtures."""
    path = cell.repro.path / name
    return path.with_stem(f"{path.stem}_reduced")


def as_saved(cell: Cell, name: str, output: Path) -> Cell | None:
    """Return the cell that runs the saved file, or None if pytest would not find it there."""
    if not output.is_relative_to(cell.repro.path):
        return None
    saved = str(output.relative_to(cell.repro.path))

    def renamed(word: str) -> str:
        return saved + word.removeprefix(name) if file_of(word) == name else word

    run = tuple(map(renamed, cell.case.run))
    if run == cell.case.run:
        return None
    assert cell.case.suite
    suite = replace(cell.case.suite, focus=renamed(cell.case.suite.focus))
    case, files = replace(cell.case, run=run, suite=suite), {saved: output.read_bytes()}
    return replace(cell, case=case, repro=replace(cell.repro, files=files, cases=(case,)))
