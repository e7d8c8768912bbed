"""Decide what one run means, given the bug that is sought. Every command asks this module."""

import re
import sys
from collections.abc import Sequence
from enum import StrEnum
from itertools import takewhile

import msgspec

from crashmatrix.engine.classify.failed_tests import pytest_errors
from crashmatrix.engine.classify.frames import function_name
from crashmatrix.engine.classify.python_stack import short_path
from crashmatrix.engine.classify.tracebacks import (
    has_traceback,
    raised_at,
    raised_in_test,
    without_quoted_source,
)
from crashmatrix.model.cells import Cell
from crashmatrix.model.jobs import REFUSED
from crashmatrix.model.privacy import shareable
from crashmatrix.model.repro import Expectation
from crashmatrix.model.results import CellResult, Frame
from crashmatrix.model.secrets import HIDDEN, may_be_hidden_form
from crashmatrix.model.text import normalised_lines
from crashmatrix.model.vocabulary import Check, Outcome

_CANNOT_LOAD = re.compile(
    r"(ImportError|ModuleNotFoundError|SyntaxError|IndentationError|TabError)\b"
    r"|\S*python[\w.]*: No module named "
)
# No fix turns a crash into one of these: the program and the code that it calls do not fit.
_DOES_NOT_FIT = re.compile(
    r"(NameError|UnboundLocalError|EOFError)\b|AttributeError: (module |.* has no attribute)"
    r"|TypeError: .*(unexpected keyword|positional) argument|.*can't open file|in its set-up: "
)
# Nor into one of these, which tell of the machine: its files, rights, network and resources.
_OF_THE_ENVIRONMENT = re.compile(
    r"([\w.]+\.)?\w*(FileNotFound|FileExists|NotADirectory|IsADirectory|Permission|Memory"
    r"|Connect\w*|BrokenPipe|BlockingIO|Timeout|URL|HTTP|SSL\w*|Proxy|MaxRetry|PackageNotFound"
    r"|ZoneInfoNotFound|CalledProcess)Error\b"
    r"|([\w.]+\.)?(gaierror|DistributionNotFound|(Connect|Read)Timeout)\b"
    r"|(socket\.timeout|locale\.Error|termios\.error|_curses\.error: setupterm)\b"
    r"|LookupError: unknown encoding|[\w.]*OperationalError: (unable to open|.*connect|.*locked)"
    # Any error of a system call, but those that a bad argument causes: EBADF, EFAULT, EINVAL.
    r"|[\w.]+: \[Errno (?!(9|14|22)\])"
    r"|.*(cannot open shared object file|Error (loading shared library|relocating)|undefined symbol"
    r"|version `\w+_[\d.]+' not found|wrong ELF class|invalid ELF header|static TLS block"
    r"|failed to map segment|[Cc]an(not|'t) (load|find) (\w+ )?library|library not found"
    r"|No such file or directory|Permission denied|Operation not permitted|Read-only file system"
    r"|No space left on device|Disk quota exceeded|Too many open files|Cannot allocate memory"
    r"|Resource temporarily unavailable|Function not implemented|Exec format error|No such device"
    r"|Network is unreachable|No route to host|Address already in use|Cannot assign requested"
    r"|could not bind on any address"
    r"|can't start new thread|std::bad_alloc|no display name|could(n't| not) connect to display"
    r"|Connection refused|no NVIDIA driver|No CUDA GPUs)"
)
_EXCEPTION_NAME = re.compile(
    r"(?:in its [\w-]+: )?((?:[A-Za-z_]\w*\.)*_?[A-Z]\w*|\w+(?:\.\w+)+)(?::|$)"
)
# A worker may die of these because of the very bug that makes the program hang.
_MAY_COME_OF_A_HANG = re.compile(
    r"[\w.]*(BrokenPipe|Connection(Reset|Aborted)|BlockingIO|Timeout|Memory|ChildProcess"
    r"|ProcessLookup|Interrupted|EOF|UnboundLocal)Error\b|socket\.timeout"
    r"|AttributeError: (?!module )|.*(locked|can't start new thread)"
)

_LAST_LINES = 8

ANY_CRASH = Expectation(
    outcome=tuple(outcome for outcome in Outcome if outcome.is_fatal and not outcome.is_limit)
)
ANY_FAILURE = Expectation(outcome=(*ANY_CRASH.outcome, Outcome.FAIL, Outcome.BUILD_ERROR))
# No line in particular is asked for, so every wrong output has it.
ANY_WRONG_OUTPUT = Expectation(outcome=(Outcome.FAIL,), printed="\n")
ANY_FINDING = Expectation(outcome=(Outcome.SANITIZER,))


class Evidence(StrEnum):
    BUG = "the bug"
    # The code under test ran, and ended without the bug.
    CLEAN = "clean"
    OTHER = "another failure"
    # Another failure, before the code under test or caused by the environment.
    EARLY = "stopped early"
    # It could not run, or could not even be loaded.
    NONE = "no evidence"


class Sought(msgspec.Struct, frozen=True, kw_only=True):
    """A description of the bug to look for, as far as it is known."""

    # A run is the bug if it has the outcome, message, frame and output of any one of these.
    symptoms: tuple[Expectation, ...] = ()
    # If set, it must also be the very same failure as this run.
    original: CellResult | None = None
    # Two further tests against `original`: a frame that the run's Python stack must have, if it has
    # a stack; and whether a new error message about the environment makes it another failure.
    own_line: Frame | None = None
    rejects_environment_errors: bool = False
    # An exception is clean if it comes from the code under test, as a fix's does. That code is
    # where the bug's Python stack points; while there is none, on one of `last_lines`.
    stack: tuple[Frame, ...] = ()
    last_lines: range = range(0)
    # If the bug is an exception: its name. The same one with another message is no fix.
    exception: str | None = None
    # Whether `stack` is that of a hang.
    is_a_hang: bool = False
    # Signatures of the exceptions with which the program ends when the bug stays away.
    usual: frozenset[str | None] = frozenset()
    # The program is a tool such as a linter, which exits with 1 when it finds fault with its input.
    is_tool: bool = False

    @property
    def needs_frames(self) -> bool:
        return self.original is not None or any(symptom.frame for symptom in self.symptoms)

    @property
    def is_wrong_output(self) -> bool:
        """Tell whether the bug is known to be wrong output, which only right output fixes."""
        return bool(self.symptoms) and all(symptom.printed for symptom in self.symptoms)


def expected_failures(cell: Cell) -> tuple[Expectation, ...]:
    """Return the failures that the cell's case expects, on any interpreter.

    Under a check that the case does not mention, a crash may show as a sanitizer finding instead.
    """
    failures = []
    for entry in cell.case.expect:
        applies_to_check = not entry.check or cell.check in entry.check
        if applies_to_check and set(entry.outcome) != {Outcome.PASS}:
            failures.append(entry)
    expects_finding = any(Outcome.SANITIZER in failure.outcome for failure in failures)
    if failures and cell.check is not Check.NONE and not expects_finding:
        failures.append(ANY_FINDING)
    return tuple(failures)


def evidence(run: CellResult, sought: Sought) -> Evidence:
    """Classify a run as the sought bug, a clean run, another failure, or no evidence."""
    if run.outcome.skipped:
        return Evidence.NONE
    if run.outcome is Outcome.PASS:
        return Evidence.NONE if _tested_nothing(run, sought) else Evidence.CLEAN
    if run.wrong_output:
        return _evidence_of_wrong_output(run, sought)
    reasons = [failure.message for failure in run.tests.failures] if run.tests else [run.message]
    cannot_load = run.outcome is Outcome.FAIL and all(map(_CANNOT_LOAD.match, reasons))
    cannot_load = cannot_load or _waits_for_a_dead_worker(run)
    # Such an error is the bug only if a symptom names it.
    is_incidental = cannot_load or (
        run.outcome is Outcome.FAIL and all(map(_OF_THE_ENVIRONMENT.match, reasons))
    )
    is_tools_answer = sought.is_tool and _exited_by_choice(run)
    if sought.original:
        if _is_same_failure(run, sought.original, sought):
            return Evidence.BUG
    else:
        for symptom in sought.symptoms:
            if shows(run, symptom) and (symptom.message or not (is_incidental or is_tools_answer)):
                return Evidence.BUG
    if is_tools_answer:
        # By custom, 1 is a fault in the input, and 2 is wrong usage.
        has_checked = run.exit_code == 1 and REFUSED not in run.caveats
        return Evidence.CLEAN if has_checked else Evidence.EARLY
    # A limit is the bug only if a symptom names it. Otherwise it hides how the run would end.
    if cannot_load or run.outcome.is_limit:
        return Evidence.NONE
    if run.outcome.is_fatal:
        return Evidence.OTHER
    was_refused = REFUSED in run.caveats
    if run.outcome is Outcome.BUILD_ERROR or was_refused or all(map(_stops_early, reasons)):
        return Evidence.EARLY
    raised = traceback_of(run)
    if _is_from_an_import(raised) or _is_a_missing_variable(run, raised):
        return Evidence.EARLY
    # CPython raises SystemError for a bug in native code, so the bug has only changed its form.
    is_reworded = exception_name(run) in ("SystemError", sought.exception or "")
    if is_reworded and run.signature not in sought.usual:
        return Evidence.OTHER
    if sought.is_wrong_output:
        return Evidence.OTHER
    if run.signature in sought.usual or _is_from_code_under_test(raised, sought):
        return Evidence.CLEAN
    return Evidence.OTHER


def kind_of(run: CellResult, sought: Sought) -> tuple[Evidence, Outcome]:
    """Return a run's evidence and outcome. A tool that finds fault with its input has passed."""
    kind = evidence(run, sought)
    has_passed = kind is Evidence.CLEAN and sought.is_tool and _exited_by_choice(run)
    return kind, Outcome.PASS if has_passed else run.outcome


def _exited_by_choice(run: CellResult) -> bool:
    """Tell whether the program ended with a status other than 0, and with no traceback."""
    if run.outcome is not Outcome.FAIL or not run.exit_code or run.tests:
        return False
    return not (has_traceback(run.stderr) or has_traceback(run.stdout))


def _evidence_of_wrong_output(run: CellResult, sought: Sought) -> Evidence:
    # A line may be missing only because the part that prints it never ran.
    tested_nothing = _tested_nothing(run, sought)
    if sought.original:
        if _is_same_failure(run, sought.original, sought):
            return Evidence.BUG
    else:
        for symptom in sought.symptoms:
            if shows(run, symptom) and (symptom.printed or not tested_nothing):
                return Evidence.BUG
    return Evidence.NONE if tested_nothing else Evidence.OTHER


def _tested_nothing(run: CellResult, sought: Sought) -> bool:
    return run.ran_no_test or _gave_up_unnoticed(run, sought)


def why_no_evidence(run: CellResult) -> str:
    """Say what kept a run from testing the code."""
    if run.ran_no_test:
        return "every test was skipped"
    if run.ignored_exception:
        ending = "hangs" if run.outcome is Outcome.TIMEOUT else "exits with 0"
        return f"it {ending} after a part of it stopped early with {run.ignored_exception}"
    return f"{run.outcome}: {run.message}"


def most_suspicious(exceptions: Sequence[str]) -> str:
    """Return the ignored exception that casts most doubt on a run; the first if none does."""

    def doubt(exception: str) -> tuple[bool, bool]:
        stops_early = _keeps_from_running(exception)
        return stops_early, stops_early and not _MAY_COME_OF_A_HANG.match(exception)

    return max(exceptions, key=doubt, default="")


def exception_name(run: CellResult) -> str | None:
    """Return the name of the exception that ended the run, if one did."""
    if run.outcome is not Outcome.FAIL or run.wrong_output:
        return None
    found = _EXCEPTION_NAME.match(run.message)
    return found[1] if found else None


def traceback_of(run: CellResult) -> tuple[Frame, ...]:
    """Return the frames of the exception that ended a run or a test, innermost first."""
    return raised_in_test(run.stderr) if run.test else raised_at(run.stderr)


def raised_beyond(run: CellResult, stack: tuple[Frame, ...]) -> bool:
    """Tell whether the run's exception came from a later line than the one where `stack` began."""
    raised = traceback_of(run)
    if not (raised and stack):
        return False
    here, there = raised[-1], stack[-1]
    return here.file == there.file and (here.line or 0) > (there.line or 0) > 0


def shows(run: CellResult, symptom: Expectation) -> bool:
    """Tell whether the run matches a symptom. If the run has no frames, any frame matches."""
    if symptom.printed and run.outcome is Outcome.FAIL and not run.wrong_output:
        return False
    return (
        run.outcome in symptom.outcome
        and says(run, symptom.message or "")
        and has_frame(run, symptom.frame) is not False
        and has_printed(run, symptom.printed)
    )


def output_lines(run: CellResult) -> set[str]:
    """Return the lines that the run is known to have written to standard output."""
    return {*normalised_lines(run.stdout), *run.printed_lines}


def has_printed(run: CellResult, text: str | None) -> bool:
    """Tell whether each line of the text is a line of the run's output, but for hidden parts."""
    if not text:
        return True
    printed = output_lines(run)
    hidden = [line for line in printed if HIDDEN in line and line != HIDDEN]
    for line in normalised_lines(text):
        shared = shareable(line)
        if printed.isdisjoint((line, shared)) and not any(
            may_be_hidden_form(form, shared) for form in hidden
        ):
            return False
    return True


def says(run: CellResult, message: str) -> bool:
    """Tell whether the run printed the message, whatever was hidden in its output since."""
    shared = shareable(message)
    if any(may_be_hidden_form(hidden, shared) for hidden in run.hidden_messages):
        return True
    derived = "" if run.message in run.stderr else run.message
    derived += f"\n{run.cause.detail}" if run.cause else ""
    said = f"{derived}\0{without_quoted_source(run.stderr)}\0{pytest_errors(run.stdout)}"
    if HIDDEN not in message:
        said = said.replace(HIDDEN, "\0")  # the program never wrote that word
    return message in said or shared in said


def has_frame(run: CellResult, frame: str | None) -> bool | None:
    """Tell whether a crash's native stacks include the function. Return None if none is named."""
    if not (frame and run.outcome.is_fatal):
        return True
    native_frames = list(run.frames)
    for thread in run.threads:
        native_frames += thread.frames
    if run.cause:
        native_frames += run.cause.other
    names: set[str | None] = set()
    for native_frame in native_frames:
        names.update((native_frame.function, function_name(native_frame)))
    # A C++ function may be named without its namespace or class.
    return any(f"::{name}".endswith(f"::{frame}") for name in names) if any(names) else None


def _stops_early(message: str) -> bool:
    """Tell whether an error comes from an API mismatch or the environment, and not from a fix."""
    return bool(_DOES_NOT_FIT.match(message) or _OF_THE_ENVIRONMENT.match(message))


def _keeps_from_running(exception: str) -> bool:
    """Tell whether an exception means that the code under test was never reached."""
    return bool(_CANNOT_LOAD.match(exception)) or _stops_early(exception)


def _waits_for_a_dead_worker(run: CellResult) -> bool:
    """Tell whether a hang came after a thread or child had died of its environment."""
    if run.outcome is not Outcome.TIMEOUT or _MAY_COME_OF_A_HANG.match(run.ignored_exception):
        return False
    return _keeps_from_running(run.ignored_exception)


def _gave_up_unnoticed(run: CellResult, sought: Sought) -> bool:
    """Tell whether a passing run's thread or child stopped short of the code under test."""
    exception = run.ignored_exception
    if not exception:
        return False
    if _keeps_from_running(exception):
        return True
    for raised in raised_at(run.stderr):
        for crashed in sought.stack:
            is_same_function = (raised.file, raised.function) == (crashed.file, crashed.function)
            if is_same_function and (raised.line or 0) < (crashed.line or 0):
                return True
    return False


def _is_from_an_import(raised: tuple[Frame, ...]) -> bool:
    """Tell whether an installed module raised while it was being imported."""
    modules = [frame.file or "" for frame in raised if frame.function == "<module>"]
    # The outermost is the program itself, and a repro's own files are relative.
    return any(file.startswith(("/", "~", "<cache>")) for file in modules[:-1])


def _is_a_missing_variable(run: CellResult, raised: tuple[Frame, ...]) -> bool:
    """Tell whether the exception is a lookup in `os.environ` that failed."""
    file = (raised[0].file or "") if raised else ""
    return exception_name(run) == "KeyError" and (file == "<frozen os>" or file.endswith("/os.py"))


def has_new_complaint(run: CellResult, original: CellResult) -> bool:
    """Tell whether `run`, unlike `original`, ends with an error message about its environment."""

    def complains(result: CellResult) -> bool:
        last_words = result.stderr.rpartition("Fatal Python error")[0] or result.stderr
        lines = last_words.strip().splitlines()[-_LAST_LINES:]
        return any(_OF_THE_ENVIRONMENT.match(line[:500]) for line in lines)

    return complains(run) and not complains(original)


def _is_same_failure(run: CellResult, original: CellResult, sought: Sought) -> bool:
    if sought.own_line and run.python_stack and sought.own_line not in run.python_stack:
        return False
    if sought.rejects_environment_errors and has_new_complaint(run, original):
        return False

    def identity(result: CellResult) -> tuple[object, ...]:
        # A run that is merely slow looks like any busy loop, so the function must be the same too.
        vague = original.signature in ("timeout", "timeout: busy")
        function = [frame.function for frame in result.python_stack[:1] if vague]
        # A suite's own signature names the tests that fail, and not how they do.
        gravest = result.tests.failures[0] if result.tests and result.tests.failures else result
        is_stranded = _waits_for_a_dead_worker(result)
        return result.outcome, result.child, gravest.signature, function, is_stranded

    # A program that prints nothing lacks the same line, so the wrong line must be the same too.
    return identity(run) == identity(original) and has_printed(run, original.closest_line)


def _is_from_code_under_test(raised: tuple[Frame, ...], sought: Sought) -> bool:
    """Tell whether a traceback points at the code where the sought bug occurs."""
    if not (raised and sought.stack):
        return bool(raised) and raised[-1].line in sought.last_lines
    # Only the repro's own lines are compared: a library's frames change with its release.
    own = {frame.file for frame in raised} & {frame.file for frame in sought.stack}
    here = [(frame.file, frame.line) for frame in raised if frame.file in own]
    there = [(frame.file, frame.line) for frame in sought.stack if frame.file in own]
    # A test runner's or a thread's traceback lacks the outer frames.
    if not here or here != there[: len(here)]:
        return False
    # The line may call several libraries, as in `crash(other.prepare())`.
    raised_in, crashed_in = _library_called(raised, own), _library_called(sought.stack, own)
    if crashed_in:
        return raised_in == crashed_in
    return raised_in not in sys.stdlib_module_names


def _library_called(stack: tuple[Frame, ...], own: set[str | None]) -> str | None:
    """Return the top-level module that the repro's innermost line called, if that has frames."""
    library = list(takewhile(lambda frame: frame.file not in own, stack))
    if not library:
        return None
    file = short_path(library[-1].file or "").removeprefix("<frozen ")
    return re.split(r"[/.>]", file)[0]
