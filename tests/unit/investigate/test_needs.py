"""What `why` says that a crash needs, for invented programs."""

import random
import time

import pytest
from msgspec.structs import replace

from crashmatrix.engine.chance import Rate
from crashmatrix.engine.execute.one_run import described
from crashmatrix.engine.execute.prepare import Prepared
from crashmatrix.engine.ledger import Execution
from crashmatrix.engine.sampler import Sampler
from crashmatrix.investigate.command.cells import cell_of, plan_of
from crashmatrix.investigate.command.needs import NeedsSearch
from crashmatrix.investigate.command.proofs import Trials
from crashmatrix.model.cells import CellOptions
from crashmatrix.model.in_place import HookLog, ModuleLoad
from crashmatrix.model.jobs import Process
from crashmatrix.model.progress import Progress
from crashmatrix.model.results import Frame
from crashmatrix.model.user_environment import Platform, PrivateEnvironment, UserEnvironment

from support.world import ENDINGS

# The program imports these in this order, and crashes in `extension`.
MODULES = ("first", "second", "extension", "last")
ENVIRONMENT = PrivateEnvironment(
    public=UserEnvironment(
        python="3.12.1",
        kind="venv",
        platform=Platform(distribution="", libc="", architecture=""),
        cpu="",
        cpu_count=2,
    ),
    library_folders=("/site",),
)


def found_for(ending_of, rate=None):
    """Return the needs and the partial needs. `ending_of(loaded, cell)` names a run's ending."""

    def execute(cell, detail):
        plan = plan_of(cell)
        loaded = [
            m for m in dict.fromkeys((*plan.imported_first, *MODULES)) if m not in plan.missing
        ]
        ending = ending_of(loaded, cell)
        log = HookLog(
            modules=tuple(ModuleLoad(name=name, file=f"/site/{name}.so") for name in loaded),
            own_imports=dict.fromkeys(MODULES, ("<string>", 1)),
            passed_the_line=bool(plan.watched_line) and ending in ("pass", "leaked"),
        )
        ending = ENDINGS[ending.removesuffix(" before the line")]
        return [Execution(result=replace(described(cell, Prepared()), **ending, hook_log=log))]

    env = {"PATH": "/bin", "MODE": "fast", "EDITOR": "vi"}
    cell = cell_of(Process(executable="/python", arguments=(), folder="/", env=env), CellOptions())
    crashes = (run.result for _ in range(99) for run in execute(cell, None) if run.result.frames)
    trials = Trials(
        sampler=Sampler(execute, Progress()),
        original=next(crashes),
        rate=rate or Rate(failures=3),
        line=Frame(function="<module>", file="app.py", line=3),
        deadline=time.monotonic() + 600,
    )
    search = NeedsSearch(trials, cell, ENVIRONMENT)
    search.narrow()
    needs, partial = [], []
    for found in search.prove():
        needs += [f"{need.kind} {need.name}" for need in found.needs]
        partial += [f"{need.kind} {need.name}" for need in found.partial_needs]
    return needs, partial


def crash_if(condition, otherwise="pass"):
    return lambda loaded, cell: "segfault" if condition(loaded, cell) else otherwise


def is_before(loaded, one, other):
    return one in loaded and other in loaded and loaded.index(one) < loaded.index(other)


@pytest.mark.parametrize(
    ("condition", "needs"),
    [
        (lambda loaded, cell: True, []),
        (lambda loaded, cell: "second" in loaded, ["import second"]),
        (lambda loaded, cell: {"first", "last"} <= {*loaded}, ["import first", "import last"]),
        (
            lambda loaded, cell: is_before(loaded, "first", "extension"),
            ["import first", "order first"],
        ),
        (
            lambda loaded, cell: is_before(loaded, "extension", "last"),
            ["import last", "order last"],
        ),
        (lambda loaded, cell: "MODE" in cell.env, ["variable MODE"]),
    ],
)
def test_just_what_is_needed_is_named(condition, needs):
    assert found_for(crash_if(condition)) == (needs, [])


@pytest.mark.parametrize("ending", ["no module", "unrelated", "abort", "timeout"])
def test_an_import_is_not_needed_if_the_program_ends_otherwise_without_it(ending):
    assert found_for(crash_if(lambda loaded, cell: "second" in loaded, ending)) == ([], [])


def test_an_exception_after_the_line_does_not_spoil_the_proof():
    world = crash_if(lambda loaded, cell: "second" in loaded, "leaked")
    assert found_for(world) == (["import second"], [])


def test_a_stub_that_keeps_the_program_from_the_line_proves_nothing():
    world = crash_if(
        lambda loaded, cell: "first" not in plan_of(cell).stubbed, "pass before the line"
    )
    assert found_for(world) == ([], [])


def test_an_import_that_only_moves_the_heap_is_a_mere_lead():
    world = crash_if(lambda loaded, cell: "first" in loaded or "PYTHONMALLOC" in cell.env)
    assert found_for(world) == ([], ["import first"])


@pytest.mark.parametrize("seed", range(10))
def test_a_flaky_crash_gets_no_innocent_blamed(seed):
    chance = random.Random(seed)
    world = crash_if(lambda loaded, cell: "second" in loaded and chance.random() < 0.4)
    assert found_for(world, Rate(3, 4)) == (["import second"], [])
