"""Choose which file is reduced, and which part of it."""

import codecs
import posixpath
import re
from itertools import pairwise

import msgspec
from msgspec.structs import replace

from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import UsageError

_BLOCK = re.compile(rb"^# /// script[ \t\r]*\n(?:#.*\n)*# ///[ \t\r]*$\n?", re.M)
_ONLY_COMMENTS = re.compile(rb"(?:[ \t\r]*(?:#.*)?\n)*")


class Script(msgspec.Struct, frozen=True):
    name: str
    # The PEP 723 block, which says how the script is run and so must stay.
    header: bytes
    body: bytes


def script_of(cell: Cell, named: str | None = None, test: str | None = None) -> Script:
    """Return the named file, or else the one that the case runs or that holds its test."""
    files, run = cell.repro.files, cell.case.run
    scripts = [name for name in files if name.endswith(".py")]
    if named:
        guesses = [named]
    else:
        guesses = []
        if test:
            guesses.append(test.partition("::")[0])
        if cell.repro.path.name in run:
            guesses.append(cell.repro.path.name)
        for word, module in pairwise(run):
            if word == "-m":
                guesses.append(f"{module.replace('.', '/')}.py")
        for word in run:
            if (file := word.partition("::")[0]).endswith(".py"):
                guesses.append(file)
        if len(scripts) == 1:
            guesses += scripts
    for name in map(posixpath.normpath, guesses):
        if name in files:
            return Script(name, *split_header(files[name]))
    problem = f"it has no file {named}" if named else "it is not clear which file to reduce"
    hint = f"give --file with one of {', '.join(scripts)}" if scripts else "it has no Python file"
    raise UsageError(f"{cell.repro.name}: {problem}; {hint}")


def split_header(source: bytes) -> tuple[bytes, bytes]:
    """Split a script into its PEP 723 block, if it has one, and the rest."""
    text = source.removeprefix(codecs.BOM_UTF8)
    if not (block := _BLOCK.search(text)):
        return b"", source
    if _ONLY_COMMENTS.fullmatch(text[: block.start()]):
        return text[: block.end()], text[block.end() :]
    return block[0].rstrip() + b"\n", text[: block.start()] + text[block.end() :]


def with_body(cell: Cell, script: Script, body: bytes) -> Cell:
    files = cell.repro.files | {script.name: script.header + body}
    return replace(cell, repro=replace(cell.repro, files=files))
