"""A run as one HTML page that needs nothing else. Its parts are in page/."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.resources import files
from itertools import groupby

import jinja2
import msgspec
from packaging.version import Version

from crashmatrix.model.results import CellResult
from crashmatrix.model.suites import as_cell, where_of
from crashmatrix.model.text import counted, listed, printable
from crashmatrix.model.vocabulary import Outcome, Verdict
from crashmatrix.reports import ranges, suites, summary
from crashmatrix.reports.order import Grid, by_repro, column_of
from crashmatrix.reports.ranges import Strip, failed
from crashmatrix.reports.runs import Run

# Of stacks and output, so that a browser still opens the page. Equal texts count once.
MAX_EVIDENCE = 20_000_000
_POLICY = "default-src 'none'; img-src data:; style-src {style}; script-src {script}"
_LEFT_OUT = "Left out of this page for size. The results file has it."


def html(run: Run, max_evidence: int = MAX_EVIDENCE) -> str:
    cells = run.cells
    style, script = _part("report.css"), _part("report.js")
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    layout = Grid(cells)
    verdicts, outcomes = Counter(c.verdict for c in cells), Counter(c.outcome for c in cells)
    signatures = summary.by_signature(cells)
    return environment.from_string(_part("report.html")).render(
        run=run,
        summary=summary,
        counted=counted,
        listed=listed,
        by_repro=by_repro,
        tone=_tone,
        numbers={cell.id: number for number, cell in enumerate(cells)},
        layout=layout,
        repros={repro: list(rows) for repro, rows in groupby(layout.rows, key=lambda row: row[0])},
        timelines=[_Timeline.of(own) for own in by_repro(cells).values()],
        signatures=sorted(signatures.items(), key=lambda item: min(map(_urgency, item[1]))),
        verdicts={each: verdicts[each] for each in Verdict if verdicts[each]},
        outcomes={each: outcomes[each] for each in Outcome if outcomes[each]},
        style=style,
        script=script,
        policy=_POLICY.format(style=_hash(style), script=_hash(script)),
        details=_details(cells, max_evidence),
    )


class _Timeline(msgspec.Struct, frozen=True):
    """The strips of one repro, over the releases that any of them has."""

    repro: str
    strips: list[Strip]
    series: dict[str, list[Version]]

    @classmethod
    def of(cls, cells: Sequence[CellResult]) -> "_Timeline":
        strips = list(_worth_showing(list(ranges.strips(cells))))
        releases = sorted({release for strip in strips for release in strip.cells})
        series = groupby(releases, key=lambda release: f"{release.major}.{release.minor}")
        return cls(cells[0].repro, strips, {name: list(group) for name, group in series})


def _worth_showing(strips: Sequence[Strip]) -> Iterator[Strip]:
    """A strip of one release is no range. It is shown where the others would hide its failure."""
    seen: dict[str, set[Outcome]] = {}
    for strip in strips:
        if len(strip.cells) > 1:
            seen.setdefault(strip.row, set()).update(span.outcome for span in strip.failures)
    for strip in strips:
        news = {span.outcome for span in strip.failures} - seen.get(strip.row, set())
        unexpected = any(cell.verdict.unexpected for cell in strip.cells.values())
        if len(strip.cells) > 1 or strip.row not in seen or news or unexpected:
            yield strip


def _tone(outcome: Outcome) -> str:
    if failed(outcome):
        return "crash" if outcome.crashed else "fail"
    return str(outcome)


def _urgency(cell: CellResult) -> tuple[bool, ...]:
    """Lowest first."""
    return not cell.needs_attention, not cell.outcome.crashed, not failed(cell.outcome)


def _details(cells: Sequence[CellResult], room: int) -> str:
    """JSON for the detail panel, in which a number stands for one of `texts`."""
    texts: dict[str, int] = {}

    def number(text: str) -> int:
        return texts.setdefault(text, len(texts))

    evidence: dict[str, list[tuple[int, int]]] = {}
    for cell in sorted(cells, key=_urgency):
        for title, text in _evidence(cell):
            if text not in texts:
                room -= len(text)
            kept = text if room >= 0 or text in texts else _LEFT_OUT
            evidence.setdefault(cell.id, []).append((number(title), number(kept)))
    described = [
        {
            "id": number(cell.id),
            "column": number(column_of(cell.request)),
            "outcome": cell.outcome,
            "verdict": cell.verdict,
            "tone": _tone(cell.outcome),
            "flaky": cell.flaky,
            "rerun": number(cell.rerun),
            "facts": [(number(name), number(fact)) for name, fact in _facts(cell) if fact],
            "evidence": evidence.get(cell.id, []),
        }
        for cell in cells
    ]
    encoded = msgspec.json.encode({"texts": list(map(printable, texts)), "cells": described})
    # Inside a script element, only "<" can begin anything.
    return encoded.decode().replace("<", "\\u003c")


def _facts(cell: CellResult) -> Iterator[tuple[str, str | None]]:
    if not cell.outcome.skipped:
        yield "Expected", summary.expectation_of(cell) + (" (flaky)" if cell.expected_flaky else "")
    if cell.tests:
        yield "Tests", suites.counts_of(cell)
        failures = (f"{where_of(each)}: {each.signature}" for each in cell.tests.failures)
        yield "Failures", "\n".join(failures)
    yield "Signature", cell.signature
    yield "Cause" if cell.cause else "Message", cell.message
    if cell.runs > 1:
        yield "Repeats", ", ".join(f"{count} {outcome}" for outcome, count in cell.counts.items())
    status = "" if cell.exit_code is None else f"exit status {cell.exit_code}"
    yield "Ended with", (cell.signal or status) + (" in a child process" if cell.child else "")
    yield "Time", f"{cell.seconds:.2f} s" if cell.seconds else ""
    yield "Environment", summary.environment_of(cell)
    yield "Packages", ", ".join(f"{name} {version}" for name, version in cell.packages.items())
    yield "Compiler", cell.compiler
    yield "Notes", "\n".join(cell.notes)


def _evidence(cell: CellResult) -> Iterator[tuple[str, str]]:
    for title, frames in summary.stacks_of(cell):
        yield title, "\n".join(map(str, frames))
    for failure in cell.tests.failures if cell.tests else ():
        stacks = summary.stacks_of(as_cell(cell, failure))
        lines = [failure.message, suites.alone_text(failure), failure.details]
        lines += (f"{title}:\n" + "\n".join(map(str, frames)) for title, frames in stacks)
        yield where_of(failure), "\n".join(filter(None, (*lines, failure.rerun)))
    yield from summary.outputs_of(cell)


def _part(name: str) -> str:
    return (files("crashmatrix.reports") / "page" / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
