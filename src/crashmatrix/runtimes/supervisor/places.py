"""A cache of the symbol names that earlier crashes found at addresses in binaries.

Reading debug information is most of a backtrace's time. The supervisor cannot write to the cache,
so it reports what it has learnt, and `runtimes/places.py` keeps that.
"""

import json
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

Frames = list[dict[str, Any]]
# Installing a library's debug package changes this folder, and the names in that library.
_DEBUG_FILES = "/usr/lib/debug/.build-id"


class Places:
    def __init__(
        self,
        folder: str | None = None,
        scratch: str = "",
        earlier: dict[str, dict[str, Frames]] | None = None,
    ) -> None:
        """Read names from `folder`, and note new ones, except for the one-off files below
        `scratch`.

        `earlier` is what this job's earlier crashes have learnt, which is not in `folder` yet.
        """
        self._earlier = earlier or {}
        self._folder, self._scratch = folder, os.fsencode(scratch)
        self._known: dict[str, dict[str, Frames]] = {}
        self._identities: dict[bytes, str] = {}
        # By file, then by offset in it.
        self.learnt: dict[str, dict[str, Frames]] = {}

    def frames_at(self, path: bytes, offset: int, look_up: Callable[[], Frames]) -> Frames:
        if path not in self._identities:
            self._identities[path] = _identity(path)
        identity = self._identities[path]
        name = f"{zlib.crc32(identity.encode()):08x}"
        # The name is short, and two files may share it.
        known, place = self._of_file(name), f"{identity} {offset}"
        if place not in known:
            known[place] = look_up()
            if self._folder and os.path.isfile(path) and not path.startswith(self._scratch):
                self.learnt.setdefault(name, {})[place] = known[place]
        return known[place]

    def _of_file(self, name: str) -> dict[str, Frames]:
        if name not in self._known:
            self._known[name] = {}
            if self._folder:
                with suppress(OSError, ValueError), open(f"{self._folder}/{name}", "rb") as file:
                    self._known[name] = json.load(file)
            self._known[name].update(self._earlier.get(name, {}))
        return self._known[name]


def _identity(path: bytes) -> str:
    """Return a text that changes whenever a binary or the installed debug symbols do."""
    stamps = [ascii(path)]
    for dependency in (path, _DEBUG_FILES):
        with suppress(OSError):
            status = os.stat(dependency)
            stamps.append(f"{status.st_ino} {status.st_size} {status.st_ctime_ns}")
    return " ".join(stamps)
