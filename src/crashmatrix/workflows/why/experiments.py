"""The further runs of `why`, in order. They are confined, so that side effects happen once."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from crashmatrix.engine.chance import Rate
from crashmatrix.engine.evidence import ANY_CRASH, Evidence, Sought
from crashmatrix.engine.lab import Lab
from crashmatrix.engine.sampler import Sample, until
from crashmatrix.investigate.command.cells import cell_of, log_of
from crashmatrix.investigate.command.findings import Explanation, Limitation, Standalone
from crashmatrix.investigate.command.needs import NeedsSearch
from crashmatrix.investigate.command.places import own_frame
from crashmatrix.investigate.command.proofs import Trials
from crashmatrix.investigate.command.standalone import StandaloneSearch
from crashmatrix.model.cells import Cell, CellOptions
from crashmatrix.model.errors import UsageError
from crashmatrix.model.jobs import Process
from crashmatrix.model.results import CellResult
from crashmatrix.model.user_environment import PrivateEnvironment
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.store.threads import in_background
from crashmatrix.workflows.why.request import WhyRequest

# The unchanged command is run until it has crashed so often, or has had so many runs.
_CRASHES, _RUNS = 2, 12
_SHORTEST_TIMEOUT, _TIMEOUT_FACTOR = 10.0, 4
# Without --save, cutting the code down gets these seconds, and so many runs' time.
_REDUCING_SECONDS, _REDUCING_RUNS = 15, 5


def budget_for(request: WhyRequest, run: CellResult) -> float:
    return request.budget or min(3600, 300 + 40 * run.seconds)


def command_cell(
    request: WhyRequest, process: Process, run: CellResult, library_folders: tuple[str, ...]
) -> Cell:
    """Return the cell that runs the user's Python process again."""
    timeout = request.timeout or max(_SHORTEST_TIMEOUT, _TIMEOUT_FACTOR * run.seconds)
    options = CellOptions(timeout=round(timeout, 1), confined=not request.unconfined)
    cell = cell_of(process, options, library_folders)
    # Without its crash, a server or a long job goes on, and that is no hang.
    return replace(cell, case=replace(cell.case, endless=run.outcome.crashed))


def repeat_until_it_crashes(lab: Lab, cell: Cell, runs: int, deadline: float | None) -> Sample:
    sought = Sought(symptoms=(ANY_CRASH,))
    with lab.progress.activity(f"running it up to {runs} more times"):
        lab.sampler.extend([(cell, until(runs))], sought, deadline)
    return lab.sampler.sample(cell, sought)


def experiments(
    lab: Lab,
    request: WhyRequest,
    explanation: Explanation,
    cell: Cell,
    environment: PrivateEnvironment,
    deadline: float,
) -> Iterator[Explanation]:
    """Yield the explanation each time that it has grown."""
    with lab.progress.activity("running it again"):
        original, sample = _repeated(lab, cell, explanation.result, request.repeat, deadline)
    bugs = sample.standing.count(Evidence.BUG)
    rate = Rate(bugs, sum(sample.tally.counts.values()) - bugs)
    yield (explanation := replace(explanation, rate=rate))
    if original is None:
        other = sample.result if sample.was_tried else None
        limitation = Limitation.NOT_REPEATED if other else Limitation.OUT_OF_TIME
        yield replace(explanation, other_ending=other).limited_by(limitation)
        return
    if not original.hook_log:
        yield (explanation := explanation.limited_by(Limitation.NO_HOOK))

    line = own_frame(original.python_stack, str(cell.repro.path), environment)
    trials = Trials(
        sampler=lab.sampler,
        original=original,
        rate=rate + Rate(failures=1),
        line=line or next(iter(original.python_stack), None),
        deadline=deadline,
    )
    needs = NeedsSearch(trials, cell, environment)
    with lab.progress.activity("leaving out tests, imports and variables"):
        smallest = needs.narrow()
    cut_down: Callable[[], Standalone | None]
    cut_down = partial(_standalone, request, trials, smallest, environment)
    if explanation.is_confined:
        cut_down = in_background(cut_down)
    with lab.progress.activity("proving what the crash needs"):
        for search in needs.prove():
            yield (explanation := replace(explanation, searches=(*explanation.searches, search)))
    with lab.progress.activity("cutting the code down"):
        standalone = cut_down()
    explanation = replace(explanation, standalone=standalone)
    if time.monotonic() >= deadline:
        yield explanation.limited_by(Limitation.OUT_OF_TIME)
    else:
        yield explanation if standalone else explanation.limited_by(Limitation.NO_STANDALONE)


def _standalone(
    request: WhyRequest, trials: Trials, smallest: Cell, environment: PrivateEnvironment
) -> Standalone | None:
    seconds = trials.original.seconds
    end = trials.deadline - 3 * seconds - 1  # the result is run once more
    if not request.save:
        end = min(end, time.monotonic() + _REDUCING_SECONDS + _REDUCING_RUNS * seconds)
    with suppress(UsageError):  # its files pass the limits of a repro
        if trials.original.hook_log:
            return StandaloneSearch(trials, smallest, environment).find(end)
    return None


def _repeated(
    lab: Lab, cell: Cell, first: CellResult, repeat: int, deadline: float
) -> tuple[CellResult | None, Sample]:
    """Return a further run that has the first run's crash, if one comes, and all those runs."""
    any_crash = Sought(symptoms=(ANY_CRASH,))
    runs = max(_RUNS, repeat) if first.outcome is not Outcome.TIMEOUT else _CRASHES
    half = (time.monotonic() + deadline) / 2
    lab.sampler.extend([(cell, until(runs, bugs=_CRASHES))], any_crash, half)
    runs_seen = [group.first for group in lab.sampler.sample(cell, any_crash).tally.groups]
    alike = [run for run in runs_seen if run.signature == first.signature]
    for run in runs_seen:
        # Damaged memory may show in another native function each time.
        is_at_the_line = first.python_stack and run.python_stack[:1] == first.python_stack[:1]
        if run.outcome is first.outcome and run.outcome.crashed and is_at_the_line:
            alike.append(run)
    original = next((run for run in alike if log_of(run).modules), next(iter(alike), None))
    return original, lab.sampler.sample(cell, Sought(original=original or first))
