"""How a report says that the program ends."""

import re

from crashmatrix.model.vocabulary import Outcome

# A crash of no stated kind.
CRASH = "crash"
# Symptoms that are no outcome of their own.
EXCEPTION, WRONG_OUTPUT, LEAK = "exception", "wrong-output", "leak"
# The most telling first: an abort's text may follow the word "segfault", used loosely.
_SIGNS = {
    Outcome.ASSERT: r"Assertion [`'\"].{1,300} failed|Assertion failed: ",
    Outcome.SANITIZER: r"ERROR: \w+Sanitizer|WARNING: ThreadSanitizer"
    r"|== Invalid (read of size|write of size|free\(\))",
    Outcome.ABORT: r"Fatal Python error: (?!Segm|Bus|Ill|Float)|SIGABRT|\bAborted\b"
    r"|(?i:abort trap|\babort(s|ing)?\b(?!\()|double free|(code|status) (134|-6)\b)"
    r"|\b(free|malloc)\(\): |terminate called",
    Outcome.SEGFAULT: r"(?i:seg(mentation)?[ -]?(fault|violation)|sigseg?v|\bsigsev|\bsegv\b|sigbus"
    r"|bus error|access violation|(code|status) (139|-11)\b|signal 11|0xC0000005|EXC_BAD_ACCESS)",
    Outcome.SIGNAL: r"SIGFPE|SIGILL|(?i:floating[ -]point exception|illegal instruction)",
    Outcome.TIMEOUT: r"(?i:\bhang(s|ing)?\b|\bhung\b|dead-?lock|\bfreezes\b|\bstuck\b"
    r"|infinite loop|never (end|return|finish|exit|complete|terminate)"
    r"|(block|loop|wait|run|spin)\w* (for ?ever|indefinitely)"
    r"|(not|n't) (terminate|return|finish)\b)",
    CRASH: r"(?i:\bcrash(es|ed|ing)?\b(?! report|\.py)|core dump"
    r"|\bdie[sd]\b|\bkills\b|use.after.free)",
}
_MESSAGE = re.compile(
    r"Assertion [`'](.{1,300})' failed|Assertion failed: \(?(.{1,300}?)\)?(?:, function| \()"
    r"|Fatal Python error: (?!Segm|Bus|Ill|Float|Aborted)(?:\w+: )?(.{1,200})"
)


def symptoms_in(text: str) -> list[str]:
    """All that the report speaks of, the one that it is about first."""
    title = text.partition("\n")[0] if text.startswith("# ") else ""
    found = [str(kind) for kind, sign in _SIGNS.items() if re.search(sign, text)]
    if Outcome.TIMEOUT in found and re.search(_SIGNS[Outcome.TIMEOUT], title):
        found.insert(0, str(Outcome.TIMEOUT))
    elif Outcome.SEGFAULT in found and not (
        message_in(text) or "SIGABRT" in text or "Aborted" in text
    ):
        found.insert(0, str(Outcome.SEGFAULT))
    return list(dict.fromkeys(found))


def message_in(text: str) -> str | None:
    """The failed assertion, or Python's fatal error."""
    found = _MESSAGE.search(text)
    return found and "".join(filter(None, found.groups())).strip()
