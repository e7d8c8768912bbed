"""Comparing pasted stacks with our own frames of the crash in `tests/data/traces/pasted`."""

import pytest
from msgspec.structs import replace

from crashmatrix.engine.classify.outcome import STACK_OVERFLOW
from crashmatrix.investigate.likeness import StackComparison, StackMatch, compare_stacks
from crashmatrix.model.results import Frame
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reading.stacks import native_stack, python_stack

from support.pasted import LOGS
from support.world import World

EVALUATOR = Frame(function="_PyEval_EvalFrameDefault", module="python3.11")
GRID = ("grid::Table::lookup", "grid::Table::total", "grid_total")
WORK = Frame(function="work", file="repro.py", line=7)
# These name no function at the top of the thread that crashed.
VAGUE = {"coredumpctl-stripped", "gdb-threads-idle", "pystack"}


def frames(*names, line=1):
    """Return a native stack. A name that begins with `Py` is CPython's, and `?` is no name."""
    stack = []
    for name in names:
        module = "python3.11" if name.startswith("Py") else "libgrid.so"
        stack.append(Frame(function=None if name == "?" else name, line=line, module=module))
    return (*stack, EVALUATOR)


def crash(*names, **changes):
    (run,) = World("3.12.0", lambda _: "segfault").run(python="3.12")
    return replace(run, **{"frames": frames(*names), "python_stack": (WORK,), **changes})


def compare(pasted, *runs, python=(), is_from_a_check=False):
    return compare_stacks(pasted, python, runs, is_from_a_check=is_from_a_check)


def compare_log(name, run):
    text = LOGS[name][1]
    return compare(native_stack(text), run, python=python_stack(text))


@pytest.mark.parametrize("name", sorted(LOGS.keys() - {"gdb-threads-idle"}))
def test_each_format_matches_our_run_of_its_crash(name):
    assert compare_log(name, crash(*GRID)).match is StackMatch.SAME


@pytest.mark.parametrize("name", LOGS)
def test_each_format_differs_from_another_crash_if_it_names_its_top(name):
    found = compare_log(name, crash("read", "parse"))
    assert bool(found and found.match is StackMatch.DIFFERENT) == (name not in VAGUE)


def test_a_comparison_names_its_functions():
    assert compare((), crash(*GRID)) is None
    same = StackComparison(StackMatch.SAME, "total", "total")
    assert compare(frames(*GRID[1:]), crash(*GRID)) == same
    different = StackComparison(StackMatch.DIFFERENT, "lookup", "read")
    assert compare(frames("read", "parse"), crash(*GRID)) == different


@pytest.mark.parametrize(
    ("pasted", "changes"),
    [
        (frames("?", "parse"), {}),
        ((Frame(), *frames("read", "parse")), {}),
        (frames("_ZN4grid5Tab", "parse"), {}),
        (frames("visit_decref", "parse"), {}),
        ((Frame(function="_int_malloc", module="libc.so.6"), *frames("read", "parse")), {}),
        (frames("read", "parse"), {"frames": frames("?", "other")}),
        (frames("read", "parse"), {"outcome": Outcome.TIMEOUT}),
        (frames("read", "parse"), {"message": STACK_OVERFLOW}),
        (frames("read", "parse"), {"other_signatures": ("segfault: elsewhere",)}),
        (frames("read", "parse"), {"outcome": Outcome.ABORT, "message": "free(): invalid size"}),
        (frames("inlined")[:1], {"frames": frames(*GRID, line=None)}),
        (frames("read", "PyIter_Next"), {"frames": frames("write", "PyIter_Next")}),
    ],
)
def test_tops_that_one_fault_may_explain_are_unclear(pasted, changes):
    assert compare(pasted, crash(*GRID, **changes)).match is StackMatch.UNCLEAR


def test_a_check_stops_elsewhere_than_a_crash():
    found = compare(frames("read", "parse"), crash(*GRID), is_from_a_check=True)
    assert found.match is StackMatch.UNCLEAR


def test_any_of_our_runs_may_match():
    assert compare(frames(*GRID), crash("read"), crash(*GRID)).match is StackMatch.SAME


def test_two_unrelated_lambdas_are_no_match():
    found = compare(frames("a::run::{lambda#1}::operator()"), crash("b::Sum::operator()"))
    assert found.match is StackMatch.DIFFERENT


@pytest.mark.parametrize(
    ("theirs", "ours", "match"),
    [
        ("bug.py work", "repro.py work", StackMatch.SAME),
        ("bug.py <module>", "repro.py <module>", StackMatch.TOO_FEW_NAMES),
        ("a/x.py __init__", "b/y.py __init__", StackMatch.TOO_FEW_NAMES),
        ("bug.py work", "repro.py other", StackMatch.UNCLEAR),
    ],
)
def test_python_stacks_never_differ(theirs, ours, match):
    pasted, own = (
        [Frame(file=file, function=function)] for file, function in (theirs.split(), ours.split())
    )
    found = compare((), crash(*GRID, python_stack=tuple(own)), python=pasted)
    assert (found.match, found.is_native) == (match, False)


def test_a_python_stack_in_another_function_settles_nothing():
    comparison = compare((), crash("culprit"), python=(replace(WORK, function="other"),))
    assert comparison.match is StackMatch.UNCLEAR


def test_without_a_stack_on_both_sides_nothing_is_compared():
    comparison = compare((), crash("culprit", python_stack=()), python=(WORK,))
    assert comparison.match is StackMatch.TOO_FEW_NAMES
