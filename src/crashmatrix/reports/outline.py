"""What every format leads with: whether the bugs reproduced, and an entry for each failing case."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from crashmatrix.model.results import CellResult
from crashmatrix.model.suites import is_of_tests
from crashmatrix.model.text import counted, in_prose, listed
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports import axes, suites
from crashmatrix.reports.order import by_repro
from crashmatrix.reports.ranges import Phrase, failed, phrases
from crashmatrix.reports.runs import Run
from crashmatrix.reports.summary import no_verdict_text, short_row, unchecked_text

AS_EXPECTED, NOT_RUN = "as expected", "NOT RUN"
# A run with no more cases than this has room to say where they pass, too.
_FEW_CASES = 6


class OutlineEntry(msgspec.Struct, frozen=True):
    """A line of the summary: one case, or several cases that fail in the same way."""

    # Empty for a script's only case, and for a line about a whole repro.
    cases: tuple[str, ...]
    phrases: tuple[Phrase, ...]
    cells: tuple[CellResult, ...]

    @property
    def title(self) -> str:
        return ", ".join(self.cases)


def headline(cells: Sequence[CellResult], quote: Callable[[str], str] = str) -> str:
    """Say whether the repros did as expected, with trouble in capitals. `quote` escapes a name."""
    repros = by_repro(cells)
    unexpected, reproduced, passed, not_run, did_not_show = [], [], [], [], []
    for repro, own in repros.items():
        if any(cell.verdict.unexpected for cell in own):
            unexpected.append(quote(repro))
        elif not _has_run(own):
            not_run.append(quote(repro))
        elif any(failed(cell.outcome) for cell in _without_controls(own)):
            reproduced.append(repro)
        elif any(map(_missed_a_flaky_bug, own)):
            did_not_show.append(repro)
        elif not unchecked_text(own):
            passed.append(repro)
    unchecked = unchecked_text(cells)
    if all(cell.outcome.skipped for cell in cells):
        return f"NO VERDICT: {unchecked}." if unchecked else f"{no_verdict_text(cells)}."

    sentences = []
    if unexpected:
        outcomes = dict.fromkeys(_noun_for(cell) for cell in cells if cell.verdict.unexpected)
        sentences.append(f"UNEXPECTED {in_prose(list(outcomes))} in {listed(unexpected, 3)}.")
    if errors := sum(cell.outcome is Outcome.ERROR for cell in cells):
        sentences.append(f"{counted(errors, 'cell')} ended in an ERROR.")
    if unchecked:
        sentences.append(f"{unchecked}.")
    for names, noun, verb in ((reproduced, "bug", "reproduced"), (passed, "repro", "passed")):
        if names:
            sentences.append(f"{_subject(len(names), len(repros), noun)} {verb} as expected.")
    if did_not_show:
        sentences.append(f"{_subject(len(did_not_show), len(repros), 'flaky bug')} did not show.")
    if not_run:
        sentences.append(f"{NOT_RUN}: {listed(not_run, 3)}.")
    elif any(cell.outcome is Outcome.UNAVAILABLE or cell.older_than for cell in cells):
        sentences.append("Not every cell could run.")
    return " ".join(sentences)


def headline_of_run(run: Run, quote: Callable[[str], str] = str) -> str:
    """Return the sentences that lead a run, or "" if it has an answer of another kind."""
    if run.answers:
        return ""
    repro_cells = [cell for cell in run.cells if not is_of_tests(cell)]
    parts = [headline(repro_cells, quote)] if repro_cells else []
    if not (run.breakage or run.wheels):
        parts.append(suites.headline(list(filter(is_of_tests, run.cells)), quote))
    return " ".join(parts).strip()


def needs_attention(cells: Sequence[CellResult]) -> bool:
    return any(status_of(own) != AS_EXPECTED for own in by_repro(cells).values())


def status_of(cells: Sequence[CellResult]) -> str:
    """Sum up one repro or case, as in "1 UNEXPECTED". Missing environments do not count."""
    counts = {
        "UNEXPECTED": sum(cell.verdict.unexpected for cell in cells),
        "in ERROR": sum(cell.outcome is Outcome.ERROR for cell in cells),
    }
    troubles = [f"{count:,} {trouble}" for trouble, count in counts.items() if count]
    if unchecked := unchecked_text(cells):
        troubles.append(unchecked)
    return ", ".join(troubles) or (AS_EXPECTED if _has_run(cells) else NOT_RUN)


def entries_by_repro(cells: Sequence[CellResult]) -> dict[str, list[OutlineEntry]]:
    """Return the entries of each repro. Repros that need attention come first."""
    repros = sorted(by_repro(cells).items(), key=lambda item: _urgency(item[1]))
    cases = {repro: list(_cases(own)) for repro, own in repros}
    if sum(map(len, cases.values())) <= _FEW_CASES:
        return {repro: list(map(_without_outages, own)) for repro, own in cases.items()}
    return {repro: _in_brief(cases[repro], own) for repro, own in repros}


def _noun_for(cell: CellResult) -> str:
    return cell.cause.kind.in_words if cell.cause else cell.outcome.noun


def _missed_a_flaky_bug(cell: CellResult) -> bool:
    should_fail = cell.expected_flaky and Outcome.PASS not in cell.expected
    return should_fail and cell.outcome is Outcome.PASS and not cell.control


def _urgency(cells: Sequence[CellResult]) -> tuple[bool, bool]:
    return not any(cell.verdict.unexpected for cell in cells), status_of(cells) == AS_EXPECTED


def _subject(count: int, repros: int, noun: str) -> str:
    """Return the subject of a sentence, such as "The bug", "Both bugs" or "3 bugs"."""
    if count < repros:
        return counted(count, noun)
    return {1: f"The {noun}", 2: f"Both {noun}s"}.get(count, f"All {counted(count, noun)}")


def _without_controls(cells: Sequence[CellResult]) -> Sequence[CellResult]:
    """Drop the control cells, which say nothing about the bug, unless there are no others."""
    return [cell for cell in cells if not cell.control] or cells


def _has_run(cells: Sequence[CellResult]) -> bool:
    return not all(cell.outcome.skipped for cell in _without_controls(cells))


def _cases(cells: Sequence[CellResult]) -> Iterator[OutlineEntry]:
    space, cases = axes.Space.of(cells), axes.cells_by_case(cells)
    for name, case_cells in cases.items():
        title = name if len(cases) > 1 else short_row(name)
        if case_cells[0].control:
            title += " (control)"
        yield OutlineEntry(
            (title.strip(),) if title else (), tuple(phrases(case_cells, space)), tuple(case_cells)
        )


def _in_brief(cases: Sequence[OutlineEntry], cells: Sequence[CellResult]) -> list[OutlineEntry]:
    """Keep a repro's failing cases, and those that ran nowhere. Otherwise sum it up in a line."""
    entries = []
    for case in cases:
        # A control that is known to fail somewhere is not worth a line.
        is_control = case.cells[0].control and not all(cell.control for cell in cells)
        notable = [
            phrase
            for phrase in case.phrases
            if phrase.unexpected or (failed(phrase.outcome) and not is_control)
        ]
        if notable:
            entries.append(replace(case, phrases=tuple(notable)))
        elif not is_control and _has_run(cells) and not _has_run(case.cells):
            entries.append(case)
    if entries:
        return _merge_identical(entries)
    if len(cases) == 1:
        return [_without_outages(cases[0])]
    outcomes = Counter(cell.outcome for cell in _without_controls(cells))
    totals = []
    for outcome in [Outcome.PASS] if _has_run(cells) else outcomes:
        remark = str(outcome) if outcome.skipped else ""
        totals.append(Phrase(outcome, f"in {counted(outcomes[outcome], 'cell')}", remark, False))
    return [OutlineEntry((), tuple(totals), tuple(cells))]


def _without_outages(case: OutlineEntry) -> OutlineEntry:
    """Drop missing environments and errors, which the end of a report lists once."""
    if not _has_run(case.cells):
        return case
    return replace(
        case, phrases=tuple(phrase for phrase in case.phrases if not phrase.outcome.unanswered)
    )


def _merge_identical(cases: Sequence[OutlineEntry]) -> list[OutlineEntry]:
    """Let two neighboring cases share their phrases, where those are several and the same."""
    entries: list[OutlineEntry] = []
    for case in cases:
        last = entries[-1] if entries else None
        if last and len(last.cases) == 1 and len(case.phrases) > 1 and last.phrases == case.phrases:
            entries[-1] = OutlineEntry(
                last.cases + case.cases, case.phrases, last.cells + case.cells
            )
        else:
            entries.append(case)
    return entries
