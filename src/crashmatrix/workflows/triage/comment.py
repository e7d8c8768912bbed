"""The comment to paste: the answer in a few lines, and the evidence folded below."""

import re
from collections.abc import Iterator, Sequence

from crashmatrix.engine.evidence import Evidence, evidence
from crashmatrix.engine.sampler import Sample
from crashmatrix.investigate.bisect.findings import Span
from crashmatrix.model.about import VERSION
from crashmatrix.model.text import counted, in_prose, listed
from crashmatrix.model.vocabulary import Build, Check, Outcome
from crashmatrix.reading.claim import Claim
from crashmatrix.reports.markup import code, words
from crashmatrix.reports.summary import caveats_of
from crashmatrix.workflows.triage import details, variants
from crashmatrix.workflows.triage.approaches import WITH_VALGRIND
from crashmatrix.workflows.triage.conditions import unmet
from crashmatrix.workflows.triage.description import command_of, phrases_of
from crashmatrix.workflows.triage.environments import release_of
from crashmatrix.workflows.triage.findings import (
    Effect,
    Investigation,
    LayoutCheck,
    Variation,
    holds,
)
from crashmatrix.workflows.triage.headline import (
    clean_samples,
    headline,
)
from crashmatrix.workflows.triage.history import history

_REMEDIES = {"--budget": "--budget 3600", "--timeout": "--timeout 300", "--with": "--with PACKAGE"}
_NAMES = {"libc": "The libc", "architecture": "The architecture", "allocator": "The allocator"}
_NAMES |= {"build": "The kind of build", "free-threading": "Free-threading"}


def comment(findings: Sequence[Investigation], command: str) -> str:
    blocks: list[str] = []
    for each in findings:
        if len(findings) > 1:
            blocks.append(f"### Case {code(each.cell.case.name)}")
        lines = _found(each, each.crash) if each.crash else _not_found(each, command)
        lines += _of_the_report(each)
        if each.is_partial:
            lines.append("**It was stopped**, so this is only what was known by then")
        blocks += filter(None, [headline(each), "\n".join(f"- {line}" for line in lines)])
        blocks += details.sections(each)
    blocks.append(f"Measured by crashmatrix {VERSION} with {code(command)}.")
    return "\n\n".join(blocks) + "\n"


def _found(findings: Investigation, sample: Sample) -> list[str]:
    crash, rate = sample.result, sample.standing.rate
    spans = [span for each in findings.of_python for span in each.spans]
    same = [each for each in spans if each.evidence is Evidence.BUG]
    measured = f"Rate: {rate.failures} of {counted(rate.runs, 'run')} {details.setup(sample)}"
    if crash.outcome is Outcome.TIMEOUT:
        measured += f" ({words(crash.message)})"
    if rate.passes:
        measured += f" ({rate.share:.0%}, flaky)"
    crashes = [
        f"{outcome} in {count}" for outcome, count in crash.counts.items() if outcome.is_fatal
    ]
    if len(crashes) > 1:
        measured += f": {', '.join(crashes)}"
    lines = [f"Signature: {code(crash.signature or '')}", *_cause(findings, sample), measured]
    if variants.is_gil_kept_off(findings.cell):
        lines.append(f"Run with the GIL kept off, as by {code('PYTHON_GIL=0')}")
    lines += [
        *history(findings),
        *_other_crashes(findings, same),
        *_factors(findings),
    ]
    lines += (f"Note: {words(caveat)}" for caveat in crash.caveats)
    return lines


def _cause(findings: Investigation, crash: Sample) -> Iterator[str]:
    diagnosis = findings.diagnosis
    if run := findings.explained:
        tool = f", found with {code(f'--check {run.check}')}" if run.check else ""
        yield f"Cause: {code(run.message)}{tool}"
    if any(each.name == WITH_VALGRIND for each in findings.attempts) and crash.result.check:
        yield "**No run crashed by itself**; the ranges are those of that finding"
    if diagnosis and diagnosis.is_certain:
        yield f"That check makes it certain ({diagnosis.checked}); the ranges were measured with it"
    if diagnosis and diagnosis.remains_in:
        yield (
            f"**The check finds the same {details.setup(diagnosis.remains_in)}**, where it does "
            "not crash. So it is only hidden there, or it is not what makes the program crash"
        )


def _other_crashes(findings: Investigation, same: list[Span]) -> Iterator[str]:
    """Whatever crash was seen, and is neither in the headline nor the finding of a variation."""
    bisected = {
        probe.cell.id
        for each in (*findings.bisections, *findings.commits)
        if each.axis != "python"
        for probe in each.probes.values()
    }
    outcomes = {each.result.outcome for each in (findings.crash, findings.followed) if each}
    varied = {each.result for each in findings.variations if each.effect is not Effect.UNTESTED}
    seen: dict[str, dict[str, None]] = {}
    for name, sample in findings.samples.items():
        added = sample.cell.check not in (Check.NONE, findings.cell.check)
        release = sample.cell.choice.version
        in_range = name in bisected or (release and any(holds(span, release) for span in same))
        # Where packages were varied, the runs that tell whose bug it is lie off every axis.
        in_range = in_range or not findings.of_python or bool(findings.newest)
        for run in (group.first for group in sample.tally.groups if group.first.outcome.is_fatal):
            # A hang that only waits for a dead worker is told among what was left out.
            if (kind := evidence(run, sample.sought)) is Evidence.NONE:
                continue
            is_it = (run.outcome in outcomes or name in bisected) and kind is Evidence.BUG
            is_it = is_it and findings.has_the_crash(sample)
            told = (is_it and in_range) or (name in varied and run.outcome is sample.result.outcome)
            # A finding has its own line, and a timeout or a lack of memory may be valgrind's.
            told |= added and bool(findings.crash or run.cause or not run.outcome.crashed)
            if not told:
                place = details.setup(sample) + (" under valgrind" if added else "")
                seen.setdefault(run.signature or "", {})[place.removeprefix("on ")] = None
    for signature, places in seen.items():
        where = listed(list(places))
        yield f"Also seen {'' if where.startswith('with ') else 'on '}{where}: {code(signature)}"


def _factors(findings: Investigation) -> Iterator[str]:
    layout, variations = findings.layout, findings.variations
    sensitive = layout is not None and layout.sensitive
    if layout and sensitive and findings.followed is findings.crash:
        yield _layout_line(layout, findings)
    if findings.hiding:
        yield (
            f"**Hidden, not fixed**: {details.ending(findings.hiding)}, but it crashes there with "
            f"{code('PYTHONMALLOC=debug')}. The ranges were measured with that"
        )
    for factor in dict.fromkeys(each.factor for each in variations):
        tested = [e for e in variations if e.factor == factor and e.effect is not Effect.UNTESTED]
        if tested and not ((sensitive or findings.hiding) and factor == "allocator"):
            yield _factor_line(tested, findings)
    said = {each.factor for each in variations if each.effect is not Effect.UNTESTED}
    if untested := dict.fromkeys(each.factor for each in variations if each.factor not in said):
        yield f"Not tested: {', '.join(untested)}"


def _layout_line(layout: LayoutCheck, findings: Investigation) -> str:
    line = (
        f"**Layout-sensitive**: with the {words(layout.allocator)} allocator it shows under "
        f"{layout.crashed} of {layout.tried} combinations of path length and flags. "
    )
    if layout.certain_with:
        return f"{line}{code(layout.certain_with)} makes it certain"
    cell = findings.cell
    return (
        f"{line}No allocator makes it certain, so a release that passes may still have the bug. "
        f"It shows with {code(command_of(cell.case, cell.options))} and crashmatrix's "
        f"{code(f'--padding {cell.options.padding}')}"
    )


def _factor_line(tested: list[Variation], findings: Investigation) -> str:
    first = tested[0]
    if hiding := [each for each in tested if each.effect is Effect.MATTERS]:
        evidence = "; ".join(
            f"with {details.setting(each)}, {_ending(findings, each)}" for each in hiding
        )
        return f"**{_need(first, hiding, findings)}**: {evidence}"
    if changing := [each for each in tested if each.effect is Effect.CHANGES]:
        return "; ".join(_changed_by(variation, findings) for variation in changing)
    values = in_prose([words(each) for each in (first.baseline, *(e.changed_to for e in tested))])
    return f"{_NAMES[first.factor]} does not matter ({values})"


def _changed_by(variation: Variation, findings: Investigation) -> str:
    varied, setting = findings.samples[variation.result or ""], details.setting(variation)
    if findings.crash and varied.result.signature in findings.crash.signatures:
        return f"With {setting} its rate differs: {varied} on {release_of(varied.cell.choice)}"
    return f"With {setting} it ends as {code(varied.result.signature or '')}"


def _need(first: Variation, hiding: list[Variation], findings: Investigation) -> str:
    hidden_by = {each.changed_to for each in hiding}
    if first.factor == "allocator":
        if "default" in hidden_by:
            return f"Needs {code(f'PYTHONMALLOC={first.baseline}')}"
        return "The allocator matters"
    if first.factor == "build" and Build.RELEASE in hidden_by:
        asserts = findings.crash is not None and findings.crash.result.outcome is Outcome.ASSERT
        return "Needs assertions enabled" if asserts else f"Needs a {first.baseline} build"
    if first.baseline == "free-threaded":
        return "Needs a free-threaded build"
    return f"{_NAMES[first.factor]} matters"


def _ending(findings: Investigation, variation: Variation) -> str:
    sample = findings.samples[variation.result or ""]
    result = sample.result
    ending = "passes" if result.outcome is Outcome.PASS else f"ends in {code(result.message)}"
    return f"{release_of(sample.cell.choice)} {ending} in {result.runs} runs"


def _not_found(findings: Investigation, command: str) -> list[str]:
    lines = [f"Tried {words(e.name)}: {details.extent(e)}" for e in findings.attempts if e.ran]
    if findings.obstacle:
        return [*_remedies(findings, command), *_other_crashes(findings, []), *lines]
    clean = clean_samples(findings)
    lines += (
        f"It ends in {code(next(iter(span.signatures), ''))} on {span.extent}"
        for each in findings.bisections
        for span in each.affected
    )
    if all(each.standing.fails for each in clean):
        lines.append(
            f"**Every release ends with an error**, such as {code(clean[0].result.message)}"
        )
    samples = findings.samples.values()
    if not any(e.standing.has_run for e in samples if e.cell.choice.request.build is Build.DEBUG):
        lines.append("Not tried on a debug build")
    checked = (e for each in findings.attempts if each.name == WITH_VALGRIND for e in each.samples)
    lines += (
        f"The imports alone give {code(each.result.signature or '')} under that check, which "
        "could therefore tell nothing of the rest"
        for each in [each for each in checked if each.standing.has_bug][:1]
    )
    if findings.cell.case.endless:
        lines.append(f"It is meant to be endless; each run had {findings.cell.timeout:g} s")
    lines += (f"Note: {words(caveat)}" for caveat in caveats_of(each.result for each in samples))
    return [*lines, *_other_crashes(findings, [])]


def _remedies(findings: Investigation, command: str) -> Iterator[str]:
    obstacle = findings.obstacle or ""
    options = [each.options for each in findings.lacks]
    options += (more for hint, more in _REMEDIES.items() if hint in obstacle)
    if options and all(options):
        yield f"This would settle it: {code(f'{command} {options[-1]}')}"
    elif limit := re.search(r"--\w+-limit", obstacle):
        yield f"To settle it, give a higher {code(limit[0])}"
    elif findings.claim:
        saving = code(f"{command} --extract-only --save repro")
        how = "run it on that" if findings.lacks else "mend it, and triage that folder"
        yield f"To settle it, save the code with {saving}, {how}"


def _of_the_report(findings: Investigation) -> Iterator[str]:
    if not (claim := findings.claim):
        return
    if findings.likeness.stack:
        yield findings.likeness.stack
    crashes = [each.result for each in findings.samples.values() if each.standing.has_bug]
    if findings.crash and (lacks := unmet(Claim(packages=claim.packages), crashes)):
        stated = words(in_prose([each.what for each in lacks]))
        yield f"**It was not seen with {stated}**, which the report seems to name"
    if findings.block:
        yield f"This is block {findings.block} of the report"
    for each in findings.other_blocks:
        tried = (one for one in (each.there, each.fixed) if one and one.was_tried)
        yield f"Block {each.number}: {'; '.join(map(details.ending, tried))}"
    for mend in findings.mends:
        # What stands between its outermost backticks is the report's own text.
        before, _, rest = mend.partition("`")
        quoted, _, after = rest.rpartition("`")
        yield f"Mended: {before}{code(quoted)}{after}"
    if phrases := phrases_of(claim):
        yield f"Read from the report, as a guess: {', '.join(map(words, phrases))}"
