"""Options by name, as the command line, the pytest plugin and the Python API all give them."""

import os
from collections.abc import Iterable, Mapping
from datetime import date
from enum import StrEnum
from pathlib import Path
from typing import Any, TypeVar, cast

from crashmatrix.model.errors import UsageError
from crashmatrix.model.privacy import expanded
from crashmatrix.model.sizes import parse_size
from crashmatrix.model.text import suggestion
from crashmatrix.model.vocabulary import canonical_word

Word = TypeVar("Word", bound=StrEnum)
Number = TypeVar("Number", int, float)


class Keywords:
    """Each method takes one option out, or raises a `UsageError`. None counts as not given."""

    def __init__(self, given: Mapping[str, object]) -> None:
        self._given = given
        self._known: list[str] = []

    def texts(self, name: str) -> tuple[str, ...]:
        """Return an option's values as strings. The option may be one value or a list."""
        value = self._take(name)
        if isinstance(value, Mapping) and name == "env":
            # None passes the variable on, as `--env NAME` does.
            value = [key if text is None else f"{key}={text}" for key, text in value.items()]
        many = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
        items = list(cast("Iterable[object]", value)) if many else [value]
        for item in () if value is None else items:
            if not isinstance(item, str | os.PathLike) or "\0" in str(os.fspath(item)):
                raise self._wrong(name, "text", item)
        return tuple(str(os.fspath(item)) for item in items if isinstance(item, str | os.PathLike))

    def text(self, name: str) -> str | None:
        if len(texts := self.texts(name)) > 1:
            raise self._wrong(name, "one value", texts)
        return texts[0] if texts else None

    def path(self, name: str) -> Path | None:
        return None if (text := self.text(name)) is None else expanded(text)

    def day(self, name: str) -> str | None:
        if (text := self.text(name)) is None:
            return None
        try:
            return date.fromisoformat(text).isoformat()
        except ValueError:
            raise self._wrong(name, "a day such as 2023-06-13", text) from None

    def size(self, name: str) -> int | None:
        """Return a size in bytes, given as a number or as text such as `500M`."""
        if (value := self._take(name)) is None:
            return None
        size = parse_size(value) if isinstance(value, str) else value
        if type(size) is not int or not 0 < size <= 10**15:
            raise self._wrong(name, "a size such as 500M or 4G", value)
        return size

    def words(self, name: str, vocabulary: type[Word]) -> tuple[Word, ...]:
        texts = self.texts(name)
        for text in texts:
            if canonical_word(text) not in tuple(vocabulary):
                hint = suggestion(text, map(str, vocabulary))
                raise UsageError(f"{flag_of(name)}: {text!r} is not known; {hint}")
        return tuple(vocabulary(canonical_word(text)) for text in texts)

    def numbers(self, name: str, lowest: Number, highest: Number) -> tuple[Number, ...]:
        """Return an option's numbers, which must be integers if `lowest` is an integer."""
        value: Any = self._take(name)
        kind = type(lowest)
        items: list[Any] = []
        if isinstance(value, list | tuple):
            items += value
        elif value is not None:
            items.append(value)
        for item in items:
            if type(item) not in (int, kind) or not lowest <= item <= highest:
                wanted = "a whole number" if kind is int else "a number"
                raise self._wrong(name, f"{wanted} from {lowest:g} to {highest:,.10g}", item)
        return tuple(map(kind, items))

    def number(self, name: str, lowest: Number, highest: Number) -> Number | None:
        if len(numbers := self.numbers(name, lowest, highest)) > 1:
            raise self._wrong(name, "one value", numbers)
        return numbers[0] if numbers else None

    def switch(self, name: str, *, default: bool = False) -> bool:
        if not isinstance(value := self._take(name), bool | None):
            raise self._wrong(name, "True or False", value)
        return default if value is None else value

    def finish(self) -> None:
        """Refuse any option that nobody took."""
        for name in self._given:
            if name not in self._known:
                raise UsageError(
                    f"{name}: there is no such option; {suggestion(name, self._known)}"
                )

    def _take(self, name: str) -> object:
        self._known.append(name)
        return self._given.get(name)

    def _wrong(self, name: str, wanted: str, value: object) -> UsageError:
        return UsageError(f"{flag_of(name)}: give {wanted}, not {value!r}")


def flag_of(name: str) -> str:
    return "--" + name.rstrip("_").replace("_", "-")
