"""From a request to a reduced repro on disk."""

from pathlib import Path
from typing import Any

from crashmatrix.config.keywords import Keywords
from crashmatrix.config.repros import load_repro
from crashmatrix.config.request import Request
from crashmatrix.engine.lab import open_lab
from crashmatrix.engine.plan import plan_here
from crashmatrix.model.errors import HarnessError, Stopped, UsageError
from crashmatrix.model.progress import Progress
from crashmatrix.runtimes.local import open_services
from crashmatrix.runtimes.selection import needs_container
from crashmatrix.workflows.reduce import one_test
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
    budget: float = DEFAULT_BUDGET
    thorough: bool = False

    @classmethod
    def _own(cls, keywords: Keywords) -> dict[str, Any]:
        return {
            "output": keywords.path("output"),
            "file": keywords.text("file"),
            "budget": keywords.number("budget", 1e-9, 1e7) or DEFAULT_BUDGET,
            "thorough": keywords.switch("thorough"),
        }


def reduce(request: ReduceRequest, progress: Progress) -> tuple[Reduced, int]:
    """The best that was found, however the search ended, and the exit status."""
    if not request.options.backtrace:
        raise UsageError("--no-backtrace: reduce needs backtraces to tell one crash from another")
    path, is_suite = request.one_path(), request.selection.suite is not None
    output = None if is_suite else output_for(load_repro(path), request.output)
    with open_services(request.settings(), progress) as services:
        lab, cells = open_lab(services), plan_here(services, request)
        wanted = [cell for cell in cells if request.selection.cases or not cell.case.control]
        cell, original = first_failing(lab, wanted)
        file = request.file
        if output is None:
            cell, file = one_test.with_its_file(cell, original, file)
            output = output_for(cell.repro, request.output or one_test.beside(cell, file))
        script = script_of(cell, file, original.test)
        progress.note(f"using {cell.id}, the first cell that fails: {original.signature}")
        if not needs_container(cell.choice.request):
            progress.note(
                "mutilated copies of the script will run on this machine; --container confines them"
            )
        reduction = Reduction(services, lab.sampler, cell, original, script)
        status, notes = 0, []
        if original.outcome.crashed and not original.frames:
            notes.append(
                f"there are no native frames, so another {original.outcome} may pass for it"
            )
        try:
            finished = reduction.search(request.budget, thorough=request.thorough)
            ended = "finished" if finished else "budget"
        except Stopped as stop:
            ended, status = "interrupted", 128 + stop.number
        except HarnessError as error:
            ended, status = "error", 3
            notes.append(f"it stopped early: {error}")
        notes += filter(None, [_ENDINGS.get(ended)])
        reduced = reduction.finish(output, ended, notes)
    return reduced, status or (0 if reduced.verified else 3)
