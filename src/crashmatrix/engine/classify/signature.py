"""Compute signatures, by which two crashes count as the same. The raw frames are also kept."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from crashmatrix.engine.classify.failed_tests import failed_tests_in
from crashmatrix.engine.classify.findings.sanitizers import fault_named
from crashmatrix.engine.classify.frames import (
    DISPATCH,
    function_name,
    is_informative,
    is_of_cpython,
    library_of,
)
from crashmatrix.engine.classify.outcome import STACK_OVERFLOW
from crashmatrix.model.results import Cause, CellResult, Frame, Stack, SuiteFailure
from crashmatrix.model.vocabulary import Outcome

_CYCLE_NAMES = 3
_DETAIL_LIMIT = 200

_WAITING_FOR_CHILD = re.compile(r"os_wait(pid|id|3|4)?(_impl)?$")
# What is left of `<cache>/lib/urls.py` or `~/lib/urls.py` once the folders are gone.
_PATH_ROOT = re.compile(r"<(?:cache|scratch)>(?=[\w.])|(?<![\w:])~(?=[\w.-]+\.[A-Za-z])")
# An abort's message may be just its last line of output. Qt prints these and carries on.
_QT_WARNING = re.compile(
    r"This plugin does not support |qt\.[\w.]+: |Qt: Session management error"
    r"|Q(StandardPaths|FontDatabase|Layout|Painter(::\w+)?|Object::[\w~]+): "
)
# The last line of one fatal message, which differs with the plugins that are installed.
_QT_PLUGIN_LIST = "Available platform plugins are: "
# What differs between two runs of one program, or between two builds of one source.
_NOISE = (
    (re.compile(r"0x[0-9a-fA-F]+"), "0x"),
    (re.compile(r"(\.(?:c|cc|cpp|h|pyx|py|rs)):\d+(:\d+)?"), r"\1"),
    (re.compile(r"(?<![\w.])/(?:[^\s/'\"]+/)+"), ""),
    (_PATH_ROOT, ""),
    (re.compile(r"\b(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )+(?:\d+ \w{3}|\w{3} +\d+)"), "DATE"),
    (re.compile(r"\b\d{4}([-/])\d\d\1\d\dT?|\b\d\d?/\d\d?/\d{2,4}\b"), "DATE "),
    (re.compile(r"\d\d?:\d\d:\d\d(?:[.,]\d+)?"), "TIME"),
    (re.compile(r"(?<!\d\.)\b[0-9a-f]{8}(?:-?[0-9a-f]{4}){2,}\b|\btmp\w{8}\b"), "ID"),
    (re.compile(r"(?<![\w.])\d+(?:\.\d+(?:e[-+]?\d+)?(?!\.?\d)|(?= ?[mnu]?s\b))"), "N"),
    (re.compile(r"(?i)\b(pid|tid|process|thread|port)([ =:-]+)\d+"), r"\1\2N"),
    (re.compile(r"\b\d{4,}\b|\d{6,}"), "N"),
    (re.compile(r"\s+"), " "),
)


def signature(
    outcome: Outcome,
    message: str = "",
    frames: Sequence[Frame] = (),
    signal: str | None = None,
    threads: Sequence[Stack] = (),
    cause: Cause | None = None,
) -> str | None:
    """Return a line that identifies a failure across runs and builds, or None for no failure."""
    if outcome is Outcome.PASS or outcome.skipped:
        return None
    kind = signal if outcome is Outcome.SIGNAL and signal else str(outcome)
    if message == STACK_OVERFLOW:
        cycle = _cycle(frames)
        return f"{kind}: {STACK_OVERFLOW}" + (f" in {', '.join(cycle)}" if cycle else "")
    if outcome is Outcome.TIMEOUT:
        # Where a busy loop happened to be says nothing.
        busy = any(thread.running and thread.frames == tuple(frames) for thread in threads)
        detail = "busy" if busy else place_of(frames, any_caller=True)
    elif outcome.is_limit:
        detail = ""
    elif outcome is Outcome.SANITIZER:
        detail = _finding_detail(cause or Cause(kind=fault_named(message)), frames)
    elif outcome is Outcome.ABORT and (place := place_of(frames)).startswith("os_abort"):
        detail = place  # os.abort() has no message, whatever was written before it
    elif outcome is Outcome.ABORT:
        # Python began to put the function's name in front of a fatal error in 3.9.
        reason = _reason_for_abort(re.sub(r"^\w*_\w+: (?=.)", "", message))
        detail = _without_noise(reason) or place_of(frames)
    elif outcome is Outcome.BUILD_ERROR:
        detail = _without_noise(message.rpartition("error: ")[2])
    else:
        detail = _without_noise(failed_tests_in(message) or message) or place_of(frames)
    return f"{kind}: {detail}" if detail else kind


def signature_of(result: CellResult | SuiteFailure) -> str | None:
    if isinstance(result, CellResult) and result.wrong_output:
        # The message quotes the case, and nothing that the run printed.
        return f"{result.outcome}: {result.message[:_DETAIL_LIMIT]}"
    return signature(
        result.outcome, result.message, result.frames, result.signal, result.threads, result.cause
    )


def upgraded_signature(stored: str) -> str:
    """Apply today's rules to a stored signature, as far as that can be done without its stack."""
    kind, _, detail = _PATH_ROOT.sub("", stored).partition(": ")
    if kind == Outcome.ABORT:
        detail = _reason_for_abort(detail)
    return f"{kind}: {detail}" if detail else kind


def stuck_thread(threads: Sequence[Stack]) -> Stack | None:
    """Pick the thread that explains a hang: a main thread that is not just waiting for a child."""
    for thread in threads:
        names = (function_name(frame) or "" for frame in thread.frames[:6])
        if thread.main_thread and not any(map(_WAITING_FOR_CHILD.match, names)):
            return thread
    return threads[0] if threads else None


def _reason_for_abort(message: str) -> str:
    """Return what an abort's message says of its cause, or "" if it is only a warning."""
    if message.startswith(_QT_PLUGIN_LIST):
        return "no Qt platform plugin could be initialized"
    return "" if _QT_WARNING.match(message) else message


def _finding_detail(cause: Cause, frames: Sequence[Frame]) -> str:
    """Describe a finding in words that depend neither on the tool nor on the order of a race."""
    places = sorted(set(filter(None, (place_of(frames), place_of(cause.other)))))
    commonest = min(cause.types, key=lambda name: (-cause.types[name], name), default=None)
    what = f"{cause.kind.in_words} of {commonest}" if commonest else cause.kind.in_words
    return " in ".join(filter(None, (what, " and ".join(places))))


@lru_cache(maxsize=256)
def _without_noise(message: str) -> str:
    """Replace the addresses, paths, times and ids that differ between runs."""
    for pattern, replacement in _NOISE:
        message = pattern.sub(replacement, message)
    return message.strip()[:_DETAIL_LIMIT]


def place_of(frames: Sequence[Frame], *, any_caller: bool = False) -> str:
    """Return the first informative function, and its nearest caller outside CPython.

    Which of CPython's own callers show changes from build to build, with its tail calls.
    """
    first = None
    for frame in filter(is_informative, frames):
        # Without symbols, the library's name is all that there is. Argument Clinic's wrapper and
        # its _impl are one function, inlined or not.
        name = (function_name(frame) or library_of(frame)).removesuffix("_impl")
        if DISPATCH.fullmatch(name):
            return first or name
        if first is None:
            first = name
        elif name != first and (any_caller or not is_of_cpython(frame)):
            return f"{first} < {name}"
    return first or ""


def _cycle(frames: Sequence[Frame]) -> list[str]:
    """Return a few of the functions that recur in an overflowed stack."""
    counts = Counter(function_name(frame) for frame in frames if is_informative(frame))
    recurring = sorted(name for name, count in counts.items() if name and count >= 3)
    informative = [name for name in recurring if not DISPATCH.fullmatch(name)]
    return (informative or recurring)[:_CYCLE_NAMES]
