"""A run as it is stored: a header line, a line for each cell as it ends, and an end line."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec.structs import asdict, replace

from crashmatrix.model.about import VERSION
from crashmatrix.model.breakage import Breakage, Recheck
from crashmatrix.model.comparison import Comparison
from crashmatrix.model.errors import UsageError
from crashmatrix.model.results import CellResult
from crashmatrix.reports.upgrade import read_cell, upgraded, upgraded_text

SCHEMA = 1
Keep = Callable[[CellResult], CellResult]


class Header(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    started: str = ""
    tool_version: str = ""
    shard: str | None = None
    # Tells `--resume` whether a file holds the run that it was asked to finish.
    plan: str | None = None
    # The same in all shards of one run, so that a shard of another cannot stand in for one.
    whole: str | None = None
    # A digest of each input, such as a repro. Runs with different digests must not be mixed.
    inputs: dict[str, str] = {}
    # What was asked for and has no cell.
    notes: tuple[str, ...] = ()
    # With `--wheels`, the names of the project's wheels in that folder.
    wheels: tuple[str, ...] = ()
    # The published packages that the whole run tests, by their cells' `repro`.
    published: tuple[str, ...] = ()
    # Why a merged run lacks cells.
    incomplete: tuple[str, ...] = ()


class Answer(msgspec.Struct, frozen=True):
    """What `bisect`, `triage`, `why`, `stress` or `--against` has found."""

    command: str
    # Markdown, but for the plain text of "bisect" and "against".
    text: str


class RunEnd(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    end: str
    cells: int
    answers: tuple[Answer, ...] = ()
    rechecks: tuple[Recheck, ...] = ()


class Run(Header, frozen=True, kw_only=True):
    """The results of a run, with the fields of `run --json`."""

    cells: tuple[CellResult, ...]
    complete: bool = True
    against: Comparison | None = None
    answers: tuple[Answer, ...] = ()
    # Of several packages: the further runs that were made, and what each Python breaks.
    rechecks: tuple[Recheck, ...] = ()
    breakage: tuple[Breakage, ...] = ()

    @property
    def is_only_an_answer(self) -> bool:
        """Tell whether the run has an answer and no cells, as a run of `why` does."""
        return bool(self.answers and not self.cells)

    @property
    def uncompared_cells(self) -> list[CellResult]:
        """Return the cells that no comparison in `breakage` covers."""
        compared: set[str] = set()
        for breakage in self.breakage:
            for finding in breakage.packages:
                compared.update((finding.id, finding.baseline))
        return [cell for cell in self.cells if cell.id not in compared]

    @property
    def unused_wheels(self) -> list[str]:
        used = {cell.wheel for cell in self.cells}
        return [name for name in self.wheels if name not in used]

    @property
    def header(self) -> Header:
        return msgspec.convert(self, Header, from_attributes=True)


class _Outline(msgspec.Struct):
    """The first line of a results file, or a whole document whose cells are still to be read."""

    schema: int
    cells: list[msgspec.Raw] | None = None
    complete: bool = True
    rechecks: tuple[Recheck, ...] = ()
    # Each of these three is in the `--json` of one command: `bisect`, `why` and `stress`.
    probes: list[msgspec.Raw] | None = None
    needs: list[msgspec.Raw] | None = None
    coverage: list[msgspec.Raw] | None = None
    text: str = ""
    markdown: str = ""

    @property
    def answers(self) -> tuple[Answer, ...]:
        if self.needs is not None:
            return (Answer("why", self.markdown),)
        if self.coverage is not None:
            return (Answer("stress", self.markdown),)
        texts = {"bisect": self.text, "triage": self.markdown}
        return tuple(Answer(command, text) for command, text in texts.items() if text)


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def new_header() -> Header:
    return Header(started=now(), tool_version=VERSION)


def changed_inputs(old: Header, new: Header) -> list[str]:
    """Return the names of the inputs that were edited between two runs."""
    return [
        name for name in old.inputs | new.inputs if old.inputs.get(name) != new.inputs.get(name)
    ]


def read_run(path: Path, keep: Keep = lambda cell: cell) -> Run:
    """Open a results file or a `--json` document. One that was cut off is not `complete`.

    Of each cell, only what `keep` returns is held.
    """
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())
            _, text = next(lines, (0, ""))
            try:
                outline = msgspec.json.decode(text, type=_Outline)
            except msgspec.DecodeError:  # a document of several lines
                outline = msgspec.json.decode(text := text + file.read(), type=_Outline)
            header = _checked(path, msgspec.json.decode(text, type=Header))
            listed = outline.probes if outline.cells is None else outline.cells
            cells = [keep(read_cell(raw)) for raw in listed or ()]
            complete, answers, rechecks = outline.complete, outline.answers, outline.rechecks
            if listed is None and not answers:
                cells, end = _read_lines(path, lines, keep)
                complete = end is not None and end.cells == len(cells)
                answers, rechecks = (end.answers, end.rechecks) if end else ((), ())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not a crashmatrix results file: {error}") from error
    complete = complete and not header.incomplete
    header = replace(header, incomplete=tuple(map(upgraded_text, header.incomplete)))
    answers = tuple(replace(answer, text=upgraded_text(answer.text)) for answer in answers)
    return Run(
        **asdict(header), cells=tuple(cells), complete=complete, answers=answers, rechecks=rechecks
    )


def _read_lines(
    path: Path, lines: Iterator[tuple[int, str]], keep: Keep
) -> tuple[list[CellResult], RunEnd | None]:
    cells: list[CellResult] = []
    end = None
    for number, line in lines:
        try:
            record = msgspec.json.decode(line)
            if isinstance(record, dict) and "end" in record:
                end = msgspec.convert(record, RunEnd)
            else:
                cells.append(keep(upgraded(msgspec.convert(record, CellResult))))
                end = None
        except msgspec.DecodeError as error:
            # A kill may have cut the last line.
            if isinstance(error, msgspec.ValidationError) or next(lines, None):
                raise UsageError(f"{path}, line {number}, is damaged: {error}") from error
    return cells, end


def _checked(path: Path, header: Header) -> Header:
    if header.schema > SCHEMA:
        raise UsageError(
            f"{path} has results format {header.schema}, and this crashmatrix reads up to "
            f"{SCHEMA}; upgrade crashmatrix"
        )
    return header


def document_chunks(path: Path, run: Run) -> Iterator[bytes]:
    """Stream a finished results file as the `--json` document, without holding it in memory.

    The file has the cells as they ended; they come in the order of `run`, which is the plan's.
    """
    with path.open("rb") as lines:
        yield next(lines).rstrip().removesuffix(b"}") + b',"cells":['
        places = {msgspec.json.decode(line).get("id"): lines.tell() - len(line) for line in lines}
        for index, cell in enumerate(run.cells):
            lines.seek(places[cell.id])
            yield (b",\n" if index else b"\n") + next(lines).rstrip()
    yield b"\n]"
    further: dict[str, object] = {"against": run.against} if run.against else {}
    if run.wheels:
        further["unused_wheels"] = run.unused_wheels
    if run.breakage:
        further |= {"rechecks": run.rechecks, "breakage": run.breakage}
    for key, value in further.items():
        yield f',"{key}":'.encode() + msgspec.json.encode(value)
    yield b"}\n"


def slim(result: CellResult) -> CellResult:
    """Drop what the closing summary does not need from a result, to keep memory flat."""
    shown = 8 if result.verdict.unexpected else 0
    return replace(
        result,
        stdout="",
        stderr="",
        threads=(),
        libraries=(),
        tests=result.tests and replace(result.tests, results=()),
        package_builds={},
        frames=result.frames[:shown],
        python_stack=result.python_stack if shown else (),
        cause=result.cause if shown else None,
    )
