"""The one function that turns a cell into a result. Every command goes through it."""

import threading
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from crashmatrix.engine.classify.outcome import STACK_OVERFLOW, Ending, classify
from crashmatrix.engine.classify.signature import signature, signature_of
from crashmatrix.engine.execute import backtraces
from crashmatrix.engine.execute.prepare import Prepared, prepare
from crashmatrix.engine.execute.redact import redacted
from crashmatrix.engine.execute.running_test import running_test
from crashmatrix.engine.judge import judge
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import CellStopped, HarnessError, Unavailable, Unsupported
from crashmatrix.model.jobs import OUTPUT_BYTES_KEPT, Job, JobReport
from crashmatrix.model.privacy import shareable_path
from crashmatrix.model.results import CellResult
from crashmatrix.model.versions import is_path
from crashmatrix.model.vocabulary import Outcome, Verdict
from crashmatrix.runtimes.protocol import Runtime
from crashmatrix.store.damage import Use
from crashmatrix.store.once import Once
from crashmatrix.store.services import Services

# Of many repeats, so many crashes are unwound, to see whether the signature drifts.
_UNWOUND_REPEATS = 5


class Runner:
    """Safe to share between threads."""

    def __init__(self, services: Services) -> None:
        self.services = services
        self._controls = Once()
        self._reported: set[Hashable] = set()
        self._guard = threading.Lock()

    def run(self, cell: Cell) -> CellResult:
        """Run the cell afresh. Only a control is shared, with the cases that it gates."""
        if cell.case.control:
            with self._guard:
                first_time = _control_key(cell) not in self._reported
                self._reported.add(_control_key(cell))
            return self._control(cell) if first_time else self._checked(cell)
        for control in cell.controls:
            result = self._control(control)
            if result.outcome is not Outcome.PASS:
                return _gated(cell, result)
        return self._checked(cell)

    def _control(self, cell: Cell) -> CellResult:
        return self._controls(_control_key(cell), lambda: self._checked(cell))

    def _checked(self, cell: Cell) -> CellResult:
        try:
            return self.services.guard.on_whole_entries(partial(self._attempt, cell))
        except HarnessError as stop:
            return self._finished(cell, _stopped(_blank(cell, Prepared()), stop), None)

    def _attempt(self, cell: Cell, use: Use) -> CellResult:
        prepared, report = Prepared(), None
        try:
            try:
                runtime, job = prepare(self.services, cell, prepared, use.add)
            except OSError as error:
                raise HarnessError(f"cannot prepare the cell: {error}") from error
            result, report = self._measure(cell, _blank(cell, prepared), runtime, job)
            use.exposed = not report.cache_protected
        except CellStopped as stop:
            result = _stopped(_blank(cell, prepared), stop)
        use.suspect = _may_be_damage(result)
        return self._finished(cell, result, report)

    def _finished(self, cell: Cell, result: CellResult, report: JobReport | None) -> CellResult:
        result = redacted(judge(result, cell.case.expect), report, self.services.settings)
        return replace(result, signature=signature_of(result))

    def _measure(
        self, cell: Cell, blank: CellResult, runtime: Runtime, job: Job
    ) -> tuple[CellResult, JobReport]:
        unwinding = job
        if cell.options.backtrace:
            with suppress(CellStopped):  # said in the result, if a backtrace is needed
                unwinding = runtime.unwinding(job, intrusive=False)
        counts: Counter[Outcome] = Counter()
        firsts: dict[Outcome, tuple[Ending, JobReport]] = {}
        signatures: dict[Outcome, dict[str | None, None]] = {}
        for _ in range(cell.options.repeat or cell.case.repeat):
            failures = counts.total() - counts[Outcome.PASS]
            report = runtime.run(unwinding if failures < _UNWOUND_REPEATS else job)
            ending = classify(report)
            counts[ending.outcome] += 1
            firsts.setdefault(ending.outcome, (ending, report))
            if report.crash and report.crash.frames:
                seen = signature(ending.outcome, ending.message, report.crash.frames, ending.signal)
                signatures.setdefault(ending.outcome, {})[seen] = None

        failing = [outcome for outcome, _ in counts.most_common() if outcome is not Outcome.PASS]
        ending, report = firsts[failing[0] if failing else Outcome.PASS]
        notes = [f"also seen as {each}" for each in list(signatures.get(ending.outcome, ()))[1:]]
        if ending.child:
            notes.append(f"it was a child process that died; the parent {_parent_end(report)}")
        if job.trace and not report.traced:
            notes.append("ptrace is not allowed here, so a child's crash would go unnoticed")
        found, test = backtraces.Backtrace(), None
        if cell.options.backtrace and (ending.outcome.crashed or ending.outcome is Outcome.TIMEOUT):
            found = backtraces.collect(runtime, job, report)
            if test := running_test(runtime, job, report, found.python_stack):
                notes.append(f"the test that was running: {test}")
        result = replace(
            blank,
            outcome=ending.outcome,
            signal=ending.signal,
            exit_code=ending.exit_code,
            child=ending.child,
            message=STACK_OVERFLOW if found.stack_overflow else ending.message,
            counts=dict(counts),
            frames=found.frames,
            threads=found.threads,
            python_stack=found.python_stack,
            test=test,
            notes=(*notes, *found.notes),
            stdout=report.stdout,
            stderr=report.stderr,
            seconds=round(report.seconds, 4),
        )
        return result, report


def _may_be_damage(result: CellResult) -> bool:
    """What a damaged entry can look like, beyond the files that are checked on every use."""
    if result.outcome is Outcome.ABORT:
        return result.message.lower().startswith(("init", "py_init"))
    failed = result.outcome in (Outcome.FAIL, Outcome.BUILD_ERROR, Outcome.ERROR)
    return failed or result.signal == "SIGBUS"


def _control_key(cell: Cell) -> Hashable:
    return cell.repro, cell.case.name, cell.choice, cell.versions, cell.options


def _parent_end(report: JobReport) -> str:
    if report.timed_out:
        return "timed out"
    return "was killed" if report.exit_code is None else f"exited with status {report.exit_code}"


def _blank(cell: Cell, prepared: Prepared) -> CellResult:
    environment = prepared.interpreter.environment if prepared.interpreter else None
    request, exact = cell.choice.request, None
    if environment and not (request.image or is_path(request.python or "")):
        exact = environment.python + "t" * (environment.free_threaded and not request.configure)
    return CellResult(
        id=cell.id,
        repro=cell.repro.name,
        case=cell.case.name,
        control=cell.case.control,
        request=request,
        environment=environment,
        requested_packages=cell.requested_packages,
        packages=prepared.packages,
        package_builds=prepared.package_builds,
        compiler=prepared.compiler,
        outcome=Outcome.ERROR,
        verdict=Verdict.SKIPPED,
        path=shareable_path(cell.repro.path),
        rerun=cell.rerun(exact, prepared.packages),
    )


def _stopped(blank: CellResult, stop: CellStopped) -> CellResult:
    log, half = stop.log, OUTPUT_BYTES_KEPT // 2
    if len(log) > OUTPUT_BYTES_KEPT + 100:
        log = f"{log[:half]}\n[... {len(log) - 2 * half:,} bytes left out ...]\n{log[-half:]}"
    counts = {} if stop.outcome.skipped else {stop.outcome: 1}
    return replace(blank, outcome=stop.outcome, message=str(stop), stderr=log, counts=counts)


def _gated(cell: Cell, control: CellResult) -> CellResult:
    stop: CellStopped
    if control.outcome.skipped:
        kinds = {kind.outcome: kind for kind in (HarnessError, Unavailable, Unsupported)}
        stop = kinds[control.outcome](control.message)
    else:
        detail = f": {control.message}" if control.message else ""
        stop = Unsupported(f"its control {control.case} ends in {control.outcome}{detail}")
    blank = _blank(cell, Prepared(packages=control.packages))
    return replace(_stopped(blank, stop), environment=control.environment)
