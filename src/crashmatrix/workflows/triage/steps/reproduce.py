"""Finding the program and the settings that show the failure, or else why none did."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from crashmatrix.engine.evidence import ANY_FAILURE, Sought
from crashmatrix.engine.sampler import Sample
from crashmatrix.investigate.bisect.search import Rules
from crashmatrix.investigate.experiments import goal_for
from crashmatrix.investigate.findings import (
    Approach,
    Attempt,
    Failure,
    Finding,
    Findings,
    ObstacleKind,
    Ranges,
    Remedy,
    StartingPoint,
    TriageObstacle,
)
from crashmatrix.investigate.symptoms import failure_in
from crashmatrix.model.errors import CellStopped, UsageError
from crashmatrix.model.vocabulary import Check, Outcome
from crashmatrix.workflows.triage.context import Context
from crashmatrix.workflows.triage.steps.attempts import PlannedAttempt, Planner
from crashmatrix.workflows.triage.steps.cause import comes_with_the_imports
from crashmatrix.workflows.triage.steps.obstacles import (
    obstacles_to_a_pass,
    samples_of,
    why_nothing_ran,
)
from crashmatrix.workflows.triage.steps.packages import NeedsConsent
from crashmatrix.workflows.triage.steps.python_ranges import bisect_pythons
from crashmatrix.workflows.triage.steps.start import start_of
from crashmatrix.workflows.triage.subject import Program

_MISSING_MODULE = re.compile(r"No module named '?(\w+)")


class ReproductionSearch:
    """The attempts that were made with one program, and the failure that they have shown."""

    def __init__(
        self, context: Context, start: StartingPoint, obstacle: TriageObstacle | None = None
    ) -> None:
        self._context, self.start, self.obstacle = context, start, obstacle
        # A later attempt of the same kind takes in the cells of the earlier one.
        self._attempts: dict[object, Attempt] = {}
        self.failure: Failure | None = None
        self._note(context.seeking(start.cell).sample(start.cell))

    @property
    def attempts(self) -> list[Attempt]:
        return list(self._attempts.values())

    @property
    def is_reproduced(self) -> bool:
        return self.failure is not None and self.failure.is_as_reported

    def findings(self) -> list[Finding]:
        return [self.start, *self.attempts, *filter(None, [self.failure])]

    def try_quickly(self) -> None:
        if not (self.obstacle or self.is_reproduced):
            self._try(Planner(self._context, self.start.cell).quick())

    def try_thoroughly(self) -> None:
        if not (self.obstacle or self.failure or why_nothing_ran(self.attempts)):
            self._try(Planner(self._context, self.start.cell).thorough())

    def _try(self, plans: Iterable[PlannedAttempt]) -> None:
        """Make the attempts in turn, until one shows the reported failure."""
        for plan in (plan for plan in plans if plan.cells):
            experiments = self._context.seeking(plan.cells[0])
            samples = experiments.search(plan.cells, plan.runs, plan.share, self._is_as_reported)
            settled = [goal_for(sample.cell, plan.runs)(sample.standing) for sample in samples]
            earlier = self._attempts.get((plan.approach, plan.conditions))
            both = (*(earlier.samples if earlier else ()), *samples)
            tried = {sample.cell.id: sample for sample in both}
            failing = [sample for sample in samples if sample.standing.has_bug]
            self._attempts[plan.approach, plan.conditions] = Attempt(
                approach=plan.approach,
                conditions=plan.conditions,
                samples=tuple(sample for sample in tried.values() if sample.was_tried),
                missed=0 if failing else settled.count(False),
            )
            is_checked = failing and plan.approach is Approach.MEMORY_CHECK
            if is_checked and comes_with_the_imports(self._context, failing[0]):
                continue
            for sample in failing:
                self._note(sample)
            if self.is_reproduced:
                return

    def _is_as_reported(self, sample: Sample) -> bool:
        return sample.standing.has_bug and failure_in(sample, self._context.claim).is_as_reported

    def _note(self, sample: Sample) -> None:
        """Keep the first failure that is as reported, and until there is one, the first of all."""
        is_news = self.failure is None or self._is_as_reported(sample)
        if sample.standing.has_bug and is_news and not self.is_reproduced:
            self.failure = failure_in(sample, self._context.claim)


def reproduce(context: Context, findings: Findings) -> Iterator[Finding]:
    if context.claim:
        yield from _reproduce_report(context)
    else:
        yield from _reproduce_own_code(context, findings.start)


def first_runs(context: Context) -> list[tuple[Program, ReproductionSearch]]:
    """Run a report's programs in turn, with its versions, until one fails as reported."""
    searches: list[tuple[Program, ReproductionSearch]] = []
    for program in context.subject.programs:
        try:
            search = ReproductionSearch(context, *start_of(context, program))
        except NeedsConsent:
            if program.read.is_claimed or not searches:
                raise
            continue
        searches.append((program, search))
        if search.is_reproduced:
            break
    return searches


def best_of(searches: Iterable[ReproductionSearch]) -> ReproductionSearch:
    """Prefer the reported failure, then any failure, then a program that can run."""

    def merit(search: ReproductionSearch) -> tuple[bool, bool, bool]:
        return search.is_reproduced, search.failure is not None, search.obstacle is None

    return max(searches, key=merit)


def _reproduce_report(context: Context) -> Iterator[Finding]:
    searches = first_runs(context)
    everything = [search for _, search in searches]
    claimed = [pair for pair in searches if pair[0].read.is_claimed] or searches[:1]
    yield best_of(everything).start
    for program, search in claimed:
        if program.read.is_inert and not search.obstacle:
            search.obstacle = TriageObstacle(ObstacleKind.NEVER_CALLED, remedy=Remedy.EDIT_THE_PLAN)
    for search in everything:
        if not best_of(everything).is_reproduced:
            search.try_quickly()
    for _, search in claimed:
        if not best_of(everything).failure:
            search.try_thoroughly()
    if (best := best_of(everything)).failure:
        yield from best.findings()
        return
    # It is not reproduced only if each block that should fail has passed as the reporter ran it.
    for program, search in claimed:
        if search.obstacle:
            obstacles = [search.obstacle]
        else:
            obstacles = obstacles_to_a_pass(context, search.start, search.attempts, program)
        if obstacles:
            yield from (*search.findings(), *obstacles)
            return
    yield from claimed[0][1].findings()


def _reproduce_own_code(context: Context, start: StartingPoint) -> Iterator[Finding]:
    cell = start.cell
    with suppress(CellStopped):
        if pins := context.index.pins_of(cell):
            cell = replace(cell, choice=context.index.python_for(pins) or cell.choice)
    search = ReproductionSearch(context, replace(start, cell=cell))
    search.try_quickly()
    samples = samples_of(search.attempts)
    if not any(sample.standing.has_run for sample in samples):
        _refuse_missing_import(samples)
    search.try_thoroughly()
    yield from search.findings()
    if search.failure:
        return
    if obstacles := obstacles_to_a_pass(context, search.start, search.attempts, None):
        yield from obstacles
        return
    outcomes = {sample.standing.outcome for sample in samples if sample.standing.runs}
    if Outcome.PASS in outcomes and len(outcomes) > 1:
        # No crash, but an exception or a failed build on some releases: that has a range too.
        experiments = context.seeking(cell)
        any_failure = replace(experiments, sought=Sought(symptoms=(ANY_FAILURE,)))
        releases = context.pythons.releases
        yield Ranges(bisections=bisect_pythons(any_failure, cell, releases, Rules()))
        # Those further runs may have shown a crash after all.
        for sample in experiments.samples():
            if sample.standing.has_bug and sample.cell.check in (Check.NONE, cell.check):
                yield from (Failure(sample=sample), Ranges())
                return


def _refuse_missing_import(samples: list[Sample]) -> None:
    for sample in samples:
        missing = _MISSING_MODULE.search(sample.result.message)
        if missing and missing[1] not in sys.stdlib_module_names:
            raise UsageError(
                f"the repro imports {missing[1]}, which is not installed. No package is guessed "
                "for a script of your own: name the one that provides it with --with REQUIREMENT"
            )
