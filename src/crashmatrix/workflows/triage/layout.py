"""Whether a crash hangs on the heap's layout, which a path's length or a flag can move."""

from msgspec.structs import replace

from crashmatrix.model.cells import Cell
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.workflows.triage import variants
from crashmatrix.workflows.triage.findings import LayoutCheck
from crashmatrix.workflows.triage.lab import Lab
from crashmatrix.workflows.triage.symptoms import MAX_RUNS, has_run, is_symptom, runs_to_clear

RATE_CRASHES = 20
_SHARE = 0.1
_LAYOUTS_OF_A_HANG = 3


def examine_layouts(
    lab: Lab, given: Cell, found: Cell, crash: CellResult
) -> tuple[LayoutCheck | None, Cell]:
    """Also the cell to go on with: `found`, or one whose allocator makes the crash certain.

    `given` is on the same interpreter as `found`, but has no setting that triage added.
    """
    count = _LAYOUTS_OF_A_HANG if crash.outcome is Outcome.TIMEOUT else None

    def grid(cell: Cell, runs: int) -> tuple[list[Cell], list[Cell]]:
        cells = variants.layouts_of(cell)[:count]
        pairs = list(zip(cells, lab.measure(cells, runs, share=_SHARE), strict=True))
        return (
            [each for each, result in pairs if is_symptom(result, cell.case)],
            [e for e, r in pairs if has_run(r, cell.case) and not is_symptom(r, cell.case)],
        )

    fixed = variants.ignores_variables(given)
    # The debug allocator hides the dependence, so it is looked for without that too.
    usual = [] if fixed else [variants.with_allocator(given, "default")]
    layout = None
    for cell in {each.id: each for each in (given, *usual)}.values():
        crashing, passing = grid(cell, runs_to_clear(crash) if crash.flaky else 2)
        sensitive = bool(crashing and passing) and _differ(lab, crashing[0], passing[0])
        examined = LayoutCheck(
            allocator=variants.allocator_of(cell),
            tried=len(crashing) + len(passing),
            crashed=len(crashing),
            missed=len(variants.layouts_of(cell)[:count]) - len(crashing) - len(passing),
            sensitive=sensitive,
        )
        if sensitive:
            for name in [] if fixed else variants.other_allocators(cell):
                certain = variants.with_allocator(given, name)
                if len(grid(certain, 1)[0]) >= examined.tried:
                    setting = f"{variants.ALLOCATOR}={name}"
                    return replace(examined, certain_with=setting), certain
            return examined, found
        if layout is None and examined.tried > 1 and crashing:
            layout = examined
    return layout, found


def _differ(lab: Lab, crashing: Cell, passing: Cell) -> bool:
    """A flaky crash also spares some layouts, but not for long."""
    crash = lab.one(crashing, MAX_RUNS, crashes=RATE_CRASHES, share=_SHARE)
    if crash is None or not is_symptom(crash, crashing.case):
        return False
    runs = runs_to_clear(crash)
    spared = lab.one(passing, runs, share=_SHARE) if runs <= MAX_RUNS else None
    return spared is not None and spared.runs >= runs and not is_symptom(spared, passing.case)
