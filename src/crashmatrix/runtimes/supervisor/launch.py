"""Starting a program, and ending all that it started."""

import os
import signal
from contextlib import suppress
from typing import Any, NoReturn

from . import guest_exec, kernel
from .spawner import Spawner


def start(
    spawner: Spawner,
    job: dict[str, Any],
    env: dict[str, str],
    folder: str,
    outputs: tuple[int, int],
) -> tuple[int, bool, int | None]:
    """Return the process id, whether it is traced, and any pipe that tells of a failed exec."""
    quick = job["trace"] and not job["emulator"] and "/" in job["argv"][0]
    if quick and (pid := spawner.spawn(job["argv"], env, folder, outputs)):
        return pid, True, None
    spawner.stop()
    gate, release = os.pipe()
    failure, tell = os.pipe()
    try:
        pid = os.fork()
        if pid == 0:
            os.close(release)
            _become(job, env, folder, outputs, gate, tell)
        # The child waits at the gate, so that not even its first fork escapes.
        traced = job["trace"] and kernel.seize(pid)
        kernel.kill_first_for_memory(pid)
        os.write(release, b"traced" if traced else b"free")
    except OSError:
        os.close(failure)
        raise
    finally:
        for descriptor in (gate, release, tell):
            os.close(descriptor)
    return pid, traced, failure


def _become(
    job: dict[str, Any],
    env: dict[str, str],
    folder: str,
    outputs: tuple[int, int],
    gate: int,
    tell: int,
) -> NoReturn:
    argv = job["argv"]
    try:
        os.setsid()
        kernel.die_with_parent()
        os.chdir(folder)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(outputs[0], 1)
        os.dup2(outputs[1], 2)
        if os.read(gate, 8) == b"traced" and job["emulator"]:
            guest_exec.stop_at_every_exec()
        if "/" in argv[0]:
            os.execve(argv[0], argv, env)
        os.execvpe(argv[0], argv, env)
    except BaseException as error:
        reason = getattr(error, "strerror", None) or error
        os.write(tell, f"cannot start {argv[0]}: {reason}".encode(errors="replace"))
    finally:
        os._exit(127)


def remains(group: int) -> bool:
    """A program that died in the middle of a fork leaves a child of which no event has told."""
    try:
        os.waitid(os.P_PGID, group, os.WEXITED | os.WNOHANG | os.WNOWAIT | kernel.WAIT_ALL)
    except ChildProcessError:
        return False
    return True


def end_everything(group: int, tracees: set[int]) -> None:
    """Kill and reap every descendant. Orphans become this process's children, so none hides."""
    victims = {-group, *tracees}
    while True:
        for pid in victims:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        victims = set()
        try:
            while (event := os.waitpid(-1, os.WNOHANG | kernel.WAIT_ALL))[0]:
                if os.WIFSTOPPED(event[1]):
                    victims.add(event[0])
        except ChildProcessError:
            return
        victims |= _dependants()
        signal.sigtimedwait([signal.SIGCHLD], 0.001)


def _dependants() -> set[int]:
    me = str(os.getpid())
    found = set()
    for name in os.listdir("/proc"):
        if name.isdigit():
            status = kernel.status_of(int(name))
            if me in (status.get("PPid"), status.get("TracerPid")):
                found.add(int(name))
    return found
