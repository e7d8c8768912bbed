"""The order of a triage's steps, and running them for one case or one report."""

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from crashmatrix.engine.plan import notes_of
from crashmatrix.investigate.axes.published import named_packages
from crashmatrix.investigate.findings import (
    Failure,
    Finding,
    Findings,
    LeftOut,
    StartingPoint,
    TriageObstacle,
)
from crashmatrix.investigate.symptoms import failure_in
from crashmatrix.model.cells import Cell, options_for, version_axes
from crashmatrix.model.repro import Case
from crashmatrix.reports.findings.headline import headline
from crashmatrix.reports.markup import as_text
from crashmatrix.workflows.triage.context import Context
from crashmatrix.workflows.triage.steps.beyond import find_commits, try_other_blocks
from crashmatrix.workflows.triage.steps.builds import vary_cython
from crashmatrix.workflows.triage.steps.cause import find_cause
from crashmatrix.workflows.triage.steps.imports import find_needed_imports
from crashmatrix.workflows.triage.steps.ranges import check_neighbors, find_ranges
from crashmatrix.workflows.triage.steps.reproduce import reproduce
from crashmatrix.workflows.triage.steps.steady import (
    confirm_hang,
    examine_layouts,
    measure_rate,
    rule_out_a_loop,
)
from crashmatrix.workflows.triage.steps.suites import doubt_changing_tests, narrow_to_one_test
from crashmatrix.workflows.triage.steps.vary import vary_conditions

Step = Callable[[Context, Findings, Failure], Iterable[Finding]]

# These follow once a failure is reproduced, in order of value. An obstacle ends them.
RANGE_STEPS: tuple[Step, ...] = (
    narrow_to_one_test,
    rule_out_a_loop,
    measure_rate,
    examine_layouts,
    find_ranges,
    check_neighbors,
    doubt_changing_tests,
    confirm_hang,
)
ALL_STEPS = (
    *RANGE_STEPS,
    vary_cython,
    find_needed_imports,
    find_cause,
    try_other_blocks,
    find_commits,
    vary_conditions,
)


def first_findings(context: Context, case: Case) -> Findings:
    """Return what is known before anything runs."""
    repro, options = context.subject.repro, context.options
    axes = version_axes(repro, options)
    versions, python = tuple(axis[0] for axis in axes), context.pythons.releases[-1]
    cell = Cell(
        repro=repro, case=case, choice=python, versions=versions, options=options_for(case, options)
    )
    findings = Findings(context.claim, [StartingPoint(cell=cell)])
    for (name, version), *others in axes:
        if others:
            findings.add(LeftOut(what=f"{name} other than {version}", why="choose one with --with"))
    return findings


def run_steps(context: Context, findings: Findings, steps: Sequence[Step]) -> None:
    """Add each step's findings as they come, so that they stand if the triage is stopped."""
    told = ""

    def add(found: Iterable[Finding]) -> None:
        nonlocal told
        for finding in found:
            findings.add(finding)
            if findings.last(Failure) and (text := as_text(headline(findings))) != told:
                context.lab.progress.finding(told := text)

    try:
        add(reproduce(context, findings))
        for step in steps:
            if (failure := findings.last(Failure)) and not findings.last(TriageObstacle):
                add(step(context, findings, failure))
    finally:
        _count_all_runs(context, findings)


def _count_all_runs(context: Context, findings: Findings) -> None:
    """Bring the findings up to date with the runs that later steps have added."""
    failure, ranges = findings.last(Failure), findings.ranges
    experiments = context.following(failure.sample) if failure else context.seeking(findings.cell)
    # Where two providers' builds share an id, the one that showed most stands for it.
    for sample in sorted(experiments.samples(), key=lambda sample: sample.standing.rank):
        findings.samples[sample.cell.id] = sample
    if failure:
        findings.add(failure_in(experiments.sample(failure.sample.cell), context.claim))
    if ranges.newest:
        findings.add(replace(ranges, newest=experiments.sample(ranges.newest.cell)))
    if ranges.of_python or not (
        failure or findings.last(TriageObstacle) or named_packages(findings.cell)
    ):
        for note in notes_of(context.pythons.releases):
            # The note begins with the label of the request, which the reporter never saw.
            findings.add(LeftOut(what="Some releases of CPython", why=note.split(": ", 1)[-1]))
