"""Taking a signal handler's frames off the top of a stack, to leave those of the fault."""

import re
from collections.abc import Sequence
from itertools import takewhile

from crashmatrix.engine.classify.frames import is_of_the_system
from crashmatrix.model.results import Frame

# Stands for frames that may be missing. A stack that begins so never makes a crash "different".
UNKNOWN_TOP = Frame()

# The code through which the kernel calls a handler: on x86 Linux, arm64 Linux and macOS.
_TRAMPOLINE = re.compile(r"__restore(_rt)?|__kernel_(rt_)?sigreturn|_+sigtramp")
# The exported neighbours of glibc's trampoline, whose names it gets where it has none.
_NEAR_THE_TRAMPOLINE = (None, "killpg", "__sigaction")
_HANDLER = re.compile(
    r"(?i)faulthandler_fatal|(sig(nal|segv|abrt)?|segv|crash|fault)_?handler"
    r"|handle_?(fatal_?)?(sig|segv|crash)"
)
_FAULTHANDLER = re.compile(r"faulthandler_.*", re.S)
_ABORTS = re.compile(r"_*(GI_+)?abort")
_RAISES = re.compile(r"_*(GI_+)?(raise|gsignal|pthread_kill\w*)")
# So many frames may lie between the top of a stack and its trampoline.
_HANDLER_DEPTH = 12


def without_handler(frames: tuple[Frame, ...], *, is_self_printed: bool) -> tuple[Frame, ...]:
    """Return the frames that a signal interrupted, or all of them if no handler was running.

    Args:
        frames: A stack, innermost first.
        is_self_printed: Whether the program printed it, which it does from a handler.
    """
    if not frames:
        return ()
    named = [index for index, frame in enumerate(frames) if _has([frame], _TRAMPOLINE)]
    if named:
        handler, rest = frames[: named[-1]], frames[named[-1] + 1 :]
        is_reporting = _has(handler, _FAULTHANDLER) or is_of_the_system(frames[0])
        # Otherwise the handler may be where the program crashed.
        return rest if is_self_printed or is_reporting or not handler else (UNKNOWN_TOP, *rest)
    leading = list(takewhile(is_of_the_system, frames))
    raises_again = _has(leading, _RAISES) and not _has(leading, _ABORTS)
    prints = is_self_printed and not leading
    is_named_so = any(_HANDLER.search(frame.function or "") for frame in frames[:_HANDLER_DEPTH])
    if not (prints or raises_again or is_named_so):
        return frames
    if rest := _after_unnamed_trampoline(frames, len(leading)):
        return rest
    return (UNKNOWN_TOP, *frames) if prints or is_named_so else frames


def has_taken_a_signal(frames: Sequence[Frame]) -> bool:
    """Tell whether the thread is in a signal handler, or is raising a signal."""
    top = frames[:_HANDLER_DEPTH]
    return _has(frames, _TRAMPOLINE) or _has(top, _ABORTS) or _has(top, _RAISES)


def _after_unnamed_trampoline(frames: tuple[Frame, ...], start: int) -> tuple[Frame, ...]:
    """Return what follows the first nameless frame of libc under a handler's own frames."""
    for index, frame in enumerate(frames[start:_HANDLER_DEPTH], start):
        if (frame.module or "").startswith("libffi") or "PyEval_" in (frame.function or ""):
            break
        if is_of_the_system(frame) and frame.function in _NEAR_THE_TRAMPOLINE:
            rest = frames[index + 1 :]
            # The outermost frames of any thread are libc's too.
            if any(not is_of_the_system(below) and below.function != "_start" for below in rest):
                return rest
    return ()


def _has(frames: Sequence[Frame], name: re.Pattern[str]) -> bool:
    return any(name.fullmatch(frame.function or "") for frame in frames)
