"""What a runtime is asked to do and what it answers. These are the supervisor's messages too."""

import re

import msgspec

from crashmatrix.model.limits import Limits, Resource
from crashmatrix.model.results import Frame, Stack

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
OUTPUT_BYTES_KEPT = 16 * 1024
LIMITS_PAGE = "see docs/platforms.md#limits"
# The caveat of a confined run that shows a sign of a refusal.
REFUSED = (
    "it ran confined, without the network or the right to change files or signal other processes, "
    "and may have failed for that reason (see docs/safety.md#confinement)"
)
# In a job that `has_logs`, this stands for their folder. No real argument or variable can hold it.
LOGS = "\0"


class Confinement(msgspec.Struct, frozen=True, kw_only=True):
    """A confined program can change only its scratch folder, and reach no network or process."""

    # Where the kernel allows, writes to these folders succeed and are thrown away.
    shadowed: tuple[str, ...]
    # What it needs from them or from elsewhere, such as the cache.
    readable: tuple[str, ...]
    # A stranger reads only that and the `system`, without its `hidden` folders.
    is_stranger: bool = False
    system: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    # The cache entry that a build fills.
    writable: tuple[str, ...] = ()


class Job(msgspec.Struct, frozen=True, kw_only=True):
    argv: tuple[str, ...]
    # The whole environment, but that HOME and TMPDIR default to a new scratch folder.
    env: dict[str, str]
    timeout: float
    # Whether it starts a program of the repro or of a package, and not `python`.
    is_own_program: bool = False
    # Without `cwd`, the program runs in a new folder that holds `files` and `copies`.
    cwd: str | None = None
    # A folder that is copied into that one first, with its links, empty folders, modes and times.
    tree: str | None = None
    files: dict[str, bytes] = {}
    copies: dict[str, str] = {}
    links: dict[str, str] = {}
    executables: tuple[str, ...] = ()
    # Where in that folder it starts.
    start: str = ""
    padding: int = 0
    collect: tuple[str, ...] = ()
    keep: int = OUTPUT_BYTES_KEPT
    # Texts whose lines are kept even from the part of the output that is cut.
    sought: tuple[str, ...] = ()
    # Whole lines of standard output, as `normalised_lines` gives them: those that must come in
    # this order, and those to report if they come at all.
    expected_lines: tuple[str, ...] = ()
    sought_lines: tuple[str, ...] = ()
    trace: bool = False
    child_crashes: bool = True
    libdw: str | None = None
    # The folder with the names that earlier crashes found for places in binaries.
    places: str | None = None
    # Whether a thread that has crashed or hung is made to write down its Python stack.
    python_stack: bool = False
    dump_on_timeout: bool = False
    # Under emulation: where the program's libc is, and a library to load into it alone.
    sysroot: str | None = None
    preload: str | None = None
    # The words that go before any arm64 program that the job starts.
    emulator: tuple[str, ...] = ()
    # The words that go before `argv`: a tool that runs the program, and alone knows its stacks.
    launcher: tuple[str, ...] = ()
    # A tool writes to files, where no test runner or parent process can swallow its report.
    has_logs: bool = False
    # The program tells of its steps in `.journal` beside the logs, and `timeout` is for each.
    journal: bool = False
    # Whether `timeout` also limits the time before its first step, which may never come.
    is_timed_from_start: bool = False
    # The X server to start for the program, which gets DISPLAY and XAUTHORITY.
    display: str | None = None
    # None for a tool. The runtime fills in the limits that are left open.
    limits: Limits | None = None
    # The cache entry that a build fills. Its growth counts towards the disk limit.
    entry: str | None = None
    confinement: Confinement | None = None

    def mentions(self, pattern: bytes) -> bool:
        """Tell whether the pattern matches in one of the repro's own files."""
        return any(re.search(pattern, content) for content in self.files.values())


class Crash(msgspec.Struct, frozen=True, kw_only=True):
    signal: int
    child: bool
    # Standard error as it stood when the signal came.
    last_words: str
    frames: tuple[Frame, ...] = ()
    stack_overflow: bool = False
    problem: str = ""
    python_dump: str = ""
    # The paths of the process's native libraries, in load order.
    libraries: tuple[str, ...] = ()


class Process(msgspec.Struct, frozen=True, kw_only=True):
    """A Python process of the user's command, as it was started."""

    # The absolute path that was executed. Links are not resolved, since a venv's python is one.
    executable: str
    # What followed it. A script with a `#!` line is the first of these.
    arguments: tuple[str, ...]
    folder: str
    env: dict[str, str]
    # The file that was its standard input, if that was a regular file.
    input_file: str | None = None
    # Whether its standard input was a pipe, which cannot be read again.
    has_piped_input: bool = False


class Log(msgspec.Struct, frozen=True, kw_only=True):
    """A file that a tool wrote, as `TOOL.PID`."""

    tool: str
    pid: str = ""
    child: bool = False
    text: str


class JobReport(msgspec.Struct, frozen=True, kw_only=True):
    # Set when the supervisor could not run the job at all.
    failure: str | None = None
    exit_code: int | None = None
    signal: int | None = None
    timed_out: bool = False
    # On a timeout: how much of the limit that ran out was lost to other work on the CPUs, to a CPU
    # quota, or to a stop from outside. The job's threads waiting for one another do not count.
    seconds_starved: float = 0.0
    # On a timeout: no thread was runnable or waiting for a disk, or had just used noticeable CPU.
    # In a suite, this is about the process whose step timed out, with its descendants.
    all_blocked: bool = False
    # The limit for which it was ended, and the runtime's words for that.
    exceeded: Resource | None = None
    limit_message: str = ""
    # A descendant outlived the program and was killed. multiprocessing's helpers do not count.
    left_running: bool = False
    crash: Crash | None = None
    # A traced child process exited with a status other than 0.
    child_failed: bool = False
    hung: tuple[Stack, ...] = ()
    hung_problem: str = ""
    # The Python stacks of a program that hung, in faulthandler's form. Its main thread is current.
    hung_python_dump: str = ""
    hung_libraries: tuple[str, ...] = ()
    traced: bool = False
    # An ignored signal, which only a traced program gets, cut a system call short or prolonged it.
    interrupted: bool = False
    cache_protected: bool = False
    own_shared_memory: bool = False
    own_control_group: bool = False
    seconds: float = 0.0
    # The CPU time of the program and its children.
    seconds_of_cpu: float = 0.0
    # How much of that time the supervisor spent on its signals, forks and threads.
    seconds_tracing: float = 0.0
    # The runtime's own: how this place may have changed what the program did.
    caveats: tuple[str, ...] = ()
    # Earlier runs of the job that this one stands in for. The last caveat of each says why.
    replaced: "tuple[JobReport, ...]" = ()
    stdout: str = ""
    stderr: str = ""
    # The first of the job's expected lines that did not come.
    missing_line: str = ""
    # The sought lines that came, and a few that may have come in place of the missing one.
    printed_lines: tuple[str, ...] = ()
    collected: dict[str, bytes] = {}
    # In the order in which they were last written to.
    logs: tuple[Log, ...] = ()
    journal: str = ""
    places: dict[str, dict[str, msgspec.Raw]] = {}
    folder: str = ""
    home: str = ""

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and not self.exceeded

    @property
    def unwinding_problem(self) -> str:
        return self.crash.problem if self.crash else self.hung_problem

    @property
    def output(self) -> str:
        return self.stdout + self.stderr

    def says(self, pattern: str) -> bool:
        """Tell whether the job failed with the pattern in its output or in a test's."""
        return not self.ok and any(re.search(pattern, text) for text in (self.output, self.journal))

    def with_caveat(self, caveat: str) -> "JobReport":
        return msgspec.structs.replace(self, caveats=(*self.caveats, caveat))

    def with_limit(self, caveat: str) -> "JobReport":
        return self.with_caveat(f"{caveat} ({LIMITS_PAGE})")


class InPlaceReport(msgspec.Struct, frozen=True, kw_only=True):
    """How the user's own run of a command ended."""

    report: JobReport
    # The Python program to run again for experiments. None if no Python led to the ending.
    process: Process | None = None
    # The file name of the program that crashed or hung.
    crashed_program: str = ""
    # Whether Ctrl-C or SIGTERM came. A command that was still running is reported as a hang.
    was_interrupted: bool = False
