"""What is started for a cell: a shell with its `python`, or gdb on its case."""

import os
import shlex
import shutil
from pathlib import Path

import msgspec

from crashmatrix.channels import conda
from crashmatrix.errors import Unavailable
from crashmatrix.runtimes.emulated import EmulatedRuntime
from crashmatrix.runtimes.jobs import SYSTEM_PATH, Job, Runtime
from crashmatrix.runtimes.kit import Kit
from crashmatrix.workspace import Workspace

_STUB = "../gdb"
_WITH_STUB = """{emulator} </dev/null &
while [ ! -S {stub} ] && kill -0 $!; do sleep 0.1; done
exec {gdb}"""


class Program(msgspec.Struct, frozen=True):
    # Command lines, of which the first whose program exists is used.
    choices: list[tuple[str, ...]]
    env: dict[str, str]


def shell(job: Job, folder: Path) -> Program:
    """`folder` gets the `python` commands, which a debug build's own folder does not have."""
    folder.mkdir()
    for command in (folder / "python", folder / "python3"):
        command.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.quote(job.argv[0])} "$@"\n'))
        command.chmod(0o755)
    own = {"PATH": f"{folder}:{job.env['PATH']}", "PS1": "(crashmatrix) $ "}
    return Program([("bash", "--norc", "--noprofile"), ("sh",)], job.env | own)


def kit_in(runtime: Runtime) -> Kit:
    from crashmatrix.runtimes.container import container_of

    return container_of(runtime).kit


def gdb(workspace: Workspace, runtime: Runtime, job: Job) -> Program:
    """The cell's variables are for the program alone: gdb has a Python and libraries of its own."""
    variables = [f"{name}={value}" for name, value in job.env.items()]
    env = {"PATH": f"{job.env['PATH']}:{SYSTEM_PATH}", "LANG": "C.UTF-8"}
    if isinstance(runtime, EmulatedRuntime):
        return Program([("sh", "-c", _gdb_on_emulator(runtime, job, variables))], env)
    settings = (
        f"set exec-wrapper env -u LINES -u COLUMNS {shlex.join(variables)}",
        # As in any other run; nor may a container turn it off.
        "set disable-randomization off",
        "add-auto-load-safe-path /lib:/lib64:/usr/lib:/usr/lib64",  # for libthread_db
        "set breakpoint pending on",
    )
    command = (*_native_gdb(workspace, runtime), *_options(settings), "--args", *job.argv)
    return Program([command], env)


def _native_gdb(workspace: Workspace, runtime: Runtime) -> tuple[str, ...]:
    if runtime.name == "host" and (own := shutil.which("gdb")):
        return (os.path.abspath(own),)
    prefix = conda.tools(workspace, "gdb", ["gdb >=14"])
    if runtime.name == "host":
        return (f"{prefix}/bin/gdb",)
    kit = kit_in(runtime)
    return str(kit.loader), "--library-path", f"{prefix}/lib:{kit.libraries}", f"{prefix}/bin/gdb"


def _gdb_on_emulator(runtime: EmulatedRuntime, job: Job, variables: list[str]) -> str:
    if runtime.name != "host":
        raise Unavailable(
            "gdb cannot debug an emulated program in a container; leave out --container and --image"
        )
    if not (debugger := shutil.which("gdb-multiarch")):
        raise Unavailable("no gdb for arm64: run `sudo apt-get install gdb-multiarch`")
    launcher = runtime.launcher(job)
    sysroot = launcher[launcher.index("-L") + 1]
    # gdb looks for every library under the sysroot, but only libc is there.
    settings = (
        f"set sysroot {sysroot}",
        f"set solib-search-path {_library_folders(job)}",
        "set breakpoint pending on",
        f"target remote {_STUB}",
    )
    return _WITH_STUB.format(
        emulator=shlex.join(("env", *variables, *launcher, "-g", _STUB, *job.argv)),
        stub=_STUB,
        gdb=shlex.join((os.path.abspath(debugger), *_options(settings), job.argv[0])),
    )


def _library_folders(job: Job) -> str:
    python = Path(job.argv[0])
    prefixes = {python.parent.parent, python.resolve().parent.parent}
    libraries = (path for prefix in prefixes for path in prefix.glob("lib/**/*.so*"))
    return ":".join([".", *sorted({str(path.parent) for path in libraries})])


def _options(settings: tuple[str, ...]) -> list[str]:
    return ["-q", *(word for setting in settings for word in ("-ex", setting))]
