"""What lies beyond the releases: the report's other blocks, and the commit behind a boundary."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from crashmatrix.engine.sampler import Sample
from crashmatrix.investigate.axes import commits
from crashmatrix.investigate.bisect.findings import Boundary, CaseBisection
from crashmatrix.investigate.experiments import runs_to_clear
from crashmatrix.investigate.findings import (
    PYTHON,
    Commits,
    Failure,
    Finding,
    Findings,
    LeftOut,
    OtherBlock,
)
from crashmatrix.investigate.pythons import release_of
from crashmatrix.model.errors import CellStopped, UsageError
from crashmatrix.model.requirements import name_of
from crashmatrix.workflows.triage.context import Checkout, Context


def try_other_blocks(context: Context, findings: Findings, failure: Failure) -> Iterator[Finding]:
    """Run the report's other programs, since one fix need not cure them all."""
    places = [failure.sample, *findings.ranges.first_fixed[:1]]
    inputs = failure.sample.cell.repro.files.values()
    for program in context.subject.programs:
        read, samples = program.read, list[Sample]()
        if findings.start.block in (None, read.block) or read.is_inert or not read.is_claimed:
            continue
        if program.repro.files.get(read.script or "") in inputs:
            continue  # the program that failed reads this block as a file
        for place in places:
            repro = replace(program.repro, dependencies=(), conda=place.cell.repro.conda)
            cell = replace(place.cell, repro=repro, case=repro.cases[0])
            (sample,) = context.seeking(cell).measure([cell], runs_to_clear(failure.sample), 0.1)
            samples += [sample] if sample.was_tried else []
            if not sample.standing.has_bug:
                break
        if samples:
            yield OtherBlock(number=read.block, samples=tuple(samples))


def find_commits(context: Context, findings: Findings, failure: Failure) -> Iterator[Finding]:
    """Bisect the checkout for the newest fix, and then for the newest regression."""
    if not (checkout := context.checkout):
        return
    history, ranges = checkout.history, findings.ranges
    is_cpython = commits.is_cpython(history, history.commit("HEAD"))
    fitting = ranges.of_python if is_cpython else ranges.of_packages
    name = commits.project_name(history, "HEAD")
    edges = {}
    for found in [found for found in fitting if found.axis == name] or fitting[:1]:
        for boundary in found.boundaries:
            if boundary.begins_bug or boundary.ends_bug:
                edges[boundary.begins_bug] = boundary, found
    if not edges:
        yield LeftOut(what="--git", why="no boundary was found among the releases of what it holds")
    for _, (boundary, found) in sorted(edges.items()):
        try:
            failing = findings.followed or failure.sample
            yield Commits(bisection=_between(context, checkout, boundary, found, failing))
        except (CellStopped, UsageError) as stop:
            yield LeftOut(what="--git", why=str(stop))


def _between(
    context: Context, checkout: Checkout, boundary: Boundary, found: CaseBisection, failing: Sample
) -> CaseBisection:
    history, is_cpython, tags = checkout.history, found.axis == PYTHON, []
    for version in (boundary.before, boundary.after):
        if not (tag := history.tag_of(version.removesuffix("t") if is_cpython else version)):
            raise UsageError(f"the checkout has no tag for {version}; run `git fetch --tags`")
        tags.append(tag)
    old, new = history.ends(*tags)
    bad = found.probes[boundary.before if boundary.ends_bug else boundary.after]
    cell, request = bad.cell, bad.cell.choice.request
    if is_cpython:
        threading = ("--disable-gil",) if release_of(cell.choice).free_threaded else ()
        like = replace(request, provider=None, configure=(*request.configure, *threading))
        choice = commits.interpreter_in(context.lab.resolver, history, new, like)
        at = partial(commits.with_interpreter_at, replace(cell, choice=choice))
    else:
        others = tuple(line for line in cell.options.requirements if name_of(line) != found.axis)
        without = cell.with_options(requirements=others)
        at = partial(commits.with_project_at, without, history.folder, checkout.compiler_launcher())
    experiments, rules = context.following(bad), replace(context.rules_for(failing), sweep=False)
    line = commits.CommitSearch(history, at, None if is_cpython else found.axis)
    return line.bisect(old, new, lambda axis: experiments.bisect(axis, rules, 0.8, cell))
