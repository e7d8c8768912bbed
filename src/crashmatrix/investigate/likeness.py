"""Whether a pasted stack shows the crash that our own runs had. This is pure.

Calling one crash two is the worst error, since it turns a true report away. So stacks count as
different only if both are native, both name their top, and no single fault explains the two.
"""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import PurePosixPath

import msgspec

from crashmatrix.engine.classify.frames import (
    BYSTANDER,
    DISPATCH,
    informative_functions,
    is_informative,
    is_of_cpython,
    without_numbering,
)
from crashmatrix.engine.classify.outcome import STACK_OVERFLOW
from crashmatrix.investigate.sameness import has_damaged_heap
from crashmatrix.model.results import CellResult, Frame
from crashmatrix.model.vocabulary import Outcome

# Inlining and tail calls move the top of a stack by a few frames.
_TOP = 4
# How C++, Rust and MSVC symbols begin until they are demangled.
_MANGLED = ("_Z", "__Z", "_R", "?")


class StackMatch(StrEnum):
    SAME = "same"
    DIFFERENT = "different"
    # The tops differ, but one fault may explain both.
    UNCLEAR = "unclear"
    TOO_FEW_NAMES = "too-few-names"


class StackComparison(msgspec.Struct, frozen=True):
    """How two stacks compare, with the top function of each, or the one that they share."""

    match: StackMatch
    ours: str = ""
    theirs: str = ""
    is_native: bool = True


def compare_stacks(
    frames: Sequence[Frame],
    python_stack: Sequence[Frame],
    runs: Sequence[CellResult],
    *,
    is_from_a_check: bool,
) -> StackComparison | None:
    """Compare a report's stacks with those of the runs that crashed or hung.

    Args:
        frames: The pasted native stack, innermost first.
        python_stack: The pasted Python stack, used where the native ones have no names.
        runs: One run for each way in which the program failed, the commonest first.
        is_from_a_check: Whether a sanitizer or valgrind printed the pasted stack.

    Returns:
        None if nothing was pasted.
    """
    if not (frames or python_stack):
        return None
    return (
        _compare_native(frames, runs, is_from_a_check=is_from_a_check)
        or _compare_python(python_stack, runs)
        or StackComparison(StackMatch.TOO_FEW_NAMES, is_native=bool(frames))
    )


def _compare_native(
    frames: Sequence[Frame], runs: Sequence[CellResult], *, is_from_a_check: bool
) -> StackComparison | None:
    theirs = _names(frames)
    named_runs = [run for run in runs if _names(run.frames)]
    if not (theirs and named_runs):
        return None
    for run in named_runs:
        if shared := _shared_function(frames, run.frames):
            return StackComparison(StackMatch.SAME, shared, shared)
    # A check stops the program at the fault, which may lie long before the crash.
    is_unclear = any(
        bool(run.cause) != is_from_a_check or _may_be_one_fault(frames, run) for run in runs
    )
    match = StackMatch.UNCLEAR if is_unclear else StackMatch.DIFFERENT
    return StackComparison(match, _names(named_runs[0].frames)[0], theirs[0])


def _shared_function(pasted: Sequence[Frame], own: Sequence[Frame]) -> str | None:
    """Return a function that is near the top of one stack and also on the other.

    CPython's own functions call all sorts of code, so they count only at the very top.
    """
    theirs, ours = _names(pasted), _names(own)
    of_cpython = _names([frame for frame in (*pasted, *own) if is_of_cpython(frame)])
    for name in (*theirs[:_TOP], *ours[:_TOP]):
        is_distinctive = name not in of_cpython or name in (theirs[0], ours[0])
        if is_distinctive and name in ours and name in theirs:
            return name
    return None


def _may_be_one_fault(pasted: Sequence[Frame], run: CellResult) -> bool:
    """Tell whether one bug could give both stacks, although their tops differ."""
    theirs, ours = _names(pasted), _names(run.frames)
    if not (ours and _has_named_top(pasted) and _has_named_top(run.frames)):
        return True
    stops_anywhere = run.outcome is Outcome.TIMEOUT or run.message == STACK_OVERFLOW
    if stops_anywhere or has_damaged_heap(run) or run.other_signatures:
        return True
    # The names of the allocator's and the collector's frames count, though signatures omit them.
    tops = [frame.function or "" for frame in (*pasted[:_TOP], *run.frames[:_TOP])]
    allocators = [name for name in tops if name.endswith(("malloc", "free", "malloc_printerr"))]
    if any(map(BYSTANDER.search, (*theirs[:2], *ours[:2], *allocators))):
        return True
    return bool(set(theirs[:2]) & set(ours[:2])) or _may_be_inlined(pasted, run.frames)


def _has_named_top(frames: Sequence[Frame]) -> bool:
    """Tell whether the frames nearest the fault, other than libc's, have names as we write them."""
    top = [
        frame for frame in frames if is_informative(frame) or not (frame.function or frame.module)
    ]
    for depth, frame in enumerate(top[:_TOP]):
        # Nothing is inlined from one library into another.
        if depth > 1 and frame.module != top[0].module:
            break
        if not frame.function or frame.function.startswith(_MANGLED):
            return False
        if DISPATCH.fullmatch(frame.function):
            break
    return True


def _may_be_inlined(pasted: Sequence[Frame], own: Sequence[Frame]) -> bool:
    """Tell whether the paste is so short that our build may have inlined all of it, unseen."""
    last = pasted[-1]
    is_cut_short = len(pasted) < _TOP and not DISPATCH.fullmatch(last.function or "")
    return is_cut_short and next(filter(is_informative, own)).line is None


def _names(frames: Sequence[Frame]) -> list[str]:
    """Return the informative functions, without namespaces and without Cython's numbering."""
    names = []
    for function in informative_functions(frames):
        parts = function.split("::")
        # Any class may have an `operator()`, and any function a closure.
        while parts[1:] and parts[-1].startswith(("operator", "{", "$", "'")):
            parts.pop()
        names.append(without_numbering(parts[-1]))
    return names


def _compare_python(pasted: Sequence[Frame], runs: Sequence[CellResult]) -> StackComparison | None:
    tops = [run.python_stack[0] for run in runs if run.python_stack]
    if not (pasted and tops):
        return None
    theirs = pasted[0].function or ""
    alike = [top for top in tops if top.function == theirs]
    if not alike:
        return StackComparison(StackMatch.UNCLEAR, tops[0].function or "", theirs, is_native=False)
    # Any script has a `<module>`, and any import goes through importlib.
    if theirs.startswith("<") or (pasted[0].file or "").startswith("<frozen importlib"):
        return None
    for top in alike:
        # The reporter's script has another name than ours, but a library's file has the same.
        file = PurePosixPath(top.file or "")
        if len(file.parts) < 2 or (pasted[0].file or "").endswith(file.name):
            return StackComparison(StackMatch.SAME, theirs, theirs, is_native=False)
    return None
