"""Running a cell's program once. What the run means is for others to say."""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import partial

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.classify.findings import leaks, sanitizers, why_unchecked
from crashmatrix.engine.classify.outcome import STACK_OVERFLOW, Ending, classify
from crashmatrix.engine.classify.signature import signature_of
from crashmatrix.engine.classify.tracebacks import without_quoted_source
from crashmatrix.engine.execute import backtraces
from crashmatrix.engine.execute.prepare import Prepared, prepare
from crashmatrix.engine.execute.redaction import redacted
from crashmatrix.engine.execute.running_test import running_test
from crashmatrix.engine.execute.second_look import Settled, run_and_settle
from crashmatrix.engine.execute.suite.result import run_suite, signed
from crashmatrix.interpreters import libpython
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import CellStopped, HarnessError, Unsupported
from crashmatrix.model.jobs import LIMITS_PAGE, OUTPUT_BYTES_KEPT, Job, JobReport
from crashmatrix.model.privacy import shareable_path
from crashmatrix.model.results import CellResult
from crashmatrix.model.versions import is_path
from crashmatrix.model.vocabulary import Check, Outcome, Verdict
from crashmatrix.runtimes.protocol import Runtime
from crashmatrix.store.damage import Use
from crashmatrix.store.services import Services

_GIL_WARNING = "(GIL) has been enabled to load module"
_GIL_ENABLED = re.compile(rf"{re.escape(_GIL_WARNING)} '([^'\n]*)'")
_NO_OPTIONAL_MODULE = re.compile(
    r"ModuleNotFoundError: No module named "
    r"'(test|test\.support|_test(?:|internal|limited)capi|_(?:decimal|ssl|sqlite3|bz2|lzma))'"
)


class Detail(msgspec.Struct, frozen=True):
    """How much to find out about a crash or a hang."""

    # Whether to take native frames, where the run itself can give them.
    unwind: bool = False
    # The outcomes that get all their stacks, though that may take further runs.
    explain: Collection[Outcome] = ()
    # Whether a timeout counts only if it comes again.
    doubts_hang: bool = False
    # Whether an earlier run showed that tracing makes it fail.
    untraced: bool = False


def run_once(services: Services, cell: Cell, detail: Detail) -> CellResult:
    """The result has no verdict yet. Whatever keeps the program from running is its outcome."""
    try:
        return services.guard.on_whole_entries(partial(_attempt, services, cell, detail))
    except HarnessError as stop:
        return stopped(cell, stop)


def stopped(cell: Cell, stop: CellStopped, prepared: Prepared | None = None) -> CellResult:
    log, half = stop.log, OUTPUT_BYTES_KEPT // 2
    if len(log) > OUTPUT_BYTES_KEPT + 100:
        middle = without_quoted_source(log[half:-half]).splitlines()
        firsts = (next((e for e in middle if text in e), "") for text in _messages(cell))
        kept = "".join(f"{line[:1000]}\n[...]\n" for line in firsts if line)
        gap = f"\n[... {len(log) - 2 * half:,} bytes left out ...]\n"
        log = log[:half] + gap + kept + log[-half:]
    result = described(cell, prepared or Prepared())
    return replace(result, outcome=stop.outcome, message=str(stop), stderr=log)


def described(cell: Cell, prepared: Prepared) -> CellResult:
    """A result with all that is known before the program runs."""
    environment = prepared.environment
    request, exact = cell.choice.request, None
    if environment and not (request.image or is_path(request.python or "")):
        # Configure flags make it free-threaded by themselves.
        exact = environment.python if request.configure else str(environment.release)
    return CellResult(
        id=cell.id,
        repro=cell.repro.name,
        case=cell.case.name,
        control=cell.case.control,
        request=request.for_sharing,
        environment=environment,
        requested_packages=cell.requested_packages,
        packages=prepared.packages,
        package_builds=prepared.package_builds,
        projects=prepared.projects,
        build_packages=prepared.build_packages,
        compiler=prepared.compiler,
        check=None if cell.check is Check.NONE else cell.check,
        outcome=Outcome.ERROR,
        verdict=Verdict.SKIPPED,
        path=shareable_path(cell.repro.path),
    ).with_rerun(cell.rerun(exact, prepared.packages))


def _attempt(services: Services, cell: Cell, detail: Detail, use: Use) -> CellResult:
    result = _run(services, cell, detail, use, prepared := Prepared())
    # A crash that was seen is never set aside.
    if prepared.lacks_libpython and not (result.outcome is Outcome.PASS or result.outcome.is_fatal):
        failures = result.tests.failures if result.tests else ()
        said = (result.message, result.stderr, result.stdout, *(e.message for e in failures))
        if any(map(libpython.is_missed_in, said)):
            return _run(services, cell, detail, use, Prepared(), with_libpython=True)
    return result


def _run(
    services: Services,
    cell: Cell,
    detail: Detail,
    use: Use,
    prepared: Prepared,
    *,
    with_libpython: bool = False,
) -> CellResult:
    report = None
    try:
        try:
            runtime, job = prepare(services, cell, prepared, use.add, with_libpython=with_libpython)
        except OSError as error:
            raise HarnessError(f"cannot prepare the cell: {error}") from error
        job = unwinding = replace(job, sought=(*_messages(cell), _GIL_WARNING))
        if detail.unwind and not job.launcher:
            with suppress(CellStopped):  # said in the result, if a backtrace is needed
                unwinding = runtime.unwinding(job, intrusive=False)
            unwinding = replace(unwinding, python_stack=bool(detail.explain and unwinding.libdw))
        result = described(cell, prepared)
        if job.journal:
            result, reports = run_suite(
                result, cell, prepared, runtime, unwinding, alone=bool(detail.explain)
            )
            report = reports[0]
        else:
            doubts_hang = detail.doubts_hang and not cell.case.endless
            run = run_and_settle(
                runtime, unwinding, untraced=detail.untraced, doubts_hang=doubts_hang
            )
            job, report = replace(job, trace=run.job.trace), run.report
            result = _observed(result, runtime, job, run, detail, endless=cell.case.endless)
        _require_modules(result, cell)
        result = _with_gil_warning(result, report)
        if result.outcome is not Outcome.SANITIZER:
            result = result.with_caveats(*prepared.blind_spots)
        use.exposed = not report.cache_protected
    except CellStopped as stop:
        result = stopped(cell, stop, prepared)
    use.suspect = _damage_can_cause(result)
    result = redacted(result, report, services.settings)
    return replace(signed(result), signature=signature_of(result))


def _damage_can_cause(result: CellResult) -> bool:
    """Damage to native code is noticed when an entry is opened, so few crashes are in doubt."""
    if result.signal == "SIGABRT" and result.environment:
        # Where later releases exit with status 1, this one aborts if it cannot start.
        return result.environment.release.series == "3.7"
    failed = result.outcome in (Outcome.FAIL, Outcome.BUILD_ERROR, Outcome.ERROR)
    return failed or result.signal == "SIGBUS"


def _messages(cell: Cell) -> list[str]:
    return [each.message for each in cell.case.expect if each.message]


def _observed(
    result: CellResult,
    runtime: Runtime,
    job: Job,
    run: Settled,
    detail: Detail,
    *,
    endless: bool,
) -> CellResult:
    report = run.report
    ending, notes, test = classify(report), [], None
    if not ending.finding and (reason := why_unchecked(report, result.check or Check.NONE)):
        raise Unsupported(reason, report.stderr)
    if leaks.is_repeating(report):
        notes.append("it passed once, and ended so when it was repeated in the same process")
    if endless and ending.outcome is Outcome.TIMEOUT:
        notes.append(f"it was {ending.message}, as it is meant to be")
        ending, report = Ending(outcome=Outcome.PASS), replace(report, hung=())
    if ending.child:
        notes.append(f"it was a child process that died; the parent {_parent_end(report)}")
    if job.trace and not report.traced:
        notes.append("ptrace is not allowed here, so a child's crash would go unnoticed")
    if ending.outcome in detail.explain and ending.outcome is not Outcome.OUT_OF_MEMORY:
        found = backtraces.collect(runtime, job, report, ending, run.dumped)
        if test := running_test(runtime, job, report, found.python_stack):
            notes.append(f"the test that was running: {test}")
    else:
        found = backtraces.native_frames(report, ending)
    message = str(found.finding) if found.finding else ending.message
    return replace(
        result,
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
        + _unless_said(report, sanitizers.report_of(report) if ending.finding else ""),
        seconds=round(report.seconds, 4),
        disturbed_by=run.disturbed_by,
    ).with_caveats(*report.caveats)


def _require_modules(result: CellResult, cell: Cell) -> None:
    """An interpreter that came without a part of CPython tells nothing of a bug in that part."""
    missing = _NO_OPTIONAL_MODULE.match(result.message) if result.outcome is Outcome.FAIL else None
    if missing and not any(each in result.message for each in _messages(cell)):
        raise Unsupported(
            f"this interpreter comes without {missing[1]}; try another --provider, such as "
            f"conda-forge or source ({LIMITS_PAGE})",
            result.stderr,
        )


def _with_gil_warning(result: CellResult, report: JobReport) -> CellResult:
    if not (result.environment and result.environment.free_threaded):
        return replace(result, gil_enabled=False)
    if not ((module := _GIL_ENABLED.search(report.output)) or result.gil_enabled):
        return result
    return replace(result, gil_enabled=True).with_caveats(
        f"{f'the module {module[1]}' if module else 'a module'} turned the GIL back on, so this is "
        "no free-threaded run; --env PYTHON_GIL=0 keeps it off"
    )


def _unless_said(report: JobReport, text: str) -> str:
    """It went to a log, or to a test runner's file, if it is not in standard error."""
    return "" if text.partition("\n")[0] in report.stderr else f"{text[:OUTPUT_BYTES_KEPT]}\n"


def _parent_end(report: JobReport) -> str:
    if report.timed_out:
        return "timed out"
    return "was killed" if report.exit_code is None else f"exited with status {report.exit_code}"
