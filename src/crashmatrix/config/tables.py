"""From TOML to typed tables, with errors that name the file, the key and the remedy."""

import math
import re
import shlex
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin

import msgspec

from crashmatrix.model.errors import UsageError
from crashmatrix.model.secret_names import secrets_inside
from crashmatrix.model.secrets import Secrets
from crashmatrix.model.text import suggestion
from crashmatrix.model.vocabulary import canonical_word

T = TypeVar("T")

MAX_CONFIGURATION_BYTES = 1 << 20
# One string in place of these lists is a command line.
_ARGUMENT_LISTS = ("run", "cflags", "ldflags", "cython-flags", "configure")
_WANTED = {str: "text in quotes", bool: "true or false", int: "a whole number", float: "a number"}


class _Float(float):
    """A number that remembers its spelling, since 3.10 and 3.1 are the same number."""

    text: str

    def __new__(cls, text: str) -> "_Float":
        number = super().__new__(cls, text)
        number.text = text
        return number


@contextmanager
def located(where: object) -> Iterator[None]:
    """Put a file or a key in front of any usage error from the block."""
    try:
        yield
    except UsageError as error:
        error.args = (f"{where}: {error}",)
        raise


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIGURATION_BYTES + 1)
        if len(content) > MAX_CONFIGURATION_BYTES:
            raise UsageError("the file is larger than the limit of 1 MiB")
        return parse_toml(content.decode("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read it: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError("the file is not UTF-8; save it again in that encoding") from None


def parse_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text, parse_float=_Float)
    except tomllib.TOMLDecodeError as error:
        # Shown with escapes, since the cause is often a character that looks like another.
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1 if place else -1].strip(" \t\r")
        line = Secrets.of_values(secrets_inside(line)).hide(line)[:80]
        raise UsageError(
            f"not valid TOML: {error}: {line!a}; "
            'use plain spaces and line ends, and straight quotes around text, as in "3.11.1"'
        ) from None
    except (RecursionError, ValueError):
        raise UsageError("not valid TOML: a value is too large or nested too deeply") from None


def convert(table: dict[str, Any], shape: type[T], key: str = "") -> T:
    return msgspec.convert(_tidy(table, shape, key), shape)


@cache
def _fields(shape: type[msgspec.Struct]) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(shape)}


def _tidy(value: Any, shape: Any, key: str) -> Any:
    """Accept what is unambiguous, such as one item for a list; say what is wrong with the rest."""
    origin, arguments = get_origin(shape), get_args(shape)
    if origin is UnionType:
        return _tidy(value, next(member for member in arguments if member is not NoneType), key)
    if origin is tuple:
        return _tidy_list(value, arguments[0], key)
    if origin is Literal or issubclass(origin or shape, Enum):
        words = list(arguments or shape)
        if not isinstance(value, str) or canonical_word(value) not in words:
            hint = suggestion(str(value), map(str, words))
            raise UsageError(f"{key}: {value!r} is not known; {hint}")
        return canonical_word(value)
    if origin is dict or issubclass(shape, msgspec.Struct):
        if not isinstance(value, dict):
            raise UsageError(f"{key}: must be a table, as in [{key}] or {{ name = value }}")
        if origin is dict:
            return {
                name: _tidy(item, arguments[1], f"{key}.{name}") for name, item in value.items()
            }
        return _tidy_table(value, shape, f"{key}." if key else "")
    return _tidy_scalar(value, shape, key)


def _tidy_list(value: Any, item_shape: Any, key: str) -> list[Any]:
    if isinstance(value, list):
        return [_tidy(item, item_shape, f"{key}[{index}]") for index, item in enumerate(value)]
    if isinstance(value, str) and key.rpartition(".")[2] in _ARGUMENT_LISTS:
        try:
            return shlex.split(_tidy(value, str, key))
        except ValueError as error:
            raise UsageError(f"{key}: {error}; write the arguments as a list") from None
    return [_tidy(value, item_shape, key)]


def _tidy_table(table: dict[str, Any], shape: type[msgspec.Struct], prefix: str) -> dict[str, Any]:
    fields = _fields(shape)
    for name in table:
        if name not in fields:
            raise UsageError(f"{prefix}{name}: unknown key; {suggestion(name, fields)}")
    for name, field in fields.items():
        if field.required and name not in table:
            raise UsageError(f"{prefix}{name}: this key is missing; add it")
    return {name: _tidy(item, fields[name].type, prefix + name) for name, item in table.items()}


def _tidy_scalar(value: Any, shape: type, key: str) -> Any:
    if shape is str and isinstance(value, _Float | int) and not isinstance(value, bool):
        if isinstance(value, int) and "env" in key.split(".")[-2:-1]:
            return str(value)
        text = getattr(value, "text", value)
        raise UsageError(f'{key}: {text} is a number, not text; put it in quotes: "{text}"')
    if shape is float and type(value) in (int, _Float):
        value = float(value)
    if type(value) is not shape:
        raise UsageError(f"{key}: must be {_WANTED[shape]}, not {value!r}")
    if isinstance(value, int | float) and shape is not bool and not 0 < value < math.inf:
        raise UsageError(f"{key}: must be a number above 0, not {value!r}")
    if isinstance(value, str) and "\0" in value:
        raise UsageError(f"{key}: holds a NUL character; remove it")
    return value
