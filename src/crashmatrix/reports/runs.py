"""A run on disk: a header line, a line for each cell as it ends, and an end line."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec.structs import replace

from crashmatrix import __version__
from crashmatrix.model.errors import Error, UsageError
from crashmatrix.model.results import CellResult

SCHEMA = 1


class Header(msgspec.Struct, frozen=True, kw_only=True):
    schema: int
    started: str = ""
    tool_version: str = ""
    shard: str | None = None
    # Tells `--resume` whether a file holds the run that it was asked to finish.
    plan: str | None = None
    # The same in all shards of one run, so that a shard of another cannot stand in for one.
    whole: str | None = None
    # Why a merged run lacks cells.
    incomplete: tuple[str, ...] = ()


class End(msgspec.Struct, frozen=True, kw_only=True):
    end: str
    cells: int


class Run(msgspec.Struct, frozen=True, kw_only=True):
    header: Header
    cells: tuple[CellResult, ...]
    complete: bool


class _Document(Header, frozen=True, kw_only=True):
    cells: tuple[CellResult, ...]
    complete: bool = True


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def new_header(
    *, shard: str | None = None, plan: str | None = None, whole: str | None = None
) -> Header:
    return Header(
        schema=SCHEMA, started=_now(), tool_version=__version__, shard=shard, plan=plan, whole=whole
    )


class RunWriter:
    """Each line goes to the kernel as it is added, so a killed run keeps its finished cells."""

    def __init__(self, path: Path, header: Header, file: BinaryIO, cells: int = 0) -> None:
        self.path = path
        self.header = header
        self._file = file
        self._cells = cells

    @classmethod
    def create(cls, folder: Path, header: Header, name: str | None = None) -> "RunWriter":
        """Start `NAME.jsonl`; by default under a new name that sorts by time."""
        if name is None:
            name = f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{os.urandom(2).hex()}"
        path = folder / f"{name}.jsonl"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            writer = cls(path, header, path.open("wb", buffering=0))
        except OSError as error:
            raise UsageError(
                f"cannot write results to {folder}: {error.strerror}; "
                "choose another folder with --results"
            ) from error
        writer._write(header)
        return writer

    @classmethod
    def reopen(cls, path: Path, run: Run) -> "RunWriter":
        """Go on with a run of which `run.cells` are to be kept."""
        fresh = cls.create(path.parent, run.header, f".{path.stem}")
        for cell in run.cells:
            fresh.add(cell)
        fresh.path = fresh.path.replace(path)
        return fresh

    def add(self, cell: CellResult) -> None:
        self._write(cell)
        self._cells += 1

    def finish(self) -> None:
        self._write(End(end=_now(), cells=self._cells))
        self.close()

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


def document_chunks(path: Path) -> Iterator[bytes]:
    """A finished results file as the `--json` document, without holding it in memory."""
    with path.open("rb") as lines:
        yield next(lines).rstrip().removesuffix(b"}") + b',"cells":['
        cells = (line.rstrip() for line in lines if not line.startswith(b'{"end":'))
        for index, cell in enumerate(cells):
            yield (b",\n" if index else b"\n") + cell
    yield b"\n]}\n"


def read_run(path: Path) -> Run:
    """Open a results file or a `--json` document. One that was cut off is not `complete`."""
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        try:
            whole = msgspec.json.decode(text)
        except msgspec.DecodeError:
            return _read_lines(path, text)
        if not (isinstance(whole, dict) and "cells" in whole):
            return _read_lines(path, text)
        header = _checked(path, msgspec.convert(whole, Header))
        document = msgspec.convert(whole, _Document)
        return Run(header=header, cells=document.cells, complete=document.complete)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except msgspec.DecodeError as error:
        raise UsageError(f"{path} is not a crashmatrix results file: {error}") from error


def _read_lines(path: Path, text: str) -> Run:
    first, *lines = text.strip().split("\n")
    header = _checked(path, msgspec.json.decode(first, type=Header))
    cells: list[CellResult] = []
    complete = False
    for number, line in enumerate(lines, start=2):
        if not line.strip():
            continue
        try:
            record = msgspec.json.decode(line)
            if isinstance(record, dict) and "end" in record:
                complete = msgspec.convert(record, End).cells == len(cells)
            else:
                cells.append(msgspec.convert(record, CellResult))
                complete = False
        except msgspec.DecodeError as error:
            was_cut = number == len(lines) + 1 and not isinstance(error, msgspec.ValidationError)
            if not was_cut:
                raise UsageError(f"{path}, line {number}, is damaged: {error}") from error
    return Run(header=header, cells=tuple(cells), complete=complete and not header.incomplete)


def _checked(path: Path, header: Header) -> Header:
    if header.schema > SCHEMA:
        raise UsageError(
            f"{path} has results format {header.schema}, and this crashmatrix reads up to "
            f"{SCHEMA}; upgrade crashmatrix"
        )
    return header


def slim(result: CellResult) -> CellResult:
    """What the closing summary needs. The rest is on disk, so memory stays flat."""
    shown = 8 if result.verdict.unexpected else 0
    return replace(
        result,
        stdout="",
        stderr="",
        threads=(),
        package_builds={},
        frames=result.frames[:shown],
        python_stack=result.python_stack[:shown],
    )
