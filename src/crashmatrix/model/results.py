"""The result of a cell, as it is stored and printed as JSON."""

import msgspec
from msgspec.structs import replace

from crashmatrix.model.command_line import CommandLine
from crashmatrix.model.environment import Environment, EnvRequest
from crashmatrix.model.in_place import HookLog
from crashmatrix.model.privacy import shareable
from crashmatrix.model.vocabulary import Check, Disturbance, Fault, Outcome, Phase, Verdict


class Frame(msgspec.Struct, frozen=True, kw_only=True):
    function: str | None = None
    file: str | None = None
    line: int | None = None
    module: str | None = None

    def __str__(self) -> str:
        place = f" at {self.file}:{self.line or '?'}" if self.file else ""
        return f"{self.function or '??'}{place}" + (f" in {self.module}" if self.module else "")


class Stack(msgspec.Struct, frozen=True, kw_only=True):
    """One thread of a program that hung."""

    child: bool = False
    main_thread: bool = True
    running: bool = False
    frames: tuple[Frame, ...] = ()


class Library(msgspec.Struct, frozen=True):
    """A native library that a program had loaded: its file's name, and the package that owns it."""

    name: str
    package: str | None = None


class Cause(msgspec.Struct, frozen=True, kw_only=True):
    """What a check knows of a fault, beyond where it happened. Stacks are innermost first."""

    kind: Fault
    # "read", "write", "free" or "call", where that is known.
    access: str = ""
    # In the tool's own words.
    detail: str = ""
    freed: tuple[Frame, ...] = ()
    allocated: tuple[Frame, ...] = ()
    # Of a race, the other thread's part in it.
    other: tuple[Frame, ...] = ()
    other_access: str = ""
    # Of a leak, what each run leaves behind. An object is one block of memory, or a few.
    blocks: int | None = None
    references: int | None = None
    # Objects by their type, and blocks by the Python line that made them.
    types: dict[str, int] = {}
    lines: dict[str, int] = {}


class LaterAttempt(msgspec.Struct, frozen=True):
    """How a later run, merged with this result's, failed to run the cell."""

    outcome: Outcome
    message: str


class ExcusedRun(msgspec.Struct, frozen=True, kw_only=True):
    """A run that does not count, because something outside the program disturbed it."""

    outcome: Outcome
    disturbance: Disturbance
    # What was measured, in words.
    measured: str
    test: str | None = None
    runs: int = 1


class SuiteFailure(msgspec.Struct, frozen=True, kw_only=True):
    """A test that failed, crashed or hung. Fields that a cell has too mean the same."""

    # pytest's node id; of a file, if it could not be collected; or a phase, as in "(exit)".
    id: str
    outcome: Outcome
    signature: str | None = None
    during: Phase = Phase.TEST
    message: str = ""
    signal: str | None = None
    child: bool = False
    # Set if it happened while a fixture that outlives a test was torn down: "session fixture db".
    teardown_of: str = ""
    # How the test ends when it is run by itself, if that was tried.
    alone: Outcome | None = None
    # The fewest earlier tests without which it does not fail, in their order. A file stands for
    # its collection, with none of its tests. Empty if they were not found, or none is needed.
    after: tuple[str, ...] = ()
    # pytest's arguments that were seen to show the failure with just those.
    after_arguments: tuple[str, ...] = ()
    # How many tests and files were still suspected when the search for those ran out of time.
    suspects_left: int | None = None
    counts: dict[Outcome, int] = {}
    frames: tuple[Frame, ...] = ()
    threads: tuple[Stack, ...] = ()
    python_stack: tuple[Frame, ...] = ()
    cause: Cause | None = None
    # pytest's account of a failure, or what the test had written when it crashed.
    details: str = ""
    rerun: str = ""


class SuiteEntry(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    # An `Outcome`, or an `Aside`.
    outcome: str
    seconds: float = 0.0
    # Why it was skipped, not run or not checked.
    reason: str = ""


class SuiteResult(msgspec.Struct, frozen=True, kw_only=True):
    counts: dict[str, int]
    # The gravest first.
    failures: tuple[SuiteFailure, ...] = ()
    # Every test in pytest's order, and every failure that is none.
    results: tuple[SuiteEntry, ...] = ()
    # pytest's arguments but for those that name tests.
    options: tuple[str, ...] = ()
    # The tests that did not fail although a child process of theirs crashed, with that crash.
    child_crashes: tuple[SuiteFailure, ...] = ()
    # Seen only when pytest was started without the earlier tests, so no test is blamed for them.
    restart_failures: tuple[SuiteFailure, ...] = ()


class Published(msgspec.Struct, frozen=True, kw_only=True):
    """The stranger's package whose suite a cell ran."""

    # As it was asked for.
    requirement: str
    # Empty if no release was found.
    version: str = ""
    # Without tests, a `pass` means only that its modules could be imported.
    has_tests: bool = True


class CellResult(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    repro: str
    case: str
    control: bool = False
    request: EnvRequest
    environment: Environment | None = None
    # The packages as asked for, by `[versions]` and `--with`; then as installed.
    requested_packages: tuple[str, ...] = ()
    packages: dict[str, str] = {}
    package_builds: dict[str, str] = {}
    # Of each local project, the commit or the state of its sources; and what built them.
    projects: dict[str, str] = {}
    build_packages: dict[str, str] = {}
    # With `--wheels`, the name of the file that was installed.
    wheel: str | None = None
    # Their extension modules; and those that a suite imported, if it came to its end.
    extensions: tuple[str, ...] = ()
    imported_extensions: tuple[str, ...] | None = None
    # Their .pyx files on which the build did not run Cython.
    untranslated: tuple[str, ...] = ()
    compiler: str | None = None
    # Of a suite's command such as `make`: tests failed, which may hide what its later steps do.
    may_hide_steps: bool = False
    check: Check | None = None
    outcome: Outcome
    signal: str | None = None
    exit_code: int | None = None
    child: bool = False
    message: str = ""
    # Of a pass or a hang: an exception that ended a thread, task, child process or exit handler.
    ignored_exception: str = ""
    # The case's expected messages that it printed, but that hiding a secret took out of its output.
    hidden_messages: tuple[str, ...] = ()
    # Of a pass: the program is a test runner, and it skipped every test.
    ran_no_test: bool = False
    # Of a `fail`: the run would have passed, but a line of the case's `prints` is missing.
    wrong_output: bool = False
    # Of a wrong output: the printed line that is most like the missing one, if there is any.
    closest_line: str = ""
    # Lines of standard output that bear on `prints` or `printed`, even if `stdout` was cut there.
    printed_lines: tuple[str, ...] = ()
    counts: dict[Outcome, int] = {}
    verdict: Verdict
    expected: tuple[Outcome, ...] = ()
    expected_flaky: bool = False
    signature: str | None = None
    # Those of its other runs. Only a cell's first few crashes are unwound, so there may be more.
    other_signatures: tuple[str, ...] = ()
    frames: tuple[Frame, ...] = ()
    threads: tuple[Stack, ...] = ()
    python_stack: tuple[Frame, ...] = ()
    cause: Cause | None = None
    # Of a crash or a hang, in load order.
    libraries: tuple[Library, ...] = ()
    # The test that was running, if the case runs pytest.
    test: str | None = None
    # Of a project's suite.
    tests: SuiteResult | None = None
    published: Published | None = None
    # An extension module turned the GIL back on in a free-threaded interpreter.
    gil_enabled: bool = False
    # What spoilt a first run, which was set aside for a later one.
    disturbed_by: Disturbance | None = None
    excused: tuple[ExcusedRun, ...] = ()
    notes: tuple[str, ...] = ()
    # Those of the notes that limit what the result shows. Every report has them.
    caveats: tuple[str, ...] = ()
    older_than: LaterAttempt | None = None
    stdout: str = ""
    stderr: str = ""
    seconds: float = 0.0
    # The repro's path as `rerun` gives it.
    path: str = ""
    rerun: str = ""
    rerun_arguments: CommandLine | None = None
    # Only of the user's own command.
    hook_log: HookLog | msgspec.UnsetType = msgspec.UNSET

    def with_caveats(self, *caveats: str) -> "CellResult":
        new = tuple(caveat for caveat in dict.fromkeys(caveats) if caveat not in self.caveats)
        return replace(self, notes=(*self.notes, *new), caveats=(*self.caveats, *new))

    @property
    def needs_attention(self) -> bool:
        return self.verdict.unexpected or self.outcome is Outcome.ERROR

    def with_rerun(self, arguments: CommandLine) -> "CellResult":
        stored = arguments.with_settings(shareable)
        if stored.pytest_args:
            stored = replace(stored, pytest_args=tuple(map(shareable, stored.pytest_args)))
        return replace(self, rerun=arguments.text("run"), rerun_arguments=stored)

    @property
    def runs(self) -> int:
        return sum(self.counts.values())

    @property
    def flaky(self) -> bool:
        return len(self.counts) > 1

    @property
    def rate(self) -> float:
        """The share of runs that had `outcome`."""
        return self.counts.get(self.outcome, 0) / self.runs if self.runs else 0.0
