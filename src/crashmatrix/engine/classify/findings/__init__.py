"""Reading what the tools of a check report: a fault, or that they could not do their work."""

from msgspec.structs import replace

from crashmatrix.engine.classify.findings import leaks, sanitizers, valgrind
from crashmatrix.engine.classify.findings.diagnosis import ToolFinding
from crashmatrix.model.jobs import JobReport
from crashmatrix.model.vocabulary import Check

_READERS = {
    valgrind.XML_LOG: valgrind.finding_in_xml,
    sanitizers.LOG: sanitizers.finding_in,
    leaks.LOG: leaks.finding_in,
}


def finding_in(report: JobReport) -> ToolFinding | None:
    """Return the first finding that any of the program's processes logged."""
    if valgrind.overflowed_stack(report) or leaks.ended_worse(report):
        return None
    for log in report.logs:
        if log.tool in _READERS and (found := _READERS[log.tool](log.text)):
            return replace(found, child=log.child)
    return None


def why_unchecked(report: JobReport, check: Check) -> str | None:
    """Say why a check's tool could not check a run that has no finding, or return None."""
    if check is Check.MEMORY:
        return valgrind.failure_in(report)
    if check is Check.LEAKS:
        return leaks.failure_in(report)
    is_sanitized = check is not Check.NONE or report.logs
    return sanitizers.failure_in(report, report.stderr if is_sanitized else "")


def why_tool_gave_up(process: JobReport) -> str | None:
    """Say why valgrind or a sanitizer ended one process of a suite without finding a fault.

    Standard error is not read, since all of the suite's processes and tests share it.
    """
    return valgrind.refusal_in(process) or sanitizers.failure_in(process)
