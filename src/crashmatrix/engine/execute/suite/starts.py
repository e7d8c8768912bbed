"""Starting pytest or a suite's command once, and reading what happened in that start."""

import random
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.classify.findings import why_unchecked
from crashmatrix.engine.execute.redaction import without_scratch
from crashmatrix.engine.execute.suite.failures import OUTPUT_MARK, Problems, problems_in
from crashmatrix.engine.execute.suite.journal import SessionState
from crashmatrix.environments.suites import bytecode
from crashmatrix.model.errors import CellStopped, Unsupported
from crashmatrix.model.jobs import Job, JobReport
from crashmatrix.model.vocabulary import Check, Outcome
from crashmatrix.runtimes.protocol import Runtime

_TEXTS = ("stdout", "stderr", "journal")


class Wishes(msgspec.Struct, frozen=True, kw_only=True):
    """What `plugin_script.py` or `unittest_script.py` is asked to do."""

    only: tuple[str, ...] = ()
    deselect: tuple[str, ...] = ()
    # The tests in the order of the first start.
    order: tuple[str, ...] = ()
    # Files and folders that are not to be collected.
    avoid: tuple[str, ...] = ()
    # Whether to go on after a crash, as `search_script.py` does.
    search: bool = False
    leaks: bool = False
    one_process: bool = False
    # Patterns and replacements that take the home folder and secrets out of a test's id.
    cleaning: tuple[tuple[str, str], ...] = ()


class Start(msgspec.Struct, frozen=True):
    report: JobReport
    session: SessionState
    problems: Problems


class Starter:
    def __init__(
        self,
        runtime: Runtime,
        job: Job,
        arguments: tuple[str, ...],
        check: Check,
        *,
        child_crashes: bool,
        is_command: bool = False,
    ) -> None:
        """Prepare to start a suite.

        `arguments` are the user's for pytest, and end the job's argv.
        """
        # A test that is parametrized over a set must get the same id in each start. The next run
        # has another seed, as it would by hand.
        seed = str(random.SystemRandom().randrange(10**9, 2**32))
        job = replace(job, env={"PYTHONHASHSEED": seed} | job.env)
        self._runtime, self._job, self._arguments = runtime, job, arguments
        self._check, self._child_crashes = check, child_crashes
        self.is_command = is_command
        self._has_started_a_test = False
        self._paths: tuple[str, ...] | None = () if is_command else None

    @property
    def options(self) -> tuple[str, ...]:
        """The user's arguments, except those that pytest took for the names of tests."""
        words = list(reversed(self._arguments))
        for path in self._paths or ():
            if path in words:
                words.remove(path)
        return tuple(reversed(words))

    def start(self, wishes: Wishes) -> Start:
        return self._start(self._job, wishes)

    def start_alone(self, test: str, wishes: Wishes) -> Start:
        """Run one test by itself. Under emulation, only this start gives native frames."""
        python = self._job.argv[: len(self._job.argv) - len(self._arguments)]
        argv = self._job.argv if self.is_command else (*python, *self.options, test)
        job = replace(self._job, argv=argv)
        with suppress(CellStopped):
            job = job if job.launcher else self._runtime.unwinding(job, intrusive=True)
        return self._start(job, replace(wishes, only=(test,)))

    def _start(self, job: Job, wishes: Wishes) -> Start:
        report = self._runtime.run(
            replace(job, files=job.files | {"../.wishes": msgspec.json.encode(wishes)})
        )
        bytecode.keep_new(job, report)
        stdout, stderr = (text.replace(OUTPUT_MARK, "") for text in (report.stdout, report.stderr))
        report = replace(report, stdout=stdout, stderr=stderr)
        # Each start has a folder of its own.
        report = replace(
            report,
            **{name: without_scratch(getattr(report, name), report) for name in _TEXTS},
            logs=tuple(replace(log, text=without_scratch(log.text, report)) for log in report.logs),
        )
        session = SessionState(report, is_command=self.is_command)
        if self._paths is None and session.configured:
            self._paths = session.configured.paths
        problems = problems_in(session, job, report, child_crashes=self._child_crashes)
        self._has_started_a_test |= session.has_started_a_test
        outcomes = {failure.outcome for failure in problems.failures.values()}
        has_result = self._has_started_a_test or wishes.leaks or Outcome.SANITIZER in outcomes
        if not (has_result or report.exceeded) and (reason := why_unchecked(report, self._check)):
            raise Unsupported(reason, report.stderr)
        return Start(report, session, problems)
