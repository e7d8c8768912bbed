"""From the working tree's results to the comparison, and its exit status."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from crashmatrix.engine.ledger import Execution
from crashmatrix.engine.sampler import Sampler
from crashmatrix.environments.projects.its_tests import is_for_tests
from crashmatrix.model.cells import Cell
from crashmatrix.model.comparison import Comparison, Difference, Effect
from crashmatrix.model.progress import Progress
from crashmatrix.model.results import CellResult
from crashmatrix.model.suites import outcomes_in
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.diff.effects import Pair, pairs_of
from crashmatrix.store.threads import in_threads
from crashmatrix.workflows.against.baseline import Baseline
from crashmatrix.workflows.against.more_runs import settled

_TEST_CHANGED = "the tests have changed, and this one passes on the commit's build too"
_ON_OLD_CODE = "the working tree's test, run on the commit's build"


def compare(
    baseline: Baseline,
    sampler: Sampler,
    runs: Sequence[tuple[Cell, CellResult]],
    progress: Progress,
    jobs: int,
) -> Comparison:
    """Run each cell at the commit too, and tell what the working tree does to it."""

    def compare_one(run: tuple[Cell, CellResult]) -> tuple[CellResult | None, list[Difference]]:
        cell, new = run
        if (earlier := baseline.of(cell)) is None:
            return None, _differences(cell, pairs_of(None, new))
        if not sampler.ledger.tally(cell).groups:
            # A resumed run read this result from its file, and further runs must add to it.
            sampler.ledger.enter(cell, Execution(result=new))
        old = sampler.measure(earlier)
        pairs = settled((earlier, cell), old, new, sampler.measure)
        if old.tests and new.tests:
            pairs = _without_weakened_tests(baseline, sampler, cell, pairs)
            told = {pair.test for pair in pairs if pair.effect}
            pairs += _proved_by_new_tests(baseline, sampler, cell, new, told)
        if new.untranslated and old.projects:
            pairs += _of_unbuilt_edits(baseline.edited_files(cell), old, new)
        progress.step(f"{old.id}: {old.outcome}")
        return old, _differences(cell, pairs)

    progress.expect(len(runs))
    compared = dict(in_threads(lambda run: (run[0].id, compare_one(run)), runs, jobs))
    ordered = [compared[cell.id] for cell, _ in runs]
    differences: list[Difference] = []
    for _, found in ordered:
        differences += found
    return Comparison(
        revision=baseline.revision,
        commit=baseline.commit,
        differences=tuple(differences),
        cells=tuple(old for old, _ in ordered if old),
    )


def _differences(cell: Cell, pairs: Iterable[Pair]) -> list[Difference]:
    return [difference for pair in pairs if (difference := pair.as_difference(cell.id))]


def _of_unbuilt_edits(edited: set[str], old: CellResult, new: CellResult) -> list[Pair]:
    """Tell of each edited .pyx whose edit never reached the C that was compiled."""
    pairs = []
    for name in edited.intersection(new.untranslated):
        if edited.isdisjoint(name.removesuffix("pyx") + suffix for suffix in ("c", "cpp")):
            note = f"{name} has changed, but its C was not made again; add --build-with cython"
            pairs.append(Pair(test=None, old=old, new=new, effect=Effect.UNKNOWN, note=note))
    return sorted(pairs, key=lambda pair: pair.note)


def _without_weakened_tests(
    baseline: Baseline, sampler: Sampler, cell: Cell, pairs: list[Pair]
) -> list[Pair]:
    """Withdraw each fix whose test passes only because the tests were edited."""
    fixed = [pair.old for pair in pairs if pair.effect is Effect.FIXES and pair.old]
    if not (fixed and any(map(is_for_tests, baseline.edited_files(cell)))):
        return pairs
    # The whole suite, since a crash may need earlier tests; and as often as a flaky one needed.
    repeat = max(old.runs if old.flaky else 1 for old in fixed)
    earlier = baseline.with_todays_tests(cell).with_options(repeat=max(repeat, cell.repeat))
    tests = sampler.measure(earlier).tests
    outcomes = outcomes_in(tests) if tests else {}
    checked = []
    for pair in pairs:
        if pair.effect is Effect.FIXES and outcomes.get(pair.test or "") is Outcome.PASS:
            checked.append(replace(pair, effect=Effect.CHANGES, note=_TEST_CHANGED))
        else:
            checked.append(pair)
    return checked


def _proved_by_new_tests(
    baseline: Baseline, sampler: Sampler, cell: Cell, new: CellResult, told: set[str | None]
) -> list[Pair]:
    """Run new and edited tests on the commit's build, since a fix comes with its test."""
    assert new.tests
    edited = baseline.edited_files(cell)
    names = []
    for entry in new.tests.results:
        is_edited = entry.id.partition("::")[0] in edited
        if entry.outcome == Outcome.PASS and is_edited and entry.id not in told:
            names.append(entry.id)
    if not names:
        return []
    earlier = baseline.with_todays_tests(cell)
    old = sampler.measure(earlier.with_only_tests(names))
    pairs = settled((earlier, cell), old, new, sampler.measure, only=set(names))
    return [replace(pair, note=_ON_OLD_CODE) for pair in pairs if pair.effect is Effect.FIXES]


def exit_status_of(found: Comparison, cells: Sequence[CellResult], status: int) -> int:
    """Return the exit status. `status` is what the working tree's cells give by themselves."""
    effects = {difference.effect for difference in found.differences}
    if Effect.BREAKS in effects and all(cell.outcome is not Outcome.ERROR for cell in cells):
        return 1
    return 3 if status == 3 or Effect.UNKNOWN in effects else 0
