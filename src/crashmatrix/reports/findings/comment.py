"""The comment to paste: the answer in a few lines, and the evidence folded below."""

from collections.abc import Iterator, Sequence

from packaging.version import Version

from crashmatrix.engine.evidence import Evidence
from crashmatrix.investigate.bisect.findings import Span
from crashmatrix.investigate.conditions import DEBUG_BUILD
from crashmatrix.investigate.findings import (
    PYTHON,
    Approach,
    Attempt,
    BuiltWith,
    Commits,
    Diagnosis,
    Failure,
    Findings,
    Interrupted,
    LeftOut,
    OneTest,
    TriageObstacle,
)
from crashmatrix.model.about import VERSION
from crashmatrix.model.text import counted, from_to, in_prose, listed
from crashmatrix.model.vocabulary import Check, Outcome
from crashmatrix.reading.symptoms import NO_CRASH
from crashmatrix.reports.findings import details, obstacles, phrases, ranges
from crashmatrix.reports.findings.headline import clean_samples, headline
from crashmatrix.reports.findings.matters import conditions, needs
from crashmatrix.reports.findings.other_crashes import other_crashes
from crashmatrix.reports.findings.the_report import comparison_with_report
from crashmatrix.reports.markup import code, words
from crashmatrix.reports.summary import caveats_of


def comment(cases: Sequence[Findings], command: str, notes: Sequence[str] = ()) -> str:
    """Return the comment to paste, as Markdown. `notes` are paragraphs true of all cases."""
    blocks: list[str] = []
    questions: list[str] = []
    for findings in cases:
        if len(cases) > 1:
            blocks.append(f"### Case {code(findings.cell.case.name)}")
        blocks += filter(None, [headline(findings), _bullets(_summary(findings, command))])
        if findings.claim and findings.last(TriageObstacle) and not findings.last(Interrupted):
            questions += obstacles.questions(findings)
            blocks += filter(None, [_bullets(details.left_out(findings)[:3], "Left out: ")])
        else:
            blocks += details.sections(findings)
    blocks += (f"Measured by crashmatrix {VERSION} with {code(command)}.", *notes)
    return "\n\n".join([*blocks, *asking(questions)]) + "\n"


def asking(questions: Sequence[str]) -> list[str]:
    return ["**To ask the reporter:**", _bullets(questions)] if questions else []


def _bullets(lines: Sequence[str], opening: str = "") -> str:
    return "\n".join(f"- {opening}{line}" for line in lines)


def _summary(findings: Findings, command: str) -> list[str]:
    failure, lines = findings.last(Failure), list[str]()
    if findings.last(TriageObstacle):
        lines += filter(None, [obstacles.remedy(findings, command)])
    if failure:
        for part in (_signature_and_rate, _cause, _history, _blame, _commits, needs, conditions):
            lines += part(findings, failure)
        caveats = failure.sample.result.caveats
    else:
        lines += _attempts_without_failure(findings)
        samples = [] if findings.last(TriageObstacle) else list(findings.samples.values())
        caveats = tuple(caveats_of(sample.result for sample in samples))
    lines += other_crashes(findings)
    lines += (f"Note: {words(caveat)}" for caveat in caveats)
    if findings.claim:
        lines += comparison_with_report(findings, findings.claim)
    if findings.last(Interrupted):
        lines.append("**It was stopped**, so this is only what was known by then")
    return lines


def _signature_and_rate(findings: Findings, failure: Failure) -> Iterator[str]:
    """Yield the failure's signature, its test and its rate."""
    sample = failure.sample
    result, rate = sample.result, sample.standing.rate
    yield f"Signature: {code(result.signature or '')}"
    if one := findings.last(OneTest):
        earlier = listed([code(name) for name in one.after], 5)
        yield f"Test: {code(one.test)}, {f'run after {earlier}' if earlier else 'run alone'}"
    setup = phrases.setup_of(sample, also=[found.axis for found in findings.ranges.of_packages])
    line = f"Rate: {rate.failures} of {counted(rate.runs, 'run')} {setup}"
    if result.outcome is Outcome.TIMEOUT:
        line += f" ({words(result.message)})"
    if rate.passes:
        line += f" ({rate.share:.0%}, flaky)" if rate.share >= 0.01 else " (under 1%, flaky)"
    counts = [f"{name} in {count}" for name, count in result.counts.items() if name.is_fatal]
    yield f"{line}: {', '.join(counts)}" if len(counts) > 1 else line
    if result.outcome is Outcome.TIMEOUT and (limit := sample.cell.options.timeout):
        yield f"Note: no run had more than the {limit:g} s of `--timeout`, to see if it is slow"
    if result.wrong_output and findings.claim and failure.is_as_reported:
        yield f"It prints {phrases.quoted(findings.claim.wrong_output or '')}, as reported"
    elif result.closest_line:
        yield f"It prints {phrases.quoted(result.closest_line)}"


def _cause(findings: Findings, failure: Failure) -> Iterator[str]:
    """Yield what the memory check found."""
    diagnosis = findings.last(Diagnosis)
    if run := findings.explained:
        tool = f", found with {code(f'--check {run.check}')}" if run.check else ""
        yield f"Cause: {code(run.message)}{tool}"
    if failure.sample.result.check is Check.MEMORY and findings.start.cell.check is Check.NONE:
        yield "**No run crashed by itself**; the ranges are those of that finding"
    if diagnosis and diagnosis.is_certain:
        yield f"That check makes it certain ({diagnosis.checked}); the ranges were measured with it"
    if diagnosis and diagnosis.remains_in:
        yield (
            f"**The check finds the same {phrases.setup_of(diagnosis.remains_in)}**, where it does "
            "not crash. So it is only hidden there, or it is not what makes the program crash"
        )


def _history(findings: Findings, failure: Failure) -> Iterator[str]:
    """Yield when the failure began and ended, and what is not known of that."""
    found = findings.ranges
    yield from ranges.changes(found.blamed, with_names=bool(found.of_packages))
    for bisection in (*found.of_packages, *found.of_python):
        yield from filter(None, [ranges.outcomes_by_release(bisection)])
        yield from ranges.rate_changes(bisection)
        if bisection.axis != PYTHON or not found.of_packages or bisection.boundaries:
            yield from ranges.open_ends(bisection)
    if failure.sample.standing.rate.passes and found.is_explained:
        yield "Since it is flaky, a release that passed may still have it, more rarely"
    spans: list[Span] = []
    for bisection in found.of_python:
        spans += bisection.spans
    spared = [span.extent for span in spans if span.evidence is Evidence.CLEAN]
    if found.of_packages and spared:
        yield f"The same packages do not show it on CPython {in_prose(spared)}"
    elif spans and not found.of_packages:
        ran = [bisection for bisection in found.of_python if bisection.run]
        newest = max(ran, key=lambda bisection: Version(bisection.run[-1].removesuffix("t")))
        yield from filter(None, [ranges.still_there(newest)])
    is_cut_short = any(omission.limits_ranges for omission in findings.all(LeftOut))
    if is_cut_short or any(
        bisection.expired or bisection.too_rare for bisection in found.bisections
    ):
        yield "**The ranges are incomplete**: see what was left out"
    elif any(bisection.errors for bisection in found.bisections):
        yield "**Some releases could not be tested**: see what was left out"


def _blame(findings: Findings, failure: Failure) -> Iterator[str]:
    """Yield the evidence on which package, or Python itself, is at fault."""
    found = findings.ranges
    at_fault = [bisection.axis for bisection in found.of_packages]
    for other in found.bisections:
        affected = other.versions_with_bug
        is_everywhere = len(affected) > 1 and all(span.older_end for span in other.spans)
        if other.axis not in (*at_fault, PYTHON) and is_everywhere and not other.expired:
            extent = from_to(affected[0], affected[-1])
            yield f"The release of {words(other.axis)} does not matter ({extent})"
    others = (found.newest, *found.other_pythons)
    for other in found.bisections:
        if other.undecided:
            others += tuple(other.probes.values())
    is_explained = found.is_explained or findings.last(BuiltWith)
    was_ever_gone = is_explained or any(map(failure.is_gone_in, others))
    has_rivals = len(failure.sample.result.packages) > 1 or not found.owners
    if at_fault and has_rivals and not was_ever_gone:
        yield "No release was seen to pass, so it is not proven whose bug it is"
    if findings.cell.case.origin and found.bisections and not (at_fault or is_explained):
        yield "Only Python was varied, so it is not proven whose bug it is"
    if found.owners and at_fault and found.owners[0] not in at_fault:
        verb = "crashes" if failure.sample.result.outcome.crashed else "fails"
        yield f"It {verb} in the code of {words(found.owners[0])}"
    if found.newest and found.newest.was_tried:
        yield f"The newest packages: {phrases.ending_of(found.newest, found.suspects)}"
    alike = list(filter(failure.is_in, found.other_pythons))
    if alike and not found.of_python:
        pythons = phrases.pythons_of(alike)
        yield f"It also shows on {'' if 'Python' in pythons else 'Python '}{pythons}"


def _commits(findings: Findings, failure: Failure) -> Iterator[str]:
    for found in (commits.bisection for commits in findings.all(Commits)):
        if found.ends_alike and len(found.run) > 1 and not found.expired:
            yield "No commit was found: built from the checkout, the two releases behave alike"
        elif not found.boundaries:
            yield "No commit was found: see what was left out"
        for boundary in found.boundaries:
            if boundary.begins_bug or boundary.ends_bug:
                commit = phrases.linked(boundary.after[:12], boundary.compare)
                change = "Fixed" if boundary.is_fix else boundary.change.title()
                line = f"{change} by commit {commit} ({code(boundary.subject or '')})"
                if boundary.untested:
                    line += f", or by one of {len(boundary.untested)} untested ones before it"
                if boundary.raises:
                    line += f"; it raises {words(boundary.raises)} from there"
                yield line


def _attempts_without_failure(findings: Findings) -> Iterator[str]:
    """Yield what was tried, for a failure that did not reproduce."""
    attempts, claim = findings.all(Attempt), findings.claim
    for attempt in attempts:
        if attempt.ran:
            errors = [
                sample.result for sample in attempt.ran if sample.result.outcome is Outcome.FAIL
            ]
            ending = ""
            if errors and attempt.is_plain:
                some = "" if len(errors) == len(attempt.ran) else "some "
                ending = f", {some}ending in an error such as {phrases.quoted(errors[0].message)}"
            yield f"Tried {phrases.approach_of(attempt)}: {phrases.extent_of(attempt)}{ending}"
    if findings.last(TriageObstacle):
        return
    for bisection in findings.ranges.bisections:
        for span in bisection.affected:
            yield f"It ends in {code(next(iter(span.signatures), ''))} on {span.extent}"
    clean = clean_samples(findings)
    if all(sample.standing.fails for sample in clean):
        yield f"**Every release ends with an error**, such as {code(clean[0].result.message)}"
    ran = [sample.cell for sample in findings.samples.values() if sample.standing.has_run]
    if not (any(map(DEBUG_BUILD.holds, ran)) or (claim and claim.symptom in NO_CRASH)):
        yield "Not tried on a debug build"
    for attempt in attempts:
        found = [sample for sample in attempt.samples if sample.standing.has_bug]
        if found and attempt.approach is Approach.MEMORY_CHECK:
            yield (
                f"The imports alone give {code(found[0].result.signature or '')} under that check, "
                "which could therefore tell nothing of the rest"
            )
    if findings.cell.case.endless:
        yield f"It is meant to be endless; each run had {findings.cell.timeout:g} s"
