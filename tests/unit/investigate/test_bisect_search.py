"""The pure search, and the seeded simulation of it."""

import math
import random
import runpy
from itertools import combinations_with_replacement
from types import SimpleNamespace

import pytest

from crashmatrix.engine import chance
from crashmatrix.engine.chance import Rate
from crashmatrix.engine.evidence import Evidence
from crashmatrix.engine.tally import Standing
from crashmatrix.investigate.bisect.search import BoundarySearch, Rules
from crashmatrix.investigate.bisect.versions import Versions
from crashmatrix.model.vocabulary import Outcome

from support import ROOT
from support.results import cell, tally_of

simulation = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks/bisect_simulation.py")))
LETTERS = {
    ".": Outcome.PASS,
    "S": Outcome.SEGFAULT,
    "A": Outcome.ABORT,
    "F": Outcome.FAIL,
    "T": Outcome.TIMEOUT,
    "B": Outcome.BUILD_ERROR,
}


def searched(picture, **rules):
    """A letter for each version, `?` if it is untestable, and a space between series. A list
    gives each version the letters that its runs go round."""
    lines = picture.split() if isinstance(picture, str) else [picture]
    versions, series = [], []
    for line in lines:
        series.append(range(len(versions), len(versions) + len(line)))
        versions += line

    def run(index, tally):
        cycle = versions[index]
        return LETTERS.get(cycle[tally.runs % len(cycle)])

    return simulation.finished_search(len(versions), series, Rules(**rules), run)


def searched_from(start, picture):
    return searched(picture, start=start, min_rate=0.9)


def boundaries(search):
    return [pair for pair in search.all_changes() if search.is_decided(*pair)]


def runs(search):
    return [tally.runs for tally in search.standings]


@pytest.mark.parametrize(
    ("picture", "expected"),
    [
        (".S", [(0, 1)]),
        ("SSSSS...", [(4, 5)]),
        (".......S........", [(6, 7), (7, 8)]),
        ("SSSS.SSS", [(3, 4), (4, 5)]),
        ("...SSSSSFFF", [(2, 3), (7, 8)]),
        ("BBB.....", [(2, 3)]),
        ("??..??SS?", [(3, 6)]),
        ("SSSS", []),
        ("????", []),
    ],
)
def test_boundaries_in_either_direction(picture, expected):
    assert boundaries(searched(picture)) == expected


@pytest.mark.parametrize(
    ("picture", "expected"),
    [
        ("... SS..", [(2, 3), (4, 5)]),
        ("SSS ...", [(2, 3)]),
        ("... ??? SS", [(2, 6)]),
        # The later series had the bug from the start, and the earlier one got a backport.
        ("SS.. S...", [(1, 2), (4, 5)]),
        ("..SS ....", [(1, 2)]),
    ],
)
def test_a_series_brings_a_change_only_if_the_one_before_never_had_it(picture, expected):
    assert boundaries(searched(picture)) == expected


def test_exhaustive_finds_a_window_that_halving_infers_away():
    picture = ".S.......SSSSSSS"
    assert boundaries(searched(picture)) == [(8, 9)]
    search = searched(picture, exhaustive=True)
    assert boundaries(search) == [(0, 1), (1, 2), (8, 9)]
    assert all(runs(search))


def test_without_a_sweep_equal_ends_end_the_search():
    assert [bool(count) for count in runs(searched("..S..", sweep=False))] == [1, 0, 0, 0, 1]


def test_a_deterministic_crash_is_cheap():
    assert sum(runs(searched("S" * 7 + "." * 13))) < 100


def test_a_hang_costs_two_timeouts_a_side():
    tallies = searched("......T.....").standings
    assert sum(tally.counts.get((Evidence.BUG, Outcome.TIMEOUT), 0) for tally in tallies) == 2


def test_a_hang_that_turns_into_a_crash_costs_three_timeouts():
    search = searched("TS")
    assert (boundaries(search), runs(search)[0]) == ([(0, 1)], 3)


def test_a_fix_that_only_makes_the_crash_rarer_is_no_fix():
    assert boundaries(searched(["S", "S", "." * 30 + "S", ".", "."])) == [(2, 3)]


def test_one_bug_with_two_endings_makes_no_boundary():
    assert boundaries(searched(["SSA", "SA", "AAS", "AAAS"])) == []


@pytest.mark.parametrize("older", ["F", "B"])
def test_a_steady_failure_of_another_kind_does_not_cut_the_repeats(older):
    assert min(runs(searched(f"{older * 2} ...."))[2:]) == Rules().blind_runs


def test_a_prior_rate_cuts_the_repeats():
    assert max(runs(searched("....", prior=Rate(10, 0)))) <= 4


def test_repeat_is_the_least_that_makes_a_pass():
    assert {count for count in runs(searched("S.....", least_runs=80))[1:] if count} == {80}


def test_a_crash_that_is_too_rare_gives_no_boundary():
    search = searched(["S" + "." * 999, ".", "."])
    assert (boundaries(search), search.rare) == ([], {0})


def test_one_stray_timeout_does_not_hide_a_boundary():
    search = searched(["S", "S", "T" + "." * 999, ".", "."])
    assert (boundaries(search), search.rare) == ([(1, 3)], {2})


def test_an_unfinished_search_has_decided_nothing():
    def version(outcome, count):
        tally = tally_of(*[cell(outcome)] * count)
        return simulation.Version(tally, Standing.of(tally, simulation.SOUGHT))

    crashed, untried = version("segfault", 9), version("pass", 0)
    for samples in ([crashed, untried, version("pass", 99)], [crashed, version("pass", 2)]):
        versions = Versions(samples, simulation.SOUGHT)
        search = BoundarySearch(versions, [range(len(samples))], Rules())
        assert (len(search.all_changes()), boundaries(search)) == (1, [])


def test_the_chance_of_a_miss_is_that_of_the_beta_distribution():
    assert Rate(4, 0).miss(4) == pytest.approx(1 / math.comb(9, 4))
    assert Rate(1, 1).miss(1) == pytest.approx(0.5)
    assert chance.runs_to_rule_out(0.1, 0.01) == 44
    assert chance.rate_ruled_out(44, 0.99) == pytest.approx(0.0994, abs=1e-4)


def test_a_long_stretch_that_does_not_build_is_stepped_over():
    versions = (
        [Outcome.PASS] * 20 + [Outcome.SEGFAULT] * 10 + [None] * 140 + [Outcome.SEGFAULT] * 30
    )
    trial = simulation.search(random.Random(0), versions, 1.0)
    assert trial.right
    assert trial.versions < 20


def test_from_any_bad_version_the_outward_search_finds_its_stretch():
    for first, last in combinations_with_replacement(range(9), 2):
        picture = "".join("S" if first <= n <= last else "." for n in range(9))
        edges = [(a, b) for a, b in ((first - 1, first), (last, last + 1)) if a >= 0 and b < 9]
        for start in {first, (first + last) // 2, last}:
            assert boundaries(searched_from(start, picture)) == edges


def test_the_outward_search_runs_few_versions_and_steps_over_dead_ones():
    search = searched_from(50, "." * 48 + "?SSSS??" + "." * 60)
    assert boundaries(search) == [(47, 49), (52, 55)]
    assert sum(map(bool, runs(search))) < 10
