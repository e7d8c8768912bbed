"""The harness's end of its supervisors."""

import logging
import re
import shlex
import threading
from collections.abc import Callable
from typing import Protocol

import msgspec

from crashmatrix.model.errors import HarnessError
from crashmatrix.model.jobs import Job, JobReport
from crashmatrix.model.privacy import without_credentials
from crashmatrix.model.secrets import Secrets, inherited_secrets
from crashmatrix.runtimes.turns import Turns

_log = logging.getLogger(__name__)


class SupervisorLink(Protocol):
    """A line-based connection to one supervisor."""

    def send(self, line: bytes) -> None: ...

    def receive(self) -> bytes:
        """Return the next line. It lacks its newline if the supervisor has gone."""

    def hang_up(self) -> None:
        """End the supervisor's input, which makes it clean up and exit."""

    def release(self, scratch_root: str | None) -> str:
        """Wait for the exit, clean up if it was killed, and return its standard error."""


class _Greeting(msgspec.Struct):
    root: str
    cache_protected: bool
    own_shared_memory: bool
    own_control_group: bool


class _Supervisor:
    def __init__(self, link: SupervisorLink) -> None:
        self.link = link
        self.greeting: _Greeting | None = None

    def ask(self, job: Job) -> JobReport:
        if self.greeting is None:
            self.greeting = msgspec.json.decode(self.link.receive(), type=_Greeting)
        self.link.send(msgspec.json.encode(job) + b"\n")
        report = msgspec.json.decode(self.link.receive(), type=JobReport)
        return msgspec.structs.replace(
            report,
            cache_protected=self.greeting.cache_protected,
            own_shared_memory=self.greeting.own_shared_memory,
            own_control_group=self.greeting.own_control_group,
        )

    def release(self) -> str:
        return self.link.release(self.greeting.root if self.greeting else None)


class SupervisorPool:
    """Supervisors run one job at a time, are started as needed and are used again."""

    def __init__(self, start: Callable[[], SupervisorLink], limit: int | None = None) -> None:
        self._start = start
        self._turns = Turns(limit)
        self._lock = threading.Lock()
        self._idle: list[_Supervisor] = []
        self._all: set[_Supervisor] = set()
        self._closed = False

    def allow_one_more(self) -> None:
        self._turns.allow_one_more()

    def start_ahead(self, count: int) -> None:
        supervisors = [self._start_one() for _ in range(count)]
        with self._lock:
            self._idle += supervisors

    def run_alone(self, job: Job) -> JobReport:
        with self._turns.alone():
            return self.run(job)

    def run(self, job: Job) -> JobReport:
        if _log.isEnabledFor(logging.DEBUG):
            # Not its variables, which may hold a token. Of a script, the start is enough.
            words = (re.sub(r"(?s)(?<=\S)\n.*", " ...", word) for word in job.argv)
            secrets = Secrets.of_variables(job.env) | inherited_secrets()
            _log.debug("%s", without_credentials(secrets.hide(shlex.join(words))))
        with self._turns.beside_others():
            with self._lock:
                supervisor = self._idle.pop() if self._idle else None
            report = self._ask(supervisor or self._start_one(), job)
        if report.failure is not None:
            raise HarnessError(report.failure)
        return report

    def close(self) -> None:
        with self._lock:
            self._closed = True
            supervisors, self._all, self._idle = self._all, set(), []
        for supervisor in supervisors:
            supervisor.link.hang_up()
        for supervisor in supervisors:
            supervisor.release()

    def _start_one(self) -> _Supervisor:
        if not self._closed:
            supervisor = _Supervisor(self._start())
            with self._lock:
                if not self._closed:
                    self._all.add(supervisor)
                    return supervisor
            supervisor.link.hang_up()
            supervisor.release()
        raise HarnessError("the run was stopped")

    def _ask(self, supervisor: _Supervisor, job: Job) -> JobReport:
        try:
            report = supervisor.ask(job)
        except (OSError, ValueError, msgspec.DecodeError) as error:
            with self._lock:
                mine = supervisor in self._all
                self._all.discard(supervisor)
            if not mine:
                raise HarnessError("the run was stopped") from error
            supervisor.link.hang_up()
            said = supervisor.release().strip()
            reason = said.splitlines()[-1] if said else "it was killed"
            raise HarnessError(f"lost the supervisor: {reason}", said) from error
        with self._lock:
            if not self._closed:
                self._idle.append(supervisor)
        return report
