"""The stacks of a command that has been stopped, and which of its processes is the stuck one."""

import os
import re
from typing import Any

from .. import kernel, python_dump
from ..link_map import libraries_of
from ..stacks import Stacks
from .processes import TracedProgram

_MAX_PYTHONS, _MAX_THREADS = 64, 512
# wait4 and waitid
_WAITS = ("61", "247") if os.uname().machine == "x86_64" else ("260", "95")
_FILE = re.compile(r'^  File "(.*)", line', re.M)
_ANY_WAIT = re.compile(r"/(threading|selectors|queue)\.py$")
_WAIT_FOR_CHILD = re.compile(r"/(subprocess|multiprocessing/popen_\w+)\.py$")
_WAIT_FOR_PEER = re.compile(r"/(multiprocessing|concurrent/futures|execnet|xdist|joblib)/")


def inspect(
    threads: dict[int, TracedProgram], stacks: Stacks, home: str, main_pid: int
) -> tuple[TracedProgram, dict[str, Any]]:
    """Return the stuck program and the report's fields. The `threads` are stopped, oldest first."""
    calls = {tid: kernel.read_text(f"/proc/{tid}/syscall").partition(" ")[0] for tid in threads}
    registers = {tid: kernel.registers(tid) for tid in threads}
    # Each process is asked through its main thread, unless that has ended.
    representatives: dict[TracedProgram, int] = {}
    for tid, program in threads.items():
        if tid == program.pid or program not in representatives:
            representatives[program] = tid
    dumps: dict[TracedProgram, str] = {}
    for program, tid in representatives.items():
        if len(dumps) < _MAX_PYTHONS and (dump := python_dump.take(tid, f"{home}/.hang-{tid}")):
            dumps[program] = dump

    def suspect_order(program: TracedProgram) -> tuple[bool, int, int]:
        """Return a sort key that puts the process most likely to be the stuck one first."""
        waiting = waiting_rank(dumps.get(program, ""), calls[representatives[program]] in _WAITS)
        # Among processes that all wait for a child, the innermost is nearest to the cause.
        depth = -program.depth if waiting == 2 else program.depth
        return not (program.python or program in dumps), waiting, depth

    stuck = min(representatives, key=suspect_order)
    order = sorted(threads, key=lambda tid: (threads[tid] is not stuck, tid != threads[tid].pid))
    order = [tid for tid in order if registers[tid]][:_MAX_THREADS]
    unwound, problem = stacks.unwind([(tid, registers[tid]) for tid in order])
    hung = [
        {
            "child": threads[tid].pid != main_pid,
            "main_thread": threads[tid].pid == tid,
            "running": calls[tid] == "-1",
            "frames": frames,
        }
        for tid, frames in zip(order, unwound, strict=True)
    ]
    return stuck, {
        "hung": hung,
        "hung_problem": problem,
        "hung_python_dump": dumps.get(stuck, ""),
        "hung_libraries": libraries_of(representatives[stuck]),
    }


def waiting_rank(dump: str, is_in_wait_call: bool) -> int:
    """Return 2 if a process waits for a child, 1 if it is an idle part of a pool, and else 0."""
    files = _FILE.findall(dump.partition("Current thread")[2].partition("\n\n")[0])
    innermost = next((file for file in files if not _ANY_WAIT.search(file)), "")
    if is_in_wait_call or _WAIT_FOR_CHILD.search(innermost):
        return 2
    return 1 if _WAIT_FOR_PEER.search(innermost) else 0
