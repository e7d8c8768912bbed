"""Running both sides again, until a fix or a break is more than luck."""

from collections import Counter
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from crashmatrix.engine.chance import Rate, luck
from crashmatrix.investigate.compare import MAX_LUCK, MAX_LUCK_REPEATEDLY
from crashmatrix.model.cells import Cell
from crashmatrix.model.comparison import Difference, Effect
from crashmatrix.model.results import CellResult, SuiteFailure
from crashmatrix.model.suites import outcomes_in
from crashmatrix.model.vocabulary import Outcome, Phase
from crashmatrix.workflows.against.effects import level

# Runs of each side: in all; where both have failed; of a test apart from its suite; of a hang.
_MOST_RUNS, _RUNS_IF_BOTH_FAIL, _RUNS_APART, _RUNS_OF_A_HANG = 30, 10, 4, 2

Measure = Callable[[Cell], CellResult]


def narrowed(cell: Cell, tests: Sequence[str]) -> Cell:
    assert cell.case.suite
    case = replace(cell.case, suite=replace(cell.case.suite, only=tuple(tests)))
    return replace(cell, case=case)


def settled(
    found: Sequence[Difference], sides: tuple[Cell, Cell], measure: Measure
) -> list[Difference]:
    """Tests are run again apart from the rest of their suite, unless they fail only within it."""
    trials = [_Trial(each, can_be_apart=bool(sides[1].case.suite)) for each in found]
    for apart in (True, False):
        while waiting := [
            each for each in trials if each.effect is None and each.is_apart is apart
        ]:
            names = [each.found.test or "" for each in waiting]
            cells = (narrowed(each, names) if apart else each for each in sides)
            runs = [measure(each.with_options(repeat=1, backtrace=False)) for each in cells]
            for each in waiting:
                each.add(runs)
    return [each.difference() for each in trials]


class _Trial:
    def __init__(self, found: Difference, *, can_be_apart: bool) -> None:
        self.found, self._sides = found, [each for each in (found.old, found.new) if each]
        self.effect: Effect | None = found.effect
        self._counts = self._first_counts()
        outcomes = [each.outcome for each in self._sides]
        ran = len(outcomes) == 2 and not any(
            o.skipped or o is Outcome.BUILD_ERROR for o in outcomes
        )
        self.is_apart = can_be_apart and "::" in (found.test or "")
        self._failing = int(found.effect is Effect.BREAKS)
        self._level = max(map(level, outcomes))
        if ran and found.effect in (Effect.BREAKS, Effect.FIXES):
            self.effect = self._decision()

    def add(self, runs: Sequence[CellResult]) -> None:
        for counts, run in zip(self._counts, runs, strict=True):
            if (outcome := self._outcome_in(run)) is None:
                if self.is_apart:
                    return self._go_back_into_its_suite()
                self.effect = Effect.UNKNOWN
                return None
            counts[outcome] += 1
        new_runs = self._counts[self._failing] - self._first_counts()[self._failing]
        if self.is_apart and not self._rate(new_runs).failures and new_runs.total() >= _RUNS_APART:
            return self._go_back_into_its_suite()
        self.effect = self._decision()
        return None

    def difference(self) -> Difference:
        if self._counts == self._first_counts() and self.effect is self.found.effect:
            return self.found
        old, new = (
            replace(s, counts=dict(c)) for s, c in zip(self._sides, self._counts, strict=True)
        )
        rare = "the runs do not show whether it is new; --repeat gives them more chances"
        note = rare if self.effect is Effect.UNKNOWN else self.found.note
        return replace(self.found, effect=self.effect, old=old, new=new, note=note)

    def _decision(self) -> Effect | None:
        bad, good = (self._rate(self._counts[n]) for n in (self._failing, 1 - self._failing))
        if luck(bad, good) <= (MAX_LUCK_REPEATEDLY if good.failures else MAX_LUCK):
            return self.found.effect
        hangs = Outcome.TIMEOUT in self._counts[self._failing]
        if hangs and not (bad.passes or good.failures) and bad.runs >= _RUNS_OF_A_HANG:
            return self.found.effect
        # Each run of a whole suite is dear, so there a difference must hold every time.
        is_dear = self.found.test is not None and not self.is_apart
        most = _RUNS_IF_BOTH_FAIL if good.failures or hangs else _MOST_RUNS
        if bad.runs < most and not (is_dear and (bad.passes or good.failures)):
            return None
        is_new_crash = self._failing and self._level > 1 and not good.failures
        return Effect.UNKNOWN if is_new_crash else Effect.FLAKY

    def _go_back_into_its_suite(self) -> None:
        self.is_apart, self._counts = False, self._first_counts()
        self.effect = self._decision()

    def _outcome_in(self, run: CellResult) -> Outcome | None:
        if self.found.test is None or run.tests is None:
            return None if run.outcome.skipped or self.found.test else run.outcome
        name = self.found.test
        during = (
            Phase.TEST if "::" in name else Phase.SESSION if name[0] == "(" else Phase.COLLECTION
        )
        like = SuiteFailure(id=name, outcome=Outcome.FAIL, during=during)
        return outcomes_in(run.tests, [like]).get(name)

    def _first_counts(self) -> list[Counter[Outcome]]:
        return [Counter(each.counts) for each in self._sides]

    def _rate(self, counts: Counter[Outcome]) -> Rate:
        failures = sum(count for outcome, count in counts.items() if level(outcome) >= self._level)
        return Rate(failures, counts.total() - failures)
