import sys
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from crashmatrix.cli import options
from crashmatrix.engine.pins import read_pins
from crashmatrix.engine.plan import plan
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import UsageError
from crashmatrix.model.privacy import shareable_path
from crashmatrix.model.results import CellResult
from crashmatrix.model.shards import Shard
from crashmatrix.model.text import printable_json
from crashmatrix.model.vocabulary import Arch, Outcome
from crashmatrix.reports import runs
from crashmatrix.reports.runs import slim
from crashmatrix.reports.summary import counts_line, exit_status
from crashmatrix.store.entries import digest

# What decides the cells of a run; `list` takes the same.
planning_options = options.combined(
    options.selection_options,
    options.cell_options,
    click.option("--shard", metavar="I/N", help="Only the I-th of N parts, counted from 1."),
    click.option(
        "--for-arch",
        type=options.Word(Arch),
        help="Only this architecture's environments; those that name none count as its own.",
    ),
)


@click.command("run")
@planning_options
@options.jobs_option
@click.option(
    "--pins",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Take floating versions from this file of `list --write-pins`.",
)
@options.strict_option
@options.results_option
@click.option("--name", metavar="NAME", help="Record the run as NAME.jsonl, replacing that file.")
@click.option("--resume", is_flag=True, help="Finish the newest unfinished run of these cells.")
@options.json_option
@options.network_options
def command(**flags: Any) -> int:
    """Run repros across environments.

    A PATH is a script, a repro folder or a folder of repros; by default, repros/.
    """
    shard = Shard.parse(flags["shard"]) if flags["shard"] else None
    selection, cell_options = options.selection_from(flags), options.options_from(flags)
    pins = flags["pins"] and read_pins(flags["pins"])
    with options.services_for(flags | {"planned": pins.planned if pins else 0.0}) as services:
        from crashmatrix.engine.execute.parallel import run_cells
        from crashmatrix.engine.execute.runner import Runner
        from crashmatrix.reports.terminal import print_run

        if pins:
            from crashmatrix.engine.pins import plan_from_pins

            everything = plan_from_pins(services, selection, cell_options, pins, flags["pins"])
        else:
            everything = plan(services, selection, cell_options)
        cells = shard.take(everything) if shard else everything
        header = runs.new_header(
            shard=str(shard) if shard else None,
            plan=_fingerprint(cells),
            whole=digest(sorted(cell.id for cell in everything)) if shard else None,
        )
        writer, kept = _start(flags["results"], header, flags["name"], resume=flags["resume"])
        results = {result.id: slim(result) for result in kept}
        if kept:
            services.progress.note(f"resuming {writer.path.name} after {len(kept)} cells")
        waiting = [cell for cell in cells if cell.id not in results]
        for result in run_cells(Runner(services), waiting, flags["jobs"]):
            writer.add(result)
            results[result.id] = slim(result)
        writer.finish()

    ordered = [results[cell.id] for cell in cells]
    if not everything:
        click.echo("crashmatrix: nothing ran, since no cell is selected", err=True)
    if flags["as_json"]:
        sys.stdout.buffer.writelines(map(printable_json, runs.document_chunks(writer.path)))
        click.echo(counts_line(ordered), err=True)
    else:
        print_run(sys.stdout, ordered)
    sys.stdout.flush()
    click.echo(f"results: {shareable_path(writer.path)}", err=True)
    if everything and not cells:
        return 0
    return exit_status(ordered, strict=flags["strict"])


def _fingerprint(cells: list[Cell]) -> str:
    """Equal for runs whose cells may be mixed: the same cells, options and files."""
    repros = dict.fromkeys(cell.repro for cell in cells)
    files = {id(repro.files): repro.files for repro in repros}
    chosen = [(cell.id, cell.options) for cell in cells]
    return digest(chosen, list(files.values()), [repro.cases for repro in repros])


def _start(
    folder: Path, header: runs.Header, name: str | None, *, resume: bool
) -> tuple[runs.RunWriter, tuple[CellResult, ...]]:
    if name is not None and ("/" in name or not name.strip(".")):
        raise UsageError(f"--name: {name!r} is not a file name; --results chooses the folder")
    name = name and name.removesuffix(".jsonl")
    if not resume:
        return runs.RunWriter.create(folder, header, name), ()
    candidates = [folder / f"{name}.jsonl"] if name else folder.glob("[!.]*.jsonl")
    for path in sorted(filter(Path.exists, candidates), key=lambda p: -p.stat().st_mtime_ns):
        with path.open("rb") as file:
            if str(header.plan).encode() not in file.readline(4096):
                continue
        run = runs.read_run(path)
        if run.complete and all(each.outcome is not Outcome.ERROR for each in run.cells):
            break
        # Whatever ended the run may have caused these.
        retried = (Outcome.ERROR, Outcome.UNAVAILABLE)
        run = replace(run, cells=tuple(each for each in run.cells if each.outcome not in retried))
        return runs.RunWriter.reopen(path, run), run.cells
    click.echo("note: there is no unfinished run of these cells and files; starting anew", err=True)
    return runs.RunWriter.create(folder, header, name), ()
