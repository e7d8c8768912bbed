"""Whether a crash hangs on the heap's layout, which a path's length or a flag can move."""

from msgspec.structs import replace

from crashmatrix.engine.classify.outcome import is_corruption
from crashmatrix.engine.evidence import Evidence
from crashmatrix.engine.sampler import Sample
from crashmatrix.model.cells import Cell
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.workflows.triage import variants
from crashmatrix.workflows.triage.experiments import MAX_RUNS, Experiments, runs_to_clear
from crashmatrix.workflows.triage.findings import Investigation, LayoutCheck

_SHARE = 0.1
_LAYOUTS_OF_A_HANG = 3
_HOOKED_RUNS = 3


def examine_layouts(
    experiments: Experiments, given: Cell, crash: Sample
) -> tuple[LayoutCheck | None, Cell]:
    """Also the cell to go on with: the crash's, or one whose allocator makes it certain.

    `given` is on the same interpreter as the crash, but has no setting that triage added.
    """
    count = _LAYOUTS_OF_A_HANG if crash.standing.outcome is Outcome.TIMEOUT else None

    def layouts(cell: Cell, runs: int) -> tuple[list[Cell], list[Cell], int]:
        """Those with the bug, those without it, and how many gave no answer."""
        samples = experiments.measure(variants.layouts_of(cell)[:count], runs, _SHARE)
        crashing = [each.cell for each in samples if each.standing.has_bug]
        clean = [each.cell for each in samples if each.standing.evidence is Evidence.CLEAN]
        return crashing, clean, len(samples) - len(crashing) - len(clean)

    fixed = variants.ignores_variables(given)
    # The debug allocator hides the dependence, so it is looked for without that too.
    usual = [] if fixed else [variants.with_allocator(given, "default")]
    layout, runs = None, runs_to_clear(crash) if crash.standing.rate.passes else 2
    for cell in {each.id: each for each in (given, *usual)}.values():
        crashing, clean, missed = layouts(cell, runs)
        examined = LayoutCheck(
            allocator=variants.allocator_of(cell),
            tried=len(crashing) + len(clean),
            crashed=len(crashing),
            missed=missed,
            sensitive=bool(crashing and clean) and _differ(experiments, crashing[0], clean[0]),
        )
        if examined.sensitive:
            for name in [] if fixed else variants.other_allocators(cell):
                certain = variants.with_allocator(given, name)
                crashing, clean, _ = layouts(certain, 1)
                steady = len(crashing) >= examined.tried and not clean
                if steady and not experiments.rated(certain).standing.rate.passes:
                    return replace(examined, certain_with=f"{variants.ALLOCATOR}={name}"), certain
            return examined, crash.cell
        if layout is None and examined.tried > 1 and crashing:
            layout = examined
    return layout, crash.cell


def fix_that_only_hides(experiments: Experiments, known: Investigation) -> Sample | None:
    """A release past the crash's range that has it again once freed memory is overwritten."""
    assert known.crash
    crash = known.crash.result
    if not (
        is_corruption(crash.outcome, crash.message) and (hooked := variants.hooked(known.cell))
    ):
        return None
    for sample in known.first_clean:
        cells = (variants.with_allocator(sample.cell, "debug"), hooked)
        if all(experiments.measure([e], _HOOKED_RUNS, _SHARE)[0].standing.has_bug for e in cells):
            return sample
    return None


def _differ(experiments: Experiments, crashing: Cell, clean: Cell) -> bool:
    """A flaky crash also spares some layouts, but not for long."""
    if (runs := runs_to_clear(experiments.rated(crashing))) > MAX_RUNS:
        return False
    # Its runs so far are why it was picked among many, so they prove nothing.
    runs += experiments.sample(clean).standing.runs
    spared = experiments.measure([clean], runs, _SHARE)[0].standing
    return not spared.has_bug and spared.count(Evidence.CLEAN) >= runs
