"""The secrets that a cell or a build is given, and how to find them in any text."""

import html
import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from urllib.parse import quote, quote_plus

import msgspec

from crashmatrix.model.secret_names import is_secret, secrets_inside

HIDDEN = "<hidden>"
# In the code of a saved repro, where it keeps the repro from running. `<hidden>` could be XML.
REMOVED = "<secret removed by crashmatrix>"

# Hiding these would garble the output, and the gaps would give the value away.
_ORDINARY = re.compile(
    r".{0,3}|\d{4,5}|\d+(\.\d+)+|(.)\2*|true|false|none|null|test(ing)?|dummy|fake|example|default"
    r"|changeme|pass(word)?|secret|token|hidden|admin|root|user|guest|local(host)?|debug|error"
    r"|python|postgres|mysql|redis",
    re.IGNORECASE,
)
# What stands next to a cut: pytest's dots, or the line that the supervisor puts in a gap.
# A line end beside that may be taken for the secret's own.
_BEFORE_A_CUT = ("...", "\n[...", "[...")
_AFTER_A_CUT = ("...", "...]\n", "...]")
# No message or log is cut to less than this, so a shorter text has its own start and end.
_SHORTEST_CUT_TEXT = 200
# How much of a secret is recognised: at a cut; anywhere, if it has a digit; and anywhere at all.
_PIECE_AT_A_CUT, _PIECE_WITH_A_DIGIT, _ANY_PIECE = 4, 12, 24


class Secrets(msgspec.Struct, frozen=True):
    # Hidden wherever they appear.
    values: frozenset[str] = frozenset()
    # Names with values that are too ordinary for that. These are hidden in `NAME=value` alone.
    settings: frozenset[tuple[str, str]] = frozenset()

    @classmethod
    def of_values(cls, values: Iterable[str]) -> "Secrets":
        stripped = (value.strip() for value in values)
        return cls(frozenset(filter(_is_distinctive, stripped)))

    @classmethod
    def of_variables(cls, variables: Mapping[str, str]) -> "Secrets":
        """Find the values whose names look like a secret's, and the passwords inside any value."""
        values, settings = [], set()
        for name, value in variables.items():
            values += secrets_inside(value)
            if is_secret(name, value):
                values.append(value)
                if _ORDINARY.fullmatch(value.strip()):
                    settings.add((name, value))
        return cls(cls.of_values(values).values, frozenset(settings))

    def __or__(self, other: "Secrets") -> "Secrets":
        return Secrets(self.values | other.values, self.settings | other.settings)

    def without_words(self) -> "Secrets":
        """Leave out the values that a program might print without ever having been given them."""
        return Secrets(frozenset(value for value in self.values if not value.isalpha()))

    def patterns(self) -> tuple[str, ...]:
        """Return a regular expression for each spelling of each value, the longest first."""
        return tuple(map(_pattern_of, _spellings(self.values)))

    def is_in(self, text: str) -> bool:
        return any(re.search(pattern, text) for pattern in self.patterns())

    def hide(self, text: str) -> str:
        """Replace each secret with `<hidden>`, even if it is quoted, or was cut in the middle."""
        if not (self.values or self.settings or HIDDEN in text):
            return text
        was_cut = len(text) >= _SHORTEST_CUT_TEXT
        spellings = _spellings(self.values)
        for spelling in spellings:
            if spelling in text:
                text = re.sub(_pattern_of(spelling), HIDDEN, text)
        pieces: list[tuple[int, int]] = []
        for spelling in spellings:
            if not _is_a_word(spelling):
                pieces += _pieces(text, spelling, was_cut=was_cut)
        text = _with_spans_hidden(text, pieces)
        for name, value in self.settings:
            assignment = rf"""(\b{re.escape(name)}["']?\s*[=:]\s*["']?){re.escape(value)}(?!\w)"""
            text = re.sub(assignment, rf"\1{HIDDEN}", text)
        # pytest shortens a long value, and a signature must not depend on a secret's length.
        return text.replace(f"{HIDDEN}...{HIDDEN}", HIDDEN)


NO_SECRETS = Secrets()


def inherited_secrets() -> Secrets:
    """Return the secrets among the variables that crashmatrix was started with."""
    return _secrets_of(tuple(os.environ.items()))


@lru_cache(maxsize=4)
def _secrets_of(variables: tuple[tuple[str, str], ...]) -> Secrets:
    return Secrets.of_variables(dict(variables))


def may_be_hidden_form(hidden: str, text: str) -> bool:
    """Tell whether hiding secrets in `text` could give `hidden`."""
    pattern = ".+".join(map(re.escape, hidden.split(HIDDEN)))
    return re.fullmatch(pattern, text, re.DOTALL) is not None


def _is_distinctive(value: str) -> bool:
    # A path says where a secret is kept, and its folders are in every traceback.
    is_path = value.startswith("/") and os.path.exists(value.partition(":")[0])
    return not (is_path or _ORDINARY.fullmatch(value) or HIDDEN in value)


def _is_a_word(spelling: str) -> bool:
    """Tell whether this could be a harmless part of a longer word or number."""
    return len(spelling) < _PIECE_WITH_A_DIGIT and (spelling.isalpha() or spelling.isdigit())


def _pattern_of(spelling: str) -> str:
    if not _is_a_word(spelling):
        return re.escape(spelling)
    # An escape such as \n or %3A may come right before a word.
    return rf"(?:(?<![^\W_])|(?<=\\[nrt])|(?<=%\w\w)){re.escape(spelling)}(?![^\W_])"


@lru_cache(maxsize=64)
def _spellings(values: frozenset[str]) -> tuple[str, ...]:
    """Return the values as Python, JSON, a URL, HTML or a shell would write them, longest first."""
    found = set(values)
    for value in values:
        encoded = os.fsencode(value)
        for escaped in _in_string_literals(value):
            # Twice, as when a log in JSON has the repr of a dict.
            found.update((escaped, *_in_string_literals(escaped)))
        found.add(shlex.quote(f" {value}")[2:-1])
        found.add(value.encode("unicode_escape").decode())
        found.update((quote(encoded), quote(encoded, safe=""), quote_plus(encoded)))
        found.add(html.escape(value))
    return tuple(sorted(found, key=lambda spelling: (-len(spelling), spelling)))


def _in_string_literals(value: str) -> set[str]:
    """Return what Python and JSON write between the quotes for a string or its bytes."""
    literals = [repr(value), ascii(value), repr(os.fsencode(value))[1:]]
    literals += [json.dumps(value), json.dumps(value, ensure_ascii=False)]
    with_both_quotes = repr(f'"{value}')[2:-1]
    return {with_both_quotes, *(literal[1:-1] for literal in literals)}


def _with_spans_hidden(text: str, spans: Iterable[tuple[int, int]]) -> str:
    kept, position = [], 0
    for start, end in sorted(spans):
        if start >= position:
            kept += [text[position:start], HIDDEN]
        position = max(position, end)
    return "".join(kept) + text[position:]


def _pieces(text: str, secret: str, *, was_cut: bool) -> Iterator[tuple[int, int]]:
    """Yield the start and end of what is left of a secret that was cut, or broken into lines."""
    for start, end in set(_shared_spans(text, secret)):
        piece = text[start:end]
        ends_at_cut = text.startswith(_BEFORE_A_CUT, end) or (was_cut and end == len(text))
        starts_at_cut = text.endswith(_AFTER_A_CUT, 0, start) or (was_cut and start == 0)
        shortest = _PIECE_WITH_A_DIGIT if re.search(r"\d", piece) else _ANY_PIECE
        if (
            len(piece) >= shortest
            or (ends_at_cut and secret.startswith(piece))
            or (starts_at_cut and secret.endswith(piece))
        ):
            yield start, end


def _shared_spans(text: str, secret: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of the stretches of `text` that are also in `secret`.

    The secret is searched for in blocks, and each match is then extended to both sides.
    """
    size = _PIECE_AT_A_CUT
    for offset in {*range(0, len(secret) - size, size), len(secret) - size}:
        block = secret[offset : offset + size]
        # A run of spaces, dashes or zeros would match all over a log.
        start = text.find(block) if len(set(block)) > 1 else -1
        while start >= 0:
            shift, end = start - offset, start + size
            while start > max(0, shift) and text[start - 1] == secret[start - 1 - shift]:
                start -= 1
            while end < min(len(text), shift + len(secret)) and text[end] == secret[end - shift]:
                end += 1
            yield start, end
            start = text.find(block, shift + offset + 1)
