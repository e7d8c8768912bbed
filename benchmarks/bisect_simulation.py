"""Runs the real search against made-up histories, and counts how often it is right.

python benchmarks/bisect_simulation.py [--trials N] [--seed N]
"""

import argparse
import math
import random
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from statistics import mean

from crashmatrix.engine.evidence import ANY_FAILURE, Sought
from crashmatrix.engine.tally import Standing, Tally
from crashmatrix.investigate.bisect.outward import OutwardSearch
from crashmatrix.investigate.bisect.rates import RateSearch
from crashmatrix.investigate.bisect.search import BoundarySearch, Rules
from crashmatrix.investigate.bisect.versions import Versions
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.repro import Case
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Outcome, Verdict

PASS, CRASH, OTHER = Outcome.PASS, Outcome.SEGFAULT, Outcome.FAIL
# The outcome of each stretch of versions, oldest first.
SHAPES = {
    "introduced": (PASS, CRASH),
    "fixed": (CRASH, PASS),
    "window": (PASS, CRASH, PASS),
    "one release wide": (PASS, CRASH, PASS),
    "fixed and back": (CRASH, PASS, CRASH),
    "changed": (PASS, CRASH, OTHER),
    "none": (PASS,),
}
SOUGHT = Sought(symptoms=(ANY_FAILURE,))
RATES = (0.1, 0.2, 0.5, 0.9, 1.0)


@dataclass(frozen=True)
class Trial:
    size: int
    truth: list[tuple[int, int]]
    # Each boundary that was reported, and its confidence.
    found: dict[tuple[int, int], float]
    versions: int
    runs: int

    @property
    def right(self) -> bool:
        return list(self.found) == self.truth


def history(rng: random.Random, shape: str, size: int, gaps: float) -> list[Outcome | None]:
    """None is a version that turns out not to be testable. Every stretch keeps one that is."""
    stretches = SHAPES[shape]
    size = max(size, len(stretches))
    cuts = sorted(rng.sample(range(1, size), len(stretches) - 1))
    if shape == "one release wide":
        cuts[1] = cuts[0] + 1
    versions: list[Outcome | None] = []
    for outcome, (start, end) in zip(stretches, pairwise([0, *cuts, size]), strict=True):
        kept = rng.randrange(start, end)
        versions += [
            outcome if n == kept or rng.random() >= gaps else None for n in range(start, end)
        ]
    return versions


@dataclass(frozen=True)
class Version:
    tally: Tally
    standing: Standing


@cache
def version_with(counts: tuple[tuple[Outcome, int], ...]) -> Version:
    """Make up the runs of a version. `Outcome.ERROR` stands for an attempt that could not run."""
    if not counts:
        return Version(Tally(), Standing())
    *others, (outcome, count) = counts
    earlier = (*others, (outcome, count - 1)) if count > 1 else tuple(others)
    run = CellResult(
        id="", repro="", case="", request=EnvRequest(), outcome=outcome, verdict=Verdict.EXPECTED
    )
    tally = version_with(earlier).tally.adding(run, Case(name="default", run=()))
    return Version(tally, Standing.of(tally, SOUGHT))


def finished_search(
    size: int, series: list[range], rules: Rules, run: Callable[[int, Standing], Outcome | None]
) -> BoundarySearch:
    """Search until nothing more is asked for. `run` gives the outcome of a version's next run."""
    versions = Versions([version_with(())] * size, SOUGHT)
    counts = [Counter[Outcome]() for _ in range(size)]

    def add(index: int, outcome: Outcome | None) -> None:
        counts[index][outcome or Outcome.ERROR] += 1
        versions.update(index, version_with(tuple(counts[index].items())))

    kind_of_search: type[BoundarySearch] = BoundarySearch
    if rules.start is not None:
        kind_of_search = OutwardSearch
        add(rules.start, CRASH)
    while True:
        state = kind_of_search(versions, series, rules)
        if not (probes := state.next_probes() or RateSearch(state).next_probes()):
            return state
        for probe in probes:
            while not probe.is_met(standing := versions.standings[probe.index]):
                add(probe.index, run(probe.index, standing))


def search(rng: random.Random, versions: list[Outcome | None], rate: float) -> Trial:
    def run(index: int, version: Standing) -> Outcome | None:
        return PASS if versions[index] is CRASH and rng.random() >= rate else versions[index]

    state = finished_search(len(versions), [range(len(versions))], Rules(), run)
    changes = state.all_changes()
    testable = [n for n, kind in enumerate(versions) if kind]
    return Trial(
        size=len(versions),
        truth=[(a, b) for a, b in pairwise(testable) if versions[a] is not versions[b]],
        found={pair: 1 - state.risk(*pair) for pair in changes if state.is_decided(*pair)},
        versions=sum(bool(standing.runs) or standing.blocked for standing in state.standings),
        runs=sum(standing.runs for standing in state.standings),
    )


def simulate(seed: int, shape: str, rate: float, trials: int) -> list[Trial]:
    """2 to 200 versions, evenly on a log scale; in half of the trials, a fifth are gaps."""
    rng = random.Random(f"{seed} {shape} {rate}")
    sizes = (round(2 * 100 ** rng.random()) for _ in range(trials))
    return [search(rng, history(rng, shape, size, rng.choice((0, 0.2))), rate) for size in sizes]


def calibration(trials: list[Trial]) -> tuple[int, int, float]:
    """Boundaries reported, those that were wrong, and how many their confidence allows."""
    stated = [(pair in trial.truth, sure) for trial in trials for pair, sure in trial.found.items()]
    return len(stated), sum(not right for right, _ in stated), sum(1 - sure for _, sure in stated)


def versions_over_log(sizes: Iterable[int]) -> int:
    """The most versions beyond ceil(log2 n) that a deterministic single boundary takes."""
    rng = random.Random(0)
    return max(
        search(rng, [old] * cut + [new] * (size - cut), 1.0).versions - math.ceil(math.log2(size))
        for size in sizes
        for cut in range(1, size)
        for old, new in ((PASS, CRASH), (CRASH, PASS))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=300, help="for each shape and rate")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    print(
        "| crash rate | trials | right | worst shape | boundaries | wrong | allowed | mean runs |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for rate in RATES:
        shapes = {
            shape: simulate(arguments.seed, shape, rate, arguments.trials) for shape in SHAPES
        }
        trials = [trial for group in shapes.values() for trial in group]
        worst = min(mean(trial.right for trial in group) for group in shapes.values())
        reported, wrong, allowed = calibration(trials)
        runs = mean(trial.runs for trial in shapes["introduced"] + shapes["fixed"])
        print(
            f"| {rate:.0%} | {len(trials)} | {mean(trial.right for trial in trials):.2%} "
            f"| {worst:.1%} | {reported} | {wrong} | {allowed:.1f} | {runs:.0f} |",
            flush=True,
        )
    extra = versions_over_log(range(2, 201, 9))
    print(f"\nA deterministic single boundary takes at most ceil(log2 n) + {extra} versions.")


if __name__ == "__main__":
    main()
