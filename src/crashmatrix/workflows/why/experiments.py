"""The further runs of `why`, in order. They are confined, so that side effects happen once."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from crashmatrix.engine.chance import Rate
from crashmatrix.engine.evidence import ANY_CRASH, Evidence, Sought, has_new_complaint
from crashmatrix.engine.lab import Lab
from crashmatrix.engine.sampler import Sample, until
from crashmatrix.investigate.command.cells import cell_of, has_windows, log_of
from crashmatrix.investigate.command.findings import Explanation, Limitation
from crashmatrix.investigate.command.needs import NeedsSearch
from crashmatrix.investigate.command.places import own_frame
from crashmatrix.investigate.command.proofs import Trials
from crashmatrix.investigate.command.standalone import StandaloneSearch
from crashmatrix.model.cells import Cell, CellOptions
from crashmatrix.model.errors import UsageError
from crashmatrix.model.jobs import Process
from crashmatrix.model.results import CellResult, Frame
from crashmatrix.model.user_environment import PrivateEnvironment
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.store.threads import in_background
from crashmatrix.workflows.why.request import WhyRequest

# The unchanged command is run until it has crashed so often, or has had so many runs.
_CRASHES, _RUNS = 2, 12
_WANDERING_RUNS = 4
_SHORTEST_TIMEOUT, _TIMEOUT_FACTOR = 10.0, 4
# Without --save, cutting the code down gets these seconds, and so many runs' time.
_REDUCING_SECONDS, _REDUCING_RUNS = 15, 5


def budget_for(request: WhyRequest, run: CellResult) -> float:
    return request.budget or min(3600, 300 + 40 * run.seconds)


def command_cell(
    request: WhyRequest, process: Process, run: CellResult, environment: PrivateEnvironment | None
) -> Cell:
    """Return the cell that runs the user's Python process again."""
    timeout = request.timeout or max(_SHORTEST_TIMEOUT, _TIMEOUT_FACTOR * run.seconds)
    options = CellOptions(timeout=round(timeout, 1), confined=not request.unconfined)
    cell = cell_of(process, options, environment.library_folders if environment else ())
    # Confined, it cannot reach the user's display, so it gets one of its own.
    needs_display = options.confined and environment is not None and has_windows(cell, environment)
    # Without its crash, a server or a long job goes on, and that is no hang.
    return replace(
        cell, case=replace(cell.case, endless=run.outcome.crashed, display=needs_display)
    )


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
        line = original and own_frame(original.python_stack, str(cell.repro.path), environment)
        is_elsewhere = (
            bool(line and explanation.result.python_stack) and line != explanation.own_frame
        )
        wanders = bool(line and is_elsewhere and _wanders(lab, sample, line, deadline))
    if original is None or (is_elsewhere and not wanders):
        other = original or (sample.result if sample.was_tried else None)
        limitation = Limitation.NOT_REPEATED if other else Limitation.OUT_OF_TIME
        yield replace(explanation, other_ending=other).limited_by(limitation)
        return
    bugs = sample.standing.count(Evidence.BUG)
    rate = Rate(bugs, sum(sample.tally.counts.values()) - bugs)
    yield (explanation := replace(explanation, rate=rate))
    if explanation.is_confined and log_of(original).tried_to_connect:
        yield (explanation := explanation.limited_by(Limitation.NO_NETWORK))
    if not original.hook_log:
        yield (explanation := explanation.limited_by(Limitation.NO_HOOK))

    trials = Trials(
        sampler=lab.sampler,
        original=original,
        rate=rate + Rate(failures=1),
        line=line or next(iter(original.python_stack), None),
        is_tied_to_the_line=bool(line) and not wanders and not rate.passes,
        deadline=deadline,
    )
    needs = NeedsSearch(trials, cell, environment)
    with lab.progress.activity("leaving out tests, imports and variables"):
        smallest = needs.narrow()
    copier = StandaloneSearch(trials, smallest, environment)
    cut_down: Callable[[], list[Sample]] = partial(_copies, request, trials, copier)
    if explanation.is_confined:
        cut_down = in_background(cut_down)
    with lab.progress.activity("proving what the crash needs"):
        for search in needs.prove():
            yield (explanation := replace(explanation, searches=(*explanation.searches, search)))
    with lab.progress.activity("cutting the code down"):
        standalone = copier.choose(cut_down(), explanation.needs)
    explanation = replace(explanation, standalone=standalone)
    if time.monotonic() >= deadline:
        yield explanation.limited_by(Limitation.OUT_OF_TIME)
    else:
        yield explanation if standalone else explanation.limited_by(Limitation.NO_STANDALONE)


def _copies(request: WhyRequest, trials: Trials, copier: StandaloneSearch) -> list[Sample]:
    seconds = trials.original.seconds
    end = trials.deadline - 5 * seconds - 1  # the result is run again, also without its needs
    if not request.save:
        end = min(end, time.monotonic() + _REDUCING_SECONDS + _REDUCING_RUNS * seconds)
    with suppress(UsageError):  # its files pass the limits of a repro
        if trials.original.hook_log:
            return copier.find(end)
    return []


def _repeated(
    lab: Lab, cell: Cell, first: CellResult, repeat: int, deadline: float
) -> tuple[CellResult | None, Sample]:
    """Return a further run that has the first run's crash, if one comes, and all those runs."""
    any_crash = Sought(symptoms=(ANY_CRASH,))
    runs = max(_RUNS, repeat) if first.outcome is not Outcome.TIMEOUT else _CRASHES
    half = (time.monotonic() + deadline) / 2
    lab.sampler.extend([(cell, until(runs, bugs=_CRASHES))], any_crash, half)
    groups = lab.sampler.sample(cell, any_crash).tally.groups
    runs_seen = [group.first for group in groups if not has_new_complaint(group.first, first)]
    alike = [run for run in runs_seen if run.signature == first.signature]
    for run in runs_seen:
        # Damaged memory may show in another native function each time.
        is_at_the_line = first.python_stack and run.python_stack[:1] == first.python_stack[:1]
        if run.outcome is first.outcome and run.outcome.crashed and is_at_the_line:
            alike.append(run)
    original = next((run for run in alike if log_of(run).modules), next(iter(alike), None))
    return original, lab.sampler.sample(cell, Sought(original=original or first))


def _wanders(lab: Lab, sample: Sample, line: Frame, deadline: float) -> bool:
    """Tell whether further runs crash at several lines, as after damage to memory.

    If they all crash at one line, and the first run at another, the first has changed something.
    """
    # The ledger keeps one stack for each cell, so each run needs a cell of its own.
    cells = [sample.cell.with_options(padding=number + 1) for number in range(_WANDERING_RUNS)]
    lab.sampler.extend([(cell, until(_RUNS)) for cell in cells], sample.sought, deadline)
    for cell in cells:
        other = lab.sampler.sample(cell, sample.sought)
        if other.standing.has_bug and line not in other.result.python_stack:
            return True
    return False
