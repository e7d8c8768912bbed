"""What every format says about a run: rows, columns, counts and the exit status."""

from collections import Counter
from collections.abc import Iterable, Sequence

from crashmatrix.model.results import CellResult, Frame
from crashmatrix.model.vocabulary import Outcome, Verdict
from crashmatrix.reports.runs import Run


def row_of(cell: CellResult) -> str:
    """The case, and whatever else its id adds to the environment."""
    extras = cell.id.removeprefix(f"{cell.repro}/{cell.case}@{cell.request.label}")
    return cell.case if extras == cell.id or not extras else f"{cell.case} {extras[1:-1]}"


def short_row(row: str) -> str:
    """A row without the name that a script's only case gets."""
    case, _, extras = row.partition(" ")
    return extras if case == "default" else row


def outcome_with_rate(cell: CellResult) -> str:
    if not cell.flaky:
        return str(cell.outcome)
    return (
        f"{cell.outcome}, flaky: {cell.counts[cell.outcome]} of {cell.runs} runs ({cell.rate:.0%})"
    )


def expectation_of(cell: CellResult) -> str:
    return " or ".join(cell.expected) or "pass"


def environment_of(cell: CellResult) -> str:
    """Such as "CPython 3.11.1, release, glibc, x86_64, from conda-forge"."""
    if (found := cell.environment) is None:
        return ""
    words = (
        f"CPython {found.python}",
        "free-threaded" * found.free_threaded,
        found.build,
        found.libc,
        found.arch + " (emulated)" * found.emulated,
        f"from {found.provider} {found.distribution}".strip(),
        found.image and f"in {found.image}",
    )
    return ", ".join(filter(None, words))


def stacks_of(cell: CellResult) -> list[tuple[str, tuple[Frame, ...]]]:
    """Each with a title; innermost frame first."""
    stacks = [("Native stack", cell.frames), ("Python stack", cell.python_stack)]
    for thread in cell.threads:
        if thread.frames != cell.frames:
            owner = " of a child process" * thread.child
            state = "running" if thread.running else "waiting"
            which = "Main" if thread.main_thread else "Another"
            stacks.append((f"{which} thread{owner}, {state}", thread.frames))
    return [(title, frames) for title, frames in stacks if frames]


def outputs_of(cell: CellResult) -> list[tuple[str, str]]:
    outputs = (("Standard output", cell.stdout), ("Standard error", cell.stderr))
    return [(title, output) for title, output in outputs if output.strip()]


def skip_reasons(cells: Iterable[CellResult], outcome: Outcome) -> dict[str, list[CellResult]]:
    reasons: dict[str, list[CellResult]] = {}
    for cell in cells:
        if cell.outcome is outcome:
            reasons.setdefault(" ".join(cell.message.split()), []).append(cell)
    return reasons


def unexpected_groups(cells: Iterable[CellResult]) -> dict[str, list[CellResult]]:
    groups: dict[str, list[CellResult]] = {}
    for cell in cells:
        if cell.verdict.unexpected:
            passed = cell.outcome is Outcome.PASS
            title = "pass, where a failure was expected" if passed else cell.signature
            groups.setdefault(title or cell.outcome, []).append(cell)
    return groups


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


def origin_of(run: Run) -> str:
    started = run.header.started.replace("T", " ").replace("Z", " UTC")
    return (
        f"Run{f' on {started}' * bool(started)} with crashmatrix {run.header.tool_version}".strip()
    )


def incomplete_line(run: Run, name: str = "RUN") -> str:
    """Empty for a complete run."""
    reasons = "; ".join(run.header.incomplete) or "it stops before its end"
    return "" if run.complete else f"INCOMPLETE {name}: {reasons}"


def exit_status(cells: Sequence[CellResult], *, strict: bool) -> int:
    outcomes = {cell.outcome for cell in cells}
    nothing_ran = all(outcome.skipped for outcome in outcomes)
    if nothing_ran or Outcome.ERROR in outcomes or (strict and Outcome.UNAVAILABLE in outcomes):
        return 3
    return int(any(cell.verdict.unexpected for cell in cells))
