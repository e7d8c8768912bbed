"""The comment's first line: what is at fault, in which versions, and whether it is fixed."""

import re
from collections.abc import Sequence

from crashmatrix.engine.evidence import Evidence
from crashmatrix.engine.sampler import Sample
from crashmatrix.investigate.bisect.findings import Boundary, CaseBisection
from crashmatrix.model.cells import target_of
from crashmatrix.model.text import in_prose
from crashmatrix.model.vocabulary import Build, Outcome
from crashmatrix.reports.markup import code, words
from crashmatrix.workflows.triage import details
from crashmatrix.workflows.triage.environments import release_of
from crashmatrix.workflows.triage.findings import Investigation, comes_and_goes

_INTERFACE_CHANGED = re.compile(r"has no attribute|unexpected keyword|positional argument")


def headline(findings: Investigation) -> str:
    if findings.obstacle:
        return f"**No answer**: {_with_quotation(findings.obstacle)}{_what_passed(findings)}"
    if not (crash := findings.crash):
        return f"**Not reproduced**: no crash or hang {details.setups(clean_samples(findings))}."
    what = crash.result.cause.kind.in_words if crash.result.cause else crash.result.outcome
    sentences = [f"{what} {_where(findings, crash)}.", *_fate(findings)]
    if reported := findings.likeness.reported:
        return f"**A different crash: {' '.join(sentences)}** The report has {reported}."
    return f"**Reproduced: {' '.join(sentences)}**"


def clean_samples(findings: Investigation) -> list[Sample]:
    plain = (sample for each in findings.attempts if each.is_plain for sample in each.samples)
    return [each for each in plain if each.standing.count(Evidence.CLEAN)]


def release_that_changed(boundary: Boundary) -> str:
    if not boundary.untested:
        return boundary.after
    return f"a release after {boundary.before} (by {boundary.after})"


def fixes(bisections: Sequence[CaseBisection]) -> list[Boundary]:
    """To a pass, or to an exception from the very line that crashed."""
    return [
        boundary
        for each in bisections
        for boundary in each.boundaries
        if boundary.from_evidence is Evidence.BUG and boundary.to_evidence is Evidence.CLEAN
        if boundary.to is Outcome.PASS
        or not _INTERFACE_CHANGED.search(each.probes[boundary.after].result.message)
    ]


def _with_quotation(obstacle: str) -> str:
    """What a program said stands in parentheses at its end."""
    found = re.fullmatch(r"([^(]*) \((.*)\)", obstacle, re.S)
    return f"{words(found[1])} ({words(found[2])})" if found else words(obstacle)


def _what_passed(findings: Investigation) -> str:
    clean = clean_samples(findings) if findings.lacks else []
    return f". No crash {details.setups(clean)}." if clean else ""


def _extent(bisections: Sequence[CaseBisection]) -> str:
    spans = (span for each in bisections for span in each.spans if span.evidence is Evidence.BUG)
    return in_prose([each.extent for each in spans])


def _where(findings: Investigation, crash: Sample) -> str:
    if not findings.bisections:
        return details.setup(crash, "CPython ")
    build = target_of(findings.cell.choice.request).build
    kind = "" if build is Build.RELEASE else f"{build} builds of "
    packages = [f"{words(each.axis)} {_extent([each])}" for each in findings.of_packages]
    parts = [f"with {in_prose(packages)}"] if packages else []
    # With nothing of a package on the stack and no release that matters, either may be at fault.
    is_open = not (findings.owners or any(each.boundaries for each in findings.of_packages))
    changes = [boundary for each in findings.of_python for boundary in each.boundaries]
    if packages and len(changes) > 1 and findings.blamed == findings.of_packages:
        # The package's fault comes and goes with the heap's layout, so the ranges tell nothing.
        parts.append(f"on some {kind or 'releases of '}CPython")
    elif not packages or is_open or changes:
        parts.append(f"on {kind}CPython {_extent(findings.of_python) or details.where(crash)}")
    elif kind or release_of(crash.cell.choice).free_threaded:
        parts.append(f"on {kind}CPython {release_of(crash.cell.choice)}")
    return ", ".join(parts)


def _fate(findings: Investigation) -> list[str]:
    tried = (*findings.of_packages, *findings.of_python)
    several = len({each.axis for each in tried if each.boundaries}) > 1

    def named(boundary: Boundary) -> str:
        axis = "CPython" if boundary.axis == "python" else words(boundary.axis)
        return (
            f"{axis} {release_that_changed(boundary)}"
            if several
            else release_that_changed(boundary)
        )

    sentences = (
        [f"Fixed in {in_prose(list(map(named, fixed)))}."]
        if (fixed := fixes(findings.blamed))
        else []
    )
    if any(map(comes_and_goes, tried)):
        sentences.append("It is flaky and comes and goes, so other releases may have it too.")
    for each in findings.of_packages:
        last = each.spans[-1] if each.spans else None
        ends = [e for e in each.boundaries if e.from_evidence is Evidence.BUG]
        if last and last.evidence is Evidence.BUG and not (each.expired or several):
            sentences.append(f"Still there in {last.last}, the newest tested.")
        elif ends and ends[-1] not in fixed and each in findings.blamed:
            ending = code(each.probes[ends[-1].after].result.signature or "")
            sentences.append(f"From {named(ends[-1])} it ends as {ending} instead.")
    newest = findings.newest
    if newest and not findings.bisections and newest.standing.evidence is Evidence.CLEAN:
        sentences.append(f"Not {details.setup(newest, 'CPython ')}.")
    return sentences
