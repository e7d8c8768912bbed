"""The comment's first line: what is at fault, in which versions, and whether it is fixed."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from crashmatrix.engine.evidence import Evidence
from crashmatrix.engine.sampler import Sample
from crashmatrix.investigate.bisect.findings import Boundary, CaseBisection, Span
from crashmatrix.investigate.sameness import are_different_failures
from crashmatrix.investigate.sides import Side
from crashmatrix.model.cells import target_of
from crashmatrix.model.text import from_to, in_prose
from crashmatrix.model.vocabulary import Build, Outcome
from crashmatrix.reports.markup import code, words
from crashmatrix.workflows.triage import details
from crashmatrix.workflows.triage.environments import release_of
from crashmatrix.workflows.triage.findings import Investigation, comes_and_goes, looks_fixed


def headline(findings: Investigation) -> str:
    if findings.obstacle:
        return f"**No answer**: {_with_quotation(findings.obstacle)}{_what_passed(findings)}"
    if not (crash := findings.crash):
        own = (sample for sample in findings.samples.values() if not sample.result.check)
        hung = any(Outcome.TIMEOUT in sample.tally.counts for sample in own)
        absent = "crash" if hung else "crash or hang"
        return f"**Not reproduced**: no {absent} {details.setups(clean_samples(findings))}."
    sentences = [f"{_what(findings, crash)} {_where(findings, crash)}.", *_fate(findings)]
    if reported := findings.likeness.reported:
        return f"**A different crash: {' '.join(sentences)}** The report has {reported}."
    return f"**Reproduced: {' '.join(sentences)}**"


def clean_samples(findings: Investigation) -> list[Sample]:
    plain = (sample for each in findings.attempts if each.is_plain for sample in each.samples)
    return [each for each in plain if each.standing.count(Evidence.CLEAN)]


def release_that_changed(boundary: Boundary, *, with_name: bool) -> str:
    """Name the first release after the boundary, as in "numpy 2.1" or just "2.1"."""
    name = "CPython" if boundary.axis == "python" else words(boundary.axis)
    if not boundary.untested:
        return f"{name} {boundary.after}" if with_name else boundary.after
    release = f"a release of {name}" if with_name else "a release"
    return f"{release} after {boundary.before} (by {boundary.after})"


def in_the_newest(span: Span, bisections: Sequence[CaseBisection]) -> str:
    """Say that the newest release has the bug, without passing an older crash off as the same."""
    for found in bisections:
        if any(
            other.outcomes[0].is_fatal and other.evidence is not Evidence.BUG
            for other in found.spans
        ):
            return f"The newest tested, {span.last}, has this crash"
    return f"Still there in {span.last}, the newest tested"


def _what(findings: Investigation, crash: Sample) -> str:
    """Name the crash's outcome, and that of any other crash that its ranges take in."""
    names = [crash.result.cause.kind.in_words if crash.result.cause else crash.result.outcome]
    if findings.followed is not crash:
        return names[0]
    for found in (*findings.of_packages, *findings.of_python):
        for probe in filter(findings.has_the_crash, found.probes.values()):
            for run in Side(probe.tally, probe.sought).examples:
                is_other = run.outcome is not crash.result.outcome
                if is_other and are_different_failures([crash.result], [run]):
                    names.append(run.outcome)
    return " or ".join(dict.fromkeys(names))


def _with_quotation(obstacle: str) -> str:
    """What a program said stands in parentheses at its end."""
    found = re.fullmatch(r"([^(]*) \((.*)\)", obstacle, re.S)
    return f"{words(found[1])} ({words(found[2])})" if found else words(obstacle)


def _what_passed(findings: Investigation) -> str:
    clean = clean_samples(findings) if findings.lacks else []
    return f". No crash {details.setups(clean)}." if clean else ""


def _extent(bisections: Sequence[CaseBisection]) -> str:
    """Name the ranges of the bug. A change of its rate does not end one."""
    ranges: list[tuple[str, str]] = []
    for found in bisections:
        for span in found.spans_with_bug:
            if span.continues:
                ranges[-1] = ranges[-1][0], span.last
            else:
                ranges.append((span.first, span.last))
    return in_prose([from_to(*ends) for ends in ranges])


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
    named = partial(release_that_changed, with_name=several)
    fixes = [fix for found in findings.blamed for fix in found.fixes]
    sentences = [f"Fixed in {in_prose(list(map(named, fixes)))}."] if fixes else []
    sentences += _other_ends(findings, named)
    if any(map(comes_and_goes, tried)):
        sentences.append("It is flaky and comes and goes, so other releases may have it too.")
    for found in findings.of_packages:
        last = found.spans[-1] if found.spans else None
        if last and last.evidence is Evidence.BUG and not (found.expired or several):
            sentences.append(f"{in_the_newest(last, [found])}.")
    newest = findings.newest
    if (
        newest
        and findings.crash
        and not findings.bisections
        and looks_fixed(findings.crash, newest)
    ):
        sentences.append(f"Not {details.setup(newest, 'CPython ')}.")
    return sentences


def _other_ends(findings: Investigation, named: Callable[[Boundary], str]) -> Iterator[str]:
    """Tell of each boundary at which the bug gives way to another failure, and is not fixed."""
    releases: dict[str, list[str]] = {}
    for found in findings.blamed:
        for boundary in found.boundaries:
            if boundary.ends_bug and not boundary.is_fix:
                if boundary.raises:
                    sentence = f"It raises {words(boundary.raises)} from"
                elif boundary.to.is_fatal:
                    sentence = "It gives way to a different crash in"
                else:
                    sentence = f"It ends as {code(boundary.to)} from"
                releases.setdefault(sentence, []).append(named(boundary))
    for sentence, names in releases.items():
        yield f"{sentence} {in_prose(names)}, which does not show a fix."
