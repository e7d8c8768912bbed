"""Native frames and the Python stack of a run that crashed or hung.

Both come from the run itself where they can. Otherwise, as under emulation, they need a handler
inside the process. That could change what happens, so it goes into a further run, whose stack is
taken only if it ends as the first did.
"""

from contextlib import suppress

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.classify.findings import valgrind
from crashmatrix.engine.classify.findings.diagnosis import ToolFinding, own_frames
from crashmatrix.engine.classify.frames import without_own_library
from crashmatrix.engine.classify.outcome import Ending, classify
from crashmatrix.engine.classify.python_stack import python_stack, stack_in_dump
from crashmatrix.engine.classify.signature import stuck_thread
from crashmatrix.engine.execute.further_runs import FurtherRuns
from crashmatrix.model.errors import CellStopped, HarnessError
from crashmatrix.model.jobs import Job, JobReport
from crashmatrix.model.results import Frame, Stack
from crashmatrix.model.vocabulary import Outcome

_CAREFUL_UNWINDING = "fast_unwind_on_malloc=0:malloc_context_size=12"
_CATCHABLE = ("SIGSEGV", "SIGBUS", "SIGABRT", "SIGILL", "SIGFPE", "SIGTRAP")


class Backtrace(msgspec.Struct, frozen=True, kw_only=True):
    frames: tuple[Frame, ...] = ()
    threads: tuple[Stack, ...] = ()
    python_stack: tuple[Frame, ...] = ()
    finding: ToolFinding | None = None
    stack_overflow: bool = False
    notes: tuple[str, ...] = ()


def collect(further: FurtherRuns, job: Job, first: JobReport, ending: Ending) -> Backtrace:
    """Get both stacks of the run that `first` reports, or notes that say why there are none."""
    if ending.finding:
        return _of_a_finding(further, job, first, ending)
    if ending.outcome is not Outcome.TIMEOUT and ending.signal not in _CATCHABLE:
        return Backtrace(notes=(f"no backtrace: {ending.signal} is not a crash of its own",))
    notes = []
    try:
        native = _native(further, job, first, ending)
    except CellStopped as problem:
        native = Backtrace()
        notes.append(f"no native frames: {problem}")
    try:
        stack = _python(further, job, first, ending)
        if not stack:
            notes.append("no Python stack: no Python code was running in that thread")
    except CellStopped as problem:
        stack = ()
        notes.append(f"no Python stack: {problem}")
    return replace(native, python_stack=stack, notes=tuple(notes))


def native_frames(report: JobReport, ending: Ending) -> Backtrace:
    """Return the native frames that the report already has, without running anything again."""
    if ending.outcome.is_limit:
        return Backtrace()
    crash = report.crash
    if finding := ending.finding:
        if crash and ending.signal and not any(frame.function for frame in finding.frames):
            finding = replace(finding, frames=own_frames(crash.frames))
        return Backtrace(frames=finding.frames, finding=finding)
    if ending.signal and (frames := valgrind.frames_of_signal(report, child=ending.child)):
        return Backtrace(frames=frames)
    if crash:
        frames = without_own_library(crash.frames)
        return Backtrace(frames=frames, stack_overflow=crash.stack_overflow)
    threads = tuple(
        replace(thread, frames=without_own_library(thread.frames)) for thread in report.hung
    )
    stuck = stuck_thread(threads)
    return Backtrace(frames=stuck.frames if stuck else (), threads=threads)


def _native(further: FurtherRuns, job: Job, report: JobReport, ending: Ending) -> Backtrace:
    if job.launcher:
        if not (found := native_frames(report, ending)).frames:
            raise HarnessError("they would be valgrind's own; run it without the check")
        return found
    if not report.traced:
        why = ": ptrace is not allowed" if job.trace else ""
        raise HarnessError(f"the program was not traced{why}")
    if not (report.unwinding_problem or report.hung or native_frames(report, ending).frames):
        report = further.recurrence(further.runtime.unwinding(job, intrusive=True), ending)
    if not (found := native_frames(report, ending)).frames:
        raise HarnessError(report.unwinding_problem or "the program's registers could not be read")
    return found


def python_frames(report: JobReport, ending: Ending) -> tuple[Frame, ...]:
    """Return the Python stack, as far as the run itself has it."""
    for said in (report.crash.last_words if report.crash else "", report.stderr):
        if ending.outcome.crashed and (stack := python_stack(said, report.folder)):
            return stack
    if report.crash and (stack := stack_in_dump(report.crash.python_dump, report.folder)):
        return stack
    return stack_in_dump(report.hung_python_dump, report.folder)


def _python(further: FurtherRuns, job: Job, first: JobReport, ending: Ending) -> tuple[Frame, ...]:
    if own := python_frames(first, ending):
        return own
    report = further.recurrence(with_faulthandler(job), ending)
    if (stack := python_stack(report.stderr, report.folder)) is None:
        raise HarnessError("faulthandler printed none, as happens late in Python's shutdown")
    return stack


def _of_a_finding(further: FurtherRuns, job: Job, first: JobReport, ending: Ending) -> Backtrace:
    """Get the stacks for a sanitizer's finding, by running the program again.

    A sanitizer aborts, so there is a Python stack. AddressSanitizer can also follow a block's
    history through the interpreter, but too slowly to do so in every run.
    """
    found = native_frames(first, ending)
    if job.launcher or ending.signal != "SIGABRT" or not found.finding:
        return found
    cause, careful = found.finding.cause, with_faulthandler(job)
    if cause.freed or cause.allocated:
        options = f"{job.env['ASAN_OPTIONS']}:{_CAREFUL_UNWINDING}"
        careful = replace(careful, env=careful.env | {"ASAN_OPTIONS": options})
    with suppress(CellStopped):
        for report in further.recurrences(careful, ending):
            again = classify(report).finding
            if again and (again.cause.kind, again.frames[:1]) == (cause.kind, found.frames[:1]):
                found = replace(found, finding=again)
            elif again and any(frame.function for frame in again.frames):
                continue
            dumped = (python_stack(run.stderr, run.folder) for run in (first, report))
            return replace(found, python_stack=next(filter(None, dumped), ()))
    return found


def with_faulthandler(job: Job) -> Job:
    python, *arguments = job.argv
    return replace(
        job,
        # The option survives -I and -E; the variable reaches children.
        argv=job.argv if job.is_own_program else (python, "-X", "faulthandler", *arguments),
        env=job.env | {"PYTHONFAULTHANDLER": "1"},
        libdw=None,
        dump_on_timeout=True,
        keep=job.keep * 8,
    )
