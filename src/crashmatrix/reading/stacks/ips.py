"""macOS's `.ips` crash reports. They are JSON, but a pasted one is often cut short."""

import json
import re
from contextlib import suppress
from typing import TypeVar

import msgspec

from crashmatrix.engine.classify.stack_text import function_in
from crashmatrix.model.results import Frame

_MAX_FRAMES = 100
_COMMA = re.compile(r"\s*,?\s*")
_Item = TypeVar("_Item")


class _IpsFrame(msgspec.Struct, rename="camel"):
    image_index: int | None = None
    symbol: str = ""
    source_file: str | None = None
    source_line: int | None = None


class _IpsThread(msgspec.Struct):
    triggered: bool = False
    frames: list[_IpsFrame] = []


class _IpsImage(msgspec.Struct):
    name: str | None = None


def native_stack(text: str) -> tuple[Frame, ...]:
    """Return the frames of the thread that triggered the report, innermost first."""
    threads = _items(text, "threads", _IpsThread)
    crashed = next((thread for thread in threads if thread.triggered), _IpsThread())
    modules: dict[int | None, str | None] = {
        index: image.name for index, image in enumerate(_items(text, "usedImages", _IpsImage))
    }
    return tuple(
        Frame(
            function=function_in(frame.symbol[:2000]),
            file=frame.source_file,
            line=frame.source_line,
            module=modules.get(frame.image_index),
        )
        for frame in crashed.frames[:_MAX_FRAMES]
    )


def _items(text: str, key: str, kind: type[_Item]) -> list[_Item]:
    """Return the items of the array under the key, as far as they are whole."""
    opening = re.search(rf'"{key}"\s*:\s*\[', text)
    items: list[_Item] = []
    position = opening.end() if opening else len(text)
    decoder = json.JSONDecoder()
    # The array's closing bracket ends the loop as damage does.
    with suppress(ValueError, RecursionError, msgspec.ValidationError):
        while comma := _COMMA.match(text, position):
            item, position = decoder.raw_decode(text, comma.end())
            items.append(msgspec.convert(item, kind))
    return items
