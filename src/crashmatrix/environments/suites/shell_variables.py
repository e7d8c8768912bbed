"""Tell the user which of their shell's variables the tests would read by hand, and do not get."""

import os
import re
from collections.abc import Container
from contextlib import suppress

from crashmatrix.environments.projects.its_tests import is_for_tests
from crashmatrix.environments.suites.tree import Tree, tree_of
from crashmatrix.model.repro import Suite
from crashmatrix.model.requirements import LocalProject
from crashmatrix.model.text import listed
from crashmatrix.store.services import Services

_CHANGES_ANY_SUITE = re.compile(r"LD_LIBRARY_PATH|PYTEST_\w+|PYTHON\w+")
# A cell has its own value of these, or they change no test's outcome. Images and CI set many.
_NO_LOSS = re.compile(
    r"_|PATH|HOME|TMPDIR|LANG|PWD|PYTEST_(CURRENT_TEST|VERSION|XDIST_(WORKER\w*|TESTRUNUID))"
    r"|PYTHON(UNBUFFERED|DONTWRITEBYTECODE|NOUSERSITE|STARTUP|FAULTHANDLER|PYCACHEPREFIX)"
    r"|PYTHON_(\w*VERSION|\w*SHA256|GET_PIP_URL|BASIC_REPL|HISTORY)"
)
_QUOTED_NAME = re.compile(rb"""["'](\w+)["']""")


def withheld_caveats(services: Services, suite: Suite, given: Container[str]) -> tuple[str, ...]:
    """Name the variables that matter and are not among `given`. A value may be a secret."""
    tree = tree_of(services, LocalProject.parse(suite.project))
    in_tests = services.once(("quoted names", tree.root), lambda: _names_in_tests(tree))
    withheld = []
    for name in sorted(os.environ):
        matters = name in in_tests or _CHANGES_ANY_SUITE.fullmatch(name)
        if matters and name not in given and not _NO_LOSS.fullmatch(name):
            withheld.append(name)
    if not withheld:
        return ()
    return (
        f"the tests do not get your shell's {listed(withheld)}; "
        f"pass a variable on with --env {withheld[0]}",
    )


def _names_in_tests(tree: Tree) -> set[str]:
    """Return the quoted words of the test files that look at the environment."""
    names: set[str] = set()
    for file in tree.names:
        if file.endswith(".py") and is_for_tests(file):
            with suppress(OSError):  # a link may lead nowhere
                source = (tree.root / tree.prefix / file).read_bytes()
                if b"environ" in source or b"getenv" in source:
                    names.update(word.decode() for word in _QUOTED_NAME.findall(source))
    return names
