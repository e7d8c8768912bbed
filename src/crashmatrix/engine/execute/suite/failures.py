"""The failures of one pytest: its own, and the crashes, hangs and findings. This is pure."""

from collections.abc import Iterator
from itertools import takewhile

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.classify.findings import leaks, sanitizers, why_tool_gave_up
from crashmatrix.engine.classify.outcome import STACK_OVERFLOW, Ending, classify
from crashmatrix.engine.classify.python_stack import python_stack
from crashmatrix.engine.execute.backtraces import native_frames
from crashmatrix.engine.execute.suite.journal import (
    OUTER_PHASES,
    Event,
    ProcessEnding,
    SessionState,
)
from crashmatrix.model.jobs import Job, JobReport, Log
from crashmatrix.model.results import Frame, SuiteFailure
from crashmatrix.model.vocabulary import Outcome, Phase

# `unittest_script.py` writes this to standard error before each test.
OUTPUT_MARK = "\x1e\x1f"
_STACK_LOG = "stack"
_DETAILS_KEPT = 4000
_NOT_PRELOADED = (
    "it starts a process without the LD_PRELOAD that instrumented code needs; pass os.environ on"
)


class Problems(msgspec.Struct, frozen=True, kw_only=True):
    """What went wrong in one start of pytest, by the id of the test, file or phase."""

    failures: dict[str, SuiteFailure] = {}
    # Crashes of child processes that did not keep a test from passing.
    child_crashes: dict[str, SuiteFailure] = {}
    # Where the tool of a check gave up, with its reason.
    unchecked: dict[str, str] = {}


def problems_in(
    session: SessionState, job: Job, report: JobReport, *, child_crashes: bool
) -> Problems:
    """Collect the failures of one start. With `child_crashes`, a child's crash fails its test."""
    failures = {failure.id: failure for failure in _told_by_pytest(session)}
    logs: dict[str, list[Log]] = {}
    for log in report.logs:
        logs.setdefault(log.pid, []).append(log)
    tolerated: dict[str, SuiteFailure] = {}
    fatal: dict[str, SuiteFailure] = {}
    unchecked: dict[str, str] = {}
    # A child's crash may be why its parent hangs or exits, so it goes before those.
    for fate in sorted(session.fates.values(), key=lambda fate: fate.child):
        own_logs = tuple(logs.get(str(fate.pid), ()))
        if fate.child and not (fate.crash or fate.hung or own_logs or fate.unsanitized):
            continue
        own = _report_of_a_process(fate, job, report, own_logs)
        ending = classify(own)
        # `ldd` also loads the runtime without starting it, but does not end with this status.
        was_refused = fate.unsanitized and fate.status == 1
        reason = _NOT_PRELOADED if was_refused else why_tool_gave_up(own)
        if reason and not (ending.finding or fate.exceeded):
            unchecked[fate.step.name] = reason
            failures.pop(fate.step.name, None)
            continue
        if not (found := _failure_of_a_process(fate, own, ending)):
            continue
        known = fatal.get(found.id)
        counts = (
            child_crashes or found.outcome is Outcome.SANITIZER or known or found.id in failures
        )
        # Outside tests, the children of a command are what does its work.
        if fate.child and not (counts or found.during is Phase.COMMAND):
            tolerated.setdefault(found.id, found)
        elif not (known and known.outcome.crashed):
            fatal[found.id] = found
    return Problems(failures=failures | fatal, child_crashes=tolerated, unchecked=unchecked)


def _told_by_pytest(session: SessionState) -> Iterator[SuiteFailure]:
    for ending in session.endings.values():
        if ending.outcome == Outcome.FAIL:
            yield SuiteFailure(
                id=ending.id or f"({Phase.COLLECTION})",
                outcome=Outcome.FAIL,
                during=_phase_of(ending),
                message=ending.message,
                details=ending.details,
            )
        elif ending.leaks and (leak := leaks.finding_in(ending.leaks)):
            yield SuiteFailure(
                id=ending.id, outcome=Outcome.SANITIZER, message=str(leak), cause=leak.cause
            )


def _phase_of(ending: Event) -> Phase:
    return Phase.TEST if ending.event == "end" else Phase.COLLECTION


def _report_of_a_process(
    fate: ProcessEnding, job: Job, report: JobReport, logs: tuple[Log, ...]
) -> JobReport:
    """Return the report that this process would have had as a program of its own."""
    status, crash = fate.status, fate.crash
    if crash:
        crash = replace(crash, child=False, last_words=crash.last_words.rpartition(OUTPUT_MARK)[2])
    return replace(
        report,
        exit_code=None if status is None or status < 0 else status,
        signal=-status if status and status < 0 else None,
        crash=crash,
        timed_out=fate.hung,
        hung=fate.threads,
        seconds=job.timeout,
        exceeded=report.exceeded if fate.exceeded else None,
        logs=tuple(replace(log, child=False) for log in logs),
    )


def _failure_of_a_process(
    fate: ProcessEnding, own: JobReport, ending: Ending
) -> SuiteFailure | None:
    step = fate.step
    failure = SuiteFailure(
        id=step.name,
        outcome=Outcome.FAIL,
        during=step.phase,
        child=fate.child and not fate.hung,
        teardown_of=step.fixture,
    )
    if not ending.outcome.is_fatal:
        # pytest's own way out of its start-up, as after a wrong option, is for the caller to read.
        if fate.child or (step.phase in OUTER_PHASES and not fate.message):
            return None
        # Outside a test, only the output can tell why, as after an internal error of pytest.
        details = "" if step.phase is Phase.TEST else own.output[-_DETAILS_KEPT:]
        return replace(failure, message=_how_it_left(fate), details=details)
    if fate.child and not (fate.crash or fate.hung or ending.finding):
        return None
    found = native_frames(own, ending)
    said = (
        sanitizers.report_of(own)[:_DETAILS_KEPT]
        if ending.finding
        else own.crash and own.crash.last_words
    )
    dumps = (*(log.text for log in own.logs if log.tool == _STACK_LOG), said or "")
    stack = next(filter(None, (python_stack(dump, ".") for dump in dumps)), ())
    message = str(found.finding) if found.finding else ending.message
    if fate.hung and step.phase not in (Phase.TEST, Phase.COMMAND):
        message = "it made no progress"
    return replace(
        failure,
        outcome=ending.outcome,
        signal=ending.signal,
        message=STACK_OVERFLOW if found.stack_overflow else message,
        frames=found.frames,
        threads=found.threads,
        python_stack=_without_pytest(stack),
        cause=found.finding and found.finding.cause,
        details=(said or "")[-_DETAILS_KEPT:],
    )


def _how_it_left(fate: ProcessEnding) -> str:
    if fate.message:
        return f"it stopped pytest: {fate.message}"
    if fate.status is None:
        return "its worker ended, and without ptrace it is not known how"
    return f"it ended the process, with exit status {fate.status}"


def _without_pytest(stack: tuple[Frame, ...]) -> tuple[Frame, ...]:
    own = takewhile(lambda frame: not (frame.file or "").startswith(("_pytest/", "pluggy/")), stack)
    hooks = ("crashmatrix_unittest.py", "sitecustomize.py")
    return tuple(frame for frame in own if not (frame.file or "").endswith(hooks)) or stack
