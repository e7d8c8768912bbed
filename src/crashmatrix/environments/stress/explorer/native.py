"""The project's native code in this process: its modules, its types and its addresses."""

from __future__ import annotations

import os
import subprocess
from contextlib import suppress
from functools import cache
from importlib import import_module, metadata
from types import ModuleType
from typing import Any

probe = import_module("crashmatrix_probe")


class NativeCode:
    def __init__(self, distribution: str, extensions: list[str]) -> None:
        self.extensions = extensions
        # The project's tree may have an .egg-info too, which lists no library.
        found = metadata.distributions(name=distribution)
        files = [file for installed in found for file in installed.files or ()]
        self._own_files = {os.path.realpath(file.locate()) for file in files if ".so" in file.name}
        self.modules: dict[str, ModuleType] = {}
        self._mapped: dict[str, range] = {}

    def load(self) -> None:
        """Import the project's extension modules, and find where its libraries are in memory."""
        for name in self.extensions:
            with suppress(Exception):  # the harness has said which cannot be imported
                self.modules[name] = import_module(name)
                self._own_files.add(os.path.realpath(self.modules[name].__file__ or ""))
        with open("/proc/self/maps") as maps:
            for line in maps:
                span, *_, path = line.rstrip("\n").split(None, 5)
                if path.startswith("/"):
                    start, end = (int(address, 16) for address in span.split("-"))
                    first = self._mapped[path].start if path in self._mapped else start
                    self._mapped[path] = range(first, end)
        for path in sorted(self._own_files & self._mapped.keys()):
            probe.add_library(self._mapped[path].start, self._mapped[path].stop)

    def bases_of(self, cls: type) -> list[type]:
        """Return the classes in the MRO that the project's native code defines."""
        bases = []
        for base in type.mro(cls) if cls is type else cls.__mro__:
            # pybind11's classes have all their slots from this one.
            is_bound = any(above.__name__ == "pybind11_object" for above in base.__mro__[1:])
            is_ours = str(vars(base).get("__module__")) in self.extensions
            if (is_bound and is_ours) or (probe.defines(base) and not _is_generated(base)):
                bases.append(base)
        return bases

    def depth_in(self, stack: list[int]) -> int | None:
        """Return the index of the project's innermost frame, if the stack has one."""
        for depth, address in enumerate(stack):
            if self._locate(address)[0] in self._own_files:
                return depth
        return None

    def place_in(self, stack: list[int]) -> tuple[str, int]:
        """Return the file and offset of the project's innermost frame, or else of the top one."""
        return self._locate(stack[self.depth_in(stack) or 0]) if stack else ("", 0)

    def frames_in(self, stack: list[int]) -> list[dict[str, Any]]:
        """Return the source of that place, inlined functions first. Empty without addr2line."""
        return _frames_at(*self.place_in(stack))

    def _locate(self, address: int) -> tuple[str, int]:
        for path, span in self._mapped.items():
            if address in span:
                return path, address - span.start
        return "", 0


@cache
def _frames_at(path: str, offset: int) -> list[dict[str, Any]]:
    command = ["addr2line", "-Cfie", path, hex(offset)]
    try:
        lines = subprocess.run(command, capture_output=True, timeout=20).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    words, frames = lines.decode(errors="replace").splitlines(), []
    for function, place in zip(words[::2], words[1::2]):
        file, _, line = place.partition(" (")[0].rpartition(":")
        if line.isdigit() and int(line):
            frame = {"function": function.partition("(")[0], "file": os.path.basename(file)}
            frames.append({**frame, "line": int(line), "module": os.path.basename(path)})
    return frames


def _is_generated(cls: type) -> bool:
    """Tell whether a binding generator puts this type into every module."""
    module = str(getattr(cls, "__module__", ""))
    if cls.__name__.startswith(("__pyx_", "pybind11_", "nb_", "SwigPy")):
        return True
    if cls.__name__ in ("array", "memoryview", "_memoryviewslice", "Enum"):
        return "__reduce_cython__" in vars(cls)
    is_cythons = cls.__name__.endswith(("cython_function_or_method", "fused_cython_function"))
    return is_cythons or module.startswith(("_cython_", "pybind11", "nanobind", "pyo3_runtime"))
