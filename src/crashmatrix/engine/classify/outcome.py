"""The outcome comes from the wait status. Text only tells one kind of SIGABRT from another."""

import re
import signal

import msgspec

from crashmatrix.engine.classify.failed_tests import with_failed_tests
from crashmatrix.model.jobs import JobReport
from crashmatrix.model.vocabulary import Outcome

STACK_OVERFLOW = "stack overflow"
_MESSAGE_LIMIT = 500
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
_SANITIZER = re.compile(r"==\d+==\s*(?:ERROR|WARNING): (\w+Sanitizer): (.*)")
_SANITIZER_SUMMARY = re.compile(r"^SUMMARY: (\w+Sanitizer): (\S+)", re.M)
_UNDEFINED_BEHAVIOUR = re.compile(r"^\S+:\d+:\d+: runtime error: (.*)", re.M)
_RUNTIME_ERROR = re.compile(r"^(OMP: Error.*|terminate called .*(\n  what\(\):.*)?)", re.M)
_EXCEPTION = re.compile(r"^Traceback \(most recent call last\):\n(?:[ \t].*\n)+(\S.*)", re.M)


class Ending(msgspec.Struct, frozen=True, kw_only=True):
    outcome: Outcome
    signal: str | None = None
    exit_code: int | None = None
    child: bool = False
    message: str = ""


def classify(report: JobReport) -> Ending:
    crash = report.crash
    if report.out_of_memory and report.exit_code != 0:
        return Ending(
            outcome=Outcome.OUT_OF_MEMORY,
            signal=signal_name(report.signal),
            exit_code=report.exit_code,
            child=report.signal is None,
            message="the kernel killed it for lack of memory",
        )
    if number := (crash.signal if crash else report.signal):
        outcome, message = read_signal(number, crash.last_words if crash else report.stderr)
        if crash and crash.stack_overflow:
            message = STACK_OVERFLOW
        return Ending(
            outcome=outcome,
            signal=signal_name(number),
            exit_code=report.exit_code,
            child=bool(crash and crash.child),
            message=message[:_MESSAGE_LIMIT],
        )
    if report.timed_out:
        return Ending(
            outcome=Outcome.TIMEOUT, message=f"still running after {report.seconds:.0f} s"
        )
    if report.ok:
        return Ending(outcome=Outcome.PASS, exit_code=0)
    message = _why_it_failed(report.stderr, report.stdout) or f"exit status {report.exit_code}"
    message = with_failed_tests(message[:_MESSAGE_LIMIT], report.stdout, report.stderr)
    return Ending(outcome=Outcome.FAIL, exit_code=report.exit_code, message=message)


def signal_name(number: int | None) -> str | None:
    if number is None:
        return None
    return signal.Signals(number).name if number in tuple(signal.Signals) else f"signal {number}"


def read_signal(number: int, stderr: str) -> tuple[Outcome, str]:
    """`stderr` is what was written up to the signal."""
    if number in (signal.SIGSEGV, signal.SIGBUS):
        return Outcome.SEGFAULT, ""
    if number != signal.SIGABRT:
        return Outcome.SIGNAL, ""
    dumps = list(_HANDLER_DUMP.finditer(stderr))
    said = stderr[: dumps[-1].start()] if dumps else stderr
    recent = [line.strip() for line in said.splitlines() if line.strip()][-_RECENT_LINES:]

    for line in reversed(recent):
        if _FATAL.search(line):
            break
        found = next(filter(None, (pattern.search(line) for pattern in _C_ASSERTIONS)), None)
        if found:
            return Outcome.ABORT if _HEAP_CHECK.search(line) else Outcome.ASSERT, found["text"]
    if report := _sanitizer_report(said, recent):
        return Outcome.SANITIZER, report
    if fatal := _FATAL.findall(said):
        assertions = list(_OBJECT_ASSERTION.finditer(said))
        if "_PyObject_AssertFailed" in fatal[-1] and assertions:
            text, why = assertions[-1].group("text", "why")
            return Outcome.ASSERT, ": ".join(filter(None, (text, why)))
        return Outcome.ABORT, fatal[-1].strip()
    if runtime_errors := _RUNTIME_ERROR.findall(said):
        return Outcome.ABORT, " ".join(runtime_errors[-1][0].split())
    return Outcome.ABORT, recent[-1] if recent else ""


def _sanitizer_report(said: str, recent: list[str]) -> str | None:
    if reports := _SANITIZER_SUMMARY.findall(said) or _SANITIZER.findall(said):
        tool, text = reports[-1]
        return f"{tool}: {text.split(' on ')[0]}"
    found = _UNDEFINED_BEHAVIOUR.search("\n".join(recent))
    return found and f"UndefinedBehaviorSanitizer: {found[1].partition(': ')[0]}"


def _why_it_failed(stderr: str, stdout: str) -> str:
    """An uncaught exception's first line, which names it, or else the last line written."""
    last_line = (stderr.strip() or stdout.strip()).rpartition("\n")[2].strip()
    exceptions: list[str] = _EXCEPTION.findall(stderr)
    # One that Python printed and then ignored is not why the program ended.
    if exceptions and "Exception ignored" not in stderr:
        after = stderr.rpartition(exceptions[-1])[2]
        if exceptions[-1].rstrip().endswith(":"):
            return f"{exceptions[-1].strip()} {after.strip().partition(chr(10))[0]}".strip()
        if re.match(r"(ImportError|ModuleNotFoundError)", exceptions[-1]) or not after.strip():
            return exceptions[-1].strip()
    return last_line
