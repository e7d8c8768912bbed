"""shrinkray, on an interpreter of its own, with this process to judge its candidates."""

from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from msgspec.structs import replace

from crashmatrix.environments.packages import python_with
from crashmatrix.runtimes import backchannel
from crashmatrix.store.services import Services

# Exact, since the script uses its classes. Later releases bring a language model's runtime along.
_SHRINKRAY = "shrinkray==26.4.14.0"


class Reducer:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._interpreter, self._python = python_with(services, _SHRINKRAY)

    def shrink(
        self, source: bytes, accepts: Callable[[bytes], bool], seconds: float, *, thorough: bool
    ) -> bool:
        """Shrink `source`, and tell if that ended in time. The last accepted try is best."""
        script = Path(__file__).with_name("reducer_script.py").read_text(encoding="utf-8")
        arguments = (backchannel.SOCKET, str(seconds), "thorough" if thorough else "quick")
        job = self._interpreter.job(
            self._python, "-I", "-c", script, *arguments, timeout=backchannel.NO_TIMEOUT
        )
        with (
            self._services.store.scratch() as folder,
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
