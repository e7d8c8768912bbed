"""From a request to a reduced repro on disk."""

import time
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from crashmatrix.config.keywords import Keywords
from crashmatrix.config.repros import load_repro
from crashmatrix.config.request import Request
from crashmatrix.engine.lab import open_lab
from crashmatrix.engine.plan import plan_here
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import HarnessError, Stopped, UsageError
from crashmatrix.model.progress import Progress
from crashmatrix.runtimes.confinement import MAY_CRASH_OF_A_REFUSAL
from crashmatrix.runtimes.host import why_unconfinable
from crashmatrix.runtimes.local import open_services
from crashmatrix.runtimes.selection import needs_container
from crashmatrix.store.services import Services
from crashmatrix.workflows.isolation import Isolation, first_available
from crashmatrix.workflows.reduce import one_test
from crashmatrix.workflows.reduce.fewest_tests import fewest_tests
from crashmatrix.workflows.reduce.reduction import Reduced, Reduction
from crashmatrix.workflows.reduce.same_failure import first_failing
from crashmatrix.workflows.reduce.saving import output_for
from crashmatrix.workflows.reduce.script import script_of

DEFAULT_BUDGET = 600
_ENDINGS = {
    "budget": "the time budget ran out; reduce the result to go on",
    "interrupted": "interrupted; reduce the result to go on",
}


class ReduceRequest(Request, frozen=True, kw_only=True):
    output: Path | None = None
    file: str | None = None
    test: str | None = None
    budget: float = DEFAULT_BUDGET
    thorough: bool = False
    unconfined: bool = False

    @classmethod
    def _own(cls, keywords: Keywords) -> dict[str, Any]:
        return {
            "output": keywords.path("output"),
            "file": keywords.text("file"),
            "test": keywords.text("test"),
            "budget": keywords.number("budget", 1e-9, 1e7) or DEFAULT_BUDGET,
            "thorough": keywords.switch("thorough"),
            "unconfined": keywords.switch("unconfined"),
        }


def reduce(request: ReduceRequest, progress: Progress) -> tuple[Reduced, int]:
    """Reduce a repro. Return the best result, however the search ended, and the exit status."""
    if not request.options.backtrace:
        raise UsageError("--no-backtrace: reduce needs backtraces to tell one crash from another")
    path, is_suite = request.one_path(), request.selection.suite is not None
    if request.test and not is_suite:
        raise UsageError("--test is for a project's tests; name the project's folder")
    output = None if is_suite else output_for(load_repro(path), request.output)
    with open_services(replace(request.settings(), jobs=1), progress) as services:
        lab, cells = open_lab(services), _isolated_cells(services, request)
        wanted = [cell for cell in cells if request.selection.cases or not cell.case.control]
        cell, original = first_failing(lab, wanted)
        progress.note(f"using {cell.id}, the first cell that fails: {original.signature}")
        file, seconds, tests = request.file, request.budget, None
        status, notes = 0, list[str]()
        if output is None:
            if request.output:  # before the search, so that its work is not lost
                output_for(cell.repro, request.output)
            started = time.monotonic()
            tests = fewest_tests(services, lab.sampler, cell, original, request.test, seconds)
            seconds -= time.monotonic() - started
            notes += tests.notes
            original = tests.original
            cell, file = one_test.with_its_file(tests.cell, file or tests.file)
            output = output_for(cell.repro, request.output or one_test.beside(cell, file))
        script = script_of(cell, file, original.test)
        reduction = Reduction(services, lab.sampler, cell, original, script)
        if original.outcome.crashed and not original.frames:
            notes.append(
                f"there are no native frames, so another {original.outcome} may pass for it"
            )
        is_in_doubt = not original.outcome.crashed or MAY_CRASH_OF_A_REFUSAL in original.caveats
        if cell.options.confined and is_in_doubt:
            notes.append(
                "it ran confined; if `crashmatrix run` shows another failure, give --unconfined"
            )
        try:
            finished = reduction.search(seconds, thorough=request.thorough)
            ended = "finished" if finished else "budget"
        except Stopped as stop:
            ended, status = "interrupted", 128 + stop.number
        except HarnessError as error:
            ended, status = "error", 3
            notes.append(f"it stopped early: {error}")
        if ended in _ENDINGS:
            notes.append(_ENDINGS[ended])
        reduced = reduction.finish(output, ended, notes)
    if tests:
        reduced = replace(
            reduced, test=tests.test, needed_tests=tests.needed, tests_rerun=tests.rerun
        )
    return reduced, status or (0 if reduced.verified else 3)


def _isolated_cells(services: Services, request: ReduceRequest) -> list[Cell]:
    """Plan the cells so that a mutilated script cannot touch the user's files."""
    cells = plan_here(services, request)
    if request.unconfined or all(needs_container(cell.choice.request) for cell in cells):
        return cells
    match first_available(services, Isolation.CONFINED, Isolation.CONTAINER):
        case Isolation.CONFINED:
            return [
                cell.with_options(confined=not needs_container(cell.choice.request))
                for cell in cells
            ]
        case Isolation.CONTAINER:
            services.progress.note(
                "this kernel cannot confine the script, so it runs in containers"
            )
            entry = replace(request.selection.entry, container=True)
            selection = replace(request.selection, entry=entry)
            return plan_here(services, replace(request, selection=selection))
        case Isolation.NONE:
            raise UsageError(
                "mutilated copies of the script would run with your rights, since no container "
                f"engine answers and nothing can confine them: {why_unconfinable(services)}. "
                "If the script writes and deletes nothing, give --unconfined"
            )
