"""The comment to paste: the answer in a few lines, and the evidence folded below."""

from collections.abc import Iterator, Sequence

from crashmatrix.engine.evidence import Evidence, evidence
from crashmatrix.engine.sampler import Sample
from crashmatrix.model.about import VERSION
from crashmatrix.model.cells import target_of
from crashmatrix.model.text import counted, in_prose, listed
from crashmatrix.model.vocabulary import Build, Outcome
from crashmatrix.reports.markup import code, words
from crashmatrix.reports.summary import caveats_of
from crashmatrix.workflows.bisect.answer import Boundary, Span
from crashmatrix.workflows.triage import details, variants
from crashmatrix.workflows.triage.environments import release_of
from crashmatrix.workflows.triage.findings import (
    Effect,
    Investigation,
    LayoutCheck,
    Variation,
    ends_of_span,
    holds,
)
from crashmatrix.workflows.triage.subject import command_of

_ERRORS = (Outcome.FAIL, Outcome.BUILD_ERROR)
_NAMES = {"libc": "The libc", "architecture": "The architecture", "allocator": "The allocator"}
_NAMES |= {"build": "The kind of build", "free-threading": "Free-threading"}


def comment(findings: Sequence[Investigation], command: str) -> str:
    blocks: list[str] = []
    for each in findings:
        if len(findings) > 1:
            blocks.append(f"### Case {code(each.cell.case.name)}")
        blocks += _found(each, each.crash) if each.crash else _not_found(each)
        blocks += details.sections(each)
    blocks.append(f"Measured by crashmatrix {VERSION} with {code(command)}.")
    return "\n\n".join(blocks) + "\n"


def _found(findings: Investigation, sample: Sample) -> list[str]:
    crash, rate = sample.result, sample.standing.rate
    spans = [span for each in findings.bisections for span in each.spans]
    same = [each for each in spans if each.evidence is Evidence.BUG]
    build = target_of(findings.cell.choice.request).build
    kind = "" if build is Build.RELEASE else f"{build} builds of "
    where = in_prose([each.extent for each in same]) or details.where(sample)
    measured = f"Rate: {rate.failures} of {counted(rate.runs, 'run')} on {details.where(sample)}"
    if crash.outcome is Outcome.TIMEOUT:
        measured += f" ({words(crash.message)})"
    if rate.passes:
        measured += f" ({rate.share:.0%}, flaky)"
    lines = [f"Signature: {code(crash.signature or '')}", measured]
    if variants.is_gil_kept_off(findings.cell):
        lines.append(f"Run with the GIL kept off, as by {code('PYTHON_GIL=0')}")
    lines += [
        *_history(findings, spans, same),
        *_other_crashes(findings, same),
        *_factors(findings),
    ]
    lines += (f"Note: {words(caveat)}" for caveat in crash.caveats)
    headline = f"**Reproduced: {crash.outcome} on {kind}CPython {where}.**"
    return [headline, "\n".join(f"- {line}" for line in lines)]


def _other_crashes(findings: Investigation, same: list[Span]) -> Iterator[str]:
    """Whatever crash was seen, and is neither in the headline nor the finding of a variation."""
    headline = findings.crash.result.outcome if findings.crash else None
    varied = {each.result for each in findings.variations if each.effect is not Effect.UNTESTED}
    seen: dict[str, dict[str, None]] = {}
    for name, sample in findings.samples.items():
        release = sample.cell.choice.version
        in_range = release and any(holds(span, release) for span in same)
        for run in (group.first for group in sample.tally.groups if group.first.outcome.is_fatal):
            is_it = run.outcome is headline and evidence(run, sample.sought) is Evidence.BUG
            told = (is_it and in_range) or (name in varied and run.outcome is sample.result.outcome)
            if not told:
                seen.setdefault(run.signature or "", {})[details.where(sample)] = None
    for signature, places in seen.items():
        yield f"Also seen on {listed(list(places))}: {code(signature)}"


def _history(findings: Investigation, spans: list[Span], same: list[Span]) -> Iterator[str]:
    boundaries = [boundary for each in findings.bisections for boundary in each.boundaries]
    began = [e for e in boundaries if e.to_evidence is Evidence.BUG is not e.from_evidence]
    ended = [e for e in boundaries if e.from_evidence is Evidence.BUG is not e.to_evidence]
    # An exception may be the fix, or may only show that the repro does not apply there.
    phrases = (
        ("Introduced in {}", [each for each in began if each.from_ is Outcome.PASS]),
        ("Begins in {}; before, it ends in an error", [e for e in began if e.from_ in _ERRORS]),
        ("Fixed in {}", [each for each in ended if each.to is Outcome.PASS]),
        ("From {}, it ends in an error instead", [each for each in ended if each.to in _ERRORS]),
    )
    for phrase, group in phrases:
        if group:
            yield phrase.format(in_prose(list(map(_release_that_changed, group))))
    if len(spans) == 1 and spans[0].first == spans[0].last:
        yield "No other release was tested this way"
    else:
        if same and same[0].already_bad:
            yield f"When it began is not known: {same[0].first} is the oldest tested of its series"
        newest = max(spans, key=lambda each: ends_of_span(each)[1], default=None)
        if newest and newest in same:
            yield f"Still there in {newest.last}, the newest tested"
    probes = (probe for each in findings.bisections for probe in each.probes.values())
    if len({probe.result.signature for probe in probes if probe.standing.has_bug}) > 1:
        yield "The signature is not the same on all of these; see the table of releases"
    if any(each.expired or each.undecided or each.too_rare for each in findings.bisections):
        yield "**The ranges are incomplete**: see what was left out"
    elif any(each.errors for each in findings.bisections):
        yield "**Some releases could not be tested**: see what was left out"


def _release_that_changed(boundary: Boundary) -> str:
    if not boundary.untested:
        return boundary.after
    return f"a release after {boundary.before} (by {boundary.after})"


def _factors(findings: Investigation) -> Iterator[str]:
    layout, variations = findings.layout, findings.variations
    sensitive = layout is not None and layout.sensitive
    if layout and sensitive:
        yield _layout_line(layout, findings)
    for factor in dict.fromkeys(each.factor for each in variations):
        tested = [e for e in variations if e.factor == factor and e.effect is not Effect.UNTESTED]
        if tested and not (sensitive and factor == "allocator"):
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
        return "; ".join(
            f"With {details.setting(each)} it ends as {code(result.signature or '')}"
            for each in changing
            if (result := findings.samples[each.result or ""].result)
        )
    values = in_prose([words(each) for each in (first.baseline, *(e.changed_to for e in tested))])
    return f"{_NAMES[first.factor]} does not matter ({values})"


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


def _not_found(findings: Investigation) -> list[str]:
    if findings.obstacle:
        return [f"**No answer**: {words(findings.obstacle)}"]
    clean = [each for each in findings.attempts[0].samples if each.standing.count(Evidence.CLEAN)]
    lines = [f"Tried {each.name}: {details.extent(each)}" for each in findings.attempts if each.ran]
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
    lines += (f"Note: {words(caveat)}" for caveat in caveats_of(each.result for each in samples))
    headline = f"**Not reproduced**: no crash or hang on {details.releases(clean)}."
    return [headline, "\n".join(f"- {line}" for line in lines)]
