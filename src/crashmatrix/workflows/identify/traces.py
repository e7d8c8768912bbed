"""A crash as people paste it: from faulthandler, a debugger, valgrind or a sanitizer. All pure."""

import re
import signal
from collections import Counter
from collections.abc import Sequence

from crashmatrix.engine.classify.findings import sanitizers, valgrind
from crashmatrix.engine.classify.frames import DISPATCH, is_telling
from crashmatrix.engine.classify.outcome import STACK_OVERFLOW, read_signal, signal_name
from crashmatrix.engine.classify.python_stack import python_stack
from crashmatrix.engine.classify.signature import place_of, signature
from crashmatrix.engine.classify.stack_text import native_stack
from crashmatrix.model.results import Cause, Frame
from crashmatrix.model.text import printable
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.workflows.identify.answer import Sighting

# What a CI's log, docker compose, a quotation or pytest puts in front of each line.
_MARGIN = re.compile(
    r"(?m)^(?:\d{4}-\d\d-\d\dT[\d:.]+Z ?)?(?:[\w.-]{1,40} {1,9}\| )?(?: {0,3}> ?){0,5}(?:E {3,})?"
)
_NAMED_SIGNAL = re.compile(
    r"(?:signal:? (?:\d+ \()?|Type: +\w+ \()(?:SIG)?(SEGV|BUS|ABRT|ILL|FPE|TRAP)\b", re.I
)
_SIGNS = {
    signal.SIGSEGV: r"(?i)seg(mentation )?fault|SIGSEGV|BAD_ACCESS|access violation|stack.overflow",
    signal.SIGBUS: r"Bus error|SIGBUS",
    signal.SIGILL: r"Illegal instruction|SIGILL",
    signal.SIGFPE: r"Floating[ -]point exception|SIGFPE",
    signal.SIGABRT: r"\bAborted\b|SIGABRT|Abort trap",
}
_LAST_WORDS = re.compile(
    r"Assertion (?:[`'\"].*failed|failed: )|Fatal Python error: (?!Segm|Bus|Ill|Float|Abort)"
    r"|^(?:(?:free|malloc|realloc|munmap_chunk|malloc_consolidate)\(\): |double free or "
    r"|corrupted |\*\*\* .* detected|terminate called |OMP: Error|what\(\):)"
)
_HANG = re.compile(r"(?m)^ *Timeout \([\d:.]+\)!$|received signal SIGINT")
_THREAD = re.compile(
    r"(?m)^[ \t]*((?:Current thread|Thread|Stack|Traceback)\b.{0,200}call first\):)"
)
_PYTHON_FRAME = re.compile(r'(?m)^[ \t]*File "(.{1,500})", line (\d{1,9}|\?+),? in ')
# So often must one function be on a stack for that to have overflowed.
_RECURRING = 15


def sighting_in(text: str) -> Sighting | None:
    """None if the text has no stack."""
    text = printable("\n".join(text.splitlines())).replace("\xa0", " ")
    text = "\n".join(line.rstrip() for line in _MARGIN.sub("", text).split("\n"))
    python = _python_stack(text)
    overflowed = re.search(r"Sanitizer: stack-overflow|Stack overflow in thread", text)
    finding = None if overflowed else sanitizers.finding_in(text) or valgrind.finding_in_text(text)
    if finding and finding.frames:
        return sighting_of(
            Outcome.SANITIZER, None, str(finding), finding.frames, python, finding.cause
        )
    if not ((frames := native_stack(text)) or python):
        return None
    lines = (line.strip()[:1000] for line in text.split("\n"))
    said = "\n".join(filter(_LAST_WORDS.search, lines)).replace("\nwhat():", "\n  what():")
    if (number := _signal_in(text, frames, said)) is None:
        hung = Outcome.TIMEOUT if _HANG.search(text) else None
        return sighting_of(hung, None, "", frames, python)
    outcome, message = read_signal(number, said)
    if outcome is Outcome.SEGFAULT and (overflowed or _recurs(frames)):
        message = STACK_OVERFLOW
    return sighting_of(outcome, number, message, frames, python)


def sighting_of(
    outcome: Outcome | None,
    number: int | None,
    message: str,
    frames: Sequence[Frame],
    python: Sequence[Frame],
    cause: Cause | None = None,
) -> Sighting:
    name = signal_name(number)
    signed = outcome and signature(outcome, message, frames, name, cause=cause)
    return Sighting(
        signature=signed or ": ".join(filter(None, ("crash", place_of(frames)))),
        outcome=outcome,
        signal=name,
        message=message,
        frames=tuple(frames),
        python_stack=tuple(python),
        cause=cause,
    )


def _signal_in(text: str, frames: Sequence[Frame], last_words: str) -> int | None:
    """A tool's own line goes before what the stack shows, and that before the prose."""
    if named := _NAMED_SIGNAL.search(text):
        return signal.Signals[f"SIG{named[1].upper()}"]
    handled = re.search(r"Fatal Python error: ((?:Segm|Bus|Ill|Float|Abort).*)", text)
    aborts = any((each.function or "").endswith(("abort", "__assert_fail")) for each in frames[:8])
    if not handled and (aborts or last_words):
        return signal.SIGABRT
    words = handled[1] if handled else "" if _HANG.search(text) else text
    return next((number for number, sign in _SIGNS.items() if re.search(sign, words)), None)


def _python_stack(text: str) -> tuple[Frame, ...]:
    """Also from gdb's `py-bt`, and from a dump that lacks its first line or was indented."""
    text = _THREAD.sub(lambda found: found[1].replace("Traceback", "Stack"), text)
    text = _PYTHON_FRAME.sub(r'  File "\1", line \2 in ', text)
    if "\nCurrent thread" not in f"\n{text}" and _HANG.search(text):
        # The main thread comes last.
        text = "\nStack 0x".join(text.rsplit("\nThread 0x", 1))
    return python_stack(text) or python_stack(f"Fatal Python error: \n{text}") or ()


def _recurs(frames: Sequence[Frame]) -> bool:
    names = (each.function for each in frames if each.function and is_telling(each))
    counts = Counter(name for name in names if not DISPATCH.fullmatch(name))
    return max(counts.values(), default=0) >= _RECURRING
