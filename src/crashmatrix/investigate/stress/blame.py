"""Whether a crash under stress is the project's, and whether two are one fault. This is pure."""

import re
from collections.abc import Collection, Sequence

from crashmatrix.engine.classify.frames import function_name, is_informative, library_of
from crashmatrix.engine.classify.outcome import is_corruption
from crashmatrix.investigate.stress.records import (
    CandidateCrash,
    SetAside,
    StressFinding,
    StressStep,
)
from crashmatrix.model.results import CellResult, Frame
from crashmatrix.model.vocabulary import Outcome, StressMode

# What a binding generator compiles into every module.
_GENERATED = re.compile(
    r"__Pyx_|__pyx_(memoryview|array|MemviewEnum|Coroutine|CyFunction|FusedFunction)|_cffi_|SWIG_"
    r"|(\w+ )?(pybind11|nanobind|pyo3|boost::python)(::|_)|<?pyo3|\(anonymous namespace\)::pybind11"
)
# Inlined into the project's library from the headers of CPython or of a language.
_INLINED = re.compile(r"_?Py[A-Z_]|std::|__gnu_cxx::|<?(core|alloc)::")
_RUNS_PYTHON = re.compile(r"_?PyEval_Eval|_TAIL_CALL_")
_COLLECTOR = re.compile(r"gc_collect|_?PyGC_Collect|collect(_\w+)?$")
_OUT_OF_MEMORY = re.compile(r"bad_alloc|memory allocation of|panicked at|MemoryError")


def project_frames(frames: Sequence[Frame], libraries: Collection[str]) -> list[Frame]:
    """Return the frames in the project's libraries, as far out as the nearest Python code."""
    found = []
    for frame in frames:
        if _RUNS_PYTHON.match(frame.function or ""):
            break
        if library_of(frame) in libraries:
            found.append(frame)
    return found


def location_in(frames: Sequence[Frame], libraries: Collection[str]) -> Frame | None:
    """Return the innermost frame whose code the project's authors wrote."""
    for frame in project_frames(frames, libraries):
        name = frame.function or ""
        is_inlined = _INLINED.match(name) and not (frame.file or "").endswith((".c", ".cpp", ".cc"))
        if is_informative(frame) and not (is_inlined or _GENERATED.match(name)):
            return frame
    return None


def why_not_own(
    run: CellResult, candidate: CandidateCrash, libraries: Collection[str]
) -> SetAside | None:
    """Return why a run that failed under stress is not the candidate, or not the project's."""
    if candidate.error:
        is_generated = candidate.allocation and not location_in(candidate.allocation, libraries)
        return SetAside.GENERATOR if is_generated else None
    if _is_deliberate(run, candidate, libraries):
        return SetAside.DELIBERATE
    in_library = [frame for frame in project_frames(run.frames, libraries) if is_informative(frame)]
    location = location_in(run.frames, libraries)
    # Generated code makes and checks its own allocations, whoever has called it.
    is_atop = in_library and _GENERATED.match(in_library[0].function or "")
    if (in_library and not location) or (is_atop and candidate.way is StressStep.ALLOCATION):
        return SetAside.GENERATOR
    if candidate.way is StressStep.ALLOCATION:
        return None if _is_the_explored_crash(run, candidate, location) else SetAside.CPYTHON
    if location or candidate.is_cause:
        return None
    if run.cause and location_in((*run.cause.freed, *run.cause.other), libraries):
        return None
    # A type's tp_traverse has misled the collector, and has returned since.
    is_collecting = any(_COLLECTOR.match(function_name(frame) or "") for frame in run.frames)
    is_alone = candidate.way is StressStep.COLLECTION and not run.test
    return None if is_collecting and is_alone else SetAside.CPYTHON


def _is_deliberate(run: CellResult, candidate: CandidateCrash, libraries: Collection[str]) -> bool:
    """Tell whether the project chose to end the process, as many do when memory runs out."""
    if run.outcome is not Outcome.ABORT or is_corruption(run.outcome, run.message):
        return False
    if _OUT_OF_MEMORY.search(run.message) and candidate.way is StressStep.ALLOCATION:
        return True
    for callee, caller in zip(run.frames, run.frames[1:], strict=False):
        is_fatal_error = re.fullmatch(
            r"_?Py_FatalError(Func)?|(__GI_)?abort", callee.function or ""
        )
        if is_fatal_error and library_of(caller) in libraries:
            return True
    return False


def _is_the_explored_crash(
    run: CellResult, candidate: CandidateCrash, location: Frame | None
) -> bool:
    """Tell whether a script's run crashed where the explorer saw the candidate crash.

    The script fails other allocations too, and CPython mishandles some of those itself.
    """
    top = next(filter(is_informative, run.frames), None)
    if not candidate.crash:
        return location is not None and location == top
    if location is None and not candidate.is_cause:
        return False
    lines = {(frame.file, frame.line) for frame in candidate.crash}
    near = [location] if location else run.frames[:4]
    return any(((frame.file or "").rpartition("/")[2], frame.line) in lines for frame in near)


def are_one_fault(one: StressFinding, other: StressFinding) -> bool:
    if StressMode.THREADS in (one.mode, other.mode):
        # A race crashes on any line that touches the object, and any line may crash of a race.
        functions = [found.location and found.location.function for found in (one, other)]
        is_alike = one.subjects[0] in other.subjects or (
            functions[0] and functions[0] == functions[1]
        )
        return one.mode is other.mode and bool(is_alike)
    if one.location and one.location.line and _line_of(one.location) == _line_of(other.location):
        return True
    if one.allocation and _line_of(one.allocation) == _line_of(other.allocation):
        return True
    # The message names the function that returned, unless that was a slot.
    is_named = one.outcome is Outcome.FAIL and "<" in one.message
    return is_named and one.signature == other.signature


def _line_of(frame: Frame | None) -> tuple[str, int | None] | None:
    return ((frame.file or "").rpartition("/")[2], frame.line) if frame else None
