"""Starting a program, and ending all that it started.

There is one way to start, traced or not. The supervisor forks a stand-in for the user's shell,
which leads a new session and forks the program. So the program leads no group and no session,
and may make its own; and a signal to its group or its parent does not reach the supervisor.
"""

import os
import signal
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from . import guest_exec, kernel


class Started(NamedTuple):
    pid: int
    # Its parent, which is also its session and its group.
    parent: int
    traced: bool
    # A pipe that tells why the exec failed, if it did.
    failure: int


def start(job: dict[str, Any], env: dict[str, str], folder: str, outputs: list[int]) -> Started:
    gate, release = os.pipe()
    news, tell = os.pipe()
    try:
        supervisor = os.getpid()
        if (parent := os.fork()) == 0:
            try:
                os.setsid()
                kernel.block_signals(True)
                if (pid := os.fork()) == 0:
                    _become(job, env, folder, outputs, gate, tell)
                _stand_by(pid, supervisor)
            except OSError as error:
                os.write(tell, bytes(4) + f"cannot start a process: {error.strerror}".encode())
            finally:
                os._exit(0)
        if not (pid := int.from_bytes(os.read(news, 4))):
            raise OSError(os.read(news, 4096).decode())
        # The program waits at the gate, so that not even its first fork escapes.
        traced = job["trace"] and kernel.seize(pid)
        kernel.kill_first_for_memory(pid)
        os.write(release, b"traced" if traced else b"free")
    except OSError:
        os.close(news)
        raise
    finally:
        for descriptor in (gate, release, tell):
            os.close(descriptor)
    return Started(pid, parent, traced, news)


def _stand_by(pid: int, supervisor: int) -> None:
    """Never reaps the program: when this returns, the supervisor inherits it and its status."""
    # The harness waits for the supervisor's streams to close.
    os.closerange(0, 3)
    kernel.signal_when_orphaned(signal.SIGCHLD)
    while os.getppid() == supervisor:
        if os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            return
        signal.sigwait([signal.SIGCHLD])
    os.kill(pid, signal.SIGKILL)
    os.killpg(0, signal.SIGKILL)


def _become(
    job: dict[str, Any], env: dict[str, str], folder: str, outputs: list[int], gate: int, tell: int
) -> NoReturn:
    argv = job["argv"]
    try:
        os.write(tell, os.getpid().to_bytes(4))
        os.chdir(folder)
        for number, stream in enumerate((os.open(os.devnull, os.O_RDONLY), *outputs)):
            os.dup2(stream, number)
        if os.read(gate, 8) == b"traced" and job["emulator"]:
            guest_exec.stop_at_every_exec()
        kernel.block_signals(False)
        os.execvpe(argv[0], argv, env)
    except BaseException as error:
        reason = getattr(error, "strerror", None) or error
        os.write(tell, f"cannot start {argv[0]}: {reason}".encode(errors="replace"))
    finally:
        os._exit(127)


def end_everything(parent: int, tracees: set[int]) -> None:
    """Kill and reap every descendant. Orphans become this process's children, so none hides."""
    _kill({-parent, *tracees})
    with suppress(ChildProcessError):
        os.waitpid(parent, 0)
    with suppress(ChildProcessError):  # how the kernel says that none is left
        while True:
            tid, status = os.waitpid(-1, os.WNOHANG | kernel.WAIT_ALL)
            if tid == 0:
                _kill(_dependants())
                signal.sigtimedwait([signal.SIGCHLD], 0.001)
            elif os.WIFSTOPPED(status):
                _kill({tid})


def _kill(pids: set[int]) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)


def _dependants() -> set[int]:
    me = str(os.getpid())
    found = set()
    for name in os.listdir("/proc"):
        if name.isdigit():
            status = kernel.status_of(int(name))
            if me in (status.get("PPid"), status.get("TracerPid")):
                found.add(int(name))
    return found
