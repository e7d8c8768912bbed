"""Changes the imports and tests of the user's program as a `HookPlan` says, and logs them.

Python imports this at start-up, and pytest takes it for a plugin (PYTEST_DONT_REWRITE). It runs
on Python 3.7, and loads no extension module, since that could change the very crash under study.
"""

from __future__ import annotations

import builtins
import importlib.machinery
import importlib.util
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

_PLAN_VARIABLE, _LOG_VARIABLE = "CRASHMATRIX_HOOK_PLAN", "CRASHMATRIX_HOOK_LOG"
_INPUT_VARIABLE = "CRASHMATRIX_HOOK_INPUT"
# Only the start of a long log is read, so a new file is begun after so many lines.
_LINES_IN_A_FILE = 1000
_NOT_DATA = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/", os.path.dirname(__file__))


def _read_plan() -> dict[str, Any]:
    """Read the plan, which is spread over several variables since one holds at most 128 KiB."""
    parts: list[str] = []
    while f"{_PLAN_VARIABLE}{len(parts)}" in os.environ:
        parts.append(os.environ[f"{_PLAN_VARIABLE}{len(parts)}"])
    return dict(eval("".join(parts)))


class _LogWriter:
    def __init__(self) -> None:
        self._folder = os.environ[_LOG_VARIABLE]
        self._written: set[tuple[object, ...]] = set()

    def once(self, *fields: object) -> None:
        if fields in self._written:
            return
        self._written.add(fields)
        path = f"{self._folder}/hook-{len(self._written) // _LINES_IN_A_FILE:05}.{os.getpid()}"
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.write(descriptor, f"{fields!a}\n".encode())
        os.close(descriptor)


class Stub:
    """Stands in for a module, and for whatever is taken from it or done with it."""

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return ()
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)
        return self

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        is_decorating = len(arguments) == 1 and not keywords and callable(arguments[0])
        return arguments[0] if is_decorating else self

    def _itself(self, *arguments: Any) -> Any:
        return self

    def _false(self, *arguments: Any) -> bool:
        return False

    def __iter__(self) -> Any:
        return iter((self,))

    def __len__(self) -> int:
        return 1

    def __format__(self, spec: str) -> str:
        return "stub"

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (Stub,)

    __index__ = __len__
    __getitem__ = __setitem__ = __enter__ = __neg__ = __or__ = __ror__ = __and__ = _itself
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __matmul__ = _itself
    __truediv__ = __rtruediv__ = __floordiv__ = __mod__ = __pow__ = _itself
    __exit__ = __instancecheck__ = __subclasscheck__ = __lt__ = __le__ = __gt__ = __ge__ = _false


def _is_own(file: str) -> bool:
    if file.startswith("<"):
        return file in ("<string>", "<stdin>")
    return file != __file__ and not os.path.abspath(file).startswith(_LIBRARY_FOLDERS)


class _Finder:
    """Logs each module as it is found, and hides the missing ones."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name in _plan["missing"]:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec:
                file = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
                is_informative = path is None or file.endswith(".so") or _is_own(file)
                if os.path.exists(file) and is_informative and _is_importing():
                    _log.once("module", name, os.path.abspath(file), _modules_under_way())
                return spec
        return None


def _is_importing() -> bool:
    """Tell an import from a mere look, as by `importlib.util.find_spec`."""
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_code.co_name in ("find_spec", "_find_spec"):
        frame = frame.f_back
    return frame is not None and frame.f_code.co_name == "_find_and_load_unlocked"


def _modules_under_way() -> tuple[str, ...]:
    names = []
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_name == "_find_and_load_unlocked":
            names.append(frame.f_locals["name"].partition(".")[0])
        frame = frame.f_back
    return tuple(dict.fromkeys(names))


def _gets_a_stub(name: str, importer: FrameType) -> bool:
    """Do what the plan asks for before an import, and tell whether the importer gets a stub."""
    top = name.partition(".")[0]
    if _to_import_first and top in _plan["postponed"]:
        modules, _to_import_first[:] = list(_to_import_first), []
        for module in modules:
            _import(module)
    if not _is_own(importer.f_code.co_filename):
        return False
    if top not in _own_imports:
        _own_imports.add(top)
        _log.once("own import", top, importer.f_code.co_filename, importer.f_lineno)
    # A package's own modules must get one another.
    return top in _plan["stubbed"] and top not in _modules_under_way()


def _import_statement(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> Any:
    is_stubbed = not level and _gets_a_stub(name, sys._getframe().f_back or sys._getframe())
    if is_stubbed and name.partition(".")[0] in _plan["missing"]:
        return Stub()
    module = _import(name, globals, locals, fromlist, level)
    return Stub() if is_stubbed else module


def _import_by_name(name: str, package: str | None = None) -> Any:
    is_stubbed = not name.startswith(".") and _gets_a_stub(name, sys._getframe(1))
    if is_stubbed and name.partition(".")[0] in _plan["missing"]:
        return Stub()
    module = _import_module(name, package)
    return Stub() if is_stubbed else module


def _watch_line(file: str, function: str, line: int) -> None:
    import threading

    def on_call(frame: FrameType, event: str, value: object) -> Any:
        code, has_begun = frame.f_code, False
        if code.co_name != function or os.path.basename(code.co_filename) != file:
            return None

        def on_event(frame: FrameType, event: str, value: Any) -> Any:
            nonlocal has_begun
            is_there = frame.f_lineno == line
            if event == "exception" and is_there and not issubclass(value[0], _NO_ERRORS):
                _log.once("line raised")
            elif has_begun and (event == "return" or not is_there):
                _log.once("line ended")
            has_begun = has_begun or is_there
            return on_event

        return on_event

    threading.settrace(on_call)
    sys.settrace(on_call)


def _on_audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("socket.connect", "socket.getaddrinfo"):
        _log.once("connection")
    elif (
        event == "open" and _plan["lists_data_files"] and not isinstance(arguments[0], (int, bytes))
    ):
        path = os.path.realpath(arguments[0])
        is_read = arguments[2] & os.O_ACCMODE == os.O_RDONLY and os.path.isfile(path)
        if is_read and _is_own(path) and not path.startswith((*_NOT_DATA, _SCRATCH)):
            _log.once("data file", path)


def pytest_collection_finish(session: Any) -> None:
    if _plan["tests"] is not None:
        by_id = {item.nodeid: item for item in session.items}
        session.items[:] = [by_id[test] for test in _plan["tests"] if test in by_id]


# Before xdist tells its controller which tests there are.
pytest_collection_finish.pytest_impl = {"tryfirst": True}  # type: ignore[attr-defined]


def pytest_collectstart(collector: Any) -> None:
    """Log each test file. pytest loads these by itself, so `_Finder` does not see them."""
    file = str(getattr(collector, "path", None) or collector.fspath)
    if file.endswith(".py"):
        _log.once("test file", file)


def pytest_plugin_registered(plugin: Any) -> None:
    if (getattr(plugin, "__file__", None) or "").endswith("conftest.py"):
        _log.once("test file", plugin.__file__)


def pytest_runtest_setup(item: Any) -> None:
    _log.once("test began", item.nodeid)


def pytest_runtest_logreport(report: Any) -> None:
    if report.when == "teardown":
        _log.once("test ended", report.nodeid)
    elif report.when == "call" and report.passed:
        _log.once("test passed", report.nodeid)


def _run_the_users_sitecustomize() -> None:
    folders = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", folders)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


_NO_ERRORS = (SystemExit, StopIteration, GeneratorExit)
_plan, _log = _read_plan(), _LogWriter()
_LIBRARY_FOLDERS = tuple(f"{folder.rstrip('/')}/" for folder in _plan["library_folders"])
_SCRATCH = os.path.dirname(os.environ[_LOG_VARIABLE])
_to_import_first = list(_plan["imported_first"])
_own_imports: set[str] = set()
_import, _import_module = builtins.__import__, importlib.import_module

_run_the_users_sitecustomize()
_log.once("started")
# Taken out, since a child process must not get the input again.
if _INPUT_VARIABLE in os.environ:
    os.dup2(os.open(os.environ.pop(_INPUT_VARIABLE), os.O_RDONLY), 0)
builtins.__import__, importlib.import_module = _import_statement, _import_by_name
sys.meta_path.insert(0, _Finder())
if _plan["watched_line"]:
    _watch_line(*_plan["watched_line"])
if hasattr(sys, "addaudithook"):
    sys.addaudithook(_on_audit)
