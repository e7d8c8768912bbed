"""What the parts of a report say, each with the line at which it says so."""

from typing import Literal

import msgspec

Language = Literal["python", "cython", "c", "c++", "data"]


class Source(msgspec.Struct, frozen=True, kw_only=True):
    language: Language
    text: str
    line: int
    name: str | None = None
    # What was done to the text to make it code.
    mends: tuple[str, ...] = ()
    # The words above it call it a workaround, or say that it does not crash.
    said_to_work: bool = False


class Command(msgspec.Struct, frozen=True, kw_only=True):
    """One start of Python."""

    line: int
    flags: tuple[str, ...] = ()
    # With `code`, that code's arguments; otherwise a script or `-m`, and its arguments.
    arguments: tuple[str, ...] = ()
    code: str | None = None
    env: dict[str, str] = {}
    shows_crash: bool = False


class Recipe(msgspec.Struct, frozen=True, kw_only=True):
    """How a compiler's command line, or a setup.py, builds one file."""

    sources: tuple[str, ...]
    name: str | None = None
    flags: tuple[str, ...] = ()
    cython_flags: tuple[str, ...] = ()


class Install(msgspec.Struct, frozen=True):
    requirement: str
    line: int


class Clues(msgspec.Struct, kw_only=True):
    """Filled block by block."""

    sources: list[Source] = []
    commands: list[Command] = []
    recipes: list[Recipe] = []
    installs: list[Install] = []
    requirement_files: list[str] = []
    exported: dict[str, str] = {}
    # Blocks that got a command's file name although other blocks fit it too.
    guessed: list[Source] = []
    notes: list[str] = []
