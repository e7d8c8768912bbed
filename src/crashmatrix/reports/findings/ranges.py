"""Sentences about a bug's ranges and their ends. An open end never reads like a boundary."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

from crashmatrix.engine.evidence import Evidence, evidence, exception_name
from crashmatrix.engine.sampler import Sample
from crashmatrix.investigate.bisect.findings import Boundary, CaseBisection, EndKind, RangeEnd
from crashmatrix.investigate.findings import PYTHON
from crashmatrix.model.text import counted, from_to, in_prose, listed
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.findings.phrases import python_of, quoted, setup_of
from crashmatrix.reports.markup import words

# Why a release beyond an open end tells nothing. Each follows the release's name.
_REASONS = {
    EndKind.NO_WHEEL: "has no wheel for the Pythons that were used",
    EndKind.UNAVAILABLE: "could not be had",
    EndKind.HELD_BACK: "cannot be installed with the other packages",
    EndKind.OUT_OF_TIME: "was not settled before time ran out",
    EndKind.UNRELATED_ERROR: "fails in another way",
    EndKind.UNCONFIRMED: "was not run often enough to tell",
    EndKind.OTHER_CONDITIONS: "passes, but could not be run with the same Python and packages",
    EndKind.OTHER_TESTS: "passes, but with its own version of the test",
    EndKind.LAYOUT: "passes, but crashes too once the heap is laid out differently",
}


def axis_name(axis: str) -> str:
    return "CPython" if axis == PYTHON else words(axis)


def extent_of(bisections: Sequence[CaseBisection]) -> str:
    """Name the ranges of the bug, as in "1.2 (or earlier) to 1.4 and 2.0"."""
    ranges: list[tuple[str, str]] = []
    for found in bisections:
        for span in found.spans_with_bug:
            # Where another failure follows directly, the headline goes on to tell of that.
            is_told = any(span.last == end.before for end in found.boundaries if not end.untested)
            older = " (or earlier)" if _is_open(span.older_end) else ""
            newer = " (or later)" if _is_open(span.newer_end) and not is_told else ""
            first, last = span.first + older, span.last + newer
            if span.continues:  # a change of its rate does not end a range
                first = ranges.pop()[0]
            elif span.first == span.last:
                marks = " (and perhaps others)" if older and newer else older + newer
                first = last = span.first + marks
            ranges.append((first, last))
    return in_prose([from_to(*ends) for ends in ranges])


def fix_sentences(bisections: Sequence[CaseBisection], *, with_names: bool) -> Iterator[str]:
    """Yield a sentence on where the bug was fixed, and on where it became another failure."""
    fixed, others = [], dict[str, list[str]]()
    for found in bisections:
        for boundary in (boundary for boundary in found.boundaries if boundary.ends_bug):
            name = _later_release(boundary, with_name=with_names)
            if boundary.is_fix:
                fixed.append(name)
            elif boundary.raises:
                others.setdefault(f"It raises {words(boundary.raises)} from", []).append(name)
            elif boundary.to.is_fatal:
                others.setdefault("It gives way to a different crash in", []).append(name)
            else:
                kind = "build error" if boundary.to is Outcome.BUILD_ERROR else "failure"
                others.setdefault(f"It gives way to another {kind} in", []).append(name)
    if fixed:
        yield f"Fixed in {in_prose(fixed)}."
    for opening, names in others.items():
        yield f"{opening} {in_prose(names)}, which does not show a fix."


def still_there(found: CaseBisection) -> str | None:
    """Say that the newest release has the bug, without passing an older crash off as the same."""
    span = found.spans[-1] if found.spans else None
    if not (span and span.newer_end and span.newer_end.kind is EndKind.NEWEST):
        return None
    if any(other.outcomes[0].is_fatal and not other.older_end for other in found.spans):
        return f"The newest tested, {span.last}, has this crash"
    return f"Still there in {span.last}, the newest tested"


def changes(bisections: Sequence[CaseBisection], *, with_names: bool) -> Iterator[str]:
    """Yield where the bug was introduced, and how later releases end if they do not pass."""
    releases: dict[tuple[str, str], list[str]] = {}
    for found in bisections:
        for boundary in found.boundaries:
            if phrase := _phrase(boundary, found):
                name = _later_release(boundary, with_name=with_names)
                releases.setdefault(phrase, []).append(name)
    for (opening, closing), names in releases.items():
        yield f"{opening} {in_prose(names)}{closing}"


def open_ends(found: CaseBisection) -> Iterator[str]:
    """Yield why a range may reach further than it was measured."""
    name = "" if found.axis == PYTHON else f"{words(found.axis)} "
    introduced = {boundary.after for boundary in found.boundaries if boundary.clean_side}
    ended = {boundary.before for boundary in found.boundaries}
    for span in found.spans_with_bug:
        older, newer = span.older_end, span.newer_end
        if older and older.kind is EndKind.OLDEST:
            yield f"When it began is not known: {name}{span.first} is the oldest tested"
        elif older and _is_open(older) and span.first not in introduced:
            yield f"It may be older than {name}{span.first}. {_why_open(older, found)}"
        if newer and _is_open(newer) and span.last not in ended:
            yield f"It may go on after {name}{span.last}. {_why_open(newer, found)}"


def outcomes_by_release(found: CaseBisection) -> str | None:
    """List the bug's outcomes by release, or return None if all releases end alike."""
    releases: dict[str, list[str]] = {}
    affected = set(found.versions_with_bug)
    for version, probe in found.probes.items():
        if version in affected and probe.standing.has_bug:
            releases.setdefault(" or ".join(_outcomes_of(probe)), []).append(version)
    if len(releases) < 2:
        return None
    told = [f"as {outcomes} on {in_prose(versions)}" for outcomes, versions in releases.items()]
    return f"It ends {'; '.join(told)}"


def as_ranges(chosen: Sequence[str], versions: Sequence[str]) -> str:
    """Name some of the ordered `versions`, as in "3.12.3 to 3.12.7, 3.12.9"."""
    stretches = []
    for is_chosen, group in groupby(versions, set(chosen).__contains__):
        if is_chosen:
            neighbors = list(group)
            stretches.append(from_to(neighbors[0], neighbors[-1]))
    return listed(stretches, 30)


def luck_of(boundary: Boundary) -> str:
    """Say how likely it is that luck made the two sides of a boundary differ."""
    risk = 1 - boundary.confidence
    percent = "under 0.1%" if risk < 0.001 else f"{math.ceil(round(1000 * risk, 6)) / 10:g}%"
    return f"the chance that this is luck: {percent}"


def rate_on(found: CaseBisection, version: str) -> str:
    """Say how often a version fails, as in "6 of 60 runs"."""
    rate = found.probes[version].standing.rate
    return f"{rate.failures} of {counted(rate.runs, 'run')}"


def rate_changes(found: CaseBisection) -> Iterator[str]:
    affected = found.versions_with_bug
    for change in found.rate_changes:
        if change.after in affected:
            before, after = (
                f"{setup_of(found.probes[version])} ({rate_on(found, version)})"
                for version in (change.before, change.after)
            )
            yield f"It comes {change.trend} {after} than {before}"


def outcomes_in(bisections: Sequence[CaseBisection]) -> list[Outcome]:
    """Return every way in which the bug has ended."""
    outcomes: list[Outcome] = []
    for found in bisections:
        for version in found.versions_with_bug:
            outcomes += _outcomes_of(found.probes[version]) if version in found.probes else ()
    return list(dict.fromkeys(outcomes))


def _outcomes_of(sample: Sample) -> list[Outcome]:
    runs = (group.first for group in sample.tally.groups)
    return sorted({run.outcome for run in runs if evidence(run, sample.sought) is Evidence.BUG})


def _is_open(end: RangeEnd | None) -> bool:
    return end is not None and end.kind in _REASONS


def _why_open(end: RangeEnd, found: CaseBisection) -> str:
    reason = f"{axis_name(found.axis)} {end.neighbor} {_REASONS[end.kind]}"
    if not (probe := found.probes.get(end.neighbor or "")):
        return reason
    result = probe.result
    if end.kind is EndKind.UNRELATED_ERROR and (name := exception_name(result)):
        return f"It raises {words(name)} {setup_of(probe)}: {quoted(result.message)}"
    if end.kind is EndKind.UNRELATED_ERROR:
        if not probe.standing.runs:
            return f"It ran {setup_of(probe)}, but that is no evidence: {quoted(probe.hindrance)}"
        return f"{reason}: {quoted(result.signature or result.message)}"
    return f"{reason} ({probe} on {python_of(probe)})" if probe.standing.runs else reason


def _later_release(boundary: Boundary, *, with_name: bool) -> str:
    """Name the first release after the boundary, as in "numpy 2.1" or just "2.1"."""
    name = axis_name(boundary.axis)
    if not boundary.untested:
        return f"{name} {boundary.after}" if with_name else boundary.after
    release = f"a release of {name}" if with_name else "a release"
    return f"{release} after {boundary.before} (by {boundary.after})"


def _phrase(boundary: Boundary, found: CaseBisection) -> tuple[str, str] | None:
    """Return the words before and after the release, if the boundary needs a line."""
    if boundary.begins_bug and boundary.clean_side:
        return (
            "Introduced in",
            f"; before, it raises {words(boundary.raised)}" if boundary.raised else "",
        )
    if not boundary.ends_bug or boundary.to is Outcome.PASS:
        return None
    later = found.probes[boundary.after].result
    if boundary.raises:
        return f"It raises {words(boundary.raises)} from", f": {quoted(later.message)}"
    if later.closest_line:
        return "From", f", it prints {quoted(later.closest_line)} instead"
    return "From", f", it ends as {quoted(later.signature or '')} instead"
