"""How a report says that the program ends."""

import re
from collections.abc import Iterator
from itertools import chain

from msgspec.structs import replace

from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reading.statements import (
    NEGATION,
    Statement,
    Topic,
    line_at,
    numbered_lines,
    statements_matching,
)

# A crash of no stated kind.
CRASH = "crash"
# Symptoms that are no outcome of their own.
EXCEPTION, WRONG_OUTPUT, LEAK = "exception", "wrong-output", "leak"
NO_CRASH = (Outcome.BUILD_ERROR, EXCEPTION, WRONG_OUTPUT, LEAK)
# The most telling first: an abort's text may follow the word "segfault", used loosely.
_SIGNS: dict[str, str] = {
    Outcome.ASSERT: r"Assertion [`'\"].{1,300} failed|Assertion failed: ",
    Outcome.SANITIZER: r"ERROR: (?!Leak)\w+Sanitizer|WARNING: ThreadSanitizer"
    r"|== Invalid (read of size|write of size|free\(\))",
    Outcome.ABORT: r"Fatal Python error(?!: (Segm|Bus|Ill|Float))|SIGABRT|\bAborted\b"
    r"|(?i:abort trap|\babort(s|ing)?\b(?!\()|double free|(code|status) (134|-6)\b)"
    r"|\b(free|malloc)\(\): |terminate called",
    Outcome.SEGFAULT: r"(?i:seg(mentation)?[ -]?(fault|violation)|sigseg?v|\bsigsev|\bsegv\b|sigbus"
    r"|bus error|access violation|(code|status) (139|-11)\b|signal 11|0xC0000005|EXC_BAD_ACCESS)",
    Outcome.SIGNAL: r"SIGFPE|SIGILL|(?i:floating[ -]point exception|illegal instruction)",
    Outcome.TIMEOUT: r"(?i:\bhang(s|ing)?\b|\bhung\b|dead-?lock|\bfreezes\b|\bstuck\b"
    r"|\*\*(still running|interrupted) after \d+ s\b"  # the headline of `why`
    r"|infinite loop|never (end|return|finish|exit|complete|terminate)"
    r"|(block|loop|wait|run|spin)\w* (for ?ever|indefinitely)"
    r"|(not|n't) (terminate|finish|return(?! (?!at all|when|after|if|on|from)[\w`]))\b)",
    LEAK: r"(?i:\b(memory|ref(erence|count)?)[ -]?leak|\bleak(s|ed|ing)? (\w+ ){0,2}(memory|ref)"
    r"|\bmemory (\w+ ){0,2}(grow|increas|climb)(e?s|ing)\b)|LeakSanitizer|\bleaked \[\d",
    CRASH: r"(?i:\bcrash(es|ed|ing)?\b(?! report|\.py)|core dump"
    r"|\bdie[sd]\b|\bkills\b|use.after.free)",
}
SYMPTOMS = (*map(str, _SIGNS), str(Outcome.BUILD_ERROR), EXCEPTION, WRONG_OUTPUT)
_MESSAGES: dict[str, str] = {
    Outcome.ASSERT: r"Assertion [`'](.{1,300})' failed"
    r"|Assertion failed: \(?(.{1,300}?)\)?(?:, function| \()",
    Outcome.ABORT: r"Fatal Python error: (?!Segm|Bus|Ill|Float|Aborted)(?:\w+: )?(.{1,200})",
}
_COMPILER_ERROR = re.compile(
    r"\.(?:c|cc|cpp|cxx|h|hpp)(?::\d+:\d+|:\d+|\([\d,]+\)) ?: (?:fatal )?error(?: C\d+)?: (.+)"
    r"|^\s*[^\s:]+\.(?:pyx|pxd|pxi):\d+:\d+: (.+)|\.py:\d+:\d+: (Compiler crash.+)"
    # Without a place, only the compiler's way of quoting tells it from an installer's error.
    r"|^\s*error: ((?!command ).*(?:\u2018.+\u2019|'\w+').*)"
    r"|^\s*fatal error: (\S+\.h: No such file.*)"
)
_EXCEPTION_NAME = r"(?:\w+\.)*([A-Z]\w*(?:Error|Exception))"
# A name such as `struct.error` says nothing without its module.
_DOTTED = r"(\w+\.[Ee]rror\b)"
_RAISED = re.compile(
    rf"(?:^\s*(?:E +|FAILED \S+ - )?|(`))(?:{_EXCEPTION_NAME}|(?:\w+\.)*{_DOTTED})"
    r"(: (?(1)[^`]+|.+))"
)
_TRACEBACK_END = re.compile(rf"(?:\w+\.)*?(?:{_DOTTED}|(?!KeyboardInterrupt)([A-Za-z]\w*))(: .*)?$")
_FAILED_ASSERT = re.compile(r"(?i)\bassert(ion|s)?`? (\w+ ){0,2}(fail|trigger|fire)|^E +assert ")
_ASSERT = re.compile(r"^[ >.]{0,80}assert ", re.M)
# Beside a milder symptom, these words put a crash in the past.
_FORMERLY = re.compile(rf"{NEGATION.pattern}|\b(used to|no longer|formerly|previously) $", re.I)
_CHAINED = ("During handling of the above", "The above exception was")
_LABEL = re.compile(
    r"[\W_]*(?:(?:the|i|but|what|did|do|you|is|was|actually) )*"
    r"(?:(?P<expected>expect(?:ed)?|should (?:be|print|give|happen|have happened)|desired)"
    r"|actual|observed|current|output|result|got|get|see|happen(?:ed|s)"
    r"|(?:it |this )?(?:prints|gives|outputs))"
    r"(?: (?:output|results?|behaviou?r|value|is|was|instead|to|happen|see|get))*"
    r"(?:[*_:?]*\s*$|[*_]*[:?][*_]* (?P<rest>.+))",
    re.I,
)
_EXPECTED_IN_PROSE = re.compile(
    r"(?i)(?:\b(?:I|we)(?:'d| would| had)? expect(?:ed)?|^expected"
    r"|\bshould (?:be|give|return|print))"
    r"(?: (?:it|to|be|get|see|give|return|print))*:? `([^`]+)`(?! to )"
)
_BOTH_IN_A_COMMENT = re.compile(
    r"^\s*print\(.*# *(?:prints|gives|got):? (.+?)[,;]? (?:but )?(?:should be|expected):? (.+)"
)
# A statement of a session with its result, if that is one line.
_SHOWN = re.compile(
    r"^ *(?:>>>|In \[\d+\]:) (?!.*version).+\n(?: *\.\.\..*\n)*"
    r"(?: *(?:Out\[\d+\]: )?(?!>>>|```)(\S.*)\n(?= *(?:>>>|```|$|I )))?",
    re.M,
)
_FENCE = re.compile(r"\s*(```|~~~)")
_NOT_OUTPUT = re.compile(
    r"\b(should|no (error|crash|exception)s?|traceback)\b|^(import |from \S+ import |n/a$)",
    re.I | re.M,
)
_SENTENCE = re.compile(r"[A-Za-z]{2,} [a-z]+ [a-z]{2,}")


def symptom_statements(text: str) -> list[Statement]:
    """Return the symptoms that a report speaks of, the one that it is about first."""
    milder = _build_error(text) or [*_wrong_output(text), *_exception(text)]
    denial = _FORMERLY if milder else NEGATION
    signs = {str(kind): sign for kind in _SIGNS if (sign := _sign_of(kind, text, denial))}
    titled = {kind for kind, sign in signs.items() if sign.line == 1 and text.startswith("# ")}
    has_aborted = re.search("SIGABRT|Aborted", text) or any(sign.value for sign in signs.values())
    if Outcome.TIMEOUT in titled:
        signs = {Outcome.TIMEOUT: signs[Outcome.TIMEOUT], **signs}
    elif Outcome.SEGFAULT in signs and not has_aborted:
        signs = {Outcome.SEGFAULT: signs[Outcome.SEGFAULT], **signs}
    if any(kind not in (LEAK, CRASH) and not sign.is_doubtful for kind, sign in signs.items()):
        return list(signs.values())
    if not milder and _ASSERT.search(text) and (CRASH not in signs or signs[CRASH].is_doubtful):
        said = statements_matching(text, Topic.SYMPTOM, EXCEPTION, _FAILED_ASSERT)
        milder = [_symptom(EXCEPTION, "AssertionError", failed.line) for failed in said[:1]]
    if not milder and not signs:
        # Any other exception in a sentence may be one that the program is meant to raise.
        said = statements_matching(text, Topic.SYMPTOM, EXCEPTION, re.compile(r"\bSystemError\b"))
        lines = [mention.line for mention in said if not mention.is_doubtful]
        milder = [_symptom(EXCEPTION, "SystemError", line) for line in lines[:1]]
    leak = [signs.pop(LEAK)] if LEAK in titled else []
    return [*leak, *milder, *signs.values()]


def _symptom(name: str, value: str, line: int) -> Statement:
    return Statement(topic=Topic.SYMPTOM, name=str(name), value=value.strip(), line=line)


def _sign_of(kind: str, text: str, denial: re.Pattern[str]) -> Statement | None:
    """Find a symptom's message, or else its first sign that is not denied, as "no crash" is."""
    if kind in _MESSAGES and (match := re.search(_MESSAGES[kind], text)):
        return _symptom(kind, "".join(match.groups("")), line_at(text, match.start()))
    start, is_denied = -1, True
    for match in re.finditer(_SIGNS[kind], text):
        start = match.start()
        if not (is_denied := bool(denial.search(text[max(start - 40, 0) : start].split("\n")[-1]))):
            break
    sign = _symptom(kind, "", line_at(text, start))
    return replace(sign, is_doubtful=is_denied) if start >= 0 else None


def _build_error(text: str) -> list[Statement]:
    """Find a crash of the compiler, which may follow a rightful error, or else the first error."""
    errors = []
    is_of_a_compiler = re.search(r"compil|gcc|clang|cython", text, re.I)
    for number, line in numbered_lines(text):
        match = _COMPILER_ERROR.search(line)
        if match and (not match[4] or is_of_a_compiler):
            errors.append(_symptom(Outcome.BUILD_ERROR, "".join(match.groups("")), number))
    return sorted(errors, key=lambda error: not error.value.startswith("Compiler crash"))[:1]


def _exception(text: str) -> list[Statement]:
    """Find the exception that the title names, or else the end of the first chain of them."""
    found: list[Statement] = []
    indent = None
    for number, line in numbered_lines(text):
        words = line.strip()
        match = _RAISED.search(line)
        if words.startswith("Traceback (most recent"):
            indent = line.index("Traceback")
        elif words.startswith(_CHAINED):
            del found[-1:]
        elif indent is not None and line[indent : indent + 1].strip():
            match, indent = _TRACEBACK_END.match(words), None
        if match:
            found.append(_symptom(EXCEPTION, "".join(match.groups("")).lstrip("`"), number))
    title = text.partition("\n")[0][:300] if text.startswith("# ") else ""
    for match in re.finditer(rf"\b{_EXCEPTION_NAME}\b", title):
        if not NEGATION.search(title[: match.start()]):
            same = [raised for raised in found if raised.value.partition(":")[0] == match[1]]
            return same[:1] or found[:1] or [_symptom(EXCEPTION, match[1], 1)]
    return found[:1]


def _wrong_output(text: str) -> list[Statement]:
    """Compare the first output that a report shows with the first that it expects."""
    outputs: dict[bool, list[tuple[int, str]]] = {}
    for is_expected, lines in chain(_labelled_outputs(text), _unlabelled_outputs(text)):
        shown = "\n".join(line for _, line in lines)
        if shown and not (_NOT_OUTPUT.search(shown) or _RAISED.search(shown)):
            outputs.setdefault(is_expected, lines)
    expected = [line for _, line in outputs.get(True, ())]
    known = {line.strip() for line in expected}
    for number, line in outputs.get(False, ()):
        if expected and line.strip() not in known:
            start, value = outputs[True][0][0], "\n".join(expected)
            wanted = Statement(topic=Topic.EXPECTED_OUTPUT, name="stdout", value=value, line=start)
            return [_symptom(WRONG_OUTPUT, line, number), wanted]
    return []


def _unlabelled_outputs(text: str) -> Iterator[tuple[bool, list[tuple[int, str]]]]:
    """Yield a session's last result, and the outputs that a sentence or a comment gives."""
    *_, shown = None, *_SHOWN.finditer(text)
    if shown and shown[1]:
        yield False, [(line_at(text, shown.start(1)), shown[1].rstrip())]
    for number, line in numbered_lines(text):
        if both := _BOTH_IN_A_COMMENT.search(line):
            yield False, [(number, both[1].strip("` "))]
            yield True, [(number, both[2].strip("` "))]
        elif expected := _EXPECTED_IN_PROSE.search(line):
            yield True, [(number, expected[1])]


def _labelled_outputs(text: str) -> Iterator[tuple[bool, list[tuple[int, str]]]]:
    """For each label such as "Output:", yield whether it says "expected", and its lines."""
    label, is_fenced = None, False
    output: list[tuple[int, str]] = []
    for number, line in numbered_lines(text + "\n"):
        is_fence = bool(_FENCE.match(line))
        is_fenced ^= is_fence
        next_label = None if is_fenced else _LABEL.match(line)
        if not is_fenced and (is_fence or next_label or (output and not line.strip())):
            if label:
                yield bool(label["expected"]), output
            label, output = next_label, []
            line = (label and label["rest"]) or ""
        if is_fence or not line.strip() or line.startswith((">>> ", "$ ")):
            continue
        if is_fenced:
            output.append((number, line.rstrip()))
        elif not (_SENTENCE.search(line) or line.startswith("#")):
            output.append((number, line.strip(" `")))
        elif output or line.startswith("#") or not line.rstrip().endswith(":"):
            label = None
