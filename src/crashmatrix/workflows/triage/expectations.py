"""From what a triage measured to a case's `expect` entries. All of this is pure."""

import re
from collections.abc import Iterator, Sequence
from typing import TypeVar

from msgspec.structs import replace

from crashmatrix.engine.evidence import Evidence, has_frame, says
from crashmatrix.engine.judge import judge
from crashmatrix.engine.sampler import Sample
from crashmatrix.investigate.bisect.findings import CaseBisection, Span
from crashmatrix.model.cells import target_of
from crashmatrix.model.environment import Environment
from crashmatrix.model.repro import Expectation
from crashmatrix.model.results import CellResult
from crashmatrix.model.versions import Release
from crashmatrix.model.vocabulary import Arch, Build, Libc, Outcome
from crashmatrix.workflows.triage.findings import Effect, Investigation, ends_of_span

_Condition = TypeVar("_Condition", Libc, Arch)


def expectations_of(findings: Investigation) -> tuple[Expectation, ...]:
    """The ranges, and in front of them whatever was measured that they would get wrong."""
    ranges = tuple(_ranges(findings))
    packages = [each.axis for each in findings.of_packages]
    exceptions: list[Expectation] = []
    for environment, sample in _comparable(findings).items():
        if judge(sample.tally, (*exceptions, *ranges)).verdict.unexpected:
            exceptions = _adding(exceptions, _exactly(sample.result, environment, packages))
    return (*exceptions, *ranges)


def _ranges(findings: Investigation) -> Iterator[Expectation]:
    target, crash = target_of(findings.cell.choice.request), findings.followed
    layout = findings.layout if crash is findings.crash else None
    effects = {each.factor: each.effect for each in findings.variations}

    def condition(factor: str, value: _Condition, usual: _Condition) -> tuple[_Condition, ...]:
        """One that the user gave holds until it is shown not to matter."""
        effect = effects.get(factor, Effect.UNTESTED)
        unknown = effect is Effect.UNTESTED and value is not usual
        return (value,) if unknown or effect in (Effect.MATTERS, Effect.CHANGES) else ()

    # A repro cannot fix its scratch path's length, so such a crash may stay away.
    unsteady = layout is not None and layout.sensitive and layout.certain_with is None
    # A span's few runs may all have crashed by chance.
    unsteady |= crash is not None and Outcome.PASS in crash.tally.counts
    of_packages, of_python = findings.of_packages, findings.of_python
    # Where more than one thing matters, the first is spelled out and the others are conditions.
    others = {each.axis: _releases(bad[0], each) for each in of_packages[1:] if (bad := _bad(each))}
    matters = of_packages and any(each.boundaries for each in of_python)
    pythons = tuple(_specifier(s, each) for each in of_python for s in _bad(each) if matters)
    for bisection in of_packages[:1] or of_python:
        for span in bisection.affected:
            elsewhere = findings.pythons if span.evidence is Evidence.BUG else ()
            message, frame = _marks(span, bisection, elsewhere)
            yield Expectation(
                outcome=span.outcomes,
                python=pythons if of_packages else (_specifier(span, bisection),),
                packages={bisection.axis: _releases(span, bisection), **others}
                if of_packages
                else {},
                build=() if target.build is Build.RELEASE else (target.build,),
                libc=condition("libc", target.libc, Libc.GLIBC),
                arch=condition("architecture", target.arch, Arch.X86_64),
                free_threaded=target.free_threaded or None,
                message=message,
                frame=frame,
                flaky=span.failures < span.runs or (unsteady and span.evidence is Evidence.BUG),
            )


def _bad(bisection: CaseBisection) -> list[Span]:
    return [each for each in bisection.spans if each.evidence is Evidence.BUG]


def _releases(span: Span, bisection: CaseBisection) -> str:
    """Of a package. Where nothing shows an end, its next release is expected to be the same."""
    if span is bisection.spans[-1] and not bisection.expired:
        return f">={span.first}"
    return f"=={span.first}" if span.first == span.last else f">={span.first},<={span.last}"


def _specifier(span: Span, bisection: CaseBisection) -> str:
    first, last = ends_of_span(span)
    known = filter(None, map(Release.parse, (*bisection.run, *bisection.untested)))
    if any(each.version > last and each.version.minor == last.minor for each in known):
        return f"=={first}" if first == last else f">={first},<={last}"
    # Nothing shows an end, so the series' next release is expected to have it too.
    return f">={first},<{last.major}.{last.minor + 1}"


def _marks(
    span: Span, bisection: CaseBisection, elsewhere: Sequence[Sample]
) -> tuple[str | None, str | None]:
    """A message or a frame that tells this crash from another, if the whole span showed it.

    A package's crash must show it `elsewhere` too, on other Pythons, which word errors their way.
    """
    if len(span.signatures) != 1 or len(span.outcomes) != 1:
        return None, None
    ((signature, versions),) = span.signatures.items()
    results = [bisection.probes[each].result for each in versions]
    results += (each.result for each in elsewhere if each.standing.has_bug)
    detail = signature.partition(": ")[2]
    if cause := results[0].cause:
        top = results[0].frames[0].function if results[0].frames else None
        shown = all(has_frame(each, top) for each in results)
        alike = all(says(each, cause.kind.in_words) for each in results)
        return cause.kind.in_words if alike else None, top if shown else None
    if span.outcomes[0] is Outcome.SEGFAULT:
        top = detail.partition(" < ")[0]
        shown = all(any(frame.function == top for frame in each.frames) for each in results)
        return None, top if shown else None
    described = (each.message for each in bisection.probes[versions[0]].sought.symptoms)
    details = [detail, *((each.signature or "").partition(": ")[2] for each in results)]
    for message in (*described, *(each for each in details if not re.search(r"0x|\d{3}", each))):
        if message and all(says(each, message) for each in results):
            return message, None
    return None, None


def _comparable(findings: Investigation) -> dict[Environment, Sample]:
    """One sample for each environment, under the settings that the saved repro has."""
    by_environment: dict[Environment, Sample] = {}
    # `expect` cannot select by provider, so the one that is asked first decides.
    for each in sorted(
        findings.samples.values(), key=lambda e: bool(e.cell.choice.request.provider)
    ):
        alike = each.cell.id == replace(findings.cell, choice=each.cell.choice).id
        if (
            alike
            and each.cell.choice.version
            and each.tally.groups
            and (found := each.result.environment)
        ):
            by_environment.setdefault(replace(found, provider="", distribution=""), each)
    return by_environment


def _exactly(result: CellResult, environment: Environment, packages: Sequence[str]) -> Expectation:
    failing = tuple(outcome for outcome in result.counts if outcome is not Outcome.PASS)
    return Expectation(
        outcome=failing or (Outcome.PASS,),
        python=(f"=={environment.python}",),
        build=(environment.build,),
        libc=(environment.libc,),
        arch=(environment.arch,),
        free_threaded=environment.free_threaded,
        packages={name: f"=={result.packages[name]}" for name in packages},
        flaky=bool(failing) and Outcome.PASS in result.counts,
    )


def _adding(entries: Sequence[Expectation], new: Expectation) -> list[Expectation]:
    """Entries that differ only in their release become one."""
    for index, each in enumerate(entries):
        if replace(each, python=()) == replace(new, python=()):
            merged = replace(each, python=(*each.python, *new.python))
            return [*entries[:index], merged, *entries[index + 1 :]]
    return [*entries, new]
