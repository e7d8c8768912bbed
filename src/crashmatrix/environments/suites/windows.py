"""Deciding whether a suite opens windows, and so needs a display."""

import re
from collections.abc import Collection
from contextlib import suppress

from crashmatrix.environments.projects.its_tests import is_for_tests
from crashmatrix.environments.suites.tree import Tree, tree_of
from crashmatrix.model.cells import Cell
from crashmatrix.model.repro import Repro, Suite
from crashmatrix.model.requirements import LocalProject
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Aside, Outcome
from crashmatrix.store.services import Services

_TOOLKITS = re.compile(r"pyqt\d|pyside\d(-essentials)?|wxpython|pygame(-ce)?|pyglet|glfw|kivy")
_IN_TESTS = re.compile(
    rb"""^\s*(import|from) (tkinter|turtle)\b|importorskip\(["']tkinter|["']DISPLAY["']""", re.M
)
# What Tk, Qt, GTK, wx, SDL and Xlib say without a display, and what skipped tests do.
_LACK_OF_A_DISPLAY = re.compile(
    r"(?-i:\bDISPLAY\b)|NoSuchDisplay|No available video device|\bTk unavailable"
    r"|(not|n't|unable to|failed to) (open|connect to|access) (the )?(X11 |X )?display"
    r"|\b(needs?|requires?|no|without) (an? )?((X11|X|graphical) )?(display|X server|GUI)\b"
    r"|\b(display|X server|X11) (is )?(required|needed|not available|unavailable)",
    re.I,
)


def needs_display(services: Services, cell: Cell, suite: Suite, packages: Collection[str]) -> bool:
    """Tell whether a suite needs a display, from its packages, its source and earlier runs."""
    if "DISPLAY" in cell.env:
        return False
    if cell.repro in repros_that_asked(services) or any(map(_TOOLKITS.fullmatch, packages)):
        return True
    if not suite.project:
        return False
    tree = tree_of(services, LocalProject.parse(suite.project))
    return services.once(("opens windows", tree.root), lambda: _tests_open_windows(tree))


def repros_that_asked(services: Services) -> set[Repro]:
    """Return the suites of this command that have failed or skipped for lack of a display."""
    return services.once(("suites that need a display",), set)


def lacked_a_display(result: CellResult) -> bool:
    """Tell whether a suite's run failed, or skipped a test, for lack of a display."""
    texts = []
    if result.outcome is not Outcome.PASS:
        texts += [result.message, result.stderr]
        texts += [caveat for caveat in result.caveats if result.tests is None]
    if result.tests:
        texts += [failure.message for failure in result.tests.failures]
        texts += [failure.details for failure in result.tests.failures if failure.outcome.is_fatal]
        texts += [entry.reason for entry in result.tests.results if entry.outcome == Aside.SKIPPED]
    return any(map(says_no_display, texts))


def has_other_crash(result: CellResult) -> bool:
    """Tell whether a suite crashed or hung without saying that it has no display."""
    for failure in result.tests.failures if result.tests else ():
        if failure.outcome.is_fatal and not says_no_display(failure.details):
            return True
    return False


def says_no_display(text: str) -> bool:
    return _LACK_OF_A_DISPLAY.search(text) is not None


def _tests_open_windows(tree: Tree) -> bool:
    for file in tree.names:
        if file.endswith(".py") and is_for_tests(file):
            with suppress(OSError):  # a link may lead nowhere
                if _IN_TESTS.search((tree.root / tree.prefix / file).read_bytes()):
                    return True
    return False
