"""The commands that start gdb on a job's program.

The job's variables are for the program alone: gdb has a Python and libraries of its own.
"""

import os
import shlex
import shutil
from pathlib import Path

from packaging.version import Version

from crashmatrix.model.errors import Unavailable
from crashmatrix.model.jobs import Job
from crashmatrix.runtimes.protocol import Debugger

PACKAGE = "gdb >=14"
_STUB = "../gdb"
_WITH_STUB = """{emulator} </dev/null &
while [ ! -S {stub} ] && kill -0 $!; do sleep 0.1; done
exec {gdb}"""


def native(job: Job, python: Version, *gdb: str) -> Debugger:
    settings = (
        f"set exec-wrapper env -u LINES -u COLUMNS {shlex.join(_variables(job))}",
        # As in any other run; nor may a container turn it off.
        "set disable-randomization off",
        "add-auto-load-safe-path /lib:/lib64:/usr/lib:/usr/lib64",  # for libthread_db
        "set breakpoint pending on",
        _py_bt(python),
    )
    return Debugger((*gdb, *_options(settings), "--args", *job.argv), "run")


def on_emulator(job: Job, python: Version, launcher: tuple[str, ...]) -> Debugger:
    if not (debugger := shutil.which("gdb-multiarch")):
        raise Unavailable("no gdb for arm64: run `sudo apt-get install gdb-multiarch`")
    # gdb looks for every library under the sysroot, but only libc is there.
    settings = (
        f"set sysroot {launcher[launcher.index('-L') + 1]}",
        f"set solib-search-path {_library_folders(job)}",
        "set breakpoint pending on",
        _py_bt(python),
        f"target remote {_STUB}",
    )
    script = _WITH_STUB.format(
        emulator=shlex.join(("env", *_variables(job), *launcher, "-g", _STUB, *job.argv)),
        stub=_STUB,
        gdb=shlex.join((os.path.abspath(debugger), *_options(settings), job.argv[0])),
    )
    return Debugger(("sh", "-c", script), "continue")


def _py_bt(python: Version) -> str:
    """Define `py-bt` by the interpreter's own dumper, since few builds ship gdb's extension."""
    prefix = "PyUnstable" if python.release >= (3, 15) else "_Py"
    dump = f"((void (*)(int, void *, void *, long)) {prefix}_DumpTracebackThreads)"
    this_thread = "((void *(*)(void)) PyGILState_GetThisThreadState)()"
    return f"alias py-bt = call {dump}(1, 0, {this_thread}, 100)"


def _variables(job: Job) -> list[str]:
    return [f"{name}={value}" for name, value in job.env.items()]


def _library_folders(job: Job) -> str:
    python = Path(job.argv[0])
    prefixes = {python.parent.parent, python.resolve().parent.parent}
    libraries = (path for prefix in prefixes for path in prefix.glob("lib/**/*.so*"))
    return ":".join([".", *sorted({str(path.parent) for path in libraries})])


def _options(settings: tuple[str, ...]) -> list[str]:
    # Without start-up files: conda-forge's defines a `py-bt` for its own Python alone.
    options = ["-q", "-nx"]
    for setting in settings:
        options += ["-ex", setting]
    return options
