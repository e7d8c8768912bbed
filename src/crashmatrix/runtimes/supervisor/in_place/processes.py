"""The command's processes: which started which, and how each Python among them was started."""

import os
import re
import stat
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from .. import kernel

_PYTHON = re.compile(r"(platform-)?(python|pypy)[\d.]*[dmtu]*(-dbg|-debug)?")
_AT_EXECFN, _PATH_MAX = 31, 4096


class TracedProgram:
    """One process, from its fork or exec to its next exec or its end."""

    def __init__(self, pid: int, parent: "TracedProgram | None") -> None:
        self.pid, self.parent = pid, parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.binary: str = parent.binary if parent else ""
        self.name: str = parent.name if parent else ""
        # For a Python: the fields of a `Process`, and what tells its installation from another.
        self.python: dict[str, Any] | None = parent.python if parent else None
        self.installation: tuple[str, str] | None = parent.installation if parent else None

    def lineage(self) -> Iterator["TracedProgram"]:
        """Yield this program, and then its ancestors."""
        program: TracedProgram | None = self
        while program:
            yield program
            program = program.parent

    def main_python(self) -> dict[str, Any] | None:
        """Return how the outermost ancestor that shares the nearest Python was started."""
        pythons = [program for program in self.lineage() if program.python]
        alike = [program for program in pythons if program.installation == pythons[0].installation]
        return alike[-1].python if alike else None


class Processes:
    def __init__(self, main_pid: int) -> None:
        # The living ones by process id, oldest first, and the same by the id of each thread.
        self.by_pid = {main_pid: TracedProgram(main_pid, None)}
        self.by_thread = dict(self.by_pid)
        self.first_python: TracedProgram | None = None
        self.last_failed_python: TracedProgram | None = None
        self.child_failed = False
        # The size of each file when it first served as standard error, by device and inode.
        self.earlier_output: dict[tuple[int, int], int] = {}

    def meet(self, tid: int) -> None:
        """Take note of a thread or a process, if it is new."""
        if tid in self.by_thread:
            return
        status = kernel.status_of(tid)
        if status and status["State"] not in "ZX":
            pid = int(status["Tgid"])
            if pid not in self.by_pid:
                self.by_pid[pid] = TracedProgram(pid, self.by_pid.get(int(status["PPid"])))
            self.by_thread[tid] = self.by_pid[pid]

    def on_exec(self, pid: int) -> TracedProgram:
        before = self.by_pid.get(pid)
        program = TracedProgram(pid, before.parent if before else None)
        program.python = program.installation = None
        for tid in self.threads_of(pid):
            del self.by_thread[tid]
        self.by_pid[pid] = self.by_thread[pid] = program
        # /proc hides a program that the user may not read.
        program.binary, program.name = "", kernel.read_text(f"/proc/{pid}/comm").strip()
        with suppress(OSError):
            program.binary = os.readlink(f"/proc/{pid}/exe")
            program.name = os.path.basename(program.binary)
            if _PYTHON.fullmatch(program.name):
                program.python = _start_of(pid, program.binary)
                program.installation = program.binary, _venv_of(program.python["executable"])
                self.first_python = self.first_python or program
            if stat.S_ISREG((log := os.stat(f"/proc/{pid}/fd/2")).st_mode):
                self.earlier_output.setdefault((log.st_dev, log.st_ino), log.st_size)
        return program

    def on_end(self, tid: int, status: int) -> None:
        program = self.by_thread.get(tid)
        self.forget(tid)
        if program and program.pid == tid and status:
            self.child_failed |= bool(program.parent) and os.WIFEXITED(status)
            if program.python:
                self.last_failed_python = program

    def forget(self, tid: int) -> None:
        self.by_thread.pop(tid, None)
        self.by_pid.pop(tid, None)

    def threads_of(self, pid: int) -> list[int]:
        return [tid for tid, program in self.by_thread.items() if program.pid == pid]


def _start_of(pid: int, binary: str) -> dict[str, Any]:
    """Describe a process that has just been executed."""
    folder = os.readlink(f"/proc/{pid}/cwd")
    name, *arguments = _words(f"/proc/{pid}/cmdline") or [""]
    executable = binary
    # For a script with a `#!` line, the first is the script and the second its interpreter.
    for candidate in (_executed_path(pid), name):
        path = _without_dots(os.path.join(folder, candidate))
        if os.path.realpath(path) == binary and not path.startswith(("/proc/", "/dev/fd/")):
            executable = path
            break
    env: dict[str, str] = {}
    for variable in _words(f"/proc/{pid}/environ"):
        key, equals, value = variable.partition("=")
        if key and equals:
            env.setdefault(key, value)
    start = {"executable": executable, "arguments": arguments, "folder": folder, "env": env}
    return start | _input_of(pid)


def _words(path: str) -> list[str]:
    with open(path, "rb") as file:
        return os.fsdecode(file.read()).split("\0")[:-1]


def _executed_path(pid: int) -> str:
    with suppress(OSError, KeyError, struct.error), open(f"/proc/{pid}/auxv", "rb") as vector:
        address = dict(struct.iter_unpack("QQ", vector.read()))[_AT_EXECFN]
        with open(f"/proc/{pid}/mem", "rb", 0) as memory:
            return os.fsdecode(os.pread(memory.fileno(), _PATH_MAX, address).partition(b"\0")[0])
    return ""


def _without_dots(path: str) -> str:
    """Tidy a path, unless a `..` after a link would then lead elsewhere."""
    tidy = os.path.normpath(path)
    is_same = os.path.realpath(os.path.dirname(tidy)) == os.path.realpath(os.path.dirname(path))
    return tidy if is_same else path


def _venv_of(executable: str) -> str:
    """Return an executable's virtual environment. Two of them may share one binary."""
    folder = os.path.dirname(executable)
    for root in (folder, os.path.dirname(folder)):
        if os.path.exists(f"{root}/pyvenv.cfg"):
            return os.path.realpath(root)
    return ""


def _input_of(pid: int) -> dict[str, Any]:
    """Describe where a process's standard input comes from."""
    with suppress(OSError):
        status = os.stat(f"/proc/{pid}/fd/0")
        if stat.S_ISREG(status.st_mode) and status.st_nlink:
            return {"input_file": os.readlink(f"/proc/{pid}/fd/0")}
        # A shell's here-document may be a deleted file, which is as lost as a pipe's content.
        return {"has_piped_input": not stat.S_ISCHR(status.st_mode)}
    return {}
