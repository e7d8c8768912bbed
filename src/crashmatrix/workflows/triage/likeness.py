"""Whether the crash that was found is the one that was reported. All of this is pure."""

import re
from collections.abc import Sequence

import msgspec

from crashmatrix.engine.classify.frames import BYSTANDER, telling_functions, without_numbering
from crashmatrix.engine.classify.outcome import is_corruption
from crashmatrix.engine.evidence import says
from crashmatrix.engine.sampler import Sample
from crashmatrix.model.results import CellResult, Frame
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reading.claim import Claim
from crashmatrix.reading.symptoms import CRASH
from crashmatrix.reports.markup import code

# Inlining and tail calls move the top of a stack by a few frames.
_TOP = 4
_OF_THE_HEAP = re.compile(r"(?i)memory|byte|bad ID|alloc|ref ?count|tracked|\bgc\b")
# A fatal error may print an address, a count or a byte that it found.
_VALUE = re.compile(r"'[^']{0,40}'|\b0x[0-9a-fA-F]+|\d+")
_CHECKS = (Outcome.ASSERT, Outcome.SANITIZER)


class Likeness(msgspec.Struct, frozen=True, kw_only=True):
    # What the report has, if the crash is unlike it. Both of these are Markdown.
    reported: str | None = None
    # What a pasted stack says of ours.
    stack: str | None = None


def likeness(claim: Claim, crash: Sample) -> Likeness:
    runs = [each.first for each in crash.tally.groups if each.first.outcome.is_fatal]
    same, stack = _compared(claim, runs)
    if not same and not any(_is_as_claimed(run, claim) for run in runs):
        kind = "a hang" if claim.symptom == Outcome.TIMEOUT else claim.symptom
        said = f" ({code(claim.message)})" if claim.message else ""
        return Likeness(reported=f"{kind}{said}", stack=stack)
    if same is False and not any(_has_message(run, claim) for run in runs):
        return Likeness(reported=f"a crash in {code(_names(claim.frames)[0])}", stack=stack)
    return Likeness(stack=stack)


def _has_message(run: CellResult, claim: Claim) -> bool:
    if not claim.message:
        return False
    theirs, ours = (_VALUE.sub("#", each) for each in (claim.message, run.message))
    return says(run, claim.message) or (run.outcome is Outcome.ABORT and theirs in ours)


def _is_as_claimed(run: CellResult, claim: Claim) -> bool:
    claimed = set(claim.symptoms)
    if not claimed or _has_message(run, claim):
        return True
    if not run.outcome.crashed:
        return run.outcome in claimed
    if (
        claim.message
        and run.outcome in (Outcome.ABORT, Outcome.ASSERT)
        and not is_corruption(run.outcome, run.message)
    ):
        return False
    is_a_fatal_error = claim.message and claimed <= {Outcome.ABORT, CRASH}
    if is_a_fatal_error and not _OF_THE_HEAP.search(claim.message or ""):
        return False
    # One fault is a segfault on one build, and trips a check of the heap or the code on another.
    one_fault = {Outcome.SEGFAULT, Outcome.ABORT, *_CHECKS}
    checked = run.outcome in _CHECKS or "memory" in run.message
    if (is_corruption(run.outcome, run.message) or checked) and claimed & one_fault:
        return True
    return run.outcome in claimed or claimed - {Outcome.TIMEOUT} == {CRASH}


def _compared(claim: Claim, runs: Sequence[CellResult]) -> tuple[bool | None, str | None]:
    """True or False only where the native stacks settle it."""
    theirs = _names(claim.frames)
    ours = [names for run in runs if (names := _names(run.frames))]
    for names in ours:
        shared = [e for e in theirs[:_TOP] if e in names] + [
            e for e in names[:_TOP] if e in theirs[: 2 * _TOP]
        ]
        if shared:
            return True, f"The stack matches the report's: both go through {code(shared[0])}"
    if theirs and ours:
        tops = f"{code(ours[0][0])} here, {code(theirs[0])} there"
        unnamed = any(not frame.function for run in runs for frame in run.frames[:_TOP])
        unnamed |= any(not frame.function for frame in claim.frames[:_TOP])
        if (
            unnamed
            or runs[0].outcome is Outcome.TIMEOUT
            # A check stops the program at the fault, which may lie long before the crash.
            or bool(runs[0].cause) != (Outcome.SANITIZER in claim.symptoms)
            or any(map(BYSTANDER.search, (*theirs[:2], *ours[0][:2])))
        ):
            return None, f"The stack is not the report's ({tops}), but it may be the same fault"
        return False, f"The stack differs from the report's: {tops}"
    here = next((run.python_stack[0] for run in runs if run.python_stack), None)
    if here and claim.python_stack and not claim.frames:
        there = claim.python_stack[0]
        if here.function == there.function:
            return (
                None,
                f"The Python stack matches the report's: both end in {code(here.function or '')}",
            )
        tops = f"{code(here.function or '')} here, {code(there.function or '')} there"
        return None, f"The Python stack differs from the report's: {tops}"
    pasted = claim.frames or claim.python_stack
    return None, "The report's stack and this one have too few names to compare" if pasted else None


def _names(frames: Sequence[Frame]) -> list[str]:
    """Without namespaces, and without Cython's numbering."""
    return [without_numbering(each.rpartition("::")[2]) for each in telling_functions(frames)]
