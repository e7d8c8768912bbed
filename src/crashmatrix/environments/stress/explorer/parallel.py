"""Runs each test in several threads at once, as pytest-run-parallel has been told to."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

from .excerpt import programs_for
from .plugin import run_test, status_of
from .session import ExplorerSession
from .threads import PRELUDE, stress_with, type_in

_CALL = "in_threads(lambda: test(*args, **kwargs))"


def explore(session: ExplorerSession) -> None:
    session.native.load()
    for name in session.pending(list(session.tests)):
        item = session.tests[name]
        # The plugin leaves alone a test that uses what is not safe in threads, such as capsys.
        if "pytest_run_parallel" not in item.obj.__code__.co_filename:
            session.finish(name, "refused")
            continue
        ending = run_test(item, wrap=partial(_with_a_burst, session, item))
        session.finish(name, "tried" if ending.crashed else status_of(ending))
        if ending.crashed:
            path, _ = session.native.place_in(ending.noted("crash", []))
            library, names = os.path.basename(path).partition(".")[0], session.native.extensions
            module = next((name for name in names if name.rpartition(".")[2] == library), names[0])
            subject = ending.noted("shared", module)
            if session.wants(subject):
                programs = programs_for(item, [stress_with(_CALL)])
                session.offer(
                    subject, way="parallel", subject=subject, test=name, programs=programs
                )


def _with_a_burst(session: ExplorerSession, item: Any, parallel: Any) -> Any:
    """Return the plugin's parallel test, followed by a burst of concurrent calls.

    The plugin's threads wait for each other at each repeat, so short tests seldom overlap.
    """
    variables: dict[str, Any] = {}
    exec(PRELUDE.format(threads=4, seconds=0, call="pass"), variables)

    def run(**fixtures: object) -> None:
        # The threads share a fixture's object, so a crash is that type's race.
        if shared := type_in(session, {"self": item.instance, **fixtures}):
            session.note(shared=shared[1])
        parallel(**fixtures)
        variables["in_threads"](partial(parallel.__wrapped__, **fixtures))

    return run
