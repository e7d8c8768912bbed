"""The comment's lines on when a crash began and ended, and whose it is."""

from collections.abc import Iterator, Sequence

from crashmatrix.engine.evidence import Evidence
from crashmatrix.investigate.bisect.findings import Boundary, CaseBisection
from crashmatrix.model.text import from_to, in_prose
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.markup import code, words
from crashmatrix.workflows.triage import details
from crashmatrix.workflows.triage.findings import Investigation, ends_of_span
from crashmatrix.workflows.triage.headline import fixes, release_that_changed

_ERRORS = (Outcome.FAIL, Outcome.BUILD_ERROR)


def history(findings: Investigation) -> Iterator[str]:
    for part in (_changes, _ends_of_python, _of_packages, _commits, _reservations):
        yield from part(findings)


def _changes(findings: Investigation) -> Iterator[str]:
    at_fault, python = findings.blamed, "CPython " if findings.of_packages else ""
    boundaries = [boundary for each in at_fault for boundary in each.boundaries]
    began = [e for e in boundaries if e.to_evidence is Evidence.BUG is not e.from_evidence]
    ended = [e for e in boundaries if e.from_evidence is Evidence.BUG is not e.to_evidence]
    # An exception may be the fix, or may only show that the repro does not apply there.
    phrases = (
        ("Introduced in {}", [each for each in began if each.from_ is Outcome.PASS]),
        ("Begins in {}; before, it ends in an error", [e for e in began if e.from_ in _ERRORS]),
        ("From {}, it ends in an error instead", [each for each in ended if each.to in _ERRORS]),
    )
    for phrase, group in phrases:
        names = [
            (python if each.axis == "python" else f"{words(each.axis)} ")
            + release_that_changed(each)
            for each in group
        ]
        if names:
            yield phrase.format(in_prose(names)) + _error_after(group[-1], at_fault)


def _error_after(boundary: Boundary, bisections: Sequence[CaseBisection]) -> str:
    if boundary.to not in _ERRORS or boundary.to_evidence is Evidence.BUG:
        return ""
    found = next(each for each in bisections if boundary in each.boundaries)
    return f": {code(found.probes[boundary.after].result.message[:200])}"


def _ends_of_python(findings: Investigation) -> Iterator[str]:
    spans = [span for each in findings.of_python for span in each.spans]
    same = [each for each in spans if each.evidence is Evidence.BUG]
    if findings.of_packages and spans:
        others = [each.extent for each in spans if each.evidence is Evidence.CLEAN]
        yield from [f"The same packages do not show it on CPython {in_prose(others)}"] * bool(
            others
        )
    elif len(spans) == 1 and spans[0].first == spans[0].last:
        yield "No other release was tested this way"
    else:
        if same and same[0].already_bad:
            yield f"When it began is not known: {same[0].first} is the oldest tested of its series"
        newest = max(spans, key=lambda each: ends_of_span(each)[1], default=None)
        if newest and newest in same:
            yield f"Still there in {newest.last}, the newest tested"


def _reservations(findings: Investigation) -> Iterator[str]:
    probes = (probe for each in findings.bisections for probe in each.probes.values())
    if len({probe.result.signature for probe in probes if probe.standing.has_bug}) > 1:
        yield "The signature is not the same on all of these; see the table of releases"
    if any(each.expired or each.undecided or each.too_rare for each in findings.bisections):
        yield "**The ranges are incomplete**: see what was left out"
    elif any(each.errors for each in findings.bisections):
        yield "**Some releases could not be tested**: see what was left out"


def _of_packages(findings: Investigation) -> Iterator[str]:
    at_fault = [each.axis for each in findings.of_packages]
    for each in findings.bisections:
        name, bad = words(each.axis), [s for s in each.spans if s.evidence is Evidence.BUG]
        if each.axis in at_fault and bad and bad[0].already_bad:
            yield f"When it began is not known: {name} {bad[0].first} is the oldest that ran"
        elif each.axis not in (*at_fault, "python") and len(each.run) > 1 and not each.expired:
            yield f"The release of {name} does not matter ({from_to(each.run[0], each.run[-1])})"
        yield from (
            _what_else_changes(e, each) for e in findings.unisolated if e in each.boundaries
        )
    if findings.owners and at_fault and findings.owners[0] not in at_fault:
        yield f"It crashes in the code of {words(findings.owners[0])}"
    if (newest := findings.newest) and newest.was_tried:
        yield f"The newest of everything: {details.ending(newest)}"
    alike = [each for each in findings.pythons if each.standing.has_bug]
    if alike and not findings.of_python:
        yield f"It also shows on Python {details.releases(alike)}"


def _what_else_changes(boundary: Boundary, found: CaseBisection) -> str:
    old, new = (details.where(found.probes[side]) for side in (boundary.before, boundary.after))
    others = ", ".join([*boundary.also_changed, *[f"Python {old} -> {new}"] * (old != new)])
    step = f"{words(boundary.axis)} {boundary.before} and {boundary.after}"
    return f"**More differs** between {step}, and could not be held still: {code(others)}"


def _commits(findings: Investigation) -> Iterator[str]:
    for found in findings.commits:
        if found.ends_alike and len(found.run) > 1 and not found.expired:
            yield "No commit was found: built from the checkout, the two releases behave alike"
        elif not found.boundaries:
            yield "No commit was found: see what was left out"
        for each in found.boundaries:
            if Evidence.BUG in (each.from_evidence, each.to_evidence):
                ended = "Fixed" if each in fixes([found]) else "Changed"
                change = ended if each.from_evidence is Evidence.BUG else "Introduced"
                commit = details.linked(each.after[:12], each.compare)
                unsure = f", or by one of {len(each.untested)} untested ones before it"
                yield f"{change} by commit {commit} ({code(each.subject or '')})" + unsure * bool(
                    each.untested
                )
