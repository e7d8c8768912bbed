"""Runs in a suite's processes, on 3.7 or newer: what the hooks for all test runners share.

Importing this makes the project's packages come from its build. PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import faulthandler
import json
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Set for a suite's own command, whose processes may start in any folder.
IS_COMMAND = "CRASHMATRIX_START" in os.environ
START = os.environ.get("CRASHMATRIX_START") or os.getcwd()
# Set while a command's tests run. A test runner that one of them starts is left alone.
IN_TESTS = "CRASHMATRIX_IN_TESTS"
# Unset in `crashmatrix shell`.
LOGS = os.environ.get("CRASHMATRIX_SUITE")
ROOT = os.path.normpath(os.path.join(START, os.environ.get("CRASHMATRIX_ROOT", "")))
DETAILS_KEPT, FAILURES_DETAILED = 4000, 100
# Enough for a long secret to be hidden whole. The harness shortens a message after that.
MESSAGE_KEPT = 10_000


class BuiltPackages:
    """The project's packages come from its build, whatever a test runner puts on `sys.path`."""

    def __init__(self) -> None:
        places = json.loads(os.environ.get("CRASHMATRIX_BUILT", "{}"))
        self.places = {
            name: os.path.normpath(os.path.join(START, place)) for name, place in places.items()
        }

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        parts = name.split(".")
        if parts[0] not in self.places:
            return None
        # A namespace has no file. Its `-nspkg.pth` would put site-packages before the tree.
        parent = sys.modules.get(name.rpartition(".")[0])
        if path is not None and (parent is None or getattr(parent, "__dict__", {}).get("__file__")):
            return None
        spec = PathFinder.find_spec(name, [os.path.join(self.places[parts[0]], *parts[:-1])])
        if path is not None and spec and spec.submodule_search_locations is None:
            return None  # it may be a test module, whose assertions pytest has to rewrite
        return spec if spec and spec.has_location else None  # a namespace has other parts


class Journal:
    def __init__(self, event: str = "hello", **fields: object) -> None:
        # Held here, out of the reach of a test that replaces them.
        self.write, self.getpid, self.encode = os.write, os.getpid, json.JSONEncoder().encode
        self.folder = LOGS
        self.file = os.open(f"{LOGS}/../.journal", os.O_WRONLY | os.O_APPEND)
        self.introduce_process(event, **fields)

    def introduce_process(self, event: str, **fields: object) -> None:
        self.pid = self.getpid()
        self.stacks = os.open(f"{LOGS}/stack.{self.pid}", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self.dump_stacks_here()
        self.add(event, **fields)

    def continue_in_fork(self) -> None:
        """Make this process the test runner's own. The forks that tests make write nothing."""
        parents_stacks = self.stacks
        self.introduce_process("forked")
        os.close(parents_stacks)

    def dump_stacks_here(self) -> None:
        faulthandler.enable(self.stacks)

    def add(self, event: str, **fields: object) -> None:
        if self.getpid() == self.pid:
            line = self.encode({"event": event, "pid": self.pid, **fields}) + "\n"
            self.write(self.file, line.encode())


def imported_from_tree() -> list[str]:
    """List the files of the modules that are the tree's own, and no links to the wheel's."""
    paths = []
    for module in sys.modules.copy().values() if "CRASHMATRIX_WHEEL" in os.environ else ():
        # A lazy module would import more at any other look.
        is_module = issubclass(type(module), type(sys))
        file = object.__getattribute__(module, "__dict__").get("__file__") if is_module else None
        if isinstance(file, str):
            paths.append(os.path.relpath(os.path.realpath(file), os.path.realpath(ROOT)))
    return [as_text(path) for path in paths if not path.startswith("../")]


def as_text(text: object) -> str:
    return str(text).encode(errors="backslashreplace").decode()


def state_at_end() -> dict[str, object]:
    """Return whether the GIL is on, and the project's modules that were imported."""
    modules = [name for name, module in sys.modules.copy().items() if module is not None]
    own = [name for name in modules if str(name).partition(".")[0] in BUILT.places]
    return {
        "gil": getattr(sys, "_is_gil_enabled", bool)(),
        "ids": own,
        "paths": imported_from_tree(),
    }


def read_wishes() -> dict[str, Any]:
    if not LOGS:
        return {"avoid": [], "one_process": False}
    with open(f"{LOGS}/../.wishes", encoding="utf-8") as file:
        return dict(json.load(file))


WISHES = read_wishes()
# Under a command, the journal that this process opened as it started.
OF_PROCESS: Journal | None = None
BUILT = BuiltPackages()
sys.meta_path.insert(0, BUILT)
