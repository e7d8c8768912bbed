"""Every version that a report states, with whose it seems to be and how plainly it is said."""

import re
from collections.abc import Iterable, Iterator
from enum import IntEnum

from msgspec.structs import replace
from packaging.version import InvalidVersion, Version

from crashmatrix.model.requirements import name_of
from crashmatrix.reading.statements import Statement, Topic, numbered_lines, seems_unaffected

PYTHON = "python"
# Owns the numbers below a label such as `geos_version`.
_UNKNOWN = "?"
_VERSION = re.compile(
    r"(?:(?<![\w.])[vV]?|(?<=[Pp]ython))(\d{1,8}(?:\.\d{1,8}){1,4}(?:\.?(?:a|b|rc|post|dev)\d+)*)"
    r"(\+(?!\w)|\+\w[\w.]*|[.-]dev\b)?(?:t\b|\.final\.0|\.x|\.dist-info|(?![\w%]|\.\d))"
)
_WORD = re.compile(r"[A-Za-z][\w.-]*[A-Za-z0-9]|[A-Za-z]")
# These say how a version behaves or how new it is, and not whose it is.
_QUALIFIERS = "last|first|known|good|bad|working|broken|failing|affected|current|previous"
_FILLER = re.compile(
    r"versions?|ver|v|is|was|package|library|lib|module|release|wheels?|installed|using|used"
    rf"|{_QUALIFIERS}",
    re.I,
)
_NOT_A_NAME = re.compile(
    r"in|on|at|to|of|and|or|but|the|with|from|since|under|than|before|after|about|latest|my|an?"
    r"|system|information|environment|platform|that|this|it|for|ago|tried|newest|also|only|until"
    r"|checkout|avg|not|while|whereas|try|through"
)
# An argument or an item of a list, if the number has only one dot.
_IN_CODE = re.compile(r'(\w\(|\[| ==? |": )[-\d., ]*$')
_PYTHON_NAME = re.compile(r"c?python3?|py|sys")
# After these a number is a version of whatever the report is about.
_LEADS_TO_A_VERSION = re.compile(
    r"\b(in|on|with|since|from|to|under|using|the|and|or|versions?|release|at|latest"
    r"|newest|that|tried|also|only|until|before|after|but not|while|whereas|good|bad|broken"
    rf"|({_QUALIFIERS}) (version|release) (is|was))\W{{1,3}}$|\($",
    re.I,
)
# These words before a number name its owner, as `Ubuntu` and `GEOS version:` do.
_NAMES_THE_OWNER = re.compile(
    r"(?i)(\b(mac ?)?os([ -]?x|-release)?|ubuntu|debian|linux|kernel"
    rf"|\b(?!(in|on|with|since|from|to|using|the|latest|this|my|is|{_QUALIFIERS})"
    r" versions?\W{1,3}$)"
    r"\w+ (package |library )?versions?)\W{1,3}$"
)
_ASKS_FOR_VERSIONS = re.compile(r"version|-VV?\b|^#* *(environment|system|platform)\b", re.I)
_UPGRADED_FROM = re.compile(r"\b(upgrad|updat|bump|mov|migrat)\w+ .{0,40}\bfrom \S{0,30} ?$", re.I)
_GOES_BACK = re.compile(r"\b(downgrad|revert|roll(ed|ing)? back)", re.I)
_THEN_WORKS = re.compile(
    r"\W* (and (the \w+ is gone|it works|all is (well|fine))"
    r"|(fixe|solve|resolve|avoid)[sd] (it|this|that|the)\b|ma[kd]es? [\w ]{2,20} go away)"
)
_EXCEPTED = re.compile(r"\bbut not ((on|with|in|under) )?[\w.-]+[ =]{1,2}$")
# A number is a version if it is said to work or to fail, as in "3.10 is fine, 3.11 crashes".
_VERDICT = re.compile(
    r" ((is|was) (fine|ok)|(still )?(works|worked|crashes|segfaults|aborts|hangs|fails|dies))\b",
    re.I,
)
# What stands between two versions of one thing, as in "1.2, 1.3" and "1.2 -> 1.3".
_JOINER = re.compile(r", | ?(/|->|=>|→) ?| through ")
_ARROW = re.compile(r" ?(->|=>|→) ?v?\d")
_TABLE_RULE = re.compile(r"(?=.*\|)(?=.*-)[ |:-]+")
_LIST_OF_PYTHONS = re.compile(r"[Pp]ython ?[23]\.[\d.]+(,|/| and| or) ?$")
_VERSION_INFO = re.compile(r"sys\.version_info\(major=(3), minor=(\d+), micro=(\d+)")
_IN_PATH = re.compile(r"\b(?:c?python-?|cp|Python|[Pp]y)3\.?(\d{1,2})(?![\d.]*\.\d)(?:t|m|d)?\b")
_DEVELOPMENT = re.compile(r"\b(?:cpython|python)(?:'s)? main\b|\bmain branch of c?python", re.I)


class Plainness(IntEnum):
    PATH = 0
    PROSE = 1
    TITLE = 2
    # A line of its own, as in a form or a dump.
    FIELD = 3
    # Below a heading that asks for it.
    ANSWER = 4


def version_statements(text: str) -> list[Statement]:
    """Return every version in a report, the likeliest to have the bug first.

    The name is empty where the report leaves it to be understood. A `+` at the end of a version
    marks a build from between releases.
    """
    found: list[tuple[Statement, Plainness]] = []
    # The names that the last heading or label gave, for numbers that stand alone below it.
    labels: list[str] | None = None
    label_says_it_works = False
    for number, marked_up in _with_column_names(numbered_lines(text)):
        line = _as_plain_text(marked_up)
        if re.fullmatch(r"(?!py3)(~~~)?\w*", line):
            continue
        is_title = number == 1 and marked_up.startswith("# ")
        names = set()
        for statement, plainness in _in_line(line, number, labels):
            is_labelled = plainness is Plainness.ANSWER and labels is not None
            is_doubtful = statement.is_doubtful or (is_labelled and label_says_it_works)
            weighed = replace(statement, is_doubtful=is_doubtful)
            found.append((weighed, Plainness.TITLE if is_title else plainness))
            names.add(statement.name)
        implied = list(
            filter(is_python_version, (f"3.{minor}" for minor in _IN_PATH.findall(line)))
        )
        for python in [*implied, "main"] if _DEVELOPMENT.search(line) else implied:
            statement = Statement(topic=Topic.VERSION, name=PYTHON, value=python, line=number)
            is_compiled_for = re.search(rf" -I\S*/python{python}", line)
            found.append((statement, Plainness.FIELD if is_compiled_for else Plainness.PATH))
        if not names and _ASKS_FOR_VERSIONS.search(line) and len(line) < 120:
            labels, label_says_it_works = _names_in_label(line), seems_unaffected(line, "")
        elif line.startswith("#") or (not names and len(line) >= 30):
            labels = None
        elif labels:
            labels = [label for label in labels if label not in names] or labels
    found.sort(key=lambda pair: (pair[0].is_doubtful, not pair[0].name, -pair[1]))
    return [statement for statement, _ in found if statement.name != _UNKNOWN]


def _with_column_names(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Put the name of its column before each version that fills a cell of a table."""
    columns: list[str] = []
    above = ""
    for number, line in lines:
        cells = [cell.strip(" `*") for cell in line.split("|")]
        if _TABLE_RULE.fullmatch(line):
            columns = [cell.strip(" `*") for cell in above.split("|")]
        elif len(cells) != len(columns):
            columns = []
        for index, column in enumerate(columns):
            if index < len(cells) and is_version(cells[index]):
                cells[index] = f"{column} {cells[index]}"
        yield number, " | ".join(cells) if columns else line
        above = line


def _as_plain_text(line: str) -> str:
    """Remove a line's markup, and write `sys.version_info` as a version."""
    line = _VERSION_INFO.sub(r"Python \1.\2.\3", re.sub(r"<br ?/?>", "; ", line))
    return re.sub(r"[`*]|<[^<>]{0,30}>|\\(?=_)", "", line).strip()


def _names_in_label(line: str) -> list[str]:
    """Return the names in `### Python and NumPy versions` or `>>> print(shapely.__version__)`."""
    asked = re.findall(r"(\w+)\.(?:__)?version(?:__)?\b", line, re.I)
    if not asked and re.search(r"\w_version|version_\w", line):
        return [_UNKNOWN]
    words = asked or [word for word in _WORD.findall(line) if not _FILLER.fullmatch(word)]
    return list(dict.fromkeys(filter(None, map(_canonical, words))))


def _in_line(
    line: str, number: int, labels: list[str] | None
) -> Iterator[tuple[Statement, Plainness]]:
    stands_alone = len(_WORD.findall(line)) <= 4 or bool(re.match(r"\W*Python \d\S+ [(|ef]", line))
    # The line's previous version, and its owner.
    previous = ("", "")
    for match in _VERSION.finditer(line):
        before, after = line[: match.start()], line[match.end() :]
        version, suffix = match[1], match[2] or ""
        opens = not _WORD.search(before)
        is_bound = not opens and re.search(r"(<|(?<![-=])>|!=|>=|<=|~=) ?$", before[-3:])
        is_value = version.count(".") == 1 and _IN_CODE.search(before[-80:])
        is_python_2 = version.startswith(("2.6", "2.7")) and _LIST_OF_PYTHONS.search(before[-80:])
        if is_bound or is_value or is_python_2 or not is_version(version):
            continue
        if suffix == "+":
            version += "+"
        elif suffix[1:].startswith("dev") and "dev" not in version:
            version += ".dev0"
        plainness = Plainness.FIELD if stands_alone or opens else Plainness.PROSE
        names, is_guessed = [_name_before(before)], False
        if owner := re.match(r"\W? (?:release |version )?of (?:the )?([\w.-]*\w)", after):
            names = [_canonical(owner[1])]
        elif re.search(r"platform \w+ -- Python $", before):  # pytest's header
            names, plainness = [PYTHON], Plainness.ANSWER
        elif re.search(r"\b(py\.?test|pip)-$", before) and re.fullmatch(r"3\.\d+", version):
            names = [PYTHON]  # a distribution's name for the command
        elif opens and is_python_version(version) and re.match(r" [(|]", after):
            names = [PYTHON]
        elif labels is not None and (opens or (stands_alone and not names[0])):
            names, plainness = _labelled(version, labels), Plainness.ANSWER
        elif _LEADS_TO_A_VERSION.search(before) and not _NAMES_THE_OWNER.search(before):
            names = [PYTHON if is_python_version(version) else "", *filter(None, names)]
        elif not names[0] and (_VERDICT.match(after) or _continues_a_list(before, previous[0])):
            names = [_owner_of_bare(version, *previous)]
        elif not names[0] and previous[0] and version.count(".") == 2:
            # It may also be another package's, so no answer may depend on it.
            names, is_guessed = [_owner_of_bare(version, *previous)], True
        elif opens or not names[0]:
            continue
        if names[0] == PYTHON and not is_python_version(version):
            continue
        was_left = _UPGRADED_FROM.search(before) and re.match(r"\W* (to|->|→) ", after)
        was_replaced = _ARROW.match(after) and not _GOES_BACK.search(line)
        is_excepted = _THEN_WORKS.match(after) or _EXCEPTED.search(before[-80:])
        works = bool(was_left or was_replaced or is_excepted) or seems_unaffected(before, after)
        works &= not ("used to" in before and re.search(r"\bbut (it )?(raises|throws)", after))
        previous = (version, names[0])
        for name in dict.fromkeys(names):
            statement = Statement(topic=Topic.VERSION, name=name, value=version, line=number)
            yield replace(statement, is_doubtful=works or is_guessed), plainness


def _continues_a_list(before: str, previous: str) -> bool:
    """Tell whether only a joiner, such as a comma, has come since the line's `previous` version."""
    return bool(previous and _JOINER.fullmatch(before.rpartition(previous)[2]))


def _owner_of_bare(version: str, previous: str, owner: str) -> str:
    """Guess whose a version without a name is, from the `previous` version and its `owner`."""
    if is_python_version(version) and not (owner and previous.startswith("3.")):
        return PYTHON
    return "" if owner == PYTHON and not is_python_version(version) else owner


def _labelled(version: str, labels: list[str]) -> list[str]:
    others = [label for label in labels if label != PYTHON]
    if PYTHON in labels and (is_python_version(version) or not others):
        return [PYTHON]
    return others or [""]


def _name_before(text: str) -> str:
    """Return the last word but for fillers, if only punctuation lies between it and the number."""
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
    if _NOT_A_NAME.fullmatch(name):
        return ""
    return PYTHON if _PYTHON_NAME.fullmatch(name) else name


def is_version(text: str) -> bool:
    try:
        Version(text)
    except InvalidVersion:
        return False
    return True


def is_python_version(version: str) -> bool:
    return re.fullmatch(r"3\.([5-9]|1\d)(\.\d{1,2})?((a|b|rc)\d+)?\+?", version) is not None
