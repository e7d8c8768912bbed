"""Which of a project's files are its tests."""

import re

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
