"""A memory error or leak that a tool found, with its stacks trimmed, and its description."""

import re
from collections.abc import Sequence
from itertools import dropwhile, takewhile

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.classify.frames import (
    DISPATCH,
    function_name,
    is_informative,
    is_of_a_tool,
    is_of_cpython,
)
from crashmatrix.model.results import Cause, Frame
from crashmatrix.model.text import counted, in_prose
from crashmatrix.model.vocabulary import Fault

# Below this, an address is a null pointer and a field's offset. A collector's header lies before.
_NEAR_NULL = 1 << 16
# The top of what Python's debug allocator, and the checks, write over freed memory and new.
_FILLS = {0xDDDDDDDDDD: Fault.USE_AFTER_FREE, 0xCDCDCDCDCD: Fault.UNINITIALISED_POINTER}
# How CPython makes and ends any object. Who asked for that lies further out.
_LIFE_CYCLE = re.compile(
    r"\w*_dealloc\w*|tupledealloc|\w+_clear|gc_alloc"
    r"|_?PyObject_(GC_)?(Del|New\w*|Alloc|Malloc|Resize|\w*allocWithType)"
    r"|_?PyType_\w*Alloc\w*|free_(keys_object|values)|dictkeys_decref|clear_slots|_PyTrash_\w+"
)
_SHOWN = 3


class ToolFinding(msgspec.Struct, frozen=True, kw_only=True):
    frames: tuple[Frame, ...] = ()
    cause: Cause
    child: bool = False

    @classmethod
    def of(cls, frames: Sequence[Frame], cause: Cause) -> "ToolFinding":
        """Build a finding from a tool's raw stacks, dropping the frames that do not matter."""
        cause = replace(
            cause,
            freed=_history(cause.freed),
            allocated=_history(cause.allocated),
            other=own_frames(cause.other),
        )
        return cls(frames=own_frames(frames), cause=cause)

    def __str__(self) -> str:
        """Return a line such as "use after free: read in A; freed in B; allocated in C"."""
        cause = self.cause
        if cause.blocks or cause.references:
            return f"{cause.kind.in_words}: {_left_behind(cause)}"
        what = cause.access or cause.detail.partition(": ")[2]
        parts = [f"{what}{_place(self.frames, caller=True)}".strip()]
        stacks = (
            (f"another thread's {cause.other_access or 'access'}", cause.other),
            ("freed", cause.freed),
            ("allocated", () if cause.kind is Fault.LEAK else cause.allocated),
        )
        parts += (f"{verb}{_place(frames)}" for verb, frames in stacks if frames)
        return ": ".join(filter(None, (cause.kind.in_words, "; ".join(parts))))


def fault_at(address: int) -> Fault:
    """Guess the kind of fault from an address that lies in no heap block."""
    if address < _NEAR_NULL or address >= (1 << 64) - _NEAR_NULL:
        return Fault.NULL
    return _FILLS.get(address >> 24, Fault.INVALID_ACCESS)


def without_tools(frames: Sequence[Frame]) -> tuple[Frame, ...]:
    return tuple(
        replace(frame, function=function_name(frame)) for frame in frames if not is_of_a_tool(frame)
    )


def own_frames(frames: Sequence[Frame]) -> tuple[Frame, ...]:
    """Drop the tool's frames and the leading helper or libc frames, to start at the faulty line."""
    frames = without_tools(frames)
    return tuple(dropwhile(lambda frame: not is_informative(frame), frames)) or frames


def _history(frames: Sequence[Frame]) -> tuple[Frame, ...]:
    """Trim an allocation or deallocation stack to start at the code that asked for it."""

    def is_routine(frame: Frame) -> bool:
        in_cycle = is_of_cpython(frame) and _LIFE_CYCLE.fullmatch(frame.function or "")
        return bool(in_cycle) or not is_informative(frame)

    own = own_frames(frames)
    asking = tuple(dropwhile(is_routine, own))
    # Where Python code let go of it, the kind of object is all that there is to tell.
    return asking if _above_dispatch(asking) else own


def _above_dispatch(frames: Sequence[Frame]) -> list[Frame]:
    """Return the informative frames that are nearer the top than the interpreter's dispatch."""
    telling = filter(is_informative, frames)
    return list(takewhile(lambda frame: not DISPATCH.fullmatch(frame.function or ""), telling))


def _place(frames: Sequence[Frame], *, caller: bool = False) -> str:
    """Return " in FUNCTION" for a stack, preferring an extension's frame to CPython's own."""
    if not frames:
        return ""
    top, *callers = _above_dispatch(frames) or frames[:1]
    if not is_of_cpython(top):
        return f" in {_named(top)}"
    if own := next((frame for frame in callers if not is_of_cpython(frame)), None):
        return f" in {_named(own)}, through {top.function or 'CPython'}"
    names = [frame.function for frame in callers if frame.function not in (None, top.function)]
    return f" in {_named(top)}" + (f", from {names[0]}" if caller and names else "")


def _named(frame: Frame) -> str:
    name = frame.function or frame.module or "unknown code"
    if frame.file:
        return f"{name} ({frame.file}:{frame.line})" if frame.line else f"{name} ({frame.file})"
    return f"{name} ({frame.module})" if frame.function and frame.module else name


def _left_behind(cause: Cause) -> str:
    """Describe a leak: how much each run leaves behind, of which types, and made where."""
    amounts = ((cause.blocks, "memory block"), (cause.references, "reference"))
    leaked = [counted(amount, noun) for amount, noun in amounts if amount]
    parts = [f"each run leaves {in_prose(leaked)} behind"]
    if cause.types:
        kinds = [f"{count:,} {name}" for name, count in cause.types.items()]
        parts.append(f"objects: {', '.join(kinds[:_SHOWN])}")
    if cause.lines:
        parts.append(f"made at {', '.join(list(cause.lines)[:_SHOWN])}")
    return "; ".join(parts)
