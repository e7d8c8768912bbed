"""A file of JSON lines in which a program says what each of its processes is doing.

The supervisor adds what becomes of them, so the order of the lines says what a process was doing
when it died. `engine/execute/suite/journal.py` lists the events.
"""

import json
import os
from contextlib import suppress
from typing import Any

# Starting, collecting and exiting take long on a busy machine, however short the tests are.
_LEAST_PATIENCE = 30.0


class JournalMonitor:
    def __init__(self, path: str, job: dict[str, Any]) -> None:
        timeout = job["timeout"]
        self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_CLOEXEC, 0o600)
        self._timeout, self._patience = timeout, max(timeout, _LEAST_PATIENCE)
        self._text = bytearray()
        self._parents: dict[int, int] = {}
        # When each busy process must have ended its step, and when any must have said something.
        self._due: dict[int, float] = {}
        self._step_started: dict[int, float] = {}
        self._pythons: list[int] = []
        self._quiet_since: float | None = None
        self._may_be_quiet_for = timeout if job["is_timed_from_start"] else self._patience

    def add(self, event: str, pid: int, **fields: object) -> None:
        os.write(self._file, json.dumps({"event": event, "pid": pid, **fields}).encode() + b"\n")

    def born(self, pid: int, parent: int) -> None:
        self._parents[pid] = parent
        self.add("born", pid, parent=parent)

    def ended(self, pid: int, status: int) -> None:
        if self._parents.pop(pid, None) is not None:
            self.add("ended", pid, status=os.waitstatus_to_exitcode(status))

    def descends_from(self, pid: int | None, ancestor: int) -> bool:
        while pid is not None and pid != ancestor:
            pid = self._parents.get(pid)
        return pid == ancestor

    def overdue(self, now: float, main_pid: int) -> int | None:
        """Return the process that has been at one step for too long, if there is one."""
        self._quiet_since = self._quiet_since or now
        for line in self._new_lines():
            with suppress(ValueError, KeyError, TypeError):
                self._note(json.loads(line), now)
        if self._due:
            first = min(self._due, key=self._due.__getitem__)
            return first if now > self._due[first] else None
        is_late = now > self._quiet_since + self._may_be_quiet_for
        return self._awaited(main_pid) if is_late else None

    def _awaited(self, main_pid: int) -> int:
        """Return the Python that a shell or `make` waits for, if nothing runs beside it."""
        for python in self._pythons:
            related = (
                self.descends_from(pid, python) or self.descends_from(python, pid)
                for pid in self._parents
            )
            if python in self._parents and all(related):
                return python
        return main_pid

    def busy_processes(self, now: float, main_pid: int) -> list[int]:
        """Return the processes that are at a step, or else the main one."""
        self.overdue(now, main_pid)
        return list(self._due) or [main_pid]

    def limit_started(self, pid: int) -> float:
        """Return when the time limit began that an overdue process has exceeded."""
        if pid in self._due:
            return self._step_started[pid]
        return self._quiet_since or 0.0

    def close(self) -> str:
        """Close the journal, and return all its complete lines."""
        self._new_lines()
        os.close(self._file)
        return self._text.decode(errors="replace")

    def _note(self, line: dict[str, Any], now: float) -> None:
        event, pid = line["event"], line["pid"]
        if event in ("start", "collecting"):
            self._step_started[pid] = now
            self._due[pid] = now + (self._timeout if event == "start" else self._patience)
        elif event == "python":
            self._pythons.append(pid)
        elif event in ("end", "collected", "finish", "ended"):
            self._due.pop(pid, None)
        if event not in ("born", "ended", "crash", "python", "imported"):
            self._quiet_since, self._may_be_quiet_for = now, self._patience

    def _new_lines(self) -> list[bytes]:
        known = len(self._text)
        new = os.pread(self._file, max(0, os.fstat(self._file).st_size - known), known)
        self._text += (whole := new[: new.rfind(b"\n") + 1])
        return whole.splitlines()
