import random
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from crashmatrix.engine.evidence import ANY_CRASH, Sought
from crashmatrix.engine.execute.one_run import described
from crashmatrix.engine.execute.prepare import Prepared
from crashmatrix.engine.ledger import Execution
from crashmatrix.engine.sampler import Sampler
from crashmatrix.investigate.minimize import Minimizer
from crashmatrix.model.cells import Cell, Choice
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.progress import Progress
from crashmatrix.model.repro import Case, Repro

from support.world import ENDINGS

REPRO = Repro(name="set", path=Path("/set"), cases=(), files={})


def cell_with(items):
    case = Case(name="crash", run=tuple(map(str, items)))
    return Cell(repro=REPRO, case=case, choice=Choice(request=EnvRequest()))


def minimized(count, ending_of, **options):
    """Minimize the numbers below `count`. Also return how many different sets were run."""

    def execute(cell, detail):
        ending = ENDINGS[ending_of(set(map(int, cell.case.run)))]
        return [Execution(result=replace(described(cell, Prepared()), **ending))]

    sampler = Sampler(execute, Progress())
    search = Minimizer(sampler, Sought(symptoms=(ANY_CRASH,)), cell_with, **options)
    return search.search(range(count)), len(sampler.cells)


def needing(*guilty):
    return lambda items: "segfault" if items.issuperset(guilty) else "pass"


@pytest.mark.parametrize("guilty", [0, 1, 37, 50, 98, 99])
def test_one_item_among_a_hundred_takes_at_most_ten_sets(guilty):
    found, sets = minimized(100, needing(guilty))
    assert found.kept == (guilty,)
    assert found.is_needed(guilty)
    assert sets <= 10


@pytest.mark.parametrize("seed", range(10))
def test_items_that_are_needed_together_are_all_found(seed):
    guilty = sorted(random.Random(seed).sample(range(40), 1 + seed % 4))
    found, _ = minimized(40, needing(*guilty))
    assert list(found.kept) == guilty
    assert all(map(found.is_needed, guilty))


@pytest.mark.parametrize("guilty", [(), (0,), (29,), tuple(range(1, 30, 2)), tuple(range(30))])
def test_many_needed_items_take_a_few_sets_each(guilty):
    found, sets = minimized(30, needing(*guilty), needs_many=True)
    assert found.kept == guilty
    # Three to pass an unneeded neighbour and find the item, and one for its proof.
    assert sets <= 12 + 4 * len(guilty)


def test_a_bug_that_needs_nothing_keeps_nothing():
    found, sets = minimized(20, needing())
    assert (found.kept, sets) == ((), 2)


def test_a_whole_set_without_the_bug_blames_nothing():
    found, _ = minimized(5, lambda items: "pass")
    assert not found.sample.standing.has_bug
    assert not any(map(found.is_needed, found.kept))


@pytest.mark.parametrize("seed", range(15))
def test_a_flaky_crash_gets_no_innocent_item_blamed(seed):
    chance = random.Random(seed)

    def ending_of(items):
        return "segfault" if 11 in items and chance.random() < 0.3 else "pass"

    found, _ = minimized(30, ending_of)
    assert found.kept == (11,)


def test_an_item_without_which_the_program_cannot_run_is_kept_but_not_blamed():
    found, _ = minimized(10, lambda items: needing(7)(items) if 2 in items else "no module")
    assert found.kept == (2, 7)
    assert (found.is_needed(2), found.is_needed(7)) == (False, True)


@pytest.mark.parametrize(("guilty", "kept"), [(3, (3,)), (20, (20,)), (5, (5, 34)), (38, (38,))])
def test_sets_that_cannot_run_are_stepped_around(guilty, kept):
    def ending_of(items):
        return "no module" if (5 in items) != (34 in items) else needing(guilty)(items)

    found, _ = minimized(40, ending_of, steps_around=True)
    assert found.kept == kept


def test_when_time_is_up_the_smallest_set_so_far_is_returned():
    found, _ = minimized(10, needing(3), deadline=time.monotonic() - 1)
    assert not found.is_finished
    assert 3 in found.kept
