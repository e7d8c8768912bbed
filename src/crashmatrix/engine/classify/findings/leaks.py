"""What `environments/checks/leaks_script.py` reports."""

import re
from contextlib import suppress

import msgspec

from crashmatrix.engine.classify.findings.diagnosis import ToolFinding
from crashmatrix.engine.classify.python_stack import short_path
from crashmatrix.model.jobs import JobReport
from crashmatrix.model.results import Cause
from crashmatrix.model.vocabulary import Fault

LOG = "leaks"
_SCRATCH_FOLDER = re.compile(r".*/\d{6}/reprox*/")


class _Counts(msgspec.Struct, frozen=True):
    # The first run has ended, and the others have not.
    pending: bool = False
    # The counts are known, and further runs look for what piles up.
    tracing: bool = False
    refused: str = ""
    blocks: int | None = None
    references: int | None = None
    types: dict[str, int] = {}
    lines: dict[str, int] = {}


def finding_in(text: str) -> ToolFinding | None:
    counts = _counts(text)
    if not (counts.blocks or counts.references):
        return None
    return ToolFinding(
        cause=Cause(
            kind=Fault.LEAK,
            blocks=counts.blocks,
            references=counts.references,
            types=counts.types,
            lines={
                _SCRATCH_FOLDER.sub("", short_path(line)): count
                for line, count in counts.lines.items()
            },
        )
    )


def refusal_in(text: str) -> str:
    return _counts(text).refused


def is_repeating(report: JobReport) -> bool:
    """Tell whether the program ended in a later repetition than the first."""
    return _counts_of(report).pending


def ended_worse(report: JobReport) -> bool:
    """Tell whether the program crashed or hung after all repetitions, which outweighs a leak."""
    counts, died = _counts_of(report), report.crash or report.signal or report.timed_out
    return bool(died) and counts.blocks is not None and not counts.tracing


def failure_in(report: JobReport) -> str | None:
    """Say why leaks could not be counted, or return None if they were."""
    counts = _counts_of(report)
    if counts.refused:
        return f"leaks cannot be counted: {counts.refused}"
    if counts.pending and not (report.crash or report.signal):
        last = report.stderr.strip().rpartition("\n")[2][:300]
        why = "it hangs" if report.timed_out else last or f"exit status {report.exit_code}"
        return f"the program passes once, but cannot be repeated in one process: {why}"
    if report.ok and not report.crash and counts.blocks is None:
        return "the program ends or replaces its process, so it cannot be repeated in it"
    return None


def _counts_of(report: JobReport) -> _Counts:
    return _counts(next((log.text for log in report.logs if log.tool == LOG), ""))


def _counts(text: str) -> _Counts:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(text, type=_Counts)
    return _Counts()
