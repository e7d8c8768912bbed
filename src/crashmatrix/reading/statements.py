"""One thing that a report says, with the line that says it."""

import re
from collections.abc import Iterator
from enum import StrEnum

from crashmatrix.model.repro import Table

_LINE_CHARACTERS = 600
# A comma or "and" before a number goes on with a list of versions, unless it follows a verdict.
_CLAUSE_END = re.compile(
    r"[.!?;](?:\s|$)|,\s(?!\d)|\b(?:but|and(?! \d)|while|whereas|though)\b"
    r"|(?:(?<=\bfine)|(?<=\b[oO][kK])|(?<=\bworks)|(?<=\bworked)"
    r"|(?<=crashes)|(?<=faults)|(?<=\bfails)|(?<=\bhangs)|(?<=aborts))(?:,| and)\s"
)
# Brackets that speak of something else, as "(3.10 is fine)" does and "(works)" does not.
_ASIDE = re.compile(r"(?<!\S)[(\[](?=[^()\[\]]*(?:\d|\b(?:on|with|in|under) ))[^()\[\]]*[)\]]")
_OPEN_BRACKET = re.compile(r"(?<!\S)[(\[]([^()\[\]]*)$")
_DOES_NOT_WORK = re.compile(r"(not|n't|no longer|stopped) (work|pass|fixed|build\b|compil)", re.I)
NEGATION = re.compile(
    r"(\b(no|not|non|nor|without|instead of|rather than)|n't)"
    r"( (an?|any|the|on|in|with|under|use|using))*\W{1,3}$",
    re.I,
)
_DOES_NOT_FAIL = re.compile(
    r"(\b(no|not|cannot|never|without)|n't)( \w+){0,2} "
    r"(crash|segf|hang|fail|trouble|problem|issue|happen|occur|repro|affect|leak|grow)"
    r"|\b(fixed in|gone|used to (crash|segfault|hang)|(stays?|remains?|is) (flat|constant))\b",
    re.I,
)
_FAILS = re.compile(r"\b(crash|segf|segmentation|abort|hang|fail|dies|br[eo]a?k|leak)", re.I)
_WORKS = re.compile(
    r"\b(work(s|ed|ing)?|pass(es|ed)?(?= +(with|on|in|under)\b|\W*$)|fine|ok(ay)?"
    r"|before|prior|previous|downgrad\w+|(last|known)[ -]good|good(?=:| version| release))\b",
    re.I,
)


class Topic(StrEnum):
    # `name` is a package or "python", and `value` its version.
    VERSION = "version"
    # `name` is the symptom, and `value` its message, if it has one.
    SYMPTOM = "symptom"
    # `name` is "stdout", and `value` the lines that the program should have printed.
    EXPECTED_OUTPUT = "expected-output"
    # `name` is an entry of the table of conditions, such as "libc=musl".
    CONDITION = "condition"
    # `name` is an operating system, a processor or an interpreter that no cell can have.
    SYSTEM = "system"
    # `value` is a line that gets, installs or tests a project, and `name` says which.
    STEP = "step"
    # `value` is a command that the bug may need, and that cannot be run. `name` says why not.
    UNUSABLE_COMMAND = "unusable-command"


class Statement(Table, frozen=True, kw_only=True):
    topic: Topic
    name: str
    value: str = ""
    line: int = 0
    # The report seems to say that the bug is absent there, or may mean something else. Such a
    # statement is tried last, and no answer depends on it.
    is_doubtful: bool = False


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line with its number, cut to a length that keeps the patterns fast."""
    for number, line in enumerate(text.split("\n"), 1):
        yield number, line[:_LINE_CHARACTERS]


def line_at(text: str, position: int) -> int:
    """Return the number of the line that holds a position in the text, counted from 1."""
    return text.count("\n", 0, position) + 1


def seems_unaffected(before: str, after: str) -> bool:
    """Tell whether a clause denies the words between `before` and `after`, or says they work."""
    clause = _clause_around(before[-200:], after[:200])
    if _DOES_NOT_WORK.search(clause):
        return False
    if NEGATION.search(before[-40:]) or _DOES_NOT_FAIL.search(clause):
        return True
    return bool(_WORKS.search(clause)) and not _FAILS.search(clause)


def _clause_around(before: str, after: str) -> str:
    """Join the two halves of a clause. Brackets with a verdict are a clause of their own."""
    if opened := _OPEN_BRACKET.search(before):
        start, end = opened[1], re.split(r"[)\]]", after)[0]
        if any(verdict.search(f"{start} {end}") for verdict in (_WORKS, _FAILS, _DOES_NOT_FAIL)):
            before, after = start, end
    before, after = _ASIDE.sub("", before), _ASIDE.sub("", after)
    return f"{_CLAUSE_END.split(before)[-1]} {_CLAUSE_END.split(after)[0]}"


def statements_matching(
    text: str, topic: Topic, name: str, pattern: re.Pattern[str]
) -> list[Statement]:
    """Return a statement for each line that matches, doubtful if the line denies every match."""
    statements = []
    for number, line in numbered_lines(text):
        sides = [(line[: match.start()], line[match.end() :]) for match in pattern.finditer(line)]
        if sides:
            is_denied = all(seems_unaffected(before, after) for before, after in sides)
            statements.append(Statement(topic=topic, name=name, line=number, is_doubtful=is_denied))
    return statements
