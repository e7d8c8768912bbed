"""Several runs or shards as one run that knows what it lacks."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from crashmatrix.model.errors import UsageError
from crashmatrix.model.shards import Shard
from crashmatrix.model.text import counted, listed, printable_json
from crashmatrix.reports.order import cell_order
from crashmatrix.reports.runs import SCHEMA, End, Header, Run, read_run

_SUFFIXES = (".jsonl", ".json")


def files_in(paths: Sequence[Path], *, output: Path | None = None) -> list[Path]:
    """The runs that `paths` name. A folder is searched at every depth, but not for `output`."""
    files: list[Path] = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
            continue
        found = [
            each
            for each in sorted(path.rglob("*.json*"))
            if each.suffix in _SUFFIXES
            and not each.is_dir()
            and not any(part.startswith(".") for part in each.relative_to(path).parts)
            and not (output and each.resolve() == output.resolve())
        ]
        if not found:
            raise UsageError(f"{path} holds no results files (*.jsonl or *.json)")
        files += found
    return files


def newest_in(folder: Path) -> Path:
    runs = sorted(folder.glob("[!.]*.jsonl"), key=lambda path: (path.stat().st_mtime_ns, path))
    if not runs:
        raise UsageError(f"there is no run in {folder}/; name one, or start with `crashmatrix run`")
    return runs[-1]


def read_merged(files: Sequence[Path]) -> Run:
    return merged([(path.name, read_run(path)) for path in files])


def merged(named_runs: Sequence[tuple[str, Run]]) -> Run:
    """For one id, the run that started later wins; in a tie, the one named later."""
    named_runs = sorted(named_runs, key=lambda each: each[1].header.started)
    runs = [run for _, run in named_runs]
    cells = {cell.id: cell for run in runs for cell in run.cells}
    reasons = tuple(dict.fromkeys([*_cut_short(named_runs), *_missing_shards(named_runs)]))
    header = Header(
        schema=SCHEMA,
        started=runs[-1].header.started,
        tool_version=runs[-1].header.tool_version,
        incomplete=reasons,
    )
    ordered = tuple(sorted(cells.values(), key=cell_order))
    return Run(header=header, cells=ordered, complete=not reasons)


def results_file(run: Run) -> bytes:
    """An incomplete run gets no end line, so that no reader takes it for a whole one."""
    end = [End(end=run.header.started, cells=len(run.cells))] if run.complete else []
    return printable_json(msgspec.json.Encoder().encode_lines([run.header, *run.cells, *end]))


def _cut_short(named_runs: Sequence[tuple[str, Run]]) -> Iterator[str]:
    """A run that stopped early is made good by a later, whole run of the same cells."""
    last_finished = {
        run.header.plan: position
        for position, (_, run) in enumerate(named_runs)
        if run.complete and run.header.plan
    }
    for position, (name, run) in enumerate(named_runs):
        if run.header.incomplete:
            yield from run.header.incomplete
        elif not run.complete and last_finished.get(run.header.plan or "", -1) < position:
            shard = f" (shard {run.header.shard})" if run.header.shard else ""
            yield f"{name}{shard} stops after {counted(len(run.cells), 'cell')}, before its end"


def _missing_shards(named_runs: Sequence[tuple[str, Run]]) -> Iterator[str]:
    present: dict[tuple[str | None, int], set[int]] = {}
    for name, run in named_runs:
        if run.header.shard:
            try:
                shard = Shard.parse(run.header.shard)
            except UsageError:
                raise UsageError(f"{name} names the shard {run.header.shard!r}, not I/N") from None
            present.setdefault((run.header.whole, shard.count), set()).add(shard.index)
    for (_, count), indexes in present.items():
        missing = [f"{index}/{count}" for index in range(1, count + 1) if index not in indexes]
        if missing:
            subject = "shard {} is" if len(missing) == 1 else "shards {} are"
            yield f"{subject.format(listed(missing))} missing" + _mixed(present, count)


def _mixed(present: Mapping[tuple[str | None, int], object], count: int) -> str:
    splits = sum(other == count for _, other in present)
    return f" from one of {splits} runs that selected different cells" if splits > 1 else ""
