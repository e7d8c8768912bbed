"""A run that would pass, but did not print what its case says that it must."""

from difflib import get_close_matches

from msgspec.structs import replace

from crashmatrix.model.jobs import Job, JobReport
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Outcome


def with_output_checked(result: CellResult, job: Job, report: JobReport) -> CellResult:
    """Turn a pass into a failure if an expected line is missing from the output."""
    result = replace(result, printed_lines=report.printed_lines)
    if result.outcome is not Outcome.PASS or not report.missing_line:
        return result
    known = [line for line in report.printed_lines if line in job.sought_lines]
    closest = get_close_matches(report.missing_line, known or report.printed_lines, 1, cutoff=0)
    return replace(
        result,
        outcome=Outcome.FAIL,
        wrong_output=True,
        message=f"wrong output: expected '{report.missing_line}'",
        closest_line=closest[0] if closest else "",
    )
