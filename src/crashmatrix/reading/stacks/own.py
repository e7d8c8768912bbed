"""Stacks as crashmatrix itself prints them, such as in a report that `why` wrote."""

import re

from crashmatrix.model.results import Frame

# A title and the lines below it, which are either fenced or indented.
_SECTION = re.compile(
    r"^(?P<kind>Native|Python) stack(?:, innermost first)?:\n"
    r"(?:\n?`{3,}\w*\n(?P<fenced>(?:[^`\n].*\n)+)|(?P<indented>(?: +\S.*\n)+))",
    re.M,
)
# The inverse of `str(Frame)`. Other tools begin a frame with a number, an address or `File`.
_FRAME = re.compile(
    r"(?!File )(?P<function>\?\?|[A-Za-z_~<].*?)"
    r"(?: at (?P<file>.+):(?P<line>\d{1,9}|\?))?(?: in (?P<module>\S+))?"
)
_MAX_LINE = 300


def stack_titled(kind: str, text: str) -> tuple[Frame, ...]:
    """Return the "Native" or the "Python" stack, or nothing if the text has several that differ."""
    stacks = set()
    for section in _SECTION.finditer(f"{text}\n"):
        if section["kind"] == kind:
            stacks.add(_frames_in(section["fenced"] or section["indented"]))
    return stacks.pop() if len(stacks) == 1 else ()


def _frames_in(lines: str) -> tuple[Frame, ...]:
    """Read the frames up to the first gap. Return nothing if a line is in another format."""
    frames = []
    for line in map(str.strip, lines.splitlines()):
        if line.startswith("..."):
            break
        if not (found := _FRAME.fullmatch(line[:_MAX_LINE])):
            return ()
        frame = Frame(
            function=None if found["function"] == "??" else found["function"],
            file=found["file"],
            line=None if found["line"] in (None, "?") else int(found["line"]),
            module=found["module"],
        )
        frames.append(frame)
    return tuple(frames) if any(frame.file or frame.module for frame in frames) else ()
