"""Run the user's command in place: with their folder, variables, terminal and rights.

`supervisor/in_place/` does the work. A command that passes pays for every import here.
"""

import errno
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from crashmatrix.model.errors import Error, HarnessError, Stopped
from crashmatrix.model.jobs import OUTPUT_BYTES_KEPT, InPlaceReport, Job, JobReport, Process
from crashmatrix.runtimes import places
from crashmatrix.runtimes.local import RUNTIMES, supervisor_arguments
from crashmatrix.store.services import Services

_INTERRUPTS = (signal.SIGINT, signal.SIGTERM)
# What Python puts into LC_CTYPE when it starts in the C locale.
_COERCED_LOCALES = (b"C.UTF-8", b"C.utf8", b"UTF-8")


def run_in_place(
    services: Services, argv: Sequence[str], *, timeout: float | None, stdout_to_stderr: bool
) -> InPlaceReport:
    """Run a command once, traced, and report how it ended.

    Ctrl-C, SIGTERM and the timeout end the command, and give the report of a hang.
    Raises `HarnessError` if the command cannot be started.
    """
    program = _find_program(argv[0])
    request = {
        "program": _as_latin_1(program),
        "argv": [_as_latin_1(word) for word in argv],
        "env": {_as_latin_1(name): _as_latin_1(value) for name, value in _variables().items()},
        "blocked_signals": list(signal.pthread_sigmask(signal.SIG_BLOCK, ())),
        "timeout": timeout,
        "stdout_to_stderr": stdout_to_stderr,
        "keep": OUTPUT_BYTES_KEPT,
    }
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, AttributeError):
            stream.flush()
    answer, unwinding = _supervise(services, request)
    if number := answer["start_error"]:
        raise HarnessError(f"cannot run {argv[0]}: {_why_not_started(program, number)}")
    process = msgspec.convert(answer["process"], Process) if answer["process"] else None
    # Through JSON, since the report's places stay raw.
    report = msgspec.json.decode(json.dumps(answer["report"]), type=JobReport)
    report = replace(report, folder=process.folder if process else _working_folder())
    for name in answer["let_go"]:
        report = report.with_caveat(
            f"{name} cannot work while traced, so a crash in it or in its children has no stacks "
            "and may go unseen"
        )
    if unwinding:
        places.keep(unwinding, report)
    return InPlaceReport(
        report=report,
        process=process,
        crashed_program=answer["crashed_program"],
        was_interrupted=answer["was_interrupted"],
    )


def _supervise(services: Services, request: dict[str, Any]) -> tuple[dict[str, Any], Job | None]:
    """Return the supervisor's answer, and the job that holds its libdw if it asked for one."""
    ours, theirs = socket.socketpair()
    unwinding = None
    with ours, theirs, ours.makefile("rb") as lines:
        # Until both sides are ready for them. The supervisor inherits the mask.
        signal.pthread_sigmask(signal.SIG_BLOCK, _INTERRUPTS)
        try:
            supervisor = _start_supervisor(theirs)
            with _on_interrupts(supervisor.send_signal):
                signal.pthread_sigmask(signal.SIG_SETMASK, request["blocked_signals"])
                _send(ours, request)
                answer = _receive(lines.readline)
                if answer.get("needs_libdw"):
                    unwinding, reply = _get_libdw(services, supervisor)
                    _send(ours, reply)
                    answer = _receive(lines.readline)
                supervisor.wait()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, request["blocked_signals"])
    if not answer:
        raise HarnessError("lost the supervisor: it was killed, or has printed why")
    return answer, unwinding


def _start_supervisor(line: socket.socket) -> "subprocess.Popen[bytes]":
    with line:
        line.set_inheritable(True)
        arguments = supervisor_arguments(RUNTIMES, "in_place.serve")
        return subprocess.Popen(
            [sys.executable, *arguments, str(line.fileno())],
            env={name: os.environ[name] for name in {"TMPDIR", "LD_LIBRARY_PATH"} & {*os.environ}},
            close_fds=False,  # the command inherits the user's descriptors
            cwd=".",  # rules out posix_spawn, which leaves two signals ignored
        )


def _send(line: socket.socket, message: dict[str, Any]) -> None:
    with suppress(OSError):  # a supervisor that has gone is noticed by its silence
        line.sendall(json.dumps(message).encode() + b"\n")


def _receive(read_line: Callable[[], bytes]) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(json.loads(read_line()))
    return {}


@contextmanager
def _on_interrupts(handle: Callable[[int], None]) -> Iterator[None]:
    """Call `handle` for Ctrl-C and SIGTERM, in place of the handlers that raise an exception."""
    before = {}
    if threading.current_thread() is threading.main_thread():
        for number in _INTERRUPTS:
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                before[number] = signal.signal(number, lambda number, _: handle(number))
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _get_libdw(
    services: Services, supervisor: "subprocess.Popen[bytes]"
) -> tuple[Job | None, dict[str, Any]]:
    """Return a job that can unwind, and the reply for the supervisor. Ctrl-C ends a download."""
    from crashmatrix.runtimes.host import host_runtime, machine_libdw

    def give_up(number: int) -> None:
        supervisor.send_signal(number)
        if not machine_libdw():
            raise Stopped(number)

    try:
        with _on_interrupts(give_up):
            job = host_runtime(services).unwinding(Job(argv=(), env={}, timeout=0), intrusive=False)
    except Stopped:
        return None, {"problem": "the download of libdw was stopped"}
    except (Error, OSError) as error:
        return None, {"problem": f"this machine has no libdw, and getting it failed: {error}"}
    return job, {"libdw": job.libdw, "places": job.places}


def _variables() -> dict[bytes, bytes]:
    """Return the environment, without the change that Python makes to it in the C locale."""
    variables = {name: value for name, value in os.environb.items() if name}
    if variables.get(b"LC_CTYPE") in _COERCED_LOCALES:
        with suppress(OSError), open("/proc/self/environ", "rb") as file:
            at_start = dict(entry.partition(b"=")[::2] for entry in file.read().split(b"\0"))
            if b"LC_CTYPE" in at_start:
                variables[b"LC_CTYPE"] = at_start[b"LC_CTYPE"]
            else:
                del variables[b"LC_CTYPE"]
    return variables


def _as_latin_1(text: str | bytes) -> str:
    """Spell any bytes as text that JSON can carry."""
    return os.fsencode(text).decode("latin-1")


def _working_folder() -> str:
    with suppress(OSError):
        return os.getcwd()
    return ""


def _find_program(name: str) -> str:
    if "/" in name:
        return name
    if program := shutil.which(name):
        return program
    hint = ""
    if os.path.isfile(name):
        command = f"python {name}" if name.endswith(".py") else f"./{name}"
        hint = f"; for the file in this folder, use `{command}`"
    raise HarnessError(f"cannot run {name or repr(name)}: no such command{hint}")


def _why_not_started(program: str, number: int) -> str:
    if os.path.isdir(program):
        return "it is a folder"
    if not os.path.exists(program):
        return "no such command" if number == errno.ENOENT else os.strerror(number)
    if number == errno.ENOENT:
        with suppress(OSError), open(program, "rb") as file:
            if (line := file.readline(256)).startswith(b"#!"):
                if line.endswith(b"\r\n"):
                    return "its #! line ends in a carriage return; save it with Unix line endings"
                return f"its interpreter is missing ({line.decode(errors='replace').strip()})"
        return "its loader is missing, so it may be built for another libc"
    if number == errno.EACCES and not os.access(program, os.X_OK):
        return "it is not executable"
    return os.strerror(number)
