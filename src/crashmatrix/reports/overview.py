"""The lines with which a run leads in a terminal: for each repro, where it fails and how."""

import textwrap
from collections.abc import Iterator, Sequence

from crashmatrix.model.results import CellResult
from crashmatrix.model.text import one_line
from crashmatrix.reports import axes, ranges
from crashmatrix.reports.order import by_repro
from crashmatrix.reports.ranges import Phrase, failed
from crashmatrix.reports.screen import Styled
from crashmatrix.reports.summary import short_row

# Up to so many, each case has a line of its own.
_FEW_CASES = 8
_INDENT = 4


def overview(cells: Sequence[CellResult], width: int) -> Iterator[Styled]:
    rows = [(one_line(name), ranges.status_of(own), own) for name, own in _subjects(cells)]
    names, statuses = (max(len(row[column]) for row in rows) for column in (0, 1))
    margin = names + statuses + 4
    is_beside = margin <= width // 2
    for name, status, own in rows:
        yield name.ljust(names if is_beside else 0) + "  ", "bold"
        style = "green" if status == ranges.AS_EXPECTED else "bold red"
        yield (status.ljust(statuses) + "  " if is_beside else status + "\n"), style
        indent = margin if is_beside else _INDENT
        for number, line in enumerate(_lines(ranges.headline(own), max(20, width - indent))):
            yield " " * (0 if is_beside and not number else indent), ""
            yield from line
            yield "\n", ""
    yield "\n", ""


def _subjects(cells: Sequence[CellResult]) -> list[tuple[str, list[CellResult]]]:
    repros = by_repro(cells)
    cases = [
        (f"{repro} {short_row(name)}".strip(), track)
        for repro, own in repros.items()
        for name, track in axes.tracks(own).items()
    ]
    return cases if len(cases) <= _FEW_CASES else list(repros.items())


def _lines(phrases: Sequence[Phrase], room: int) -> Iterator[list[Styled]]:
    """All on one line if they fit, and otherwise each on its own."""
    styled = [(one_line(str(each)), _style(each)) for each in phrases]
    if len("; ".join(text for text, _ in styled)) <= room:
        yield [span for each in styled for span in (("; ", ""), each)][1:]
        return
    for text, style in styled:
        # No line breaks inside a range, so that it can be read and found as one.
        glued = text.replace(" to ", "\xa0to\xa0").replace(" tried)", "\xa0tried)")
        for line in textwrap.wrap(glued, room, subsequent_indent="  ", break_on_hyphens=False):
            yield [(line.replace("\xa0", " "), style)]


def _style(phrase: Phrase) -> str:
    outcome = phrase.outcomes[0]
    if phrase.unexpected or outcome.unanswered:
        return "bold red"
    return "yellow" if failed(outcome) else "dim"
