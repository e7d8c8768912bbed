"""Decide whether a crash is one that a repro expects or a run has recorded.

A false match sends people to the wrong bug, so whatever both sides know has to agree.
"""

from collections.abc import Sequence
from itertools import takewhile
from pathlib import PurePosixPath

from crashmatrix.engine.classify.frames import (
    BYSTANDER,
    informative_functions,
    is_informative,
    is_of_cpython,
    library_of,
    without_numbering,
)
from crashmatrix.engine.classify.outcome import STACK_OVERFLOW, is_corruption
from crashmatrix.engine.classify.signature import place_of, signature, signature_of
from crashmatrix.model.repro import Expectation
from crashmatrix.model.results import CellResult, Frame
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.workflows.identify.answer import Basis, ObservedCrash

# Inlining moves the top of a stack by a few frames.
_TOP = 3
_NAMELESS_SCRIPTS = (("<string>", "<module>"), ("<stdin>", "<module>"))
_WITH_WORDS = (Outcome.ASSERT, Outcome.ABORT)


def agreement(seen: ObservedCrash, run: CellResult) -> Basis | None:
    """Return what shows that a recorded run has the same crash, or None if nothing does."""
    if not _may_end_alike(seen, run.outcome, run.message):
        return None
    if (worded := _words_agree(seen, run)) is False:
        return None
    theirs, ours = _names(seen.frames), _names(run.frames)
    if STACK_OVERFLOW in (seen.message, run.message) and seen.frames and run.frames:
        is_named = " in " in seen.signature
        return Basis.SIGNATURE if is_named and seen.signature == signature_of(run) else None
    if theirs and ours:
        if _stacks_agree(seen.frames, run.frames):
            return Basis.SIGNATURE if seen.signature == signature_of(run) else Basis.STACK
        return Basis.MESSAGE if worded and run.outcome is Outcome.ASSERT else None
    in_python = _python_stacks_agree(seen.python_stack, run.python_stack)
    if worded and (in_python is not False or run.outcome is Outcome.ASSERT):
        return Basis.MESSAGE
    libraries = [_library(frames) for frames in (seen.frames, run.frames)]
    elsewhere = all(libraries) and libraries[0] != libraries[1]
    return Basis.PYTHON_STACK if in_python and not elsewhere else None


def fit(seen: ObservedCrash, expectation: Expectation) -> Basis | None:
    """Return what shows that an expectation describes the crash, or None if nothing does.

    An expectation with neither a frame nor a message fits any crash, and so is no match.
    """
    expected_message = expectation.message or ""
    if not any(_may_end_alike(seen, outcome, expected_message) for outcome in expectation.outcome):
        return None
    frame, message = expectation.frame, expectation.message
    names = [*_names(seen.frames)[:_TOP], *_library_calls(seen.frames)]
    said = f"{seen.message}\n{seen.cause.detail if seen.cause else ''}"
    if message and seen.message and message not in said:
        return None
    if frame and any(f"::{name}".endswith(f"::{_plain(frame)}") for name in names):
        return Basis.FRAME if message or not BYSTANDER.search(frame) else None
    if frame and _names(seen.frames):
        return None
    return Basis.MESSAGE if message and seen.message and seen.outcome in _WITH_WORDS else None


def can_compare_stacks(seen: ObservedCrash, run: CellResult) -> bool:
    return bool(_names(seen.frames) and _names(run.frames))


def _may_end_alike(seen: ObservedCrash, outcome: Outcome, message: str) -> bool:
    if seen.outcome is None:
        return outcome.is_fatal
    # Only its message tells a failed assertion from another abort.
    unworded = not seen.message and seen.outcome is Outcome.ABORT and outcome is Outcome.ASSERT
    # One fault is a crash where nothing watches, and a finding where something does.
    watched = Outcome.SANITIZER in (seen.outcome, outcome) and (
        is_corruption(seen.outcome, seen.message) or is_corruption(outcome, message)
    )
    return seen.outcome is outcome or watched or unworded


def _words_agree(seen: ObservedCrash, run: CellResult) -> bool | None:
    """Compare the messages of two aborts or assertions. Return None if either has none."""
    if not ({seen.outcome, run.outcome} <= {*_WITH_WORDS} and seen.message and run.message):
        return None
    return signature(run.outcome, seen.message) == signature(run.outcome, run.message)


def _stacks_agree(one: Sequence[Frame], other: Sequence[Frame]) -> bool:
    theirs, ours = _names(one), _names(other)
    if _plain(place_of(one)) == _plain(place_of(other)):
        return theirs[:_TOP] == ours[:_TOP] or not BYSTANDER.search(theirs[0])
    # Without debug information, a stack lacks the functions that were inlined at its top.
    bare, full = (theirs, ours) if _lacks_lines(one) else (ours, theirs)
    inlined = _lacks_lines(one) != _lacks_lines(other) and bare[0] in full[1:_TOP]
    return inlined and not BYSTANDER.search(bare[0]) and set(bare[:_TOP]) <= set(full)


def _python_stacks_agree(theirs: Sequence[Frame], ours: Sequence[Frame]) -> bool | None:
    """Compare the top two frames of two Python stacks. Return None if either is empty.

    Lines move between releases, but names alone are weak: any script has a `<module>`.
    """
    if not (theirs and ours):
        return None
    one = [(PurePosixPath(frame.file or "").name, frame.function) for frame in theirs[:2]]
    other = [(PurePosixPath(frame.file or "").name, frame.function) for frame in ours[:2]]
    in_a_library = all("/" in (frame.file or "") for frame in ours[:2]) and len(ours) > 1
    same_line = theirs[0].line == ours[0].line and one[0] not in _NAMELESS_SCRIPTS
    return one == other and (same_line or in_a_library)


def _names(frames: Sequence[Frame]) -> list[str]:
    """Return the informative function names, or nothing if the faulting function has none."""
    named = takewhile(lambda frame: frame.function, filter(is_informative, frames))
    return list(map(_plain, informative_functions(list(named))))


def _library_calls(frames: Sequence[Frame]) -> list[str]:
    """Return the functions between a fault in a library and the call from CPython that led there.

    A repro may expect a library's entry point, which keeps its name when the inside changes.
    """
    calls = []
    for frame in filter(is_informative, frames):
        if is_of_cpython(frame) or (frame.function or "").startswith(("Py", "_Py")):
            break
        calls.append(frame)
    return list(map(_plain, informative_functions(calls)))


def _plain(names: str) -> str:
    return without_numbering(names).removesuffix("_impl")


def _lacks_lines(frames: Sequence[Frame]) -> bool:
    return next(filter(is_informative, frames)).line is None


def _library(frames: Sequence[Frame]) -> str:
    """Return the library of the top informative frame, or "" if that is Python itself."""
    top = next(filter(is_informative, frames), Frame())
    return "" if "python" in (top.module or "").partition(".")[0] else library_of(top)
