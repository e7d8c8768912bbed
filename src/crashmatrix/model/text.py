"""Small phrases, and making a program's text harmless."""

import difflib
import re
from collections.abc import Iterable, Sequence

_ESCAPE_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\))")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufffe\uffff]")
# GitHub Actions obeys "::name::" at the start of a line and "##[name]" anywhere in it.
_WORKFLOW_COMMAND = re.compile(r"(?m)(^[^\S\n]*:)(?=:)|(#)(?=#(vso)?\[)")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+>")


def printable(text: str) -> str:
    """Escape whatever a terminal, a CI log or XML would act on in a program's output."""
    text = _ESCAPE_SEQUENCE.sub("", text).replace("\r\n", "\n")
    text = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
    if "::" not in text and "##" not in text:
        return text  # the search below is slow
    return _WORKFLOW_COMMAND.sub(lambda found: found[0] + "\\", text)


def printable_json(encoded: bytes) -> bytes:
    """Escape each "##" in JSON, since CI takes it for the start of a workflow command."""
    return encoded.replace(b"##", b"#\\u0023")


def is_utf8(text: str) -> bool:
    """Tell whether a name or a variable from the system has no byte that could not be decoded."""
    return not re.search(r"[\ud800-\udfff]", text)


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def normalised_lines(text: str | None) -> tuple[str, ...]:
    """Return the lines that are not blank, with whitespace collapsed and no object's address."""
    lines = _ADDRESS.sub(" at 0x...>", text or "").splitlines()
    return tuple(" ".join(line.split()) for line in lines if line.strip())


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Sequence[str], most: int = 8) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def suggestion(typed: str, known: Iterable[str]) -> str:
    known = list(known)
    close = difflib.get_close_matches(typed.lower(), known, n=1)
    if close:
        return f"did you mean {close[0]!r}?"
    return f"choose from {', '.join(known)}" if known else "there are none"


def from_to(first: object, last: object) -> str:
    return str(first) if first == last else f"{first} to {last}"


def in_prose(items: Sequence[str], conjunction: str = "and") -> str:
    return f" {conjunction} ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))
