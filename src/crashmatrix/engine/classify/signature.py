"""What makes two crashes the same crash. It is derived from the raw frames, which are kept."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from sys import stdlib_module_names

from crashmatrix.engine.classify.failed_tests import failed_tests_in
from crashmatrix.engine.classify.outcome import STACK_OVERFLOW
from crashmatrix.model.results import CellResult, Frame, Stack
from crashmatrix.model.vocabulary import Outcome

_CYCLE_NAMES = 3

# GCC's and LLVM's clones of a function, and the parts that BOLT splits it into.
_COMPILER_SUFFIX = re.compile(
    r"(\.(isra|part|constprop|cold|warm|org|lto_priv|llvm|localalias|specialized|__uniq|__part)"
    r"(\.\d+)?(/\d+)?)+$"
)
_SYSTEM_MODULE = re.compile(
    r"(libc|libpthread|libgcc_s|libstdc\+\+|libffi|libasan|libubsan)[.-]|ld-(linux|musl)|\[vdso"
)
# Where a fault shows or how it is reported, whatever caused it.
_PLUMBING = re.compile(
    r"_?Py_(X?(INC|DEC)REF\w*|X?NewRef|X?(Inc|Dec)Ref\w*|Dealloc|TYPE|SIZE|REFCNT|IS_TYPE"
    r"|IsImmortal|Fatal\w+|NegativeRefcount|atomic_\w+)|_?PyObject_(TypeCheck|AssertFailed)"
    r"|_?PyType_HasFeature|PyStackRef_\w+|fatal_error\w*|faulthandler_\w+|__restore_rt"
    r"|_*(mem|str)(cpy|move|set|cmp|len|chr)\w*|__(asan|ubsan|sanitizer|interceptor)\w*"
    r"|_?Py(Mem|Object)_(Debug\w+|Raw\w+|Free|Malloc|Realloc|Calloc)|pymalloc_\w+"
    r"|raise|abort|__assert_fail\w*"
)
# The interpreter on its way to the code that matters; it is rewritten in every series.
_DISPATCH = re.compile(
    r"_?PyEval_(Eval|Vector)\w*|_TAIL_CALL_\w+|\w*[vV]ector[cC]all\w*|_?PyObject_(Make\w+|\w*Call\w*)"
    r"|cfunction_\w+|_?PyCFunction_\w+|_PyMethodDef_\w+|call_function|do_call_core|run_mod"
    r"|run_eval_code_obj|type_call|ffi_call\w*|_call_function_pointer|_ctypes_callproc"
)
_WAITING_FOR_CHILD = re.compile(r"os_wait(pid|id|3|4)?(_impl)?$")
# What differs between two runs of one program, or between two builds of one source.
_NOISE = (
    (re.compile(r"0x[0-9a-fA-F]+"), "0x"),
    (re.compile(r"(\.(?:c|cc|cpp|h|pyx|py)):\d+(:\d+)?"), r"\1"),
    (re.compile(r"(?<![\w.])/(?:[^\s/'\"]+/)+"), ""),
    (re.compile(r"\b(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )+(?:\d+ \w{3}|\w{3} +\d+)"), "DATE"),
    (re.compile(r"\b\d{4}([-/])\d\d\1\d\dT?|\b\d\d?/\d\d?/\d{2,4}\b"), "DATE "),
    (re.compile(r"\d\d?:\d\d:\d\d(?:[.,]\d+)?"), "TIME"),
    (re.compile(r"\b[0-9a-f]{8}(?:-?[0-9a-f]{4}){2,}\b|\btmp\w{8}\b"), "ID"),
    (re.compile(r"(?<![\w.])\d+(?:\.\d+(?:e[-+]?\d+)?(?!\.?\d)|(?= ?[mnu]?s\b))"), "N"),
    (re.compile(r"(?i)\b(pid|tid|process|thread|port)([ =:-]+)\d+"), r"\1\2N"),
    (re.compile(r"\b\d{4,}\b|\d{6,}"), "N"),
    (re.compile(r"\s+"), " "),
)


def function_name(frame: Frame) -> str | None:
    return frame.function and _COMPILER_SUFFIX.sub("", frame.function)


def signature(
    outcome: Outcome,
    message: str = "",
    frames: Sequence[Frame] = (),
    signal: str | None = None,
    threads: Sequence[Stack] = (),
) -> str | None:
    if outcome is Outcome.PASS or outcome.skipped:
        return None
    kind = signal if outcome is Outcome.SIGNAL and signal else str(outcome)
    if message == STACK_OVERFLOW:
        cycle = _cycle(frames)
        return f"{kind}: {STACK_OVERFLOW}" + (f" in {', '.join(cycle)}" if cycle else "")
    if outcome is Outcome.TIMEOUT:
        # Where a busy loop happened to be says nothing.
        busy = any(thread.running and thread.frames == tuple(frames) for thread in threads)
        detail = "busy" if busy else _place(frames, any_caller=True)
    elif outcome is Outcome.OUT_OF_MEMORY:
        detail = ""
    elif outcome is Outcome.SANITIZER:
        detail = " in ".join(filter(None, (_steady(message), _place(frames))))
    elif outcome is Outcome.ABORT and (place := _place(frames)).startswith("os_abort"):
        detail = place  # os.abort() has no message, whatever was written before it
    elif outcome is Outcome.ABORT:
        # Python began to put the function's name in front of a fatal error in 3.9.
        detail = _steady(re.sub(r"^\w*_\w+: (?=.)", "", message)) or _place(frames)
    elif outcome is Outcome.BUILD_ERROR:
        detail = _steady(message.rpartition("error: ")[2])
    else:
        detail = _steady(failed_tests_in(message) or message) or _place(frames)
    return f"{kind}: {detail}" if detail else kind


def signature_of(result: CellResult) -> str | None:
    return signature(result.outcome, result.message, result.frames, result.signal, result.threads)


def telling_functions(frames: Sequence[Frame]) -> list[str]:
    """Those above the interpreter's dispatch, innermost first."""
    names = (function_name(frame) for frame in frames if _is_telling(frame))
    above = takewhile(
        lambda name: not name.startswith(("_PyEval_", "PyEval_Eval", "_TAIL_")), filter(None, names)
    )
    return [name.removesuffix("_impl") for name in above if not _DISPATCH.fullmatch(name)]


def stuck_thread(threads: Sequence[Stack]) -> Stack | None:
    """The main thread, unless all that it does is wait for a child that hangs."""
    for thread in threads:
        names = (function_name(frame) or "" for frame in thread.frames[:6])
        if thread.main_thread and not any(map(_WAITING_FOR_CHILD.match, names)):
            return thread
    return threads[0] if threads else None


def _steady(message: str) -> str:
    for pattern, replacement in _NOISE:
        message = pattern.sub(replacement, message)
    return message.strip()[:200]


def _is_telling(frame: Frame) -> bool:
    name, file = function_name(frame) or "", frame.file or ""
    # CPython's inline helpers show only where there is debug information.
    helper = name.startswith(("Py", "_Py")) and file.endswith(".h") and not file.endswith(".c.h")
    plumbing = _SYSTEM_MODULE.match(frame.module or "") or _PLUMBING.fullmatch(name)
    return bool(frame.module) and not (plumbing or (helper and not _DISPATCH.fullmatch(name)))


def _library(frame: Frame) -> str:
    return re.split(r"[.-]", frame.module or "")[0]


def _place(frames: Sequence[Frame], *, any_caller: bool = False) -> str:
    """The first telling function, and the nearest caller that is not part of CPython.

    Which of CPython's own callers show changes from build to build, with its tail calls.
    """
    first = None
    for frame in filter(_is_telling, frames):
        # Without symbols, the library's name is all that there is. Argument Clinic's wrapper and
        # its _impl are one function, inlined or not.
        name = (function_name(frame) or _library(frame)).removesuffix("_impl")
        if _DISPATCH.fullmatch(name):
            return first or name
        library = _library(frame)
        in_cpython = library.startswith(("python", "libpython")) or library in stdlib_module_names
        if first is None:
            first = name
        elif name != first and (any_caller or not in_cpython):
            return f"{first} < {name}"
    return first or ""


def _cycle(frames: Sequence[Frame]) -> list[str]:
    counts = Counter(function_name(frame) for frame in frames if _is_telling(frame))
    recurring = sorted(name for name, count in counts.items() if name and count >= 3)
    telling = [name for name in recurring if not _DISPATCH.fullmatch(name)]
    return (telling or recurring)[:_CYCLE_NAMES]
