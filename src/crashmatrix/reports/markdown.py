"""A run as GitHub's Markdown, for a job summary or a README."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from crashmatrix.model.results import CellResult
from crashmatrix.model.suites import as_cell, where_of
from crashmatrix.model.text import counted, listed
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports import markup, outline, suites, wheels
from crashmatrix.reports.breakage import text as breakage
from crashmatrix.reports.markup import code, fenced, folded, words
from crashmatrix.reports.order import Grid, by_repro
from crashmatrix.reports.runs import Run
from crashmatrix.reports.summary import (
    and_more,
    by_signature,
    caveats_of,
    counts_line,
    expectation_of,
    expected_findings,
    folded_stack,
    origin_of,
    other_failures,
    outcome_with_rate,
    outputs_of,
    packaged_libraries,
    skip_reasons,
    skipped_cells,
    stacks_of,
    unexpected_groups,
)

# GitHub drops a job summary of more than 1 MiB. This leaves room for a diff beside the report.
MAX_BYTES = 900_000
_CELLS_SHOWN = 10
_FRAMES_SHOWN = 12
_OUTPUT_SHOWN = 1500
_MAX_COLUMNS = 14
_MAX_ROWS = 200
_LEFT_OUT = markup.alert(
    "NOTE", "The rest of this section is left out for size. `--format html` has every cell."
)
_LEGEND = (
    "A failure is in **bold**, whether expected or not. "
    "❗ marks an outcome that the repro does not expect. "
    "An outcome in _italics_ means that the repro did not run there."
)


def markdown(run: Run, limit: int = MAX_BYTES) -> str:
    if run.is_only_an_answer:
        return "".join(f"{fenced(answer.text)}\n" for answer in run.answers)
    cells, repros = run.cells, by_repro(run.cells)
    blocks = ["# crashmatrix results"]
    if not run.complete:
        reasons = listed([words(reason) for reason in run.incomplete])
        blocks.append(markup.alert("CAUTION", f"**INCOMPLETE RUN:** {reasons}"))
    blocks += (f"**{words(breakage.headline(found))}**" for found in run.breakage)
    if lead := outline.headline_of_run(run, quote=words):
        blocks.append(f"**{lead}**")
    blocks += [f"**{counts_line(cells)}**", words(origin_of(run))]
    left_out = [f"- {code(note)}" for note in run.notes]
    # Each section may fill a share of the room that is left, so that none crowds out the others.
    sections = (
        ("Answer", 0.2, [fenced(answer.text) for answer in run.answers]),
        *(
            (f"What {words(found.python)} breaks", 0.2, list(breakage.blocks(found)))
            for found in run.breakage
        ),
        ("Wheels", 0.1, wheels.wheel_blocks(run)),
        ("Summary", 0.3, list(_summary(cells))),
        ("Tests", 0.4, list(_tests(run))),
        (
            "Unexpected",
            0.25,
            list(_unexpected([cell for cell in cells if not suites.has_failed_tests(cell)])),
        ),
        ("Not tested", 0.1, [*left_out, *_skipped(cells, Outcome.ERROR, Outcome.UNAVAILABLE)]),
        ("Found by checks", 0.1, list(_reasons("expected", expected_findings(cells)))),
        ("Notes", 0.1, list(_reasons("note", caveats_of(cells)))),
        ("Repros", 0.8, list(_repros(repros))),
        ("Signatures", 0.5, list(_signatures(cells))),
        ("Unsupported", 0.9, list(_skipped(cells, Outcome.UNSUPPORTED))),
    )
    for title, share, parts in sections:
        if parts:
            blocks.append(f"## {title}")
            blocks += markup.within(int((limit - markup.size_of(blocks)) * share), parts, _LEFT_OUT)
    return markup.document(blocks)


def _tests(run: Run) -> Iterator[str]:
    cells, tested = run.cells, suites.cells_with_tests(run.cells)
    rows = (list(map(words, row)) for row in suites.count_rows(tested))
    yield from _tables(["environment", "Python", "result", "tests"], rows)
    places = suites.places_of(tested)
    for signature, tests in suites.failure_groups(filter(suites.has_failed_tests, cells)).items():
        lines = []
        for sightings in list(tests.values())[:_CELLS_SHOWN]:
            environments = suites.environments_of(sightings, places)
            lines.append(f"- {code(where_of(sightings[0].failure))}: {words(environments)}")
            lines += [f"  - {words(remark)}" for remark in suites.remarks_on(sightings, places)]
        if len(tests) > _CELLS_SHOWN:
            lines.append(f"- and {counted(len(tests) - _CELLS_SHOWN, 'more test')}")
        first = next(iter(tests.values()))[0]
        parts = [f"### {code(signature)}", "\n".join(lines)]
        if commands := "\n".join(suites.commands_for(first, run.against)):
            parts.append(fenced(commands, "sh"))
        if evidence := "\n\n".join(_evidence(as_cell(first.cell, first.failure))):
            parts.append(folded("Stacks and output of the first", evidence))
        yield "\n\n".join(parts)


def _unexpected(cells: Sequence[CellResult]) -> Iterator[str]:
    for title, group in unexpected_groups(cells).items():
        first = group[0]
        lines = []
        for cell in group[:_CELLS_SHOWN]:
            lines.append(
                f"- **unexpected**: {code(cell.id)}: {outcome_with_rate(cell)}, "
                f"expected {expectation_of(cell)}"
            )
            lines += [f"  - {words(note)}" for note in cell.notes]
        if len(group) > _CELLS_SHOWN:
            lines.append(f"- and {counted(len(group) - _CELLS_SHOWN, 'more cell')}")
        parts = [f"### {words(title) if not first.signature else code(title)}", "\n".join(lines)]
        if first.cause:
            parts.append(code(first.message))
        if first.rerun:
            parts.append(fenced(first.rerun, "sh"))
        if evidence := "\n\n".join(_evidence(first)):
            parts.append(folded("Stacks and output of the first", evidence))
        yield "\n\n".join(parts)


def _evidence(cell: CellResult) -> Iterator[str]:
    if cell.message and not cell.cause:
        yield code(cell.message)
    for title, frames in stacks_of(cell)[: None if cell.cause else 2]:
        lines = folded_stack(frames)
        more = ["..."] if len(lines) > _FRAMES_SHOWN else []
        yield f"{title}:"
        yield fenced("\n".join([*lines[:_FRAMES_SHOWN], *more]))
    if libraries := packaged_libraries(cell):
        yield from ("The packages' native libraries, in load order:", fenced(libraries))
    for title, output in outputs_of(cell):
        yield f"{title}, its end:" if len(output) > _OUTPUT_SHOWN else f"{title}:"
        yield fenced(_end_of(output))


def _end_of(output: str) -> str:
    """Return the last whole lines of long output, or the end of its last line."""
    if len(output) <= _OUTPUT_SHOWN:
        return output
    end = output[-_OUTPUT_SHOWN:].rstrip()
    return end.partition("\n")[2] or end


def _skipped(cells: Sequence[CellResult], *outcomes: Outcome) -> Iterator[str]:
    for outcome in outcomes:
        yield from _reasons(outcome, skip_reasons(cells, outcome))


def _reasons(title: str, reasons: dict[str, list[CellResult]]) -> Iterator[str]:
    for reason, group in reasons.items():
        if title == Outcome.UNAVAILABLE:
            yield f"- {title}: {words(skipped_cells(group))}: {code(reason)}"
        else:
            yield f"- {title}: {code(group[0].id)}{and_more(group)}: {code(reason)}"


def _repros(repros: dict[str, list[CellResult]]) -> Iterator[str]:
    if repros:
        yield _LEGEND
    for repro, cells in repros.items():
        yield f"### {words(repro)}"
        yield from _grids(Grid(cells))


def _tables(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """Yield a long table as several, so that the size limit drops only some rows."""
    rest = iter(rows)
    while piece := list(islice(rest, _MAX_ROWS)):
        yield markup.table(headings, piece)


def _summary(cells: Sequence[CellResult]) -> Iterator[str]:
    rows = []
    for repro, entries in outline.entries_by_repro(cells).items():
        for entry in entries:
            name = f"{words(repro)}: {words(entry.title)}" if entry.title else words(repro)
            status = outline.status_of(entry.cells)
            verdict = status if status == outline.AS_EXPECTED else f"❗ **{status}**"
            rows.append([name, verdict, "; ".join(words(str(phrase)) for phrase in entry.phrases)])
    return _tables(["repro and case", "verdict", "where and how"], rows)


def _grids(layout: Grid) -> Iterator[str]:
    rows = [(_row_title(row, cells), cells) for (_, row), cells in layout.rows.items()]
    headings = {column: _heading(layout, column) for column in layout.columns}
    table_rows = []
    if len(rows) < min(len(headings), _MAX_COLUMNS // 2):
        for column, heading in headings.items():
            table_rows.append([heading, *(_mark(cells.get(column)) for _, cells in rows)])
        yield from _tables(["environment", *(title for title, _ in rows)], table_rows)
        return
    columns = list(headings)
    for start in range(0, len(columns), _MAX_COLUMNS):
        band = columns[start : start + _MAX_COLUMNS]
        table_rows = []
        for title, cells in rows:
            table_rows.append([title, *(_mark(cells.get(column)) for column in band)])
        yield from _tables(["case", *(headings[column] for column in band)], table_rows)


def _row_title(row: str, cells: dict[str, CellResult]) -> str:
    return f"{words(row)} (control)" if any(cell.control for cell in cells.values()) else words(row)


def _heading(layout: Grid, column: str) -> str:
    """Return a column's heading, with the release that a request such as `3.13` resolved to."""
    release = layout.release_in(column)
    return words(" ".join(layout.columns[column])) + (f" ({words(release)})" if release else "")


def _mark(cell: CellResult | None) -> str:
    if cell is None:
        return ""
    if cell.outcome.skipped:
        return f"_{cell.outcome}_"
    word = str(cell.outcome) if cell.outcome is Outcome.PASS else f"**{cell.outcome}**"
    if cell.flaky:
        others = "".join(
            f"; **{outcome}** {cell.counts[outcome]}" for outcome in other_failures(cell)
        )
        word += f" (flaky, {cell.counts[cell.outcome]}/{cell.runs}{others})"
    if cell.older_than:
        word += " (older)"
    return f"❗ {word}" if cell.verdict.unexpected else word


def _signatures(cells: Sequence[CellResult]) -> Iterator[str]:
    if groups := by_signature(cells):
        yield from _tables(
            ["signature", "cells", "repros"],
            (
                [code(signature), str(len(group)), listed(list(map(words, by_repro(group))))]
                for signature, group in groups.items()
            ),
        )
