"""shrinkray, on an interpreter of its own, with this process to judge its candidates."""

from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from msgspec.structs import replace

from crashmatrix.environment import Request
from crashmatrix.plan.resolve import Resolver
from crashmatrix.provision.interpreter import interpreter_for
from crashmatrix.provision.packages import packages_for
from crashmatrix.runtimes import backchannel
from crashmatrix.workspace import Workspace

_PYTHON = "3.12"
# Exact, since the script uses its classes. Later releases bring a language model's runtime along.
_SHRINKRAY = "shrinkray==26.4.14.0"


class Reducer:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        (choice,) = Resolver(workspace).resolve(Request(python=_PYTHON))
        self._interpreter = interpreter_for(workspace, choice)
        self._python = packages_for(workspace, self._interpreter, (_SHRINKRAY,)).executable

    def shrink(
        self, source: bytes, accepts: Callable[[bytes], bool], seconds: float, *, thorough: bool
    ) -> bool:
        """Whether it finished in time. The last candidate that was accepted is the best."""
        script = Path(__file__).with_name("reducer_script.py").read_text(encoding="utf-8")
        arguments = (backchannel.SOCKET, str(seconds), *["thorough"] * thorough)
        job = self._interpreter.job(
            self._python, "-I", "-c", script, *arguments, timeout=backchannel.NO_TIMEOUT
        )
        with (
            self._workspace.store.scratch() as folder,
            backchannel.connected(
                folder,
                "the reducer",
                lambda: self._interpreter.runtime.run(replace(job, cwd=str(folder))),
            ) as (link, ended),
            Connection(link.detach()) as reducer,
            suppress(EOFError, ConnectionError),
        ):
            reducer.send_bytes(source)
            while True:
                reducer.send_bytes(b"yes" if accepts(reducer.recv_bytes()) else b"no")
        if not (report := ended.result()).ok:
            raise backchannel.failure("the reducer", report)
        return report.stdout.endswith("finished\n")
