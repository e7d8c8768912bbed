"""Going on with the one test that has the failure, and minding tests that change with releases."""

import time
from collections.abc import Iterator

from msgspec.structs import replace

from crashmatrix.engine.evidence import Evidence, evidence
from crashmatrix.engine.sampler import Sample
from crashmatrix.environments.projects.its_tests import is_test_module
from crashmatrix.environments.suites.cells import suite_of
from crashmatrix.investigate.axes.published import named_packages, with_version
from crashmatrix.investigate.bisect.ends import with_open_end
from crashmatrix.investigate.bisect.findings import EndKind
from crashmatrix.investigate.findings import PYTHON, Failure, Finding, Findings, LeftOut, OneTest
from crashmatrix.investigate.symptoms import failure_in, has_symptom
from crashmatrix.model.cells import Cell
from crashmatrix.model.python_arguments import PythonArguments
from crashmatrix.model.requirements import name_of
from crashmatrix.model.results import SuiteFailure
from crashmatrix.model.suites import as_cell
from crashmatrix.model.vocabulary import Phase
from crashmatrix.workflows.earlier_tests.search import EarlierTestSearch, has_only_passed
from crashmatrix.workflows.earlier_tests.subsets import with_arguments
from crashmatrix.workflows.triage.context import Context
from crashmatrix.workflows.triage.steps.scripts import renamed

_SHARE = 0.3
_TRIES = 3


def narrow_to_one_test(context: Context, findings: Findings, failure: Failure) -> Iterator[Finding]:
    """Find the fewest tests that fail so. For a clone, see whether a release does too."""
    failing = failure.sample
    if test := _reported_test(context, failing):
        whole = replace(failing.cell, case=replace(failing.cell.case, suite=suite_of(failing.cell)))
        search = EarlierTestSearch(context.lab.sampler, whole, failing.result, test)
        deadline = time.monotonic() + _SHARE * context.following(failing).seconds_left
        earlier: tuple[str, ...] = ()
        if has_only_passed(search.alone(deadline)) and (needs := search.narrow(deadline, tries=2)):
            earlier = needs.suspects
        arguments = search.arguments_that_show(earlier)
        cell = renamed(with_arguments(whole, arguments, test.id), "narrowed")
        if arguments and (narrowed := _also_failing(context, failure, cell)):
            yield from (OneTest(test=test.id, after=earlier), failure := narrowed)
        else:
            yield LeftOut(what=f"{test.id} by itself", why="it did not fail so in the time left")
    cell, origin = failure.sample.cell, failure.sample.cell.case.origin
    if origin and (name := name_of(origin.package)) not in named_packages(cell):
        for release in context.index.releases(name)[-1:]:
            newest = with_version(cell, name, release.version)
            if released := _also_failing(context, failure, newest):
                yield released


def doubt_changing_tests(
    context: Context, findings: Findings, failure: Failure
) -> Iterator[Finding]:
    """Withdraw each boundary at which the test is part of what was varied."""
    cell, stack = failure.sample.cell, failure.sample.result.python_stack
    files, arguments = [frame.file or "" for frame in stack], " ".join(cell.case.run)
    varied = None
    if PythonArguments.of(cell.case.run).program[:2] == ("-m", "test"):
        varied = PYTHON
    elif origin := cell.case.origin:
        # Doctests are in the installed code. So may the tests be that a script starts.
        is_installed = "--pyargs" in arguments or any("doctest" in file for file in files)
        if cell.suite_command:
            modules = context.following(failure.sample).contents(cell).modules
            inside = [file for file in files if file.partition("/")[0] in modules]
            is_installed = is_installed or not files or any(map(is_test_module, inside))
        varied = name_of(origin.package) if is_installed else None
    bisections = []
    for found in findings.ranges.bisections:
        for boundary in found.boundaries if found.axis == varied else ():
            if boundary.clean_side:
                found = with_open_end(found, boundary, EndKind.OTHER_TESTS)
        bisections.append(found)
    if varied:
        yield replace(findings.ranges, bisections=tuple(bisections))


def _reported_test(context: Context, failing: Sample) -> SuiteFailure | None:
    """Of the tests that fail as sought, prefer the one on the report's stack, then its symptom."""
    run, claim = failing.result, context.claim
    functions = {frame.function for frame in claim.python_stack} if claim else set()

    def likeness(test: SuiteFailure) -> tuple[bool, bool]:
        is_named = test.id.partition("[")[0].rpartition("::")[2] in functions
        return bool(claim and has_symptom(as_cell(run, test), claim)), is_named

    tests = []
    for test in run.tests.failures if run.tests else ():
        if evidence(as_cell(run, test), failing.sought) is Evidence.BUG:
            tests.append(test)
    likeliest = max(tests, key=likeness, default=None)
    return likeliest if likeliest and likeliest.during is Phase.TEST else None


def _also_failing(context: Context, failure: Failure, cell: Cell) -> Failure | None:
    (sample,) = context.seeking(cell).measure([cell], _TRIES, _SHARE)
    found = failure_in(sample, context.claim) if sample.standing.has_bug else None
    return found if found and found.is_as_reported >= failure.is_as_reported else None
