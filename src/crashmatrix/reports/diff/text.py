"""A diff for a terminal, as Markdown and as JSON."""

from collections.abc import Callable, Iterator

import msgspec

from crashmatrix.model.results import CellResult
from crashmatrix.model.text import counted, listed, one_line, printable_json
from crashmatrix.reports import markup
from crashmatrix.reports.diff.compare import CellChange, Diff
from crashmatrix.reports.diff.kinds import ChangeKind, explanation, second_crashes
from crashmatrix.reports.markup import code, fenced, words
from crashmatrix.reports.runs import SCHEMA
from crashmatrix.reports.screen import Line
from crashmatrix.reports.summary import (
    counts_line,
    expectation_of,
    incomplete_line,
    outcome_with_rate,
)

# GitHub refuses an issue of more than 65,536 characters.
MAX_BYTES = 60_000
_LEFT_OUT = "More are left out for size; `crashmatrix diff` without `--format` lists them all."
_NO_CAUSE = (
    "nothing recorded about the environment differs, "
    "so the repro or the machine changed, or it is flaky"
)
_ABOUT = {"project": "the project ", "build requirement": "built with "}
_STYLES = {
    ChangeKind.FIXED: "bold green",
    ChangeKind.APPEARED: "bold",
    ChangeKind.NOT_RUN: "bold yellow",
}

# Puts a program's text into a line.
Quote = Callable[[str], str]


def terminal_lines(diff: Diff) -> Iterator[Line]:
    warnings = [(warning, "bold red") for warning in _warnings(diff)]
    yield from warnings
    yield _headline(diff), "bold"
    yield "", ""
    for kind, changes in diff.by_kind().items():
        yield f"{kind} ({len(changes):,})", _STYLES.get(kind, "bold red")
        for change in changes:
            yield f"  {_subject(change, one_line)}: {_transition(change)}", ""
            yield from ((f"    {detail}", "") for detail in _details(change, one_line))
            yield from ((f"    {command}", "cyan") for command in change.commands)
        yield "", ""
    if diff.doubts:
        yield f"not counted as changes ({len(diff.doubts):,})", "bold yellow"
        yield from (
            (f"  {one_line(doubt.id)}: {one_line(doubt.reason)}", "") for doubt in diff.doubts
        )
        yield "", ""
    yield f"OLD: {counts_line(diff.old.cells)}", "dim"
    yield f"NEW: {counts_line(diff.new.cells)}", "dim"
    yield from warnings


def markdown(diff: Diff, limit: int = MAX_BYTES) -> str:
    blocks = [f"## {_headline(diff)}"]
    blocks += [markup.alert("CAUTION", words(warning[:1000])) for warning in _warnings(diff)]
    old_counts = counts_line(diff.old.cells) if diff.old.cells else "no results"
    blocks.append(f"- Old: {old_counts}\n- New: {counts_line(diff.new.cells)}")
    sections = {str(kind): list(map(_block, group)) for kind, group in diff.by_kind().items()}
    if diff.doubts:
        sections["not counted as changes"] = [
            f"- {code(doubt.id)}: {words(doubt.reason)}" for doubt in diff.doubts
        ]
    for position, (title, parts) in enumerate(sections.items(), start=1):
        blocks.append(f"### {title.capitalize()} ({len(parts):,})")
        room = limit - markup.size_of(blocks)
        blocks += markup.within(room if position == len(sections) else room // 2, parts, _LEFT_OUT)
    return markup.document(blocks)


def document(diff: Diff) -> bytes:
    changes = [
        {
            "kind": change.kind,
            "id": change.id,
            "test": change.test,
            "conclusion": change.conclusion and change.conclusion.change,
            "exception": change.conclusion and change.conclusion.exception,
            "is_fix": bool(change.conclusion and change.conclusion.is_fix),
            "old": _side(change.old),
            "new": _side(change.new),
            "causes": change.causes,
            "commands": change.commands,
        }
        for change in diff.changes
    ]
    content = {
        "schema": SCHEMA,
        "summary": _headline(diff),
        "incomplete": {"old": diff.old.incomplete, "new": diff.new.incomplete},
        "changes": changes,
        "doubts": diff.doubts,
    }
    return printable_json(msgspec.json.encode(content)) + b"\n"


def _side(cell: CellResult | None) -> dict[str, object] | None:
    fields = ["outcome", "verdict", "signature", "other_signatures", "message", "counts"]
    fields += ["environment", "packages"]
    return {field: getattr(cell, field) for field in fields} if cell else None


def _warnings(diff: Diff) -> list[str]:
    lines = (incomplete_line(diff.new, "NEW RUN"), incomplete_line(diff.old, "OLD RUN"))
    return list(filter(None, lines))


def counts_by_kind(diff: Diff) -> list[str]:
    """Return a phrase such as "2 fixed" for each kind of change."""
    return [f"{len(group):,} {kind}" for kind, group in diff.by_kind().items()]


def _headline(diff: Diff) -> str:
    kinds = counts_by_kind(diff)
    return f"{counted(len(diff.changes), 'change')}: {', '.join(kinds)}" if kinds else "No changes"


def _block(change: CellChange) -> str:
    lines = [f"- {_subject(change, code)}: {_transition(change)}"]
    lines += [f"  - {detail}" for detail in _details(change, code)]
    commands = [fenced("\n".join(change.commands), "sh")] if change.commands else []
    return "\n\n".join(["\n".join(lines), *commands])


def _subject(change: CellChange, quote: Quote) -> str:
    return f"{quote(change.test)} in {quote(change.id)}" if change.test else quote(change.id)


def _transition(change: CellChange) -> str:
    if change.old is None and change.new and change.new.verdict.unexpected and not change.test:
        return f"{outcome_with_rate(change.new)}, expected {expectation_of(change.new)}"
    old, new = (outcome_with_rate(cell) if cell else "absent" for cell in (change.old, change.new))
    verdict = change.new.verdict if change.new else None
    return f"{old} → {new}" + (" (unexpected)" if verdict and verdict.unexpected else "")


def _details(change: CellChange, quote: Quote) -> Iterator[str]:
    for title, cell in (("was", change.old), ("now", change.new)):
        said = cell and (cell.message if cell.outcome.skipped else cell.signature)
        if cell and said and said != cell.outcome:
            yield f"{title}: {quote(said)}"
    if change.old and change.new:
        for signature in second_crashes(change.old, change.new):
            yield f"new in some runs, beside the earlier failure: {quote(signature)}"
    if change.conclusion and (meaning := explanation(change.conclusion, quote)):
        yield meaning
    if change.new and change.new.tests and (failures := change.new.tests.failures):
        yield f"failing: {listed([quote(failure.id) for failure in failures])}"
    for caveat in change.new.caveats if change.new else ():
        yield f"note: {quote(caveat)}"
    if change.neighbour:
        yield f"the release before it: {quote(change.neighbour.id)}: {change.neighbour.outcome}"
    causes = [
        f"{_ABOUT.get(cause.axis, '')}{quote(cause.name)} "
        f"{quote(cause.old or 'none')} → {quote(cause.new or 'none')}"
        for cause in change.causes
    ]
    if causes:
        yield f"likely cause: {listed(causes)}"
    elif change.kind not in (ChangeKind.APPEARED, ChangeKind.NOT_RUN):
        yield _NO_CAUSE
