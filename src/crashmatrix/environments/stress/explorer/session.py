"""One turn of a mode: its plan, its forked attempts, and the report that it prints."""

from __future__ import annotations

import base64
import fcntl
import gc
import json
import os
import random
import resource
import signal
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any, Callable, NamedTuple, NoReturn

from .native import NativeCode, probe

CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)
# A race or a heap error may need a few tries to give a program that shows it.
CANDIDATES_FOR_A_FAULT = 3


class ChildEnding(NamedTuple):
    """How a child ended, and what it had noted."""

    # As `os.waitstatus_to_exitcode` gives it, or None if the child ran out of time.
    status: int | None
    notes: list[dict[str, Any]]

    @property
    def crashed(self) -> bool:
        return -(self.status or 0) in CRASHES

    def noted(self, key: str, default: Any = None) -> Any:
        return next((note[key] for note in reversed(self.notes) if key in note), default)


class ExplorerSession:
    """`investigate/stress/records.py` describes the plan and the report."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._output = os.dup(1)  # before pytest captures it
        self.plan = json.loads(import_module("crashmatrix_plan").PLAN)
        self.report = self.plan["report"]
        self.native = NativeCode(self.plan["distribution"], self.plan["extensions"])
        self.folder = os.path.realpath(os.getcwd())
        self.tests: dict[str, Any] = {}
        self._notes = -1
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def explore_and_exit(self) -> NoReturn:
        import_module(f"{__package__}.{self.plan['explorer']}").explore(self)
        self.exit()

    def exit(self) -> NoReturn:
        line = base64.b64encode(json.dumps(self.report).encode())
        with open(self._output, "wb") as output:
            output.write(b"\ncrashmatrix-report " + line + b"\n")
        os._exit(0)

    @property
    def seconds_left(self) -> float:
        return float(self.plan["seconds"] + self._started - time.monotonic())

    def pending(self, units: Sequence[str]) -> Iterator[str]:
        """Yield the tests, types or steps that earlier turns left, while there is time.

        The order is seeded, and has one case of each parametrized test before the second of any.
        """
        self.report["total"] = len({*units, *self.report["units"]})
        shuffled, seen = sorted(units), dict[str, int]()
        random.Random(self.plan["seed"]).shuffle(shuffled)
        rank = {}
        for unit in shuffled:
            family = unit.partition("[")[0]
            rank[unit] = seen[family] = seen.get(family, 0) + 1
        # However long pytest took to start, the turn should be worth that.
        if self.tests:
            self._started += max(0.0, self.plan["seconds"] / 2 - self.seconds_left)
        has_started = False
        for unit in sorted(shuffled, key=rank.__getitem__):
            if unit not in self.report["units"]:
                if has_started and self.seconds_left <= 0:
                    return
                has_started = True
                yield unit

    def finish(self, unit: str, status: str) -> None:
        self.report["units"][unit] = status

    def count(self, table: str, key: str, amount: int = 1) -> None:
        self.report[table][key] = self.report[table].get(key, 0) + amount

    def wants(self, key: str) -> bool:
        """Tell whether another candidate for this fault would be of use."""
        return int(self.report["offered"].get(key, 0)) < CANDIDATES_FOR_A_FAULT

    def offer(self, key: str, **candidate: object) -> None:
        self.count("offered", key)
        self.report["candidates"].append({"key": key, **candidate})

    def attempt(self, work: Callable[[], object], seconds: float | None = None) -> ChildEnding:
        """Call `work` in a forked child, whose crash or hang is only a result."""
        with tempfile.TemporaryFile() as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
            gc.freeze()  # what is there already need not be searched by the child's collections
            if not (child := os.fork()):
                self._work_and_exit(work, file.fileno())
            status = _wait(child, seconds or self.plan["timeout"])
            file.seek(0)
            notes = []
            for line in file:
                with suppress(ValueError):
                    notes.append(json.loads(line))
        return ChildEnding(status, notes)

    def run_script(self, script: str, seconds: float) -> ChildEnding:
        """Run a program in a new interpreter, to its very end."""
        command = [sys.executable, "-c", script]
        return self.attempt(lambda: os.execv(command[0], command), seconds)

    def note(self, **fields: object) -> None:
        """Tell the parent something, from a child."""
        os.write(self._notes, json.dumps(fields).encode() + b"\n")

    def _work_and_exit(self, work: Callable[[], object], notes: int) -> NoReturn:
        status = 1
        try:
            os.setpgid(0, 0)
            # Far from the small numbers that a blind call may take for a descriptor.
            self._notes = fcntl.fcntl(notes, fcntl.F_DUPFD_CLOEXEC, 200)
            os.close(notes)
            os.close(self._output)
            if not self.tests:
                for descriptor in (0, 1, 2):
                    os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            random.seed(self.plan["seed"])
            probe.note_crashes(self._notes)
            work()
            status = 0
        finally:
            os._exit(status)


def _wait(child: int, seconds: float) -> int | None:
    """Return the child's status, or None after so many seconds. End whatever it leaves running."""
    started = time.monotonic()
    # The child stays a zombie for now, so its id cannot have gone to another process.
    while not (has_ended := os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
        if (waited := time.monotonic() - started) > seconds:
            break
        time.sleep(min(0.02, 0.0005 + waited / 10))
    for kill in (os.killpg, os.kill):
        with suppress(OSError):
            kill(child, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return status if has_ended else None
