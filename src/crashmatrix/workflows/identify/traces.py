"""Read a crash as people paste it: from faulthandler, a debugger, valgrind or a sanitizer."""

import re
import signal
from collections import Counter
from collections.abc import Sequence

from crashmatrix.engine.classify.findings import sanitizers, valgrind
from crashmatrix.engine.classify.frames import DISPATCH, is_informative
from crashmatrix.engine.classify.outcome import STACK_OVERFLOW, read_signal, signal_name
from crashmatrix.engine.classify.signature import place_of, signature
from crashmatrix.model.results import Cause, Frame
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reading.stacks import native_stack, python_stack, without_prefixes
from crashmatrix.reading.stacks.python import HANG
from crashmatrix.workflows.identify.answer import ObservedCrash

_NAMED_SIGNAL = re.compile(
    r'(?:signal:? (?:\d+ \()?|"signal" ?: ?"|Type: +\w+ \()(?:SIG)?(SEGV|BUS|ABRT|ILL|FPE|TRAP)\b',
    re.I,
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
# As macOS and Windows word it. macOS puts brackets round the expression.
_FOREIGN_ASSERTION = re.compile(
    r"Assertion failed: (?:\((.{1,500})\), function [^,\n]{1,200}|(.{1,500})), file .*, line \d+.*"
)
# As the sanitizers, valgrind and our own signatures word it.
_OVERFLOW = re.compile(
    rf"Sanitizer: stack-overflow|Stack overflow in thread|segfault: {STACK_OVERFLOW}"
)
# A stack on which one function appears this often is taken to have overflowed.
_RECURRING = 15


def sighting_in(text: str) -> ObservedCrash | None:
    """Read the crash in the text. Return None if it has neither a stack nor a failed assertion."""
    frames, python = native_stack(text), python_stack(text)
    text = without_prefixes(text)
    overflowed = _OVERFLOW.search(text)
    finding = None if overflowed else sanitizers.finding_in(text) or valgrind.finding_in_text(text)
    if finding and finding.frames:
        return sighting_of(
            Outcome.SANITIZER, None, str(finding), finding.frames, python, finding.cause
        )
    said = _last_words(text)
    if not (frames or python):
        # An assertion's expression says where the program was, as a stack does.
        outcome, message = read_signal(signal.SIGABRT, said)
        is_assertion = outcome is Outcome.ASSERT
        return sighting_of(outcome, signal.SIGABRT, message, (), ()) if is_assertion else None
    if (number := _signal_in(text, frames, said)) is None:
        hung = Outcome.TIMEOUT if HANG.search(text) else None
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
) -> ObservedCrash:
    name = signal_name(number)
    signed = outcome and signature(outcome, message, frames, name, cause=cause)
    return ObservedCrash(
        signature=signed or ": ".join(filter(None, ("crash", place_of(frames)))),
        outcome=outcome,
        signal=name,
        message=message,
        frames=tuple(frames),
        python_stack=tuple(python),
        cause=cause,
    )


def _signal_in(text: str, frames: Sequence[Frame], last_words: str) -> int | None:
    """Find the fatal signal, trusting a tool's line first, then the stack, then the prose."""
    if named := _NAMED_SIGNAL.search(text):
        return signal.Signals[f"SIG{named[1].upper()}"]
    handled = re.search(r"Fatal Python error: ((?:Segm|Bus|Ill|Float|Abort).*)", text)
    aborts = any((top.function or "").endswith(("abort", "__assert_fail")) for top in frames[:8])
    if not handled and (aborts or last_words):
        return signal.SIGABRT
    if handled:
        words = handled[1]
    elif HANG.search(text):
        return None
    else:
        words = text
    return next((number for number, sign in _SIGNS.items() if re.search(sign, words)), None)


def _last_words(text: str) -> str:
    """Return the lines that a program writes as it aborts, with assertions in glibc's wording."""
    said = []
    for line in text.split("\n"):
        if _LAST_WORDS.search(words := line.strip()[:1000]):
            said.append(_FOREIGN_ASSERTION.sub(r"file:0: Assertion `\1\2' failed.", words))
    return "\n".join(said).replace("\nwhat():", "\n  what():")


def _recurs(frames: Sequence[Frame]) -> bool:
    names = (frame.function for frame in frames if frame.function and is_informative(frame))
    counts = Counter(name for name in names if not DISPATCH.fullmatch(name))
    return max(counts.values(), default=0) >= _RECURRING
