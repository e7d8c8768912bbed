"""The first step of reducing a project's tests: the fewest tests that show one failure."""

import time

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.sampler import Sampler, quiet_sampler
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import UsageError
from crashmatrix.model.results import CellResult, SuiteFailure
from crashmatrix.model.suites import arguments_for, as_cell, file_of
from crashmatrix.model.text import counted, listed
from crashmatrix.model.vocabulary import Outcome, Phase
from crashmatrix.store.services import Services
from crashmatrix.workflows.earlier_tests.search import EarlierTestSearch, NeededTests, run_with
from crashmatrix.workflows.earlier_tests.subsets import with_arguments

# A failure seen once gets this many runs, with all the earlier tests, to appear again.
_TRIES = 20
# With more ids than this, the suite's own command is the handier one.
_MAX_IDS = 50


class FewestTests(msgspec.Struct, frozen=True, kw_only=True):
    test: str
    # The cell that runs those tests, and the result that a reduction must keep.
    cell: Cell
    original: CellResult
    # The file to reduce, or nothing if that is not clear.
    file: str
    # The other tests that it was proved to need, and a command if it runs any others.
    needed: tuple[str, ...] = ()
    rerun: str = ""
    notes: tuple[str, ...] = ()


def fewest_tests(
    services: Services,
    sampler: Sampler,
    cell: Cell,
    result: CellResult,
    test: str | None,
    seconds: float,
) -> FewestTests:
    """Minimize the tests for the failure of `test`, or else for the cell's most severe failure."""
    failure = _chosen(result, test)
    notes: tuple[str, ...] = ()
    needs, original = NeededTests(()), as_cell(result, failure)
    if failure.during in (Phase.TEST, Phase.EXIT) and failure.alone is not failure.outcome:
        deadline = time.monotonic() + seconds
        search = EarlierTestSearch(
            quiet_sampler(services), cell, run_with(sampler, cell, failure), failure
        )
        with services.progress.activity(f"looking for the tests that {failure.id} needs"):
            if search.suspects and not search.alone(deadline).standing.has_bug:
                needs = search.narrow(deadline, tries=_TRIES) or NeededTests(tuple(search.suspects))
            failure = search.blamed(failure, needs)
            if needs.suspects and not needs.is_proved and len(needs.suspects) <= _MAX_IDS:
                arguments = search.arguments_that_show(set(needs.suspects))
                failure = replace(failure, after_arguments=arguments)
        if failure.after_arguments and (sample := search.sample(needs.suspects)).standing.has_bug:
            original = sample.result  # it tells how often these few tests fail, and how fast
    if needs.suspects:
        failure = replace(failure, alone=Outcome.PASS)  # so that it is never run by itself
    if needs.suspects and not failure.after:
        left = counted(len(needs.suspects), "suspect")
        why = f"ran out of time with {left} left" if needs.is_out_of_time else "proved none"
        notes = (f"the search for the other tests that it needs {why}",)
    line = arguments_for(result, failure)
    assert line and result.tests
    rerun = line.text("run") if failure.after_arguments else ""
    if rerun:
        services.progress.note(f"down to these tests: {rerun}")
    # Among several tests, another's failure must not pass for this one.
    has_focus = bool(needs.suspects) or failure.id != result.tests.failures[0].id
    return FewestTests(
        test=failure.id,
        cell=with_arguments(cell, line.pytest_args or (), failure.id if has_focus else ""),
        original=original.with_rerun(line) if has_focus else result,
        file=_file_to_reduce(cell, failure, needs),
        needed=failure.after,
        rerun=rerun,
        notes=notes,
    )


def _chosen(result: CellResult, test: str | None) -> SuiteFailure:
    assert result.tests
    failures = {failure.id: failure for failure in result.tests.failures}
    if test is not None and test not in failures:
        raise UsageError(
            f"--test: {test} did not fail; give --repeat if it is flaky, or name one of "
            f"{listed(list(failures))}"
        )
    return failures[test] if test else result.tests.failures[0]


def _file_to_reduce(cell: Cell, failure: SuiteFailure, needs: NeededTests) -> str:
    if not failure.id.startswith("("):
        return file_of(failure.id)
    given = [word for word in cell.case.run if ".py" in word]
    candidates = [*given, *needs.suspects]
    return file_of(candidates[-1] if candidates else "")
