"""The one place where a stored cell gains what the crashmatrix that wrote it did not record.

Whatever reads a stored cell calls `read_cell`, so no other code needs to know a result's age.
"""

import shlex
from typing import Any

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.classify.failed_tests import ran_no_test, with_failed_tests
from crashmatrix.model.command_line import CommandLine
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Outcome

_RENAMED_OPTIONS = {"--case": "cases", "--with": "requirements", "--python-arg": "python_args"}
_ALSO_SEEN = "also seen as "
_SINGLE_VALUED = ("provider", "repeat", "timeout", "padding")


def read_cell(stored: str | bytes | msgspec.Raw) -> CellResult:
    """Decode the JSON of one stored cell, and upgrade it."""
    return upgraded(msgspec.json.decode(stored, type=CellResult))


def upgraded(cell: CellResult) -> CellResult:
    """Fill in what follows from the cell's other fields. Today's results come back unchanged."""
    if cell.rerun_arguments is None:
        cell = replace(cell, rerun_arguments=_parse_rerun_command(cell.rerun))
    if cell.outcome is Outcome.FAIL and not cell.tests:
        cell = replace(cell, message=with_failed_tests(cell.message, cell.stdout, cell.stderr))
    if cell.outcome is Outcome.PASS and not cell.tests and ran_no_test(cell.stdout, cell.stderr):
        cell = replace(cell, ran_no_test=True)
    if not cell.other_signatures:
        notes = (note for note in cell.notes if note.startswith(_ALSO_SEEN))
        cell = replace(
            cell, other_signatures=tuple(note.removeprefix(_ALSO_SEEN) for note in notes)
        )
    return cell


def _parse_rerun_command(command: str) -> CommandLine | None:
    """Return the arguments of a `crashmatrix run` command, or None for any other text."""
    try:
        program, subcommand, path, *options = shlex.split(command)
    except ValueError:
        return None
    if (program, subcommand) != ("crashmatrix", "run"):
        return None
    fields: dict[str, Any] = {"paths": [path]}
    words = iter(options)
    for word in words:
        flag, equals, value = word.partition("=")
        name = _RENAMED_OPTIONS.get(flag, flag.removeprefix("--"))
        if name == "container":
            fields[name] = True
            continue
        if not equals:
            value = next(words, "")
        if name in _SINGLE_VALUED:
            fields[name] = value
        else:
            fields.setdefault(name, []).append(value)
    try:
        return msgspec.convert(fields, CommandLine, strict=False)
    except msgspec.ValidationError:
        return None
