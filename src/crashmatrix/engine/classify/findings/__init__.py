"""Reading what the tools of a check report: a fault, or that they could not do their work."""

import re

from msgspec.structs import replace

from crashmatrix.engine.classify.findings import leaks, sanitizers, valgrind
from crashmatrix.engine.classify.findings.diagnosis import Finding
from crashmatrix.model.jobs import JobReport
from crashmatrix.model.results import Frame
from crashmatrix.model.vocabulary import Check

_READERS = {
    valgrind.XML_LOG: valgrind.finding_in_xml,
    sanitizers.LOG: sanitizers.finding_in,
    leaks.LOG: leaks.finding_in,
}
_SANITIZER_GAVE_UP = re.compile(
    r"^.*(?:Sanitizer:? (?:CHECK failed|unexpected memory mapping|has encountered a fatal error"
    r"|failed to|unsupported VMA)|Shadow memory range interleaves|ReserveShadowMemoryRange failed"
    r"|ASan runtime does not come first|with RTLD_DEEPBIND|san\.so\S* from LD_PRELOAD cannot).*",
    re.M,
)


def finding_in(report: JobReport) -> Finding | None:
    """The first that any of the program's processes logged."""
    if valgrind.overflowed_stack(report) or leaks.ended_worse(report):
        return None
    for log in report.logs:
        if log.tool in _READERS and (found := _READERS[log.tool](log.text)):
            return replace(found, child=log.child)
    return None


def why_unchecked(report: JobReport, check: Check) -> str | None:
    """Of a run with no finding: what makes its ending the tool's, and not the program's."""
    if check is Check.MEMORY:
        return valgrind.failure_in(report)
    if check is Check.LEAKS:
        return leaks.failure_in(report)
    match report.crash.frames[:2] if report.crash else ():
        case (Frame(module=None), caller) if (caller.function or "").startswith("__interceptor_"):
            name = (caller.function or "").removeprefix("__interceptor_")
            return f"the sanitizer's stand-in for {name} lacks the real one; preload its library"
    if check is Check.NONE and not report.logs:
        return None
    said = "\n".join((*(log.text for log in report.logs), report.stderr))
    found = _SANITIZER_GAVE_UP.search(said)
    return found and f"the sanitizer cannot work here: {re.sub(r'==[0-9]+==', '', found[0])[:300]}"
