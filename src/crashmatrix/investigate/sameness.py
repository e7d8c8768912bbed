"""Whether two sets of failing runs show one bug or two. This is pure.

One bug may look different from run to run and from build to build: corrupt memory ends in a
segfault here and in an abort there, and inlining moves the top of a stack. So a failure counts as
another one only if it is of another kind, or if both its native and its Python stack have moved.
"""

from collections.abc import Sequence
from sys import stdlib_module_names

from crashmatrix.engine.classify.frames import (
    BYSTANDER,
    informative_functions,
    is_informative,
    library_of,
    without_numbering,
)
from crashmatrix.engine.classify.outcome import STACK_OVERFLOW, is_corruption
from crashmatrix.engine.classify.signature import place_of
from crashmatrix.engine.evidence import exception_name, traceback_of
from crashmatrix.model.results import CellResult, Frame
from crashmatrix.model.vocabulary import Outcome

# Inlining and tail calls move the top of a native stack by up to so many frames.
_NEAR_THE_TOP = 4


def are_different_failures(before: Sequence[CellResult], after: Sequence[CellResult]) -> bool:
    """Tell whether the runs differ in a way that one bug does not explain."""
    if {run.outcome for run in before}.isdisjoint(run.outcome for run in after):
        runs = (*before, *after)
        all_expected = {run.outcome for run in runs} <= set(before[0].expected)
        all_corruption = all(is_corruption(run.outcome, run.message) for run in runs)
        if not (all_expected or all_corruption):
            return True
    if before[0].outcome is Outcome.FAIL:
        if {run.wrong_output for run in before}.isdisjoint(run.wrong_output for run in after):
            return True
        if not set(map(exception_name, before)).isdisjoint(map(exception_name, after)):
            return False
        return _python_stack_moved(list(map(traceback_of, before)), list(map(traceback_of, after)))
    # Once the allocator has found its heap damaged, any of these crashes may come of that.
    if any(map(has_damaged_heap, (*before, *after))):
        return False
    # A second bug with another outcome, on one side, must not hide that the first has moved.
    shared = {run.outcome for run in before} & {run.outcome for run in after}
    for outcome in shared:
        old = [run for run in before if run.outcome is outcome]
        new = [run for run in after if run.outcome is outcome]
        if not _both_stacks_moved(old, new):
            return False
    return bool(shared) or _both_stacks_moved(before, after)


def is_in_other_code(before: CellResult, after: CellResult) -> bool:
    """Tell whether a crash is in another function and on another line, so not just renamed."""
    lines = []
    for run in (before, after):
        top = next(filter(is_informative, run.frames), None)
        lines.append(None if top is None else (top.file, top.line))
    return lines[0] != lines[1] and _native_stack_moved([before], [after])


def are_on_different_lines(before: Sequence[CellResult], after: Sequence[CellResult]) -> bool:
    """Tell whether two sets of crashes keep to two different places in the Python code."""
    old = [run.python_stack for run in before]
    new = [run.python_stack for run in after]
    return _python_stack_moved(old, new)


def _both_stacks_moved(before: Sequence[CellResult], after: Sequence[CellResult]) -> bool:
    return _native_stack_moved(before, after) and are_on_different_lines(before, after)


def _native_stack_moved(before: Sequence[CellResult], after: Sequence[CellResult]) -> bool:
    if any(map(_stops_anywhere, (*before, *after))):
        return False
    for side, other in ((before, after), (after, before)):
        tops = {_top_function(run) for run in side} - {""}
        if len(tops) != 1 or any(tops & _names_near_the_top(run) for run in other):
            return False
    return True


def _stops_anywhere(run: CellResult) -> bool:
    """Tell whether the top of the stack is a matter of chance, or far from the fault."""
    if run.message == STACK_OVERFLOW or run.signature == "timeout: busy":
        return True
    if any(signature.startswith(run.outcome) for signature in run.other_signatures):
        return True
    return bool(BYSTANDER.search(_top_function(run)))


def has_damaged_heap(run: CellResult) -> bool:
    return run.outcome is Outcome.ABORT and is_corruption(run.outcome, run.message)


def _top_function(run: CellResult) -> str:
    """Return the innermost informative function or, without symbols, its library."""
    return without_numbering(place_of(run.frames).partition(" < ")[0])


def _names_near_the_top(run: CellResult) -> set[str]:
    functions = informative_functions(run.frames)[:_NEAR_THE_TOP]
    libraries = [library_of(frame) for frame in run.frames if is_informative(frame)]
    return {_top_function(run), *map(without_numbering, functions), *libraries[:1]}


def _python_stack_moved(
    before: Sequence[Sequence[Frame]], after: Sequence[Sequence[Frame]]
) -> bool:
    old = {_python_place(stack) for stack in before if stack}
    new = {_python_place(stack) for stack in after if stack}
    return len(old) == len(new) == 1 and old != new


def _python_place(stack: Sequence[Frame]) -> tuple[object, ...]:
    """Return the innermost function, and the lines of the script or the test that led to it.

    A library's line numbers are left out, since they change with each of its releases.
    """
    frames = [frame for frame in stack if not _is_of_the_standard_library(frame)]
    lines = [
        frame.line
        for frame in frames
        if frame.file == frames[-1].file or (frame.function or "").startswith("test")
    ]
    return stack[0].function, *lines


def _is_of_the_standard_library(frame: Frame) -> bool:
    file = frame.file or ""
    return (
        file.startswith("<frozen") or file.split("/")[0].removesuffix(".py") in stdlib_module_names
    )
