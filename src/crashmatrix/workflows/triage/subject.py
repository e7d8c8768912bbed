"""What is to be triaged: the user's own script or repro, or a stranger's report."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec

from crashmatrix.config.files import Files
from crashmatrix.config.repro_file import make_repro
from crashmatrix.config.repros import REPRO_FILE, load_repro
from crashmatrix.config.tables import located
from crashmatrix.model.cells import CellOptions
from crashmatrix.model.command_line import shell_word
from crashmatrix.model.errors import UsageError
from crashmatrix.model.privacy import expanded, shareable_requirement
from crashmatrix.model.repro import Case, Repro
from crashmatrix.model.text import printable
from crashmatrix.workflows.triage.reading.report import MAX_REPORT_BYTES, extract

STANDARD_INPUT = Path("-")


class Subject(msgspec.Struct, frozen=True, kw_only=True):
    repro: Repro
    is_report: bool = False
    notes: tuple[str, ...] = ()


def load_subject(path: Path, blocks: Sequence[int], destination: Path | None) -> Subject:
    """A report's repro takes its name and path from the folder that it will be saved in."""
    piped = path == STANDARD_INPUT
    path = expanded(path)
    if path.is_dir() or path.suffix in (".py", ".pyw") or path.name == REPRO_FILE:
        if blocks:
            raise UsageError("--block chooses among a report's blocks; --case chooses a case")
        return Subject(repro=load_repro(path))
    try:
        with sys.stdin.buffer if piped else path.open("rb") as file:
            data = file.read(MAX_REPORT_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    home = Path(os.path.abspath(destination or ("report" if piped else path)))
    with located("standard input" if piped else path):
        found = extract(data, blocks)
        files = Files({name: text.encode() for name, text in found.files.items()})
        name = home.name if destination else home.stem
        repro = make_repro(name, home, found.table, files, None)
    return Subject(repro=repro, is_report=True, notes=found.notes)


def command_of(case: Case, options: CellOptions) -> str:
    """How to start the program by hand."""
    env = case.env | dict(options.env)
    variables = [f"{name}={shell_word(value)}" for name, value in env.items()]
    return " ".join([*variables, "python", *map(shell_word, (*options.python_args, *case.run))])


def describe(subject: Subject, options: CellOptions) -> str:
    """All of what would run. Nothing is cut, since this is what the user agrees to."""
    repro, (case,) = subject.repro, subject.repro.cases
    lines = []
    for name, content in repro.files.items():
        code = content.decode().removesuffix("\n").split("\n")
        lines += [f"--- {name}", *(f"  | {line}".rstrip() for line in code)]
    lines.append("---")
    for native in case.native:
        flags = (*native.cython_flags, *native.cflags, *native.ldflags)
        lines.append(f"builds:   {native.name} from {' '.join([*native.sources, *flags])}")
    lines.append(f"runs:     {command_of(case, options)}")
    packages = map(shareable_requirement, (*repro.dependencies, *options.requirements))
    lines.append(f"packages: {', '.join(packages) or 'none'}")
    text = "\n".join([*lines, *(f"note: {note}" for note in subject.notes)])
    # `printable` would drop an escape sequence, and with it any code that hides inside.
    return printable(text.replace("\x1b", "\\x1b"))
