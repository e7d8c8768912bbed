"""What every format says about a run: rows, columns, counts and the exit status."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from crashmatrix.results import CellResult
from crashmatrix.vocabulary import Outcome, Verdict

_ESCAPE_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\))")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufffe\uffff]")
# GitHub Actions obeys "::name::" at the start of a line and "##[name]" anywhere in it.
_WORKFLOW_COMMAND = re.compile(r"(?m)(^[^\S\n]*:)(?=:)|(#)(?=#(vso)?\[)")


def printable(text: str) -> str:
    """A program's text with nothing left that a terminal, a CI log or XML would act on."""
    text = _ESCAPE_SEQUENCE.sub("", text).replace("\r\n", "\n")
    text = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
    return _WORKFLOW_COMMAND.sub(lambda found: found[0] + "\\", text)


def row_of(cell: CellResult) -> str:
    """The case, and whatever else its id adds to the environment."""
    extras = cell.id.removeprefix(f"{cell.repro}/{cell.case}@{cell.request.label}")
    return cell.case if extras == cell.id or not extras else f"{cell.case} {extras[1:-1]}"


def outcome_with_rate(cell: CellResult) -> str:
    if not cell.flaky:
        return str(cell.outcome)
    return (
        f"{cell.outcome}, flaky: {cell.counts[cell.outcome]} of {cell.runs} runs ({cell.rate:.0%})"
    )


def by_signature(cells: Iterable[CellResult]) -> dict[str, list[CellResult]]:
    groups: dict[str, list[CellResult]] = {}
    for cell in cells:
        if cell.signature:
            groups.setdefault(cell.signature, []).append(cell)
    return groups


def counts_line(cells: Sequence[CellResult]) -> str:
    """Such as "12 cells: 9 expected, 1 broken; 2 SKIPPED: 2 unavailable"."""
    verdicts = Counter(cell.verdict for cell in cells)
    outcomes = Counter(cell.outcome for cell in cells)
    ran = [f"{verdicts[v]} {v}" for v in Verdict if verdicts[v] and v is not Verdict.SKIPPED]
    line = f"{len(cells)} cell{'s' * (len(cells) != 1)}: {', '.join(ran) or 'NOTHING RAN'}"
    if flaky := sum(cell.flaky for cell in cells):
        line += f" ({flaky} flaky)"
    if skipped := [f"{outcomes[o]} {o}" for o in Outcome if outcomes[o] and o.skipped]:
        line += f"; {verdicts[Verdict.SKIPPED]} SKIPPED: {', '.join(skipped)}"
    return line


def exit_status(cells: Sequence[CellResult], *, strict: bool) -> int:
    outcomes = {cell.outcome for cell in cells}
    nothing_ran = all(outcome.skipped for outcome in outcomes)
    if nothing_ran or Outcome.ERROR in outcomes or (strict and Outcome.UNAVAILABLE in outcomes):
        return 3
    return int(any(cell.verdict.unexpected for cell in cells))
