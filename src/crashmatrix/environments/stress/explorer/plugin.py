"""Starts a mode that needs the project's tests, once pytest has collected them."""

from __future__ import annotations

import inspect
from collections.abc import Generator
from typing import Any, Callable

import pytest
from _pytest.runner import runtestprotocol

from .session import ChildEnding, ExplorerSession

SESSION = ExplorerSession()
# What the child that runs a test does to the test's function, and after each phase.
HOOKS: dict[str, Callable[..., Any]] = {}


def run_test(item: Any, **hooks: Callable[..., Any]) -> ChildEnding:
    """Run a test with its fixtures in a child, which notes whether it has `passed`.

    `before` is called first, `wrap` replaces the test's function, and `after` sees each phase.
    """

    def work() -> None:
        HOOKS.update(hooks)
        HOOKS.get("before", tuple)()
        reports = runtestprotocol(item, log=False, nextitem=None)
        SESSION.note(passed=all(report.passed for report in reports))

    return SESSION.attempt(work)


def status_of(ending: ChildEnding) -> str:
    """Return the status of a test that ran to its end, or did not, with no stress."""
    return "slow" if ending.status is None else "tried" if ending.noted("passed") else "failing"


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: Any) -> Generator[None, Any, None]:
    if hasattr(config.option, "numprocesses"):
        config.option.numprocesses = 0
    # A failure is only counted, and its traceback takes longer than most tests.
    config.option.tbstyle = "no"
    yield


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtestloop(session: Any) -> Generator[None, Any, None]:
    for item in session.items:
        function = getattr(item, "function", None)
        if function and not inspect.iscoroutinefunction(function):
            SESSION.tests[item.nodeid] = item
    SESSION.report["counts"]["other-tests"] = len(session.items) - len(SESSION.tests)
    SESSION.report["counts"]["uncollected-files"] = session.testsfailed
    SESSION.explore_and_exit()
    yield


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item: Any) -> None:
    if "wrap" in HOOKS:
        item.obj = HOOKS["wrap"](item.obj)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_makereport(call: Any) -> None:
    if "after" in HOOKS:
        HOOKS["after"](call)
