"""Run the user's shell as one more job of the cell's supervisor.

The shell thus gets the scratch folder, the limits and the read-only cache of any run. Whatever it
starts ends with it, or with the harness.
"""

import json
import os
import shlex
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from crashmatrix.config.repros import load_repro
from crashmatrix.config.request import Request
from crashmatrix.engine.execute.prepare import Prepared, prepare
from crashmatrix.engine.plan import plan_here
from crashmatrix.model.errors import CellStopped, Error
from crashmatrix.model.jobs import SYSTEM_PATH, Job
from crashmatrix.model.text import printable
from crashmatrix.runtimes import backchannel
from crashmatrix.runtimes.protocol import Runtime
from crashmatrix.store.services import Services
from crashmatrix.workflows.debug_shell import terminal
from crashmatrix.workflows.debug_shell.choosing import only_cell

_TERMINAL_VARIABLES = ("TERM", "COLORTERM")


class ShellSession(msgspec.Struct, frozen=True, kw_only=True):
    """A cell that is ready to be entered, for as long as its services are open."""

    banner: str
    runtime: Runtime
    job: Job
    # Command lines, of which the first whose program exists is started, with `env`.
    programs: list[tuple[str, ...]]
    env: dict[str, str]
    folder: Path

    def enter(self) -> int:
        """Hand over the terminal, and return the program's exit status as a shell would give it."""
        interactive = terminal.is_interactive()
        inherited = {name: os.environ[name] for name in _TERMINAL_VARIABLES if name in os.environ}
        env = (inherited if interactive else {}) | self.env
        script = Path(__file__).with_name("entry_script.py").read_text(encoding="utf-8")
        arguments = json.dumps([str(self.folder / backchannel.SOCKET), self.programs, env])
        # A process has only one tracer, and that may be the user's gdb.
        job = replace(self.job, timeout=backchannel.NO_TIMEOUT, trace=False, launcher=())
        run = partial(
            self.runtime.run_helper, job, "-I", "-S", "-X", "utf8", "-c", script, arguments
        )
        with backchannel.connected(self.folder, "the shell", run) as (link, ended):
            if interactive:
                terminal.relay(link, ended.done)
            else:
                terminal.lend_streams(link)
            report = ended.result()
        if report.stderr:
            raise backchannel.failure("the shell", report)
        return 128 + report.signal if report.signal else report.exit_code or 0


def open_session(services: Services, request: Request, *, gdb: bool) -> ShellSession:
    """Prepare a shell or gdb in the request's cell. The request must select exactly one."""
    if not request.selection.suite:
        load_repro(request.one_path())
    cell, prepared = only_cell(plan_here(services, request)), Prepared()
    try:
        runtime, job = prepare(services, cell, prepared, logged=False)
    except CellStopped as stop:
        problem = cell.secrets.hide(f"{stop.outcome}: {stop}\n{stop.log}".rstrip())
        raise Error(printable(f"{cell.id}: {problem}")) from stop
    folder = services.resources.enter_context(services.store.scratch())
    assert prepared.environment is not None
    if gdb:
        debugger = runtime.debugger(job, prepared.environment.release.version)
        programs, start = [debugger.argv], debugger.start
        env = {"PATH": f"{job.env['PATH']}:{SYSTEM_PATH}", "LANG": "C.UTF-8"}
    else:
        _link_commands(job, folder / "bin")
        programs = [("bash", "--norc", "--noprofile"), ("sh",)]
        program = job.argv[0] if job.launcher or job.is_own_program else "python"
        start = shlex.join([*job.launcher, program, *job.argv[1:]])
        env = job.env | {"PATH": f"{folder}/bin:{job.env['PATH']}", "PS1": "(crashmatrix) $ "}
    start = cell.secrets.hide(start)
    banner = (
        f"{cell.id}: Python {prepared.environment.python} {runtime.description}. "
        f"This folder is a copy, and is deleted on exit.\nTo run the case: {start}"
    )
    return ShellSession(
        banner=banner, runtime=runtime, job=job, programs=programs, env=env, folder=folder
    )


def _link_commands(job: Job, folder: Path) -> None:
    """Link `python`, `python3` and the check's tool into `folder`, which goes on PATH.

    A debug build's own folder has no `python`. These are links, since valgrind would check a
    wrapper script's shell instead. They are made only where needed, since a link would hide a
    virtual environment.
    """
    folder.mkdir()
    python = Path(job.argv[0])
    if not job.is_own_program:
        for name in ("python", "python3"):
            if python.with_name(name).resolve() != python.resolve():
                (folder / name).symlink_to(python)
    if job.launcher:
        tool = Path(job.launcher[0])
        (folder / tool.name).symlink_to(tool)
