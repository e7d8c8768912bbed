"""Phrases and groupings that all formats share, and a run's exit status."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeVar

from msgspec.structs import asdict

from crashmatrix.model.results import Cause, CellResult, Frame, Library
from crashmatrix.model.text import counted, listed
from crashmatrix.model.vocabulary import Aside, Outcome, Verdict
from crashmatrix.reports.runs import Run

T = TypeVar("T")

FRAMES_SHOWN = 8
_PYTHON_FRAMES_SHOWN = 3
_LONGEST_CYCLE, _FEWEST_REPEATS = 32, 3


def row_of(cell: CellResult) -> str:
    """Return a cell's row name: its case, and the packages and options in its id."""
    extras = cell.id.removeprefix(f"{cell.repro}/{cell.case}@{cell.request.label}")
    return cell.case if extras == cell.id or not extras else f"{cell.case} {extras[1:-1]}"


def with_short_commits(text: str) -> str:
    """Shorten each `/path/to/project@COMMIT` in a cell's id to `project@` and 12 digits."""
    return re.sub(r"(?<![^\[, ])[~/][^\[,@]*/([^/\[,@]+@[0-9a-f]{12})[0-9a-f]*", r"\1", text)


def short_row(row: str) -> str:
    """Return a row's name without "default", the name of a script's only case."""
    case, _, extras = row.partition(" ")
    return extras if case == "default" else row


def outcome_with_rate(cell: CellResult) -> str:
    """Return a cell's outcome, with the rate of each kind of failure if it is flaky."""
    if cell.test and cell.outcome.skipped:
        return cell.message.partition(":")[0]  # in pytest's words
    if not cell.flaky:
        return str(cell.outcome)
    others = "".join(f", {outcome} in {cell.counts[outcome]}" for outcome in other_failures(cell))
    rate = f"{cell.counts.get(cell.outcome, 0)} of {cell.runs} runs ({cell.rate:.0%})"
    return f"{cell.outcome}, flaky: {rate}{others}"


def other_failures(cell: CellResult) -> list[Outcome]:
    return [outcome for outcome in cell.counts if outcome not in (cell.outcome, Outcome.PASS)]


def latest(cell: CellResult) -> CellResult:
    """Return a merged cell as its newest run had it, even if that run could not run it."""
    if cell.older_than is None:
        return cell
    asked = ("id", "repro", "case", "control", "request", "requested_packages", "path", "rerun")
    fields = {name: getattr(cell, name) for name in asked} | asdict(cell.older_than)
    return CellResult(**fields, verdict=Verdict.SKIPPED)


def caveats_of(cells: Iterable[CellResult]) -> dict[str, list[CellResult]]:
    """Group cells by each warning that they carry."""
    return grouped((caveat, cell) for cell in cells for caveat in cell.caveats)


def expected_findings(cells: Iterable[CellResult]) -> dict[str, list[CellResult]]:
    """Group expected check findings by signature, keyed by each group's first message."""
    found = (
        cell for cell in cells if cell.outcome is Outcome.SANITIZER and not cell.verdict.unexpected
    )
    return {group[0].message: group for group in by_signature(found).values()}


def grouped(pairs: Iterable[tuple[str, T]]) -> dict[str, list[T]]:
    groups: dict[str, list[T]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def and_more(group: Sequence[CellResult]) -> str:
    """Return " and N more", to follow the id of a group's first cell."""
    return f" and {len(group) - 1:,} more" if len(group) > 1 else ""


def skipped_cells(group: Sequence[CellResult]) -> str:
    """Name cells that one cause kept from running: by their environments, if they are several."""
    if len(group) == 1:
        return group[0].id
    labels = list(dict.fromkeys(cell.request.label or "default" for cell in group))
    return f"{counted(len(group), 'cell')} on {listed(labels, 3)}"


def expectation_of(cell: CellResult) -> str:
    return " or ".join(cell.expected) or "pass"


def environment_of(cell: CellResult) -> str:
    """Describe an environment, as in "CPython 3.11.1, release, glibc, x86_64, from apt"."""
    if (found := cell.environment) is None:
        return ""
    words = (
        f"CPython {found.python}",
        "free-threaded" if found.free_threaded else "",
        found.build,
        found.libc,
        f"{found.arch} (emulated)" if found.emulated else found.arch,
        f"from {found.provider} {found.distribution}".strip(),
        f"in {found.image}" if found.image else "",
    )
    return ", ".join(filter(None, words))


def stacks_of(cell: CellResult) -> list[tuple[str, tuple[Frame, ...]]]:
    """Return a cell's stacks with their titles, innermost frame first."""
    stacks = [("Native stack", cell.frames), ("Python stack", cell.python_stack)]
    stacks += stacks_of_cause(cell.cause)
    for thread in cell.threads:
        if thread.frames != cell.frames:
            owner = " of a child process" if thread.child else ""
            state = "running" if thread.running else "waiting"
            which = "Main" if thread.main_thread else "Another"
            stacks.append((f"{which} thread{owner}, {state}", thread.frames))
    return [(title, frames) for title, frames in stacks if frames]


def stacks_of_cause(cause: Cause | None) -> list[tuple[str, tuple[Frame, ...]]]:
    if cause is None:
        return []
    stacks = {"The other thread": cause.other, "Freed": cause.freed, "Allocated": cause.allocated}
    return [(title, frames) for title, frames in stacks.items() if frames]


def python_lines(frames: Sequence[Frame]) -> list[str]:
    """Return the innermost frames, and the line of the script or test that led to them."""
    tests = [frame for frame in frames if (frame.function or "").startswith("test")]
    own_files = {frame.file for frame in tests[:1] or frames[-1:]}
    own = [frame for frame in frames if frame.file in own_files]
    lines = [f"Python: {frame}" for frame in frames[:_PYTHON_FRAMES_SHOWN]]
    if own and (depth := frames.index(own[0])) >= _PYTHON_FRAMES_SHOWN:
        if depth > _PYTHON_FRAMES_SHOWN:
            lines.append("Python: ...")
        lines.append(f"Python: {own[0]}")
    return lines


def library_lines(libraries: Sequence[Library]) -> list[str]:
    """Return a line for each library, with its package if it has one."""
    return [
        f"{library.name}  ({library.package})" if library.package else library.name
        for library in libraries
    ]


def packaged_libraries(cell: CellResult, most: int = 40) -> str:
    """Return the lines for the libraries that belong to packages, or "" if there are none."""
    lines = library_lines([library for library in cell.libraries if library.package])
    more = [f"... {len(lines) - most} more"] if len(lines) > most else []
    return "\n".join([*lines[:most], *more])


def folded_stack(frames: Sequence[Frame]) -> list[str]:
    """Format a stack as lines, with each recursion written once."""
    lines: list[str] = []
    at = 0
    while at < len(frames):
        size, times = max(
            ((size, _repeats(frames, at, size)) for size in range(1, _LONGEST_CYCLE + 1)),
            key=lambda cycle: cycle[0] * (cycle[1] - 1),  # the lines that folding saves
        )
        if times < _FEWEST_REPEATS:
            size = times = 1
        lines += map(str, frames[at : at + size])
        if times > 1:
            lines.append(f"... the {counted(size, 'frame')} above, {times - 1} more times")
        at += size * times
    return lines


def _repeats(frames: Sequence[Frame], start: int, size: int) -> int:
    cycle, times = frames[start : start + size], 1
    while frames[start + times * size : start + (times + 1) * size] == cycle:
        times += 1
    return times


def tops_of_cause(cause: Cause | None) -> list[str]:
    """Return the top frames of a finding's stacks, such as "Freed: drop at faulty.c:11"."""
    lines = []
    for title, frames in stacks_of_cause(cause):
        lines += [f"{title}: {frame}" for frame in frames[:3]]
    return lines


def outputs_of(cell: CellResult) -> list[tuple[str, str]]:
    outputs = (("Standard output", cell.stdout), ("Standard error", cell.stderr))
    return [(title, output) for title, output in outputs if output.strip()]


def skip_reasons(cells: Iterable[CellResult], outcome: Outcome) -> dict[str, list[CellResult]]:
    return grouped(
        (" ".join(cell.message.split()), cell) for cell in cells if cell.outcome is outcome
    )


def unexpected_groups(cells: Iterable[CellResult]) -> dict[str, list[CellResult]]:
    def title(cell: CellResult) -> str:
        passed = cell.outcome is Outcome.PASS
        return "pass, where a failure was expected" if passed else cell.signature or cell.outcome

    return grouped((title(cell), cell) for cell in cells if cell.verdict.unexpected)


def by_signature(cells: Iterable[CellResult]) -> dict[str, list[CellResult]]:
    return grouped((cell.signature, cell) for cell in cells if cell.signature)


def unchecked_text(cells: Iterable[CellResult]) -> str:
    """Count the tests that a check could not examine, as in "2 UNCHECKED tests in 1 cell"."""
    counts = [cell.tests.counts.get(Aside.UNCHECKED, 0) for cell in cells if cell.tests]
    tests, where = sum(counts), sum(map(bool, counts))
    return f"{counted(tests, 'UNCHECKED test')} in {counted(where, 'cell')}" if tests else ""


def no_verdict_text(cells: Sequence[CellResult]) -> str:
    """Sum up cells that were all skipped. Some may have run, and proved nothing."""
    has_started = any(cell.tests or cell.exit_code is not None for cell in cells)
    return "NO VERDICT" if has_started else "NOTHING RAN"


def counts_line(cells: Sequence[CellResult]) -> str:
    """Count the cells, as in "12 cells: 9 expected, 1 unexpected; 2 SKIPPED: 2 unavailable"."""
    verdicts = Counter(cell.verdict.in_words for cell in cells)
    outcomes = Counter(cell.outcome for cell in cells)
    ran = [f"{verdicts[word]} {word}" for word in ("expected", "unexpected") if verdicts[word]]
    unchecked = unchecked_text(cells)
    judged = ", ".join(ran) or no_verdict_text(cells)
    line = f"{len(cells)} {'cell' if len(cells) == 1 else 'cells'}: {judged}"
    if flaky := sum(cell.flaky for cell in cells):
        line += f" ({flaky} flaky)"
    if older := sum(cell.older_than is not None for cell in cells):
        line += f"; {older} OLDER, which a later run could not repeat"
    skips = [outcome for outcome in Outcome if outcomes[outcome] and outcome.skipped]
    if skipped := [f"{outcomes[outcome]} {outcome}" for outcome in skips]:
        line += f"; {verdicts[Verdict.SKIPPED]} SKIPPED: {', '.join(skipped)}"
    return f"{line}; {unchecked}" if unchecked else line


def origin_of(run: Run) -> str:
    started = f" on {run.started}".replace("T", " ").replace("Z", " UTC") if run.started else ""
    return f"Run{started} with crashmatrix {run.tool_version}".strip()


def incomplete_line(run: Run, name: str = "RUN") -> str:
    """Return a line that says why a run is incomplete, or "" for a complete run."""
    reasons = "; ".join(run.incomplete) or "it stops before its end"
    return "" if run.complete else f"INCOMPLETE {name}: {reasons}"


def exit_status(cells: Sequence[CellResult], *, strict: bool) -> int:
    """Return 0 if all is as expected, 1 if something is not, and 3 if that cannot be told."""
    outcomes = {latest(cell).outcome for cell in cells}
    nothing_ran = all(outcome.skipped for outcome in outcomes)
    if nothing_ran or Outcome.ERROR in outcomes or (strict and Outcome.UNAVAILABLE in outcomes):
        return 3
    if any(cell.verdict.unexpected for cell in cells):
        return 1
    # A pass in another environment says nothing of a test that was not examined in this one.
    return 3 if unchecked_text(cell for cell in cells if cell.outcome.skipped) else 0
