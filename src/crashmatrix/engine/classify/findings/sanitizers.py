"""The reports of AddressSanitizer, LeakSanitizer, ThreadSanitizer and UBSan."""

import re
from collections.abc import Sequence

from crashmatrix.engine.classify.findings.diagnosis import ToolFinding, fault_at
from crashmatrix.engine.classify.frames import DISPATCH, is_informative, is_of_cpython
from crashmatrix.engine.classify.stack_text import Section, sections_in
from crashmatrix.model.jobs import JobReport
from crashmatrix.model.results import Cause, Frame
from crashmatrix.model.vocabulary import Fault

LOG = "sanitizer"
_START = re.compile(
    r"(?:ERROR|WARNING): (?P<tool>\w+Sanitizer): (?P<what>.+)"
    r"|(?<!\S)(?P<file>[^\s:]{1,300}):(?P<line>\d{1,9}):\d+: runtime error: (?P<undefined>.+)"
)
# Where C++'s `new` would throw bad_alloc, the sanitizer can only end the program.
_CANNOT_THROW = r"requested allocation size|(?:allocator is )?out of memory"
_NO_FAULT = re.compile(rf"CHECK failed|unexpected memory mapping|failed to|{_CANNOT_THROW}")
# A mere warning of a failed allocation is none of these: malloc returns NULL, as it should.
_GAVE_UP = re.compile(
    r"^(?!.*WARNING: \w+ failed to allocate).*(?:Sanitizer:? (?:CHECK failed|failed to"
    rf"|unexpected memory mapping|has encountered a fatal error|unsupported VMA|{_CANNOT_THROW})"
    r"|Shadow memory range interleaves|ReserveShadowMemoryRange failed"
    r"|ASan runtime does not come first|with RTLD_DEEPBIND|san\.so\S* from LD_PRELOAD cannot).*",
    re.M,
)
# In the order in which they are tried, on the tool's own words.
_FAULTS = {
    Fault.RACE: r"data race",
    Fault.USE_AFTER_FREE: r"use-after-(free|poison)",
    Fault.USE_AFTER_SCOPE: r"use-after-(scope|return)",
    Fault.DOUBLE_FREE: r"double-free",
    Fault.INVALID_FREE: r"attempting free|bad-free|-mismatch",
    Fault.OVERFLOW: r"(buffer|container|object)-(over|under)flow|out of bounds|insufficient space",
    Fault.LEAK: r"memory leaks|LeakSanitizer",
    Fault.NULL: r"(load of|store to|access within|call on) null pointer",
    Fault.UNDEFINED_BEHAVIOUR: r"UndefinedBehaviorSanitizer|param",
}
_ACCESS = re.compile(r"(?i)\b(read|write)(?: of size| memory access)|: (load|store) (?:of|to) [na]")
_VERBS = {"load": "read", "store": "write"}


def fault_named(words: str) -> Fault:
    named = (kind for kind, signs in _FAULTS.items() if re.search(signs, words))
    return next(named, Fault.INVALID_ACCESS)


def report_of(job: JobReport) -> str:
    """Return a sanitizer's report, from its log or from the output before the abort."""
    logged = (log.text for log in job.logs if log.tool == LOG)
    texts = (*logged, job.crash.last_words if job.crash else "")
    return next(filter(None, map(report_in, texts)), "").partition("\nShadow bytes")[0]


def failure_in(report: JobReport, stderr: str = "") -> str | None:
    """Say why a sanitizer could not do its work, going by the crash, its logs and `stderr`."""
    match report.crash.frames[:2] if report.crash else ():
        case (Frame(module=None), caller) if (caller.function or "").startswith("__interceptor_"):
            name = (caller.function or "").removeprefix("__interceptor_")
            return f"the sanitizer's stand-in for {name} lacks the real one; preload its library"
    logged = [log.text for log in report.logs if log.tool == LOG]
    found = _GAVE_UP.search("\n".join((*logged, stderr)))
    return found and f"the sanitizer cannot work here: {re.sub(r'==[0-9]+==', '', found[0])[:300]}"


def report_in(text: str) -> str:
    """Return the text from the first line of the first sanitizer report, or "" if none."""
    start = _START.search(text)
    return text[text.rfind("\n", 0, start.start()) + 1 :] if start else ""


def finding_in(text: str) -> ToolFinding | None:
    if not (start := _START.search(text)) or _NO_FAULT.search(start["what"] or ""):
        return None
    text = text[start.start() :].partition("\nSUMMARY: ")[0]
    if later := _START.search(text, len(start[0])):
        text = text[: later.start()]
    if start["undefined"]:
        detail = f"UndefinedBehaviorSanitizer: {start['undefined'].partition(': ')[0].strip()}"
    else:
        detail = f"{start['tool']}: {re.split(r' on | [(]pid|: ', start['what'])[0].strip()}"
    kind, sections = fault_named(detail), sections_in(text)
    if address := re.search(r"SEGV on unknown address (0x[0-9a-f]+)", start[0]):
        # Of an address that no machine has, the kernel tells nothing, and zero is printed.
        kind = kind if "high value address" in text else fault_at(int(address[1], 16))
    first = _likeliest_leak(sections) if kind is Fault.LEAK else next(iter(sections), None)

    def section(heading: str) -> Section:
        found = (candidate for candidate in sections[1:] if re.search(heading, candidate.heading))
        return next(found, Section("", ()))

    other = section(r"Previous .* of size")
    was_freed = kind is Fault.USE_AFTER_FREE and other.frames
    cause = Cause(
        kind=kind,
        access=_access(kind, first.heading if first else start[0]),
        detail=detail,
        freed=other.frames if was_freed else section(r"freed by thread").frames,
        allocated=section(r"allocated by (main )?thread").frames,
        other=() if was_freed else other.frames,
        other_access="" if was_freed else _access(kind, other.heading),
    )
    if first:
        return ToolFinding.of(first.frames, cause)
    if start["file"]:
        frame = Frame(file=start["file"].rpartition("/")[2], line=int(start["line"]))
        return ToolFinding.of((frame,), cause)
    return ToolFinding.of((), cause)


def _access(kind: Fault, heading: str) -> str:
    if kind in (Fault.DOUBLE_FREE, Fault.INVALID_FREE):
        return "free" if heading else ""
    found = None if kind is Fault.UNDEFINED_BEHAVIOUR else _ACCESS.search(heading)
    return _VERBS.get(found[2], found[1]).lower() if found else ""


def _likeliest_leak(sections: Sequence[Section]) -> Section | None:
    """Return an extension's leak if there is one, since CPython itself does not free everything."""

    def is_cpythons(leak: Section) -> bool:
        named = (frame for frame in leak.frames if is_informative(frame))
        return all(
            is_of_cpython(frame) or DISPATCH.fullmatch(frame.function or "") for frame in named
        )

    return min(sections, key=is_cpythons, default=None)
