"""Where commands write what they found."""

import io
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

import click
import msgspec

from crashmatrix.model.errors import UsageError
from crashmatrix.model.text import printable_json

output_option = click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, dir_okay=False),
    callback=lambda _context, _option, path: None if path == Path("-") else path,
    metavar="FILE",
    help="Write this file instead of standard output.",
)


def write(output: Path | None, content: bytes) -> None:
    if output is None:
        sys.stdout.buffer.write(content)
        sys.stdout.flush()
        return
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_bytes(content)
    except OSError as error:
        raise UsageError(f"cannot write {output}: {error.strerror}") from error


def print_json(document: object) -> None:
    write(None, printable_json(msgspec.json.encode(document)) + b"\n")


def show(output: Path | None, printer: Callable[[TextIO], None]) -> None:
    """Let `printer` write to standard output, or to the file `output` without colour."""
    if output is None:
        printer(sys.stdout)
    else:
        text = io.StringIO()
        printer(text)
        write(output, text.getvalue().encode())
