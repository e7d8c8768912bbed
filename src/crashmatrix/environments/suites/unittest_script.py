"""Runs under a suite's own command, on 3.7 or newer: makes unittest keep the journal.

It hooks `TestSuite.run` and the result that is passed to it, so it works with any test runner that
is built on those. A test's id has the form that it would have under pytest.
"""

from __future__ import annotations

import os
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from time import perf_counter
from types import SimpleNamespace
from typing import Any

ids = import_module("crashmatrix_ids")
shared = import_module("crashmatrix_journal")

# Hides this module's frames from unittest's tracebacks.
__unittest = True

JOURNAL, WISHES = shared.OF_PROCESS, shared.WISHES
ONLY, DESELECTED, AVOIDED = (set(WISHES[name]) for name in ("only", "deselect", "avoid"))
STABLE_IDS = ids.StableIds(
    shared.START, shared.START, shared.ROOT, os.path.dirname(shared.LOGS), WISHES["cleaning"]
)
# `OUTPUT_MARK` of `engine/execute/suite/failures.py`.
OUTPUT_MARK = b"\x1e\x1f"
LEFT_OUT = "crashmatrix left this out"
# For each method by which a result is told of a test, what that says.
OUTCOMES = {
    "addSuccess": "pass",
    "addSkip": "skipped",
    "addExpectedFailure": "xfailed",
    "addError": "fail",
    "addFailure": "fail",
    "addSubTest": "fail",
    "addUnexpectedSuccess": "fail",
}
# The methods of `TestSuite` that call fixtures: whether each sets up, and for what.
FIXTURES = {
    "_handleModuleFixture": (True, "module"),
    "_handleClassSetUp": (True, "class"),
    "_tearDownPreviousClass": (False, "class"),
    "_handleModuleTearDown": (False, "module"),
}


class ProcessState:
    """What this process is doing."""

    introduced_as = 0
    recorder: UnittestRecorder | None = None
    failures = 0
    # The modules whose failure to import has been told.
    not_imported: set[str] = set()


def is_followed() -> bool:
    """Tell whether this is the command's own test runner, and introduce it to the journal."""
    if ProcessState.recorder or shared.IN_TESTS in os.environ or "crashmatrix_suite" in sys.modules:
        return False
    if ProcessState.introduced_as != os.getpid():
        ProcessState.introduced_as = os.getpid()
        JOURNAL.introduce_process("hello")
    # regrtest takes faulthandler for itself.
    JOURNAL.dump_stacks_here()
    return True


def name_of_file(path: str, module: str) -> str:
    """Return a file's path in the project, or else the path that its module's name spells."""
    path = os.path.abspath(path)
    if path.startswith(shared.START + "/"):
        return str(shared.as_text(os.path.relpath(path, shared.START)))
    return module.replace(".", "/") + ("/__init__.py" if path.endswith("/__init__.py") else ".py")


def file_of_module(module: str) -> str:
    return name_of_file(getattr(sys.modules.get(module), "__file__", None) or "/", module)


def id_of(test: Any) -> str:
    module, name = type(test).__module__, str(test.id())
    doctest = getattr(test, "_dt_test", None)
    if doctest and doctest.filename:
        file = name_of_file(doctest.filename, doctest.globs.get("__name__") or name)
    else:
        # A `FunctionTestCase` belongs to its function's module.
        file = file_of_module(getattr(getattr(test, "_testFunc", None), "__module__", "") or module)
        if name.startswith(f"{module}.{type(test).__qualname__}."):
            method = name[len(f"{module}.{type(test).__qualname__}.") :]
            name = f"{type(test).__qualname__.replace('.', '::')}::{method}"
    return str(STABLE_IDS.id_of(f"{file}::{name}"))


def is_asked_for(test: Any, name: str) -> bool:
    """Tell whether a test was selected, by its id or by unittest's name for it or its class."""
    dotted = test.id()
    return not ONLY or ids.is_among(name, ONLY) or bool({dotted, dotted.rpartition(".")[0]} & ONLY)


def failure_from(error: Any, where: str = "") -> dict[str, str]:
    """Return the journal's fields for an exception, given as `sys.exc_info()` has it."""
    kind, value, trace = error
    ProcessState.failures += 1
    try:
        text = str(value).strip().partition("\n")[0]
        frames = [
            frame
            for frame in traceback.extract_tb(trace)
            if "/unittest/" not in frame.filename and frame.filename != __file__
        ]
        lines = [*traceback.format_list(frames), *traceback.format_exception_only(kind, value)]
    except Exception:  # a test may have replaced what that needs
        text, lines = "", []
    message = where + ": ".join(filter(None, (kind.__name__, text)))
    details = "".join(lines) if ProcessState.failures <= shared.FAILURES_DETAILED else ""
    return {
        "outcome": "fail",
        "message": shared.as_text(message[: shared.MESSAGE_KEPT]),
        "details": shared.as_text(details[-shared.DETAILS_KEPT :]),
    }


class UnittestRecorder:
    """Follows one run of an outermost suite."""

    def __init__(self, result: Any) -> None:
        self.result = result
        # Of the tests that have not ended, by `id()`: a suite lets go of each test that has run.
        self.names: dict[int, str] = {}
        # The tests of each class and of each module that have not run yet, and those that have.
        self.waiting: dict[object, dict[str, None]] = {}
        self.ran: dict[object, list[str]] = {}
        self.scopes: dict[str, tuple[object, object]] = {}
        self.times_seen: Counter[str] = Counter()
        self.first_left_out: Any = None
        self.running, self.started_at = 0, 0.0
        self.ending: dict[str, str] = {}

    def select(self, suite: Any) -> None:
        """Name the tests of a suite, and take out those that are not to run."""
        tests, kept = getattr(suite, "_tests", None), []
        if not isinstance(tests, list):  # it makes its tests as it runs
            return
        for test in tests:
            if isinstance(test, sys.modules["unittest"].BaseTestSuite):
                self.select(test)
            elif hasattr(test, "id") and not self.takes(test):
                self.first_left_out = self.first_left_out or test
                continue
            kept.append(test)
        suite._tests = kept

    def takes(self, test: Any) -> bool:
        if type(test).__module__ == "unittest.loader":
            return self.takes_placeholder(test)
        if id(test) in self.names:  # it is in the suite twice
            return True
        name = self.new_name(test)
        if name in DESELECTED or not is_asked_for(test, name):
            return False
        self.expect(test, name)
        return True

    def new_name(self, test: Any) -> str:
        """Return a test's id, with a number if an earlier test of the suite has the same."""
        name = id_of(test)
        self.times_seen[name] += 1
        return name if self.times_seen[name] == 1 else f"{name}[#{self.times_seen[name]}]"

    def expect(self, test: Any, name: str) -> None:
        self.names[id(test)] = name
        self.scopes[name] = type(test), type(test).__module__
        for scope in self.scopes[name]:
            self.waiting.setdefault(scope, {})[name] = None

    def takes_placeholder(self, test: Any) -> bool:
        """Tell whether to keep a test that unittest's loader made up for a failed import."""
        error, module = getattr(test, "_exception", None), test._testMethodName
        if LEFT_OUT in str(error):
            return False
        is_told = any(f".{module}." in f".{name}." for name in ProcessState.not_imported)
        file = file_of_module(module) if module in sys.modules else ""
        if error and not is_told and is_file_asked_for(file):
            failure = failure_from((type(error), error, error.__traceback__))
            if not file:
                failure["message"] = shared.as_text(str(error).strip().rpartition("\n")[2])
            JOURNAL.add("collecting", id=file)
            JOURNAL.add("collected", id=file, **failure)
        return not ONLY

    @contextmanager
    def watching(self) -> Iterator[None]:
        methods = [
            name for name in ("startTest", "stopTest", *OUTCOMES) if hasattr(self.result, name)
        ]
        own = dict(vars(self.result))
        for method in methods:
            setattr(self.result, method, partial(self.hear, method, getattr(self.result, method)))
        ProcessState.recorder, os.environ[shared.IN_TESTS] = self, "1"
        try:
            yield
        finally:
            ProcessState.recorder = None
            os.environ.pop(shared.IN_TESTS, None)
            for method in methods:
                vars(self.result).pop(method, None)
            vars(self.result).update({name: own[name] for name in methods if name in own})

    def hear(self, method: str, original: Any, test: Any, *facts: Any, **keywords: Any) -> Any:
        is_new = method == "startTest" and not self.running and id(test) not in self.names
        if is_new and type(test).__module__ != "unittest.loader":
            self.expect(test, self.new_name(test))
        name = self.names.get(id(test))
        # Python 3.12.1 does not start a test that it skips.
        if name and not self.running and method != "stopTest":
            self.running, self.started_at, self.ending = id(test), perf_counter(), {}
            JOURNAL.add("start", id=name)
        if method in OUTCOMES:
            self.note(method, test, (*facts, *keywords.values()))
        elif name and method == "stopTest" and self.running == id(test):
            self.running, seconds = 0, round(perf_counter() - self.started_at, 4)
            self.end(self.names.pop(id(test)), self.ending or {"outcome": "not-run"}, seconds)
        returned = original(test, *facts, **keywords)
        if method == "startTest":
            self.mark_output()
        return returned

    def mark_output(self) -> None:
        """Set a test's output apart from unittest's dots, or a crash's message would have them."""
        if getattr(self.result, "dots", False) or getattr(self.result, "showAll", False):
            with suppress(OSError):
                JOURNAL.write(2, OUTPUT_MARK)

    def note(self, method: str, test: Any, facts: tuple[Any, ...]) -> None:
        if self.ending.get("outcome") == "fail" or (method == "addSubTest" and facts[-1] is None):
            return
        ending = {"outcome": OUTCOMES[method]}
        if method == "addUnexpectedSuccess":
            ending["message"] = "unexpected success"
        elif method == "addSkip":
            ending["message"] = shared.as_text(facts[0])[:200]
        elif ending["outcome"] == "fail":
            fixture = "" if self.running else f"in {str(test).partition(' ')[0]}: "
            ending = failure_from(facts[-1], fixture)
        self.ending = ending

    def end(self, name: str, ending: dict[str, str], seconds: float = 0.0) -> None:
        JOURNAL.add("end", id=name, seconds=seconds, **ending)
        for scope in self.scopes[name]:
            self.waiting[scope].pop(name, None)
            self.ran.setdefault(scope, []).append(name)

    def setting_up(self, scope: object, call: Callable[[], None]) -> None:
        """Charge a class's or a module's set-up to its first test. If it fails, no other runs."""
        users = list(self.waiting.get(scope, ()))
        if not users:
            return call()
        self.ending = {}
        JOURNAL.add("start", id=users[0])
        JOURNAL.add("setup", ids=users[::-1])
        self.mark_output()
        call()
        ending, self.ending = self.ending, {}
        if not ending:
            JOURNAL.add("end", id=users[0])
            return None
        self.end(users[0], ending)
        if ending["outcome"] == "fail":
            ending = {"outcome": "not-run", "message": f"its set-up failed, as for {users[0]}"}
        for name in users[1:]:
            JOURNAL.add("start", id=name)
            self.end(name, ending)
        return None

    def tearing_down(self, scope: object, fixture: str, call: Callable[[], None]) -> None:
        """Charge a class's or a module's teardown to its last test."""
        users = self.ran.pop(scope, None)
        if not users:
            return call()
        self.ending = {}
        JOURNAL.add("start", id=users[-1])
        JOURNAL.add("teardown", ids=users, fixture=fixture)
        self.mark_output()
        call()
        ending, self.ending = self.ending, {}
        JOURNAL.add("end", id=users[-1], **(ending if ending.get("outcome") == "fail" else {}))
        return None


def run_suite(original: Any, suite: Any, result: Any, *others: Any, **keywords: Any) -> Any:
    if not (hasattr(result, "__dict__") and hasattr(result, "addSuccess") and is_followed()):
        return original(suite, result, *others, **keywords)
    recorder = UnittestRecorder(result)
    recorder.select(suite)
    JOURNAL.add("configured", maxfail=int(bool(getattr(result, "failfast", False))))
    JOURNAL.add("plan", ids=list(recorder.names.values()))
    if recorder.first_left_out and not recorder.names:
        # An empty suite would fail, and keep the rest of the command from running.
        result.startTest(recorder.first_left_out)
        result.addSkip(recorder.first_left_out, LEFT_OUT)
        result.stopTest(recorder.first_left_out)
    with recorder.watching():
        returned = original(suite, result, *others, **keywords)
    JOURNAL.add("finish", **shared.state_at_end())
    return returned


def run_fixture(original: Any, suite: Any, *arguments: Any) -> Any:
    """Stand in for one of `FIXTURES`. Their arguments are the next test, if any, and the result."""
    recorder, result, call = (
        ProcessState.recorder,
        arguments[-1],
        partial(original, suite, *arguments),
    )
    if recorder is None or recorder.result is not result or recorder.running:
        return call()
    sets_up, kind = FIXTURES[original.__name__]
    scopes = [getattr(result, "_previousTestClass", None), type(arguments[0])]
    if kind == "module":
        scopes = [scope and scope.__module__ for scope in scopes]
    previous, following = scopes
    if previous == following and len(arguments) > 1:
        return call()
    if not sets_up:
        return recorder.tearing_down(
            previous, f"{kind} {getattr(previous, '__name__', previous)}", call
        )
    if kind == "module":
        # unittest would do this within the set-up, where it would be charged to the wrong test.
        suite._handleModuleTearDown(result)
        suite._handleModuleTearDown = lambda result: None
    try:
        return recorder.setting_up(following, call)
    finally:
        vars(suite).pop("_handleModuleTearDown", None)


def find_module(dotted: str) -> tuple[str, str]:
    """Return the module that a name such as `tests.test_a.Case` leads into, and its file."""
    parts = dotted.split(".")
    for count in range(len(parts), 0, -1):
        module, stem = ".".join(parts[:count]), "/".join(parts[:count])
        for folder in (shared.BUILT.places.get(parts[0]), *sys.path):
            for name in (f"{stem}/__init__.py", f"{stem}.py") if isinstance(folder, str) else ():
                if os.path.isfile(os.path.join(folder, name)):
                    return module, name_of_file(os.path.join(folder, name), module)
    return "", ""


def is_file_asked_for(file: str) -> bool:
    modules = [find_module(name)[1] for name in ONLY if "::" not in name]
    return not ONLY or file in modules or any(name.startswith(f"{file}::") for name in ONLY)


def import_tests(load: Any, refusal: type[Exception], name: str, *others: Any) -> Any:
    """Import a test module, as pytest collects a file. Raise `refusal` for one that has crashed."""
    module, file = find_module(name) if is_followed() else ("", "")
    if not file or module in sys.modules:
        return load(name, *others)
    if file in AVOIDED:
        raise refusal(LEFT_OUT)
    JOURNAL.add("collecting", id=file)
    ending = {}
    try:
        loaded = load(name, *others)
    except BaseException as error:
        # The name may go on into a class, and then the module itself was imported.
        if module not in sys.modules:
            ProcessState.not_imported.add(module)
            if isinstance(error, sys.modules["unittest"].SkipTest):
                ending = {"outcome": "skipped", "message": shared.as_text(error)[:200]}
            else:
                ending = failure_from(sys.exc_info())
        JOURNAL.add("collected", id=file, **(ending if is_file_asked_for(file) else {}))
        raise
    JOURNAL.add("collected", id=file)
    return loaded


def replace_method(owner: type, name: str, stand_in: Any) -> None:
    original = getattr(owner, name)

    def method(*arguments: Any, **keywords: Any) -> Any:
        return stand_in(original, *arguments, **keywords)

    setattr(owner, name, method)


def follow(unittest: Any) -> None:
    replace_method(unittest.BaseTestSuite, "run", run_suite)
    replace_method(unittest.TestSuite, "run", run_suite)
    for name in FIXTURES:
        replace_method(unittest.TestSuite, name, run_fixture)

    def import_for_loader(name: str, *others: Any) -> Any:
        return import_tests(__import__, ImportError, name, *others)

    unittest.loader.__import__ = import_for_loader


def follow_imports_of(regrtest: Any) -> None:
    """Hook regrtest's global `importlib`, through which regrtest imports each test file."""
    if hasattr(regrtest, "importlib"):
        load = partial(import_tests, import_module, import_module("unittest").SkipTest)
        regrtest.importlib = SimpleNamespace(**{**vars(regrtest.importlib), "import_module": load})
