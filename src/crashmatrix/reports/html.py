"""A run as one HTML page that needs nothing else. Its parts are in page/."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.resources import files

import jinja2
import msgspec

from crashmatrix.model.results import CellResult
from crashmatrix.model.suites import as_cell, is_of_tests, where_of
from crashmatrix.model.text import counted, listed, printable
from crashmatrix.model.vocabulary import Outcome, Verdict
from crashmatrix.reports import outline, ranges, suites, summary, wheels
from crashmatrix.reports.answers import lead_as_html, to_copy
from crashmatrix.reports.breakage import text as breakage
from crashmatrix.reports.markup import document
from crashmatrix.reports.order import Grid, by_repro, column_of, rows_by_repro
from crashmatrix.reports.picture import Mark, strips_of, tone_of, urgency
from crashmatrix.reports.runs import Run

# The most characters of stacks and output, so that a browser still opens the page.
MAX_EVIDENCE = 20_000_000
_POLICY = "default-src 'none'; img-src data:; style-src {style}; script-src {script}"
_SCRIPTS = ("views.js", "detail.js", "keyboard.js", "address.js")
_VERDICTS = tuple(dict.fromkeys(verdict.in_words for verdict in Verdict))
_LEFT_OUT = "Left out of this page for size. The results file has it."


def html(run: Run, max_evidence: int = MAX_EVIDENCE) -> str:
    cells = run.cells
    style, script = _part("report.css"), "".join(map(_part, _SCRIPTS))
    layout, repros = Grid(cells), by_repro(cells)
    verdicts = Counter(cell.verdict.in_words for cell in cells)
    outcomes = Counter(cell.outcome for cell in cells)
    signatures = summary.by_signature(cells)
    return _template().render(
        run=run,
        summary=summary,
        counted=counted,
        listed=listed,
        by_repro=by_repro,
        tone=tone_of,
        Mark=Mark,
        numbers={cell.id: number for number, cell in enumerate(cells)},
        layout=layout,
        repros=repros,
        noun=_noun_for(run),
        rows_of=rows_by_repro(layout.rows),
        headline=outline.headline_of_run(run),
        outline=outline,
        ranges=ranges,
        suites=suites,
        strips_of=strips_of,
        where_of=where_of,
        lead_as_html=lead_as_html,
        to_copy=to_copy,
        breakage=breakage,
        document=document,
        wheels=wheels.wheel_blocks(run),
        signatures=sorted(signatures.items(), key=lambda item: min(map(urgency, item[1]))),
        verdicts={word: verdicts[word] for word in _VERDICTS if verdicts[word]},
        outcomes={outcome: outcomes[outcome] for outcome in Outcome if outcomes[outcome]},
        style=style,
        script=script,
        policy=_POLICY.format(style=_hash(style), script=_hash(script)),
        details=_details(cells, max_evidence),
    )


def _noun_for(run: Run) -> str:
    """Return the word for the things that the run has tested."""
    if run.published:
        return "package"
    is_stress = any(answer.command == "stress" for answer in run.answers)
    return "project" if is_stress or all(map(is_of_tests, run.cells)) else "repro"


def _details(cells: Sequence[CellResult], room: int) -> str:
    """Return the detail panel's JSON. Each text is stored once, and referred to by its index."""
    texts: dict[str, int] = {}

    def number(text: str) -> int:
        return texts.setdefault(text, len(texts))

    evidence: dict[str, list[tuple[int, int]]] = {}
    for cell in sorted(cells, key=urgency):
        for title, text in _evidence(cell):
            if text not in texts:
                room -= len(text)
            kept = text if room >= 0 or text in texts else _LEFT_OUT
            evidence.setdefault(cell.id, []).append((number(title), number(kept)))
    # Libraries matter least, so they get the room that is left.
    libraries: dict[str, int] = {}
    for cell in sorted((cell for cell in cells if cell.libraries), key=urgency):
        text = "\n".join(summary.library_lines(cell.libraries))
        if text not in texts:
            room -= len(text)
        libraries[cell.id] = number(text if room >= 0 or text in texts else _LEFT_OUT)
    described = [
        {
            "id": number(cell.id),
            "column": number(column_of(cell.request)),
            "outcome": cell.outcome,
            "verdict": cell.verdict.in_words,
            "tone": tone_of(cell.outcome),
            "flaky": cell.flaky,
            "unexpected": cell.verdict.unexpected,
            "tags": number(" ".join(_tags(cell))),
            "rerun": number(cell.rerun),
            "facts": [(number(name), number(fact)) for name, fact in _facts(cell) if fact],
            "evidence": evidence.get(cell.id, []),
            "libraries": libraries.get(cell.id),
        }
        for cell in cells
    ]
    encoded = msgspec.json.encode({"texts": list(map(printable, texts)), "cells": described})
    # Inside a script element, only "<" can begin anything.
    return encoded.decode().replace("<", "\\u003c")


def _tags(cell: CellResult) -> Iterator[str]:
    """Yield further words by which the page's search finds a cell."""
    yield from (cell.outcome, *cell.counts, cell.verdict)
    traits = {
        "unexpected": cell.verdict.unexpected,
        "control": cell.control,
        "flaky": cell.flaky,
        "crashed crashes": any(outcome.crashed for outcome in (cell.outcome, *cell.counts)),
        "hangs hung": Outcome.TIMEOUT in (cell.outcome, *cell.counts),
    }
    yield from (word for word, holds in traits.items() if holds)
    if arch := cell.environment.arch if cell.environment else cell.request.arch:
        yield from (arch, arch.debian, arch.replace("_", "-"))


def _facts(cell: CellResult) -> Iterator[tuple[str, str | None]]:
    """Yield the labelled values at the top of a cell's detail panel."""
    if not cell.outcome.skipped:
        yield "Expected", summary.expectation_of(cell) + (" (flaky)" if cell.expected_flaky else "")
    if cell.tests:
        yield "Tests", suites.counts_of(cell)
        failures = (f"{where_of(test)}: {test.signature}" for test in cell.tests.failures)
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
    """Yield a cell's stacks and output, each with its title."""
    for title, frames in summary.stacks_of(cell):
        yield title, "\n".join(summary.folded_stack(frames))
    for failure in cell.tests.failures if cell.tests else ():
        stacks = summary.stacks_of(as_cell(cell, failure))
        lines = [failure.message, suites.alone_text(failure), failure.details]
        for title, frames in stacks:
            lines += [f"{title}:", *summary.folded_stack(frames)]
        yield where_of(failure), "\n".join(filter(None, lines))
        if failure.rerun:
            yield "Run that test again", failure.rerun
    yield from summary.outputs_of(cell)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    return environment.from_string(_part("report.html"))


def _part(name: str) -> str:
    return (files("crashmatrix.reports") / "page" / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
