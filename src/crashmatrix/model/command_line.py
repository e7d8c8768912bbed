"""The commands that results offer for copying."""

import shlex
from collections.abc import Iterable


def command_line(command: str, path: str, options: Iterable[tuple[str, object]]) -> str:
    """An option whose value is True stands alone; with None or False it is left out."""
    words = ["crashmatrix", command, path]
    for flag, value in options:
        if value is True:
            words.append(flag)
        elif value is not None and value is not False:
            words += [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]
    return shlex.join(words)
