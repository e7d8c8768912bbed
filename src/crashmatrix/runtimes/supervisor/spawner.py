"""A quick way to start a program that is traced from its first instruction.

Forking Python costs a sixth of a small cell. posix_spawn does not, but leaves no moment in which
to attach. So a copy of the supervisor is traced once and spawns, and its children are born traced.
"""

import marshal
import os
import signal
from contextlib import suppress
from typing import NoReturn

from . import kernel


class Spawner:
    def __init__(self) -> None:
        self.pid = 0
        self._requests = -1

    def spawn(
        self, argv: list[str], env: dict[str, str], folder: str, outputs: tuple[int, int]
    ) -> int | None:
        """The running program's process id. If None, nothing ran, and a fork will tell why."""
        if not (self.pid or self._start()):
            return None
        pipes = [f"/proc/{os.getpid()}/fd/{descriptor}" for descriptor in outputs]
        request = marshal.dumps((argv, env, folder, pipes))
        with suppress(BrokenPipeError), open(self._requests, "wb", closefd=False) as requests:
            requests.write(request)
        if _next_event(self.pid) != kernel.EVENT_VFORK:
            return None
        pid = kernel.new_child(self.pid)
        kernel.resume(self.pid)
        for event in (kernel.EVENT_STOP, kernel.EVENT_EXEC):
            if _next_event(pid) != event:
                return None
            kernel.resume(pid)
        return pid

    def stop(self) -> None:
        """The next program gets a new one."""
        if self.pid:
            os.close(self._requests)
            with suppress(ChildProcessError):
                # Raises if it has been reaped, when its number may be another's.
                os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                os.kill(self.pid, signal.SIGKILL)
                while os.WIFSTOPPED(os.waitpid(self.pid, kernel.WAIT_ALL)[1]):
                    pass
            self.pid = 0

    def _start(self) -> bool:
        reader, writer = os.pipe()
        try:
            if (pid := os.fork()) == 0:
                _serve(reader)
        except OSError:
            os.close(writer)
            raise
        finally:
            os.close(reader)
        self.pid, self._requests = pid, writer
        kernel.kill_first_for_memory(pid)
        return kernel.seize(pid)


def _next_event(pid: int) -> int:
    return os.waitpid(pid, kernel.WAIT_ALL)[1] >> 16


def _serve(reader: int) -> NoReturn:
    try:
        kernel.die_with_parent()
        os.setsid()
        signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals())
        # The harness waits for the supervisor's output to close, and a job's pipes are open now.
        os.dup2(reader, 0)
        os.closerange(1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
        with open(0, "rb") as requests:
            while True:
                argv, env, folder, (stdout, stderr) = marshal.load(requests)
                os.chdir(folder)
                pid = os.posix_spawn(
                    argv[0],
                    argv,
                    env,
                    file_actions=[
                        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                        (os.POSIX_SPAWN_OPEN, 1, stdout, os.O_WRONLY, 0),
                        (os.POSIX_SPAWN_OPEN, 2, stderr, os.O_WRONLY, 0),
                    ],
                    setpgroup=0,
                    setsigmask=(),
                )
                os.waitpid(pid, 0)
    finally:
        os._exit(0)
