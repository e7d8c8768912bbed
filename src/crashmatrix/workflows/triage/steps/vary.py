"""What matters: one condition is changed at a time, on a release that fails without the change."""

from collections.abc import Iterator

from msgspec.structs import replace

from crashmatrix.engine.evidence import Evidence
from crashmatrix.engine.sampler import Sample
from crashmatrix.investigate.compare import compare
from crashmatrix.investigate.conditions import (
    CONDITIONS,
    Condition,
    InterpreterSetting,
    Variable,
    moved_to,
    value_of,
)
from crashmatrix.investigate.experiments import AMPLE_SECONDS, MAX_RUNS, runs_to_clear
from crashmatrix.investigate.findings import ConditionEffect, Failure, Finding, Findings, Variation
from crashmatrix.investigate.pythons import SOURCE
from crashmatrix.model.cells import Cell, Choice
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Check, Outcome
from crashmatrix.workflows.triage.context import Context
from crashmatrix.workflows.triage.steps.attempts import can_compile_on

_SHARE = 0.3
# Enough to tell a steady crash from a rare one.
_CRASHES = 3


def vary_conditions(context: Context, findings: Findings, failure: Failure) -> Iterator[Finding]:
    failing = failure.sample
    if failing.cell.check is not Check.NONE:
        return
    runner, to_build = _VariationRunner(context, findings, failing), []
    is_fatal = failing.standing.outcome.is_fatal
    for condition in CONDITIONS:
        setting, holds = condition.setting, condition.holds(failing.cell)
        baseline = value_of(condition.factor, failing.cell)
        changed_to = condition.usual if holds else condition.value
        change = Variation(factor=condition.factor, baseline=baseline, changed_to=changed_to)
        if isinstance(setting, Variable):
            is_worth_adding = setting.applies(failing.cell)
        else:
            # Each further kind of interpreter would need the packages once more.
            is_worth_adding = baseline == condition.usual and not findings.ranges.of_packages
        is_needed = holds and (condition.is_varied or isinstance(setting, InterpreterSetting))
        if not (is_needed or (condition.is_varied and is_fatal and is_worth_adding)):
            continue
        if context.claim and not (holds or runner.can_wait):
            yield replace(change, remark=_with_more_time("each hang takes long", "it"))
        elif isinstance(setting, Variable):
            yield runner.of_variable(change, setting, on=not holds)
        else:
            variation = runner.among_prebuilt(change, setting)
            if variation.effect is ConditionEffect.UNTESTED:
                to_build.append((variation, condition, setting))
            else:
                yield variation
    # Last, since each takes minutes.
    for variation, condition, setting in to_build:
        yield runner.from_source(variation, condition, setting)


def effect_of(baseline: Sample, varied: Sample) -> tuple[ConditionEffect, str]:
    """Return what a variation's runs prove, and a remark. This is pure."""
    if not varied.was_tried:
        return ConditionEffect.UNTESTED, "time ran out"
    standing, old, new = varied.standing, baseline.result, varied.result
    if new.gil_enabled and not old.gil_enabled:
        return ConditionEffect.UNTESTED, "an extension module turned the GIL back on"
    if new.outcome is Outcome.TIMEOUT and Outcome.TIMEOUT not in baseline.tally.counts:
        return ConditionEffect.UNTESTED, varied.hindrance  # such a build may just be slow
    conclusion = compare(baseline.tally, varied.tally, baseline.sought)
    if standing.has_bug or new.outcome.crashed:
        # With no frames, or no names for them, a signature has only the outcome to go by.
        are_named = _has_named_frames(old) and _has_named_frames(new)
        are_comparable = are_named or bool(old.message and new.outcome is not Outcome.TIMEOUT)
        differs = are_comparable and set(varied.signatures).isdisjoint(baseline.signatures)
        is_alike = conclusion.looks_alike and not differs
        return ConditionEffect.NONE if is_alike else ConditionEffect.CHANGES, ""
    if not conclusion.looks_like_a_fix or standing.is_stuck:
        return ConditionEffect.UNTESTED, varied.hindrance
    if (clean := standing.count(Evidence.CLEAN)) < runs_to_clear(baseline):
        return ConditionEffect.UNTESTED, f"{clean} runs without it are too few for so rare a crash"
    return ConditionEffect.MATTERS, ""


def _has_named_frames(run: CellResult) -> bool:
    return any(frame.function for frame in run.frames)


def _with_more_time(remark: str, what: str) -> str:
    return f"{remark}; with --budget {2 * AMPLE_SECONDS}, {what} is tried"


class _VariationRunner:
    def __init__(self, context: Context, findings: Findings, failing: Sample) -> None:
        self._pythons, self._experiments = context.pythons, context.following(failing)
        self._failing, self._cell = failing, failing.cell
        spans = [span for found in findings.ranges.bisections for span in found.spans_with_bug]
        self._signatures = set(failing.signatures).union(*(span.signatures for span in spans))
        outcomes = set(failing.tally.counts).union(*(span.outcomes for span in spans))
        is_ample = self._experiments.seconds_left >= AMPLE_SECONDS
        self.can_wait = is_ample or Outcome.TIMEOUT not in outcomes
        affected = set()
        for found in findings.ranges.of_python:
            affected.update(found.versions_with_bug)
        releases = reversed(context.pythons.like(failing.cell))
        others = [choice for choice in releases if str(choice.version) in affected]
        # The releases with the failure: its own, and then the newest first.
        self._affected = list(dict.fromkeys([failing.cell.choice, *others]))

    def of_variable(self, change: Variation, setting: Variable, *, on: bool) -> Variation:
        if not (cell := setting.switched(self._cell, on=on)):
            return replace(change, remark=f"-E and -I ignore {setting.name}")
        return self._shown_by(change, self._failing, self._tried(cell, self._failing, _SHARE))

    def among_prebuilt(self, change: Variation, setting: InterpreterSetting) -> Variation:
        """Try one release of each provider, the failure's own provider first."""
        own, on = self._cell.choice.provider, not setting.holds(self._cell)
        requests = [setting.request_for(choice, on=on) for choice in self._affected]
        choices, refused = self._pythons.prebuilt(requests)
        if own != SOURCE and all(choice.provider != own for choice in choices):
            choices += filter(None, [self._pythons.from_provider(own, requests)])
        if choices and not can_compile_on(moved_to(self._cell, choices[0])):
            remark = "the report's native code would be compiled outside a container"
            return replace(change, remark=remark)
        first_of_each: dict[str, Choice] = {}
        for choice in sorted(choices, key=lambda choice: choice.provider != own):
            first_of_each.setdefault(choice.provider, choice)
        tries = []
        for choice in first_of_each.values():
            tries.append(self._compared(change, choice, _SHARE))
            if tries[-1].effect is not ConditionEffect.UNTESTED:
                return tries[-1]
        errors = [choice.problem for choice in refused if choice.outcome is Outcome.ERROR]
        remark = errors[0] if errors else "no provider has an affected release prebuilt that way"
        return tries[0] if tries else replace(change, remark=remark)

    def from_source(
        self, untested: Variation, condition: Condition, setting: InterpreterSetting
    ) -> Variation:
        on = not setting.holds(self._cell)
        requests = [setting.request_for(choice, on=on) for choice in self._affected]
        if not (self._pythons.can_build and condition.options and any(requests)):
            return untested
        # A crash that needs a special build has few prebuilt ones to be compared on.
        is_special = self._cell.choice.request.build or self._cell.choice.provider == SOURCE
        if not (is_special or self._experiments.seconds_left >= AMPLE_SECONDS):
            return replace(untested, remark=_with_more_time(untested.remark, "a build from source"))
        choice = self._pythons.from_provider(SOURCE, requests)
        return self._compared(untested, choice, 1) if choice else untested

    def _compared(self, change: Variation, choice: Choice, share: float) -> Variation:
        own = next(other for other in self._affected if other.release == choice.release)
        baseline = self._tried(moved_to(self._cell, own), self._failing, _SHARE)
        if not baseline.standing.has_bug:
            return replace(change, remark=f"{own.release} did not fail again in the time left")
        varied = self._tried(moved_to(self._cell, choice), baseline, share)
        found = self._shown_by(change, baseline, varied)
        environment = varied.result.environment if varied.was_tried else None
        if found.effect in (ConditionEffect.NONE, ConditionEffect.UNTESTED) or not environment:
            return found
        if environment.provider == own.provider:
            return found
        # A provider's patches or compiler flags may make the whole difference.
        if same := self._pythons.from_provider(environment.provider, [own.request]):
            peer = self._tried(moved_to(self._cell, same), self._failing, share)
            if peer.standing.has_bug:
                return self._shown_by(change, peer, self._tried(varied.cell, peer, share))
        if found.effect is ConditionEffect.CHANGES:
            return found
        there = f"{environment.provider}'s {own.release}"
        remark = f"no crash was seen on {there} without the change either"
        return replace(found, effect=ConditionEffect.UNTESTED, remark=remark)

    def _tried(self, cell: Cell, baseline: Sample, share: float) -> Sample:
        # Among many variations of a flaky crash, one would now and then be lucky for long enough.
        is_flaky = baseline.standing.rate.passes
        runs = min(runs_to_clear(baseline) * (2 if is_flaky else 1), MAX_RUNS)
        bugs = 1 if baseline.standing.few_runs else _CRASHES
        return self._experiments.measure([cell], runs, share, bugs=bugs)[0]

    def _shown_by(self, change: Variation, baseline: Sample, varied: Sample) -> Variation:
        effect, remark = effect_of(baseline, varied)
        if effect is ConditionEffect.CHANGES:
            # A bug that ends in several ways may do so here by chance.
            ends_otherwise = varied.result.outcome is not baseline.result.outcome
            if ends_otherwise and varied.result.signature in self._signatures:
                effect = ConditionEffect.NONE
        cell = varied.cell.id if varied.was_tried else None
        return replace(change, effect=effect, remark=remark, result=cell)
