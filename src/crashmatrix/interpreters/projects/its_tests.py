"""Which of a project's files are its tests, and whether a build had any use for them."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from inotify_simple import INotify, flags

_TEST_MODULE = re.compile(r"(^|/)(test_[^/]*|[^/]*_test|tests)\.py$")
_FOR_TESTS = re.compile(r"(^|/)((tests?|testing)/|(conftest\.py|pytest\.(ini|toml))$)")
# A build may act on the mere presence of these.
_FOR_BUILDS = re.compile(
    r"(^|/)(__init__\.py|CMakeLists\.txt|meson\.build|Makefile|Cargo\.toml)$"
    r"|\.(c|cc|cpp|cxx|h|hpp|pyx|pxd|f|f90|rs|cmake)$"
)


def is_test_module(name: str) -> bool:
    return _TEST_MODULE.search(name) is not None


def is_for_tests(name: str) -> bool:
    return bool(is_test_module(name) or _FOR_TESTS.search(name)) and not _FOR_BUILDS.search(name)


@contextmanager
def watching(files: Iterable[Path]) -> Iterator[Callable[[], bool]]:
    """Gives a function that says whether any has been opened. If that is unknown, one has."""
    with ExitStack() as held:
        try:
            events = held.enter_context(INotify())
            for path in files:
                events.add_watch(path, flags.OPEN | flags.ATTRIB | flags.MOVE_SELF | flags.ONESHOT)
        except OSError:  # a limit of the kernel's
            events = None
        yield lambda: events is None or bool(events.read(timeout=0))
