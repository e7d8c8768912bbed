"""How a run ends in a terminal: the grid, what needs attention, and the counts."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from crashmatrix.model.results import CellResult
from crashmatrix.model.text import listed, one_line
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.against import comparison_lines
from crashmatrix.reports.grid import grid
from crashmatrix.reports.order import by_repro
from crashmatrix.reports.runs import Run
from crashmatrix.reports.screen import Line, print_lines, print_spans, width_of
from crashmatrix.reports.suites import (
    cells_with_tests,
    count_lines,
    failure_lines,
    has_failed_tests,
    is_of_tests,
    places_of,
    stack_lines,
)
from crashmatrix.reports.summary import (
    and_more,
    by_signature,
    caveats_of,
    counts_line,
    expectation_of,
    expected_findings,
    incomplete_line,
    outcome_with_rate,
    skip_reasons,
    unexpected_groups,
)

_MAX_REASONS = 12


def print_run(file: TextIO, run: Run, more: Iterable[Line] = ()) -> None:
    cells = run.cells
    suites = cells_with_tests(cells)
    if others := [cell for cell in cells if not is_of_tests(cell)]:
        rule = "─" if (file.encoding or "utf-8").lower().startswith("utf") else "-"
        print_spans(file, grid(others, width_of(file), rule))
    by_test = list(filter(has_failed_tests, cells))
    whole = [cell for cell in cells if not has_failed_tests(cell)]
    lines = [*more, *failure_lines(by_test, places_of(suites)), *_unexpected(whole), *_flaky(cells)]
    lines += _reasons("found, as expected", expected_findings(cells))
    lines += _reasons("note", caveats_of(cells))
    for outcome in (Outcome.ERROR, Outcome.UNAVAILABLE, Outcome.UNSUPPORTED):
        lines += _reasons(outcome, skip_reasons(cells, outcome))
    lines += ((note, "yellow") for note in run.notes)
    lines += count_lines(suites) if suites else ()
    lines.append((counts_line(cells), "bold"))
    if run.against:
        lines += [("", ""), *comparison_lines(run.against, cells)]
    print_lines(file, lines)


def print_report(file: TextIO, run: Run) -> None:
    """What a stored run lacks is said first and last."""
    warning = [] if run.complete else [(incomplete_line(run), "bold red")]
    print_lines(file, [*warning, ("", "")] if warning else [])
    print_run(file, run, _signatures(run.cells))
    print_lines(file, warning)


def _signatures(cells: Sequence[CellResult]) -> Iterator[Line]:
    if groups := by_signature(cell for cell in cells if not cell.verdict.unexpected):
        yield "expected failures, by signature", "bold"
        for signature, group in groups.items():
            yield f"{len(group):5}  {listed(list(by_repro(group)), 3)}: {signature}", ""
        yield "", ""


def _unexpected(cells: Sequence[CellResult]) -> Iterator[Line]:
    for signature, group in unexpected_groups(cells).items():
        yield signature, "bold red"
        yield from stack_lines(group[0])
        for cell in group:
            expected = expectation_of(cell)
            yield f"  {cell.verdict}: {cell.id}: {outcome_with_rate(cell)}, expected {expected}", ""
            for detail in filter(None, (cell.message, *cell.notes)):
                yield f"    - {' '.join(detail.splitlines())}", ""
            yield f"    {cell.rerun}", "cyan"
        yield "", ""


def _flaky(cells: Sequence[CellResult]) -> Iterator[Line]:
    for cell in cells:
        if cell.flaky and not cell.verdict.unexpected:
            yield f"{cell.id}: {outcome_with_rate(cell)}", "yellow"


def _reasons(title: str, reasons: dict[str, list[CellResult]]) -> Iterator[Line]:
    style = "bold red" if title == Outcome.ERROR else "yellow"
    for reason, group in list(reasons.items())[:_MAX_REASONS]:
        yield f"{title}: {group[0].id}{and_more(group)}", style
        yield f"    - {one_line(reason)}", ""
        if title == Outcome.ERROR:
            yield f"    {group[0].rerun}", "cyan"
    if (left := len(reasons) - _MAX_REASONS) > 0:
        yield f"{title}: {left} more reasons are in the results file", style
    if reasons:
        yield "", ""
