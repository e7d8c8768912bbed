"""The table below a run's headline in a terminal, which says where each case fails."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain

from rich.cells import cell_len

from crashmatrix.model.results import CellResult
from crashmatrix.model.text import one_line
from crashmatrix.reports import outline
from crashmatrix.reports.outline import OutlineEntry
from crashmatrix.reports.ranges import Phrase, failed
from crashmatrix.reports.screen import Styled, wrapped

_GAP = 2
_LEAST_ROOM = 20
_LINES_FOR_ALIGNMENT = 1
_UNEXPECTED_MARK = "! "

Spans = list[Styled]
# Whether a line tells something unexpected, and its text.
Row = tuple[bool, Spans]


def overview(cells: Sequence[CellResult], width: int) -> Iterator[Styled]:
    """Yield a table of where each repro and case fails."""
    mark = _UNEXPECTED_MARK if any(cell.verdict.unexpected for cell in cells) else ""
    for is_unexpected, spans in _table(outline.entries_by_repro(cells), width - len(mark)):
        if mark:
            yield (mark if is_unexpected else " " * len(mark)), "bold red"
        yield from spans
        yield "\n", ""
    yield "\n", ""


def _table(repros: dict[str, list[OutlineEntry]], width: int) -> list[Row]:
    """Align all repros, unless it saves lines to give each its own columns, or a heading."""

    def height(rows: Sequence[Row]) -> int:
        lines = 0
        for _, spans in rows:
            length = sum(cell_len(text) for text, _ in spans)
            lines += math.ceil(length / max(1, width))
        return lines

    repro_width = _column_width(list(repros))
    case_width = _column_width([entry.title for entry in chain(*repros.values())])
    aligned: list[Row] = []
    compact: list[Row] = []
    for repro, entries in repros.items():
        aligned += _rows(repro, entries, repro_width, case_width, width)
        own_width = _column_width([entry.title for entry in entries])
        beside = list(_rows(repro, entries, repro_width, own_width, width))
        heading: Row = False, [(one_line(repro), "bold")]
        below = [heading, *_rows("", entries, _GAP, own_width, width)]
        compact += min(beside, below, key=height)
    return aligned if height(aligned) <= height(compact) + _LINES_FOR_ALIGNMENT else compact


def _rows(
    repro: str, entries: Sequence[OutlineEntry], repro_width: int, case_width: int, width: int
) -> Iterator[Row]:
    room = max(_LEAST_ROOM, width - repro_width - case_width)
    for entry in entries:
        title = entry.title
        for is_unexpected, spans in _lines(entry.phrases, room):
            margin = [(_padded(repro, repro_width), "bold"), (_padded(title, case_width), "")]
            yield is_unexpected, [*margin, *spans]
            repro = title = ""


def _column_width(names: Sequence[str]) -> int:
    longest = max(cell_len(one_line(name)) for name in names)
    return longest + _GAP if longest else 0


def _padded(name: str, width: int) -> str:
    return one_line(name) + " " * (width - cell_len(one_line(name)))


def _lines(phrases: Sequence[Phrase], room: int) -> Iterator[Row]:
    """Put all phrases on one line if they fit, and otherwise each on its own."""
    texts = [one_line(str(phrase)) for phrase in phrases]
    if cell_len("; ".join(texts)) <= room:
        spans: Spans = []
        for phrase, text in zip(phrases, texts, strict=True):
            spans += [("; ", ""), (text, _style(phrase))]
        yield any(phrase.unexpected for phrase in phrases), spans[1:]
        return
    for phrase, text in zip(phrases, texts, strict=True):
        for line in wrapped(text, room, hanging="  "):
            yield phrase.unexpected, [(line, _style(phrase))]


def _style(phrase: Phrase) -> str:
    if phrase.unexpected or phrase.outcome.unanswered:
        return "bold red"
    return "yellow" if failed(phrase.outcome) else "dim"
