"""The steps of a triage: find the crash, make it steady, bisect it, and see what matters."""

from collections.abc import Sequence

from msgspec.structs import replace

from crashmatrix.interpreters.resolve import Resolver
from crashmatrix.model.cells import Cell, Choice
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.workflows.bisect.answer import Bisection
from crashmatrix.workflows.bisect.evidence import Rate
from crashmatrix.workflows.triage import variants
from crashmatrix.workflows.triage.discover import Discovery, discover
from crashmatrix.workflows.triage.factors import Factors
from crashmatrix.workflows.triage.findings import Findings
from crashmatrix.workflows.triage.lab import Lab
from crashmatrix.workflows.triage.layout import RATE_CRASHES, examine_layouts
from crashmatrix.workflows.triage.ranges import bisect_all, holds
from crashmatrix.workflows.triage.symptoms import MAX_RUNS, is_crash, is_symptom, rate_of

_RATE_SHARE = 0.1


def investigate(lab: Lab, resolver: Resolver, given: Cell, releases: list[Choice]) -> Findings:
    """`releases` are oldest first, and `given` is the case on any of them."""
    found = discover(lab, resolver, given, releases)
    findings = Findings(cell=given, attempts=found.attempts, obstacle=found.obstacle)
    if found.cell:
        findings = _examine(lab, resolver, findings, found)
        findings = replace(findings, left_out=_series_without(found, releases))
    elif _ends_in_several_ways(found):
        findings = replace(findings, bisections=bisect_all(lab, given, releases, Rate()))
    probes = [probe for each in findings.bisections for probe in each.probes.values()]
    shown = [findings.crash, *(each.result for each in findings.variations)]
    return replace(findings, cells=_merged([*lab.results, *probes, *filter(None, shown)]))


def _series_without(found: Discovery, releases: Sequence[Choice]) -> tuple[str, ...]:
    """The crash needs a kind of build that not every series has."""
    covered = set(map(variants.series_of, found.releases))
    series = [
        each for each in dict.fromkeys(map(variants.series_of, releases)) if each not in covered
    ]
    text = f"Python {', '.join(series)}: no provider has the build that the crash needs prebuilt"
    return (text,) if series else ()


def _ends_in_several_ways(found: Discovery) -> bool:
    """No crash, but an exception or a failed build on some releases: that has a range too."""
    outcomes = {each.outcome for each in found.attempts[0].results if each.counts}
    return not found.obstacle and Outcome.PASS in outcomes and len(outcomes) > 1


def _examine(lab: Lab, resolver: Resolver, findings: Findings, found: Discovery) -> Findings:
    assert found.cell is not None
    cell, plain = found.cell, replace(findings.cell, choice=found.cell.choice)
    crash = _rated(lab, cell)
    if crash is None:
        return replace(findings, obstacle="the crash was seen once, and then the harness failed")
    if cell != plain and crash.flaky:
        # A flaky crash may have turned up under a setting by chance.
        without = lab.one(plain, crash.runs, crashes=RATE_CRASHES, share=_RATE_SHARE)
        if without and is_symptom(without, cell.case) and without.rate >= crash.rate / 2:
            cell, crash = plain, without
    layout = None
    if is_crash(crash.outcome):
        layout, steady = examine_layouts(lab, plain, cell, crash)
        if steady != cell and (certain := _rated(lab, steady)):
            cell, crash = steady, certain

    releases = list(found.releases)
    bisections = bisect_all(lab, cell, releases, rate_of(crash))
    affected = _affected(bisections, releases, crash)
    variations = Factors(lab, resolver, cell, crash, affected).variations()
    return replace(
        findings,
        cell=lab.timed(cell),
        crash=crash,
        bisections=bisections,
        layout=layout,
        variations=tuple(variations),
    )


def _rated(lab: Lab, cell: Cell) -> CellResult | None:
    result = lab.one(cell, MAX_RUNS, crashes=RATE_CRASHES, share=_RATE_SHARE)
    return result if is_symptom(result, cell.case) else None


def _affected(
    bisections: Sequence[Bisection], releases: Sequence[Choice], crash: CellResult
) -> list[Choice]:
    spans = [span for each in bisections for span in each.spans if crash.outcome in span.outcomes]
    return [each for each in releases if any(holds(span, each.release) for span in spans)]


def _merged(results: Sequence[CellResult]) -> tuple[CellResult, ...]:
    """One result for each cell: a failure if there was one, and then the one with most runs."""

    def weight(result: CellResult) -> tuple[bool, bool, int]:
        return is_crash(result.outcome), bool(result.counts), result.runs

    best: dict[str, CellResult] = {}
    for result in results:
        best[result.id] = max(best.get(result.id, result), result, key=weight)
    return tuple(best.values())
