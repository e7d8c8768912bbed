"""Finding the releases that have the failure, and checking that those beside them do not."""

from collections.abc import Iterator

from msgspec.structs import replace

from crashmatrix.engine.classify.outcome import is_corruption
from crashmatrix.engine.evidence import ANY_FINDING
from crashmatrix.engine.sampler import Sample
from crashmatrix.investigate.axes.published import named_packages
from crashmatrix.investigate.bisect.ends import with_open_end
from crashmatrix.investigate.bisect.findings import Boundary, EndKind
from crashmatrix.investigate.conditions import DEBUG_HOOKS, layouts_of
from crashmatrix.investigate.experiments import runs_to_clear
from crashmatrix.investigate.findings import Failure, Finding, Findings, Hidden, LeftOut, Ranges
from crashmatrix.investigate.symptoms import failure_in
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import CellStopped
from crashmatrix.workflows.triage.context import Context
from crashmatrix.workflows.triage.steps.cause import made_certain
from crashmatrix.workflows.triage.steps.package_ranges import PackageSearch
from crashmatrix.workflows.triage.steps.python_ranges import python_ranges
from crashmatrix.workflows.triage.steps.steady import FIRST_LAYOUTS

_SHARE = 0.15
_HOOKED_RUNS = 3


def find_ranges(context: Context, findings: Findings, failure: Failure) -> Iterator[Finding]:
    """Bisect under valgrind if that makes a flaky crash certain, and else as it is."""
    failing = failure.sample
    if diagnosis := made_certain(context, findings, failure):
        yield diagnosis
        sought = replace(failing.sought, symptoms=(*failing.sought.symptoms, ANY_FINDING))
        checked = replace(diagnosis.checked, sought=sought)
        yield from _ranges_of(context, checked)
        # valgrind runs one thread at a time, so it can hide a race.
        own = failing.cell.options
        fixed = [
            sample.cell.with_options(check=own.check, env=own.env)
            for sample in findings.ranges.first_fixed
        ]
        samples = context.following(failing).measure(fixed, runs_to_clear(failing), _SHARE)
        if not any(sample.standing.has_bug for sample in samples):
            return
        yield from (replace(diagnosis, is_certain=False), Ranges())
    yield from _ranges_of(context, failing)


def check_neighbors(context: Context, findings: Findings, failure: Failure) -> Iterator[Finding]:
    """See whether a release on either side of a range passes only by the luck of its heap."""
    crash, experiments = failure.sample.result, context.following(failure.sample)
    if findings.followed is not failure.sample or not is_corruption(crash.outcome, crash.message):
        return
    own = failure.sample.cell
    hooked = None if DEBUG_HOOKS.holds(own) else DEBUG_HOOKS.switched(own, on=True)

    def shows_it(cell: Cell | None, runs: int) -> bool:
        return cell is not None and failure.is_in(experiments.measure([cell], runs, _SHARE)[0])

    for boundary, neighbor in _clean_neighbors(findings.ranges) if hooked else ():
        cells = [DEBUG_HOOKS.switched(neighbor.cell, on=True), hooked]
        if hooked and all(shows_it(cell, _HOOKED_RUNS) for cell in cells):
            failure = failure_in(experiments.with_rate(hooked), context.claim)
            yield from (Hidden(sample=neighbor, boundary=boundary), failure, Ranges())
            yield from _ranges_of(context, failure.sample)
            break
    for boundary, neighbor in _clean_neighbors(findings.ranges):
        moved = experiments.measure(layouts_of(neighbor.cell)[1:FIRST_LAYOUTS], 1, _SHARE)
        if any(map(failure.is_in, moved)):
            bisections = findings.ranges.bisections
            opened = [with_open_end(found, boundary, EndKind.LAYOUT) for found in bisections]
            yield replace(findings.ranges, bisections=tuple(opened))


def _ranges_of(context: Context, failing: Sample) -> Iterator[Finding]:
    try:
        search = PackageSearch(context, failing) if named_packages(failing.cell) else None
        if search and search.suspects:
            yield from search.ranges()
            return
    except CellStopped as stop:
        yield LeftOut(what="other releases of its packages", why=str(stop), limits_ranges=True)
        return
    yield from python_ranges(context, failing)


def _clean_neighbors(ranges: Ranges) -> list[tuple[Boundary, Sample]]:
    neighbors = []
    for found in ranges.blamed:
        for boundary in found.boundaries:
            if boundary.clean_side:
                neighbors.append((boundary, found.probes[boundary.clean_side]))
    return neighbors
