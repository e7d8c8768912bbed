"""`run` and `list`: plan cells, take a shard of them, run them, and record the results."""

from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec.structs import asdict, replace

from crashmatrix.config.keywords import Keywords, flag_of
from crashmatrix.config.package_sets import packages_of_sets
from crashmatrix.config.project import Project
from crashmatrix.config.request import Request, suite_request
from crashmatrix.config.results_folder import RESULTS
from crashmatrix.config.selection import Selection
from crashmatrix.config.suite_commands import is_cpython_checkout
from crashmatrix.config.suites import SuiteRequest, checked_package
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import UsageError
from crashmatrix.model.progress import Progress
from crashmatrix.model.results import CellResult
from crashmatrix.model.shards import Shard
from crashmatrix.model.text import in_prose, listed
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.recording import RunWriter, earlier_runs
from crashmatrix.reports.runs import Answer, Header, Keep, Run, changed_inputs, read_run
from crashmatrix.reports.summary import exit_status
from crashmatrix.runtimes.host import start_supervisors
from crashmatrix.runtimes.local import open_services


class RunRequest(Request, frozen=True, kw_only=True):
    shard: Shard | None = None
    pins: Path | None = None
    name: str | None = None
    resume: bool = False
    # A commit to compare the working tree with.
    against: str | None = None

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
            "against": keywords.text("against"),
        }

    @classmethod
    def _confines(cls, keywords: Keywords) -> bool:
        return keywords.switch("confined")

    @classmethod
    def _with_tests(cls, selection: Selection, keywords: Keywords) -> Selection:
        """Select a project's tests, if the options ask for them.

        Otherwise a folder holds repros.
        """
        suite = suite_request(keywords)
        selection = replace(selection, wheels=_wheel_folder(keywords))
        packages = tuple(dict.fromkeys(map(checked_package, keywords.texts("package"))))
        packages = packages or packages_of_sets(selection, is_test=keywords.switch("tests"))
        if packages and keywords.text("against"):
            raise UsageError(
                "--against compares commits of your own project; it is not for --package"
            )
        if not (keywords.switch("tests") or packages):
            if suite != SuiteRequest():
                raise UsageError(
                    "--command, --group and --extra are for a project's tests; use `test`"
                )
            return selection
        if packages:
            if selection.paths or selection.wheels:
                raise UsageError("name either a project or published packages, and not both")
            return replace(selection, suite=replace(suite, must_build=True, packages=packages))
        if len(selection.paths) > 1:
            raise UsageError("name one project, and put pytest's own arguments after `--`")
        suite = replace(suite, must_build=True)
        paths, entry = selection.paths or (Path(),), selection.entry
        if suite.command and is_cpython_checkout(paths[0]) and not (entry.python or entry.image):
            entry = replace(entry, python=(str(paths[0].absolute()),))
        return replace(selection, paths=paths, entry=entry, suite=suite)

    def recorded(self) -> Self:
        """Return the request with a results folder. A run that has a name is always recorded."""
        return (
            replace(self, results=self.results or RESULTS) if self.name else Request.recorded(self)
        )

    def own_part(self, cells: list[Cell]) -> list[Cell]:
        return self.shard.take(cells) if self.shard else cells


def _wheel_folder(keywords: Keywords) -> Path | None:
    if (text := keywords.text("wheels")) is None:
        return None
    if not (text and keywords.switch("tests")):
        raise UsageError("--wheels is for a project's tests, as in `test --wheels dist`")
    for name in ("against", "build_with", "package"):
        if keywords.texts(name):
            raise UsageError(f"{flag_of(name)} needs a build, and --wheels makes none; drop one")
    return keywords.path("wheels")


class FinishedRun(msgspec.Struct, frozen=True):
    run: Run
    exit_status: int
    # Where it is recorded, if it is.
    file: Path | None


def list_cells(request: RunRequest, progress: Progress, pins_file: Path | None) -> list[Cell]:
    """List the cells that `run_cells` would run, and pin floating versions in `pins_file`."""
    from crashmatrix.engine.pins import pin, write_pins
    from crashmatrix.engine.plan import plan_here

    with open_services(request.settings(), progress) as services:
        if pins_file is None:
            return request.own_part(plan_here(services, request))
        cells, pins = pin(services, request.selection, request.options)
    write_pins(pins_file, pins)
    return request.own_part(cells)


def _whole(cell: CellResult) -> CellResult:
    return cell


def run_cells(request: RunRequest, progress: Progress, keep: Keep = _whole) -> FinishedRun:
    """Run the cells, and return results in the plan's order, each as `keep` has trimmed it."""
    if request.results is None and (request.name or request.resume):
        raise UsageError("--name and --resume are about a recorded run; give --results too")
    pins = None
    if request.pins:
        from crashmatrix.engine.pins import read_pins

        pins = read_pins(request.pins)
    settings = replace(request.settings(), lists_not_before=pins.planned if pins else 0.0)
    with open_services(settings, progress) as services:
        start_supervisors(services, min(request.jobs, 2))
        # Imported while those start on another core.
        from crashmatrix.engine.plan import plan_here
        from crashmatrix.engine.sampler import open_sampler
        from crashmatrix.workflows.run_header import header_of

        if pins and request.pins:
            from crashmatrix.engine.pins import plan_from_pins

            everything = plan_from_pins(services, request, pins, request.pins)
        else:
            everything = plan_here(services, request)
        cells = request.own_part(everything)
        baseline, sampler = None, open_sampler(services, request.jobs)
        if request.against is not None:
            from crashmatrix.workflows.against.baseline import Baseline

            baseline, keep = Baseline(services, everything, request.against), _whole
        # After the baseline, which decides how a sparse checkout is surveyed.
        header = header_of(services, request.shard, everything, cells)
        if request.selection.suite and everything:
            _tell_needs(everything[0], progress)
        if header.published:  # they are compared test by test
            keep = _whole
        writer, results = None, dict[str, CellResult]()
        if request.results:
            writer, kept = _start(request, request.results, header, progress)
            services.on_close(writer.close)
            results = {result.id: keep(result) for result in kept}
        waiting = [cell for cell in cells if cell.id not in results]
        if request.selection.suite:
            from crashmatrix.workflows.earlier_tests.blame import measure_and_blame

            measured = measure_and_blame(services, sampler, waiting)
        else:
            measured = sampler.measure_all(waiting, release=baseline is None)
        for result in measured:
            if writer:
                writer.add(result)
            results[result.id] = keep(result)
        run = Run(**asdict(header), cells=tuple(results[cell.id] for cell in cells))
        status = 0 if everything and not cells else exit_status(run.cells, strict=request.strict)
        if run.published:
            from crashmatrix.reports.breakage import findings
            from crashmatrix.workflows.rechecks import rechecks_of

            rechecks = rechecks_of(run, cells, sampler, progress, request.jobs)
            run = findings.with_breakage(replace(run, rechecks=rechecks))
            if run.breakage:
                status = findings.exit_status_of(run, strict=request.strict)
        answers = []
        try:
            if baseline:
                from crashmatrix.reports.against import comparison_text
                from crashmatrix.workflows.against.workflow import compare, exit_status_of

                pairs = list(zip(cells, run.cells, strict=True))
                found = compare(baseline, sampler, pairs, progress, request.jobs)
                run, status = replace(run, against=found), exit_status_of(found, run.cells, status)
                answers.append(Answer("against", comparison_text(found, run.cells)))
        finally:  # the working tree's cells are complete, even if the comparison is stopped
            if writer:
                writer.finish(*answers, rechecks=run.rechecks)
    if not everything:
        progress.note("nothing ran, since no cell is selected")
    return FinishedRun(run, status, writer.path if writer else None)


def _tell_needs(cell: Cell, progress: Progress) -> None:
    suite = cell.case.suite
    if suite and suite.project and not (suite.groups or suite.extras or suite.published):
        origins = Project(cell.repro.path).needs().origins
        if origins:
            progress.note(f"taking what the tests need from {in_prose(origins)}")


def _start(
    request: RunRequest, folder: Path, header: Header, progress: Progress
) -> tuple[RunWriter, list[CellResult]]:
    """Open the results file. Return its writer, and the results that a resumed run already has."""
    reason = "there is no unfinished run of these cells and files"
    for name, path, earlier in earlier_runs(folder, request.name) if request.resume else ():
        changed = changed_inputs(earlier, header)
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
