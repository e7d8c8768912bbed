"""Backtraces of stopped threads, taken in a process of their own so that failing is harmless."""

import json
import os
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, NoReturn

from . import kernel

Frames = list[dict[str, Any]]

_UNWIND_SECONDS = 30
_MAX_HUNG_THREADS = 16


class Stacks:
    def __init__(self, job: dict[str, Any], home: str) -> None:
        self._job, self._home = job, home
        # What `places.py` has learnt during this job.
        self.places: dict[str, dict[str, Frames]] = {}

    def unwind(self, threads: list[tuple[int, list[int]]]) -> tuple[list[Frames], str]:
        """Return the frames of each (thread id, registers), and what went wrong, if anything."""
        # Loaded once, by the first crash, and not again in each fork.
        from . import libdw, places, unwinder

        def work() -> object:
            known = places.Places(self._job["places"], self._home, self.places)
            return unwinder.backtraces(library, threads, memories, known, signed), known.learnt

        signed = kernel.signature_bits(threads[0][0]) if threads else 0
        try:
            library = libdw.load(self._job["libdw"])
            with ExitStack() as files:
                # Opened here, since Yama lets only the tracer do it.
                memories = [
                    files.enter_context(open(f"/proc/{tid}/mem", "rb", 0)).fileno()
                    for tid, _ in threads
                ]
                found = _in_a_fork(work)
        except (OSError, ValueError, AttributeError) as error:
            found = str(error)
        if isinstance(found, str):
            return [[] for _ in threads], found
        stacks, learnt = found
        for file, names in learnt.items():
            self.places.setdefault(file, {}).update(names)
        return stacks, ""

    def of_a_hang(self, main_pid: int, tracees: set[int]) -> tuple[list[dict[str, Any]], str]:
        """Stop the threads of a program that is out of time, main ones first, and unwind them."""
        statuses = {tid: status for tid in tracees if (status := kernel.status_of(tid))}
        order = sorted(
            statuses, key=lambda tid: (tid != main_pid, tid != int(statuses[tid]["Tgid"]), tid)
        )
        waiting = [tid for tid in order[:_MAX_HUNG_THREADS] if kernel.interrupt(tid)]
        deadline = time.monotonic() + 1
        threads = []
        for tid in waiting:
            while not (registers := kernel.registers(tid)) and time.monotonic() < deadline:
                with suppress(ChildProcessError):
                    os.waitpid(tid, os.WNOHANG | kernel.WAIT_ALL)
                time.sleep(0.001)
            if registers:
                threads.append((tid, registers))
        stacks, problem = self.unwind(threads)
        return [
            {
                "child": int(statuses[tid]["Tgid"]) != main_pid,
                "main_thread": int(statuses[tid]["Tgid"]) == tid,
                "running": statuses[tid]["State"][0] in "Rt",
                "frames": frames,
            }
            for (tid, _), frames in zip(threads, stacks, strict=True)
        ], problem


def _in_a_fork(work: Callable[[], object]) -> Any:
    """Run `work` in a forked process. Return its result, or a string that says what went wrong."""
    reader, writer = os.pipe()
    with open(reader, "rb") as answers:
        try:
            if (pid := os.fork()) == 0:
                _answer(work, writer)
        finally:
            os.close(writer)
        answer = answers.read()
    os.waitpid(pid, 0)
    return json.loads(answer or '"the unwinder died"')


def _answer(work: Callable[[], object], writer: int) -> NoReturn:
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_UNWIND_SECONDS)
        try:
            answer = work()
        except Exception as error:
            answer = str(error)
        with open(writer, "w") as pipe:
            pipe.write(json.dumps(answer))
    finally:
        os._exit(0)
