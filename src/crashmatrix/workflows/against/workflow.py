"""From the working tree's results to the comparison, and its exit status."""

from collections.abc import Sequence

from msgspec.structs import replace

from crashmatrix.engine.sampler import Sampler
from crashmatrix.model.cells import Cell
from crashmatrix.model.comparison import Comparison, Difference, Effect
from crashmatrix.model.progress import Progress
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.store.threads import in_threads
from crashmatrix.workflows.against.baseline import Baseline
from crashmatrix.workflows.against.effects import differences
from crashmatrix.workflows.against.luck import narrowed, settled

_ON_OLD_CODE = "the working tree's test, run on the commit's build"


def compare(
    baseline: Baseline,
    sampler: Sampler,
    runs: Sequence[tuple[Cell, CellResult]],
    progress: Progress,
    jobs: int,
) -> Comparison:
    def compare_one(run: tuple[Cell, CellResult]) -> tuple[CellResult | None, list[Difference]]:
        cell, new = run
        if (earlier := baseline.of(cell)) is None:
            return None, list(differences(None, new))
        old = sampler.measure(earlier)
        found = settled(list(differences(old, new)), (earlier, cell), sampler.measure)
        if old.tests and new.tests:
            found += _proved_by_new_tests(baseline, sampler, cell, new, found)
        progress.step(f"{old.id}: {old.outcome}")
        return old, found

    progress.expect(len(runs))
    compared = dict(in_threads(lambda run: (run[0].id, compare_one(run)), runs, jobs))
    ordered = [compared[cell.id] for cell, _ in runs]
    return Comparison(
        revision=baseline.revision,
        commit=baseline.commit,
        differences=tuple(each for _, found in ordered for each in found),
        cells=tuple(old for old, _ in ordered if old),
    )


def _proved_by_new_tests(
    baseline: Baseline, sampler: Sampler, cell: Cell, new: CellResult, known: list[Difference]
) -> list[Difference]:
    """A fix comes with its test, which the commit does not have."""
    assert new.tests
    edited, told = baseline.edited_files(cell), {each.test for each in known}
    names = [
        each.id
        for each in new.tests.results
        if each.outcome == Outcome.PASS and each.id.partition("::")[0] in edited
        if each.id not in told
    ]
    if not names:
        return []
    earlier = baseline.with_todays_tests(cell)
    wanted, old = set(names), sampler.measure(narrowed(earlier, names))
    fixed = [
        replace(each, note=_ON_OLD_CODE)
        for each in differences(old, new)
        if each.effect is Effect.FIXES and each.test in wanted
    ]
    return settled(fixed, (earlier, cell), sampler.measure)


def exit_status_of(found: Comparison, cells: Sequence[CellResult], status: int) -> int:
    """`status` is what the working tree's cells would give by themselves."""
    effects = {each.effect for each in found.differences}
    if Effect.BREAKS in effects and all(cell.outcome is not Outcome.ERROR for cell in cells):
        return 1
    return 3 if status == 3 or Effect.UNKNOWN in effects else 0
