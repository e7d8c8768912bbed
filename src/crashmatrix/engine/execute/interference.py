"""Signs, in a job's report, that tracing or a busy machine may have made the program fail."""

from collections.abc import Sequence

from msgspec.structs import replace

from crashmatrix.engine.ledger import Execution
from crashmatrix.model.jobs import LIMITS_PAGE, Job, JobReport
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.runtimes.emulated import TIMEOUT_SCALE

# A program that lost this share of its time limit may have timed out for that reason.
_LOST_SHARE = 0.25
_MINDS_A_TRACER = r"\bptrace|PTRACE_|TracerPid"


def measured(
    result: CellResult, job: Job, reports: Sequence[JobReport], *, emulated: bool
) -> Execution:
    """Return the execution of this result, with the signs of interference in its reports."""
    seconds_of_cpu = 0.0 if job.journal else reports[0].seconds_of_cpu
    execution = Execution(result=result, seconds_of_cpu=seconds_of_cpu)
    if result.outcome is Outcome.PASS or result.outcome.is_limit:
        return execution
    if emulated:
        job = replace(job, timeout=job.timeout * TIMEOUT_SCALE)
    execution.time_limit = job.timeout
    execution.seconds_starved = _seconds_starved(job, reports)
    effects = [_tracing_effect(job, report) for report in reports]
    if not (effect := next(filter(None, effects), "")):
        return execution
    slowed = any(_was_slowed_by_tracing(job, report) for report in reports)
    if result.outcome is Outcome.TIMEOUT and not slowed:
        # One untraced pass would not tell this from a deadlock that comes now and then.
        caveat = f"{effect}; `trace = false` rules that out"
    elif emulated or (result.child and not result.tests):
        caveat = f"{effect}, and this failure cannot be tried untraced"
    else:
        execution.tracing_effect = effect
        return execution
    execution.result = result.with_caveats(f"{caveat} ({LIMITS_PAGE})")
    return execution


def _tracing_effect(job: Job, report: JobReport) -> str:
    """Describe what tracing did to this run that could make a program fail, if anything."""
    if not report.traced:
        return ""
    if _was_slowed_by_tracing(job, report):
        return "tracing slows down its many signals, threads or processes"
    if report.interrupted:
        return "tracing lets an ignored signal interrupt a system call"
    if report.says(_MINDS_A_TRACER) or job.mentions(_MINDS_A_TRACER.encode()):
        return "it uses ptrace, or looks for a tracer"
    return ""


def _was_slowed_by_tracing(job: Job, report: JobReport) -> bool:
    return report.seconds_tracing > _LOST_SHARE * job.timeout


def _seconds_starved(job: Job, reports: Sequence[JobReport]) -> float:
    """Return how long a job that timed out had to wait for a CPU, or 0 if that explains nothing.

    A program whose threads were all blocked has hung, however busy the machine was. A suite may
    time out in several starts, and each of them must have been starved.
    """
    waits = []
    for report in reports:
        if report.timed_out:
            waits.append(0.0 if report.all_blocked else report.seconds_starved)
    shortest = min(waits, default=0.0)
    return shortest if shortest > _LOST_SHARE * job.timeout else 0.0
