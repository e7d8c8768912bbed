"""What logs, terminals and quotations add to the lines that a program printed."""

import re
from functools import lru_cache

from crashmatrix.model.text import printable

_TIMESTAMP = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.,]{0,10}(?:Z|[+-]\d\d:?\d\d)?"
_PREFIXES = (
    # A quotation.
    r" {0,3}> ?",
    # `gh run view --log` names the job and the step.
    rf"[^\t\n]{{1,200}}\t[^\t\n]{{1,200}}\t\ufeff?{_TIMESTAMP} ?",
    # GitHub Actions, Azure and `docker logs -t`. GitLab adds the stream, such as `01E`.
    rf"\ufeff?{_TIMESTAMP}(?: [0-9a-f]{{2}}[OE]\+?)? ?",
    # Jenkins and Buildkite.
    rf"\[{_TIMESTAMP}\] ?",
    r"\[?\d\d:\d\d:\d\d(?:\.\d{1,9})?\]? ?",
    # BuildKit gives the step and the seconds, and only the seconds where it repeats a failure.
    r"(?:#\d{1,4} )?\d{1,6}\.\d{1,3}(?: |$)",
    # docker compose.
    r"[\w.-]{1,60} {1,40}\|(?: |$)",
    # journalctl and syslog.
    r"\w{3} [ \d]\d \d\d:\d\d:\d\d [\w.-]{1,64} [\w.@-]{1,64}(?:\[\d{1,9}\])?: ?",
    # Open MPI names the host and the process, and torchrun the rank.
    r"\[[\w.-]{1,64}:\d{1,9}\] |\[rank\d{1,6}\]: ?",
    # pytest, on the lines of an exception.
    r"E {3,}",
)
# One log may be inside another, as BuildKit's is in a CI's, and the whole may be indented.
_MARGIN = re.compile(rf"^(?: {{0,8}}(?:{'|'.join(_PREFIXES)})){{1,8}}", re.M)
# `gh` spells out the escape character, and a browser replaces it.
_SPELLED_COLOUR = re.compile(r"(?:\^\[|\ufffd|\u241b)\[[\d;]{0,20}[mK]")


@lru_cache(maxsize=4)
def without_prefixes(text: str) -> str:
    """Return the lines as the program printed them, without colours and without a log's margin."""
    text = printable("\n".join(text.splitlines())).replace("\xa0", " ")
    text = _MARGIN.sub("", _SPELLED_COLOUR.sub("", text))
    return "\n".join(line.rstrip() for line in text.split("\n"))
