"""Untrusted text in Markdown: it makes no mention, link, tag, fence or workflow command.

GitHub finds mentions after it has undone backslash escapes, and leaves only code alone. So
whatever is not plainly harmless is written as code.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING

from crashmatrix.model.text import one_line, printable

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_BACKTICKS = re.compile(r"`+")
_PLAIN_WORDS = re.compile(
    r"[^\W_](?:[^\W_]|[ ,.;()%=+'-]|:(?= |\d\d(?!\w))|(?<=[^\W_])_(?=[^\W_]))*"
)
_ACTIVE_WORDS = re.compile(r"^\d+[.)]( |$)|www\.|gh-\d", re.IGNORECASE)


def code(text: str) -> str:
    """Return text as inline code on one line, or "" for empty text."""
    if not (line := one_line(text)):
        return ""
    ticks = _more_backticks_than(line)
    gap = " " if "`" in (line[0], line[-1]) else ""
    return f"{ticks}{gap}{line}{gap}{ticks}"


def words(text: str) -> str:
    """Return text on one line, as code if Markdown would otherwise interpret it."""
    line = one_line(text)
    return line if _PLAIN_WORDS.fullmatch(line) and not _ACTIVE_WORDS.search(line) else code(line)


def as_text(markdown: str) -> str:
    """Return one line of Markdown as plain text, for a terminal."""
    (line,) = _parser().parseInline(markdown)
    return "".join(token.content for token in line.children or ())


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt  # slow to import, and most commands have no need

    return MarkdownIt("commonmark")


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table. The cells must be escaped already, by `code` or `words`."""
    lines = (headings, ["---"] * len(headings), *rows)
    return "\n".join(f"| {' | '.join(map(_without_bars, line))} |" for line in lines)


def fenced(text: str, language: str = "text") -> str:
    """Return a fenced code block, which must start a line outside any list or quotation."""
    body = printable(text).strip("\n")
    fence = _more_backticks_than(body + " ``")
    return f"{fence}{language}\n{body}\n{fence}"


def folded(summary: str, markdown: str) -> str:
    """Return a collapsed `<details>` section. `summary` is not escaped."""
    return f"<details>\n<summary>{summary}</summary>\n\n{markdown}\n\n</details>"


def alert(kind: str, markdown: str) -> str:
    """Return a GitHub alert of one line. `kind` is NOTE, WARNING or CAUTION."""
    return f"> [!{kind}]\n> {markdown}"


def within(limit: int, blocks: Iterable[str], rest: str) -> list[str]:
    """Return the first blocks that fit in `limit` bytes, and `rest` if any is left out."""
    kept: list[str] = []
    room = limit - size_of([rest])
    for block in blocks:
        if (room := room - size_of([block])) < 0:
            return [*kept, rest]
        kept.append(block)
    return kept


def document(blocks: Iterable[str]) -> str:
    """Join blocks with a blank line between them, except between the items of a list."""
    text, in_list = [], False
    for block in blocks:
        text += ["\n" if in_list and block.startswith("- ") else "\n\n", block]
        in_list = block.startswith("- ") and "\n\n" not in block
    return "".join(text[1:]) + "\n"


def size_of(blocks: Iterable[str]) -> int:
    """Return the blocks' size in bytes, with a blank line after each."""
    return sum(len(block.encode()) + 2 for block in blocks)


def _more_backticks_than(text: str) -> str:
    return max(_BACKTICKS.findall(text), key=len, default="") + "`"


def _without_bars(markdown: str) -> str:
    return markdown.replace("|", "\\|")
