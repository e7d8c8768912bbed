"""The answer for a report that has a stack and no code."""

from msgspec.structs import asdict

from crashmatrix.model.about import VERSION
from crashmatrix.reading.claim import Claim
from crashmatrix.reports.markup import code
from crashmatrix.reports.runs import new_header
from crashmatrix.workflows.identify.answer import Sighting
from crashmatrix.workflows.identify.known import load_known
from crashmatrix.workflows.identify.text import markdown_blocks
from crashmatrix.workflows.identify.workflow import identified
from crashmatrix.workflows.triage.findings import Status, Triage

OBSTACLE = "the report has a stack, but no code to run"


def answer_to_a_stack(seen: Sighting, claim: Claim, command: str) -> Triage:
    found = identified(seen, load_known(()))
    like = f" Its crash is like that of {code(found.matches[0].repro)}." if found.matches else ""
    blocks = (
        f"**No answer**: {OBSTACLE}.{like}",
        *markdown_blocks(found),
        f"Read by crashmatrix {VERSION} with {code(command)}; nothing was run.",
    )
    return Triage(
        **asdict(new_header()),
        status=Status.NO_ANSWER,
        claim=claim,
        cells=(),
        boundaries=(),
        findings=(),
        identified=found,
        markdown="\n\n".join(blocks) + "\n",
    )
