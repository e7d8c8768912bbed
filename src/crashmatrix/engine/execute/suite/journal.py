"""From the journal of one start to what each process was doing when it ended. This is pure.

`plugin_script.py` writes what pytest does, and `unittest_script.py` the same of unittest. Under a
suite's own command, each Python adds `python` and `imported`. The supervisor writes `born`,
`crash`, `hung`, `exceeded`, `unsanitized` and `ended`.
"""

from contextlib import suppress
from signal import SIGTERM

import msgspec
from msgspec.structs import replace

from crashmatrix.model.jobs import Crash, JobReport
from crashmatrix.model.results import Stack
from crashmatrix.model.vocabulary import Phase

# A process that ends in one of these has left no test undone.
OUTER_PHASES = (Phase.START_UP, Phase.COMMAND, Phase.EXIT)


class Event(msgspec.Struct, frozen=True, kw_only=True):
    event: str
    pid: int
    # `collecting`, `collected`, `start` and `end`.
    id: str = ""
    outcome: str = ""
    message: str = ""
    details: str = ""
    seconds: float = 0.0
    leaks: str = ""
    # `configured`, and `lost`, which xdist's controller says of a worker.
    worker: str | None = None
    maxfail: int = 0
    paths: tuple[str, ...] = ()
    # `plan`, `teardown` and `finish`.
    ids: tuple[str, ...] = ()
    gil: bool = False
    fixture: str = ""
    # The supervisor's. A negative status is a signal.
    parent: int = 0
    status: int | None = None
    crash: Crash | None = None
    threads: tuple[Stack, ...] = ()


class SuiteStep(msgspec.Struct, frozen=True):
    phase: Phase
    id: str = ""
    # While a fixture that outlives a test is torn down: the fixture, and the tests that used it.
    fixture: str = ""
    fixture_users: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.id or f"({self.phase})"

    def blamed(self) -> "SuiteStep":
        """Charge a fixture's teardown to its last user, which reproduces it when run alone.

        pytest tears the fixture down in the last test of its scope, which may not use it at all.
        """
        is_teardown = self.phase is Phase.TEST and self.fixture_users
        return replace(self, id=self.fixture_users[-1]) if is_teardown else self


class ProcessEnding(msgspec.Struct, kw_only=True):
    """How a process ended, and what it or the pytest above it was doing then."""

    pid: int
    step: SuiteStep
    # Whether it is none of pytest's own processes.
    child: bool
    status: int | None = None
    crash: Crash | None = None
    hung: bool = False
    # Whether the job was ended at a limit, and this process used most.
    exceeded: bool = False
    threads: tuple[Stack, ...] = ()
    # Why pytest gave up, if it did so by itself.
    message: str = ""
    # Whether it exited with AddressSanitizer's runtime loaded, but not started.
    unsanitized: bool = False


class SessionState:
    def __init__(self, report: JobReport, *, is_command: bool = False) -> None:
        self._first_step = SuiteStep(Phase.COMMAND if is_command else Phase.START_UP)
        self._is_command = is_command
        # Whether a command started the cell's Python, and any other that imported the project.
        self.has_own_python = False
        self.other_pythons: set[str] = set()
        self.configured: Event | None = None
        self.plan: tuple[str, ...] | None = None
        # Of tests, and of files that were skipped whole or could not be collected.
        self.endings: dict[str, Event] = {}
        self.fates: dict[int, ProcessEnding] = {}
        self.has_gil = False
        # The project's modules that were imported, once a process has come to its end.
        self.imported: set[str] | None = None
        # With `--wheels`, the files of the tree that were imported.
        self.imported_from_tree: set[str] = set()
        self.has_started_a_test = False
        self._lost_a_worker = False
        self._main: int | None = None
        self._steps: dict[int, list[SuiteStep]] = {}
        self._parents: dict[int, int] = {}
        self._workers: dict[str | None, int] = {}
        # What dies or fails after that was only taken along, and its test runs again.
        self._is_over = False
        decoder = msgspec.json.Decoder(Event)
        for line in report.journal.splitlines():
            with suppress(msgspec.DecodeError):  # a test may write to any descriptor
                self._take(decoder.decode(line))
        if not self._is_over:  # it was not traced
            status = -report.signal if report.signal else report.exit_code
            self._take(Event(event="ended", pid=self._main or 0, status=status))

    @property
    def unfinished_steps(self) -> list[SuiteStep]:
        """Return the steps in which pytest's processes ended, apart from start-up and exit."""
        steps = (fate.step for fate in self.fates.values() if not fate.child)
        return [step for step in steps if step.phase not in OUTER_PHASES]

    @property
    def running_tests(self) -> list[str]:
        """Return the tests that were running in any process when pytest ended."""
        return [steps[-1].id for steps in self._steps.values() if steps[-1].phase is Phase.TEST]

    @property
    def has_runner(self) -> bool:
        """Whether pytest or unittest began to look for tests."""
        return bool(self._steps)

    @property
    def is_wrapped(self) -> bool:
        """Whether the test runner is only a child of the command, as under `make`."""
        return self.has_runner and self._main not in self._steps

    @property
    def was_cut_short(self) -> bool:
        return self._lost_a_worker or bool(self.unfinished_steps)

    @property
    def has_workers(self) -> bool:
        return any(self._workers)

    def _take(self, event: Event) -> None:
        pid = event.pid
        match event.event:
            case "born":
                self._main = self._main or pid
                self._parents[pid] = event.parent
            case "hello":
                self._main = self._main or pid
                self._steps[pid] = [self._first_step]
            case "python" if event.message:
                self.other_pythons.add(event.message)
            case "python":
                self.has_own_python = True
            case "imported":
                self._take_imports(event)
            case "forked":
                self._steps[pid] = [SuiteStep(Phase.SESSION)]
            case "lost":
                if (worker := self._workers.get(event.worker)) is not None:
                    self._fate(worker)
                self._is_over = self._lost_a_worker = True
            case "crash" | "hung" | "exceeded" | "unsanitized" | "ended":
                self._take_fate(event)
            case _ if pid in self._steps and not self._is_over:
                self._take_step(event, self._steps[pid])

    def _take_step(self, event: Event, steps: list[SuiteStep]) -> None:
        match event.event:
            case "configured":
                self.configured = self.configured or event
                self._workers[event.worker] = event.pid
                steps[:] = [SuiteStep(Phase.COLLECTION if event.worker else Phase.SESSION)]
            case "collecting":
                steps.append(SuiteStep(Phase.COLLECTION, event.id.removeprefix(".") and event.id))
            case "plan":
                # A command may run several suites.
                more = event.ids if self._is_command or not self.plan else ()
                self.plan = tuple(dict.fromkeys((*(self.plan or ()), *more)))
                steps[:] = [SuiteStep(Phase.SESSION)]
            case "start":
                steps.append(SuiteStep(Phase.TEST, event.id))
                self.has_started_a_test = True
            case "setup" | "teardown":
                steps[-1] = replace(steps[-1], fixture=event.fixture, fixture_users=event.ids)
            case "collected" | "end":
                del steps[max(1, len(steps) - 1) :]
                known = self.endings.get(event.id)
                if event.outcome and not (known and known.outcome == "fail"):
                    self.endings[event.id] = event
            case "stopped":
                self._fate(event.pid).message = event.message
            case "finish":
                self._take_imports(event)
                steps[:] = [SuiteStep(Phase.EXIT)]

    def _take_imports(self, event: Event) -> None:
        self.has_gil |= event.gil
        self.imported = {*(self.imported or ()), *event.ids}
        self.imported_from_tree.update(event.paths)

    def _take_fate(self, event: Event) -> None:
        if self._is_over and event.pid not in self.fates and event.event != "exceeded":
            return
        if self._is_dismissed_worker(event):
            return
        fate = self._fate(event.pid)
        if event.event == "hung":
            fate.hung, fate.threads = True, event.threads
        elif event.event == "exceeded":
            fate.exceeded = True
        elif event.event == "unsanitized":
            fate.unsanitized = True
        elif not (fate.hung or fate.message):
            fate.crash, fate.status = fate.crash or event.crash, event.status
        self._is_over |= event.pid == self._main or fate.hung or fate.exceeded
        if event.pid == self._main and fate.step.phase is Phase.SESSION:
            # xdist's workers may tell of their broken pipes before its controller's end is seen.
            self.fates = {
                pid: other
                for pid, other in self.fates.items()
                if other is fate or not other.message
            }

    def _is_dismissed_worker(self, event: Event) -> bool:
        """Tell whether a process pool ended this worker, when done or after another's crash."""
        number = event.crash.signal if event.crash else -(event.status or 0)
        if number != SIGTERM or event.pid == self._main or event.pid not in self._steps:
            return False
        is_done = self._steps[event.pid][-1].phase is Phase.EXIT
        has_crashed = any(fate.crash and not fate.child for fate in self.fates.values())
        return self._is_command and event.pid not in self.fates and (is_done or has_crashed)

    def _fate(self, pid: int) -> ProcessEnding:
        if pid not in self.fates:
            owner, seen = pid, {pid}
            while owner not in self._steps and self._parents.get(owner, pid) not in seen:
                seen.add(owner := self._parents[owner])
            steps = self._steps.get(owner) or self._steps.get(self._main or 0)
            step = steps[-1].blamed() if steps else self._first_step
            is_own = pid in self._steps or self._main in (pid, None)
            self.fates[pid] = ProcessEnding(pid=pid, step=step, child=not is_own)
        return self.fates[pid]
