"""From the report of a program's run to its result: the outcome, the stacks and the output."""

import re
from collections.abc import Collection

from msgspec.structs import replace

from crashmatrix.engine.classify.failed_tests import ran_no_test
from crashmatrix.engine.classify.findings import leaks, sanitizers, why_unchecked
from crashmatrix.engine.classify.outcome import STACK_OVERFLOW, Ending, classify, signal_name
from crashmatrix.engine.classify.tracebacks import ignored_exceptions, printed_error
from crashmatrix.engine.classify.wrong_output import with_output_checked
from crashmatrix.engine.evidence import most_suspicious
from crashmatrix.engine.execute import backtraces
from crashmatrix.engine.execute.further_runs import FurtherRuns
from crashmatrix.engine.execute.running_test import running_test
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import Unsupported
from crashmatrix.model.jobs import OUTPUT_BYTES_KEPT, Job, JobReport
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Check, Outcome

_ADDRESS = re.compile(r"(?<= at )0x[0-9a-f]+\b")


def observed(
    result: CellResult,
    cell: Cell,
    further: FurtherRuns,
    job: Job,
    report: JobReport,
    explain: Collection[Outcome],
) -> CellResult:
    """Add to `result` what the report shows. An outcome in `explain` may take further runs."""
    ending, notes, test = classify(report), [], None
    is_told = ending.finding or ending.outcome.is_limit
    if not is_told and (reason := why_unchecked(report, result.check or Check.NONE)):
        raise Unsupported(reason, report.stderr)
    if leaks.is_repeating(report):
        notes.append("it passed once, and ended so when it was repeated in the same process")
    if cell.case.endless and ending.outcome is Outcome.TIMEOUT:
        notes.append(f"it was {ending.message}, as it is meant to be")
        ending, report = Ending(outcome=Outcome.PASS), replace(report, hung=())
    caveats, fails_on = list[str](), cell.case.fails_on if ending.outcome is Outcome.PASS else None
    if fails_on and (error := printed_error(fails_on, report.stderr, report.stdout)):
        caveats.append("the error was printed, and did not end the program")
        ending = replace(ending, outcome=Outcome.FAIL, message=error)
    if ending.child:
        notes.append(f"it was a child process that died; the parent {_parent_end(report)}")
    if job.trace and not report.traced:
        notes.append("ptrace is not allowed here, so a child's crash would go unnoticed")
    if ending.outcome in explain and not ending.outcome.is_limit:
        found = backtraces.collect(further, job, report, ending)
        if test := running_test(further, job, report, found.python_stack):
            notes.append(f"the test that was running: {test}")
    else:
        found = backtraces.native_frames(report, ending)
    message = str(found.finding) if found.finding else ending.message
    has_passed, ignored = ending.outcome is Outcome.PASS, ""
    if has_passed or ending.outcome is Outcome.TIMEOUT:
        ignored = most_suspicious(
            ignored_exceptions(report.stderr, child_failed=report.child_failed)
        )
    if ignored:
        # Notes are merged by their text, and an address differs in every run.
        steady = _ADDRESS.sub("0x...", ignored)
        caveats.append(f"a thread, task, child process or exit handler ended in {steady}")
    if skipped_all := has_passed and ran_no_test(report.stdout, report.stderr):
        caveats.append("every test was skipped")
    if ending.outcome.is_limit and report.crash:
        caveats.append(f"before that, a child process died of {signal_name(report.crash.signal)}")
    if has_passed and report.left_running:
        caveats.append(
            "a child process was still running when the program ended; it was killed, so a later "
            "crash or hang of it would go unseen"
        )
    result = replace(
        result,
        ignored_exception=ignored,
        ran_no_test=skipped_all,
        outcome=ending.outcome,
        signal=ending.signal,
        exit_code=ending.exit_code,
        child=ending.child,
        message=STACK_OVERFLOW if found.stack_overflow else message,
        frames=found.frames,
        threads=found.threads,
        python_stack=found.python_stack,
        cause=found.finding and found.finding.cause,
        test=test,
        notes=(*notes, *found.notes),
        stdout=report.stdout,
        stderr=report.stderr
        + _unless_in_stderr(report, sanitizers.report_of(report) if ending.finding else ""),
        seconds=round(report.seconds, 4),
    ).with_caveats(*report.caveats, *caveats)
    return with_output_checked(result, job, report)


def _unless_in_stderr(report: JobReport, text: str) -> str:
    """Return a sanitizer's report for adding to standard error, or "" if it is there already."""
    return "" if text.partition("\n")[0] in report.stderr else f"{text[:OUTPUT_BYTES_KEPT]}\n"


def _parent_end(report: JobReport) -> str:
    if report.timed_out:
        return "timed out"
    return "was killed" if report.exit_code is None else f"exited with status {report.exit_code}"
