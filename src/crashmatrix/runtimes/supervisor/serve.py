"""The supervisor's main loop."""

import json
import os
import resource
import signal
import sys
from contextlib import suppress
from typing import Any

from . import display, kernel, logs, namespaces, scratch, shared_memory
from .control_group import ControlGroup
from .follow import Follower, HarnessGone
from .launch import Launcher
from .limits import LimitWatch

_STACK_BYTES = 8 << 20


def main() -> None:
    """Serve jobs. The optional argument is `--contained`, or a folder to make read-only."""
    wakeup = _prepare_process()
    protected, has_own_memory = _separate(*sys.argv[1:])
    memory = shared_memory.SharedMemory(is_own=has_own_memory)
    is_for_cells, is_container = len(sys.argv) > 1, "--contained" in sys.argv
    group = ControlGroup(wants_own=is_for_cells and not is_container, is_container=is_container)
    root, launcher = scratch.make_root(), Launcher(memory, group)
    discarded = scratch.DiscardedWrites(root, has_namespaces=has_own_memory and not is_container)
    greeting = {
        "root": root,
        "cache_protected": protected,
        "own_shared_memory": has_own_memory,
        "own_control_group": group.is_own,
    }
    try:
        _send(greeting)
        for number, line in enumerate(sys.stdin.buffer):
            home, job = f"{root}/{number % 10**6:06}", json.loads(line)
            memory.remember()
            try:
                if job["confinement"]:
                    job["confinement"] |= {"scratch": home, "discarded": discarded.new_folder()}
                report = _run(job, home, wakeup, launcher, memory, group)
            except OSError as error:
                report = {"failure": str(error)}
            _send(report)
            # After the report, so that it passes while the harness is busy.
            memory.clear()
            scratch.remove(home)
            discarded.clear()
    except (HarnessGone, BrokenPipeError):
        pass
    finally:
        launcher.end_everything(set())
        discarded.close()
        scratch.remove(root)
        group.remove()
    os._exit(0)


def _separate(argument: str = "") -> tuple[bool, bool]:
    """Isolate programs. Tell whether the cache is read-only, and whether /dev/shm is private."""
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
    memory: shared_memory.SharedMemory,
    group: ControlGroup,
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
    if job["display"]:
        job["display"] = display.reserve(job["display"], home)
        env |= job["display"]["env"]

    group.begin(job["limits"])
    watch = LimitWatch(job, home, memory, group)
    report = Follower(job, home, wakeup, launcher, watch).run(folder, env)
    if report["exit_code"] != 0 and not watch.exceeded and scratch.is_full(home):
        return {"failure": "the disk that holds the scratch folder is full"}
    report["exceeded"] = watch.exceeded
    watch.remove_segments()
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
