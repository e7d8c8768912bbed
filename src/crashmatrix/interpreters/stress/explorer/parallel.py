"""Runs each test in several threads at once, as pytest-run-parallel has been told to."""

from __future__ import annotations

import os

from .excerpt import programs_for
from .plugin import run_test, status_of
from .session import Session
from .threads import stress_with

_CALL = "in_threads(lambda: test(*args, **kwargs))"


def explore(session: Session) -> None:
    session.native.load()
    for name in session.pending(list(session.tests)):
        item = session.tests[name]
        # The plugin leaves alone a test that uses what is not safe in threads, such as capsys.
        if "pytest_run_parallel" not in item.obj.__code__.co_filename:
            session.finish(name, "refused")
            continue
        ending = run_test(item)
        session.finish(name, "tried" if ending.crashed else status_of(ending))
        if ending.crashed:
            stack = ending.noted("crash", [])
            is_own = session.native.depth_in(stack) is not None
            library = os.path.basename(session.native.place_in(stack)[0]) if is_own else ""
            subject = library.partition(".")[0] or session.native.extensions[0].rpartition(".")[2]
            if session.wants(subject):
                programs = programs_for(item, [stress_with(_CALL)])
                session.offer(
                    subject, way="parallel", subject=subject, test=name, programs=programs
                )
