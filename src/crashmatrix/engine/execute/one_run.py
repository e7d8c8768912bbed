"""Run a cell's program once. `evidence.py` and `judge.py` decide what the run means."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from itertools import chain

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.classify.hook_log import with_hook_log
from crashmatrix.engine.classify.outcome import classify
from crashmatrix.engine.classify.signature import signature_of
from crashmatrix.engine.classify.tracebacks import without_quoted_source
from crashmatrix.engine.execute import interference
from crashmatrix.engine.execute.backtraces import python_frames
from crashmatrix.engine.execute.further_runs import FurtherRuns
from crashmatrix.engine.execute.libraries import with_libraries
from crashmatrix.engine.execute.observed import observed
from crashmatrix.engine.execute.prepare import Prepared, prepare
from crashmatrix.engine.execute.redaction import redacted
from crashmatrix.engine.ledger import Execution
from crashmatrix.environments import libpython
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import CellStopped, HarnessError, Unsupported
from crashmatrix.model.jobs import LIMITS_PAGE, OUTPUT_BYTES_KEPT, Job, JobReport
from crashmatrix.model.privacy import shareable_path
from crashmatrix.model.results import CellResult, ExcusedRun, Published
from crashmatrix.model.text import in_prose, normalised_lines
from crashmatrix.model.versions import is_path
from crashmatrix.model.vocabulary import Check, Disturbance, Outcome, Verdict
from crashmatrix.runtimes.host import host_runtime
from crashmatrix.runtimes.protocol import Runtime
from crashmatrix.store.damage import Use
from crashmatrix.store.services import Services

# A module that is missing hides those that its file imports after it.
_ROUNDS_OF_ADDING = 6
_GIL_WARNING = "(GIL) has been enabled to load module"
_GIL_ENABLED = re.compile(rf"{re.escape(_GIL_WARNING)} '([^'\n]*)'")
_NO_OPTIONAL_MODULE = re.compile(
    r"ModuleNotFoundError: No module named "
    r"'(test|test\.support|_test(?:|internal|limited)capi|_(?:decimal|ssl|sqlite3|bz2|lzma))'"
)


class Detail(msgspec.Struct, frozen=True):
    """How to make one run, and how much to find out if it crashes or hangs."""

    # Whether to take native frames, where the run itself can give them.
    unwind: bool = False
    # The outcomes that get all their stacks, though that may take further runs.
    explain: Collection[Outcome] = ()
    # Whether to run without ptrace, which may be what makes the program fail.
    untraced: bool = False
    # The cell's time limit is multiplied by this, on a machine that is short of CPU.
    time_factor: float = 1.0


def run_once(services: Services, cell: Cell, detail: Detail) -> list[Execution]:
    """Run the cell's program. Return that execution first, and then any others that it took.

    The results have no verdict yet. Whatever keeps the program from running is its outcome.
    """
    attempts: list[list[Execution]] = []

    def attempt(use: Use) -> None:
        for earlier in attempts[-1:]:
            _excuse_for_setup(earlier, "an entry of the cache was damaged, and was made again")
        attempts.append(_run(services, cell, detail, use, prepared := Prepared()))
        with_libpython = prepared.lacks_libpython and _misses_libpython(attempts[-1][0].result)
        run_again = partial(_run, services, cell, detail, use, with_libpython=with_libpython)
        if with_libpython:
            _excuse_for_setup(attempts[-1], "it needs libpython, which was then installed")
            attempts.append(run_again(Prepared()))
        if prepared.lacks_display or cell.case.suite:
            _supply_what_tests_lacked(services, cell, prepared, attempts, run_again)

    try:
        services.guard.on_whole_entries(attempt)
    except HarnessError as stop:
        for earlier in attempts[-1:]:
            _excuse_for_setup(earlier, str(stop))
        attempts.append([Execution(result=stopped(cell, stop))])
    return list(chain.from_iterable(reversed(attempts)))


def result_of_report(services: Services, cell: Cell, report: JobReport) -> CellResult:
    """Return the result of a run that cannot be repeated, with the stacks that it has itself."""
    job, further = Job(argv=(), env={}, timeout=0), FurtherRuns(host_runtime(services))
    result = observed(described(cell, Prepared()), cell, further, job, report, explain=())
    result = replace(result, python_stack=python_frames(report, classify(report)))
    return _finished(result, cell, report, services)


def stopped(cell: Cell, stop: CellStopped, prepared: Prepared | None = None) -> CellResult:
    log, half = stop.log, OUTPUT_BYTES_KEPT // 2
    if len(log) > OUTPUT_BYTES_KEPT + 100:
        middle = without_quoted_source(log[half:-half]).splitlines()
        kept = ""
        for text in _messages(cell):
            if first := next((line for line in middle if text in line), ""):
                kept += f"{first[:1000]}\n[...]\n"
        gap = f"\n[... {len(log) - 2 * half:,} bytes left out ...]\n"
        log = log[:half] + gap + kept + log[-half:]
    result = described(cell, prepared or Prepared())
    return replace(result, outcome=stop.outcome, message=str(stop), stderr=log)


def described(cell: Cell, prepared: Prepared) -> CellResult:
    """Return a result that has only what is known before the program runs."""
    environment = prepared.environment
    request, exact = cell.choice.request, None
    if environment and not (request.image or is_path(request.python or "")):
        # Configure flags make it free-threaded by themselves.
        exact = environment.python if request.configure else str(environment.release)
    suite, published = cell.case.suite, None
    if suite and suite.published:
        published = Published(
            requirement=suite.published, version=suite.version, has_tests=suite.has_tests
        )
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
        wheel=prepared.wheel,
        extensions=prepared.extensions,
        untranslated=prepared.untranslated,
        compiler=prepared.compiler,
        check=None if cell.check is Check.NONE else cell.check,
        outcome=Outcome.ERROR,
        verdict=Verdict.SKIPPED,
        published=published,
        path=published.requirement if published else shareable_path(cell.repro.path),
    ).with_rerun(cell.rerun(exact, prepared.packages))


def _supply_what_tests_lacked(
    services: Services,
    cell: Cell,
    prepared: Prepared,
    attempts: list[list[Execution]],
    run_again: Callable[[Prepared], list[Execution]],
) -> None:
    """Run a suite again with the display or the packages that it missed, and add to `attempts`."""
    from crashmatrix.engine.execute.missing_packages import add_missing_packages
    from crashmatrix.environments.suites import windows

    if prepared.lacks_display and windows.lacked_a_display(attempts[-1][0].result):
        windows.repros_that_asked(services).add(cell.repro)
        # Qt aborts without a display. Any other crash that was seen still counts.
        if not windows.has_other_crash((lacking := attempts[-1])[0].result):
            _excuse_for_setup(lacking, "the tests need a display, which they then got")
        attempts.append(run_again(Prepared()))
    for _ in range(_ROUNDS_OF_ADDING):
        lacking = attempts[-1]
        if not (added := add_missing_packages(services, cell, lacking[0].result)):
            break
        attempts.append(run_again(Prepared()))
        # A crash that was seen is set aside only for another.
        if attempts[-1][0].result.outcome.is_fatal or not lacking[0].result.outcome.is_fatal:
            _excuse_for_setup(lacking, f"the tests need {in_prose(added)}, which was then added")


def _excuse_for_setup(executions: list[Execution], measured: str) -> None:
    for execution in executions:
        outcome = execution.result.outcome
        execution.excuses = [
            ExcusedRun(outcome=outcome, disturbance=Disturbance.SETUP, measured=measured)
        ]


def _misses_libpython(result: CellResult) -> bool:
    # A crash that was seen is never set aside.
    if result.outcome is Outcome.PASS or result.outcome.is_fatal:
        return False
    texts = [result.message, result.stderr, result.stdout]
    if result.tests:
        texts += [failure.message for failure in result.tests.failures]
    return any(map(libpython.is_missed_in, texts))


def _run(
    services: Services,
    cell: Cell,
    detail: Detail,
    use: Use,
    prepared: Prepared,
    *,
    with_libpython: bool = False,
) -> list[Execution]:
    """Prepare the cell and run it. The first execution is the run that counts."""
    report, others = None, []
    try:
        try:
            runtime, job = prepare(services, cell, prepared, use.add, with_libpython=with_libpython)
        except OSError as error:
            raise HarnessError(f"cannot prepare the cell: {error}") from error
        job = replace(
            job,
            sought=(*_messages(cell), *filter(None, [cell.case.fails_on]), _GIL_WARNING),
            expected_lines=normalised_lines(cell.case.prints),
            sought_lines=cell.case.sought_lines,
            trace=job.trace and not detail.untraced,
            timeout=job.timeout * detail.time_factor,
            limits=cell.options.limits,
        )
        if cell.options.confined:
            is_stranger = cell.options.wheels_only
            job = runtime.confining(job, is_stranger=is_stranger, project=cell.repro.path)
        unwinding, blank = _with_unwinding(runtime, job, detail), described(cell, prepared)
        if job.journal:
            from crashmatrix.engine.execute.suite.result import run_suite

            alone = bool(detail.explain)
            result, reports = run_suite(blank, cell, prepared, runtime, unwinding, alone=alone)
            report = reports[0]
        else:
            reports, further = [report := runtime.run(unwinding)], FurtherRuns(runtime)
            result = observed(blank, cell, further, job, report, detail.explain)
            for again in further.reports:
                with suppress(Unsupported):  # the check did not start, so the program did not run
                    other = observed(blank, cell, further, job, again, ())
                    other = with_libraries(other, [again], services, prepared)
                    other = _finished(other, cell, again, services)
                    others.append(_further_execution(other, result))
        for start in reports:
            others += [_replaced_execution(blank, earlier) for earlier in start.replaced]
        if cell.case.in_place:
            result = with_hook_log(result, report)
        _require_modules(result, cell)
        result = with_libraries(result, reports, services, prepared)
        result = _with_gil_warning(result, report)
        if result.outcome is not Outcome.SANITIZER:
            result = result.with_caveats(*prepared.blind_spots)
        use.exposed = not report.cache_protected
        execution = interference.measured(result, job, reports, emulated=runtime.emulated)
    except CellStopped as stop:
        execution = Execution(result=stopped(cell, stop, prepared))
    use.suspect = _damage_can_cause(execution.result)
    execution.result = _finished(execution.result, cell, report, services)
    return [execution, *others]


def _with_unwinding(runtime: Runtime, job: Job, detail: Detail) -> Job:
    """Return the job, set to take such stacks as need no handler inside the process."""
    if not detail.unwind or job.launcher:
        return job
    with suppress(CellStopped):  # said in the result, if a backtrace is needed
        job = runtime.unwinding(job, intrusive=False)
    return replace(job, python_stack=bool(detail.explain and job.libdw))


def _finished(
    result: CellResult, cell: Cell, report: JobReport | None, services: Services
) -> CellResult:
    """Return the result without this machine's paths or any secret, and with its signature."""
    result = redacted(result, cell, report, services.settings)
    if result.tests is not None:
        from crashmatrix.engine.execute.suite.result import signed

        result = signed(result)
    return replace(result, signature=signature_of(result))


def _further_execution(result: CellResult, explained: CellResult) -> Execution:
    """Excuse a run that had a handler inside it, unless it crashed where the first did not."""
    if result.outcome.crashed and not explained.outcome.crashed:
        return Execution(result=result)
    measured = "it ran with a handler inside the process, to get a stack"
    excuse = ExcusedRun(outcome=result.outcome, disturbance=Disturbance.HANDLER, measured=measured)
    return Execution(result=result, excuses=[excuse])


def _replaced_execution(blank: CellResult, report: JobReport) -> Execution:
    """Excuse a run that the runtime made again, as after it outgrew its share of the machine."""
    execution = Execution(result=replace(blank, outcome=classify(report).outcome))
    _excuse_for_setup([execution], report.caveats[-1])
    return execution


def _damage_can_cause(result: CellResult) -> bool:
    """Tell whether a damaged cache entry could explain the result.

    Damage to native code is noticed when an entry is opened, so few crashes are in doubt.
    """
    if result.signal == "SIGABRT" and result.environment:
        # Where later releases exit with status 1, this one aborts if it cannot start.
        return result.environment.release.series == "3.7"
    failed = result.outcome in (Outcome.FAIL, Outcome.BUILD_ERROR, Outcome.ERROR)
    return failed or result.signal == "SIGBUS"


def _messages(cell: Cell) -> list[str]:
    return [expectation.message for expectation in cell.case.expect if expectation.message]


def _require_modules(result: CellResult, cell: Cell) -> None:
    """Raise `Unsupported` if the run failed because this interpreter lacks an optional module."""
    missing = _NO_OPTIONAL_MODULE.match(result.message) if result.outcome is Outcome.FAIL else None
    if missing and not any(message in result.message for message in _messages(cell)):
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
