"""Reading standard error: what a program said, and where its exception was raised."""

import re
from functools import lru_cache

from crashmatrix.model.results import Frame

# Python and the compilers quote the source, which holds messages that were never printed.
_QUOTED_SOURCE = re.compile(
    r'^[ |]*File ".*", line \d+(?:, in .*)?\n(?:(?: +\| )? {4}.*\n)*'
    r"|(?<=\.\.\.\]\n)(?: {4}.*\n)+"
    r"|^(?P<warning>\S.*:\d+: \w*Warning: .*\n)  \S.*\n"
    r"|^ +\d+ \| .*\n"
    r"|^-{60}\n\.\.\.\n(?:.*\n){1,8}?-{60}\n",
    re.M,
)
_FRAME = re.compile(r'^  File "(.*)", line (\d+), in (.*)$', re.M)


@lru_cache(maxsize=512)
def without_quoted_source(stderr: str) -> str:
    return _QUOTED_SOURCE.sub(lambda found: found["warning"] or "", stderr)


@lru_cache(maxsize=512)
def raised_at(stderr: str) -> tuple[Frame, ...]:
    """The frames of the last traceback, innermost first. A repro's own files are relative."""
    _, marker, last = stderr.rpartition("Traceback (most recent call last):\n")
    return tuple(
        Frame(function=function, file=file.removeprefix("./"), line=int(line))
        for file, line, function in reversed(_FRAME.findall(last if marker else ""))
    )
