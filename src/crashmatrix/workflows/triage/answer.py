"""The answer of the `triage` command."""

import msgspec

from crashmatrix.investigate.bisect.findings import Boundary, Span
from crashmatrix.investigate.findings import (
    BuiltWith,
    Failure,
    Findings,
    LayoutCheck,
    OneTest,
    TriageObstacle,
    TriageStatus,
    Variation,
    comes_and_goes,
)
from crashmatrix.model.results import CellResult
from crashmatrix.reading.claim import Claim
from crashmatrix.reports.findings.obstacles import questions, why_no_answer
from crashmatrix.reports.markup import as_text
from crashmatrix.reports.runs import Header
from crashmatrix.workflows.identify.answer import Identification


class CaseAnswer(msgspec.Struct, frozen=True, kw_only=True):
    case: str
    status: TriageStatus
    # None with no answer, and then `obstacle` says why.
    reproduced: bool | None
    obstacle: str | None
    # What to ask the reporter, if a report has no answer.
    questions: tuple[str, ...]
    # The id of the cell that has the failure.
    cell: str | None
    signature: str | None
    # In a project's suite: the test that has the failure, and the earlier ones that it needs.
    test: str | None
    after: tuple[str, ...]
    # The id of the cell whose `cause` tells why.
    cause_cell: str | None
    # What is at fault, as far as is known: "python", or packages' names.
    axes: tuple[str, ...]
    spans: tuple[Span, ...]
    # Then a span that passed may have the bug all the same.
    comes_and_goes: bool
    layout: LayoutCheck | None
    variations: tuple[Variation, ...]
    mends: tuple[str, ...]


class Triage(Header, frozen=True, kw_only=True):
    """The answer of `triage`, with the fields of its `--json`."""

    status: TriageStatus
    # What was read from a report. For a script or a repro, it is empty.
    claim: Claim
    cells: tuple[CellResult, ...]
    boundaries: tuple[Boundary, ...]
    findings: tuple[CaseAnswer, ...]
    # Of a report that has a stack and no code.
    identified: Identification | None = None
    markdown: str


def case_answer(findings: Findings) -> CaseAnswer:
    failure, reason = findings.last(Failure), why_no_answer(findings)
    at_fault = [*findings.ranges.of_packages, *findings.ranges.of_python]
    at_fault += [cython.bisection for cython in findings.all(BuiltWith)]
    asks = findings.claim and findings.last(TriageObstacle)
    one = findings.last(OneTest)
    return CaseAnswer(
        test=one.test if one else None,
        after=one.after if one else (),
        case=findings.cell.case.name,
        status=findings.status,
        reproduced=None if reason else findings.status is TriageStatus.REPRODUCED,
        obstacle=reason and as_text(reason),
        questions=tuple(questions(findings)) if asks else (),
        cell=failure.sample.cell.id if failure else None,
        signature=failure.sample.result.signature if failure else None,
        cause_cell=findings.explained.id if findings.explained else None,
        axes=tuple(dict.fromkeys(found.axis for found in at_fault)),
        spans=tuple(span for found in at_fault for span in found.spans),
        comes_and_goes=any(map(comes_and_goes, at_fault)),
        layout=findings.last(LayoutCheck),
        variations=tuple(findings.all(Variation)),
        mends=findings.start.mends,
    )
