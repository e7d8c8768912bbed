"""One `watch`: read a run and the state, tell what is new, and remember."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from crashmatrix.model.errors import UsageError
from crashmatrix.reports.diff.compare import comparable
from crashmatrix.reports.merge import refuse_overwriting
from crashmatrix.reports.runs import read_run
from crashmatrix.reports.summary import counts_line, exit_status
from crashmatrix.reports.upgrade import read_cell, upgraded_text
from crashmatrix.store.files import write_atomically
from crashmatrix.workflows.watch.gather import gather
from crashmatrix.workflows.watch.github import Tracker
from crashmatrix.workflows.watch.message import headline, message
from crashmatrix.workflows.watch.news import Known, Streak, news_of


class WatchRequest(msgspec.Struct, frozen=True, kw_only=True):
    runs: tuple[Path, ...]
    state: Path
    baseline: Path
    pins: tuple[Path, ...] = ()
    merged: Path | None = None
    issue: bool = False
    strict: bool = False


class _State(msgspec.Struct):
    cells: list[msgspec.Raw]
    troubles: tuple[str, ...] = ()
    streaks: dict[str, Streak] = {}
    # Only a run has this.
    tool_version: str | None = None


def watch(request: WatchRequest, tell: Callable[[str], None], note: Callable[[str], None]) -> int:
    """Compare a run with the saved state, and return the exit status.

    `tell` is called with any news, as Markdown, and `note` with all other messages.
    """
    others = [request.state, request.baseline, *request.pins]
    tracker = Tracker() if request.issue else None
    known, compared_with = _read_known(request.state, request.baseline)
    gathered = gather(request.runs, request.pins, other_than=others)
    if request.merged:
        read = [*request.runs, *(path for path, _ in gathered.parts), *others]
        refuse_overwriting(request.merged, read, "--merged")
        gathered.write(request.merged)
    run = gathered.run
    news = news_of(run, known, gathered.started)
    note(f"{counts_line(run.cells)}\n{headline(news)}")
    if news.worth_telling:
        tell(markdown := message(news, compared_with))
        if tracker:
            note(f"told in issue {tracker.tell(f'crashmatrix: {headline(news)}', markdown)}")
    # Only now: news that could not be told is still news the next time.
    request.state.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(request.state, msgspec.json.encode(news.known))
    if not run.complete or exit_status(run.cells, strict=request.strict) == 3:
        return 3
    return int(bool(news.changes))


def _read_known(state: Path, baseline: Path) -> tuple[Known, str]:
    """Return the earlier results to compare the run with, and a name for them."""
    keep = comparable()
    if state.exists():
        try:
            found = msgspec.json.decode(state.read_text("utf-8-sig", errors="replace"), type=_State)
            if found.tool_version is not None:
                raise ValueError("it is a run, which would be overwritten; use it as --baseline")
            cells = tuple(keep(read_cell(raw)) for raw in found.cells)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise UsageError(
                f"{state} is not a state of `crashmatrix watch` ({error}); "
                "name another file, or delete it to start again"
            ) from error
        troubles = tuple(map(upgraded_text, found.troubles))
        streaks = {upgraded_text(name): streak for name, streak in found.streaks.items()}
        return Known(cells=cells, troubles=troubles, streaks=streaks), "the previous run"
    if baseline.exists():
        return Known(cells=read_run(baseline, keep).cells), "the baseline"
    return Known(cells=()), "what the repros expect, since there is no earlier run"
