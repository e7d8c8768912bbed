"""Asking for more runs of both sides, until `compare` can decide or the runs are used up."""

from collections.abc import Callable, Container, Sequence

from crashmatrix.investigate.compare import Change
from crashmatrix.investigate.sides import Side
from crashmatrix.model.cells import Cell
from crashmatrix.model.comparison import Effect
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.diff.effects import Pair, pairs_of, passing_share

# The runs that each side has after each round. Every look at the runs gives luck another chance,
# so there are few. Five against five prove a steady difference, and so do 2 hangs against 15.
_ROUNDS = (2, 5, 15, 30)
_MOST_RUNS_OF_A_SUITE = 15
_STEADY_RUNS = 5

Measure = Callable[[Cell], CellResult]
# The commit's cell, and the working tree's.
CellPair = tuple[Cell, Cell]


def settled(
    cells: CellPair,
    old: CellResult,
    new: CellResult,
    measure: Measure,
    only: Container[str | None] | None = None,
) -> list[Pair]:
    """Compare two results, and add runs while that is undecided. `only` selects some tests."""

    def selected_pairs() -> list[Pair]:
        return [pair for pair in pairs_of(old, new) if only is None or pair.test in only]

    pairs, is_suite = selected_pairs(), bool(cells[1].case.suite)
    by_themselves: dict[str | None, Pair] = {}
    tests = [pair for pair in pairs if is_suite and "::" in (pair.test or "") and _is_open(pair)]
    # A test that hangs would cost a timeout in each run of the others.
    for hangs in (False, True):
        group = [pair for pair in tests if _has_hung(pair) is hangs]
        by_themselves |= _settled_by_themselves(group, cells, measure)
    for runs in _ROUNDS:
        waiting = [pair for pair in pairs if pair.test not in by_themselves and _is_open(pair)]
        if is_suite:
            waiting = [pair for pair in waiting if _is_worth_a_whole_suite(pair, runs)]
        if not waiting:
            break
        old, new = _measured(cells, waiting, runs, measure)
        # These runs may also show something that the first did not.
        pairs = selected_pairs()
    return [_graver(by_themselves.get(pair.test, pair), pair) for pair in pairs]


def _settled_by_themselves(
    firsts: Sequence[Pair], cells: CellPair, measure: Measure
) -> dict[str | None, Pair]:
    """Run tests without the rest of their suite. Leave out those that behave otherwise there."""
    found: dict[str | None, Pair] = {}
    waiting = {first.test or "": first for first in firsts}
    latest = dict(waiting)
    for runs in _ROUNDS:
        if not waiting:
            break
        names = list(waiting)
        apart = cells[0].with_only_tests(names), cells[1].with_only_tests(names)
        results = _measured(apart, [latest[name] for name in names], runs, measure)
        pairs = {pair.test: pair for pair in pairs_of(*results)}
        for name in names:
            pair = pairs.get(name)
            if pair and _repeats(waiting[name], pair):
                found[name] = latest[name] = pair
                is_over = not _is_open(pair)
            else:
                found.pop(name, None)
                varies = pair and any(side and side.flaky for side in (pair.old, pair.new))
                is_over = runs >= _STEADY_RUNS and not varies
            if is_over:
                del waiting[name]
    return found


def _measured(
    cells: CellPair, waiting: Sequence[Pair], runs: int, measure: Measure
) -> tuple[CellResult, CellResult]:
    old_runs = max(_runs_for(pair.old, pair.new, runs) for pair in waiting)
    new_runs = max(_runs_for(pair.new, pair.old, runs) for pair in waiting)
    old, new = (
        measure(cell.with_options(repeat=max(wanted, cell.repeat)))
        for cell, wanted in zip(cells, (old_runs, new_runs), strict=True)
    )
    return old, new


def _runs_for(result: CellResult | None, other: CellResult | None, runs: int) -> int:
    """Spare a side that always hangs: runs of the other side tell as much, and cost less."""
    assert result and other
    few_runs = Side(result, None).standing.few_runs
    if few_runs and not result.flaky and other.outcome is not result.outcome:
        return min(runs, few_runs)
    return runs


def _is_open(pair: Pair) -> bool:
    """Tell whether further runs could change what is told of the pair."""
    found, old, new = pair.conclusion, pair.old, pair.new
    if not (found and old and new) or Outcome.BUILD_ERROR in (old.outcome, new.outcome):
        return False
    if found.needs_more_runs:
        return True
    if not found.looks_alike or new.outcome is Outcome.PASS:
        return False
    if found.change is Change.FLAKY:
        return min(old.runs, new.runs) < _STEADY_RUNS or passing_share(new) < passing_share(old)
    # One failure on each side may be a rare one that has become the rule.
    may_be_rare = new.verdict.unexpected or new.expected_flaky
    return may_be_rare and old.runs < _ROUNDS[0] and not _has_hung(pair)


def _is_worth_a_whole_suite(pair: Pair, runs: int) -> bool:
    """Tell whether repeating the whole suite, which may be slow, is likely to prove something."""
    assert pair.old and pair.new
    if runs > _MOST_RUNS_OF_A_SUITE:
        return False
    if not (pair.old.flaky or pair.new.flaky):
        return True
    if runs > _STEADY_RUNS:
        return passing_share(pair.new) <= passing_share(pair.old) / 2
    return pair.effect is Effect.UNKNOWN or pair.new.outcome.is_fatal


def _has_hung(pair: Pair) -> bool:
    return any(side and Outcome.TIMEOUT in side.counts for side in (pair.old, pair.new))


def _repeats(first: Pair, again: Pair) -> bool:
    """Tell whether each side has shown, without the rest of the suite, what it showed within."""
    return all(
        within is not None and alone is not None and within.counts.keys() <= alone.counts.keys()
        for within, alone in ((first.old, again.old), (first.new, again.new))
    )


def _graver(alone: Pair, within: Pair) -> Pair:
    """Prefer a test's runs by itself, unless later runs of its suite have proved a break."""
    is_proved = within.effect is Effect.BREAKS and alone.effect is not Effect.BREAKS
    return within if is_proved else alone
