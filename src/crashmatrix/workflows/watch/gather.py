"""Reading what the shards left. A file that is missing or damaged is a finding, not an error."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.pins import asks_for_prerelease, read_pins
from crashmatrix.model.errors import UsageError
from crashmatrix.model.text import listed
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.merge import files_in, merged
from crashmatrix.reports.runs import Run, new_header, read_run
from crashmatrix.store.entries import write_atomically
from crashmatrix.workflows.watch.news import Known


def gather(paths: Sequence[Path], pins: Sequence[Path]) -> Run:
    """The merged run, incomplete unless it has every cell of every file of pins."""
    gaps: list[str] = []
    runs: list[tuple[str, Run]] = []
    planned: list[str] = []
    for path in paths:
        try:
            files = files_in([path])
        except UsageError as error:
            gaps.append(str(error))
            continue
        for file in files:
            try:
                runs.append((file.name, read_run(file)))
            except UsageError as error:
                gaps.append(str(error))
    for path in pins:
        try:
            planned += read_pins(path).cells
        except UsageError as error:
            gaps.append(f"a part of the run was never planned: {error}")

    run = merged(runs) if runs else Run(header=new_header(), cells=(), complete=True)
    present = {cell.id for cell in run.cells}
    if lost := [each for each in dict.fromkeys(planned) if each not in present]:
        gaps.append(f"{len(lost):,} of the planned cells have no result: {listed(lost, 3)}")
    # For part of each year there is no pre-release. Pins leave such cells out by themselves.
    cells = tuple(
        cell
        for cell in run.cells
        if pins or not (cell.outcome is Outcome.UNAVAILABLE and asks_for_prerelease(cell.request))
    )
    reasons = (*run.header.incomplete, *gaps)
    return Run(header=replace(run.header, incomplete=reasons), cells=cells, complete=not reasons)


def read_known(state: Path, baseline: Path) -> tuple[Known, str]:
    """What the run is compared with, and its name."""
    if state.exists():
        try:
            text = state.read_text("utf-8-sig", errors="replace")
            return msgspec.json.decode(text, type=Known), "the previous run"
        except msgspec.DecodeError as error:
            raise UsageError(
                f"{state} is not a state of `crashmatrix watch` ({error}); "
                "name another file, or delete it to start again"
            ) from error
    if baseline.exists():
        return Known(cells=read_run(baseline).cells), "the baseline"
    return Known(cells=()), "what the repros expect, since there is no earlier run"


def write_known(state: Path, known: Known) -> None:
    state.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(state, msgspec.json.encode(known) + b"\n")
