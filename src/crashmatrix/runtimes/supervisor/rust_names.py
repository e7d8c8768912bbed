"""Rust's symbols, in either of its manglings, as `crate::Type::method`."""

import re

_ESCAPES = {"LT": "<", "GT": ">", "RF": "&", "BP": "*", "LP": "(", "RP": ")", "C": ",", "SP": "@"}
_HASH = re.compile(r"::h[0-9a-f]{16}$")
_ARGUMENTS = re.compile(r"(?<=\w)(::)?<[^<>]*>")
_IMPLEMENTATION = re.compile(r"(?:^|(?<=::))<(?:impl (?:[^<>]* for )?)?([^<>]*?)(?: as [^<>]*)?>")
_BASIC_TYPES = "abcdefhijlmnopstuvxyz"
_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"


def is_rust(name: str) -> bool:
    return bool(_HASH.search(name)) or "$LT$" in name or "$u7b$" in name or name[:1] == "<"


def bare(name: str) -> str:
    """Clean up Rust's own spelling of a name, or a C++ demangler's output for the old mangling."""
    name = re.sub(r"(^|::)_(?=\$)", r"\1", _HASH.sub("", name)).replace("..", "::")
    name = re.sub(r"\$u([0-9a-f]{2})\$", lambda found: chr(int(found[1], 16)), name)
    name = re.sub(r"\$([A-Z]+)\$", lambda found: _ESCAPES.get(found[1], ""), name).replace("->", "")
    removed = 1
    while removed:
        name, removed = _ARGUMENTS.subn("", name)
    name = _IMPLEMENTATION.sub(lambda found: re.sub(r"^([&*]|mut |const )+", "", found[1]), name)
    return name.replace("{{closure}}", "{closure}")


def from_v0(symbol: str) -> str | None:
    """Demangle a symbol in Rust's v0 scheme, or return None if it is malformed."""
    try:
        return _V0Parser(symbol.removeprefix("_R")).path()
    except (ValueError, IndexError, RecursionError):
        return None


class _V0Parser:
    """A parser of Rust's v0 mangling. It skips generic arguments."""

    def __init__(self, text: str, position: int = 0) -> None:
        self._text, self._position = text, position

    def path(self) -> str:
        match self._take(r"[CNMXYIB]"):
            case "C":
                return self._name()
            case "N":
                space, outer, name = self._take(r"\w"), self.path(), self._name()
                return f"{outer}::{'{closure}' if space == 'C' else name or '{shim}'}"
            case "I":
                name = self.path()
                self._until_end()
                return name
            case "B":
                return self._earlier().path()
            case kind:
                self._take(r"(s\w*?_)?" if kind != "Y" else "")
                where = self.path() if kind != "Y" else ""
                owner = self.type()
                trait = self.path() if kind != "M" else ""
                return owner or trait or where

    def type(self) -> str:
        kind = self._text[self._position]
        if kind in "CNMXYI":
            return self.path()
        self._position += 1
        if kind == "B":
            return self._earlier().type()
        if kind in "RQPOS":
            self._take(r"(L\w*?_)?")
            return self.type()
        if kind == "A":
            self.type()
            self._constant()
        elif kind == "T":
            self._until_end()
        elif kind == "F":
            self._take(r"(G\w*?_)?U?(KC)?")
            self._until_end()
            self.type()
        elif kind == "D":
            self._take(r"(G\w*?_)?")
            while not self._take("E?"):
                self.path()
                while self._take("p?"):
                    self._name()
                    self.type()
            self._take(r"L\w*?_")
        elif kind not in _BASIC_TYPES:
            raise ValueError(kind)
        return ""

    def _until_end(self) -> None:
        while not self._take("E?"):
            if self._take("K?"):
                self._constant()
            elif not self._take(r"(L\w*?_)?"):
                self.type()

    def _constant(self) -> None:
        self._take(r"p|B\w*?_|[a-z]n?[0-9a-f]*_")

    def _name(self) -> str:
        self._take(r"(s\w*?_)?u?")
        length = int(self._take(r"0|\d+"))
        self._take("_?")
        self._position += length
        return self._text[self._position - length : self._position]

    def _earlier(self) -> "_V0Parser":
        digits, number = self._take(r"\w*?_")[:-1], 0
        for digit in digits:
            number = number * 62 + _DIGITS.index(digit)
        return _V0Parser(self._text, number + bool(digits))

    def _take(self, pattern: str) -> str:
        if not (found := re.compile(pattern).match(self._text, self._position)):
            raise ValueError(pattern)
        self._position = found.end()
        return found[0]
