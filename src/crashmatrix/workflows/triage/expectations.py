"""From what a triage measured to a case's `expect` entries. All of this is pure."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace
from packaging.version import Version

from crashmatrix.engine.evidence import ANY_WRONG_OUTPUT, Evidence, has_frame, says, shows
from crashmatrix.engine.judge import judge
from crashmatrix.engine.sampler import Sample
from crashmatrix.investigate.bisect.findings import CaseBisection, Span
from crashmatrix.investigate.conditions import CONDITIONS, InterpreterSetting
from crashmatrix.investigate.findings import (
    ConditionEffect,
    Failure,
    Findings,
    LayoutCheck,
    Variation,
)
from crashmatrix.model.environment import Environment
from crashmatrix.model.repro import Expectation
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Outcome


def expectations_of(findings: Findings) -> tuple[Expectation, ...]:
    """Return the ranges, and in front of them whatever was measured that they would get wrong."""
    ranges = tuple(_ranges(findings))
    packages = [found.axis for found in findings.ranges.of_packages]
    exceptions: dict[str, Expectation] = {}
    for environment, sample in _comparable(findings).items():
        if judge(sample.tally, (*exceptions.values(), *ranges)).verdict.unexpected:
            # Entries that differ only in their release become one.
            entry = _exactly(sample.result, environment, packages)
            entry = exceptions.get(key := repr(entry), entry)
            exceptions[key] = replace(entry, python=(*entry.python, f"=={environment.python}"))
    return (*exceptions.values(), *ranges)


def _ranges(findings: Findings) -> Iterator[Expectation]:
    failing, failure, layout = findings.followed, findings.last(Failure), findings.last(LayoutCheck)
    # A repro cannot fix its scratch path's length, so such a crash may stay away.
    is_unsteady = bool(layout and layout.sensitive and not layout.certain_with)
    is_unsteady &= failure is not None and failing is failure.sample
    # A span's few runs may all have failed by chance.
    is_unsteady |= failing is not None and Outcome.PASS in failing.tally.counts
    of_packages, of_python = findings.ranges.of_packages, findings.ranges.of_python
    # Where more than one thing matters, the first is spelled out and the others are conditions.
    others = {found.axis: _releases(found.spans_with_bug[0], found) for found in of_packages[1:]}
    pythons: list[str] = []
    for found in of_python if any(found.boundaries for found in of_python) else ():
        pythons += (_pythons(span, found) for span in found.spans_with_bug)
    for found in of_packages[:1] or of_python:
        for span in found.affected:
            has_bug = span.evidence is Evidence.BUG
            yield Expectation(
                outcome=span.outcomes,
                python=tuple(pythons) if of_packages else (_pythons(span, found),),
                packages={found.axis: _releases(span, found), **others} if of_packages else {},
                flaky=span.failures < span.runs or (is_unsteady and has_bug),
                **_conditions(findings),
                **_marks(span, found, findings.ranges.other_pythons if has_bug else ()),
            )


def _conditions(findings: Findings) -> dict[str, Any]:
    """Select each unusual kind of interpreter that was not shown to be beside the point, and each
    usual one that was shown to matter."""
    effects = {variation.factor: variation.effect for variation in findings.all(Variation)}
    selectors: dict[str, Any] = {}
    for condition in CONDITIONS:
        setting, effect = condition.setting, effects.get(condition.factor, ConditionEffect.UNTESTED)
        if not isinstance(setting, InterpreterSetting):
            continue
        if setting.holds(findings.cell) and effect is not ConditionEffect.NONE:
            selectors[setting.field] = setting.value
        elif effect in (ConditionEffect.MATTERS, ConditionEffect.CHANGES):
            selectors.setdefault(setting.field, setting.usual)
    return {key: value if isinstance(value, bool) else (value,) for key, value in selectors.items()}


def _releases(span: Span, found: CaseBisection) -> str:
    """Return a specifier for a span. With no end in sight, it covers later releases too."""
    if span is found.spans[-1] and not found.expired:
        return f">={span.first}"
    return f"=={span.first}" if span.first == span.last else f">={span.first},<={span.last}"


def _pythons(span: Span, found: CaseBisection) -> str:
    """Return a specifier for a span. With no end in sight, it covers the rest of the series."""
    first, last = (Version(name.removesuffix("t")) for name in (span.first, span.last))
    known = [Version(name.removesuffix("t")) for name in (*found.run, *found.untested)]
    if any(other > last and other.minor == last.minor for other in known):
        return f"=={first}" if first == last else f">={first},<={last}"
    return f">={first},<{last.major}.{last.minor + 1}"


def _marks(span: Span, found: CaseBisection, elsewhere: Sequence[Sample]) -> dict[str, Any]:
    """Return a message, frame or line of output that marks the whole span.

    A package's crash must show it `elsewhere` too, on other Pythons, which word errors their way.
    """
    probes = [found.probes[version] for names in span.signatures.values() for version in names]
    results = [probe.result for probe in probes]
    results += (sample.result for sample in elsewhere if sample.standing.has_bug)
    if len(span.outcomes) != 1 or not results:
        return {}
    for symptom in probes[0].sought.symptoms:
        is_specific = (symptom.message or symptom.printed) and symptom != ANY_WRONG_OUTPUT
        if is_specific and all(shows(run, symptom) for run in results):
            return {"message": symptom.message, "printed": symptom.printed}
    if len(span.signatures) != 1:
        return {}
    details = [(run.signature or "").partition(": ")[2] for run in results]
    marks = {}
    if (cause := results[0].cause) or span.outcomes[0] is Outcome.SEGFAULT:
        frames = results[0].frames
        top = frames[0].function if cause and frames else details[0].partition(" < ")[0]
        if top and all(has_frame(run, top) for run in results):
            marks["frame"] = top
        details = [cause.kind.in_words] if cause else []
    for message in details:
        is_steady = message and not re.search(r"0x|\d{3}", message)
        if is_steady and all(says(run, message) for run in results):
            return marks | {"message": message}
    return marks


def _comparable(findings: Findings) -> dict[Environment, Sample]:
    """Return one sample for each environment, under the settings that the saved repro has."""
    by_environment: dict[Environment, Sample] = {}
    # `expect` cannot select by provider, so the one that is asked first decides.
    samples = findings.samples.values()
    for sample in sorted(samples, key=lambda sample: bool(sample.cell.choice.request.provider)):
        is_alike = sample.cell.id == replace(findings.cell, choice=sample.cell.choice).id
        if is_alike and sample.tally.groups and (found := sample.result.environment):
            by_environment.setdefault(replace(found, provider="", distribution=""), sample)
    return by_environment


def _exactly(result: CellResult, environment: Environment, packages: Sequence[str]) -> Expectation:
    failing = tuple(outcome for outcome in result.counts if outcome is not Outcome.PASS)
    return Expectation(
        outcome=failing or (Outcome.PASS,),
        build=(environment.build,),
        libc=(environment.libc,),
        arch=(environment.arch,),
        free_threaded=environment.free_threaded,
        packages={name: f"=={result.packages[name]}" for name in packages},
        flaky=bool(failing) and Outcome.PASS in result.counts,
    )
