"""Whether runs without the failure prove anything. "Not reproduced" needs all of this to be met."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from crashmatrix.engine.evidence import Evidence
from crashmatrix.engine.sampler import Sample
from crashmatrix.investigate.conditions import Condition
from crashmatrix.investigate.findings import (
    Attempt,
    ObstacleKind,
    Remedy,
    StartingPoint,
    TriageObstacle,
)
from crashmatrix.investigate.symptoms import has_version, script_of
from crashmatrix.model.text import counted, from_to
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reading.claim import Claim, is_development
from crashmatrix.reading.statements import Topic
from crashmatrix.reading.symptoms import LEAK
from crashmatrix.workflows.triage.context import Context
from crashmatrix.workflows.triage.steps.attempts import MAX_LISTED, unused_packages
from crashmatrix.workflows.triage.steps.builds import unbuilt_project
from crashmatrix.workflows.triage.steps.scripts import only_imports
from crashmatrix.workflows.triage.subject import Program

OUT_OF_TIME = TriageObstacle(ObstacleKind.OUT_OF_TIME, remedy=Remedy.MORE_TIME)
_CLEAN_PASS = Evidence.CLEAN, Outcome.PASS
_EVENT_LOOP = re.compile(rb"mainloop\(|MainLoop\(|\.exec_?\(\)|event\.(get|wait)\(|Gtk\.main\(")
_Demand = tuple[TriageObstacle, Callable[[Sample], bool]]


def obstacles_to_a_pass(
    context: Context, start: StartingPoint, attempts: Sequence[Attempt], program: Program | None
) -> list[TriageObstacle]:
    """Return what keeps the attempts from showing that the failure is absent, if anything does."""
    samples = samples_of(attempts)
    plain = samples_of(attempt for attempt in attempts if attempt.is_plain)
    obstacle = why_nothing_ran(attempts)
    if not (obstacle or any(sample.standing.count(Evidence.CLEAN) for sample in plain)):
        obstacle = _commonest_ending(plain)
    interruption = _harness_error(attempts) or _out_of_time(attempts)
    unfinished = [interruption] if interruption else []
    if not (context.claim and program):
        return [obstacle] if obstacle else unfinished
    obstacles = [*start.lacks, *unusable_commands(context.claim)]
    first = context.seeking(start.cell).sample(start.cell)
    if not context.claim.symptoms and first.standing.has_run:
        ending = first.result if first.standing.fails else None
        obstacle = TriageObstacle(ObstacleKind.NO_SYMPTOM, run=ending, remedy=Remedy.EDIT_THE_PLAN)
        return [*obstacles, obstacle]
    if obstacle:
        return [obstacle, *obstacles]
    demands = list(_demands(context, context.claim, program))
    if release := unbuilt_project(context, start.cell):
        lack = TriageObstacle(ObstacleKind.MISSING_PACKAGE, subject=f"a build of {release.name}")
        demands.append((lack, lambda sample: bool(sample.cell.options.must_build)))
    lacks = _unmet(demands, [sample for sample in samples if sample.standing.runs])
    if lacks and not first.standing.runs and (error := _harness_error(attempts)):
        lacks = [error]  # the reporter's versions were had, but their run went wrong
    # An exception from the last line may be a fix, or show that the call was never made.
    passes = [sample for sample in samples if sample.standing.counts.get(_CLEAN_PASS)]
    passes = [sample for sample in passes if Outcome.PASS in sample.tally.counts]
    if not lacks and (not passes or _unmet(demands, passes)):
        lacks = [replace(_commonest_ending([first]), hindrance=ObstacleKind.ENDS_OTHERWISE)]
    return [*obstacles, *_blind_spots(context, context.claim, start, program), *lacks] or unfinished


def samples_of(attempts: Iterable[Attempt]) -> list[Sample]:
    return [sample for attempt in attempts for sample in attempt.samples]


def why_nothing_ran(attempts: Sequence[Attempt]) -> TriageObstacle | None:
    """Return an obstacle if no run has reached the code under test and ended."""
    samples = samples_of(attempts)
    ran = [sample for sample in samples if sample.standing.has_run]
    if ran and all(sample.standing.outcome is Outcome.TIMEOUT for sample in ran):
        if _EVENT_LOOP.search(script_of(ran[0].cell)):
            return TriageObstacle(ObstacleKind.WAITS_FOR_A_USER, remedy=Remedy.EDIT_THE_PLAN)
        remedy = Remedy.LONGER_TIMEOUT
        return TriageObstacle(ObstacleKind.TOO_SLOW, run=ran[0].result, remedy=remedy)
    return None if ran else _commonest_ending(samples)


def unusable_commands(claim: Claim) -> Iterator[TriageObstacle]:
    commands = [stated for stated in claim.statements if stated.topic is Topic.UNUSABLE_COMMAND]
    for command in [stated for stated in commands if not stated.is_doubtful][:1]:
        yield TriageObstacle(
            ObstacleKind.UNUSABLE_COMMAND, subject=command.value, reason=command.name
        )


def _commonest_ending(samples: Sequence[Sample]) -> TriageObstacle:
    results = [sample.result for sample in samples if sample.was_tried]
    if not results:
        return OUT_OF_TIME
    telling = [result for result in results if not result.outcome.skipped] or results
    counts = Counter((result.outcome, result.message) for result in telling)
    run = max(telling, key=lambda result: counts[result.outcome, result.message])
    remedy = Remedy.EDIT_THE_PLAN
    if run.outcome.is_limit:
        remedy = Remedy.HIGHER_LIMIT
    elif run.outcome is Outcome.ERROR:
        remedy = Remedy.TRY_AGAIN
    return TriageObstacle(ObstacleKind.ENDS_EARLY, run=run, remedy=remedy)


def _harness_error(attempts: Sequence[Attempt]) -> TriageObstacle | None:
    for attempt in attempts:
        for run in (sample.tally.obstacle for sample in attempt.samples):
            if run and run.outcome is Outcome.ERROR and (attempt.is_plain or not attempt.ran):
                remedy, hindrance = Remedy.TRY_AGAIN, ObstacleKind.HARNESS_ERROR
                return TriageObstacle(hindrance, run=run, attempt=attempt, remedy=remedy)
    return None


def _out_of_time(attempts: Sequence[Attempt]) -> TriageObstacle | None:
    for attempt in attempts:
        if attempt.missed:
            return replace(OUT_OF_TIME, attempt=attempt)
    return None


def _unmet(demands: Sequence[_Demand], samples: Sequence[Sample]) -> list[TriageObstacle]:
    """Return the demands that no run has met together with all those before them."""
    obstacles, every_sample = [], samples
    for obstacle, is_met in demands:
        if meeting := list(filter(is_met, samples)):
            samples = meeting
        else:
            obstacles.append(replace(obstacle, was_had_apart=any(map(is_met, every_sample))))
    return obstacles


def _demands(context: Context, claim: Claim, program: Program) -> Iterator[_Demand]:
    """Yield each thing that the reporter had, with the obstacle that it is if no run has it."""
    stated = context.subject.packages.listed | claim.packages
    for name, version in stated.items():
        if version and (name in claim.packages or name in claim.versions):
            subject, remedy = f"{name} {version}", Remedy.GIVE_A_BUILD
            lack = TriageObstacle(ObstacleKind.MISSING_PACKAGE, subject=subject, remedy=remedy)
            yield lack, partial(has_version, name=name, version=version)
    if program.repro.conda:
        lack = TriageObstacle(ObstacleKind.MISSING_PACKAGE, subject="conda-forge's packages")
        yield lack, lambda sample: program.repro.conda[0] in sample.cell.repro.conda
    can_build = context.pythons.can_build
    if python := claim.python:
        is_released = not is_development(python)
        # For a package, another patch release of the series is as good.
        parts = python.split(".")[: 2 if claim.packages else 3] if is_released else [python]
        remedy = Remedy.BUILD_PYTHON if is_released and can_build else Remedy.RUN_ELSEWHERE
        lack = TriageObstacle(ObstacleKind.MISSING_PYTHON, subject=python, remedy=remedy)
        yield lack, lambda sample: sample.cell.choice.release.split(".")[: len(parts)] == parts
    for condition in context.claimed_conditions():
        remedy = Remedy.BUILD_PYTHON if can_build and condition.options else Remedy.RUN_ELSEWHERE
        lack = TriageObstacle(ObstacleKind.MISSING_CONDITION, subject=condition.name, remedy=remedy)
        yield lack, _has_condition(condition)
    if system := claim.system:
        remedy = Remedy.RUN_ELSEWHERE
        lack = TriageObstacle(ObstacleKind.MISSING_SYSTEM, subject=system, remedy=remedy)
        yield lack, lambda sample: False


def _has_condition(condition: Condition) -> Callable[[Sample], bool]:
    return lambda sample: condition.holds(sample.cell)


def _blind_spots(
    context: Context, claim: Claim, start: StartingPoint, program: Program
) -> Iterator[TriageObstacle]:
    """Yield the reasons why a pass here says little about the reporter's machine."""
    if claim.symptom == LEAK:
        yield TriageObstacle(ObstacleKind.LEAK_UNSEEN)
    for pin in context.index.pins_of(start.cell)[:1]:
        left_out = context.index.unusable(pin.name)
        if left_out and not claim.packages.get(pin.name):
            extent = from_to(left_out[0].version, left_out[-1].version)
            subject = f"{counted(len(left_out), 'release')} of {pin.name} ({extent})"
            yield TriageObstacle(ObstacleKind.RELEASES_WITHOUT_WHEELS, subject=subject)
    may_install = context.allowed is None or not any(start.cell.packages())
    for release in () if may_install else unused_packages(context, start.cell):
        subject, remedy = f"{release.name} {release.version}", Remedy.NAME_THE_PACKAGE
        yield TriageObstacle(ObstacleKind.MISSING_PACKAGE, subject=subject, remedy=remedy)
    # What two imports do to each other depends on all else that they find and load.
    has_listed_all = len(context.subject.packages.listed) > MAX_LISTED
    if len(program.read.modules) > 1 and only_imports(start.cell) and not has_listed_all:
        yield TriageObstacle(ObstacleKind.UNKNOWN_PACKAGES)
