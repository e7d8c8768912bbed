"""One side of a comparison, read from a tally of runs or from a stored result. This is pure."""

from collections import Counter
from collections.abc import Collection

from msgspec.structs import replace

from crashmatrix.engine.chance import Rate
from crashmatrix.engine.evidence import Evidence, Sought, evidence, kind_of
from crashmatrix.engine.tally import Standing, Tally
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Outcome

Runs = Tally | CellResult


class Side:
    """The runs of one version. It is known by its highest-ranking runs, however few they are."""

    def __init__(self, runs: Runs, sought: Sought | None) -> None:
        groups = [(_as_it_counts(run, sought), count) for run, count in _groups(runs)]
        self.counts = Counter[Outcome]()
        kinds = [(_kind(run, sought), run.outcome) for run, _ in groups]
        counts_by_kind = Counter[tuple[Evidence, Outcome]]()
        for kind, (run, count) in zip(kinds, groups, strict=True):
            self.counts[run.outcome] += count
            counts_by_kind[kind] += count
        self.standing = Standing(counts_by_kind)
        # If no run is evidence of anything, those that failed to load stand for the side.
        leading = self.standing.leading or kinds
        self.examples = [
            run for kind, (run, _) in zip(kinds, groups, strict=True) if kind in leading
        ]

    @property
    def failures(self) -> set[Outcome]:
        return set(self.counts) - {Outcome.PASS}

    @property
    def is_steady(self) -> bool:
        return len(self.counts) == 1

    def rate_of(self, outcomes: Collection[Outcome]) -> Rate:
        matching = sum(self.counts[outcome] for outcome in outcomes)
        return Rate(matching, self.counts.total() - matching)


def _as_it_counts(run: CellResult, sought: Sought | None) -> CellResult:
    """Return the run, as a pass if it is a tool's that only found fault with its input."""
    if sought is None or not sought.is_tool:
        return run
    return replace(run, outcome=kind_of(run, sought)[1])


def _kind(run: CellResult, sought: Sought | None) -> Evidence:
    if sought is not None:
        return evidence(run, sought)
    # A limit counts as a failure of the code only where the repro expects it.
    is_unforeseen_limit = run.outcome.is_limit and run.outcome not in run.expected
    if run.outcome is Outcome.PASS or is_unforeseen_limit:
        return evidence(run, Sought())
    return Evidence.BUG


def _groups(runs: Runs) -> list[tuple[CellResult, int]]:
    """Return an example of each kind of run, with the number of runs like it."""
    if isinstance(runs, Tally):
        return [(group.first, group.count) for group in runs.groups]
    if runs.outcome.skipped:
        return []
    groups = [(runs, runs.counts.get(runs.outcome, 1))]
    for outcome, count in runs.counts.items():
        if outcome is not runs.outcome:
            groups.append((_undescribed(runs, outcome), count))
    return groups


def _undescribed(result: CellResult, outcome: Outcome) -> CellResult:
    """Make a run of which a stored result has kept only the outcome."""
    return replace(
        result,
        outcome=outcome,
        message="",
        exit_code=None,
        wrong_output=False,
        closest_line="",
        ignored_exception="",
        signature=None,
        frames=(),
        threads=(),
        python_stack=(),
        cause=None,
        libraries=(),
        stderr="",
    )
