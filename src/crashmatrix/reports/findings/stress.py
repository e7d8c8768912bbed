"""The words for what `stress` has found and covered, for a terminal and as Markdown."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from crashmatrix.investigate.stress.records import (
    Coverage,
    Hindrance,
    SetAside,
    Status,
    StressFinding,
    StressStep,
)
from crashmatrix.model.results import Frame
from crashmatrix.model.text import counted, in_prose, listed
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.markup import code, document, fenced, words
from crashmatrix.reports.prose import terminal_lines
from crashmatrix.reports.screen import wrapped_lines
from crashmatrix.reports.summary import stacks_of_cause

_WIDTH = 80
# A longer script would bury the other findings in a terminal.
_SCRIPT_LINES = 24
_SAVED_AS = "Saved as"
_WHEN = {
    StressStep.NEW: "when it is used after `__new__` alone",
    StressStep.FAILED_INIT: "when it is used after `__init__` has failed",
    StressStep.SECOND_INIT: "when `__init__` is called a second time",
    StressStep.DELETED_ATTRIBUTE: "when an attribute is deleted",
    StressStep.REIMPORT: "when it is imported again",
    StressStep.SUBINTERPRETER: "when it is used in a subinterpreter too",
    StressStep.FORK: "when it is used after a fork",
    StressStep.EXIT: "when Python exits with its objects alive",
    StressStep.COLLECTION: "when garbage is collected often",
    StressStep.SHARED: "when several threads use one object",
    StressStep.PARALLEL: "when a test runs in several threads at once",
    StressStep.ALLOCATION: "when an allocation fails",
}
_HINDRANCES = {
    Hindrance.NOT_BUILT: "the project could not be built",
    Hindrance.UNAVAILABLE: "something that it needs could not be had",
    Hindrance.NO_NATIVE_CODE: "the project has no extension module",
    Hindrance.NO_FREE_THREADING: "it needs a free-threaded Python, as in `--python 3.14t`",
    Hindrance.NO_TESTS: "no tests were found",
    Hindrance.NO_TYPES: "the project's native code defines no type",
    Hindrance.NOTHING_TRIED: "nothing could be tried",
    Hindrance.DID_NOT_START: "it could not start",
    Hindrance.OUT_OF_TIME: "there was no time left",
    Hindrance.STOPPED: "the run was stopped first",
}
_STATUSES = {
    Status.FAILING: "failed or skipped without the stress",
    Status.IDLE: "with nothing of the project's to stress",
    Status.SLOW: "cut short by the time limit",
    Status.REFUSED: "not supported there",
    Status.KNOWN: "left once their type had crashed",
}
# `threads` can share only what a variable holds before a later line of the test.
_STATUSES_OF_THREADS = _STATUSES | {Status.IDLE: "with no variable whose object could be shared"}
_SET_ASIDE = {
    SetAside.CPYTHON: "not shown to be the project's",
    SetAside.GENERATOR: "in the binding generator's code",
    SetAside.DELIBERATE: "deliberate",
    SetAside.WITHOUT_STRESS: "that came without the stress too",
    SetAside.NOT_REPEATED: "that did not come again",
    SetAside.NO_PROGRAM: "for which no working program could be made",
}
_COUNTS = {"points": "allocation point", "failures": "failed allocation", "calls": "call"}
_NOT_TRIED = {
    "pybind11-types": "pybind11 types, not tried after `__new__` alone: {}",
    "unexamined": "types and functions not searched for further types: {}",
    "other-tests": "doctests and async tests, not tried: {}",
    "uncollected-files": "test files that could not be collected: {}",
}


def report_blocks(
    project: str,
    findings: Sequence[StressFinding],
    coverage: Sequence[Coverage],
    *,
    was_stopped: bool = False,
) -> list[str]:
    """Return the whole answer as blocks of Markdown. The first is the headline."""
    headline = ("Stopped early. " if was_stopped else "") + _headline(project, findings, coverage)
    blocks = [headline]
    new = [finding for finding in findings if not finding.known]
    for number, finding in enumerate(new, 1):
        blocks += finding_blocks(finding, f"{number}. ")
    if known := [finding for finding in findings if finding.known]:
        blocks.append("Known already:")
        for finding in known:
            blocks.append(f"- {sentence(finding)} ({code(finding.known or '')})")
    if len({entry.hindrance for entry in coverage}) > 1 or any(entry.total for entry in coverage):
        blocks.append("What was tried:")
        blocks += [f"- {line}" for line in dict.fromkeys(map(coverage_line, coverage))]
    return blocks


def _headline(project: str, findings: Sequence[StressFinding], coverage: Sequence[Coverage]) -> str:
    new = sum(not finding.known for finding in findings)
    ran = list(dict.fromkeys(entry.mode for entry in coverage if not entry.hindrance))
    others = list(dict.fromkeys(entry.mode for entry in coverage if entry.mode not in ran))
    unconfirmed = sum(entry.unconfirmed for entry in coverage)
    if new:
        text = f"Found {counted(new, 'new fault' if new < len(findings) else 'fault')}"
        text += f" in {words(project)}."
    elif not ran:
        return f"Could not stress {words(project)}: {_why_not_run(coverage[0])}."
    else:
        found = "no new fault" if findings else "no fault"
        found = f"Confirmed {found}" if unconfirmed else f"Found {found}"
        text = f"{found} in {words(project)} with {in_prose(ran, 'or')}."
    if others:
        text += f" Could not run: {', '.join(others)}."
    cut_short = {entry.mode for entry in coverage if entry.left_out}
    if unfinished := [mode for mode in ran if mode in cut_short]:
        text += f" There was time for only part of {in_prose(unfinished)}."
    unproved = (SetAside.NOT_REPEATED, SetAside.NO_PROGRAM)
    doubts = 0
    for reason in unproved:
        doubts += sum(entry.set_aside.get(reason, 0) for entry in coverage)
    if doubts:
        text += f" {_crashes(doubts)} could not be repeated."
    if unconfirmed:
        text += f" There was no time to confirm {_crashes(unconfirmed)}; raise `--budget`."
    return text


def sentence(finding: StressFinding) -> str:
    """Describe a finding, as in "`lru.LRU` crashes when it is used after `__new__` alone"."""
    verbs = {Outcome.TIMEOUT: "hangs", Outcome.FAIL: "leads to a `SystemError`"}
    return (
        f"{code(finding.subjects[0])} {verbs.get(finding.outcome, 'crashes')} {_WHEN[finding.way]}"
    )


def finding_blocks(finding: StressFinding, number: str = "") -> list[str]:
    label = " (porting work)" if finding.is_porting_work else ""
    blocks = [f"### {number}{sentence(finding)}{label}"]
    blocks += [f"- {line}" for line in _details(finding)]
    if finding.script:
        return [*blocks, fenced(finding.script, "python")]
    unproved = "No stand-alone script showed it, so there is none to save. This finds it again:"
    return [*blocks, f"- {unproved}", fenced(finding.command, "sh")]


def _details(finding: StressFinding) -> Iterator[str]:
    ending = code(finding.message if finding.outcome is Outcome.FAIL else finding.outcome)
    if finding.location:
        ending += f" in {_place(finding.location)}"
    elif finding.outcome is not Outcome.FAIL:
        ending = f"{code(finding.signature or finding.outcome)}, outside the project's own frames"
    yield f"{ending}; {finding.failures} of {finding.runs} runs on Python {finding.python}"
    if finding.allocation:
        yield f"Found by failing the allocation in {_place(finding.allocation)}"
    if cause := finding.cause:
        stacks = [f"{what.lower()} in {_place(top)}" for what, (top, *_) in stacks_of_cause(cause)]
        yield "; ".join([f"Cause: {cause.kind.in_words}", *stacks])
    if finding.reached_by:
        what = "Attributes" if finding.way is StressStep.DELETED_ATTRIBUTE else "Reached by"
        yield f"{what}: {listed(list(map(code, finding.reached_by)), 24)}"
    if len(finding.subjects) > 1:
        yield f"The same for {listed(list(map(code, finding.subjects[1:])))}"
    if finding.test:
        yield f"From the test {code(finding.test)}"
    if finding.also_in:
        yield f"Also found by {in_prose(finding.also_in)}"
    if finding.is_porting_work:
        yield "The GIL was forced off; the module does not declare that it can do without it"
    if finding.saved:
        yield f"{_SAVED_AS} {code(finding.saved)}"


def _place(frame: Frame) -> str:
    function = code(frame.function or frame.module or "?")
    return f"{function} at {code(f'{frame.file}:{frame.line}')}" if frame.line else function


def coverage_line(entry: Coverage) -> str:
    name = f"{entry.mode}, each test in parallel" if entry.explorer == "parallel" else entry.mode
    if entry.hindrance and not entry.statuses:
        # Any other obstacle is the same for both halves of `threads`.
        is_its_own = entry.hindrance in (Hindrance.DID_NOT_START, Hindrance.OUT_OF_TIME)
        name = name if is_its_own else entry.mode
        return f"{name}: not run, since {_why_not_run(entry)}"
    tried = f"{entry.statuses.get(Status.TRIED, 0):,} of {counted(entry.total, entry.unit)}"
    counts = [
        counted(entry.counts[key], noun) for key, noun in _COUNTS.items() if entry.counts.get(key)
    ]
    parts = [", ".join([tried, *counts])]
    statuses = _STATUSES_OF_THREADS if entry.explorer == "threads" else _STATUSES
    parts += [
        f"{entry.statuses[status]:,} {text}"
        for status, text in statuses.items()
        if status in entry.statuses
    ]
    parts += [
        text.format(entry.counts[key]) for key, text in _NOT_TRIED.items() if entry.counts.get(key)
    ]
    if entry.left_out:
        parts.append(f"{entry.left_out:,} left out for lack of time")
    if entry.set_aside:
        reasons = [f"{count:,} {_SET_ASIDE[reason]}" for reason, count in entry.set_aside.items()]
        parts.append(f"crashes set aside: {', '.join(reasons)}")
    if entry.crashing_calls:
        calls = listed(list(map(code, entry.crashing_calls)), 3)
        parts.append(f"guessed calls that crashed on a sound object: {calls}")
    if entry.hindrance is Hindrance.DID_NOT_START:
        parts.append(f"not finished, since {_why_not_run(entry)}")
    return f"{name} on {entry.python}: {'; '.join(parts)}"


def _why_not_run(entry: Coverage) -> str:
    reason = _HINDRANCES[entry.hindrance or Hindrance.NOTHING_TRIED]
    return f"{reason} ({words(entry.detail[:300])})" if entry.detail else reason


def _crashes(count: int) -> str:
    return "1 crash" if count == 1 else f"{count} crashes"


def as_plain_text(blocks: Sequence[str]) -> str:
    """Lay the answer out for a terminal, without its long scripts."""
    kept = []
    for previous, block in pairwise(("", *blocks)):
        # Two of a fenced block's lines are its fences.
        if block.startswith("```") and (length := block.count("\n") - 1) > _SCRIPT_LINES:
            if previous.startswith(f"- {_SAVED_AS}"):
                continue
            block = f"- Its script has {length} lines; `--save` or `--json` gives it"
        kept.append(block)
    lines = wrapped_lines(terminal_lines(document(kept)), _WIDTH)
    return "".join(f"{text}\n" for text, _ in lines)
