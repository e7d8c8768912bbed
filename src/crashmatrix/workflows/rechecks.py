"""For a run of many packages: repeat what seems to have got worse, as `--against` would."""

from collections.abc import Sequence

from crashmatrix.engine.ledger import Execution
from crashmatrix.engine.sampler import Sampler
from crashmatrix.model.breakage import Recheck
from crashmatrix.model.cells import Cell
from crashmatrix.model.progress import Progress
from crashmatrix.reports.breakage.findings import compared_cells, suspects
from crashmatrix.reports.breakage.sides import PackageCell
from crashmatrix.reports.runs import Run
from crashmatrix.store.threads import in_threads
from crashmatrix.workflows.against.more_runs import settled


def rechecks_of(
    run: Run, cells: Sequence[Cell], sampler: Sampler, progress: Progress, jobs: int
) -> tuple[Recheck, ...]:
    cells_by_id = {cell.id: cell for cell in cells}

    def recheck(sides: tuple[PackageCell, PackageCell]) -> list[Recheck]:
        old, new = sides[0].result, sides[1].result
        both = cells_by_id[old.id], cells_by_id[new.id]
        with progress.activity(f"running {new.repro}'s new failures again"):
            pairs = settled(both, old, new, sampler.measure, only=suspects(*sides))
        return [
            Recheck(
                id=new.id,
                baseline=old.id,
                test=pair.test,
                effect=pair.effect,
                before=pair.old.counts,
                after=pair.new.counts,
            )
            for pair in pairs
            if pair.conclusion and pair.old and pair.new
        ]

    # A cell may be on both sides, and only one thread may add to its runs.
    by_package: dict[str, list[tuple[PackageCell, PackageCell]]] = {}
    for sides in compared_cells(run):
        if suspects(*sides):
            by_package.setdefault(sides[1].result.repro, []).append(sides)
    for result in run.cells:
        cell = cells_by_id[result.id]
        if result.repro in by_package and not sampler.ledger.tally(cell).groups:
            # A resumed run read this result from its file, and further runs must add to it.
            sampler.ledger.enter(cell, Execution(result=result))

    def recheck_package(package: str) -> list[Recheck]:
        of_package = []
        for sides in by_package[package]:
            of_package += recheck(sides)
        return of_package

    rechecks = []
    for found in in_threads(recheck_package, list(by_package), jobs):
        rechecks += found
    return tuple(rechecks)
