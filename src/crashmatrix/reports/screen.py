"""Where styled text goes: a terminal, a pipe or a file. rich is imported only for colour."""

import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TextIO

from crashmatrix.model.text import one_line, printable

if TYPE_CHECKING:
    from rich.console import Console

PIPED_WIDTH = 100
# The styles of commands and of stack frames, which must stay on one line to be copied.
_NEVER_WRAPPED = ("cyan", "dim")
_INDENT = re.compile(r" *(- )?")

# Text, and the name of its style.
Styled = tuple[str, str]
# A span that is a whole line, without its end.
Line = Styled


def new_console(file: TextIO) -> "Console":
    """Return a rich console that takes nothing in a program's output for markup."""
    from rich.console import Console

    width = None if file.isatty() else PIPED_WIDTH
    return Console(file=file, width=width, markup=False, highlight=False, emoji=False)


def width_of(file: TextIO) -> int:
    return shutil.get_terminal_size().columns if file.isatty() else PIPED_WIDTH


def print_spans(file: TextIO, spans: Iterable[Styled]) -> None:
    """Print styled text as it is, with colour only on a terminal."""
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


def wrapped(text: str, width: int, hanging: str = "") -> list[str]:
    """Break one line at spaces, and start each further line with `hanging`."""
    # A range of versions stays on one line, so that it can be read and found as one.
    glued = re.sub(r"(?<=\d) to (?=\d)| tried\)", lambda found: found[0].replace(" ", "\0"), text)
    lines = textwrap.wrap(
        glued, width, subsequent_indent=hanging, break_long_words=False, break_on_hyphens=False
    )
    return [line.replace("\0", " ") for line in lines] or [""]


def wrapped_lines(lines: Iterable[Line], width: int) -> Iterator[Line]:
    """Wrap each line below its own indent or bullet, and leave commands and stacks whole."""
    for text, style in lines:
        for line in printable(text).split("\n"):
            indent = _INDENT.match(line)
            hanging = " " * (indent.end() if indent else 0)
            for part in [line] if style in _NEVER_WRAPPED else wrapped(line, width, hanging):
                yield part, style


def print_lines(file: TextIO, lines: Iterable[Line]) -> None:
    """Print lines. They are wrapped for a terminal, and left whole for `grep` in a pipe."""
    if file.isatty():
        lines = wrapped_lines(lines, width_of(file))
    print_spans(file, ((printable(text) + "\n", style) for text, style in lines))
