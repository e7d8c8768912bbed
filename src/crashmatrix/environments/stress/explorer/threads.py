"""Lets several threads run the rest of a test at once, on the object that the test has made."""

from __future__ import annotations

import ast
import sys
from functools import partial
from typing import Any

from .excerpt import Stressor, block_at, definition_of, function_of, names_in, parse, programs_for
from .plugin import run_test, status_of
from .session import ExplorerSession

PRELUDE = """\
import contextlib
import functools
import threading
import time

THREADS, SECONDS = {threads}, {seconds}


def in_threads(use):
    barrier = threading.Barrier(THREADS)

    def work():
        barrier.wait()
        end = time.monotonic() + 0.1
        while time.monotonic() < end:
            with contextlib.suppress(Exception):
                use()

    threads = [threading.Thread(target=work) for _ in range(THREADS)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def stressed(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        end = time.monotonic() + SECONDS
        while time.monotonic() < end:
            {call}

    return run
"""
_CALL = "test(*args, **kwargs)"
# A small suite's tests get longer turns.
_SECONDS_FOR_ALL, _LEAST_SECONDS, _MOST_SECONDS = 8.0, 0.2, 2.0


def stress_with(call: str, **fields: Any) -> Stressor:
    prelude = PRELUDE.format(threads=4, seconds=5, call=call)
    return Stressor(prelude, PRELUDE.format(threads=1, seconds=0.3, call=call), **fields)


def type_in(session: ExplorerSession, variables: dict[str, Any]) -> tuple[str, str] | None:
    """Return a variable that holds one of the project's objects, and the name of its type."""
    for name, value in list(variables.items()):
        held = list(getattr(value, "__dict__", {}).values()) if name == "self" else [value]
        for bases in (session.native.bases_of(type(candidate)) for candidate in held):
            if bases:
                return name, bases[0].__name__
    return None


def explore(session: ExplorerSession) -> None:
    session.native.load()
    seconds = max(_LEAST_SECONDS, min(_MOST_SECONDS, _SECONDS_FOR_ALL / (len(session.tests) or 1)))
    for name in session.pending(list(session.tests)):
        session.finish(name, _try_test(session, session.tests[name], seconds))


def _try_test(session: ExplorerSession, item: Any, seconds: float) -> str:
    function = function_of(item)
    plain = run_test(item, before=partial(_watch_for_object, session, function))
    if status_of(plain) != "tried":
        return status_of(plain)
    if not (found := plain.noted("object")):
        return "idle"
    line, type_name = found
    if not session.wants(type_name):
        return "known"
    edit, file = partial(_share, function, line), function.__code__.co_filename
    try:
        tree = parse(file)
        definition = definition_of(function, tree)
        edit(tree)
        definition.decorator_list = []
        # Annotations are not evaluated with that import.
        code = compile(
            "from __future__ import annotations\n" + ast.unparse(definition), file, "exec"
        )
    except (OSError, LookupError, SyntaxError):
        return "idle"

    def wrap(test: Any) -> Any:
        variables = dict(function.__globals__)
        exec(PRELUDE.format(threads=4, seconds=seconds, call=_CALL), variables)
        exec(code, variables)
        shared = variables["stressed"](variables[function.__name__])
        return shared.__get__(item.instance) if item.cls else shared

    ending = run_test(item, wrap=wrap)
    if not ending.crashed:
        return "idle" if status_of(ending) == "failing" else status_of(ending)
    programs = programs_for(item, [stress_with(_CALL, edit=edit, file=file)])
    session.offer(type_name, way="shared", subject=type_name, test=item.nodeid, programs=programs)
    return "tried"


def _watch_for_object(session: ExplorerSession, function: Any) -> None:
    """Note the first line of the test at which a variable holds one of the project's objects."""

    def on_line(frame: Any, event: str, argument: object) -> Any:
        if event == "line" and (found := type_in(session, dict(frame.f_locals))):
            session.note(object=[frame.f_lineno, found[1]])
            sys.settrace(None)
        return on_line

    sys.settrace(lambda frame, *_: on_line if frame.f_code is function.__code__ else None)


def _share(function: Any, line: int, tree: ast.Module) -> None:
    """Move the statements from that line to the end of their block into the threads."""
    definition = definition_of(function, tree)
    block, index = block_at(definition, line)
    rest = block[index:]
    earlier = {
        argument.arg for argument in ast.walk(definition.args) if isinstance(argument, ast.arg)
    }
    earlier |= _assigned([definition], before=rest[0].lineno)
    # Each thread starts with the test's value of a variable that it assigns to.
    defaults = ", ".join(f"{name}={name}" for name in sorted(earlier & _assigned(rest)))
    use, *others = ast.parse(f"def use({defaults}): pass\nin_threads(use)\nreturn").body
    assert isinstance(use, ast.FunctionDef)
    use.body = []
    for statement in rest:
        # The test's checks no longer hold.
        guard = ast.parse("with contextlib.suppress(Exception): pass").body[0]
        assert isinstance(guard, ast.With)
        guard.body = [statement]
        use.body.append(guard)
    block[index:] = use, *others


def _assigned(nodes: list[ast.stmt], before: float = float("inf")) -> set[str]:
    targets = []
    for part in (part for node in nodes for part in ast.walk(node)):
        if isinstance(part, ast.Name) and not isinstance(part.ctx, ast.Load):
            targets += [part] if part.lineno < before else []
    return names_in(*targets)
