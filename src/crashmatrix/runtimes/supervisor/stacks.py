"""Backtraces of stopped threads, taken in a process of their own so that failing is harmless."""

import json
import os
import signal
import time
from contextlib import ExitStack, suppress
from typing import Any, NoReturn

from . import kernel

Frames = list[dict[str, Any]]

_UNWIND_SECONDS = 30
_MAX_HUNG_THREADS = 16
_MAX_KNOWN = 5000

# What earlier unwinders found at places in files. Reading debug information is most of their time.
_known: dict[str, Frames] = {}


def unwind(libdw: str, threads: list[tuple[int, list[int]]]) -> tuple[list[Frames], str]:
    """The frames for each thread id and its registers, and what went wrong, if anything."""
    try:
        with ExitStack() as files:
            # Opened here, since Yama lets only the tracer do it.
            memories = [
                files.enter_context(open(f"/proc/{tid}/mem", "rb", 0)).fileno()
                for tid, _ in threads
            ]
            reader, writer = os.pipe()
            answers = files.enter_context(open(reader, "rb"))
            try:
                if (pid := os.fork()) == 0:
                    _answer(libdw, threads, memories, writer)
            finally:
                os.close(writer)
            answer = answers.read()
            os.waitpid(pid, 0)
        found = json.loads(answer or '"the unwinder died"')
    except (OSError, ValueError) as error:
        found = str(error)
    if isinstance(found, str):
        return [[] for _ in threads], found
    stacks, learnt = found
    if len(_known) > _MAX_KNOWN:
        _known.clear()
    _known.update(learnt)
    return stacks, ""


def _answer(
    libdw: str, threads: list[tuple[int, list[int]]], memories: list[int], writer: int
) -> NoReturn:
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_UNWIND_SECONDS)
        answer: object
        try:
            from .unwinder import backtraces

            before = len(_known)
            answer = backtraces(libdw, threads, memories, _known), list(_known.items())[before:]
        except Exception as error:
            answer = str(error)
        with open(writer, "w") as pipe:
            json.dump(answer, pipe)
    finally:
        os._exit(0)


def hung_stacks(libdw: str, main_pid: int, tracees: set[int]) -> tuple[list[dict[str, Any]], str]:
    """Stop the threads of a program that ran out of time, main threads first, and unwind them."""
    statuses = {tid: status for tid in tracees if (status := kernel.status_of(tid))}
    order = sorted(statuses, key=lambda t: (t != main_pid, t != int(statuses[t]["Tgid"]), t))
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
    stacks, problem = unwind(libdw, threads)
    return [
        {
            "child": int(statuses[tid]["Tgid"]) != main_pid,
            "main_thread": int(statuses[tid]["Tgid"]) == tid,
            "running": statuses[tid]["State"][0] in "Rt",
            "frames": frames,
        }
        for (tid, _), frames in zip(threads, stacks, strict=True)
    ], problem
