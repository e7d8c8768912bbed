"""The comment's lines on what a failure needs, and what does not matter."""

from collections.abc import Iterator

from crashmatrix.investigate.conditions import CONDITIONS
from crashmatrix.investigate.findings import (
    ConditionEffect,
    Failure,
    Findings,
    Hidden,
    LayoutCheck,
    NeededImport,
    Variation,
)
from crashmatrix.investigate.pythons import release_of
from crashmatrix.model.text import in_prose
from crashmatrix.model.vocabulary import Build, Outcome
from crashmatrix.reports.findings import phrases
from crashmatrix.reports.markup import code, words


def needs(findings: Findings, failure: Failure) -> Iterator[str]:
    """Yield a line for each import, heap layout or allocator that the failure needs."""
    for needed in findings.all(NeededImport):
        statement, ending = code(f"import {needed.module}"), phrases.ending_of(needed.without)
        if needed.before:
            order = f"before {code(needed.before)}"
            yield f"**Needs {statement} first**, {order}: in the other order, {ending}"
        else:
            yield f"**Needs {statement}**: without it, {ending}"
    layout, cell = findings.last(LayoutCheck), findings.cell
    if layout and layout.sensitive and findings.followed is failure.sample:
        line = (
            f"**Layout-sensitive**: with the {words(layout.allocator)} allocator it shows under "
            f"{layout.crashed} of {layout.tried} combinations of path length and flags. "
        )
        if layout.certain_with:
            yield f"{line}{code(layout.certain_with)} makes it certain"
        else:
            yield (
                f"{line}No allocator makes it certain, so a release that passes may still have the "
                f"bug. It shows with {code(phrases.command_of(cell.case, cell.options))} and "
                f"crashmatrix's {code(f'--padding {cell.options.padding}')}"
            )
    if hidden := findings.last(Hidden):
        verdict = "Hidden, not fixed" if hidden.boundary.ends_bug else "Older than it seems"
        yield (
            f"**{verdict}**: {phrases.ending_of(hidden.sample)}, but it crashes there with "
            "`PYTHONMALLOC=debug`. The ranges were measured with that"
        )


def conditions(findings: Findings, failure: Failure) -> Iterator[str]:
    """Yield a line for each factor, such as the libc, on whether the failure depends on it."""
    layout, variations = findings.last(LayoutCheck), findings.all(Variation)
    is_allocator_told = findings.last(Hidden) or (layout and layout.sensitive)
    by_factor: dict[str, list[Variation]] = {variation.factor: [] for variation in variations}
    for variation in variations:
        if variation.effect is not ConditionEffect.UNTESTED:
            by_factor[variation.factor].append(variation)
    for factor, tested in by_factor.items():
        if tested and not (is_allocator_told and factor == "allocator"):
            yield _factor_line(tested, findings, failure)
    for condition in CONDITIONS:
        if condition.holds(failure.sample.cell) and not by_factor.get(condition.factor):
            yield f"Run with {condition.noun}"
    if untested := [factor for factor, tested in by_factor.items() if not tested]:
        yield f"Not tested: {', '.join(untested)}"


def _factor_line(tested: list[Variation], findings: Findings, failure: Failure) -> str:
    first = tested[0]
    entry = next(condition for condition in CONDITIONS if condition.factor == first.factor)
    samples = [findings.samples[variation.result or ""] for variation in tested]
    hiding, changes = {}, []
    for variation, sample in zip(tested, samples, strict=True):
        result, setting = sample.result, phrases.setting_of(variation)
        python = release_of(sample.cell.choice)
        is_known = result.signature in failure.sample.signatures
        if variation.effect is ConditionEffect.MATTERS:
            ending = (
                "passes" if result.outcome is Outcome.PASS else f"ends in {code(result.message)}"
            )
            hiding[variation.changed_to] = (
                f"with {setting}, {python} {ending} in {result.runs} runs"
            )
        elif variation.effect is ConditionEffect.CHANGES and is_known and result.runs > 1:
            changes.append(f"With {setting} its rate differs: {sample} on {python}")
        elif variation.effect is ConditionEffect.CHANGES:
            changes.append(f"With {setting} it ends as {code(result.signature or '')}")
    if hiding:
        need = f"{entry.title} matters"
        if Build.RELEASE in hiding and failure.sample.result.outcome is Outcome.ASSERT:
            need = "Needs assertions enabled"
        elif entry.usual in hiding:
            need = f"Needs {phrases.setting_of(first, first.baseline)}"
        return f"**{need}**: {'; '.join(hiding.values())}"
    values = [first.baseline, *(variation.changed_to for variation in tested)]
    return (
        ". ".join(changes) or f"{entry.title} does not matter ({in_prose([*map(words, values)])})"
    )
