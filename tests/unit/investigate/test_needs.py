"""What `why` says that a crash needs, for invented programs."""

import itertools
import random
import time

import pytest

from crashmatrix.engine.chance import Rate
from crashmatrix.investigate.command.cells import cell_of, plan_of, without_variables
from crashmatrix.investigate.command.needs import NeedsSearch
from crashmatrix.investigate.command.proofs import Trials
from crashmatrix.model.cells import CellOptions
from crashmatrix.model.in_place import HookLog, ModuleLoad
from crashmatrix.model.jobs import Process
from crashmatrix.model.results import Frame
from crashmatrix.model.user_environment import (
    Package,
    Platform,
    PrivateEnvironment,
    UserEnvironment,
)

from support.installed import environment_with
from support.simulated import result_of, sampler_with
from support.world import ENDINGS

# The program imports these in this order, and crashes in `extension`.
MODULES = ("first", "second", "extension", "last")
LINE = Frame(function="<module>", file="app.py", line=3)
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


def found_for(
    ending_of,
    rate=None,
    *,
    tests=(),
    inside=None,
    modules=MODULES,
    line=LINE,
    environment=ENVIRONMENT,
):
    """Return the needs and the partial needs. `ending_of(loaded, cell)` names a run's ending.

    The last of `tests` is the one that crashes, or None for pytest's exit. `inside` maps a
    module to those that import it. The modules "own" and "repro" are the user's.
    """
    inside = inside or {}

    def execute(cell):
        plan = plan_of(cell)
        loaded = [
            name
            for name in dict.fromkeys((*plan.imported_first, *modules))
            if name not in plan.missing and set(inside.get(name, ())).isdisjoint(plan.missing)
        ]
        ending = ending_of(loaded, cell)
        loads = []
        for name in loaded:
            file = f"/home/{name}.py" if name in ("own", "repro") else f"/site/{name}.so"
            loads.append(ModuleLoad(name=name, file=file, inside=inside.get(name, ())))
        log = HookLog(
            modules=tuple(loads),
            own_imports=dict.fromkeys(set(modules) - set(inside), ("<string>", 1)),
            passed_the_line=bool(plan.watched_line) and ending in ("pass", "leaked"),
            tests=tuple(filter(None, tests)),
            running_test=tests[-1] if tests else None,
            passed_tests=tests if ending == "pass" else (),
        )
        return ENDINGS[ending.removesuffix(" before the line")] | {"hook_log": log}

    env = {"PATH": "/bin", "MODE": "fast", "EDITOR": "vi"}
    cell = cell_of(Process(executable="/python", arguments=(), folder="/", env=env), CellOptions())
    runs = (result_of(cell, execute(cell)) for _ in range(99))
    trials = Trials(
        sampler=sampler_with(execute),
        original=next(run for run in runs if run.frames),
        rate=rate or Rate(failures=3),
        line=line,
        deadline=time.monotonic() + 600,
    )
    search = NeedsSearch(trials, cell, environment)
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


TESTS = ("test_a", "test_b", "test_c", "test_crash")


def has_run(cell, test):
    return test in (plan_of(cell).tests or TESTS)


def test_an_earlier_test_is_named_if_the_crashing_one_passes_without_it():
    def needs_b(otherwise):
        return crash_if(lambda loaded, cell: has_run(cell, "test_b"), otherwise)

    assert found_for(needs_b("pass"), tests=TESTS, modules=()) == (["test test_b"], [])
    assert found_for(needs_b("pass before the line"), tests=TESTS, modules=()) == ([], [])


def test_no_test_is_named_if_the_crash_needs_more_than_the_tests_that_ran():
    world = crash_if(lambda loaded, cell: plan_of(cell).tests is None)
    assert found_for(world, tests=TESTS) == ([], [])


def test_an_exception_proves_nothing_if_the_crashs_line_is_unknown():
    world = crash_if(lambda loaded, cell: "second" in loaded, "leaked")
    assert found_for(world, line=None) == ([], [])


def test_an_own_module_that_only_imports_the_needed_one_is_not_named():
    world = crash_if(lambda loaded, cell: "second" in loaded)
    modules = ("own", "second", "second._native", "extension")
    assert found_for(world, modules=modules, inside={"second": ("own",)}) == (["import second"], [])


def test_a_package_that_the_crashing_one_requires_is_moved_and_never_removed():
    packages = (
        Package(name="extension", version="1", modules=("extension",), requires=("first",)),
        Package(name="first", version="1", modules=("first",)),
    )
    environment = environment_with(
        {"/site/first.so": "first"},
        packages,
        library_folders=("/site",),
        module_owners={"extension": "extension"},
    )

    def ending_of(loaded, cell):
        assert "first" in loaded
        return "segfault" if is_before(loaded, "first", "extension") else "pass"

    assert found_for(ending_of, environment=environment) == (["order first"], [])


def test_a_like_crash_that_a_missing_variable_brings_does_not_hide_the_import():
    world = crash_if(lambda loaded, cell: "second" in loaded or "MODE" not in cell.env)
    assert found_for(world) == (["import second"], [])


@pytest.mark.parametrize(("seconds", "necessity"), [(1, "NEEDED"), (50, "UNPROVED")])
def test_a_run_that_nearly_timed_out_does_not_show_that_a_hang_is_gone(seconds, necessity):
    process = Process(executable="/python", arguments=(), folder="/", env={"MODE": "fast"})
    cell = cell_of(process, CellOptions(timeout=60))
    passed = ENDINGS["pass"] | {"seconds": seconds}
    trials = Trials(
        sampler=sampler_with(lambda cell: "hang" if cell.env else passed),
        original=result_of(cell, "hang"),
        rate=Rate(failures=2),
        line=LINE,
        deadline=time.monotonic() + 600,
    )
    without = without_variables(cell, ["MODE"])
    assert trials.prove(cell, without, without)[0].name == necessity


def test_a_crash_that_is_only_rarer_without_an_import_does_not_need_it():
    rarely = itertools.cycle([False] * 5 + [True])
    world = crash_if(lambda loaded, cell: "second" in loaded or next(rarely))
    assert found_for(world)[0] == []


def test_a_crash_at_exit_needs_a_test_although_pytest_fails_with_none():
    def ending_of(loaded, cell):
        tests = plan_of(cell).tests
        return "segfault" if tests is None or "test_b" in tests else "unrelated"

    assert found_for(ending_of, tests=("test_a", "test_b", None)) == (["test test_b"], [])


def test_own_code_that_the_program_cannot_do_without_is_neither_named_nor_moved():
    def ending_of(loaded, cell):
        assert "repro" in loaded
        assert not plan_of(cell).imported_first
        return "segfault" if "own" in loaded else "unrelated"

    assert found_for(ending_of, modules=("repro", "own", "extension")) == ([], [])


def test_a_module_is_moved_with_its_native_parts():
    def ending_of(loaded, cell):
        is_first = "first" in loaded and is_before(loaded, "extension._native", "first")
        return "segfault" if is_first else "pass"

    modules = ("extension", "extension._native", "first")
    assert found_for(ending_of, modules=modules) == (["import first", "order first"], [])
