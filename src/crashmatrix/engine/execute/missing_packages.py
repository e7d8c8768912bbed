"""Reading from a published package's run which packages its tests need and did not get."""

import re
from collections.abc import Iterator
from contextlib import suppress

from crashmatrix.environments.interpreter import interpreter_for
from crashmatrix.environments.package_sources import sources_of
from crashmatrix.environments.projects.sources import survey
from crashmatrix.environments.suites.needs import found_missing, needs_of
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import CellStopped
from crashmatrix.model.module_names import is_standard_module, packages_providing, provided_name
from crashmatrix.model.requirements import name_of
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Outcome, Phase
from crashmatrix.store.channels.package_index import distributions_of
from crashmatrix.store.services import Services

_MODULE = re.compile(r"No module named '([\w.]+)'")
# Each names options, settings, markers or fixtures, which begin with their plugin's name.
_OF_A_PLUGIN = re.compile(
    r"unrecognized arguments: (.*)|Unknown config option: (\w+)|fixture '(\w+)' not found"
    r"|'(\w+)' not found in `markers`|Unknown pytest\.mark\.(\w+)|(async) def functions are not"
)
_REQUIRED_PLUGINS = re.compile(r"Missing required plugins: (.*)")
_PLUGINS = {
    "n": "xdist", "numprocesses": "xdist", "dist": "xdist", "async": "asyncio", "mocker": "mock",
    "reruns": "rerunfailures", "flaky": "rerunfailures", "doctest": "doctestplus", "no": "cov",
    "thread": "run-parallel", "parallel": "run-parallel", "freezer": "freezer",
}  # fmt: skip
# These are added though the package names them nowhere.
_WELL_KNOWN = {
    *_PLUGINS.values(),
    *("benchmark", "codspeed", "env", "forked", "httpserver", "repeat", "subtests", "timeout"),
}
# A test's helper that the package forgot to ship. Its namesake on an index is a stranger to it.
TESTS_HELPER = re.compile(
    r"(.*_)?(test(s|ing|lib|case)?|conftest|(test)?utils?|helpers?|common|support|base|compat"
    r"|fixtures?|data|config|setup|tools|scripts|src|lib|examples?|docs?|benchmarks?)(_.*)?"
)
# Later releases lack the module.
_LIMITS = {"pkg_resources": "setuptools<81"}


def add_missing_packages(services: Services, cell: Cell, result: CellResult) -> list[str]:
    """Return the packages that a run lacked. From now on, the suite gets them on this Python."""
    suite = cell.case.suite
    if not (suite and suite.published and suite.has_tests and result.packages):
        return []
    if result.outcome in (Outcome.PASS, Outcome.BUILD_ERROR):
        return []
    added = []
    with suppress(CellStopped):
        for requirement in dict.fromkeys(_missing_requirements(services, cell, result)):
            name = name_of(requirement)
            is_absent = name not in result.packages
            if is_absent and distributions_of(services, sources_of(services, cell), name):
                found_missing(services, cell)[requirement] = None
                added.append(name)
    return added


def _missing_requirements(services: Services, cell: Cell, result: CellResult) -> Iterator[str]:
    failures = result.tests.failures if result.tests else ()
    texts = [result.message, *(failure.message for failure in failures)]
    texts += [failure.details for failure in failures if failure.during is not Phase.TEST]
    if not result.tests:
        texts += [result.stdout, result.stderr]
    text = "\n".join(texts)
    interpreter = interpreter_for(services, cell.choice, cell.packages()[1])
    named = list(map(name_of, needs_of(services, interpreter, cell).named))
    for module in map(provided_name, dict.fromkeys(_MODULE.findall(text))):
        if not (is_standard_module(module) or _is_own(services, cell, module)):
            package = packages_providing(module, named)[0]
            if package in named or not TESTS_HELPER.fullmatch(module):
                yield _LIMITS.get(module, package)
    yield from missing_plugins(text, named)


def missing_plugins(text: str, named: list[str]) -> Iterator[str]:
    """Yield the plugins whose absence pytest complains of. `named` are the package's own hints."""
    for found in _OF_A_PLUGIN.finditer(text):
        words = re.findall(r"(?<!\S)--?([a-z]+)", found[1]) if found[1] else found.groups()
        for word in filter(None, words):
            stem = word.partition("_")[0]
            plugin = stem if f"pytest-{stem}" in named else _PLUGINS.get(stem, stem)
            if plugin in _WELL_KNOWN or f"pytest-{plugin}" in named:
                yield f"pytest-{plugin}"
    for listed in _REQUIRED_PLUGINS.findall(text):
        yield from map(name_of, re.findall(r"(?:^|, )([A-Za-z][\w.-]*)", listed))


def _is_own(services: Services, cell: Cell, module: str) -> bool:
    """Tell whether a module is the package's own, which its build or its tests failed to find."""
    if name_of(module.strip("_")) == name_of(cell.repro.name):
        return True
    own = re.compile(rf"(^|/){re.escape(module)}(\.(py|pyx|c|cc|cpp|rs)$|/__init__\.py$)")
    return any(map(own.search, survey(services, cell.repro.path).entries))
