"""Whether a failure is the program's own, or comes of being traced or of a stall of the machine."""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.classify.outcome import classify
from crashmatrix.engine.execute.backtraces import further_runs, with_faulthandler
from crashmatrix.model.jobs import LIMITS_PAGE, Job, JobReport
from crashmatrix.model.vocabulary import Disturbance, Outcome
from crashmatrix.runtimes.protocol import Runtime

# A failure that comes by chance falls into so many alternations once in a thousand times at most.
_ALTERNATIONS = 5
_BUSY_SHARE = 0.25
_MINDS_A_TRACER = r"\bptrace|PTRACE_|TracerPid"
UNTRACED = f"so it ran untraced, where a child's crash goes unseen ({LIMITS_PAGE})"


class Settled(msgspec.Struct, frozen=True):
    """The run that counts."""

    job: Job
    report: JobReport
    disturbed_by: Disturbance | None = None
    # A further run that hung too, and wrote down its Python stack.
    dumped: JobReport | None = None


def run_and_settle(runtime: Runtime, job: Job, *, untraced: bool, doubts_hang: bool) -> Settled:
    """`untraced` is for a cell that tracing is known to disturb."""
    if untraced:
        plain = replace(job, trace=False)
        found = _without_tracing(plain, runtime.run(plain), "tracing makes it fail")
    else:
        found = _unless_from_tracing(runtime, job, runtime.run(job))
    if doubts_hang and classify(found.report).outcome is Outcome.TIMEOUT:
        return _unless_stalled(runtime, found)
    return found


def how_tracing_tells(job: Job, report: JobReport) -> str:
    """What it did to this run that could make a program fail, if anything."""
    if not report.traced:
        return ""
    if _was_slowed(job, report):
        return "tracing slows down its many signals, threads or processes"
    if report.interrupted:
        return "tracing lets an ignored signal interrupt a system call"
    if report.says(_MINDS_A_TRACER) or job.mentions(_MINDS_A_TRACER.encode()):
        return "it uses ptrace, or looks for a tracer"
    return ""


def fails_only_traced(fails: Callable[[bool], bool], outcome: Outcome) -> bool:
    """`fails` runs it again, traced or not. A timeout costs too much to be seen many times."""
    if outcome is Outcome.TIMEOUT:
        return not fails(False)
    return all(not fails(False) and fails(True) for _ in range(_ALTERNATIONS))


def _was_slowed(job: Job, report: JobReport) -> bool:
    return report.seconds_tracing > _BUSY_SHARE * job.timeout


def _unless_from_tracing(runtime: Runtime, job: Job, first: JobReport) -> Settled:
    ending = classify(first)
    if ending.outcome is Outcome.PASS or not (how := how_tracing_tells(job, first)):
        return Settled(job, first)
    if ending.outcome is Outcome.TIMEOUT and not _was_slowed(job, first):
        # One untraced pass would not tell this from a deadlock that comes now and then.
        return Settled(job, first.with_limit(f"{how}; `trace = false` rules that out"))
    if runtime.emulated or ending.child:
        return Settled(job, first.with_limit(f"{how}, and this failure cannot be tried untraced"))
    plain, untraced = replace(job, trace=False), []

    def fails(traced: bool) -> bool:
        report = runtime.run(job if traced else plain)
        if not traced:
            untraced.append(report)
        return classify(report).outcome is ending.outcome

    if not fails_only_traced(fails, ending.outcome):
        return Settled(job, first)
    why = f"it ends in {ending.outcome} only when it is traced: {how}"
    return _without_tracing(plain, untraced[0], why)


def _without_tracing(job: Job, report: JobReport, why: str) -> Settled:
    return Settled(job, report.with_caveat(f"{why}; {UNTRACED}"), Disturbance.TRACING)


def _unless_stalled(runtime: Runtime, first: Settled) -> Settled:
    if (dumped := runtime.run(with_faulthandler(first.job))).timed_out:
        return replace(first, dumped=dumped)
    runs = [dumped]
    for report in further_runs(runtime, first.job):
        if report.timed_out:
            return first
        runs.append(report)
        if not report.ok or report.crash:
            break
    caveat = (
        f"one run was still going after {first.report.seconds:.0f} s and the next {len(runs)} were "
        "not, so that is not counted as a hang; --repeat would show a rare one"
    )
    return Settled(first.job, runs[-1].with_caveat(caveat), first.disturbed_by or Disturbance.STALL)
