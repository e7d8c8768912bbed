"""The answer of `bisect`, as plain text to paste into a bug report."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence

from crashmatrix.engine.evidence import Evidence
from crashmatrix.investigate.bisect.findings import Boundary, CaseBisection, Span
from crashmatrix.investigate.compare import Change
from crashmatrix.investigate.upgrades.envs import Env
from crashmatrix.investigate.upgrades.findings import Problem, UpgradeFinding
from crashmatrix.model.cells import Cell
from crashmatrix.model.results import CellResult
from crashmatrix.model.text import counted, listed, one_line
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports import upgrades
from crashmatrix.reports.findings import ranges
from crashmatrix.reports.markup import as_text, words
from crashmatrix.reports.screen import Line
from crashmatrix.reports.summary import FRAMES_SHOWN, caveats_of, python_lines

_COMMIT = re.compile(r"\b([0-9a-f]{12})[0-9a-f]{28}(?:[0-9a-f]{24})?\b")
_LIST_CHARACTERS = 1000
_VERSIONS_LISTED = 12


def headline_lines(repro: str, bisections: Sequence[CaseBisection]) -> Iterator[Line]:
    """Yield the answer in a paragraph of its own."""
    for found in bisections:
        case = f"{_case_name(repro, found)}: " if len(bisections) > 1 else ""
        first, *open_ends = (as_text(sentence) for sentence in _headline_sentences(found))
        yield _COMMIT.sub(r"\1", case + first), "bold"
        yield from ((sentence, "") for sentence in open_ends)
    yield "", ""


def evidence_lines(
    repro: str, bisections: Sequence[CaseBisection], notes: Sequence[str], command: str
) -> Iterator[Line]:
    """Yield what follows the headline: each case's evidence, the notes, and the command."""
    for found in bisections:
        for text, style in _bisection(repro, found):
            yield _COMMIT.sub(r"\1", text), style
        yield "", ""
    yield from ((f"{note}\n", "yellow") for note in notes)
    yield "To repeat this:", ""
    yield f"    {command}", "cyan"


def upgrade_lines(cell: Cell, finding: UpgradeFinding) -> Iterator[Line]:
    """Word a search between two environments. The bisections of its culprits follow it."""
    for sentence in upgrades.sentences(finding):
        yield as_text(sentence), "bold" if finding.causes else "bold yellow"
    yield "", ""
    packages = f" with {', '.join(cell.axis_requirements)}" if cell.versions else ""
    names = _short(finding.good_name), _short(finding.bad_name)
    yield f"{cell.repro.name}/{cell.case.name}{packages}, between {' and '.join(names)}", "bold"
    if finding.bad and (setting := _fixed_environment(finding.bad.result, "")):
        yield setting, ""
    elif cell.choice.version:
        yield f"Python {cell.choice.version}", ""
    for side, sample in (("good", finding.good), ("bad", finding.bad)):
        if sample:
            yield f"{side}: {_short(str(sample))}", ""
    if finding.changes:
        changes = []
        for change in finding.changes:
            if change.good and change.bad:
                changes.append(f"{change.name} {change.good} -> {change.bad}")
            else:
                verb = "removed" if change.good else "added"
                changes.append(f"{change.name} {change.good or change.bad} {verb}")
        yield f"changed: {one_line(listed(changes, 20))}", ""
    if finding.bad and finding.causes:
        yield from _stack(finding.bad.result, set())
    yield "", ""


def two_pythons_lines(good: Env, bad: Env, findings: Sequence[UpgradeFinding]) -> Iterator[Line]:
    """Yield a warning if the good and the bad environment also differ in their Python."""
    if not (good.python and bad.python and good.python != bad.python):
        return
    problems = [finding.problem for finding in findings]
    last = findings[-1]
    both_pass = all(
        end and end.standing.evidence is Evidence.CLEAN for end in (last.good, last.bad)
    )
    if problems == [Problem.GOOD_HAS_BUG, Problem.BAD_LACKS_BUG] and both_pass:
        yield (
            f"The interpreter makes the difference: both sets of packages fail on Python "
            f"{bad.python}, and neither did on {good.python}. Bisect with a range in --python.",
            "bold",
        )
    yield (
        f"{_short(good.name)} has Python {good.python} and {_short(bad.name)} has {bad.python}. "
        "Their packages were compared on one interpreter at a time, not each on its own.",
        "yellow",
    )
    yield "", ""


def _failures_on(found: CaseBisection, version: str) -> str:
    """Name a version's gravest failure with its rate; its other runs may fail in other ways."""
    outcomes = dict.fromkeys(outcome for _, outcome in found.probes[version].standing.leading)
    return f"{' or '.join(outcomes)} in {ranges.rate_on(found, version)} on {version}"


def _case_name(repro: str, found: CaseBisection) -> str:
    packages = f" with {', '.join(found.packages)}" if found.packages else ""
    return f"{repro}/{found.case}{packages}"


def _bisection(repro: str, found: CaseBisection) -> Iterator[Line]:
    """Yield one case's boundaries, its ranges, and the versions that ran and did not."""
    over = {"python": "Python releases", "commit": "commits"}.get(found.axis)
    yield f"{_case_name(repro, found)}, over {over or f'{found.axis} releases'}", "bold"
    if found.run:
        yield _fixed_environment(found.probes[found.run[-1]].result, found.axis), ""
    yield "", ""
    shown: set[str | None] = set()
    for boundary in found.boundaries:
        yield from _boundary(found, boundary, shown)
    for boundary in found.undecided:
        yield f"undecided: {_change(found, boundary)}", "bold yellow"
        yield f"    {ranges.luck_of(boundary)}", ""
    for change in found.rate_changes:
        yield (
            f"{change.trend}: {_full_name(found, change.before)} -> {change.after}",
            "bold yellow",
        )
        before, after = _failures_on(found, change.before), _failures_on(found, change.after)
        yield f"    {before}, and {after}", ""
    for span in found.affected:
        if span.already_bad:
            within = f" of {span.series}" if span.series else ""
            where = _full_name(found, span.first)
            yield f"already bad in the oldest version{within} tried: {where}", "bold red"
            yield from _stack(found.probes[span.first].result, shown)
    for conclusion in _conclusions(found):
        yield conclusion, "bold yellow"
    yield "", ""
    for span in found.spans:
        yield from _span(span)
    for version in found.too_rare:
        yield f"{version}: {found.untested[version]}", "yellow"
    ran = [version for version in found.probes if version in (*found.run, *found.too_rare)]
    if len(ran) > _VERSIONS_LISTED:
        gaps = ", except those listed as untested" if found.untested else ""
        yield f"ran: {ranges.as_ranges(ran, found.versions)}{gaps}", ""
    elif ran:
        yield f"ran: {_listed(ran)}", ""
    if found.inferred:
        yield f"inferred: {ranges.as_ranges(found.inferred, found.versions)}", ""
    by_reason: dict[str, list[str]] = {}
    for version, reason in found.untested.items():
        if version not in found.too_rare:
            by_reason.setdefault(_short(reason), []).append(version)
    for reason, alike in by_reason.items():
        yield f"untested: {_listed(alike)} ({reason})", "yellow"
    for caveat in caveats_of(probe.result for probe in found.probes.values()):
        yield f"note: {_short(caveat)}", "yellow"
    if found.rate_ruled_out:
        percent = math.ceil(100 * found.rate_ruled_out)
        yield f"where it passed, a failure in under {percent}% of runs could have been missed", ""


def _headline_sentences(found: CaseBisection) -> Iterator[str]:
    """Word the ranges of releases, and their open ends, as a triage's comment does."""
    # With nothing expected, any failure is the bug, and several kinds would read as one.
    kinds = {frozenset(span.signatures) for span in found.spans_with_bug}
    is_one_bug = len(kinds) == 1 or not any(
        boundary.begins_bug == boundary.ends_bug for boundary in found.boundaries
    )
    if kinds and is_one_bug and found.axis != "commit":
        outcomes = " or ".join(ranges.outcomes_in([found]))
        where = "on CPython" if found.axis == "python" else f"with {ranges.axis_name(found.axis)}"
        first = f"{outcomes} {where} {ranges.extent_of([found])}."
        yield " ".join([first, *ranges.fix_sentences([found], with_names=False)])
        yield from ranges.open_ends(found)
    elif found.boundaries:
        yield " ".join(_change_in_words(found, boundary) for boundary in found.boundaries)
    elif found.undecided or found.too_rare or not found.answered:
        yield "No answer: the runs do not show where the outcome changes."
    elif found.affected:
        yield "No boundary was found among the versions that were tested."
    else:
        yield f"Nothing failed on the {len(found.run)} versions that were tested."


def _change_in_words(found: CaseBisection, boundary: Boundary) -> str:
    """Word a boundary that is no end of a range of releases, such as one between commits."""
    version = words(_full_name(found, boundary.after))
    if boundary.untested:
        version += f" or {counted(len(boundary.untested), 'untested version')} before it"
    before, after = boundary.from_.noun, boundary.to.noun
    if boundary.change == "fixed":
        return f"The {before} was fixed by {version}."
    if boundary.change == "introduced":
        return f"The {after} was introduced by {version}."
    return f"The outcome changes from {boundary.from_} to {boundary.to} with {version}."


def _fixed_environment(result: CellResult, axis: str) -> str:
    """Describe the environment that was held fixed while `axis` was varied."""
    if (found := result.environment) is None:
        return ""
    varies = axis == "python" or (axis == "commit" and "@" in (result.request.python or ""))
    python = "" if varies else f"Python {found.python}, "
    threading = "free-threaded " if found.free_threaded else ""
    emulated = " (emulated)" if found.emulated else ""
    source = found.image or found.provider
    build = f"{python}{threading}{found.build} build"
    check = f", under the {result.check} check" if result.check else ""
    return f"{build}, {found.libc}, {found.arch}{emulated}, from {source}{check}"


def _full_name(found: CaseBisection, version: str) -> str:
    return f"{'Python' if found.axis == 'python' else found.axis} {version}"


def _change(found: CaseBisection, boundary: Boundary) -> str:
    versions = f"{_full_name(found, boundary.before)} -> {boundary.after}"
    before = f"{boundary.from_}{_if_unrelated(boundary.from_, boundary.from_evidence)}"
    after = f"{boundary.to}{_if_unrelated(boundary.to, boundary.to_evidence)}"
    return f"{versions}, {before} -> {after}"


def _if_unrelated(outcome: Outcome, kind: Evidence) -> str:
    return "" if kind is Evidence.BUG or outcome is Outcome.PASS else " (not the expected failure)"


def _boundary(found: CaseBisection, boundary: Boundary, shown: set[str | None]) -> Iterator[Line]:
    style = "bold green" if boundary.change == "fixed" else "bold red"
    yield f"{boundary.change}: {_change(found, boundary)}", style
    sides = (boundary.before, boundary.after)
    runs = "; ".join(f"{side}: {found.probes[side]}" for side in sides)
    details: list[str | None] = [_explanation(boundary)]
    if boundary.subject:
        details.append(f"{boundary.after} is: {boundary.subject}")
    if boundary.merged_by:
        details.append(f"it came in with the merge {boundary.merged_by}")
    if boundary.merge:
        details.append(
            "that is a merge; the change could not be traced to one commit of its branch"
        )
    if boundary.untested:
        details.append(f"untested between them, so it may be in: {_listed(boundary.untested)}")
    if boundary.between_series:
        details.append(
            "a new series, which branched off before the patch releases of the older one"
        )
    if boundary.also_changed:
        details.append(f"these changed too: {', '.join(boundary.also_changed)}")
    details += [runs, ranges.luck_of(boundary), boundary.compare]
    for detail in details:
        if detail:
            yield f"    {detail}", ""
    for side in sides:
        yield from _stack(found.probes[side].result, shown)


def _explanation(boundary: Boundary) -> str | None:
    """Explain a boundary that two outcomes alone do not, such as a crash that became an error."""
    if boundary.raises:
        where = " in the code under test, which counts as a fix" if boundary.is_fix else ""
        return f"raises {boundary.raises} from {boundary.after}{where}"
    if boundary.kind is Change.DIFFERENT_CRASH and boundary.to.is_fatal:
        return f"a different crash from {boundary.after}"
    return None


def _stack(result: CellResult, shown: set[str | None]) -> Iterator[Line]:
    """Yield a result's stack, unless one with the same signature was shown already."""
    if not result.signature:
        return
    yield f"    signature: {_short(result.signature)}", ""
    if result.signature not in shown:
        shown.add(result.signature)
        if result.cause:
            yield f"    {one_line(result.message)}", ""
        # The way to abort() takes up the first several.
        aborted = result.signal == "SIGABRT" and not result.cause
        for frame in result.frames[: FRAMES_SHOWN * (2 if aborted else 1)]:
            yield f"        {frame}", "dim"
        for line in python_lines(result.python_stack):
            yield f"        {line}", "dim"
        for note in result.notes:
            yield f"        - {_short(note)}", ""


def _conclusions(found: CaseBisection) -> Iterator[str]:
    """Yield a line for each reason why the search found no boundary, or is incomplete."""
    if found.too_rare:
        yield f"too rare to decide: it failed on {_listed(found.too_rare)}, but too seldom"
    if found.expired:
        yield "time ran out before the search was over"
    if found.errors:
        yield f"{found.errors} of the versions ended in an error of the harness or the network"
    if found.boundaries or found.undecided or found.too_rare:
        return
    if len(found.run) < 2:
        yield f"no answer: {'only one' if found.run else 'no'} version could be tested"
    elif found.ends_alike:
        yield "no answer: the ends do not differ; check them, or try every commit with --exhaustive"
    elif not found.affected:
        yield f"no boundary: no failure on the {len(found.run)} versions that could be tested"
    else:
        yield "no boundary among the versions that ran"


def _span(span: Span) -> Iterator[Line]:
    first, *others = span.outcomes
    told = f"{first}{_if_unrelated(first, span.evidence)}"
    if len(span.counts) > 1:
        told += f" in {span.counts[first]} of {span.runs} runs"
    for outcome in others:
        told += f", {outcome} in {span.counts[outcome]}"
    yield f"{span.extent}: {told}", ""
    if len(span.signatures) > 1:
        outcomes = {signature.partition(":")[0] for signature in span.signatures}
        drifts = len(outcomes) < len(span.signatures)
        yield "    its signature drifts:" if drifts else "    the signature of each:", ""
    if len(span.signatures) > 1 or span.evidence is not Evidence.BUG:
        for signature, seen in span.signatures.items():
            yield f"        {_short(signature)} ({_listed(seen)})", ""


def _listed(versions: Iterable[str]) -> str:
    names = list(versions)
    if len(", ".join(names)) > _LIST_CHARACTERS:
        return f"{len(names)} from {names[0]} to {names[-1]}"
    return ", ".join(names)


def _short(text: str) -> str:
    return one_line(text)[:240]
