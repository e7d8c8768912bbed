"""Collects garbage as often as possible during the project's tests."""

from __future__ import annotations

import sys
from typing import Any

from .excerpt import Stressor, programs_for
from .plugin import run_test, status_of
from .session import ExplorerSession

_PRELUDE = """\
import functools
import gc
import sys

gc.freeze()  # so that each collection is quick
collections_left = 2000


def collect(frame, event, argument):
    global collections_left
    collections_left -= 1
    gc.collect()
    if collections_left < 0:
        sys.settrace(None)
    return collect


def stressed(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        usual = gc.get_threshold()
        # Before 3.12 the collector runs inside allocations, and with -1 inside every one.
        gc.set_threshold(-1 if sys.version_info < (3, 12) else 1, 1, 1)
        sys.settrace(collect)
        try:
            test(*args, **kwargs)
        finally:
            sys.settrace(None)
            gc.set_threshold(*usual)
        gc.collect()

    return run
"""
_CONTROL = "def stressed(test):\n    return test\n"


def explore(session: ExplorerSession) -> None:
    extensions = set(session.native.extensions)
    # Otherwise it could not be seen whether the tests ever import them.
    if not extensions.isdisjoint(sys.modules):
        session.native.load()

    def wrap(test: Any) -> Any:
        variables: dict[str, Any] = {}
        exec(_PRELUDE.replace("gc.freeze()", ""), variables)
        return variables["stressed"](test)

    def after(call: object) -> None:
        session.note(is_native=not extensions.isdisjoint(sys.modules))

    for name in session.pending(list(session.tests)):
        item = session.tests[name]
        ending = run_test(item, wrap=wrap, after=after)
        status = status_of(run_test(item) if ending.crashed else ending)
        if status == "tried" and ending.crashed:
            key = str(session.native.place_in(ending.noted("crash", [])))
            if session.wants(key):
                programs = programs_for(item, [Stressor(_PRELUDE, _CONTROL)])
                session.offer(key, way="collection", test=name, programs=programs)
        elif status == "tried" and not ending.noted("is_native"):
            status = "idle"
        session.finish(name, status)
