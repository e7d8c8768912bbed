"""The grid of repros by environments, for a terminal. Colour only repeats what the text says."""

from collections.abc import Iterator, Sequence

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from crashmatrix.reports.summary import printable, row_of
from crashmatrix.results import CellResult
from crashmatrix.vocabulary import Outcome

_SHORT = {
    Outcome.SEGFAULT: "segv",
    Outcome.ASSERT: "asrt",
    Outcome.ABORT: "abrt",
    Outcome.SIGNAL: "sig",
    Outcome.SANITIZER: "san",
    Outcome.TIMEOUT: "hang",
    Outcome.OUT_OF_MEMORY: "oom",
    Outcome.BUILD_ERROR: "bld",
    Outcome.UNSUPPORTED: "-",
    Outcome.UNAVAILABLE: "n/a",
    Outcome.ERROR: "ERR",
}
_SHORT_WORDS = {"aarch64": "arm64", "container": "ctr", "source": "src"}
_MAX_LABEL = 40
_MAX_HEADING = 16
_FEW_ROWS = 4

Row = tuple[str, str]


def grid(cells: Sequence[CellResult], width: int) -> Iterator[RenderableType]:
    """One table if it fits, with short words if need be; otherwise several, then a legend."""
    rows: dict[Row, dict[str, CellResult]] = {}
    headings: dict[str, tuple[str, ...]] = {}
    for cell in cells:
        rows.setdefault((cell.repro, row_of(cell)), {})[cell.request.label] = cell
        headings.setdefault(cell.request.label, cell.request.words or ("default",))
    short = False
    tables = _bands(rows, headings, width, short=False)
    if len(tables) > 1 and len(rows) <= _FEW_ROWS:
        tables = [_transposed(rows, headings)]
    elif len(tables) > 1:
        short = True
        tables = _bands(rows, headings, width, short=True)
    for table in tables:
        yield table
        yield Text()

    outcomes = {cell.outcome for cell in cells}
    legend = [
        f"{word} {outcome}" for outcome, word in _SHORT.items() if short and outcome in outcomes
    ]
    legend += ["! unexpected"] * any(cell.verdict.unexpected for cell in cells)
    legend += ["~ flaky"] * any(cell.flaky for cell in cells)
    if legend:
        yield Text("   ".join(legend) + "\n", "dim")


def _mark(cell: CellResult | None, *, short: bool) -> Text:
    if cell is None:
        return Text()
    word = _SHORT.get(cell.outcome, cell.outcome) if short else cell.outcome
    if cell.verdict.unexpected or cell.outcome is Outcome.ERROR:
        style = "bold red"
    else:
        style = (
            "dim" if cell.outcome.skipped else "green" if cell.outcome is Outcome.PASS else "yellow"
        )
    return Text(word + "~" * cell.flaky + "!" * cell.verdict.unexpected, style)


def _new_table() -> Table:
    return Table(box=box.SIMPLE_HEAD, padding=0, show_edge=False)


def _labelled(rows: Sequence[Row]) -> Iterator[tuple[str, Row | None]]:
    """A repro with one row is that row; one with more is a heading above them."""
    by_repro: dict[str, list[Row]] = {}
    for row in rows:
        by_repro.setdefault(row[0], []).append(row)
    for repro, own in by_repro.items():
        if len(own) == 1:
            yield printable(f"{repro} {own[0][1].removeprefix('default')}".strip()), own[0]
        else:
            yield printable(repro), None
            yield from ((printable(f" {row[1]}".replace("==", " ")), row) for row in own)


def _bands(
    rows: dict[Row, dict[str, CellResult]],
    headings: dict[str, tuple[str, ...]],
    width: int,
    *,
    short: bool,
) -> list[Table]:
    label_width = min(_MAX_LABEL, max(len(label) for label, _ in _labelled(list(rows))))
    bands: list[dict[str, tuple[str, int]]] = []
    room = 0
    for column, words in headings.items():
        lines = [printable(_SHORT_WORDS.get(word, word) if short else word) for word in words]
        marks = (len(_mark(row.get(column), short=short)) for row in rows.values())
        needed = max(min(_MAX_HEADING, max(map(len, lines))), *marks) + (not short)
        if needed + 1 > room:
            bands.append({})
            room = width - label_width
        bands[-1][column] = ("\n".join(lines), needed)
        room -= needed + 1

    tables = []
    for band in bands:
        table = _new_table()
        table.add_column(width=label_width, overflow="fold")
        for heading, needed in band.values():
            table.add_column(Text(heading), width=needed, overflow="fold")
        for label, row in _labelled([row for row in rows if rows[row].keys() & band.keys()]):
            marks_in_row = (_mark(rows[row].get(each), short=short) for each in band) if row else ()
            table.add_row(Text(label, "" if label.startswith(" ") else "bold"), *marks_in_row)
        tables.append(table)
    return tables


def _transposed(
    rows: dict[Row, dict[str, CellResult]], columns: dict[str, tuple[str, ...]]
) -> Table:
    """For one script on many releases."""
    table = _new_table()
    table.padding = (0, 1, 0, 0)
    table.add_column(overflow="fold")
    for repro, row in rows:
        heading = f"{repro}\n{row.removeprefix('default')}".strip()
        table.add_column(Text(printable(heading)), overflow="fold")
    for column in columns:
        marks = (_mark(row.get(column), short=False) for row in rows.values())
        table.add_row(Text(printable(column)), *marks)
    return table
