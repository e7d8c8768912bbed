"""The comment's lines on when a crash began and ended, and whose it is."""

from collections.abc import Iterator

from crashmatrix.engine.evidence import Evidence, exception_name
from crashmatrix.investigate.bisect.findings import Boundary, CaseBisection
from crashmatrix.model.text import from_to, in_prose
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.bisection import rate_on
from crashmatrix.reports.markup import code, words
from crashmatrix.workflows.triage import details
from crashmatrix.workflows.triage.findings import Investigation, ends_of_span
from crashmatrix.workflows.triage.headline import in_the_newest, release_that_changed


def history(findings: Investigation) -> Iterator[str]:
    for part in (
        _changes,
        _unloadable_after,
        _rates,
        _ends_of_python,
        _of_packages,
        _commits,
        _reservations,
    ):
        yield from part(findings)


def _changes(findings: Investigation) -> Iterator[str]:
    """Tell where the bug began, and what the releases do that neither have it nor pass."""
    releases: dict[tuple[str, str], list[str]] = {}
    for found in findings.blamed:
        for boundary in found.boundaries:
            if phrase := _phrase(boundary, found):
                name = release_that_changed(boundary, with_name=bool(findings.of_packages))
                releases.setdefault(phrase, []).append(name)
    for (opening, closing), names in releases.items():
        yield f"{opening} {in_prose(names)}{closing}"


def _phrase(boundary: Boundary, found: CaseBisection) -> tuple[str, str] | None:
    """Return the words before and after the release, if the boundary needs a line."""
    if boundary.begins_bug:
        if boundary.change == "introduced":
            return "Introduced in", ""
        if boundary.raised:
            return "Begins in", f"; before, it raises {words(boundary.raised)}"
        earlier = found.probes[boundary.before].result
        return "Begins in", f"; before, it ends as {code(earlier.signature or '')}"
    if not boundary.ends_bug or boundary.to is Outcome.PASS:
        return None
    later = found.probes[boundary.after].result
    if boundary.raises:
        return f"It raises {words(boundary.raises)} from", f": {code(later.message[:200])}"
    return "From", f", it ends as {code(later.signature or '')} instead"


def _unloadable_after(findings: Investigation) -> Iterator[str]:
    """Tell of an exception that keeps every release after the bug from loading the program."""
    for found in findings.blamed:
        if not (found.spans and found.spans[-1].evidence is Evidence.BUG):
            continue
        tried = list(found.probes)
        later = (
            tried[tried.index(found.spans[-1].last) + 1 :] if found.spans[-1].last in tried else []
        )
        for version in later:
            result = found.probes[version].result
            if name := exception_name(result):
                where = details.setup(found.probes[version])
                yield f"It raises {words(name)} {where}: {code(result.message[:200])}"
                break
            if not (result.outcome.skipped or found.probes[version].standing.runs):
                probe = found.probes[version]
                why = code(probe.hindrance[:300])
                yield f"It ran {details.setup(probe)}, but that is no evidence: {why}"
                break


def _rates(findings: Investigation) -> Iterator[str]:
    for found in (*findings.of_packages, *findings.of_python):
        for change in found.rate_changes:
            if findings.has_the_crash(found.probes[change.after]):
                before, after = (
                    f"{details.setup(found.probes[version])} ({rate_on(found, version)})"
                    for version in (change.before, change.after)
                )
                yield f"It comes {change.trend} {after} than {before}"


def _ends_of_python(findings: Investigation) -> Iterator[str]:
    spans = [span for each in findings.of_python for span in each.spans]
    same = [each for each in spans if each.evidence is Evidence.BUG]
    if findings.of_packages and spans:
        others = [each.extent for each in spans if each.evidence is Evidence.CLEAN]
        if others:
            yield f"The same packages do not show it on CPython {in_prose(others)}"
    elif len(spans) == 1 and spans[0].first == spans[0].last:
        probes = [probe for found in findings.of_python for probe in found.probes.values()]
        others_ran = sum(bool(probe.tally.groups) for probe in probes) > 1
        yield f"No other release {'gave evidence' if others_ran else 'was tested this way'}"
    else:
        if same and same[0].already_bad:
            yield f"When it began is not known: {same[0].first} is the oldest tested of its series"
        newest = max(spans, key=lambda each: ends_of_span(each)[1], default=None)
        if newest and newest in same:
            yield in_the_newest(newest, findings.of_python)


def _reservations(findings: Investigation) -> Iterator[str]:
    crash = findings.crash
    if crash and crash.result.outcome is Outcome.TIMEOUT and (limit := crash.cell.options.timeout):
        yield f"Note: no run had more than the {limit:g} s of `--timeout`, to see if it is slow"
    probes = (probe for each in findings.bisections for probe in each.probes.values())
    if len({probe.result.signature for probe in probes if findings.has_the_crash(probe)}) > 1:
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
    alike = list(filter(findings.has_the_crash, findings.pythons))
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
        for boundary in found.boundaries:
            if Evidence.BUG in (boundary.from_evidence, boundary.to_evidence):
                commit = details.linked(boundary.after[:12], boundary.compare)
                change = "Fixed" if boundary.is_fix else boundary.change.title()
                line = f"{change} by commit {commit} ({code(boundary.subject or '')})"
                if boundary.untested:
                    line += f", or by one of {len(boundary.untested)} untested ones before it"
                if boundary.raises:
                    line += f"; it raises {words(boundary.raises)} from there"
                yield line
