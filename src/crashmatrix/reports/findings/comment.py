"""The comment to paste: the answer in a few lines, and the evidence folded below."""

from collections.abc import Iterator, Sequence

from packaging.version import Version

from crashmatrix.engine.evidence import Evidence, evidence
from crashmatrix.engine.sampler import Sample
from crashmatrix.investigate.conditions import CONDITIONS, DEBUG_BUILD, conditions_of
from crashmatrix.investigate.findings import (
    PYTHON,
    Approach,
    Attempt,
    Commits,
    Diagnosis,
    Effect,
    Failure,
    Findings,
    Hidden,
    Interrupted,
    LayoutCheck,
    NeededImport,
    Obstacle,
    OtherBlock,
    Variation,
)
from crashmatrix.investigate.likeness import StackComparison, StackMatch
from crashmatrix.investigate.pythons import release_of
from crashmatrix.investigate.symptoms import has_version
from crashmatrix.model.about import VERSION
from crashmatrix.model.text import counted, from_to, in_prose, listed
from crashmatrix.model.vocabulary import Build, Check, Outcome
from crashmatrix.reading.claim import Claim
from crashmatrix.reading.symptoms import NO_CRASH
from crashmatrix.reports.findings import details, obstacles, phrases, ranges
from crashmatrix.reports.findings.headline import clean_samples, headline
from crashmatrix.reports.markup import code, words
from crashmatrix.reports.summary import caveats_of

_MAX_OTHER_CRASHES = 3


def comment(cases: Sequence[Findings], command: str, notes: Sequence[str] = ()) -> str:
    """`notes` are paragraphs that hold for all the cases."""
    blocks: list[str] = []
    questions: list[str] = []
    for findings in cases:
        if len(cases) > 1:
            blocks.append(f"### Case {code(findings.cell.case.name)}")
        blocks += filter(None, [headline(findings), _bullets(_summary(findings, command))])
        if findings.claim and findings.last(Obstacle) and not findings.last(Interrupted):
            questions += obstacles.questions(findings)
            blocks += filter(None, [_bullets(details.left_out(findings)[:5], "Left out: ")])
        else:
            blocks += details.sections(findings)
    blocks += (f"Measured by crashmatrix {VERSION} with {code(command)}.", *notes)
    return "\n\n".join([*blocks, *asking(questions)]) + "\n"


def asking(questions: Sequence[str]) -> list[str]:
    return ["**To ask the reporter:**", _bullets(questions)] if questions else []


def _bullets(lines: Sequence[str], opening: str = "") -> str:
    return "\n".join(f"- {opening}{line}" for line in lines)


def _summary(findings: Findings, command: str) -> list[str]:
    failure, lines = findings.last(Failure), list[str]()
    if findings.last(Obstacle):
        lines += filter(None, [obstacles.remedy(findings, command)])
    if failure:
        for part in (_measured, _cause, _history, _blame, _commits, _needs, _conditions):
            lines += part(findings, failure)
        caveats = failure.sample.result.caveats
    else:
        lines += _not_found(findings)
        caveats = tuple(caveats_of(sample.result for sample in findings.samples.values()))
    lines += _other_crashes(findings)
    lines += (f"Note: {words(caveat)}" for caveat in caveats)
    if findings.claim:
        lines += _of_the_report(findings, findings.claim)
    if findings.last(Interrupted):
        lines.append("**It was stopped**, so this is only what was known by then")
    return lines


def _measured(findings: Findings, failure: Failure) -> Iterator[str]:
    sample = failure.sample
    result, rate = sample.result, sample.standing.rate
    yield f"Signature: {code(result.signature or '')}"
    line = f"Rate: {rate.failures} of {counted(rate.runs, 'run')} {phrases.setup_of(sample)}"
    if result.outcome is Outcome.TIMEOUT:
        line += f" ({words(result.message)})"
    if rate.passes:
        line += f" ({rate.share:.0%}, flaky)" if rate.share >= 0.01 else " (under 1%, flaky)"
    counts = [f"{name} in {count}" for name, count in result.counts.items() if name.is_fatal]
    yield f"{line}: {', '.join(counts)}" if len(counts) > 1 else line
    if result.outcome is Outcome.TIMEOUT and (limit := sample.cell.options.timeout):
        yield f"Note: no run had more than the {limit:g} s of `--timeout`, to see if it is slow"
    if result.wrong_output and findings.claim and findings.claim.wrong_output:
        yield f"It prints {phrases.quoted(findings.claim.wrong_output)}, as reported"


def _cause(findings: Findings, failure: Failure) -> Iterator[str]:
    diagnosis = findings.last(Diagnosis)
    if run := findings.explained:
        tool = f", found with {code(f'--check {run.check}')}" if run.check else ""
        yield f"Cause: {code(run.message)}{tool}"
    if failure.sample.result.check is Check.MEMORY and findings.start.cell.check is Check.NONE:
        yield "**No run crashed by itself**; the ranges are those of that finding"
    if diagnosis and diagnosis.is_certain:
        yield f"That check makes it certain ({diagnosis.checked}); the ranges were measured with it"
    if diagnosis and diagnosis.remains_in:
        yield (
            f"**The check finds the same {phrases.setup_of(diagnosis.remains_in)}**, where it does "
            "not crash. So it is only hidden there, or it is not what makes the program crash"
        )


def _history(findings: Findings, failure: Failure) -> Iterator[str]:
    found = findings.ranges
    yield from ranges.changes(found.blamed, with_names=bool(found.of_packages))
    for bisection in (*found.of_packages, *found.of_python):
        yield from filter(None, [ranges.forms(bisection)])
        yield from ranges.rate_changes(bisection)
        if bisection.axis != PYTHON or not found.of_packages or bisection.boundaries:
            yield from ranges.open_ends(bisection)
    spans = [span for bisection in found.of_python for span in bisection.spans]
    if found.of_packages and (spared := ranges.releases_without(spans)):
        yield f"The same packages do not show it on CPython {spared}"
    elif found.of_python and not found.of_packages:
        newest = max(found.of_python, key=lambda one: Version(one.versions[-1].removesuffix("t")))
        yield from filter(None, [ranges.still_there(newest)])
    if any(one.expired or one.too_rare for one in found.bisections):
        yield "**The ranges are incomplete**: see what was left out"
    elif any(one.errors for one in found.bisections):
        yield "**Some releases could not be tested**: see what was left out"


def _blame(findings: Findings, failure: Failure) -> Iterator[str]:
    found = findings.ranges
    at_fault = [bisection.axis for bisection in found.of_packages]
    for other in found.bisections:
        affected = other.versions_with_bug
        is_everywhere = len(affected) > 1 and all(span.older_end for span in other.spans)
        if other.axis not in (*at_fault, PYTHON) and is_everywhere and not other.expired:
            extent = from_to(affected[0], affected[-1])
            yield f"The release of {words(other.axis)} does not matter ({extent})"
    if at_fault and not (found.is_explained or any(one.expired for one in found.bisections)):
        yield "No release was seen without it, so whose bug it is is not proven"
    if found.owners and at_fault and found.owners[0] not in at_fault:
        verb = "crashes" if failure.sample.result.outcome.crashed else "fails"
        yield f"It {verb} in the code of {words(found.owners[0])}"
    if found.newest and found.newest.was_tried:
        yield f"The newest of everything: {phrases.ending_of(found.newest)}"
    alike = list(filter(failure.is_in, found.other_pythons))
    if alike and not found.of_python:
        yield f"It also shows on Python {phrases.pythons_of(alike)}"


def _commits(findings: Findings, failure: Failure) -> Iterator[str]:
    for found in (commits.bisection for commits in findings.all(Commits)):
        if found.ends_alike and len(found.run) > 1 and not found.expired:
            yield "No commit was found: built from the checkout, the two releases behave alike"
        elif not found.boundaries:
            yield "No commit was found: see what was left out"
        for boundary in found.boundaries:
            if boundary.begins_bug or boundary.ends_bug:
                commit = phrases.linked(boundary.after[:12], boundary.compare)
                change = "Fixed" if boundary.is_fix else boundary.change.title()
                line = f"{change} by commit {commit} ({code(boundary.subject or '')})"
                if boundary.untested:
                    line += f", or by one of {len(boundary.untested)} untested ones before it"
                if boundary.raises:
                    line += f"; it raises {words(boundary.raises)} from there"
                yield line


def _needs(findings: Findings, failure: Failure) -> Iterator[str]:
    for needed in findings.all(NeededImport):
        order = " before the other imports" if needed.is_needed_first else ""
        evidence = f"without it, {phrases.ending_of(needed.without)}"
        yield f"**Needs {code(f'import {needed.module}')}{order}**: {evidence}"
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


def _conditions(findings: Findings, failure: Failure) -> Iterator[str]:
    layout, variations = findings.last(LayoutCheck), findings.all(Variation)
    is_allocator_told = findings.last(Hidden) or (layout and layout.sensitive)
    by_factor: dict[str, list[Variation]] = {variation.factor: [] for variation in variations}
    for variation in variations:
        if variation.effect is not Effect.UNTESTED:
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
        if variation.effect is Effect.MATTERS:
            ending = (
                "passes" if result.outcome is Outcome.PASS else f"ends in {code(result.message)}"
            )
            hiding[variation.changed_to] = (
                f"with {setting}, {python} {ending} in {result.runs} runs"
            )
        elif variation.effect is Effect.CHANGES and result.signature in failure.sample.signatures:
            changes.append(f"With {setting} its rate differs: {sample} on {python}")
        elif variation.effect is Effect.CHANGES:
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
        "; ".join(changes) or f"{entry.title} does not matter ({in_prose([*map(words, values)])})"
    )


def _not_found(findings: Findings) -> Iterator[str]:
    attempts, claim = findings.all(Attempt), findings.claim
    for attempt in attempts:
        if attempt.ran:
            yield f"Tried {phrases.approach_of(attempt)}: {phrases.extent_of(attempt)}"
    if findings.last(Obstacle):
        return
    for bisection in findings.ranges.bisections:
        for span in bisection.affected:
            yield f"It ends in {code(next(iter(span.signatures), ''))} on {span.extent}"
    clean = clean_samples(findings)
    if all(sample.standing.fails for sample in clean):
        yield f"**Every release ends with an error**, such as {code(clean[0].result.message)}"
    ran = [sample.cell for sample in findings.samples.values() if sample.standing.has_run]
    if not (any(map(DEBUG_BUILD.holds, ran)) or (claim and claim.symptom in NO_CRASH)):
        yield "Not tried on a debug build"
    for attempt in attempts:
        found = [sample for sample in attempt.samples if sample.standing.has_bug]
        if found and attempt.approach is Approach.MEMORY_CHECK:
            yield (
                f"The imports alone give {code(found[0].result.signature or '')} under that check, "
                "which could therefore tell nothing of the rest"
            )
    if findings.cell.case.endless:
        yield f"It is meant to be endless; each run had {findings.cell.timeout:g} s"


def _other_crashes(findings: Findings) -> Iterator[str]:
    """Tell of any crash that was seen, and that no other line accounts for."""
    failure, found = findings.last(Failure), findings.ranges
    variations = [one for one in findings.all(Variation) if one.effect is not Effect.UNTESTED]
    told = {findings.samples[one.result].result.signature for one in variations if one.result}
    outcomes = set(ranges.outcomes_in([*found.of_packages, *found.of_python]))
    outcomes |= {sample.result.outcome for sample in [failure and failure.sample] if sample}
    for bisection in found.blamed:
        for boundary in (one for one in bisection.boundaries if one.begins_bug or one.ends_bug):
            told.add(
                bisection.probes[
                    boundary.after if boundary.ends_bug else boundary.before
                ].result.signature
            )
    pythons = {version for one in found.of_python for version in one.versions_with_bug}
    places: dict[str, list[Sample]] = {}
    for sample in findings.samples.values():
        is_checked = sample.cell.check not in (Check.NONE, findings.cell.check)
        release = str(sample.cell.choice.version).removesuffix("t")
        in_range = (
            found.of_packages or not pythons or not pythons.isdisjoint((release, f"{release}t"))
        )
        for run in (group.first for group in sample.tally.groups if group.first.outcome.is_fatal):
            kind = evidence(run, sample.sought)
            is_it = (
                failure
                and kind is Evidence.BUG
                and run.outcome in outcomes
                and failure.is_in(sample)
            )
            # A finding has its own line, and a timeout or a lack of memory may be valgrind's.
            is_of_the_check = is_checked and (failure or run.cause or not run.outcome.crashed)
            if not (
                (is_it and in_range)
                or is_of_the_check
                or kind is Evidence.NONE
                or run.signature in told
            ):
                places.setdefault(run.signature or "", []).append(sample)
    by_outcome: dict[str, list[str]] = {}
    for signature in places:
        by_outcome.setdefault(signature.partition(":")[0], []).append(signature)
    for signatures in by_outcome.values():
        setups = dict.fromkeys(phrases.setup_of(one) for name in signatures for one in places[name])
        where = listed([setup.removeprefix("on ") for setup in setups], 4)
        what = listed(list(map(code, signatures)), _MAX_OTHER_CRASHES)
        yield f"Also seen {'' if where.startswith('with ') else 'on '}{where}: {what}"


def _of_the_report(findings: Findings, claim: Claim) -> Iterator[str]:
    failure, start = findings.last(Failure), findings.start
    if failure:
        yield from filter(None, [failure.stacks and _stack_line(failure.stacks)])
        yield from _stated_versions(findings, claim, failure)
        unneeded = [claim.system] if claim.system else []
        for condition in conditions_of(claim):
            unneeded += [] if condition.holds(failure.sample.cell) else [condition.noun]
        if unneeded and failure.is_as_reported:
            yield f"It does not need {' or '.join(unneeded)}, which the report seems to name"
    if start.block:
        yield f"This is block {start.block} of the report"
    for block in findings.all(OtherBlock):
        yield f"Block {block.number}: {'; '.join(map(phrases.ending_of, block.samples))}"
    for mend in start.mends:
        # What stands between its outermost backticks is the report's own text.
        before, _, rest = mend.partition("`")
        quoted, _, after = rest.rpartition("`")
        yield f"Mended: {before}{code(quoted)}{after}"
    if read := phrases.phrases_of(claim):
        yield f"Read from the report, as a guess: {', '.join(map(words, read))}"


def _stated_versions(findings: Findings, claim: Claim, failure: Failure) -> Iterator[str]:
    """Tell of each version that the report seems to name, and that did not show the failure."""
    samples = [sample for sample in findings.samples.values() if sample.standing.has_run]
    for name, version in claim.packages.items():
        if not (version and name in failure.sample.result.packages):
            continue
        with_it = [sample for sample in samples if has_version(sample, name, version)]
        stated = f"{words(name)} {words(version)}"
        if not with_it:
            yield f"The report seems to name {stated}, which could not be run"
        elif not any(sample.standing.has_bug for sample in with_it):
            yield f"**It was not seen with {stated}**, which the report seems to name"


def _stack_line(stacks: StackComparison) -> str | None:
    tops = f"{code(stacks.ours)} here, {code(stacks.theirs)} there"
    match stacks.match, stacks.is_native:
        case StackMatch.SAME, True:
            return f"The stack matches the report's: both go through {code(stacks.ours)}"
        case StackMatch.SAME, False:
            return f"The Python stack matches the report's: both end in {code(stacks.ours)}"
        case StackMatch.DIFFERENT, _:
            return f"The stack differs from the report's: {tops}"
        case StackMatch.UNCLEAR, True:
            return f"The stack is not the report's ({tops}), but it may be the same fault"
        case StackMatch.UNCLEAR, False:
            return f"The Python stack differs from the report's: {tops}"
    return (
        "The report's stack and this one have too few names to compare"
        if stacks.is_native
        else None
    )
