"""Reading what the shards left. A file that is missing or damaged is a finding, not an error."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec.structs import asdict, replace

from crashmatrix.engine.pins import asks_for_prerelease, read_pins
from crashmatrix.model.errors import UsageError
from crashmatrix.model.results import CellResult
from crashmatrix.model.text import listed
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.diff.compare import comparable
from crashmatrix.reports.merge import ending_of, files_in, merged, result_lines
from crashmatrix.reports.runs import Run, new_header, read_run
from crashmatrix.reports.summary import latest
from crashmatrix.reports.upgrade import upgraded_text


class MergedRun(msgspec.Struct, frozen=True):
    # Merged, without the programs' output, and incomplete unless it has every planned cell.
    run: Run
    # The runs that it was made of, the oldest first.
    parts: list[tuple[Path, Run]]

    @property
    def started(self) -> dict[str, str]:
        started = {}
        for _, run in self.parts:
            for cell in run.cells:
                started[cell.id] = run.started
        return started

    def write(self, path: Path) -> None:
        """Write the merged run as one results file, reading each cell's output again in turn."""
        waiting = {cell.id: cell for cell in self.run.cells}

        def copy(cell: CellResult) -> CellResult:
            held = waiting.get(cell.id, cell)
            if cell.id in waiting and held.outcome is cell.outcome:
                file.write(result_lines([replace(held, stdout=cell.stdout, stderr=cell.stderr)]))
                del waiting[cell.id]
            return held

        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.write(result_lines([self.run.header]))
            for part, _ in reversed(self.parts):
                read_run(part, copy)
            file.write(result_lines(ending_of(self.run)))


def gather(
    paths: Sequence[Path], pins: Sequence[Path], other_than: Sequence[Path] = ()
) -> MergedRun:
    """Read and merge the shards' runs. `other_than` are files among them that are not runs."""
    gaps: list[str] = []
    files: list[Path] = []
    parts: list[tuple[Path, Run]] = []
    planned: list[str] = []

    @contextmanager
    def noting(lead: str = "") -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            gaps.append(f"{lead}{error}")

    for path in paths:
        with noting():
            files += files_in([path], other_than=[*other_than, *pins])
    keep = comparable()
    for file in files:
        with noting():
            parts.append((file, read_run(file, keep)))
    for path in pins:
        with noting("a part of the run was never planned: "):
            planned += map(upgraded_text, read_pins(path).cells)
    parts.sort(key=lambda part: part[1].started)
    run = merged(
        [(file.name, run) for file, run in parts] or [("", Run(**asdict(new_header()), cells=()))]
    )
    present = {cell.id for cell in run.cells}
    if lost := [cell_id for cell_id in dict.fromkeys(planned) if cell_id not in present]:
        gaps.append(f"{len(lost):,} of the planned cells have no result: {listed(lost, 3)}")
    # For part of each year there is no pre-release. Pins leave such cells out by themselves.
    cells = tuple(
        cell
        for cell in map(latest, run.cells)
        if pins or not (cell.outcome is Outcome.UNAVAILABLE and asks_for_prerelease(cell.request))
    )
    reasons = (*run.incomplete, *gaps)
    return MergedRun(replace(run, incomplete=reasons, cells=cells, complete=not reasons), parts)
