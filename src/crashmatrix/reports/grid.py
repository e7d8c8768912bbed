"""The grid of repros by environments, for a terminal. Colour only repeats what the text says."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len, chop_cells

from crashmatrix.model.results import CellResult
from crashmatrix.model.text import one_line
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.order import Grid, RowKey, rows_by_repro
from crashmatrix.reports.screen import Styled
from crashmatrix.reports.summary import short_row

_SHORT = {
    Outcome.SEGFAULT: "segv",
    Outcome.ASSERT: "asrt",
    Outcome.ABORT: "abrt",
    Outcome.SIGNAL: "sig",
    Outcome.SANITIZER: "san",
    Outcome.TIMEOUT: "hang",
    Outcome.OUT_OF_MEMORY: "oom",
    Outcome.OVER_LIMIT: "lim",
    Outcome.BUILD_ERROR: "bld",
    Outcome.UNSUPPORTED: "-",
    Outcome.UNAVAILABLE: "n/a",
    Outcome.ERROR: "ERR",
}
_SHORT_WORDS = {"aarch64": "arm64", "container": "ctr", "source": "src"}
_MAX_LABEL = 48
_MAX_HEADING = 16
_FEW_ROWS = 4

# For each column, the lines of its heading and its width.
Band = dict[str, tuple[list[str], int]]


def grid(cells: Sequence[CellResult], width: int, rule: str) -> Iterator[Styled]:
    """Yield the grid and its legend. Abbreviate, or split it into tables, to fit `width`."""
    layout = Grid(cells)
    longest = max(cell_len(label) for label, _ in _labelled(list(layout.rows)))
    label_width = max(1, min(longest, _MAX_LABEL, width // 2))
    bands = _bands(layout, width - label_width, short=False)
    short = len(bands) > 1 and len(layout.rows) > _FEW_ROWS
    if short:
        bands = _bands(layout, width - label_width, short=True)
    if len(bands) > 1 and not short:
        yield from _transposed(layout, width, rule)
    else:
        for band in bands:
            yield from _upright(layout, band, label_width, rule, short=short)

    outcomes = {cell.outcome for cell in cells}
    legend = [
        f"{word} {outcome}" for outcome, word in _SHORT.items() if short and outcome in outcomes
    ]
    if any(cell.verdict.unexpected for cell in cells):
        legend.append("! unexpected")
    if any(cell.flaky for cell in cells):
        legend.append("~ flaky")
    for line in _wrapped(legend, width):
        yield line + "\n", "dim"
    yield "\n" if legend else "", ""


def _wrapped(entries: list[str], width: int) -> list[str]:
    lines: list[str] = []
    for entry in entries:
        if lines and len(joined := f"{lines[-1]}   {entry}") <= width:
            lines[-1] = joined
        else:
            lines.append(entry)
    return lines


def _mark(cell: CellResult | None, *, short: bool) -> Styled:
    if cell is None:
        return "", ""
    word = _SHORT.get(cell.outcome, cell.outcome) if short else cell.outcome
    if cell.needs_attention:
        style = "bold red"
    elif cell.outcome.skipped:
        style = "dim"
    else:
        style = "green" if cell.outcome is Outcome.PASS else "yellow"
    return word + ("~" if cell.flaky else "") + ("!" if cell.verdict.unexpected else ""), style


def _labelled(rows: Sequence[RowKey]) -> Iterator[tuple[str, RowKey | None]]:
    """Yield each row with its label. A repro with several rows gets a heading first."""
    for repro, own in rows_by_repro(rows).items():
        if len(own) == 1:
            yield one_line(f"{repro} {short_row(own[0][1])}"), own[0]
        else:
            yield one_line(repro), None
            yield from ((" " + one_line(row[1].replace("==", " ")), row) for row in own)


def _bands(layout: Grid, width: int, *, short: bool) -> list[Band]:
    """Split the columns into groups that each fit in `width`."""
    widest = dict.fromkeys(layout.columns, 0)
    for row in layout.rows.values():
        for column, cell in row.items():
            widest[column] = max(widest[column], len(_mark(cell, short=short)[0]))
    bands: list[Band] = []
    room = 0
    for column, words in layout.columns.items():
        lines = [one_line(_SHORT_WORDS.get(word, word) if short else word) for word in words]
        needed = max(min(_MAX_HEADING, max(map(cell_len, lines))), widest[column]) + (not short)
        if needed + 1 > room:
            bands.append({})
            room = width
        bands[-1][column] = (lines, needed)
        room -= needed + 1
    return bands


def _upright(
    layout: Grid, band: Band, label_width: int, rule: str, *, short: bool
) -> Iterator[Styled]:
    """Draw one group of columns, with a row for each case."""
    shown = [row for row, cells in layout.rows.items() if not cells.keys().isdisjoint(band)]
    rows = []
    for label, row in _labelled(shown):
        cells = layout.rows[row] if row else {}
        marks = (_mark(cells.get(column), short=short) for column in band)
        rows.append([(label, "" if label.startswith(" ") else "bold"), *marks])
    return _table([([], label_width), *band.values()], rows, rule)


def _transposed(layout: Grid, width: int, rule: str) -> Iterator[Styled]:
    """Draw the grid with a row for each environment, which suits few cases on many releases."""
    rows = []
    for name in layout.columns:
        marks = [_mark(row.get(name), short=False) for row in layout.rows.values()]
        rows.append([(one_line(name), ""), *marks])
    headings = [[], *([one_line(repro), one_line(short_row(row))] for repro, row in layout.rows)]
    widths = []
    for heading, column in zip(headings, zip(*rows, strict=True), strict=True):
        texts = [*heading, *(text for text, _ in column)]
        widths.append(max(map(cell_len, texts)) + 1)
    while sum(widths) + len(widths) - 1 > width and max(widths) > 2:
        widths[widths.index(max(widths))] -= 1
    return _table(list(zip(headings, widths, strict=True)), rows, rule)


def _table(
    columns: list[tuple[list[str], int]], rows: list[list[Styled]], rule: str
) -> Iterator[Styled]:
    """Draw a table by hand, since importing rich's would add a tenth to a small run."""
    widths = [width for _, width in columns]
    headings = []
    for lines, width in columns:
        heading: list[Styled] = []
        for text in lines:
            heading += [(piece, "bold") for piece in chop_cells(text, width)]
        headings.append(heading)
    for line in reversed(list(zip_longest(*map(reversed, headings), fillvalue=("", "")))):
        yield from _line(line, widths)
    yield rule * (sum(widths) + len(widths) - 1) + "\n", ""
    for row in rows:
        pieces = []
        for (text, style), width in zip(row, widths, strict=True):
            pieces.append([(piece, style) for piece in chop_cells(text, width)])
        for line in zip_longest(*pieces, fillvalue=("", "")):
            yield from _line(line, widths)
    yield "\n", ""


def _line(spans: Sequence[Styled], widths: list[int]) -> Iterator[Styled]:
    gap = 0
    for (text, style), width in zip(spans, widths, strict=True):
        if text:
            yield " " * gap + text, style
            gap = -cell_len(text)
        gap += width + 1
    yield "\n", ""
