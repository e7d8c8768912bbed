"""valgrind's reports: its XML, for a check, and its text, as people paste it."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from crashmatrix.engine.classify.findings.diagnosis import ToolFinding, fault_at, without_tools
from crashmatrix.engine.classify.stack_text import Section, function_in, sections_in
from crashmatrix.model.jobs import JobReport
from crashmatrix.model.results import Cause, Frame
from crashmatrix.model.vocabulary import Fault

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

XML_LOG, TEXT_LOG = "memcheck", "valgrind"
_ERROR = re.compile(
    r"Invalid (?P<access>read|write|free)\b.*|Jump to the invalid address.*"
    r"|Syscall param .* unaddressable.*|Source and destination overlap.*"
    r"|Argument '.*' of function .* fishy.*|Invalid alignment.*|Mismatched .* (size|alignment).*"
)
_ADDRESS = re.compile(r"Address (0x[0-9a-fA-F]+) (.*)")
# Python's own allocator looks whether a block is one of its own; the loader reads whole words.
_ON_PURPOSE = {"address_in_range", "Py_ADDRESS_IN_RANGE", "is_dst"}
_GAVE_UP = re.compile(
    r"^(?:valgrind: +(\S.*)|==\d+== +(valgrind: Unrecognised instruction|Valgrind's memory "
    r"management: out of memory|Valgrind cannot continue))",
    re.M,
)


def finding_in_xml(text: str) -> ToolFinding | None:
    if (error := _element("error", text)) is None:
        return None
    sections: list[Section] = []
    lines: list[str] = []
    for child in error:
        if child.tag == "stack":
            sections.append(Section("\n".join(lines), _frames(child)))
            lines = []
        elif child.tag.endswith("what"):
            lines.append(child.findtext("text") or child.text or "")
    return _finding(sections, "\n".join(lines)) if sections else None


def finding_in_text(text: str) -> ToolFinding | None:
    """Return the first memory error, skipping those that CPython and the loader always cause."""
    plain = re.sub(r"(?m)^[ \t]*==\d+==", "", text)
    for paragraph in re.split(r"\n[ \t]*\n", plain):
        sections = sections_in(paragraph) if _ERROR.search(paragraph) else []
        if sections and _ON_PURPOSE.isdisjoint(frame.function for frame in sections[0].frames[:2]):
            return _finding(sections, paragraph)
    return None


def frames_of_signal(report: JobReport, *, child: bool) -> tuple[Frame, ...]:
    """Return the stack that valgrind logged when a signal ended the program."""
    logs = (log for log in report.logs if log.tool == XML_LOG and log.child == child)
    for log in logs:
        if (signal := _element("fatal_signal", log.text)) is not None:
            return without_tools(_frames(signal))
    return ()


def overflowed_stack(report: JobReport) -> bool:
    return any(
        "Stack overflow in thread" in log.text for log in report.logs if log.tool == TEXT_LOG
    )


def failure_in(report: JobReport) -> str | None:
    """Say why valgrind did not watch the whole program, if it did not."""
    has_started = any(log.tool == XML_LOG and "<status>" in log.text for log in report.logs)
    if refusal := refusal_in(report, report.stderr):
        return refusal
    return None if has_started else "valgrind did not start the program"


def refusal_in(report: JobReport, stderr: str = "") -> str | None:
    """Say why valgrind stopped a process, going by its logs and `stderr`."""
    logged = [log.text for log in report.logs if log.tool == TEXT_LOG]
    if found := _GAVE_UP.search("\n".join((*logged, stderr))):
        return f"valgrind cannot run this program: {(found[1] or found[2])[:300]}"
    if any(log.tool == XML_LOG and "<text>new/new[] failed" in log.text for log in report.logs):
        return "valgrind cannot run this program: it cannot throw bad_alloc where `new` fails"
    # An error of a kind that is not known here has ended the program early.
    has_error = any(log.tool == XML_LOG and "<error>" in log.text for log in report.logs)
    if has_error and not overflowed_stack(report):
        return "valgrind reported an error that cannot be read"
    return None


def _element(tag: str, text: str) -> "Element | None":
    """Parse only the first element with this tag: a killed program's XML is incomplete."""
    from xml.etree.ElementTree import ParseError, fromstring  # slow to import

    start, end = text.find(f"<{tag}>"), text.find(f"</{tag}>")
    try:
        return fromstring(f"{text[start:end]}</{tag}>") if 0 <= start < end else None
    except ParseError:
        return None


def _frames(parent: "Element") -> tuple[Frame, ...]:
    return tuple(
        Frame(
            function=function_in(frame.findtext("fn", "")),
            file=frame.findtext("file"),
            line=int(line) if (line := frame.findtext("line", "")).isdecimal() else None,
            module=PurePosixPath(frame.findtext("obj", "")).name or None,
        )
        for frame in parent.iter("frame")
    )


def _finding(sections: Sequence[Section], rest: str) -> ToolFinding | None:
    first, *others = sections
    if not (error := _ERROR.search(first.heading)):
        return None
    access = error["access"] or ("call" if error[0].startswith("Jump") else "")
    address = _ADDRESS.search("\n".join((*(section.heading for section in others), rest)))
    kind = _fault(access, address)
    # A block that merely lies near by has no part in it.
    history = () if kind is Fault.INVALID_ACCESS else others

    def stack(ending: str) -> tuple[Frame, ...]:
        return next(
            (section.frames for section in history if re.search(ending, section.heading.strip())),
            (),
        )

    cause = Cause(
        kind=kind,
        access=access,
        detail=f"valgrind: {error[0].strip()}",
        freed=stack(r"size [\d,]+ free'd$"),
        allocated=stack(r"alloc'd( at)?$"),
    )
    return ToolFinding.of(first.frames, cause)


def _fault(access: str, address: re.Match[str] | None) -> Fault:
    where = address[2] if address else ""
    is_freed = re.search(r"inside a block of size [\d,]+ free'd", where)
    if access == "free":
        return Fault.DOUBLE_FREE if is_freed else Fault.INVALID_FREE
    if is_freed:
        return Fault.USE_AFTER_FREE
    if re.search(r"a block of size [\d,]+ alloc'd", where):
        return Fault.OVERFLOW
    if "'s stack" in where:
        return Fault.USE_AFTER_SCOPE
    if address:
        return fault_at(int(address[1], 16))
    return Fault.INVALID_ACCESS if access else Fault.UNDEFINED_BEHAVIOUR
