"""Starting pytest until every test has its result, and trying each crash by itself."""

from collections import Counter
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.classify.findings import why_unchecked
from crashmatrix.engine.classify.signature import signature_of
from crashmatrix.engine.execute.redaction import without_scratch
from crashmatrix.engine.execute.suite.failures import failures_in
from crashmatrix.engine.execute.suite.journal import Event, Session
from crashmatrix.interpreters.suites import bytecode
from crashmatrix.model.errors import CellStopped, Unsupported
from crashmatrix.model.jobs import Job, JobReport
from crashmatrix.model.results import SuiteFailure
from crashmatrix.model.vocabulary import Check, Outcome, Phase
from crashmatrix.runtimes.protocol import Runtime

MAX_STARTS = 500
_TEXTS = ("stdout", "stderr", "journal")
# Of the tests with one signature, so many are tried alone. A hang takes its whole timeout again.
_TRIED_ALONE, _HANGS_TRIED_ALONE = 5, 1


class Wishes(msgspec.Struct, frozen=True, kw_only=True):
    """What `plugin_script.py` is asked."""

    only: tuple[str, ...] = ()
    # Files and folders that crashed while they were collected.
    avoid: tuple[str, ...] = ()
    leaks: bool = False
    one_process: bool = False


class SuiteRunner:
    def __init__(
        self,
        runtime: Runtime,
        job: Job,
        arguments: tuple[str, ...],
        wishes: Wishes,
        check: Check,
        *,
        child_crashes: bool,
    ) -> None:
        """`arguments` are the user's own for pytest, with which the job's end."""
        self._runtime, self._job, self._arguments, self._wishes = runtime, job, arguments, wishes
        self._check, self._child_crashes = check, child_crashes
        self.reports: list[JobReport] = []
        self.sessions: list[Session] = []
        self.plan: tuple[str, ...] | None = None
        self.endings: dict[str, Event] = {}
        self.failures: dict[str, SuiteFailure] = {}
        self.tolerated: list[SuiteFailure] = []
        self.why_not_run = "pytest did not run it"

    def run_all(self) -> None:
        wishes: Wishes | None = self._wishes
        while wishes:
            report, session, failures, tolerated = self._start(self._job, wishes)
            self.reports.append(report)
            self.sessions.append(session)
            self.plan = self.plan or session.plan
            is_news = (
                not (session.endings | failures).keys() <= (self.endings | self.failures).keys()
            )
            self.endings = session.endings | self.endings
            self.failures |= {name: f for name, f in failures.items() if name not in self.failures}
            self.tolerated += tolerated
            wishes = self._next(wishes, session) if is_news else None

    def try_alone(self) -> None:
        """Under emulation, only this run has native frames: they take a handler in the process."""
        job, tried = self._job, Counter[object]()
        for failure in list(self.failures.values()):
            is_leak = failure.cause and failure.cause.blocks is not None
            if failure.during is not Phase.TEST or not failure.outcome.is_fatal or is_leak:
                continue
            tried[kind := signature_of(failure)] += 1
            if tried[kind] > (_TRIED_ALONE if failure.outcome.crashed else _HANGS_TRIED_ALONE):
                continue
            alone = self._job_of(failure.id)
            with suppress(CellStopped):
                alone = alone if job.launcher else self._runtime.unwinding(alone, intrusive=True)
            _, session, failures, _ = self._start(alone, replace(self._wishes, only=(failure.id,)))
            again, ending = failures.get(failure.id), session.endings.get(failure.id)
            if again and again.outcome is failure.outcome and not failure.frames:
                failure = replace(failure, frames=again.frames)
            passed = Outcome.PASS if ending and ending.outcome == Outcome.PASS else None
            self.failures[failure.id] = replace(failure, alone=again.outcome if again else passed)

    def _job_of(self, test: str) -> Job:
        python = self._job.argv[: len(self._job.argv) - len(self._arguments)]
        return replace(self._job, argv=(*python, *self.options, test))

    @property
    def options(self) -> tuple[str, ...]:
        """The user's arguments, but for those that pytest took for the names of tests."""
        words = list(reversed(self._arguments))
        configured = self.sessions[0].configured
        for path in configured.paths if configured else ():
            if path in words:
                words.remove(path)
        return tuple(reversed(words))

    def _next(self, wishes: Wishes, session: Session) -> Wishes | None:
        """For a further start, if this one was cut short and there is more to do."""
        steps = [fate.step for fate in session.fates.values() if not fate.child]
        if all(step.phase in (Phase.START_UP, Phase.EXIT) for step in steps):
            return None
        limit = session.configured.maxfail if session.configured else 0
        if limit and len(self.failures) >= limit:
            return None
        if len(self.reports) >= MAX_STARTS:
            self.why_not_run = f"pytest had been started {MAX_STARTS} times"
            return None
        avoid = (step.id for step in steps if step.phase is Phase.COLLECTION and step.id)
        wishes = replace(wishes, avoid=(*wishes.avoid, *avoid))
        if self.plan is None:
            return wishes
        left = tuple(e for e in self.plan if e not in self.endings and e not in self.failures)
        self.why_not_run = "pytest did not come to it when it was started again"
        return replace(wishes, only=left) if left else None

    def _start(
        self, job: Job, wishes: Wishes
    ) -> tuple[JobReport, Session, dict[str, SuiteFailure], list[SuiteFailure]]:
        report = self._runtime.run(
            replace(job, files=job.files | {"../.wishes": msgspec.json.encode(wishes)})
        )
        bytecode.keep_new(job, report)
        # Each start has a folder of its own.
        report = replace(
            report,
            **{name: without_scratch(getattr(report, name), report) for name in _TEXTS},
            logs=tuple(replace(e, text=without_scratch(e.text, report)) for e in report.logs),
        )
        session = Session(report)
        failures, tolerated = failures_in(session, job, report, child_crashes=self._child_crashes)
        has_finding = any(each.outcome is Outcome.SANITIZER for each in failures.values())
        if not (wishes.leaks or has_finding) and (reason := why_unchecked(report, self._check)):
            raise Unsupported(reason, report.stderr)
        return report, session, failures, tolerated
