"""What the parts of a report say, each with the line at which it says so."""

from typing import Literal

import msgspec
from msgspec.structs import replace

from crashmatrix.model.text import one_line
from crashmatrix.reading.statements import Statement, Topic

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
    """One start of Python, or of a package's console script."""

    line: int
    # As the report gives it, without variables and wrappers.
    text: str = ""
    tool: str | None = None
    flags: tuple[str, ...] = ()
    # With `code`, that code's arguments; otherwise a script or `-m`, and its arguments.
    arguments: tuple[str, ...] = ()
    code: str | None = None
    env: dict[str, str] = {}
    shows_crash: bool = False


class ShellCommand(msgspec.Struct, frozen=True, kw_only=True):
    """Any simple command, without its wrappers and redirections."""

    line: int
    words: tuple[str, ...]
    env: dict[str, str] = {}
    shows_crash: bool = False
    unread: tuple[str, ...] = ()


class Recipe(msgspec.Struct, frozen=True, kw_only=True):
    """How a compiler's command line, or a setup.py, builds one file."""

    sources: tuple[str, ...]
    name: str | None = None
    flags: tuple[str, ...] = ()
    cython_flags: tuple[str, ...] = ()


class Clues(msgspec.Struct, kw_only=True):
    """The code, commands and packages of a report, collected block by block."""

    report: str = ""
    # The words that may start a console script, each with its package.
    tools: dict[str, str] = {}
    sources: list[Source] = []
    commands: list[Command] = []
    shell_commands: list[ShellCommand] = []
    recipes: list[Recipe] = []
    # Each requirement, and each file of them, after the line that installs it.
    installs: list[tuple[int, str]] = []
    requirement_files: list[tuple[int, str]] = []
    # Packages that come from conda, with their versions.
    conda: dict[str, str | None] = {}
    # Those that a command installs as `name=version=build`, with that spec.
    conda_builds: dict[str, str] = {}
    listed_from_pypi: set[str] = set()
    exported: dict[str, str] = {}
    # Blocks that got a command's file name although other blocks fit it too.
    guessed: list[Source] = []
    notes: list[str] = []
    unusable: list[Statement] = []

    def file(self, name: str | None) -> Source | None:
        """Return the last block of that name."""
        return next((file for file in reversed(self.sources) if name and file.name == name), None)

    def obstacles(self) -> tuple[Statement, ...]:
        """Return the first twenty commands that cannot be run, in the report's order."""
        return tuple(sorted(dict.fromkeys(self.unusable), key=lambda command: command.line)[:20])

    def left_out(self, line: int, subject: str, remedy: str = "") -> None:
        self.notes.append(f"line {line}: {subject} is left out{remedy and '; '}{remedy}")

    def cannot_run(self, command: str, line: int, reason: str) -> None:
        statement = Statement(topic=Topic.UNUSABLE_COMMAND, name=reason, line=line)
        self.unusable.append(replace(statement, value=one_line(command[:200])))
