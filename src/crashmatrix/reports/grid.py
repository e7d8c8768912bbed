"""The grid of repros by environments, for a terminal. Colour only repeats what the text says."""

from collections.abc import Iterator, Sequence

from rich import box
from rich.cells import cell_len, chop_cells
from rich.console import RenderableType
from rich.segment import Segment, Segments
from rich.style import Style
from rich.table import Table
from rich.text import Text

from crashmatrix.reports.layout import Layout, Row
from crashmatrix.reports.summary import one_line, short_row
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
_MAX_LABEL = 48
_MAX_HEADING = 16
_FEW_ROWS = 4

_BLANK = Segment("")

# The lines of a heading, and the width of the column.
Band = dict[str, tuple[str, int]]


def grid(cells: Sequence[CellResult], width: int) -> Iterator[RenderableType]:
    """One table if it fits, with short words if need be; otherwise several, then a legend."""
    layout = Layout(cells)
    longest = max(cell_len(label) for label, _ in _labelled(list(layout.rows)))
    label_width = max(1, min(longest, _MAX_LABEL, width // 2))
    bands = _bands(layout, width - label_width, short=False)
    short = len(bands) > 1 and len(layout.rows) > _FEW_ROWS
    if short:
        bands = _bands(layout, width - label_width, short=True)
    if len(bands) > 1 and not short:
        tables = [_transposed(layout)]
    else:
        tables = [_table(layout, band, label_width, short=short) for band in bands]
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


def _mark(cell: CellResult | None, *, short: bool) -> Segment:
    if cell is None:
        return _BLANK
    word = _SHORT.get(cell.outcome, cell.outcome) if short else cell.outcome
    if cell.verdict.unexpected or cell.outcome is Outcome.ERROR:
        style = "bold red"
    else:
        style = (
            "dim" if cell.outcome.skipped else "green" if cell.outcome is Outcome.PASS else "yellow"
        )
    return Segment(word + "~" * cell.flaky + "!" * cell.verdict.unexpected, Style.parse(style))


def _new_table() -> Table:
    return Table(box=box.SIMPLE_HEAD, padding=0, show_edge=False)


def _labelled(rows: Sequence[Row]) -> Iterator[tuple[str, Row | None]]:
    """A repro with one row is that row; one with more is a heading above them."""
    by_repro: dict[str, list[Row]] = {}
    for row in rows:
        by_repro.setdefault(row[0], []).append(row)
    for repro, own in by_repro.items():
        if len(own) == 1:
            yield one_line(f"{repro} {short_row(own[0][1])}"), own[0]
        else:
            yield one_line(repro), None
            yield from ((" " + one_line(row[1].replace("==", " ")), row) for row in own)


def _bands(layout: Layout, width: int, *, short: bool) -> list[Band]:
    widest = dict.fromkeys(layout.columns, 0)
    for row in layout.rows.values():
        for column, cell in row.items():
            widest[column] = max(widest[column], len(_mark(cell, short=short).text))
    bands: list[Band] = []
    room = 0
    for column, words in layout.columns.items():
        lines = [one_line(_SHORT_WORDS.get(word, word) if short else word) for word in words]
        needed = max(min(_MAX_HEADING, max(map(cell_len, lines))), widest[column]) + (not short)
        if needed + 1 > room:
            bands.append({})
            room = width
        bands[-1][column] = ("\n".join(lines), needed)
        room -= needed + 1
    return bands


def _table(layout: Layout, band: Band, label_width: int, *, short: bool) -> Table:
    table = _new_table()
    table.add_column(width=label_width)
    for heading, needed in band.values():
        table.add_column(Text(heading), width=needed, overflow="fold")
    lines = []
    shown = [row for row, cells in layout.rows.items() if not cells.keys().isdisjoint(band)]
    for label, row in _labelled(shown):
        style = Style(bold=not label.startswith(" "))
        cells = layout.rows[row] if row else {}
        for piece in chop_cells(label, label_width):
            marks = (_mark(cells.get(column), short=short) for column in band)
            lines.append((Segment(piece, style), *marks))
            cells = {}
    # One tall row: rich takes many times longer over a row for each line.
    table.add_row(*(Segments(column, new_lines=True) for column in zip(*lines, strict=True)))
    return table


def _transposed(layout: Layout) -> Table:
    """For one script on many releases."""
    table = _new_table()
    table.padding = (0, 1, 0, 0)
    table.add_column(overflow="fold")
    for repro, row in layout.rows:
        table.add_column(
            Text(f"{one_line(repro)}\n{one_line(short_row(row))}".strip()), overflow="fold"
        )
    for column in layout.columns:
        marks = (_mark(row.get(column), short=False) for row in layout.rows.values())
        table.add_row(
            Text(one_line(column)), *(Text(each.text, each.style or "") for each in marks)
        )
    return table
