"""The comment's lines on how the runs compare with the report, and what was done to its code."""

from collections.abc import Iterator

from crashmatrix.investigate.conditions import conditions_of
from crashmatrix.investigate.findings import (
    Failure,
    Findings,
    ObstacleKind,
    OtherBlock,
    TriageObstacle,
)
from crashmatrix.investigate.likeness import StackComparison, StackMatch
from crashmatrix.investigate.symptoms import has_version
from crashmatrix.model.requirements import name_of
from crashmatrix.model.text import in_prose
from crashmatrix.reading.claim import Claim
from crashmatrix.reading.statements import Topic
from crashmatrix.reports.findings import phrases
from crashmatrix.reports.markup import code, words

_MAX_STEPS = 5


def comparison_with_report(findings: Findings, claim: Claim) -> Iterator[str]:
    failure, start = findings.last(Failure), findings.start
    if failure:
        yield from filter(None, [failure.stacks and _stack_line(failure.stacks)])
        yield from _stated_versions(findings, claim, failure)
        unneeded = [claim.system] if claim.system else []
        for condition in conditions_of(claim):
            unneeded += [] if condition.holds(failure.sample.cell) else [condition.noun]
        if unneeded and failure.is_as_reported:
            yield f"It does not need {' or '.join(unneeded)}, which the report seems to name"
    yield from _sources(findings, claim)
    if start.block:
        yield f"This is block {start.block} of the report"
    for block in findings.all(OtherBlock):
        yield f"Block {block.number}: {'; '.join(map(phrases.ending_of, block.samples))}"
    for mend in start.mends:
        # What stands between its outermost backticks is the report's own text.
        before, _, rest = mend.partition("`")
        quoted, _, after = rest.rpartition("`")
        yield f"Mended: {before}{code(quoted)}{after}"
    if read := phrases.phrases_of(claim):
        yield f"Read from the report, as a guess: {', '.join(map(words, read))}"


def _sources(findings: Findings, claim: Claim) -> Iterator[str]:
    """Yield which sources were built, and which of the report's steps were not run."""
    cell, failure = findings.cell, findings.last(Failure)
    if origin := cell.case.origin:
        tree = f"the source distribution of {code(origin.package)}"
        if origin.repository:
            tree = f"{words(origin.repository)} at {code(origin.revision[:12])}"
        if failure:
            name = name_of(origin.package)
            # No wheel that is built here has a portable tag.
            build = failure.sample.result.package_builds.get(name, "")
            is_wheel = "manylinux" in build or "musllinux" in build
            how = ", and ran against its wheel from the index" if is_wheel else ""
            yield f"The tests are those of {tree}{how}"
    if cell.options.build_requirements and cell.options.must_build:
        yield f"Built with {in_prose(list(map(code, cell.options.build_requirements)))}"
    if not (origin or cell.case.from_source):
        return
    unused = [said for said in claim.statements if said.topic is Topic.UNUSABLE_COMMAND]
    # With no answer, the headline has told of the first.
    is_told = any(
        found.hindrance is ObstacleKind.UNUSABLE_COMMAND for found in findings.all(TriageObstacle)
    )
    for said in unused[is_told:][:_MAX_STEPS]:
        yield f"Not used, from line {said.line}: {phrases.quoted(said.value)} ({words(said.name)})"
    for lack in findings.start.lacks if failure else ():
        yield f"The reporter's sources could not be had: {words(lack.subject)}"


def _stated_versions(findings: Findings, claim: Claim, failure: Failure) -> Iterator[str]:
    """Yield each version in the report that was not run, or that behaves otherwise."""
    samples = [sample for sample in findings.samples.values() if sample.standing.has_run]
    for name, version in claim.packages.items():
        if not (version and name in failure.sample.result.packages):
            continue
        with_it = [sample for sample in samples if has_version(sample, name, version)]
        stated = f"{words(name)} {words(version)}"
        if not with_it:
            yield f"The report seems to name {stated}, which could not be run"
        elif not any(sample.standing.has_bug for sample in with_it):
            yield f"**It was not seen with {stated}**, which the report seems to name"
    affected = [sample.result.packages for sample in samples if failure.is_in(sample)]
    for said in claim.statements:
        is_called_good = said.topic is Topic.VERSION and said.is_doubtful
        has_it = any(packages.get(said.name) == said.value for packages in affected)
        if is_called_good and has_it and claim.packages.get(said.name) not in (None, said.value):
            stated = f"{words(said.name)} {words(said.value)}"
            yield f"It also shows with {stated}, which the report seems to call unaffected"


def _stack_line(stacks: StackComparison) -> str | None:
    tops = f"{code(stacks.ours)} here, {code(stacks.theirs)} there"
    match stacks.match, stacks.is_native:
        case StackMatch.SAME, True:
            return f"The stack matches the report's: both go through {code(stacks.ours)}"
        case StackMatch.SAME, False:
            return f"The Python stack matches the report's: both end in {code(stacks.ours)}"
        case StackMatch.DIFFERENT, _:
            return f"The stack differs from the report's: {tops}"
        case StackMatch.UNCLEAR, True:
            return f"The stack is not the report's ({tops}), but it may be the same fault"
        case StackMatch.UNCLEAR, False:
            return f"The Python stack differs from the report's: {tops}"
    return (
        "The report's stack and this one have too few names to compare"
        if stacks.is_native
        else None
    )
