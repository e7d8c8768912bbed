"""The answer for a report that has no code, but a stack or a command that cannot be run."""

from msgspec.structs import asdict

from crashmatrix.investigate.findings import Findings, ObstacleKind, TriageObstacle, TriageStatus
from crashmatrix.model.about import VERSION
from crashmatrix.reports.findings.comment import asking
from crashmatrix.reports.findings.obstacles import questions, why_no_answer
from crashmatrix.reports.markup import as_text, code, words
from crashmatrix.reports.runs import new_header
from crashmatrix.workflows.identify.known import load_known
from crashmatrix.workflows.identify.text import markdown_blocks
from crashmatrix.workflows.identify.workflow import identified
from crashmatrix.workflows.triage.answer import Triage
from crashmatrix.workflows.triage.steps.obstacles import unusable_commands
from crashmatrix.workflows.triage.subject import NothingToRun


def answer_without_code(report: NothingToRun, command: str) -> tuple[Triage, str]:
    """Return the answer, and in plain text why it is none."""
    found = identified(report.seen, load_known(())) if report.seen else None
    no_code = TriageObstacle(ObstacleKind.NO_CODE, subject="a stack" if found else "")
    findings = Findings(report.claim, [*unusable_commands(report.claim), no_code])
    reason = why_no_answer(findings) or ""
    matches = found.matches if found else ()
    like = f" Its crash is like that of {code(matches[0].repro)}." if matches else ""
    blocks = (
        f"**No answer**: {reason}.{like}",
        *(markdown_blocks(found) if found else ()),
        *(f"Note: {words(note)}" for note in report.notes),
        f"Read by crashmatrix {VERSION} with {code(command)}; nothing was run.",
        *asking(questions(findings)),
    )
    answer = Triage(
        **asdict(new_header()),
        status=TriageStatus.NO_ANSWER,
        claim=report.claim,
        cells=(),
        boundaries=(),
        findings=(),
        identified=found,
        markdown="\n\n".join(blocks) + "\n",
    )
    return answer, as_text(reason)
