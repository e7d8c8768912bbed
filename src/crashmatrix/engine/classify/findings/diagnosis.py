"""A finding, with its stacks cut down to the code that matters, and the sentence that tells it."""

import re
from collections.abc import Sequence
from itertools import dropwhile, takewhile

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.classify.frames import (
    DISPATCH,
    function_name,
    is_of_a_tool,
    is_of_cpython,
    is_telling,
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


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    frames: tuple[Frame, ...] = ()
    cause: Cause
    child: bool = False

    @classmethod
    def of(cls, frames: Sequence[Frame], cause: Cause) -> "Finding":
        """From the stacks as a tool gives them."""
        cause = replace(
            cause,
            freed=_history(cause.freed),
            allocated=_history(cause.allocated),
            other=own_frames(cause.other),
        )
        return cls(frames=own_frames(frames), cause=cause)

    def __str__(self) -> str:
        """Such as "use after free: read in A; freed in B; allocated in C"."""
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
    """For an address that belongs to no block."""
    if address < _NEAR_NULL or address >= (1 << 64) - _NEAR_NULL:
        return Fault.NULL
    return _FILLS.get(address >> 24, Fault.INVALID_ACCESS)


def without_tools(frames: Sequence[Frame]) -> tuple[Frame, ...]:
    return tuple(replace(e, function=function_name(e)) for e in frames if not is_of_a_tool(e))


def own_frames(frames: Sequence[Frame]) -> tuple[Frame, ...]:
    """From the line that went wrong, and not the helper or the libc function that it used."""
    frames = without_tools(frames)
    return tuple(dropwhile(lambda frame: not is_telling(frame), frames)) or frames


def _history(frames: Sequence[Frame]) -> tuple[Frame, ...]:
    def is_routine(frame: Frame) -> bool:
        in_cycle = is_of_cpython(frame) and _LIFE_CYCLE.fullmatch(frame.function or "")
        return bool(in_cycle) or not is_telling(frame)

    own = own_frames(frames)
    asking = tuple(dropwhile(is_routine, own))
    # Where Python code let go of it, the kind of object is all that there is to tell.
    return asking if _above_dispatch(asking) else own


def _above_dispatch(frames: Sequence[Frame]) -> list[Frame]:
    telling = filter(is_telling, frames)
    return list(takewhile(lambda frame: not DISPATCH.fullmatch(frame.function or ""), telling))


def _place(frames: Sequence[Frame], *, caller: bool = False) -> str:
    """Where an extension calls CPython, its own line is the one to mend."""
    if not frames:
        return ""
    top, *callers = _above_dispatch(frames) or frames[:1]
    if not is_of_cpython(top):
        return f" in {_named(top)}"
    if own := next((each for each in callers if not is_of_cpython(each)), None):
        return f" in {_named(own)}, through {top.function or 'CPython'}"
    names = [each.function for each in callers if each.function not in (None, top.function)]
    return f" in {_named(top)}" + (f", from {names[0]}" if caller and names else "")


def _named(frame: Frame) -> str:
    name = frame.function or frame.module or "unknown code"
    if frame.file:
        return f"{name} ({frame.file}:{frame.line})" if frame.line else f"{name} ({frame.file})"
    return f"{name} ({frame.module})" if frame.function and frame.module else name


def _left_behind(cause: Cause) -> str:
    amounts = ((cause.blocks, "memory block"), (cause.references, "reference"))
    parts = [f"each run leaves {in_prose([counted(n, noun) for n, noun in amounts if n])} behind"]
    if cause.types:
        kinds = [f"{count:,} {name}" for name, count in cause.types.items()]
        parts.append(f"objects: {', '.join(kinds[:_SHOWN])}")
    if cause.lines:
        parts.append(f"made at {', '.join(list(cause.lines)[:_SHOWN])}")
    return "; ".join(parts)
