"""Fails each allocation that the project's native code makes during its tests."""

from __future__ import annotations

import ast
import gc
import inspect
import mmap
import os
import re
import sys
import traceback
from contextlib import suppress
from importlib.util import find_spec
from typing import Any, NamedTuple

from .excerpt import Stressor, block_at, function_of, parse, programs_for
from .native import probe
from .plugin import run_test, status_of
from .session import CRASHES, ExplorerSession

_PRELUDE = """\
import _testcapi
import functools
import gc
import os

NUMBERS = range({numbers})  # which of the statement's allocations fail, each in its own process
EXECUTION = {execution}  # in which execution of the statement
failing, executions = (), 0


def fail_an_allocation():
    global executions
    executions += 1
    if failing and executions == EXECUTION:
        gc.collect()  # empties the free lists, which would hide allocations
        _testcapi.set_nomemory(*failing)


def stressed(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        global failing
        for number in NUMBERS:
            child = os.fork()
            if child and not os.waitpid(child, 0)[1]:
                continue
            failing = number, number + 1  # in the child, or here again if that died
            try:
                test(*args, **kwargs)
            except Exception as error:
                {handling}
            gc.collect()
            os._exit(1 if child else 0)
        test(*args, **kwargs)

    return run
"""
_CRASH_HANDLING = "pass  # an exception is a sound answer"
_ERROR_HANDLING = """\
if isinstance(error, SystemError) and {words!r} in str(error):
                    if child:
                        raise
                    os._exit(1)"""
_STATEMENT = "fail_an_allocation()\ntry:\n    pass\nfinally:\n    _testcapi.remove_mem_hooks()"
_MISSING = re.compile(r"without (setting an )?(exception|error)|with an (exception|error) set")
_POINTS = 1 << 20
# The probe's own two frames, and then no more than the allocator and one simple function of
# CPython's, such as PyTuple_New. Those do report a failure, so the rest is the project's doing.
_SHALLOW = 5
# The free lists are emptied before so many executions of each statement.
_DRAINED_EXECUTIONS = 3


class SourcePosition(NamedTuple):
    file: str
    line: int
    execution: int


class _StatementTracer:
    """Tells the probe which statement of a test or a fixture is running."""

    def __init__(self, session: ExplorerSession, item: Any, failures: mmap.mmap) -> None:
        self._session, self._failures = session, failures
        functions = [function_of(item)]
        for definitions in item._fixtureinfo.name2fixturedefs.values():
            functions.append(inspect.unwrap(definitions[-1].func))
        # By file and line, the first line of the statement.
        self._starts: dict[str, dict[int, int]] = {}
        for function in functions:
            code = getattr(function, "__code__", None)
            if code and code.co_filename.startswith(session.folder):
                self._starts[code.co_filename] = _statement_starts(code.co_filename)
        self._executions: dict[tuple[str, int], int] = {}
        self._running: dict[int, SourcePosition] = {}

    def start(self) -> None:
        # In a large suite, time is better spent on further tests than on the same points again.
        probe.fail_allocations(self._failures, 24 if len(self._session.tests) <= 100 else 6)
        sys.settrace(self._on_call)

    def after_phase(self, call: Any) -> None:
        """End a child that has been given NULL, once its objects are freed."""
        if probe.has_failed() and (call.excinfo or call.when != "setup"):
            if call.excinfo:
                traceback.clear_frames(call.excinfo.tb)
            gc.collect()
            os._exit(0)
        self._session.note(has_allocated=probe.has_allocated())

    def _on_call(self, frame: Any, event: str, argument: Any) -> Any:
        code = frame.f_code
        is_test_code = code.co_filename in self._starts and not code.co_name.startswith("<")
        return self._on_event if is_test_code else None

    def _on_event(self, frame: Any, event: str, argument: Any) -> Any:
        if probe.has_failed():
            if event == "exception" and argument[0] is SystemError:
                self._session.note(error=str(argument[1]))
                os._exit(0)
        elif event == "line" and (position := self._advance(frame)):
            # Last of all, since the tracer's own tuples would fill the free lists again.
            if position >> 32 <= _DRAINED_EXECUTIONS:
                gc.collect()
            probe.set_position(position)
        elif event == "return":
            self._running.pop(id(frame), None)
            outer = next(reversed(self._running.values()), None)
            probe.set_position(self._encoded(outer) if outer else 0)
        return self._on_event

    def _advance(self, frame: Any) -> int:
        """Return the frame's new position, or 0 if this is a further line of the same statement."""
        file = frame.f_code.co_filename
        statement = file, self._starts[file].get(frame.f_lineno, 0)
        if self._running.get(id(frame), ())[:2] == statement:
            return 0
        execution = self._executions[statement] = self._executions.get(statement, 0) + 1
        self._running[id(frame)] = position = SourcePosition(*statement, execution)
        return self._encoded(position)

    def _encoded(self, position: SourcePosition) -> int:
        file = list(self._starts).index(position.file)
        return position.execution << 32 | position.line << 8 | file

    def decoded(self, number: int) -> SourcePosition:
        return SourcePosition(
            list(self._starts)[number & 0xFF], number >> 8 & 0xFFFFFF, number >> 32
        )


_STARTS: dict[str, dict[int, int]] = {}


def _statement_starts(file: str) -> dict[int, int]:
    if file not in _STARTS:
        starts = _STARTS[file] = {}
        with suppress(OSError, SyntaxError):
            for node in ast.walk(parse(file)):  # outer statements come first
                if isinstance(node, ast.stmt):
                    lines = range(node.lineno, (node.end_lineno or 0) + 1)
                    starts.update(dict.fromkeys(lines, node.lineno))
    return _STARTS[file]


def explore(session: ExplorerSession) -> None:
    if not find_spec("_testcapi"):
        session.report["obstacle"] = "this Python has no _testcapi; try --provider conda-forge"
        return
    session.native.load()
    failures = mmap.mmap(-1, _POINTS)
    for point, count in session.report["memory"].items():
        failures[int(point)] = count
    for name in session.pending(list(session.tests)):
        item = session.tests[name]
        tracer = _StatementTracer(session, item, failures)
        ending = run_test(item, before=tracer.start, after=tracer.after_phase)
        status = status_of(ending)
        is_idle = status == "tried" and not ending.noted("has_allocated")
        session.finish(name, "idle" if is_idle else status)
        child: dict[str, Any] = {}
        for note in ending.notes:
            child.update(note)
            if "allocation" in note:
                if status != "failing":
                    _examine(session, item, tracer.decoded(note["position"]), child)
                child = {}
    points = {str(found.start()): found[0][0] for found in re.finditer(b"[^\0]", failures[:])}
    session.report["memory"] = points
    session.report["counts"].update(points=len(points), failures=sum(points.values()))


def _examine(
    session: ExplorerSession, item: Any, position: SourcePosition, child: dict[str, Any]
) -> None:
    """Offer a candidate for a child that ended badly, unless CPython is to blame."""
    native, allocation, crash = session.native, child["allocation"], child.get("crash", [])
    missing = _MISSING.search(child.get("error", ""))
    if not (missing or child["signal"] in CRASHES):
        return
    is_shallow = (native.depth_in(allocation) or 0) <= _SHALLOW
    if missing:
        # To return a result is to have ignored the error, however deep it arose.
        is_own = is_shallow or missing[0].startswith("with an")
    elif native.depth_in(crash) is None:
        is_own = is_shallow
    else:
        # If the project is still in the call that allocated, it has had no chance to check.
        is_own = native.place_in(crash) != native.place_in(allocation)
    is_indirect = missing or native.depth_in(crash) is None
    place = native.place_in(allocation if is_indirect else crash)
    key = f"{place} {bool(missing)}"
    if not is_own:
        session.count("set_aside", "cpython")
    elif is_indirect and "__pyx_" in str(native.frames_in(allocation)).lower():
        # Cython writes the checks of what it allocates, and the project's authors cannot.
        session.count("set_aside", "generator")
    elif session.wants(key):
        session.offer(
            key,
            way="allocation",
            test=item.nodeid,
            programs=programs_for(item, _stresses(position, child["number"], missing)),
            error=missing[0] if missing else "",
            allocation=native.frames_in(allocation),
            crash=native.frames_in(crash) if crash else [],
            is_cause=bool(missing) or is_shallow,
        )


def _stresses(
    position: SourcePosition, number: int, missing: re.Match[str] | None
) -> list[Stressor]:
    """Return a wide range of numbers first, since a fix or another Python shifts them.

    The narrower ones get past another fault of the same statement, or one of CPython's.
    """

    def edit(tree: ast.Module) -> None:
        block, index = block_at(tree, position.line)
        arming, guarded = ast.parse(_STATEMENT).body
        guarded.body = [block[index]]  # type: ignore[attr-defined]
        block[index : index + 1] = arming, guarded

    handling = _CRASH_HANDLING
    if missing:
        # The rest of the message differs between versions of Python.
        handling = _ERROR_HANDLING.format(words="with an" if "with an" in missing[0] else "without")
    stresses = []
    # Tracing allocates for each Python call, so the script's own number may be much lower.
    widest = number if number < 50 else min(number // 2, 400)
    for start in dict.fromkeys(max(0, number - before) for before in (widest, 12, 2, 1, 0)):
        prelude, control = (
            _PRELUDE.format(numbers=numbers, execution=position.execution, handling=handling)
            for numbers in (f"{start}, {number + min(number // 4, 50) + 12}", "0")
        )
        stresses.append(Stressor(prelude, control, edit, position.file, position.line))
    return stresses
