"""`run` and `list`: plan cells, take a shard of them, run them, and record the results."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from crashmatrix.config.keywords import Keywords
from crashmatrix.config.request import Request
from crashmatrix.engine.pins import pin, plan_from_pins, read_pins, write_pins
from crashmatrix.engine.plan import notes_of, plan_here
from crashmatrix.engine.sampler import open_sampler
from crashmatrix.interpreters.projects.sources import survey
from crashmatrix.interpreters.providers.source import checkouts
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import Error, UsageError
from crashmatrix.model.privacy import shareable_requirement
from crashmatrix.model.progress import Progress
from crashmatrix.model.requirements import is_local
from crashmatrix.model.results import CellResult
from crashmatrix.model.shards import Shard
from crashmatrix.model.text import listed
from crashmatrix.model.versions import is_path, split_revision
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.recording import RunWriter, earlier_runs
from crashmatrix.reports.runs import Header, Keep, Run, changed_inputs, new_header, read_run
from crashmatrix.reports.summary import exit_status
from crashmatrix.runtimes.local import open_services
from crashmatrix.store.entries import digest
from crashmatrix.store.services import Services


class RunRequest(Request, frozen=True, kw_only=True):
    shard: Shard | None = None
    pins: Path | None = None
    name: str | None = None
    resume: bool = False

    @classmethod
    def _own(cls, keywords: Keywords) -> dict[str, Any]:
        shard, name = keywords.text("shard"), keywords.text("name")
        if name is not None and ("/" in name or not name.strip(".")):
            raise UsageError(f"--name: {name!r} is not a file name; --results chooses the folder")
        return {
            "shard": Shard.parse(shard) if shard else None,
            "pins": keywords.path("pins"),
            "name": name and name.removesuffix(".jsonl"),
            "resume": keywords.switch("resume"),
        }

    def own_part(self, cells: list[Cell]) -> list[Cell]:
        return self.shard.take(cells) if self.shard else cells


class Finished(msgspec.Struct, frozen=True):
    run: Run
    exit_status: int
    # Where it is recorded, if it is.
    file: Path | None


def list_cells(request: RunRequest, progress: Progress, pins_file: Path | None) -> list[Cell]:
    """The cells that `run_cells` would run. What floating versions mean now goes to `pins_file`."""
    with open_services(request.settings(), progress) as services:
        if pins_file is None:
            return request.own_part(plan_here(services, request))
        cells, pins = pin(services, request.selection, request.options)
    write_pins(pins_file, pins)
    return request.own_part(cells)


def run_cells(request: RunRequest, progress: Progress, keep: Keep = lambda cell: cell) -> Finished:
    """The cells come in the plan's order. Of each, only what `keep` returns is held in memory."""
    if request.results is None and (request.name or request.resume):
        raise UsageError("--name and --resume are about a recorded run; give --results too")
    pins = read_pins(request.pins) if request.pins else None
    settings = replace(request.settings(), lists_not_before=pins.planned if pins else 0.0)
    with open_services(settings, progress) as services:
        if pins and request.pins:
            everything = plan_from_pins(request.selection, request.options, pins, request.pins)
        else:
            everything = plan_here(services, request)
        cells = request.own_part(everything)
        header = _header(services, request, everything, cells)
        writer, results = None, dict[str, CellResult]()
        if request.results:
            writer, kept = _start(request, request.results, header, progress)
            services.on_close(writer.close)
            results = {result.id: keep(result) for result in kept}
        waiting = [cell for cell in cells if cell.id not in results]
        for result in open_sampler(services, request.jobs).measure_all(waiting):
            if writer:
                writer.add(result)
            results[result.id] = keep(result)
        if writer:
            writer.finish()
    run = Run(**asdict(header), cells=tuple(results[cell.id] for cell in cells))
    if not everything:
        progress.note("nothing ran, since no cell is selected")
    status = 0 if everything and not cells else exit_status(run.cells, strict=request.strict)
    return Finished(run, status, writer.path if writer else None)


def _header(
    services: Services, request: RunRequest, everything: list[Cell], cells: list[Cell]
) -> Header:
    return replace(
        new_header(),
        shard=str(request.shard) if request.shard else None,
        plan=digest([(cell.id, cell.options) for cell in cells], *_contents(cells)),
        whole=digest(sorted(cell.id for cell in everything)),
        inputs={"the repros": digest(_contents(everything))} | _sources(services, everything),
        notes=notes_of(cell.choice for cell in everything),
    )


def _contents(cells: list[Cell]) -> tuple[object, object]:
    repros = dict.fromkeys(cell.repro for cell in cells)
    return [repro.files for repro in repros], [repro.cases for repro in repros]


def _sources(services: Services, cells: list[Cell]) -> dict[str, str]:
    """A digest of each project and interpreter of the user's, which an id names only by path."""
    projects = {each for cell in cells for each in cell.packages()[0] if is_local(each)}
    choices = {cell.choice for cell in cells if not cell.choice.request.image}
    pythons = {choice.release for choice in choices if is_path(choice.release)}
    found = {}
    for named in sorted(projects | pythons):
        path, revision = split_revision(named)
        # Whatever is wrong with it, its cells will say.
        with suppress(Error, OSError):
            state: object
            if revision is not None:
                state = checkouts.commit_of(services, path, revision)
            elif named in projects:
                state = survey(services, path).digests
            elif path.is_dir():
                state = checkouts.working_tree(services, path.resolve())
            else:
                state = checkouts.file_digest(path)
            found[shareable_requirement(named)] = digest(state)
    return found


def _start(
    request: RunRequest, folder: Path, header: Header, progress: Progress
) -> tuple[RunWriter, list[CellResult]]:
    """The file to write, and the cells that it has already."""
    reason = "there is no unfinished run of these cells and files"
    for name, path, earlier in earlier_runs(folder, request.name) if request.resume else ():
        # A run from before `inputs` vouches only for its repros.
        changed = [
            each
            for each in changed_inputs(earlier, header)
            if earlier.inputs or each != "the repros"
        ]
        if changed and (earlier.plan == header.plan or earlier.whole == header.whole):
            reason = f"there was a change to {listed(changed)} since {path.name} began"
            break
        if earlier.plan != header.plan:
            continue
        run = read_run(path)
        if run.complete and all(cell.outcome is not Outcome.ERROR for cell in run.cells):
            break
        # Whatever ended the run may have caused the others.
        kept = [cell for cell in run.cells if not cell.outcome.unanswered]
        writer = RunWriter(folder, replace(header, started=run.started), name)
        for cell in kept:
            writer.add(cell)
        if path == writer.path and not run.complete:
            writer.take_over()
        progress.note(f"resuming {writer.path.name} after {len(kept)} cells")
        return writer, kept
    if request.resume:
        progress.note(f"{reason}; starting anew")
    return RunWriter(folder, header, request.name), []
