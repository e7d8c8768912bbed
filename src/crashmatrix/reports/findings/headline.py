"""The comment's first line: what is at fault, in which versions, and whether it is fixed."""

from collections.abc import Iterator

from crashmatrix.engine.evidence import Evidence, exception_name
from crashmatrix.engine.sampler import Sample
from crashmatrix.investigate.axes.published import named_packages
from crashmatrix.investigate.findings import (
    Attempt,
    BuiltWith,
    Failure,
    Findings,
    ObstacleKind,
    TriageObstacle,
    comes_and_goes,
)
from crashmatrix.investigate.pythons import release_of
from crashmatrix.model.cells import target_of
from crashmatrix.model.requirements import name_of
from crashmatrix.model.text import in_prose
from crashmatrix.model.vocabulary import Build, Outcome
from crashmatrix.reading.claim import Claim
from crashmatrix.reading.symptoms import NO_CRASH
from crashmatrix.reports.findings import phrases, ranges
from crashmatrix.reports.findings.obstacles import why_no_answer
from crashmatrix.reports.markup import code, words


def headline(findings: Findings) -> str:
    failure, claim, clean = findings.last(Failure), findings.claim, clean_samples(findings)
    if reason := why_no_answer(findings):
        hindrances = {obstacle.hindrance for obstacle in findings.all(TriageObstacle)}
        if failure or not clean or ObstacleKind.ENDS_OTHERWISE in hindrances:
            return f"**No answer**: {reason}."
        return (
            f"**No answer**: {reason}. No {_missing_symptom(findings)} {phrases.setups_of(clean)}."
        )
    if not failure:
        return f"**Not reproduced**: no {_missing_symptom(findings)} {phrases.setups_of(clean)}."
    first = f"{_what(findings, failure)} {_where(findings, failure.sample)}."
    text = " ".join([first, *_fix_status(findings)])
    if failure.is_as_reported or not claim:
        return f"**Reproduced: {text}**"
    kind = "crash" if failure.sample.result.outcome.is_fatal else "failure"
    if claim.symptom in NO_CRASH:
        kind = "failure"
    return f"**A different {kind}: {text}** The report has {_reported(claim, failure)}."


def clean_samples(findings: Findings) -> list[Sample]:
    """Return the samples that passed with nothing varied but versions."""
    clean = []
    for attempt in findings.all(Attempt):
        if attempt.is_plain:
            clean += [sample for sample in attempt.samples if sample.standing.count(Evidence.CLEAN)]
    return clean


def _missing_symptom(findings: Findings) -> str:
    """Name what did not happen, such as "crash or hang"."""
    claim = findings.claim
    if claim and claim.symptom in NO_CRASH:
        return f"{phrases.symptom_of(claim).removeprefix('a ')} as reported"
    own = [sample for sample in findings.samples.values() if not sample.result.check]
    has_hung = any(Outcome.TIMEOUT in sample.tally.counts for sample in own)
    return "crash" if has_hung or findings.all(TriageObstacle) else "crash or hang"


def _reported(claim: Claim, failure: Failure) -> str:
    """Describe the failure that the report claims."""
    if failure.is_elsewhere and failure.stacks:
        return f"a crash in {code(failure.stacks.theirs)}"
    message = claim.message or claim.wrong_output
    said = f" ({phrases.quoted(message)})" if message else ""
    return f"{words(phrases.symptom_of(claim))}{said}"


def _what(findings: Findings, failure: Failure) -> str:
    """Name the failure, and each other way in which it ends within its ranges."""
    result, found = failure.sample.result, findings.ranges
    named = findings.claim.exception if findings.claim and not result.outcome.is_fatal else None
    names = [phrases.failure_name(result, (exception_name(result) or named) if named else None)]
    if findings.followed is failure.sample and result.outcome.is_fatal:
        outcomes = ranges.outcomes_in([*found.of_packages, *found.of_python])
        names += (outcome for outcome in outcomes if outcome is not result.outcome)
    return in_prose(names, "or")


def _where(findings: Findings, failing: Sample) -> str:
    """Name the versions that have the failure, as in "with numpy 2.1 to 2.2"."""
    found, choice = findings.ranges, findings.cell.choice
    if not found.bisections:
        return phrases.setup_of(failing, "CPython ")
    build = target_of(choice.request).build
    kind = "" if build is Build.RELEASE else f"{build} builds of "
    packages = [
        f"{words(bisection.axis)} {ranges.extent_of([bisection])}"
        for bisection in found.of_packages
    ]
    parts = [f"with {in_prose(packages)}"] if packages else []
    origin = findings.cell.case.origin
    if origin and (name := name_of(origin.package)) not in named_packages(findings.cell):
        parts.append(f"with {words(name)} at {code(origin.revision[:12])}")
    # With nothing of a package on the stack and no release that matters, either may be at fault.
    is_open = not (found.owners or any(bisection.boundaries for bisection in found.of_packages))
    changes = [boundary for bisection in found.of_python for boundary in bisection.boundaries]
    if packages and len(changes) > 1 and found.only_hides_on_some_pythons:
        # The package's fault comes and goes with the heap's layout, so the ranges tell nothing.
        parts.append(f"on some {kind or 'releases of '}CPython")
    elif not packages or is_open or changes:
        extent = ranges.extent_of(found.of_python) or phrases.python_of(failing)
        parts.append(f"on {kind}CPython {extent}")
    elif kind or release_of(choice).free_threaded:
        parts.append(f"on {kind}CPython {release_of(choice)}")
    return ", ".join(parts)


def _fix_status(findings: Findings) -> Iterator[str]:
    """Yield whether the failure was fixed, became another one, or is still there."""
    found = findings.ranges
    tried = (*found.of_packages, *found.of_python)
    are_several = len({bisection.axis for bisection in tried if bisection.boundaries}) > 1
    yield from ranges.fix_sentences(found.blamed, with_names=are_several)
    if cython := findings.last(BuiltWith):
        extent = ranges.extent_of([cython.bisection])
        yield f"It depends on the Cython that builds it, and comes with {extent}."
        yield from ranges.fix_sentences([cython.bisection], with_names=True)
    if any(map(comes_and_goes, tried)):
        yield "It is flaky and comes and goes, so other releases may have it too."
    if found.newest and found.is_gone_in_the_newest and found.of_packages:
        if not any(bisection.fixes for bisection in found.blamed):
            setup = phrases.setup_of(found.newest, "CPython ", found.suspects)
            yield f"It does not show {setup}."
    elif not are_several:
        yield from (f"{said}." for said in map(ranges.still_there, found.of_packages) if said)
