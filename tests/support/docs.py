"""Reading the commands out of the documentation."""

import re

from markdown_it import MarkdownIt


def blocks_of(page):
    return [token for token in MarkdownIt().parse(page.read_text()) if token.type == "fence"]


def steps_of(block):
    """Each command, with the lines that it is shown to print."""
    if block.info == "sh":
        return [(line, []) for line in block.content.splitlines()]
    parts = re.split(r"(?m)^\$ ", block.content)[1:] if block.info == "console" else []
    steps = (part.splitlines() for part in parts)
    return [(command, [e for e in shown if e not in ("", "...")]) for command, *shown in steps]
