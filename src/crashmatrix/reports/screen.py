"""Where styled text goes: a terminal, a pipe or a file. rich is imported only for colour."""

import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TextIO

from crashmatrix.model.text import one_line, printable

if TYPE_CHECKING:
    from rich.console import Console

PIPED_WIDTH = 100

# Text, and the name of its style.
Styled = tuple[str, str]
# A span that is a whole line, without its end.
Line = Styled


def new_console(file: TextIO) -> "Console":
    """Nothing that a program printed is taken for markup."""
    from rich.console import Console

    width = None if file.isatty() else PIPED_WIDTH
    return Console(file=file, width=width, markup=False, highlight=False, emoji=False)


def width_of(file: TextIO) -> int:
    return shutil.get_terminal_size().columns if file.isatty() else PIPED_WIDTH


def print_spans(file: TextIO, spans: Iterable[Styled]) -> None:
    """Left unwrapped, so that commands can be copied."""
    if file.isatty() or (file is sys.stdout and os.environ.get("FORCE_COLOR")):
        from rich.segment import Segment, Segments
        from rich.style import Style

        segments = Segments(Segment(text, Style.parse(style)) for text, style in spans)
        new_console(file).print(segments, crop=False, soft_wrap=True)
    else:
        file.write("".join(text for text, _ in spans))
        file.flush()


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Format a table as lines, with each column as wide as its longest text."""
    texts = [list(map(one_line, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in texts]


def print_lines(file: TextIO, lines: Iterable[Line]) -> None:
    print_spans(file, ((printable(text) + "\n", style) for text, style in lines))
