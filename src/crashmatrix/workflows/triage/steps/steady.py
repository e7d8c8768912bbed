"""Measuring the failure, and finding the settings under which it comes most steadily."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from crashmatrix.config.repro_file import SOURCE_SUFFIXES
from crashmatrix.engine.evidence import Evidence
from crashmatrix.engine.sampler import Sample, until
from crashmatrix.investigate.conditions import (
    CONDITIONS,
    DEBUG_HOOKS,
    GIL_KEPT_OFF,
    Variable,
    layouts_of,
    moved_to,
    value_of,
)
from crashmatrix.investigate.experiments import (
    MAX_RUNS,
    RATE_BUGS,
    Experiments,
    is_deadlock,
    runs_to_clear,
)
from crashmatrix.investigate.findings import (
    Failure,
    Finding,
    Findings,
    LayoutCheck,
    ObstacleKind,
    Remedy,
    TriageObstacle,
)
from crashmatrix.investigate.symptoms import failure_in, sought_after
from crashmatrix.model.cells import Cell
from crashmatrix.model.repro import DEFAULT_TIMEOUT
from crashmatrix.model.vocabulary import Check, Outcome
from crashmatrix.reading.mending import runs_for_ever
from crashmatrix.store.threads import in_threads
from crashmatrix.workflows.triage.context import Context

_SHARE = 0.1
# If a crash comes under so many layouts, the others are not tried.
FIRST_LAYOUTS = 4
_ALLOCATOR = "allocator"
# In Cython or C, which cannot be parsed here.
_ENDLESS_LOOP = re.compile(r"\bwhile\W+(True|true|1)\b|\bfor ?\(;;\)")
_WAY_OUT = re.compile(r"\b(break|goto|yield)\b")


def measure_rate(context: Context, findings: Findings, failure: Failure) -> Iterator[Finding]:
    """Repeat the failure, and go on without the attempt's settings if it does not need them."""
    measured = context.following(failure.sample).with_rate(failure.sample.cell)
    failing = replace(measured, sought=sought_after(measured))
    experiments, rate = context.following(failing), failing.standing.rate
    plain = _without_added_settings(failing.cell, findings.start.cell)
    for usual in context.pythons.releases:
        if usual.release == plain.choice.release:
            plain = moved_to(plain, usual)
    if plain.id != failing.cell.id:
        # A flaky crash may have turned up under a setting by chance.
        runs, bugs = (rate.runs, RATE_BUGS) if rate.passes else (2, 2)
        (without,) = experiments.measure([plain], runs, _SHARE, bugs=bugs)
        is_as_frequent = without.standing.has_bug and without.standing.rate.share >= rate.share / 2
        if is_as_frequent and failure_in(without, context.claim).is_as_reported:
            failing = experiments.with_rate(plain)
    yield failure_in(failing, context.claim)


def examine_layouts(context: Context, findings: Findings, failure: Failure) -> Iterator[Finding]:
    """See whether the heap's layout decides the crash, and which allocator makes it certain."""
    failing, experiments = failure.sample, context.following(failure.sample)
    if not failing.standing.outcome.crashed or failing.cell.check is not Check.NONE:
        return
    given = _without_added_settings(failing.cell, findings.start.cell)
    runs = runs_to_clear(failing) if failing.standing.rate.passes else 2
    # The debug hooks hide the dependence, so it is looked for without them too.
    cells = {cell.id: cell for cell in (given, DEBUG_HOOKS.switched(given, on=False)) if cell}
    first = None
    for cell in cells.values():
        crashing, clean, missed = _across_layouts(experiments, cell, runs)
        check = LayoutCheck(
            allocator=value_of(_ALLOCATOR, cell),
            tried=len(crashing) + len(clean),
            crashed=len(crashing),
            missed=missed,
            sensitive=bool(crashing and clean) and _differ(experiments, crashing[0], clean[0]),
        )
        if check.sensitive:
            yield from _made_certain(context, experiments, cell, check)
            return
        if first is None and check.tried > 1 and crashing:
            yield (first := check)


def rule_out_a_loop(context: Context, findings: Findings, failure: Failure) -> Iterator[Finding]:
    """Give no answer for a report's hang that is busy in a loop with no way out."""
    hung, files = failure.sample.result, failure.sample.cell.repro.files
    if not context.claim or hung.outcome is not Outcome.TIMEOUT:
        return
    functions = "".join(frame.function or "" for frame in hung.frames)
    is_at_work = any(thread.running for thread in hung.threads) or "sleep" in functions
    has_loop = False
    for name, content in files.items():
        code = content.decode(errors="replace")
        if name.endswith(".py"):
            has_loop |= runs_for_ever(code)
        elif name.endswith(SOURCE_SUFFIXES):
            has_loop |= bool(_ENDLESS_LOOP.search(code)) and not _WAY_OUT.search(code)
    if is_at_work and has_loop and not context.following(failure.sample).is_surely_hung(hung):
        yield TriageObstacle(ObstacleKind.ENDLESS, remedy=Remedy.EDIT_THE_PLAN)


def confirm_hang(context: Context, findings: Findings, failure: Failure) -> Iterator[Finding]:
    """Tell a report's hang, which was given little time, from a slow program."""
    hung, cell = failure.sample.result, failure.sample.cell
    experiments = context.following(failure.sample)
    if not context.claim or hung.outcome is not Outcome.TIMEOUT:
        return
    if cell.options.timeout or is_deadlock(hung, cell) or experiments.is_surely_hung(hung):
        return
    probes = [probe for found in findings.ranges.bisections for probe in found.probes.values()]
    cells = [cell, *[probe.cell for probe in probes if probe.standing.has_bug][-1:]]

    def patiently(cell: Cell) -> Sample:
        patient = cell.with_options(timeout=DEFAULT_TIMEOUT, backtrace=False)
        return context.lab.sampler.further(patient, experiments.sought, until(1))

    for sample in in_threads(patiently, cells, len(cells), context.end):
        # A run that ends quickly shows only that the hang does not come every time.
        is_slow = sample.result.seconds >= hung.seconds / 2
        if sample.standing.has_run and not sample.standing.has_bug and is_slow:
            remedy = Remedy.LONGER_TIMEOUT
            yield TriageObstacle(ObstacleKind.TOO_SLOW, run=sample.result, remedy=remedy)
            return


def _without_added_settings(cell: Cell, start: Cell) -> Cell:
    """Undo the variables and the layout that an attempt added, but keep the GIL off."""
    given = start.options
    plain = cell.with_options(env=given.env, python_args=given.python_args, padding=given.padding)
    return (GIL_KEPT_OFF.holds(cell) and GIL_KEPT_OFF.switched(plain, on=True)) or plain


def _across_layouts(
    experiments: Experiments, cell: Cell, runs: int
) -> tuple[list[Cell], list[Cell], int]:
    """Return the layouts with the crash, those without it, and how many gave no answer."""
    samples = experiments.measure(layouts_of(cell)[:FIRST_LAYOUTS], runs, _SHARE)
    if runs == 1 or not all(sample.standing.has_bug for sample in samples):
        samples = experiments.measure(layouts_of(cell), runs, _SHARE)
    crashing = [sample.cell for sample in samples if sample.standing.has_bug]
    clean = [sample.cell for sample in samples if sample.standing.evidence is Evidence.CLEAN]
    return crashing, clean, len(samples) - len(crashing) - len(clean)


def _differ(experiments: Experiments, crashing: Cell, clean: Cell) -> bool:
    """Tell whether one layout is reliably spared. A flaky crash spares some, but not for long."""
    if (runs := runs_to_clear(experiments.with_rate(crashing))) > MAX_RUNS:
        return False
    # Its runs so far are why it was picked among many, so they prove nothing.
    runs += experiments.sample(clean).standing.runs
    spared = experiments.measure([clean], runs, _SHARE)[0].standing
    return not spared.has_bug and spared.count(Evidence.CLEAN) >= runs


def _made_certain(
    context: Context, experiments: Experiments, cell: Cell, check: LayoutCheck
) -> Iterator[Finding]:
    for condition in CONDITIONS:
        setting = condition.setting
        if condition.factor != _ALLOCATOR or not isinstance(setting, Variable):
            continue
        if setting.holds(cell) or not (changed := setting.switched(cell, on=True)):
            continue
        crashing, clean, _ = _across_layouts(experiments, changed, 1)
        if len(crashing) >= check.tried and not clean:
            sample = experiments.with_rate(changed)
            if not sample.standing.rate.passes:
                yield replace(check, certain_with=f"{setting.name}={setting.value}")
                yield failure_in(sample, context.claim)
                return
    yield check
