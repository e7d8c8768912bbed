"""The outcome comes from the wait status, or from the log of a check's tool.

What the program writes only tells one kind of SIGABRT from another.
"""

import re
import signal

import msgspec

from crashmatrix.engine.classify.failed_tests import with_failed_tests
from crashmatrix.engine.classify.findings import finding_in, sanitizers, valgrind
from crashmatrix.engine.classify.findings.diagnosis import ToolFinding
from crashmatrix.engine.classify.tracebacks import final_exception, has_traceback
from crashmatrix.model.jobs import JobReport
from crashmatrix.model.vocabulary import Outcome

STACK_OVERFLOW = "stack overflow"
# glibc's, then those of Python's debug allocator.
HEAP_CHECKS = (
    *("free(): ", "malloc(): ", "realloc(): ", "munmap_chunk", "corrupt", "double free"),
    *("bad ID: Allocated using API", "pad byte"),
)
# Enough for a long secret to be hidden whole. The message is shortened after that.
_MESSAGE_LIMIT = 10_000
# Other threads and processes may get a few lines in between a message and its abort.
_RECENT_LINES = 5

_C_ASSERTIONS = (
    re.compile(r"[^\s:]+:\d+: (?:.*?: )?Assertion [`'](?P<text>.*)' failed\.$"),  # glibc, libstdc++
    re.compile(r"Assertion failed: (?P<text>.*) \([^()]*: [^:]*: \d+\)$"),  # musl
)
_OBJECT_ASSERTION = re.compile(
    r'^\S+:\d+: (?:\S+: )?Assertion (?:"(?P<text>.*)" )?failed(?:: (?P<why>.*))?$', re.M
)
# The allocator's own assertions are heap checks: what they find depends on the libc.
_HEAP_CHECK = re.compile(r"Fatal glibc error|\b(malloc|arena)\.c:\d+")
_FATAL = re.compile(r"Fatal Python error: (.*)")
_HANDLER_DUMP = re.compile(
    r"Fatal Python error: (Aborted|Segmentation fault|Bus error|Illegal instruction"
    r"|Floating[ -]point exception)\n"
)
_UNDEFINED_BEHAVIOUR = re.compile(r":\d+:\d+: runtime error: ")
_FRAME_OR_SUMMARY = re.compile(r"#\d+ |SUMMARY: ")
_RUNTIME_ERROR = re.compile(r"^(OMP: Error.*|terminate called .*(\n  what\(\):.*)?)", re.M)
# The panic of the user's code, and not the library's own about it; then Rust's last words.
_RUST_PANIC = re.compile(
    r"^thread .* panicked at (?!\S*library/core/src/panicking)(\S+):\n(.*)", re.M
)
_RUST_ABORT = re.compile(r"aborting\.?$|^note: run with `RUST_BACKTRACE")


class Ending(msgspec.Struct, frozen=True, kw_only=True):
    outcome: Outcome
    signal: str | None = None
    exit_code: int | None = None
    child: bool = False
    message: str = ""
    finding: ToolFinding | None = None


def classify(report: JobReport) -> Ending:
    """Read a run's outcome and message from the supervisor's report."""
    crash = report.crash
    number = crash.signal if crash else report.signal
    if finding := finding_in(report):
        return Ending(
            outcome=Outcome.SANITIZER,
            # A counted leak ends nothing; tracemalloc may crash on what it left.
            signal=signal_name(number) if finding.cause.blocks is None else None,
            child=finding.child,
            message=str(finding)[:_MESSAGE_LIMIT],
            finding=finding,
        )
    if report.exceeded:
        return Ending(outcome=report.exceeded.outcome, message=report.limit_message)
    if valgrind.overflowed_stack(report):
        return Ending(outcome=Outcome.SEGFAULT, signal="SIGSEGV", message=STACK_OVERFLOW)
    if number:
        said = crash.last_words if crash else report.stderr
        outcome, message = read_signal(number, said)
        if crash and crash.stack_overflow:
            message = STACK_OVERFLOW
        return Ending(
            outcome=outcome,
            signal=signal_name(number),
            exit_code=report.exit_code,
            child=bool(crash and crash.child),
            message=message[:_MESSAGE_LIMIT],
            finding=_aborted_with(_before_handler(said)) if outcome is Outcome.SANITIZER else None,
        )
    if report.timed_out:
        return Ending(
            outcome=Outcome.TIMEOUT, message=f"still running after {report.seconds:.0f} s"
        )
    if report.ok:
        return Ending(outcome=Outcome.PASS, exit_code=0)
    message = _why_it_failed(report) or f"exit status {report.exit_code}"
    message = with_failed_tests(message[:_MESSAGE_LIMIT], report.stdout, report.stderr)
    return Ending(outcome=Outcome.FAIL, exit_code=report.exit_code, message=message)


def is_corruption(outcome: Outcome | None, message: str) -> bool:
    """Tell whether a failure is a segfault, or an allocator's abort on a damaged heap."""
    checked = outcome is Outcome.ABORT and any(phrase in message for phrase in HEAP_CHECKS)
    return checked or outcome is Outcome.SEGFAULT


def signal_name(number: int | None) -> str | None:
    if number is None:
        return None
    return signal.Signals(number).name if number in tuple(signal.Signals) else f"signal {number}"


def read_signal(number: int, stderr: str) -> tuple[Outcome, str]:
    """Return the outcome and message for a fatal signal, given the output up to that signal."""
    if number in (signal.SIGSEGV, signal.SIGBUS):
        return Outcome.SEGFAULT, ""
    if number != signal.SIGABRT:
        return Outcome.SIGNAL, ""
    said = _before_handler(stderr)
    recent = [line.strip() for line in said.splitlines() if line.strip()][-_RECENT_LINES:]

    for line in reversed(recent):
        if _FATAL.search(line):
            break
        found = next(filter(None, (pattern.search(line) for pattern in _C_ASSERTIONS)), None)
        if found:
            return Outcome.ABORT if _HEAP_CHECK.search(line) else Outcome.ASSERT, found["text"]
    if finding := _aborted_with(said):
        return Outcome.SANITIZER, str(finding)
    if fatal := _FATAL.findall(said):
        assertions = list(_OBJECT_ASSERTION.finditer(said))
        if "_PyObject_AssertFailed" in fatal[-1] and assertions:
            text, why = assertions[-1].group("text", "why")
            return Outcome.ASSERT, ": ".join(filter(None, (text, why)))
        return Outcome.ABORT, fatal[-1].strip()
    if recent and _RUST_ABORT.search(recent[-1]) and (panics := _RUST_PANIC.findall(said)):
        return Outcome.ABORT, "panicked at {}: {}".format(*panics[-1])
    if runtime_errors := _RUNTIME_ERROR.findall(said):
        return Outcome.ABORT, " ".join(runtime_errors[-1][0].split())
    return Outcome.ABORT, recent[-1] if recent else ""


def _aborted_with(said: str) -> ToolFinding | None:
    """Return the finding of a sanitizer that had no log, and so wrote to standard error."""
    lines = [line for line in said.splitlines() if line.strip()]
    # UBSan may be set to go on, so only its last words can be why the program ended.
    told = [line for line in lines if not _FRAME_OR_SUMMARY.match(line.strip())]
    stale = set(filter(_UNDEFINED_BEHAVIOUR.search, told)) - set(told[-_RECENT_LINES:])
    return sanitizers.finding_in("\n".join(line for line in lines if line not in stale))


def _before_handler(stderr: str) -> str:
    """Return standard error without faulthandler's last dump."""
    dumps = list(_HANDLER_DUMP.finditer(stderr))
    return stderr[: dumps[-1].start()] if dumps else stderr


def _why_it_failed(report: JobReport) -> str:
    """Return the first line of the exception that ended the program, or else its last line."""
    stdout, stderr = report.stdout, report.stderr
    exception = final_exception(stderr, may_be_uncaught=report.exit_code == 1)
    # A tool such as mypy prints its own traceback to standard output. pytest quotes those of tests.
    if not (exception or has_traceback(stderr) or with_failed_tests("", stdout, stderr)):
        exception = final_exception(stdout, may_be_uncaught=True)
    return exception or (stderr.strip() or stdout.strip()).rpartition("\n")[2].strip()
