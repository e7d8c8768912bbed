"""A repro as it has been loaded and checked: a snapshot that later edits do not touch."""

from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec

from crashmatrix.model.in_place import InPlace
from crashmatrix.model.requirements import RequirementsFile
from crashmatrix.model.text import normalised_lines
from crashmatrix.model.vocabulary import Arch, Build, Check, Libc, Outcome

DEFAULT_TIMEOUT = 30.0
# What a suite's case runs, before pytest's own arguments.
PYTEST = ("-m", "pytest")
# Of the dependency group or the extra that holds what a project's tests need.
TEST_NAMES = ("test", "tests", "testing")


class Table(msgspec.Struct, frozen=True, kw_only=True, rename="kebab", omit_defaults=True):
    """A table of a configuration file."""


class Expectation(Table, frozen=True, kw_only=True):
    outcome: tuple[Outcome, ...]
    python: tuple[str, ...] = ()
    build: tuple[Build, ...] = ()
    libc: tuple[Libc, ...] = ()
    arch: tuple[Arch, ...] = ()
    check: tuple[Check, ...] = ()
    free_threaded: bool | None = None
    packages: dict[str, str] = {}
    message: str | None = None
    frame: str | None = None
    # A line that the program writes to standard output. A `fail` must then be a wrong output.
    printed: str | None = None
    flaky: bool = False


class Native(Table, frozen=True, kw_only=True):
    name: str
    sources: tuple[str, ...]
    kind: Literal["extension", "library", "executable"] = "extension"
    cflags: tuple[str, ...] = ()
    ldflags: tuple[str, ...] = ()
    cython_flags: tuple[str, ...] = ()
    package_includes: tuple[str, ...] = ()


class Origin(Table, frozen=True, kw_only=True):
    """A stranger's source tree: a release's source distribution, or else a repository's commit."""

    package: str
    repository: str = ""
    revision: str = ""


class WheelFile(msgspec.Struct, frozen=True):
    path: Path
    sha256: str
    requires_python: str = ""


class WheelFolder(msgspec.Struct, frozen=True):
    """The project's wheels in the folder of `--wheels`, as they were when the run began."""

    path: Path
    files: tuple[WheelFile, ...]
    # What else the user should know of the folder.
    notes: tuple[str, ...] = ()


class Suite(msgspec.Struct, frozen=True, kw_only=True):
    """A project's own tests, in a copy of its tree."""

    # Where the tests are: an absolute path, which may end in `@REVISION`. Empty for CPython's.
    project: str
    # Where in that pytest starts, and where the repro's own files go.
    folder: str = ""
    # As the command line gave them.
    groups: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    # One of these is installed, and the project is not built.
    wheels: WheelFolder | None = None
    # Of the tests that pytest collects, only these run; by default, all.
    only: tuple[str, ...] = ()
    # Whether those run in the order of `only` and in one process, whatever pytest's plugins want.
    in_order: bool = False
    # A test, or "(exit)". pytest is then started once, and the result is that of this test alone.
    focus: str = ""
    # Whether a project that does not compile is a result. A bisection passes over it instead.
    must_build: bool = False
    # What runs in place of pytest, as `suite_commands.words_of` gives it. The case's `run` then has
    # only what is added to that, and the ids of the tests to run.
    command: tuple[str, ...] = ()
    # Of a stranger's package, the requirement as it was asked for, or where a clone is from.
    published: str = ""
    # With a case's `origin`: the package whose installed release is laid over the tree.
    release_of: str = ""
    # The release that this meant, the day of its upload, and whether there is a later one.
    version: str = ""
    release_day: str | None = None
    is_old: bool = False
    # Without tests, the package's modules are imported and pytest does not run.
    has_tests: bool = True
    # Why the package could not be fetched, which is then each cell's result. It has no `project`.
    obstacle: tuple[Outcome, str] | None = None


class Case(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    name: str
    run: tuple[str, ...]
    control: bool = False
    expect: tuple[Expectation, ...] = ()
    env: dict[str, str] = {}
    timeout: float = DEFAULT_TIMEOUT
    repeat: int = 1
    requires_python: str | None = None
    native: tuple[Native, ...] = ()
    child_crashes: bool = True
    trace: bool = True
    # The program is meant to run for ever, so to be running at the timeout is to pass.
    endless: bool = False
    check: Check = Check.NONE
    # A native executable that runs in place of `python`.
    program: str | None = None
    # A console script of an installed package, such as `mypy`. `run` then holds its arguments.
    console_script: str | None = None
    # Lines that the program must write to standard output, in this order, or else it fails.
    prints: str | None = None
    # An error that makes the program fail if it is printed, though the exit status is 0.
    fails_on: str | None = None
    # Whether the program gets a display that nobody sees.
    display: bool = False
    # The program prints a report for `stress`. Its output is kept whole, and a suite's pytest is
    # started once, with no journal.
    explores: bool = False
    # Set where the case is a project's tests, and no repro's.
    suite: Suite | None = None
    # The tree in which it runs.
    origin: Origin | None = None
    # A package that is built though it may have a wheel, and what replaces its build's needs.
    from_source: str = ""
    build_with: tuple[str, ...] = ()
    # Set where it is the user's own command.
    in_place: InPlace | None = None

    @cached_property
    def key(self) -> str:
        """A text that only equal cases share. A case has dicts, so it cannot be hashed."""
        return repr(self)

    @property
    def suite_arguments(self) -> tuple[str, ...]:
        """The arguments for a suite's pytest or command, which the user gives after `--`."""
        return self.run if self.suite and self.suite.command else self.run[len(PYTEST) :]

    @property
    def sought_lines(self) -> tuple[str, ...]:
        """The lines of output by which the case's expectations recognise a failure."""
        return normalised_lines("\n".join(entry.printed or "" for entry in self.expect))

    @property
    def embeds_python(self) -> bool:
        return any(native.kind == "executable" for native in self.native)


class Repro(msgspec.Struct, frozen=True, kw_only=True, eq=False):
    """A loaded repro. Compared by identity, since two loads of one folder may differ."""

    name: str
    path: Path
    cases: tuple[Case, ...]
    files: dict[str, bytes]
    executables: tuple[str, ...] = ()
    title: str = ""
    links: tuple[str, ...] = ()
    default: bool = True
    # PyPI requirements, and absolute paths of local projects.
    dependencies: tuple[str, ...] = ()
    # Where a suite's dependencies were found, with the constraints, hashes and indexes there.
    requirement_files: tuple[RequirementsFile, ...] = ()
    # A script's PEP 723 block, whose `[tool.uv]` may say where its packages come from.
    script_block: dict[str, Any] = {}
    # A folder's script that has such a block. It may be a saved report's, so it is not followed.
    script_with_sources: str | None = None
    # The package folders that a script imports, and whether all of each is among its `files`.
    neighbours: dict[str, bool] = {}
    conda: tuple[str, ...] = ()
    versions: dict[str, tuple[str, ...]] = {}
