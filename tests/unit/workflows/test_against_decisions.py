"""What `--against` tells of invented programs, which the real sampler runs."""

import random
from collections import Counter
from itertools import chain, cycle, repeat

import pytest
from msgspec.structs import replace

from crashmatrix.engine.ledger import Execution
from crashmatrix.engine.sampler import Sampler
from crashmatrix.model.cells import Cell, Choice
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.progress import Progress
from crashmatrix.model.repro import Case, Suite
from crashmatrix.model.results import Cause, Frame, SuiteEntry, SuiteFailure
from crashmatrix.model.suites import SHARED_FIELDS, suite_result
from crashmatrix.model.vocabulary import Fault, Phase
from crashmatrix.workflows.against.more_runs import settled

from support.results import cell, raised
from support.world import repro_with


def crash(function="parse", line=3, outcome="segfault", **more):
    python_stack = (Frame(function="<module>", file="repro.py", line=line),)
    return cell(outcome, stack=[function], python_stack=python_stack, **more)


def crash_at(function, line):
    return replace(crash(function), frames=(Frame(function=function, file="a.c", line=line),))


def leak(blocks):
    return replace(cell("sanitizer"), cause=Cause(kind=Fault.LEAK, blocks=blocks))


PASS, CRASH, HANG = cell(), crash(), crash("wait", outcome="timeout")
WRONG = raised("AssertionError", line=4)
REPRO = repro_with(())


def once(first, then):
    return chain([first], repeat(then))


def runs_of(program):
    """A program is one result for every run, or an iterator of them."""
    return program if hasattr(program, "__next__") else repeat(program)


class Trial:
    """Compares two programs, each a function from a cell to the result of one run."""

    def __init__(self, before, after, suite=None):
        self.programs, self.runs = {"old": before, "new": after}, Counter()
        choice = Choice(request=EnvRequest(python="3.12"))
        cells = tuple(
            Cell(repro=REPRO, case=Case(name=side, run=(), suite=suite), choice=choice)
            for side in self.programs
        )
        sampler = Sampler(self.execute, Progress())
        pairs = settled(cells, *map(sampler.measure, cells), sampler.measure)
        self.pairs = {pair.test: pair for pair in pairs if pair.effect}
        self.effects = {test: pair.effect for test, pair in self.pairs.items()}

    def execute(self, cell, detail):
        is_narrowed = bool(cell.case.suite and cell.case.suite.only)
        self.runs[cell.case.name + " alone" * is_narrowed] += 1
        return [Execution(result=self.programs[cell.case.name](cell))]


def of_scripts(before, after):
    old, new = runs_of(before), runs_of(after)
    return Trial(lambda _: next(old), lambda _: next(new))


SCRIPTS = {
    "both pass": (PASS, PASS, None),
    "a new failure": (PASS, WRONG, "breaks"),
    "a failure becomes a crash": (WRONG, CRASH, "breaks"),
    "no longer supported": (PASS, cell("unsupported"), "breaks"),
    "no longer builds": (CRASH, cell("build-error"), "breaks"),
    "a fix": (CRASH, PASS, "fixes"),
    "an import is repaired": (raised("ImportError: no"), PASS, "fixes"),
    "the same crash": (CRASH, CRASH, "still fails"),
    "an error now": (CRASH, cell("error"), "cannot tell"),
    "an error before": (cell("error"), PASS, "cannot tell"),
    "unavailable before": (cell("unavailable"), CRASH, "cannot tell"),
    "an error in a later run": (CRASH, once(PASS, cell("error")), "cannot tell"),
    "a SyntaxError hides the crash": (CRASH, raised("SyntaxError: invalid syntax"), "breaks"),
    "or a rare crash": (once(CRASH, PASS), raised("SyntaxError: invalid syntax"), "breaks"),
    "an ImportError hides it": (CRASH, raised("ImportError: no"), "breaks"),
    "a NameError hides it": (CRASH, raised("NameError: name 'x'", line=3), "breaks"),
    "a lost library hides it": (
        CRASH,
        raised("OSError: libx.so: cannot open shared object file", line=3),
        "breaks",
    ),
    "an earlier exception hides it": (CRASH, raised("ValueError: no", line=2), "cannot tell"),
    "the line that crashed raises": (CRASH, raised("ValueError: no", line=3), "changes"),
    "it gets further": (CRASH, WRONG, "changes"),
    "an ImportError hides a failure": (WRONG, raised("ImportError: no"), "breaks"),
    "neither side loads": (raised("ImportError: no"), raised("ImportError: no"), "cannot tell"),
    "neither side builds": (cell("build-error"), cell("build-error"), "cannot tell"),
    "a crash becomes a hang": (CRASH, HANG, "breaks"),
    "another crash": (CRASH, crash("draw", line=2), "breaks"),
    "a function is renamed": (CRASH, crash("read"), "changes"),
    "other code, called from one line": (crash_at("parse", 5), crash_at("draw", 9), "cannot tell"),
    "a leak grows": (leak(2), leak(3), "breaks"),
    "a leak stays": (leak(1000), leak(1002), "still fails"),
    "a rare hang": (PASS, once(HANG, PASS), "cannot tell"),
    "a rare hang beside the crash": (CRASH, chain([CRASH], once(HANG, CRASH)), "cannot tell"),
    "a rare crash": (PASS, once(CRASH, PASS), "cannot tell"),
    "a new flaky crash": (PASS, cycle([CRASH, PASS]), "breaks"),
    "one slip": (PASS, once(WRONG, PASS), "flaky"),
    "a failure that comes again": (PASS, cycle([WRONG] + [PASS] * 9), "cannot tell"),
    "equally flaky": (cycle([PASS, CRASH]), cycle([CRASH, PASS]), "flaky"),
    "a rare crash stays away": (once(CRASH, PASS), PASS, "flaky"),
    "far more frequent": (cycle([PASS] * 9 + [CRASH]), cycle([CRASH] * 19 + [PASS]), "breaks"),
    "as much, after an unlucky run": (cycle([CRASH] + [PASS] * 9), CRASH, "breaks"),
}


@pytest.mark.parametrize(("before", "after", "effect"), SCRIPTS.values(), ids=SCRIPTS)
def test_what_a_change_does_to_a_script(before, after, effect):
    assert of_scripts(before, after).effects.get(None) == effect


def test_the_exception_that_a_crash_gave_way_to_is_named():
    pair = of_scripts(CRASH, raised("ValueError: no", line=3)).pairs[None]
    assert pair.note == "now raises ValueError from the line that crashed, so the crash is fixed"
    assert pair.as_difference("id").exception == "ValueError"


def test_a_steady_hang_is_waited_for_only_twice():
    trial = of_scripts(PASS, HANG)
    assert (trial.effects, trial.runs) == ({None: "breaks"}, {"old": 15, "new": 2})


def test_nothing_is_repeated_where_both_sides_pass():
    assert of_scripts(PASS, PASS).runs == {"old": 1, "new": 1}


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_a_flaky_crash_that_did_not_change_is_seldom_broken_or_fixed(rate):
    dice = random.Random(rate)
    program = iter(lambda: CRASH if dice.random() < rate else PASS, None)
    effects = Counter(of_scripts(program, program).effects.get(None) for _ in range(200))
    assert effects["breaks"] + effects["fixes"] <= 3


def suite_of(tests):
    """Each test is a program, a word such as "skipped", or a function of whether it runs alone."""
    tests = {
        name: test if isinstance(test, str) or callable(test) else runs_of(test)
        for name, test in tests.items()
    }

    def run(subject):
        only = subject.case.suite.only
        entries, failures, child_crashes = [], [], []
        for name, test in tests.items():
            if only and name not in only:
                continue
            if isinstance(test, str):
                outcome, _, reason = test.partition(": ")
                entries.append(SuiteEntry(name, outcome, reason=reason))
                continue
            result = test(bool(only)) if callable(test) else next(test)
            entries += [SuiteEntry(name, "pass")] if "::" in name else []
            if result.outcome != "pass":
                fields = {field: getattr(result, field) for field in SHARED_FIELDS}
                during = Phase.TEST if "::" in name else Phase.EXIT
                failure = SuiteFailure(id=name, during=during, details=result.stderr, **fields)
                (child_crashes if result.child else failures).append(failure)
        found = suite_result(entries, failures, (), child_crashes)
        return replace(cell(found.failures[0].outcome if failures else "pass"), tests=found)

    return run


def of_suites(before, after):
    return Trial(suite_of(before), suite_of(after), Suite(project="/project"))


A, B, C = (f"test_it.py::test_{name}" for name in "abc")
IN_A_CHILD = crash(child=True)


def test_an_old_failure_under_make_may_hide_a_new_one():
    run = suite_of({A: WRONG, B: PASS})
    trial = Trial(run, lambda cell: replace(run(cell), may_hide_steps=True), Suite(project="/p"))
    assert trial.effects == {A: "still fails", None: "cannot tell"}


def test_a_failure_that_make_did_not_reach_at_the_commit_may_be_old():
    before, after = suite_of({A: WRONG}), suite_of({A: PASS, B: CRASH})
    trial = Trial(lambda c: replace(before(c), may_hide_steps=True), after, Suite(project="/p"))
    assert trial.effects == {A: "fixes", B: "cannot tell"}


SUITES = {
    "one breaks": ({A: PASS, B: PASS}, {A: WRONG, B: PASS}, {A: "breaks"}),
    "a new test fails": ({A: PASS}, {A: PASS, B: WRONG}, {B: "breaks"}),
    "one is skipped": ({A: PASS, B: PASS}, {A: PASS, B: "skipped"}, {B: "drops"}),
    "all are skipped": ({A: CRASH}, {A: "skipped"}, {A: "drops", None: "cannot tell"}),
    "two of three are gone": ({A: PASS, B: PASS, C: PASS}, {A: PASS}, {B: "drops", C: "drops"}),
    "most of many are gone": (
        {A: PASS} | {f"{B}{number}": PASS for number in range(6)},
        {A: PASS},
        {None: "cannot tell"} | {f"{B}{number}": "drops" for number in range(6)},
    ),
    "all are deselected": ({A: PASS}, {}, {A: "drops", None: "cannot tell"}),
    "none ever ran": ({A: "skipped"}, {A: "skipped"}, {None: "cannot tell"}),
    "most are skipped": (
        {A: PASS, B: PASS, C: PASS},
        {A: PASS, B: "skipped", C: "skipped"},
        {B: "drops", C: "drops", None: "cannot tell"},
    ),
    "the extension no longer imports": (
        {A: PASS, B: PASS},
        {A: PASS, B: "skipped: could not import 'kiln'"},
        {B: "cannot tell"},
    ),
    "unchecked": ({A: PASS, B: CRASH}, {A: PASS, B: "unchecked"}, {None: "cannot tell"}),
    "a crash at exit beside a known crash": (
        {A: CRASH, B: PASS},
        {A: CRASH, B: PASS, "(exit)": CRASH},
        {A: "still fails", "(exit)": "breaks"},
    ),
    "a child begins to crash": ({A: PASS}, {A: IN_A_CHILD}, {A: "breaks"}),
    "a child always crashed": ({A: IN_A_CHILD}, {A: IN_A_CHILD}, {}),
    "a new test crashes a child": ({A: PASS}, {A: PASS, B: IN_A_CHILD}, {B: "changes"}),
    "it fails only within its suite": (
        {A: PASS, B: PASS},
        {A: PASS, B: lambda alone: PASS if alone else CRASH},
        {B: "breaks"},
    ),
    "it needs an earlier test on both sides": (
        {A: PASS, B: lambda alone: WRONG if alone else PASS},
        {A: PASS, B: WRONG},
        {B: "breaks"},
    ),
    "a rare hang": ({A: PASS}, {A: once(HANG, PASS)}, {A: "cannot tell"}),
    "far more frequent": ({A: cycle([CRASH] + [PASS] * 9)}, {A: CRASH}, {A: "breaks"}),
    "a rare crash becomes a steady failure": (
        {A: cycle([CRASH] + [PASS] * 3)},
        {A: raised("ValueError: no", line=3)},
        {A: "breaks"},
    ),
}


@pytest.mark.parametrize(("before", "after", "effects"), SUITES.values(), ids=SUITES)
def test_what_a_change_does_to_a_suite(before, after, effects):
    assert of_suites(before, after).effects == effects


def test_a_suite_is_not_repeated_for_a_test_that_differs_by_itself():
    runs = of_suites({A: PASS, B: CRASH}, {A: PASS, B: PASS}).runs
    assert runs == {"old": 1, "new": 1, "old alone": 5, "new alone": 5}


def test_one_slip_costs_one_more_run_of_the_suite():
    trial = of_suites({A: PASS}, {A: once(WRONG, PASS)})
    assert (trial.effects, trial.runs["new"]) == ({A: "flaky"}, 2)
