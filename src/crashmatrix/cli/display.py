"""Progress on standard error: a live display on a terminal, plain lines anywhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from crashmatrix.model.progress import Progress
from crashmatrix.model.text import printable
from crashmatrix.reports.screen import new_console


class _PlainLines(Progress):
    def __init__(self) -> None:
        self._done = self._total = 0

    @contextmanager
    def activity(self, text: str) -> Iterator[None]:
        self._say(f"{text} ...")
        started = time.monotonic()
        yield
        if (seconds := time.monotonic() - started) >= 5:
            self._say(f"{text}: done in {seconds:.0f} s")

    def note(self, text: str) -> None:
        self._say(f"note: {text}")

    def finding(self, text: str) -> None:
        self._say(f"so far: {text}")

    def expect(self, steps: int) -> None:
        self._total += steps

    def step(self, text: str) -> None:
        self._done += 1
        self._say(f"[{self._done}/{max(self._done, self._total)}] {text}")

    def _say(self, text: str) -> None:
        with suppress(OSError):
            sys.stderr.write(printable(text) + "\n")


class _LiveDisplay(Progress):
    def __init__(self) -> None:
        from rich import progress

        self.display = progress.Progress(
            progress.SpinnerColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=new_console(sys.stderr),
            transient=True,
            redirect_stdout=False,
        )
        self._cells = self.display.add_task("", total=None, visible=False)
        self._done = self._total = 0

    @contextmanager
    def activity(self, text: str) -> Iterator[None]:
        task = self.display.add_task(printable(text), total=None)
        try:
            yield
        finally:
            self.display.remove_task(task)

    def note(self, text: str) -> None:
        self.display.console.print(printable(f"note: {text}"))

    def finding(self, text: str) -> None:
        self.display.console.print(printable(f"so far: {text}"), style="bold")

    def expect(self, steps: int) -> None:
        self._total += steps
        self._show("")

    def step(self, text: str) -> None:
        self._done += 1
        self._show(text)

    def _show(self, latest: str) -> None:
        description = f"[{self._done}/{max(self._done, self._total)}] {printable(latest)}"
        self.display.update(self._cells, description=description, visible=True)


@contextmanager
def showing_progress() -> Iterator[Progress]:
    if sys.stderr.isatty():
        live = _LiveDisplay()
        with live.display:
            yield live
    else:
        yield _PlainLines()
