"""Writing a run while it goes on, and finding an unfinished one again."""

import os
import shutil
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from crashmatrix.model.breakage import Recheck
from crashmatrix.model.errors import Error, UsageError
from crashmatrix.model.results import CellResult
from crashmatrix.reports.runs import Answer, Header, RunEnd, now


class RunWriter:
    """Writes a results file line by line, so that a killed run keeps its finished cells.

    An existing file is replaced only when the run finishes. Until then, a draft is written.
    """

    def __init__(self, folder: Path, header: Header, name: str | None = None) -> None:
        """Start `NAME.jsonl`; by default under a new name that sorts by time."""
        name = name or f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{os.urandom(2).hex()}"
        self.path = folder / f"{name}.jsonl"
        self._written = draft_of(self.path) if os.path.lexists(self.path) else self.path
        self._cells = 0
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._file = self._written.open("wb", buffering=0)
        except OSError as error:
            raise UsageError(
                f"cannot write results to {folder}: {error.strerror}; "
                "choose another folder with --results"
            ) from error
        self._write(header)

    def add(self, cell: CellResult) -> None:
        self._write(cell)
        self._cells += 1

    def take_over(self) -> None:
        """Replace the existing file now. Use this only if it holds an earlier part of this run."""
        if not self.path.is_symlink():
            self._written = self._written.replace(self.path)

    def finish(self, *answers: Answer, rechecks: tuple[Recheck, ...] = ()) -> None:
        self._write(RunEnd(end=now(), cells=self._cells, answers=answers, rechecks=rechecks))
        self.close()
        if self.path.is_symlink():
            shutil.move(self._written, self.path.resolve())
        self.take_over()

    def close(self) -> None:
        self._file.close()

    def _write(self, record: msgspec.Struct) -> None:
        line = memoryview(msgspec.json.encode(record) + b"\n")
        try:
            while line:
                line = line[self._file.write(line) :]
        except OSError as error:
            raise Error(
                f"cannot write to {self.path}: {error.strerror}; "
                "make room, then finish the run with --resume"
            ) from error


def draft_of(path: Path) -> Path:
    """Return the path of a run's draft, which is hidden so that reports do not pick it up."""
    return path.with_name(f".{path.name}")


def earlier_runs(folder: Path, name: str | None) -> Iterator[tuple[str, Path, Header]]:
    """Yield the name, file and header of the named run, or of every run, newest first."""
    named = folder / f"{name}.jsonl"
    files = filter(Path.is_file, (named, draft_of(named)) if name else folder.glob("*.jsonl"))
    for path in sorted(files, key=lambda file: -file.stat().st_mtime_ns):
        try:
            with path.open("rb") as file:
                header = msgspec.json.decode(file.readline(1 << 20), type=Header)
        except (OSError, msgspec.DecodeError, RecursionError):
            continue
        # Only its inputs can show that a run's cells still hold.
        if header.inputs:
            yield name or path.stem.removeprefix("."), path, header
