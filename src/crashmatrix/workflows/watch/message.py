"""The news as Markdown that fits in a GitHub issue."""

from collections.abc import Iterator

from crashmatrix.model.text import counted
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports import markup
from crashmatrix.reports.diff import text
from crashmatrix.reports.markup import code, words
from crashmatrix.reports.summary import (
    and_more,
    counts_line,
    expectation_of,
    outcome_with_rate,
    skip_reasons,
)
from crashmatrix.workflows.watch.news import INCOMPLETE, NOTHING_RAN, News

_SECTION_BYTES = 8000
_LEFT_OUT = "More are left out for size; the run's report lists them all."


def headline(news: News) -> str:
    """Say what kinds of news there are, as in "2 changes: 1 fixed, 1 no longer as expected"."""
    kinds = text.counts_by_kind(news.diff)
    if news.newly_unexpected:
        kinds.append(f"{len(news.newly_unexpected):,} no longer as expected")
    parts = [f"{counted(news.changes, 'change')}: {', '.join(kinds)}"] if kinds else []
    parts += [trouble for trouble in (NOTHING_RAN, INCOMPLETE) if trouble in news.troubles]
    if unanswered := sum(cell.outcome.unanswered for cell in news.run.cells):
        parts.append(f"{counted(unanswered, 'cell')} could not be run")
    return "; ".join(parts) or "no changes"


def message(news: News, compared_with: str) -> str:
    blocks = [
        f"# crashmatrix: {headline(news)}",
        f"{counts_line(news.run.cells)}. Compared with {compared_with}.",
    ]
    sections = {
        "No answer": list(_gaps(news)),
        "The same outcome, but no longer the expected one": [
            f"- {code(cell.id)}: {outcome_with_rate(cell)}, expected {expectation_of(cell)}"
            for cell in news.newly_unexpected
        ],
    }
    for title, lines in sections.items():
        if lines:
            blocks += [f"## {title}", *markup.within(_SECTION_BYTES, lines, _LEFT_OUT)]
    if news.diff.changes:
        blocks.append(text.markdown(news.diff, text.MAX_BYTES - markup.size_of(blocks)).strip())
    return "\n\n".join(blocks) + "\n"


def _gaps(news: News) -> Iterator[str]:
    yield from (f"- {words(reason[:1000])}" for reason in news.run.incomplete)
    for outcome in (Outcome.ERROR, Outcome.UNAVAILABLE):
        for reason, cells in skip_reasons(news.run.cells, outcome).items():
            yield f"- {outcome} in {code(cells[0].id)}{and_more(cells)}: {code(reason[:1000])}"
