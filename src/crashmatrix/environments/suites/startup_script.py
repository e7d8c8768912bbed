"""The `sitecustomize` of each Python under a suite's own command, on 3.7 or newer.

It waits until a test runner is imported, and then makes that keep the journal. A Python that a
test starts is left alone, as it is under pytest.
"""

import atexit
import os
import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def follow_pytest(config: "Any") -> None:
    """Give the plugin to each pytest of this process, but not to one that a test starts."""
    prepare = config._prepareconfig

    def prepare_with_plugin(args: "Any" = None, *others: "Any", **keywords: "Any") -> "Any":
        args = sys.argv[1:] if args is None else args
        if isinstance(args, list) and "CRASHMATRIX_IN_TESTS" not in os.environ:
            args = ["-p", "crashmatrix_suite", *args]
        return prepare(args, *others, **keywords)

    config._prepareconfig = prepare_with_plugin


def follow_unittest(unittest: "Any") -> None:
    import_module("crashmatrix_unittest").follow(unittest)


def follow_regrtest(module: "Any") -> None:
    import_module("crashmatrix_unittest").follow_imports_of(module)


class AfterImport:
    """Calls a function with a module, as soon as that has been imported."""

    def __init__(self) -> None:
        self.waiting = {
            "unittest": follow_unittest,
            "_pytest.config": follow_pytest,
            # Where regrtest imports a test file, since 3.11.6 and before.
            "test.libregrtest.single": follow_regrtest,
            "test.libregrtest.runtest": follow_regrtest,
        }

    def find_spec(self, name: str, path: "Any" = None, target: object = None) -> "Any":
        spec: Any = PathFinder.find_spec(name, path) if name in self.waiting else None
        if spec and spec.loader:

            def execute_and_follow(module: "Any") -> None:
                del spec.loader.exec_module
                spec.loader.exec_module(module)
                if name in self.waiting:
                    self.waiting.pop(name)(module)

            spec.loader.exec_module = execute_and_follow
        return spec


class OtherPython:
    """A command may use any Python for its tools. If one imports the project, that is told."""

    def __init__(self, shared: "Any") -> None:
        self.shared = shared

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in self.shared.BUILT.places:
            self.shared.Journal("python", message="Python " + sys.version.split()[0])


def start() -> None:
    os.environ.setdefault("CRASHMATRIX_START", os.getcwd())
    shared: Any = import_module("crashmatrix_journal")
    if os.path.realpath(sys.executable) != os.path.realpath(os.environ["CRASHMATRIX_PYTHON"]):
        if shared.LOGS:
            sys.meta_path.insert(0, OtherPython(shared))
    elif shared.LOGS:
        shared.OF_PROCESS = journal = shared.Journal("python")
        atexit.register(lambda: journal.add("imported", **shared.state_at_end()))
        finder = AfterImport()
        sys.meta_path.insert(0, finder)
        if "unittest" in sys.modules:  # a .pth file has imported it
            finder.waiting.pop("unittest")(sys.modules["unittest"])


def run_hidden_sitecustomize() -> None:
    """Run the module of this name that Python would have found otherwise."""
    here = os.path.dirname(__file__)
    spec = PathFinder.find_spec(__name__, [folder for folder in sys.path if folder != here])
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


if "CRASHMATRIX_PYTHON" in os.environ and "CRASHMATRIX_IN_TESTS" not in os.environ:
    start()
run_hidden_sitecustomize()
