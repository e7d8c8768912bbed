"""The user's shell as one more job of the cell's supervisor.

So it has the scratch folder, the limits and the read-only cache of any run, and whatever it
starts ends with it, or with the harness.
"""

import json
import os
import sys
from pathlib import Path

from msgspec.structs import replace

from crashmatrix.runtimes import backchannel
from crashmatrix.runtimes.emulated import EmulatedRuntime
from crashmatrix.runtimes.jobs import Job, Runtime
from crashmatrix.shell import terminal
from crashmatrix.shell.programs import Program, kit_in

_TERMINAL_VARIABLES = ("TERM", "COLORTERM")


def enter(runtime: Runtime, job: Job, program: Program, folder: Path) -> int:
    """Return the program's exit status, as a shell would give it."""
    native = runtime.inner if isinstance(runtime, EmulatedRuntime) else runtime
    interactive = terminal.is_interactive()
    inherited = {name: os.environ[name] for name in _TERMINAL_VARIABLES if name in os.environ}
    env = (inherited if interactive else {}) | program.env
    script = Path(__file__).with_name("entry_script.py").read_text(encoding="utf-8")
    arguments = json.dumps([str(folder / backchannel.SOCKET), program.choices, env])
    python = [sys.executable] if native.name == "host" else kit_in(native).python
    entry = replace(
        job,
        argv=(*python, "-I", "-S", "-X", "utf8", "-c", script, arguments),
        env={name: os.environ[name] for name in {"LD_LIBRARY_PATH"} & set(os.environ)},
        timeout=backchannel.NO_TIMEOUT,
        # A process has only one tracer. That may be the user's gdb, unless the emulator needs it.
        trace=runtime.emulated,
        emulator=runtime.launcher(job) if isinstance(runtime, EmulatedRuntime) else (),
    )
    with backchannel.connected(folder, "the shell", lambda: native.run(entry)) as (link, ended):
        if interactive:
            terminal.relay(link, ended.done)
        else:
            terminal.lend_streams(link)
        report = ended.result()
    if report.stderr:
        raise backchannel.failure("the shell", report)
    return 128 + report.signal if report.signal else report.exit_code or 0
