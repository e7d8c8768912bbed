"""A project's tests in a report: their counts, and their failures grouped by signature."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from crashmatrix.model.comparison import Comparison, Difference, Effect
from crashmatrix.model.results import CellResult, SuiteFailure
from crashmatrix.model.suites import (
    arguments_for,
    as_cell,
    is_of_tests,
    rank_of,
    teardown_text,
    where_of,
)
from crashmatrix.model.text import counted, in_prose, listed
from crashmatrix.model.versions import is_path
from crashmatrix.model.vocabulary import Check, Outcome, Phase, Verdict
from crashmatrix.reports.diff.causes import between
from crashmatrix.reports.diff.commands import locating
from crashmatrix.reports.order import column_of
from crashmatrix.reports.screen import Line, aligned
from crashmatrix.reports.summary import (
    FRAMES_SHOWN,
    grouped,
    outcome_with_rate,
    python_lines,
    row_of,
    tops_of_cause,
    with_short_commits,
)

_TESTS_SHOWN, _GROUPS_SHOWN = 10, 20


class Sighting(msgspec.Struct, frozen=True):
    """One test's failure in one cell."""

    cell: CellResult
    failure: SuiteFailure


def cells_with_tests(cells: Iterable[CellResult]) -> list[CellResult]:
    return [cell for cell in cells if cell.tests or is_of_tests(cell)]


def has_failed_tests(cell: CellResult) -> bool:
    """Tell whether a cell has unexpected test failures, which are shown test by test."""
    return bool(cell.tests and cell.tests.failures and cell.verdict is Verdict.BROKEN)


def places_of(cells: Sequence[CellResult]) -> dict[str, str]:
    """Map each cell's id to the shortest label that tells it from the other cells."""
    many_repros = len({cell.repro for cell in cells}) > 1
    many_cases = len({cell.case for cell in cells}) > 1
    many_extras = len({row_of(cell).removeprefix(cell.case) for cell in cells}) > 1

    def place(cell: CellResult) -> str:
        before = f"{cell.repro if many_repros else ''} {cell.case if many_cases else ''}"
        after = row_of(cell).removeprefix(cell.case) if many_extras else ""
        return f"{before.strip()} {column_of(cell.request)}{with_short_commits(after)}".strip()

    return {cell.id: place(cell) for cell in cells}


def headline(cells: Sequence[CellResult], quote: Callable[[str], str] = str) -> str:
    """Say where the tests crash, fail and pass, the worst first. `quote` escapes a name."""
    places = places_of(cells)
    ordered = sorted(cells, key=lambda cell: (not cell.outcome.is_fatal, not cell.needs_attention))
    by_opening = grouped((_opening_for(cell), quote(places[cell.id])) for cell in ordered)
    return " ".join(f"{opening} {listed(where)}." for opening, where in by_opening.items())


def _opening_for(cell: CellResult) -> str:
    """Return the start of a sentence about a suite's outcome, which its environments complete."""
    outcome = cell.outcome
    if outcome.skipped:
        return "There is NO VERDICT on"
    if outcome is Outcome.BUILD_ERROR:
        return "The build FAILS on"
    if cell.published and not cell.published.has_tests:
        verb = "works" if outcome is Outcome.PASS else "FAILS"
        return f"There are no tests, and the import {verb} on"
    if outcome is Outcome.PASS:
        return "The tests pass on"
    if outcome is Outcome.SANITIZER:
        return "Tests LEAK on" if cell.check is Check.LEAKS else "The check finds a FAULT on"
    if outcome.is_limit:
        return "Tests go OVER A LIMIT on"
    verb = {Outcome.TIMEOUT: "HANG", Outcome.FAIL: "FAIL"}.get(outcome, "CRASH")
    return f"Tests {verb} on"


def counts_of(cell: CellResult) -> str:
    """Return a cell's test counts, such as "1,400 pass, 1 segfault, 7 skipped"."""
    if cell.tests is None:
        if cell.wheel and cell.outcome is Outcome.ERROR:
            return "none counted"  # they may have run, but not on the wheel
        ships_none = cell.published and not cell.published.has_tests
        return "ships no tests" if ships_none else "no test ran"
    counts = cell.tests.counts.items()
    return ", ".join(f"{count:,} {_word_for(outcome, cell)}" for outcome, count in counts)


def _word_for(outcome: str, cell: CellResult) -> str:
    return "leak" if outcome == Outcome.SANITIZER and cell.check is Check.LEAKS else outcome


def count_rows(cells: Sequence[CellResult]) -> list[list[str]]:
    places, rows = places_of(cells), []
    for cell in cells:
        python = cell.environment.python if cell.environment else ""
        rows.append([places[cell.id], python, _word_for(cell.outcome, cell), counts_of(cell)])
    return rows


def failure_groups(cells: Iterable[CellResult]) -> dict[str, dict[str, list[Sighting]]]:
    """Group test failures by signature and then by test, with crashes first."""
    seen = []
    for cell in cells:
        if cell.tests:
            seen += [Sighting(cell, failure) for failure in cell.tests.failures]
    groups: dict[str, dict[str, list[Sighting]]] = {}
    for sighting in sorted(seen, key=_usefulness, reverse=True):
        tests = groups.setdefault(sighting.failure.signature or sighting.failure.outcome, {})
        tests.setdefault(sighting.failure.id, []).append(sighting)
    return groups


def _usefulness(sighting: Sighting) -> tuple[int, ...]:
    """Rank a failure as its group's example: severe, and needing few other tests."""
    failure = sighting.failure
    return *rank_of(failure.outcome), failure.alone is failure.outcome, bool(failure.after)


def environments_of(sightings: Sequence[Sighting], places: dict[str, str]) -> str:
    """List the environments in which a test failed, with its rate where it is flaky."""

    def place(sighting: Sighting) -> str:
        runs = as_cell(sighting.cell, sighting.failure)
        rate = f" ({outcome_with_rate(runs).partition(', ')[2]})" if runs.flaky else ""
        return places[sighting.cell.id] + rate

    return listed(list(map(place, sightings)), 12)


def remarks_on(sightings: Sequence[Sighting], places: dict[str, str]) -> Iterator[str]:
    """Yield what else is known of one test's failure, such as whether it fails alone."""
    first = sightings[0].failure
    # A failure's signature is its message, but for what changes from run to run.
    if first.outcome.is_fatal and first.message not in (first.signature or ""):
        yield first.message
    if first.teardown_of:
        yield f"it was {teardown_text(first)}"
    if first.child:
        yield "it was a child process that died"
    if first.during is Phase.COLLECTION and not first.id.startswith("("):
        yield "none of its tests ran"
    alone: dict[str, list[str]] = {}
    for sighting in sightings:
        if text := alone_text(sighting.failure):
            alone.setdefault(text, []).append(places[sighting.cell.id])
    for text, where in alone.items():
        yield text if len(where) == len(sightings) else f"on {listed(where)}, {text}"


def alone_text(failure: SuiteFailure) -> str:
    """Say whether a test also fails by itself, or else which earlier tests it needs."""
    if failure.after:
        return f"it passes alone, and {_verb_for(failure)} after {earlier_text(failure.after)}"
    if failure.alone is None:
        return ""
    if failure.alone is Outcome.PASS and failure.suspects_left is not None:
        return (
            "it passes alone; the search for an earlier test ran out of time with "
            f"{counted(failure.suspects_left, 'suspect')} left, and `crashmatrix reduce` goes on"
        )
    if failure.alone is Outcome.PASS:
        return "it passes alone, so it depends on an earlier test or on luck"
    if failure.alone is not failure.outcome:
        return f"alone it ends in {failure.alone}"
    if failure.alone.is_limit:
        return "it also goes over the limit alone"
    return f"it also {_verb_for(failure)} alone"


def _verb_for(failure: SuiteFailure) -> str:
    return {Outcome.TIMEOUT: "hangs", Outcome.FAIL: "fails"}.get(failure.outcome, "crashes")


def earlier_text(ids: Sequence[str]) -> str:
    """Return a phrase such as "the import of test_a.py and test_b.py::test_one together"."""
    names = [name if "::" in name else f"the import of {name}" for name in ids]
    if len(names) > _TESTS_SHOWN:
        return listed(names, _TESTS_SHOWN)
    return in_prose(names) + (" together" if len(names) > 1 else "")


def commands_for(sighting: Sighting, against: Comparison | None) -> Iterator[str]:
    """Yield the command that reruns a failure, and those that bisect and reduce it if they can.

    If the failure is new since the commit in `against`, the bisection is of the project's commits.
    """
    cell, failure = sighting.cell, sighting.failure
    if rerun := failure.rerun or cell.rerun:
        yield rerun
    arguments = arguments_for(cell, failure)
    # Neither command takes a limit for a bug, a folder of wheels or a published package.
    is_own = not (cell.wheel or cell.published)
    if not (arguments and is_of_tests(cell) and is_own) or failure.outcome.is_limit:
        return
    crashes_alone = bool(failure.alone and failure.alone.is_fatal)
    request, found = cell.request, cell.environment
    has_releases = not (request.image or is_path(request.python or ""))
    is_short = crashes_alone or (failure.after_arguments and failure.outcome.is_fatal)
    if broken := _broken_since(against, sighting):
        yield from _bisection_of_commits(broken)
    elif is_short and found and has_releases and found.provider != "apt":
        series = found.release.spelled(found.release.series)
        yield replace(arguments, python=(series,)).text("bisect")
    if crashes_alone:
        yield arguments.text("reduce")
    elif failure.alone is Outcome.PASS or (
        failure.during is Phase.EXIT and failure.outcome.is_fatal
    ):
        yield arguments.text("reduce", ("--test", failure.id))


def _broken_since(against: Comparison | None, sighting: Sighting) -> Difference | None:
    """Return the difference that shows the failure to be new since the commit, if one does."""
    for difference in against.differences if against else ():
        is_its_own = (difference.id, difference.test) == (sighting.cell.id, sighting.failure.id)
        if is_its_own and difference.effect is Effect.BREAKS:
            return difference
    return None


def _bisection_of_commits(broken: Difference) -> Iterator[str]:
    """Yield the `bisect --git` command, unless the test is new or the edits are uncommitted."""
    old, new = broken.old, broken.new
    if old and new:
        causes = [cause for cause in between(old, new) if cause.axis == "project"]
        commands = locating(new, causes, old) if causes else ()
        yield from (command for command in commands if command != new.rerun)


def count_lines(cells: Sequence[CellResult]) -> Iterator[Line]:
    heading, *rows = aligned([[cells[0].repro, "Python", "result", "tests"], *count_rows(cells)])
    yield heading, "bold"
    for cell, row in zip(cells, rows, strict=True):
        yield row, "red" if cell.needs_attention else "yellow" if cell.outcome.skipped else "green"
    yield "", ""


def failure_lines(
    cells: Sequence[CellResult], places: dict[str, str], against: Comparison | None
) -> Iterator[Line]:
    groups = failure_groups(cells)
    for number, (signature, tests) in enumerate(groups.items()):
        first = next(iter(tests.values()))[0]
        if number >= _GROUPS_SHOWN and not first.failure.outcome.is_fatal:
            yield f"and {len(groups) - number:,} more kinds of failure, in the results file", "red"
            yield "", ""
            return
        yield signature, "bold red"
        yield from stack_lines(first.failure)
        for sightings in list(tests.values())[:_TESTS_SHOWN]:
            yield f"  {where_of(sightings[0].failure)}: {environments_of(sightings, places)}", ""
            yield from ((f"    - {remark}", "") for remark in remarks_on(sightings, places))
        if len(tests) > _TESTS_SHOWN:
            yield f"  and {len(tests) - _TESTS_SHOWN:,} more", ""
        yield from ((f"    {command}", "cyan") for command in commands_for(first, against))
        yield "", ""


def stack_lines(failure: CellResult | SuiteFailure) -> Iterator[Line]:
    lines = [
        *map(str, failure.frames[:FRAMES_SHOWN]),
        *python_lines(failure.python_stack),
        *tops_of_cause(failure.cause),
    ]
    return ((f"    {line}", "dim") for line in lines)
