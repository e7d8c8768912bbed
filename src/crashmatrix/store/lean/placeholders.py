"""Putting a prefix's real path where a conda package has a placeholder for it."""

import os
import re
from pathlib import Path

import msgspec

from crashmatrix.model.errors import HarnessError


class _PackageFile(msgspec.Struct):
    path: str = msgspec.field(name="_path")
    prefix_placeholder: str = ""
    file_mode: str = "text"


class _Paths(msgspec.Struct):
    paths: list[_PackageFile]


class Placeholders:
    def __init__(self, prefix: Path) -> None:
        self._prefix = os.fsencode(prefix)
        self._files: dict[str, _PackageFile] = {}

    def read(self, unpacked: Path) -> None:
        listed = msgspec.json.decode((unpacked / "info/paths.json").read_bytes(), type=_Paths)
        self._files |= {file.path: file for file in listed.paths if file.prefix_placeholder}

    def fill(self, name: str, content: bytearray) -> None:
        if (file := self._files.get(name)) is None:
            return
        placeholder = file.prefix_placeholder.encode()
        if file.file_mode == "text":
            content[:] = _with_usable_shebang(
                content.replace(placeholder, self._prefix), self._prefix
            )
            return
        if len(self._prefix) > len(placeholder):
            raise HarnessError("the cache's path is too long; set CRASHMATRIX_CACHE_DIR to another")
        # Each C string keeps its place and its room.
        end = 0
        while (start := content.find(placeholder, end)) >= 0:
            end = content.index(0, start)
            filled = content[start:end].replace(placeholder, self._prefix)
            content[start:end] = filled.ljust(end - start, b"\0")


def _with_usable_shebang(text: bytearray, prefix: bytes) -> bytes | bytearray:
    """Use `env` in a shebang if the prefix has a space, at which the kernel would cut the path."""
    if b" " not in prefix:
        return text
    return re.sub(rb"\A#!" + re.escape(prefix) + rb"/bin/", b"#!/usr/bin/env ", text)
