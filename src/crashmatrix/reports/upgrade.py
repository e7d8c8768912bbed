"""What results from before `rerun_arguments` hold only in another form."""

import shlex
from typing import Any

import msgspec

from crashmatrix.model.command_line import CommandLine
from crashmatrix.model.results import CellResult

_LISTS = {"--case": "cases", "--with": "requirements", "--python-arg": "python_args"}
_SINGLE = ("provider", "repeat", "timeout", "padding")


def rerun_arguments(cell: CellResult) -> CommandLine | None:
    """None if the cell has no command of `run`."""
    if cell.rerun_arguments:
        return cell.rerun_arguments
    try:
        program, command, path, *rest = shlex.split(cell.rerun)
        fields: dict[str, Any] = {"paths": [path]}
        for word in (words := iter(rest)):
            flag, equals, value = word.partition("=")
            name = _LISTS.get(flag, flag.removeprefix("--"))
            value = "true" if name == "container" else value if equals else next(words, "")
            single = name in (*_SINGLE, "container")
            fields[name] = value if single else [*fields.get(name, ()), value]
        arguments = msgspec.convert(fields, CommandLine, strict=False)
    except (ValueError, msgspec.ValidationError):
        return None
    return arguments if (program, command) == ("crashmatrix", "run") else None
