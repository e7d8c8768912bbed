"""Every version that a report states, with whose it seems to be and how plainly it is said."""

import re
from collections.abc import Iterator
from enum import IntEnum

import msgspec
from packaging.version import InvalidVersion, Version

from crashmatrix.model.requirements import name_of

PYTHON = "python"
_LINE_CHARACTERS = 600
_VERSION = re.compile(
    r"(?:(?<![\w.])[vV]?|(?<=[Pp]ython))(\d{1,8}(?:\.\d{1,8}){1,4}(?:\.?(?:a|b|rc|post|dev)\d+)*)"
    r"(\+(?!\w)|\+\w[\w.]*)?(?:t\b|\.final\.0|\.x|\.dist-info|(?![\w%]|\.\d))"
)
_WORD = re.compile(r"[A-Za-z][\w.-]*[A-Za-z0-9]|[A-Za-z]")
_FILLER = re.compile(
    r"(versions?|ver|v|is|was|package|library|lib|module|release|wheels?|installed|using|used)",
    re.I,
)
_PYTHON_NAME = re.compile(r"c?python3?|py|sys")
# After these a number is a version of whatever the report is about.
_LEADS_TO_A_VERSION = re.compile(
    r"\b(in|on|with|since|from|to|under|using|the|and|or|versions?|release|at|latest)\W{1,3}$|\($",
    re.I,
)
_ASKS_FOR_VERSIONS = re.compile(r"version|-VV?\b|^#* *(environment|system|platform)\b", re.I)
_CLAUSE_END = re.compile(r"[.!?;](?:\s|$)|,\s(?!\d)|\b(?:but|and(?! \d)|while|whereas|though)\b")
_WORKS = re.compile(
    r"\b(work(s|ed|ing)?|pass(es|ed)?|fine|ok(ay)?|fixed|gone|before|prior|previous|downgrad\w+"
    r"|(no|not|n't|never|without)\b.{0,25}\b(crash|segf|trouble|problem|issue|happen|occur|repro|affect)\w*)\b",
    re.I,
)
_UPGRADED_FROM = re.compile(r"\b(upgrad|updat|bump|mov|migrat)\w+ .{0,40}\bfrom \S{0,30} ?$", re.I)
_FAILS = re.compile(r"(not|n't|no longer|stopped) (work|pass)", re.I)
_IN_PATH = re.compile(r"\b(?:c?python-?|cp|Python)3\.?(\d{1,2})(?![\d.]*\.\d)(?:t|m|d)?\b")
_DEVELOPMENT = re.compile(r"\b(?:cpython|python)(?:'s)? main\b|\bmain branch\b", re.I)


class Plainness(IntEnum):
    PATH = 0
    PROSE = 1
    TITLE = 2
    # A line of its own, as in a form or a dump.
    FIELD = 3
    # Below a heading that asks for it.
    ANSWER = 4


class Mention(msgspec.Struct, frozen=True, kw_only=True):
    # In canonical form; empty where the report leaves it to be understood.
    name: str
    # As it is written. A `+` at its end marks a build from between releases.
    version: str
    plainness: Plainness
    # It is said to be a version without the bug.
    works: bool = False


def mentions_in(text: str) -> list[Mention]:
    found: list[Mention] = []
    # The names that the last heading or label gave, for numbers that stand alone below it.
    labels: list[str] | None = None
    for number, whole in enumerate(text.split("\n")):
        line = re.sub(r"[`*]|<[^<>]{0,30}>|\\(?=_)", "", whole[:_LINE_CHARACTERS]).strip()
        if not line or re.fullmatch(r"(~~~)?\w*", line):
            continue
        is_title = number == 0 and whole.startswith("# ")
        here = list(_in_line(line, labels, is_title=is_title))
        found += here
        found += (
            Mention(name=PYTHON, version=f"3.{minor}", plainness=Plainness.PATH)
            for minor in _IN_PATH.findall(line)
            if _is_python(f"3.{minor}")
        )
        if _DEVELOPMENT.search(line):
            found.append(Mention(name=PYTHON, version="main", plainness=Plainness.PATH))
        if not here and _ASKS_FOR_VERSIONS.search(line) and len(line) < 120:
            labels = _names_in_label(line)
        elif line.startswith("#") or not (here or labels is None or len(line) < 30):
            labels = None
        elif labels:
            labels = [each for each in labels if each not in {m.name for m in here}] or labels
    return found


def _names_in_label(line: str) -> list[str]:
    """`### Python and NumPy versions` or `>>> print(shapely.__version__)`."""
    asked = re.findall(r"(\w+)\.(?:__)?version(?:__)?\b", line, re.I)
    if not asked and re.search(r"\w_version|version_\w", line):
        return ["other"]
    words = asked or [each for each in _WORD.findall(line) if not _FILLER.fullmatch(each)]
    return list(dict.fromkeys(map(_canonical, words)))


def _in_line(line: str, labels: list[str] | None, *, is_title: bool) -> Iterator[Mention]:
    stands_alone = len(_WORD.findall(line)) <= 4 or bool(re.match(r"\W*Python \d\S+ [(|ef]", line))
    for found in _VERSION.finditer(line):
        before, after = line[: found.start()], line[found.end() :]
        version = found[1] + ("+" if found[2] == "+" else "")
        opens = not _WORD.search(before)
        is_bound = not opens and re.search(r"(<|>|!=|>=|<=|~=) ?$", before[-3:])
        if is_bound or not is_version(found[1]):
            continue
        plainness = Plainness.FIELD if stands_alone or opens else Plainness.PROSE
        names = [_name_before(before)]
        if of := re.match(r"\W? (?:release |version )?of (?:the )?([\w.-]*\w)", after):
            names = [_canonical(of[1])]
        elif opens and _is_python(version) and re.match(r" [(|]", after):
            names = [PYTHON]
        elif labels is not None and (opens or (stands_alone and not names[0])):
            names, plainness = _labelled(version, labels), Plainness.ANSWER
        elif _LEADS_TO_A_VERSION.search(before) and not _is_label_of(before):
            names = [PYTHON if _is_python(version) else "", *names]
        elif opens or not names[0]:
            continue
        if names[0] == PYTHON and not _is_python(version):
            continue
        works = not (stands_alone and not _WORKS.search(line)) and _works(before, after)
        for name in dict.fromkeys(names):
            how = Plainness.TITLE if is_title else plainness
            yield Mention(name=name, version=version, plainness=how, works=works)


def _labelled(version: str, labels: list[str]) -> list[str]:
    others = [each for each in labels if each != PYTHON]
    if PYTHON in labels and (_is_python(version) or not others):
        return [PYTHON]
    return others or [""]


def _is_label_of(before: str) -> bool:
    """In `GEOS version: 3.10`, the number is not left to be understood."""
    return bool(
        re.search(r"\w (package |library )?versions?\W{1,3}$", before, re.I)
    ) and not re.search(
        r"\b(in|on|with|since|from|to|using|the|latest|this|my|is) versions?\W{1,3}$", before, re.I
    )


def _name_before(text: str) -> str:
    """The last word but for fillers, if only punctuation lies between it and the number."""
    text = text[-100:]
    for word in reversed(list(_WORD.finditer(text))):
        if re.search(r"[\d,;]|\. ", text[word.end() :]):
            break
        if not _FILLER.fullmatch(word[0]):
            return _canonical(word[0])
        text = text[: word.start()]
    return ""


def _canonical(word: str) -> str:
    name = name_of(re.sub(r"(?i)(\.__|[._-])(version|ver)$", "", word))
    return PYTHON if _PYTHON_NAME.fullmatch(name) else name


def _works(before: str, after: str) -> bool:
    clause = f"{_CLAUSE_END.split(before)[-1]} {_CLAUSE_END.split(after)[0]}"
    gone = re.match(r"\W* and (the \w+ is gone|it works|all is (well|fine))", after)
    is_left = _UPGRADED_FROM.search(before) and re.match(r"\W* (to|->|→) ", after)
    return bool(gone or is_left or _WORKS.search(clause)) and not _FAILS.search(clause)


def is_version(text: str) -> bool:
    try:
        Version(text)
    except InvalidVersion:
        return False
    return True


def _is_python(version: str) -> bool:
    return re.fullmatch(r"3\.([5-9]|1\d)(\.\d{1,2})?((a|b|rc)\d+)?\+?", version) is not None
