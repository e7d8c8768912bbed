"""The parent of every program: a stand-in for the user's shell.

It leads a session of its own. So a program leads no group and no session, and may make its own;
and a signal to its group or its parent does not reach the supervisor.
"""

import json
import os
import shutil
import signal
import socket
from contextlib import suppress
from typing import Any, NoReturn

from . import call_filter, confine, display, kernel, namespaces
from .control_group import ControlGroup


def serve(line: socket.socket, supervisor: int, group: ControlGroup) -> NoReturn:
    """Spawn programs on request. Send `pid`, then `status`, `alone` and `cpu`; or `failure`."""
    try:
        group.join()
        _prepare_process(line.fileno())
        requests, filtered, has_own_network = line.makefile("rb"), False, False
        # The outputs arrive as 1 and 2, the lowest descriptors that are free.
        while socket.recv_fds(line, 1, 2)[0]:
            argv, env, folder, traced, emulated, rules, server = json.loads(requests.readline())
            try:
                if traced and not filtered:
                    call_filter.install(emulated=emulated)
                    filtered = True
                os.chdir(folder)
                program = shutil.which(argv[0], path=env.get("PATH", os.defpath)) or argv[0]
                if rules:
                    has_own_network = has_own_network or namespaces.separate_network()
                if rules or server:
                    pid = _spawn_prepared(line, program, argv, env, rules, server, has_own_network)
                else:
                    pid = os.posix_spawn(program, argv, env, setsigmask=())
            except (OSError, ValueError) as error:
                _tell(line, failure=f"cannot start {argv[0]}: {_reason(error)}")
                break
            os.closerange(1, 3)
            _tell(line, pid=pid)
            cpu_before = _cpu_seconds_of_children()
            status, alone = _wait_for(pid, supervisor), _has_no_child()
            _tell(line, status=status, alone=alone, cpu=_cpu_seconds_of_children() - cpu_before)
    finally:
        os._exit(0)


def _spawn_prepared(
    line: socket.socket,
    program: str,
    argv: list[str],
    env: dict[str, str],
    rules: dict[str, Any] | None,
    server: dict[str, Any] | None,
    has_own_network: bool,
) -> int:
    """Fork a child that confines itself and starts a display, as asked, and then the program."""
    if pid := os.fork():
        return pid
    attempt = f"confine {argv[0]}"
    try:
        folder = os.getcwd()
        listener = confine.enter(rules, has_own_network=has_own_network) if rules else None
        if listener is not None:
            news = json.dumps({"has_own_network": has_own_network})
            socket.send_fds(line, [f"{news}\n".encode()], [listener])
        if server:
            attempt = "start the X server"
            _tell(line, display=display.start(server))
        attempt = f"start {argv[0]}"
        os.chdir(folder)  # on the new mounts
        kernel.block_signals(False)
        os.execve(program, argv, env)
    except (OSError, ValueError) as error:
        _tell(line, failure=f"cannot {attempt}: {_reason(error)}")
    finally:
        os._exit(127)


def _reason(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error)


def _prepare_process(kept: int) -> None:
    kernel.block_signals(True)
    signal.set_wakeup_fd(-1)  # the supervisor's, which is closed below
    os.setsid()
    kernel.adopt_orphans()
    kernel.signal_when_orphaned(signal.SIGCHLD)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.closerange(1, kept)
    os.closerange(kept + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)


def _tell(line: socket.socket, **news: object) -> None:
    with suppress(OSError):  # a supervisor that has gone is noticed in the wait
        line.sendall(json.dumps(news).encode() + b"\n")


def _wait_for(program: int, supervisor: int) -> int:
    while os.getppid() == supervisor:
        pid, status = os.waitpid(-1, os.WNOHANG | kernel.WAIT_ALL)
        if pid == program:
            return status
        if pid == 0:
            signal.sigwait([signal.SIGCHLD])
    os.kill(program, signal.SIGKILL)
    os.killpg(0, signal.SIGKILL)
    os._exit(0)


def _cpu_seconds_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _has_no_child() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG | kernel.WAIT_ALL)
    except ChildProcessError:
        return True
    return False
