"""Count the runs of one cell, and summarize them as evidence."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.chance import Rate
from crashmatrix.engine.classify.tracebacks import raised_at
from crashmatrix.engine.evidence import (
    Evidence,
    Sought,
    evidence,
    has_printed,
    kind_of,
    output_lines,
    says,
)
from crashmatrix.model.repro import Case
from crashmatrix.model.results import CellResult, ExcusedRun
from crashmatrix.model.severity import severity
from crashmatrix.model.vocabulary import Disturbance, Outcome

# The most groups kept for runs that differ only in their signature.
_MAX_SIGNATURES = 8
# The same for wrong outputs that differ in nothing but their lines.
_MAX_OUTPUTS = 16
# How many runs are enough for outcomes that are slow or always the same.
_FEW_RUNS = {
    Outcome.TIMEOUT: 2,
    Outcome.OUT_OF_MEMORY: 2,
    Outcome.OVER_LIMIT: 2,
    Outcome.BUILD_ERROR: 1,
}


class AlikeRuns(msgspec.Struct, frozen=True):
    """A group of runs that are the same evidence for any sought bug. Only the first is kept."""

    first: CellResult
    traits: tuple[object, ...]
    count: int = 1


class Tally(msgspec.Struct, frozen=True):
    """The runs of one cell so far. An attempt that cannot run leaves earlier runs in place."""

    groups: tuple[AlikeRuns, ...] = ()
    # The attempt that could not run, after which none was made.
    obstacle: CellResult | None = None
    # Runs that say nothing about the program, and are in no count.
    excused: tuple[ExcusedRun, ...] = ()

    @property
    def counts(self) -> Counter[Outcome]:
        counts: Counter[Outcome] = Counter()
        for group in self.groups:
            counts[group.first.outcome] += group.count
        return counts

    def adding(self, run: CellResult, case: Case) -> "Tally":
        """Return the tally with one more run, counted in a matching group or starting a new one."""
        if run.outcome.skipped:
            return replace(self, obstacle=run)
        said = [says(run, entry.message) for entry in case.expect if entry.message]
        said += [has_printed(run, line) for line in case.sought_lines]
        raised = raised_at(run.stderr) if run.outcome is Outcome.FAIL else ()
        failed = run.tests and [(failure.id, failure.outcome) for failure in run.tests.failures]
        kinds = evidence(run, Sought()), evidence(run, Sought(is_tool=True))
        traits = (
            run.outcome,
            run.wrong_output,
            run.child,
            run.gil_enabled,
            kinds,
            said,
            raised,
            failed,
        )
        alike = [group for group in self.groups if group.traits == traits]
        not_unwound = run.outcome.is_fatal and not run.frames
        candidates = [group for group in alike if group.first.signature == run.signature]
        if run.wrong_output:
            candidates = _with_like_output(run, alike)
        elif not_unwound or len(alike) >= _MAX_SIGNATURES:
            candidates += alike
        if not candidates:
            return replace(self, groups=(*self.groups, AlikeRuns(run, traits)))
        grown = replace(candidates[0], count=candidates[0].count + 1)
        groups = tuple(grown if group is candidates[0] else group for group in self.groups)
        return replace(self, groups=groups)

    def excusing(self, run: ExcusedRun) -> "Tally":
        """Return the tally with one more excused run. Like ones share the first's measurement."""
        excused = list(self.excused)
        for index, known in enumerate(excused):
            if replace(run, measured=known.measured, runs=known.runs) == known:
                excused[index] = replace(known, runs=known.runs + 1)
                break
        else:
            excused.append(run)
        return replace(self, excused=tuple(excused))

    def since(self, earlier: "Tally") -> "Tally":
        """Return the runs that were added after this tally stood at `earlier`."""
        groups = []
        for index, group in enumerate(self.groups):
            before = earlier.groups[index].count if index < len(earlier.groups) else 0
            if group.count > before:
                groups.append(replace(group, count=group.count - before))
        obstacle = None if self.obstacle is earlier.obstacle else self.obstacle
        return replace(self, groups=tuple(groups), obstacle=obstacle)

    @property
    def needs_untraced_runs(self) -> bool:
        """Tell whether the whole program was shown to fail only when it is traced."""
        return any(
            run.disturbance is Disturbance.TRACING and run.test is None for run in self.excused
        )


def _with_like_output(run: CellResult, groups: list[AlikeRuns]) -> list[AlikeRuns]:
    """Return the group with the run's output or, if there is no room for more, the closest."""
    lines = output_lines(run)

    def distance(group: AlikeRuns) -> int:
        return len(lines ^ output_lines(group.first)) + (group.first.signature != run.signature)

    closest = sorted(groups, key=distance)[:1]
    return closest if closest and (len(groups) >= _MAX_OUTPUTS or not distance(closest[0])) else []


def rank_of(kind: Evidence, outcome: Outcome) -> tuple[bool, int]:
    """Return a sort key: the bug ranks highest, then a crash, an exception and a pass."""
    return kind is Evidence.BUG, severity(outcome)


class Standing:
    """A tally summarized as evidence. The highest-ranking runs decide, however few they are."""

    def __init__(
        self,
        counts: Mapping[tuple[Evidence, Outcome], int] = {},
        *,
        blocked: bool = False,
        seeks_crash: bool = True,
    ) -> None:
        self.counts = counts
        # An attempt could not run, or the build failed. Either would only happen again.
        self.blocked = blocked
        ranks = {kind: rank_of(*kind) for kind in counts if kind[0] is not Evidence.NONE}
        # The number of runs that are evidence of anything.
        self.runs = sum(counts[kind] for kind in ranks)
        self.rank = max(ranks.values(), default=(False, 0))
        # The highest-ranking kinds of run, the commonest first.
        top_kinds = [kind for kind in ranks if ranks[kind] == self.rank]
        self.leading = sorted(top_kinds, key=lambda kind: -counts[kind])
        self.evidence, self.outcome = self.leading[0] if ranks else (Evidence.NONE, Outcome.PASS)
        self.has_bug = self.evidence is Evidence.BUG
        self.fails = self.outcome is not Outcome.PASS
        failures = sum(counts[kind] for kind in self.leading) if self.fails else 0
        # How often it fails in the leading way.
        self.rate = Rate(failures, self.runs - failures)
        # Further runs are not possible, or would only fail to load.
        self.is_stuck = blocked or sum(counts.values()) > 2 * self.runs
        # How many failures settle it, if further ones would cost much and tell little.
        self.few_runs = _FEW_RUNS.get(self.outcome)
        at_the_top = self.has_bug and (self.outcome.is_fatal or not seeks_crash)
        # Whether a further run could show something that outranks those so far.
        self.may_hide_more = not (at_the_top or self.few_runs or self.is_stuck)

    @staticmethod
    def of(tally: Tally, sought: Sought) -> "Standing":
        counts: dict[tuple[Evidence, Outcome], int] = {}
        for group in tally.groups:
            kind = kind_of(group.first, sought)
            counts[kind] = counts.get(kind, 0) + group.count
        unbuilt = any(outcome is Outcome.BUILD_ERROR for _, outcome in counts)
        seeks_crash = any(
            outcome.is_fatal for symptom in sought.symptoms for outcome in symptom.outcome
        )
        return _standing(tuple(counts.items()), unbuilt or tally.obstacle is not None, seeks_crash)

    def count(self, *kinds: Evidence) -> int:
        return sum(count for (kind, _), count in self.counts.items() if kind in kinds)

    @property
    def has_run(self) -> bool:
        """Tell whether any run is believed to have reached the code under test."""
        return bool(self.count(Evidence.BUG, Evidence.CLEAN, Evidence.OTHER))

    @property
    def is_untestable(self) -> bool:
        """Tell whether the cell cannot be judged. After a crash or the bug, it always can."""
        unbuilt = self.outcome is Outcome.BUILD_ERROR
        return self.is_stuck and not (self.has_bug or self.outcome.is_fatal or unbuilt)


@lru_cache(maxsize=4096)
def _standing(
    counts: tuple[tuple[tuple[Evidence, Outcome], int], ...], blocked: bool, seeks_crash: bool
) -> Standing:
    """Share equal standings: one is needed after every run, and most cells count alike."""
    return Standing(dict(counts), blocked=blocked, seeks_crash=seeks_crash)
