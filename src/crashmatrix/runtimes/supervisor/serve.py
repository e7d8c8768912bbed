"""The supervisor's main loop."""

import json
import os
import resource
import signal
import sys
from contextlib import suppress
from typing import Any

from . import control_group, kernel, logs, namespaces, scratch, shared_memory
from .follow import Follower, HarnessGone
from .launch import Launcher

_STACK_BYTES = 8 << 20


def main() -> None:
    """The one argument, if given, is `--contained`, or a folder that programs must not change."""
    wakeup = _prepare_process()
    protected, has_own_memory = _separate(*sys.argv[1:])
    memory = shared_memory.SharedMemory(is_own=has_own_memory)
    root, launcher = scratch.make_root(), Launcher(memory)
    counters = control_group.oom_kills(), control_group.refused_forks()
    try:
        _send({"root": root, "cache_protected": protected, "own_shared_memory": has_own_memory})
        for number, line in enumerate(sys.stdin.buffer):
            home = f"{root}/{number % 10**6:06}"
            memory.remember()
            try:
                report = _run(json.loads(line), home, wakeup, launcher, *counters)
            except OSError as error:
                report = {"failure": str(error)}
            _send(report)
            # After the report, so that it passes while the harness is busy.
            memory.clear()
            scratch.remove(home)
    except (HarnessGone, BrokenPipeError):
        pass
    finally:
        launcher.end_everything(set())
        scratch.remove(root)
    os._exit(0)


def _separate(argument: str = "") -> tuple[bool, bool]:
    """Whether programs are kept from changing the cache, and from others' shared memory."""
    if argument == "--contained":
        # Not asked of the engine: under some AppArmor profiles it could then start nothing.
        kernel.forgo_privileges()
        return True, True
    if not (argument and namespaces.enter()):
        return False, False
    return namespaces.make_read_only(argument), shared_memory.separate()


def _prepare_process() -> int:
    """Give programs the same signals and limits, whatever shell the harness was started from."""
    kernel.adopt_orphans()
    os.umask(0o022)
    kernel.block_signals(False)
    # A handler is reset by exec, while an ignored signal would stay ignored.
    for number in signal.valid_signals():
        if number == signal.SIGCHLD or signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGINT, lambda *_: None)
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)

    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    # A daemon that core_pattern pipes to is handed the core at every limit but 1.
    with suppress(OSError, ValueError), open("/proc/sys/kernel/core_pattern") as pattern:
        if pattern.read(1) == "|":
            resource.setrlimit(resource.RLIMIT_CORE, (1, 1))
    with suppress(ValueError):
        ceiling = resource.getrlimit(resource.RLIMIT_STACK)[1]
        resource.setrlimit(resource.RLIMIT_STACK, (_STACK_BYTES, ceiling))
    return reader


def _run(
    job: dict[str, Any],
    home: str,
    wakeup: int,
    launcher: Launcher,
    oom_kills: control_group.Counter,
    refused_forks: control_group.Counter,
) -> dict[str, Any]:
    folder = job["cwd"] or f"{home}/repro{'x' * job['padding']}"
    os.mkdir(home)
    if not job["cwd"]:
        os.mkdir(folder)
        scratch.fill(folder, job)
    if job["start"]:
        folder += f"/{job['start']}"
    job["argv"] = [*job["launcher"], *job["argv"]]
    if job["has_logs"]:
        job = logs.directed_to(f"{home}/.logs", job)
    env = {"HOME": home, "TMPDIR": home, **job["env"]}

    kills_before, refused_before = oom_kills.read(), refused_forks.read()
    report = Follower(job, home, wakeup, launcher).run(folder, env)
    if report["exit_code"] != 0 and scratch.is_full(home):
        return {"failure": "the disk that holds the scratch folder is full"}
    report["out_of_memory"] = report.pop("killed") and oom_kills.read() > kills_before
    report["out_of_processes"] = refused_forks.read() > refused_before
    report["collected"] = scratch.collect(folder, job["collect"])
    pid = report.pop("pid")
    if job["has_logs"]:
        report["logs"] = logs.collect(f"{home}/.logs", pid, of_children=job["child_crashes"])
    report["folder"] = folder
    report["home"] = home
    return report


def _send(message: dict[str, Any]) -> None:
    data = memoryview(json.dumps(message).encode() + b"\n")
    while data:
        data = data[os.write(1, data) :]
