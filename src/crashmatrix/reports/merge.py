"""Merging several runs or shards into one run, which records why it is incomplete, if it is."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

import msgspec
from msgspec.structs import replace

from crashmatrix.model.breakage import Recheck
from crashmatrix.model.errors import UsageError
from crashmatrix.model.results import CellResult, LaterAttempt
from crashmatrix.model.shards import Shard
from crashmatrix.model.text import counted, listed, printable_json
from crashmatrix.reports.order import cell_order
from crashmatrix.reports.runs import Keep, Run, RunEnd, changed_inputs, read_run

SUFFIXES = (".jsonl", ".json")


def files_in(paths: Sequence[Path], *, other_than: Sequence[Path] = ()) -> list[Path]:
    """Return the results files at or below `paths`. Folder searches skip `other_than`."""
    files: list[Path] = []
    left_out = {path.resolve() for path in other_than}
    for path in paths:
        if not path.is_dir():
            files.append(path)
            continue
        found = []
        for file in sorted(path.rglob("*.json*")):
            if file.suffix not in SUFFIXES or file.is_dir():
                continue
            is_hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
            if not is_hidden and file.resolve() not in left_out:
                found.append(file)
        if not found:
            raise UsageError(f"{path} holds no results files (*.jsonl or *.json)")
        files += found
    return files


def newest_in(folder: Path, *others: Path) -> Path:
    """Return the most recently written results file in any of the folders."""
    found: list[Path] = []
    for searched in (folder, *others):
        found += searched.glob("[!.]*.jsonl")
    runs = sorted(found, key=lambda path: (path.stat().st_mtime_ns, path))
    if not runs:
        raise UsageError(f"there is no run in {folder}/; name one, or start with `crashmatrix run`")
    return runs[-1]


def read_merged(files: Sequence[Path], keep: Keep = lambda cell: cell) -> Run:
    return merged([(path.name, read_run(path, keep)) for path in files])


def merged(named_runs: Sequence[tuple[str, Run]]) -> Run:
    """Merge runs. For each cell the run that started last wins, or in a tie the last named.

    A later run that could not run a cell only marks the earlier result as older.
    """
    named_runs = sorted(named_runs, key=lambda named_run: named_run[1].started)
    runs = [run for _, run in named_runs]
    cells: dict[str, CellResult] = {}
    for cell in chain.from_iterable(run.cells for run in runs):
        known = cells.get(cell.id)
        if known and cell.outcome.unanswered and not known.outcome.unanswered:
            older = replace(known, older_than=LaterAttempt(cell.outcome, cell.message))
            caveat = f"this result is from an older run; a later one had {cell.outcome}"
            cell = older.with_caveats(f"{caveat}: {cell.message}")
        cells[cell.id] = cell
    reasons = tuple(dict.fromkeys([*_cut_short(named_runs), *_missing_shards(named_runs)]))
    # An answer is of its own cells alone, and their order may be that of commits.
    answers = runs[0].answers if len(runs) == 1 else ()
    return Run(
        started=runs[-1].started,
        tool_version=runs[-1].tool_version,
        notes=tuple(dict.fromkeys(note for run in runs for note in run.notes)),
        wheels=tuple(dict.fromkeys(name for run in runs for name in run.wheels)),
        published=tuple(dict.fromkeys(name for run in runs for name in run.published)),
        rechecks=tuple(_rechecks_that_hold(runs, cells)),
        incomplete=reasons,
        cells=tuple(cells.values() if answers else sorted(cells.values(), key=cell_order)),
        answers=answers,
        complete=not reasons,
    )


def _rechecks_that_hold(runs: Sequence[Run], cells: Mapping[str, CellResult]) -> Iterator[Recheck]:
    """Leave out the further runs of any cell that a later run has replaced."""
    for run in runs:
        kept = {cell.id for cell in run.cells if cells[cell.id] is cell}
        yield from (recheck for recheck in run.rechecks if {recheck.id, recheck.baseline} <= kept)


def results_file(run: Run) -> bytes:
    return result_lines([run.header, *run.cells, *ending_of(run)])


def result_lines(records: Sequence[msgspec.Struct]) -> bytes:
    return printable_json(msgspec.json.Encoder().encode_lines(records))


def ending_of(run: Run) -> list[RunEnd]:
    """Return a run's end record, or none if the run is incomplete."""
    end = RunEnd(end=run.started, cells=len(run.cells), answers=run.answers, rechecks=run.rechecks)
    return [end] if run.complete else []


def _cut_short(named_runs: Sequence[tuple[str, Run]]) -> Iterator[str]:
    """Yield why runs are incomplete. A later, complete run of the same cells makes up for one."""
    last_finished = {
        run.plan: position
        for position, (_, run) in enumerate(named_runs)
        if run.complete and run.plan
    }
    for position, (name, run) in enumerate(named_runs):
        if run.incomplete:
            yield from run.incomplete
        elif not run.complete and last_finished.get(run.plan or "", -1) < position:
            shard = f" (shard {run.shard})" if run.shard else ""
            yield f"{name}{shard} stops after {counted(len(run.cells), 'cell')}, before its end"


def _missing_shards(named_runs: Sequence[tuple[str, Run]]) -> Iterator[str]:
    splits: dict[tuple[str | None, int], dict[int, Run]] = {}
    newest: dict[tuple[str | None, int], Run] = {}
    for name, run in named_runs:
        if run.shard:
            try:
                shard = Shard.parse(run.shard)
            except UsageError:
                raise UsageError(f"{name} names the shard {run.shard!r}, not I/N") from None
            splits.setdefault((run.whole, shard.count), {})[shard.index] = run
            newest[run.whole, shard.count] = run
    for (whole, count), shards in splits.items():
        if missing := [f"{index}/{count}" for index in range(1, count + 1) if index not in shards]:
            subject = "shard {} is" if len(missing) == 1 else "shards {} are"
            yield f"{subject.format(listed(missing))} missing" + _mixed(splits, count)
        for index, run in sorted(shards.items()):
            if changed := changed_inputs(run, newest[whole, count]):
                yield f"shard {index}/{count} predates a change to {listed(changed)}; run it again"


def _mixed(present: Mapping[tuple[str | None, int], object], count: int) -> str:
    """Return a remark if the shards come from runs that selected different cells."""
    splits = sum(other == count for _, other in present)
    return f" from one of {splits} runs that selected different cells" if splits > 1 else ""


def refuse_overwriting(output: Path | None, runs: Sequence[Path], option: str = "--output") -> None:
    if output and output.exists() and any(run.exists() and run.samefile(output) for run in runs):
        raise UsageError(f"{option} would overwrite the run {output}; choose another file")
