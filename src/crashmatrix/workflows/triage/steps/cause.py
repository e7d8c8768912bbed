"""Why it fails: what the memory check finds."""

import ast
import re
from collections.abc import Iterator

from msgspec.structs import replace

from crashmatrix.engine.classify.outcome import STACK_OVERFLOW
from crashmatrix.engine.classify.signature import place_of
from crashmatrix.engine.evidence import ANY_FINDING, Evidence
from crashmatrix.engine.sampler import Sample
from crashmatrix.investigate.conditions import under_valgrind
from crashmatrix.investigate.experiments import (
    AMPLE_SECONDS,
    CHECKED_RUNS,
    Experiments,
)
from crashmatrix.investigate.findings import (
    Diagnosis,
    Failure,
    Finding,
    Findings,
    LayoutCheck,
    LeftOut,
)
from crashmatrix.model.vocabulary import Check
from crashmatrix.reading.languages import is_import
from crashmatrix.reading.names import top_module
from crashmatrix.workflows.triage.context import Context
from crashmatrix.workflows.triage.steps.scripts import (
    only_imports,
    statements_of,
    with_script,
)

_SHARE = 0.15
_TRIES_OF_A_FLAKY_CRASH = 3
# valgrind makes a run some fifty times as long.
_SLOW_SECONDS = 1


def find_cause(context: Context, findings: Findings, failure: Failure) -> Iterator[Finding]:
    """Run the memory check, unless that takes minutes or the stack has simply overflowed."""
    crash = failure.sample.result
    if findings.last(Diagnosis) or not crash.outcome.crashed or crash.message == STACK_OVERFLOW:
        return
    is_ample = context.following(failure.sample).seconds_left >= AMPLE_SECONDS
    if crash.seconds > _SLOW_SECONDS and not (is_ample or crash.cause):
        why = f"the memory check would take long; it runs with --budget {2 * AMPLE_SECONDS}"
        yield LeftOut(what="why it crashed", why=why)
    elif diagnosis := _diagnose(context, findings, failure):
        yield diagnosis


def made_certain(context: Context, findings: Findings, failure: Failure) -> Diagnosis | None:
    """Run a flaky crash under valgrind. Return its finding if every run has one."""
    layout = findings.last(LayoutCheck)
    depends_on_layout = layout and layout.sensitive and not layout.certain_with
    if not (failure.sample.standing.rate.passes or depends_on_layout):
        return None
    if not ((diagnosis := _diagnose(context, findings, failure)) and diagnosis.result):
        return None
    cell, checking = diagnosis.checked.cell, _checking(context, failure.sample)
    (checked,) = checking.measure([cell], CHECKED_RUNS, _SHARE, bugs=CHECKED_RUNS)
    is_certain = checked.standing.count(Evidence.BUG) == checked.standing.runs >= CHECKED_RUNS
    return Diagnosis(checked=checked, is_certain=True) if is_certain else None


def comes_with_the_imports(context: Context, checked: Sample) -> bool:
    """Tell whether a finding is some library's own, which any program that uses it would have."""
    cell = checked.cell
    own = {top_module(name) for name in cell.repro.files}
    own.update(native.name.partition(".")[0] for native in cell.case.native)
    lines = map(ast.unparse, filter(is_import, statements_of(cell)))
    imports = [line for line in lines if own.isdisjoint(re.findall(r"\w+", line))]
    if not (imports and any(cell.packages())) or only_imports(cell):
        return False
    ending = replace(cell, case=replace(cell.case, endless=False, prints=None))
    variant = with_script(ending, "\n".join(imports), "imports")
    (alone,) = _checking(context, checked).measure([variant], 1, _SHARE)
    return _has_the_finding_of(checked, alone)


def _diagnose(context: Context, findings: Findings, failure: Failure) -> Diagnosis | None:
    """Run the crash under the check, and beside it the first release that seems fixed."""
    crash = failure.sample
    if not crash.result.outcome.crashed or crash.result.cause or crash.cell.check is not Check.NONE:
        return None
    runs = _TRIES_OF_A_FLAKY_CRASH if crash.standing.rate.passes else 1
    cells = [under_valgrind(sample.cell) for sample in (crash, *findings.ranges.first_fixed[:1])]
    checked, *fixed = _checking(context, crash).measure(cells, runs, _SHARE)
    if not checked.standing.has_bug:
        return Diagnosis(checked=checked)
    top, top_checked = (place_of(run.result.frames).partition(" < ")[0] for run in (crash, checked))
    if not (top and top == top_checked) and comes_with_the_imports(context, checked):
        return Diagnosis(checked=checked, is_unrelated=True)
    for sample in fixed:
        if _has_the_finding_of(checked, sample):
            return Diagnosis(checked=checked, remains_in=sample)
    return Diagnosis(checked=checked)


def _has_the_finding_of(checked: Sample, other: Sample) -> bool:
    return other.standing.has_bug and other.signatures[:1] == checked.signatures[:1]


def _checking(context: Context, failing: Sample) -> Experiments:
    """Seek only the check's findings. Any other ending may be valgrind's own doing."""
    sought = replace(failing.sought, symptoms=(ANY_FINDING,))
    return replace(context.following(failing), sought=sought)
