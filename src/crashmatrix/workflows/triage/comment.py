"""The comment to paste: the answer in a few lines, and the evidence folded below."""

from collections.abc import Iterator, Sequence

from crashmatrix import __version__
from crashmatrix.model.cells import target_of
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Build, Outcome
from crashmatrix.reports.markup import code, words
from crashmatrix.workflows.bisect.answer import Boundary, Span
from crashmatrix.workflows.bisect.probing import runs_of
from crashmatrix.workflows.triage import details
from crashmatrix.workflows.triage.findings import Effect, Findings, LayoutCheck, Variation
from crashmatrix.workflows.triage.subject import command_of
from crashmatrix.workflows.triage.symptoms import has_run, is_crash

_ERRORS = (Outcome.FAIL, Outcome.BUILD_ERROR)
_NAMES = {"libc": "The libc", "architecture": "The architecture", "allocator": "The allocator"}
_NAMES |= {"build": "The kind of build", "free-threading": "Free-threading"}


def comment(findings: Sequence[Findings], command: str) -> str:
    blocks: list[str] = []
    for each in findings:
        if len(findings) > 1:
            blocks.append(f"### Case {code(each.cell.case.name)}")
        blocks += _found(each, each.crash) if each.crash else _not_found(each)
        blocks += details.sections(each)
    blocks.append(f"Measured by crashmatrix {__version__} with {code(command)}.")
    return "\n\n".join(blocks) + "\n"


def _found(findings: Findings, crash: CellResult) -> list[str]:
    spans = [span for each in findings.bisections for span in each.spans]
    same = [each for each in spans if _is_same(each, crash)]
    target = target_of(findings.cell.choice.request)
    kind = f"{target.build} builds of " * (target.build is not Build.RELEASE)
    where = details.in_prose([details.range_of(each) for each in same]) or details.where(crash)
    lines = [f"- Signature: {code(crash.signature or '')}"]
    rate = f"- Rate: {runs_of(crash)} on {details.where(crash)}"
    if crash.outcome is Outcome.TIMEOUT:
        rate += f" ({words(crash.message)})"
    lines.append(rate + (f" ({crash.rate:.0%}, flaky)" if crash.flaky else ""))
    lines += (
        f"- {line}" for line in (*_history(findings, spans, same, crash), *_factors(findings))
    )
    return [f"**Reproduced: {crash.outcome} on {kind}CPython {where}.**", "\n".join(lines)]


def _is_same(span: Span, crash: CellResult) -> bool:
    """Corrupt memory shows in many places, so only the outcome has to agree."""
    return crash.outcome in span.outcomes or crash.signature in span.signatures


def _history(
    findings: Findings, spans: list[Span], same: list[Span], crash: CellResult
) -> Iterator[str]:
    boundaries = [boundary for each in findings.bisections for boundary in each.boundaries]
    firsts, lasts = {each.first for each in same}, {each.last for each in same}
    began = [each for each in boundaries if each.after in firsts and each.before not in lasts]
    ended = [each for each in boundaries if each.before in lasts and each.after not in firsts]
    # An exception may be the fix, or may only show that the repro does not apply there.
    phrases = (
        ("Introduced in {}", [each for each in began if each.from_ is Outcome.PASS]),
        ("Begins in {}; before, it ends in an error", [e for e in began if e.from_ in _ERRORS]),
        ("Fixed in {}", [each for each in ended if each.to is Outcome.PASS]),
        ("From {}, it ends in an error instead", [each for each in ended if each.to in _ERRORS]),
    )
    for phrase, group in phrases:
        if group:
            yield phrase.format(details.in_prose(list(map(_release_that_changed, group))))
    if len(spans) == 1 and spans[0].first == spans[0].last:
        yield "No other release was tested this way"
    else:
        if same and same[0].already_bad:
            yield f"When it began is not known: {same[0].first} is the oldest tested of its series"
        if spans and spans[-1] in same:
            yield f"Still there in {spans[-1].last}, the newest tested"
    if len({signature for each in same for signature in each.signatures}) > 1:
        yield "The signature is not the same on all of these; see the table of releases"
    for each in spans:
        if each not in same and any(map(is_crash, each.outcomes)):
            signature = code(next(iter(each.signatures), ""))
            yield f"Another crash on {details.range_of(each)}: {signature}"
    if any(each.expired or each.undecided or each.too_rare for each in findings.bisections):
        yield "**The ranges are incomplete**: see what was left out"
    elif any(each.errors for each in findings.bisections):
        yield "**Some releases could not be tested**: see what was left out"


def _release_that_changed(boundary: Boundary) -> str:
    if not boundary.untested:
        return boundary.after
    return f"a release after {boundary.before} (by {boundary.after})"


def _factors(findings: Findings) -> Iterator[str]:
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


def _layout_line(layout: LayoutCheck, findings: Findings) -> str:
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


def _factor_line(tested: list[Variation], findings: Findings) -> str:
    first = tested[0]
    if hiding := [each for each in tested if each.effect is Effect.MATTERS]:
        evidence = "; ".join(f"with {details.setting(each)}, {_ending(each)}" for each in hiding)
        return f"**{_need(first, hiding, findings)}**: {evidence}"
    if changing := [each for each in tested if each.effect is Effect.CHANGES]:
        return "; ".join(
            f"With {details.setting(each)} it ends as {code(each.result.signature or '')}"
            for each in changing
            if each.result
        )
    values = details.in_prose(
        [words(each) for each in (first.baseline, *(e.changed_to for e in tested))]
    )
    return f"{_NAMES[first.factor]} does not matter ({values})"


def _need(first: Variation, hiding: list[Variation], findings: Findings) -> str:
    hidden_by = {each.changed_to for each in hiding}
    if first.factor == "allocator":
        if "default" in hidden_by:
            return f"Needs {code(f'PYTHONMALLOC={first.baseline}')}"
        return "The allocator matters"
    if first.factor == "build" and Build.RELEASE in hidden_by:
        asserts = findings.crash is not None and findings.crash.outcome is Outcome.ASSERT
        return "Needs assertions enabled" if asserts else f"Needs a {first.baseline} build"
    if first.baseline == "free-threaded":
        return "Needs a free-threaded build"
    return f"{_NAMES[first.factor]} matters"


def _ending(variation: Variation) -> str:
    result = variation.result
    assert result is not None
    ending = "passes" if result.outcome is Outcome.PASS else f"ends in {code(result.message)}"
    return f"{details.release_of(result)} {ending} in {result.runs} runs"


def _not_found(findings: Findings) -> list[str]:
    if findings.obstacle:
        return [f"**No answer**: {words(findings.obstacle)}"]
    case = findings.cell.case
    ran = [each for each in findings.attempts[0].results if has_run(each, case)]
    lines = [
        f"- Tried {each.name}: {details.extent(each, case)}"
        for each in findings.attempts
        if any(has_run(result, case) for result in each.results)
    ]
    failing = [span for each in findings.bisections for span in each.affected]
    lines += (
        f"- It ends in {code(next(iter(each.signatures), ''))} on {details.range_of(each)}"
        for each in failing
    )
    if all(each.outcome is Outcome.FAIL for each in ran):
        lines.append(f"- **Every release ends with an error**, such as {code(ran[0].message)}")
    builds = {each.request.build for each in findings.cells if has_run(each, case)}
    if Build.DEBUG not in builds:
        lines.append("- Not tried on a debug build: none was available")
    return [f"**Not reproduced**: no crash or hang on {details.releases(ran)}.", "\n".join(lines)]
