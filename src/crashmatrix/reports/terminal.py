"""A run's summary in a terminal: where each repro fails, what needs attention, and the counts."""

from collections.abc import Iterator, Sequence
from typing import TextIO

from crashmatrix.model.results import CellResult
from crashmatrix.model.suites import is_of_tests
from crashmatrix.model.text import listed, one_line
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports import outline, prose
from crashmatrix.reports.against import comparison_lines
from crashmatrix.reports.breakage import text as breakage
from crashmatrix.reports.grid import grid
from crashmatrix.reports.markup import document, words
from crashmatrix.reports.order import by_repro
from crashmatrix.reports.overview import overview
from crashmatrix.reports.ranges import place_of
from crashmatrix.reports.runs import Run
from crashmatrix.reports.screen import Line, print_lines, print_spans, width_of
from crashmatrix.reports.suites import (
    cells_with_tests,
    count_lines,
    failure_lines,
    has_failed_tests,
    headline,
    places_of,
    stack_lines,
)
from crashmatrix.reports.summary import (
    and_more,
    by_signature,
    caveats_of,
    counts_line,
    exit_status,
    expectation_of,
    expected_findings,
    incomplete_line,
    outcome_with_rate,
    skip_reasons,
    skipped_cells,
    unexpected_groups,
)
from crashmatrix.reports.wheels import wheel_blocks

_MAX_REASONS, _MAX_ROUTINE_REASONS = 12, 3
# Without the grid, so many signatures get their stack, and so many cells of each are named.
_STACKS_SHOWN, _CELLS_SHOWN = 3, 2
_WHERE_CELLS_ARE = "`crashmatrix report --grid` shows each cell, with its failures and notes."
_WHERE_REASONS_ARE = " (--grid says why)"


def print_run(file: TextIO, run: Run, *, with_grid: bool = False) -> None:
    """Print a run's summary. With `with_grid`, add the grid and name every unexpected cell."""
    cells, width = run.cells, width_of(file)
    if run.against:
        print_lines(file, comparison_lines(run.against, cells, width if file.isatty() else None))
    for found in run.breakage:
        print_lines(file, _prose([words(breakage.headline(found)), *breakage.blocks(found)]))
    if run.breakage and not with_grid and not (cells := tuple(run.uncompared_cells)):
        notes = [(note, "yellow") for note in run.notes]
        print_lines(file, [*notes, (_WHERE_CELLS_ARE, "dim")])
        return
    suites = cells_with_tests(cells)
    tested = list(filter(is_of_tests, cells))
    if tested and not (run.against or run.answers or run.breakage or run.wheels):
        style = "bold green" if exit_status(tested, strict=True) == 0 else "bold red"
        print_lines(file, [(one_line(headline(tested)), style), ("", "")])
    if others := [cell for cell in cells if not is_of_tests(cell)]:
        style = "bold red" if outline.needs_attention(others) else "bold green"
        print_lines(file, [(one_line(outline.headline(others)), style), ("", "")])
        print_spans(file, overview(others, width))
        if with_grid:
            rule = "─" if (file.encoding or "utf-8").lower().startswith("utf") else "-"
            print_spans(file, grid(others, width, rule))
    lines = [
        *_prose(wheel_blocks(run)),
        *(count_lines(suites) if suites else ()),
        *(_signatures(cells) if with_grid else ()),
        *failure_lines(list(filter(has_failed_tests, cells)), places_of(suites), run.against),
        *_unexpected([cell for cell in cells if not has_failed_tests(cell)], with_grid=with_grid),
        *(_flaky(cells) if with_grid else ()),
        *_reasons("found, as expected", expected_findings(cells)),
        *_reasons("note", caveats_of(cells)),
    ]
    has_run = not all(cell.outcome.skipped for cell in cells)
    counts = counts_line(cells)
    unsupported = skip_reasons(cells, Outcome.UNSUPPORTED)
    if has_run and not with_grid and len(unsupported) > _MAX_ROUTINE_REASONS:
        if len(counts + _WHERE_REASONS_ARE) <= width:
            counts += _WHERE_REASONS_ARE
    else:
        lines += _reasons(Outcome.UNSUPPORTED, unsupported)
    for outcome in (Outcome.ERROR, Outcome.UNAVAILABLE):
        lines += _reasons(outcome, skip_reasons(cells, outcome))
    lines += ((note, "yellow") for note in run.notes)
    lines.append((counts, "bold red" if any(cell.needs_attention for cell in cells) else "bold"))
    print_lines(file, lines)


def print_report(file: TextIO, run: Run, *, with_grid: bool = False) -> None:
    """Print a stored run, with any warning that it is incomplete both first and last."""
    warning = [] if run.complete else [(incomplete_line(run), "bold red")]
    print_lines(file, [*warning, ("", "")] if warning else [])
    print_lines(file, ((answer.text.rstrip() + "\n", "") for answer in run.answers))
    # The answer of `--against` has no stacks or commands of its own.
    needs_cells = all(answer.command == "against" for answer in run.answers)
    if needs_cells or (with_grid and run.cells):
        print_run(file, run, with_grid=with_grid)
    elif run.cells:
        print_lines(file, [(counts_line(run.cells), "bold")])
    print_lines(file, warning)


def _prose(blocks: Sequence[str]) -> list[Line]:
    """Lay out blocks of Markdown, with a blank line after them."""
    return [*prose.terminal_lines(document(blocks)), ("", "")] if blocks else []


def _signatures(cells: Sequence[CellResult]) -> Iterator[Line]:
    if groups := by_signature(cell for cell in cells if not cell.verdict.unexpected):
        yield "expected failures, by signature", "bold"
        for signature, group in groups.items():
            yield f"{len(group):5}  {listed(list(by_repro(group)), 3)}: {signature}", ""
        yield "", ""


def _unexpected(cells: Sequence[CellResult], *, with_grid: bool) -> Iterator[Line]:
    repros = by_repro(cells)
    for number, (signature, group) in enumerate(unexpected_groups(cells).items()):
        yield signature, "bold red"
        if with_grid or number < _STACKS_SHOWN:
            yield from stack_lines(group[0])
        named = group if with_grid or len(group) <= _CELLS_SHOWN else group[:1]
        for cell in named:
            expected = expectation_of(cell)
            yield f"  unexpected: {cell.id}: {outcome_with_rate(cell)}, expected {expected}", ""
            for detail in filter(None, (cell.message, *cell.notes)):
                yield f"    - {' '.join(detail.splitlines())}", ""
            if cell.rerun:
                yield f"    {cell.rerun}", "cyan"
        for repro, rest in by_repro(group[len(named) :]).items():
            where = place_of(rest, repros[repro])
            yield f"  and {len(rest):,} more of {one_line(repro)}, {where}", ""
        yield "", ""


def _flaky(cells: Sequence[CellResult]) -> Iterator[Line]:
    for cell in cells:
        if cell.flaky and not cell.verdict.unexpected:
            yield f"{cell.id}: {outcome_with_rate(cell)}", "yellow"


def _reasons(title: str, reasons: dict[str, list[CellResult]]) -> Iterator[Line]:
    """Yield each reason once, under `title`, with the cells that it applies to."""
    style = "bold red" if title == Outcome.ERROR else "yellow"
    for reason, group in list(reasons.items())[:_MAX_REASONS]:
        if title == Outcome.UNAVAILABLE:
            yield f"{title}: {skipped_cells(group)}", style
        else:
            yield f"{title}: {group[0].id}{and_more(group)}", style
        yield f"    - {one_line(reason)}", ""
        if title == Outcome.ERROR and group[0].rerun:
            yield f"    {group[0].rerun}", "cyan"
    if (left := len(reasons) - _MAX_REASONS) > 0:
        yield f"{title}: {left} more reasons are in the results file", style
    if reasons and title != Outcome.UNAVAILABLE:  # the counts follow, and belong with those
        yield "", ""
