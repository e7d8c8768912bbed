"""The comment's lines on crashes that were seen, and that no other line accounts for."""

from collections.abc import Iterator

from crashmatrix.engine.evidence import Evidence, evidence
from crashmatrix.engine.sampler import Sample
from crashmatrix.investigate.findings import (
    ConditionEffect,
    Failure,
    Findings,
    Variation,
)
from crashmatrix.model.results import CellResult
from crashmatrix.model.text import listed
from crashmatrix.model.vocabulary import Check, Outcome
from crashmatrix.reports.findings import phrases, ranges
from crashmatrix.reports.markup import code

_MAX_SIGNATURES, _MAX_PLACES = 3, 4


def other_crashes(findings: Findings) -> Iterator[str]:
    """Yield one line for each outcome."""
    told = _covered_signatures(findings)
    signatures: dict[Outcome, dict[str, None]] = {}
    places: dict[Outcome, dict[str, None]] = {}
    for sample in findings.samples.values():
        for run in (group.first for group in sample.tally.groups):
            if run.signature not in told and _is_unaccounted_for(run, sample, findings):
                signatures.setdefault(run.outcome, {})[code(run.signature or "")] = None
                place = phrases.setup_of(sample).removeprefix("on ")
                places.setdefault(run.outcome, {})[place] = None
    for outcome, seen in signatures.items():
        where, what = listed([*places[outcome]], _MAX_PLACES), listed([*seen], _MAX_SIGNATURES)
        yield f"Also seen {'' if where.startswith('with ') else 'on '}{where}: {what}"


def _covered_signatures(findings: Findings) -> set[str | None]:
    """Return the signatures that the lines on variations and on ranges already cover."""
    samples = []
    for variation in findings.all(Variation):
        if variation.result and variation.effect is not ConditionEffect.UNTESTED:
            samples.append(findings.samples[variation.result])
    for found in findings.ranges.blamed:
        for boundary in found.boundaries:
            if boundary.ends_bug or (boundary.begins_bug and not boundary.clean_side):
                samples.append(
                    found.probes[boundary.after if boundary.ends_bug else boundary.before]
                )
    return {sample.result.signature for sample in samples}


def _is_unaccounted_for(run: CellResult, sample: Sample, findings: Findings) -> bool:
    """Tell whether a run has a crash that the rest of the comment does not account for."""
    failure, found, kind = findings.last(Failure), findings.ranges, evidence(run, sample.sought)
    if not run.outcome.is_fatal or kind is Evidence.NONE:
        return False
    if sample.cell.check not in (Check.NONE, findings.cell.check):
        # A finding has its own line, and a timeout or a lack of memory may be valgrind's.
        return run.outcome.crashed and not (failure or run.cause)
    if not (failure and kind is Evidence.BUG and failure.is_in(sample)):
        return True
    outcomes = ranges.outcomes_in([*found.of_packages, *found.of_python])
    if run.outcome not in (*outcomes, failure.sample.result.outcome):
        return True
    affected: set[str] = set()
    for bisection in () if found.of_packages else found.of_python:
        affected.update(version.removesuffix("t") for version in bisection.versions_with_bug)
    return bool(affected) and sample.cell.choice.release not in affected
