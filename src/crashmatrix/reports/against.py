"""The answer of `--against` in a terminal: a verdict, and a table of what is fixed and broken."""

from collections import Counter
from collections.abc import Iterator, Sequence

from crashmatrix.model.comparison import Comparison, Difference, Effect
from crashmatrix.model.results import CellResult
from crashmatrix.model.suites import is_of_tests
from crashmatrix.model.text import counted, listed, one_line
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.order import column_of
from crashmatrix.reports.screen import Line, aligned
from crashmatrix.reports.suites import places_of
from crashmatrix.reports.summary import exit_status, outcome_with_rate, short_row

_ROWS_SHOWN, _DROPS_SHOWN = 40, 5
_STORED_WIDTH = 80
_STYLES = {Effect.BREAKS: "bold red", Effect.FIXES: "green", Effect.UNKNOWN: "bold yellow"}


def comparison_text(found: Comparison, cells: Sequence[CellResult]) -> str:
    """Return the answer as it is stored with the run."""
    return "\n".join(text for text, _ in comparison_lines(found, cells, _STORED_WIDTH))


def comparison_lines(
    found: Comparison, cells: Sequence[CellResult], width: int | None = None
) -> Iterator[Line]:
    """Yield whether anything got worse than at the commit, and then a table of the differences.

    If the table is wider than `width`, each difference gets two lines instead.
    """
    by_id, places = {cell.id: cell for cell in cells}, places_of(cells)
    groups: dict[tuple[Effect, str, str, str, str], list[str]] = {}
    ordered = sorted(
        found.differences, key=lambda difference: list(Effect).index(difference.effect)
    )
    for difference in ordered:
        cell = by_id[difference.id]
        place = places[difference.id] if is_of_tests(cell) else column_of(cell.request)
        key = (
            difference.effect,
            _subject(difference, cell),
            _side(difference.old),
            _side(difference.new),
            difference.note,
        )
        groups.setdefault(key, []).append(place)
    counts, shown, rows = Counter[Effect](), [], []
    for (effect, subject, old, new, note), where in groups.items():
        counts[effect] += 1
        if counts[effect] <= (_DROPS_SHOWN if effect is Effect.DROPS else _ROWS_SHOWN):
            shown.append((effect, note))
            rows.append([effect, subject, old, new, listed(where, 12)])
    effects_and_subjects = {key[:2] for key in groups}
    yield _headline(found, Counter(effect for effect, _ in effects_and_subjects), cells)
    yield "", ""
    if rows:
        heading, *lines = aligned([["", "", found.revision, "working tree", "on"], *rows])
        if width and max(map(len, (heading, *lines))) > width:
            lines = [_in_two_lines(row, found.revision) for row in rows]
        else:
            yield heading, "bold"
        for line, (effect, note) in zip(lines, shown, strict=True):
            yield line, _STYLES.get(effect, "")
            if note:
                yield f"    - {note}", "dim"
        if left := counts.total() - len(rows):
            yield f"and {left:,} more, which --json has", ""
        yield "", ""


def _in_two_lines(row: Sequence[str], revision: str) -> str:
    effect, subject, old, new, where = map(one_line, row)
    return f"{effect} {subject}\n    on {where}: {old} at {revision}, {new} now"


def _headline(found: Comparison, counts: Counter[Effect], cells: Sequence[CellResult]) -> Line:
    """Give the verdict. `counts` has the number of tests or repros with each effect."""
    commit = f"{found.revision} ({found.commit[:12]})"
    are_tests = all(difference.test for difference in found.differences)
    parts = []
    for effect in filter(counts.get, Effect):
        is_verb = effect in (Effect.BREAKS, Effect.FIXES, Effect.CHANGES, Effect.DROPS)
        count = counted(counts[effect], "test") if are_tests and is_verb else f"{counts[effect]:,}"
        parts.append(f"{effect} {count}")
    totals = ", ".join(parts)
    if counts[Effect.BREAKS]:
        return f"The working tree is WORSE than {commit}: {totals}.", "bold red"
    if counts[Effect.UNKNOWN] or exit_status(cells, strict=False) == 3:
        details = totals or "not everything could be tested"
        return f"NO ANSWER on whether anything got worse since {commit}: {details}.", "bold yellow"
    text = f"Since {commit}, nothing got worse: {totals or 'no differences'}."
    if any(cell.outcome is Outcome.UNAVAILABLE for cell in cells):
        text += " Not every cell could run."
    return text, "bold"


def _subject(difference: Difference, cell: CellResult) -> str:
    """Name what differs: a test, or else a repro with its case, pinned packages and check."""
    if is_of_tests(cell):
        return difference.test or "all tests"
    extras = "".join(f" {package}" for package in cell.requested_packages if "==" in package)
    whole = (
        f"{cell.repro} {short_row(cell.case)}".strip()
        + extras
        + (f" {cell.check}" if cell.check else "")
    )
    return f"{whole}: {difference.test}" if difference.test else whole


def _side(result: CellResult | None) -> str:
    """Describe one side of a difference, as in "pass 5/5", or "absent"."""
    if result is None:
        return "absent"
    if result.outcome.skipped:
        return outcome_with_rate(result)
    rate = f" {result.counts.get(result.outcome, 0)}/{result.runs}" if result.runs > 1 else ""
    return result.outcome + rate
