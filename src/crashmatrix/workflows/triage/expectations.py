"""From what a triage measured to a case's `expect` entries. All of this is pure."""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from crashmatrix.engine.judge import judge
from crashmatrix.model.cells import Choice, target_of
from crashmatrix.model.environment import Environment
from crashmatrix.model.repro import Expectation
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Build, Outcome
from crashmatrix.workflows.bisect.answer import Bisection, Span
from crashmatrix.workflows.triage.findings import Findings
from crashmatrix.workflows.triage.ranges import version_of


def expectations_of(findings: Findings) -> tuple[Expectation, ...]:
    """The ranges, and in front of them whatever was measured that they would get wrong."""
    ranges = tuple(_ranges(findings))
    exceptions: list[Expectation] = []
    for result in _comparable(findings):
        environment = result.environment
        if environment and judge(result, (*exceptions, *ranges)).verdict.unexpected:
            exceptions = _adding(exceptions, _exactly(result, environment))
    return (*exceptions, *ranges)


def _ranges(findings: Findings) -> Iterator[Expectation]:
    target = target_of(findings.cell.choice.request)
    # A repro cannot fix its scratch path's length, so such a crash may stay away.
    layout = findings.layout
    unsteady = layout is not None and layout.sensitive and layout.certain_with is None
    for bisection in findings.bisections:
        for span in bisection.affected:
            message, frame = _marks(span, bisection)
            yield Expectation(
                outcome=span.outcomes,
                python=(_specifier(span, bisection),),
                build=(target.build,) * (target.build is not Build.RELEASE),
                free_threaded=target.free_threaded or None,
                message=message,
                frame=frame,
                flaky=unsteady or span.failures < span.runs or _was_flaky(findings, span),
            )


def _was_flaky(findings: Findings, span: Span) -> bool:
    """A span's few runs may all have crashed by chance."""
    crash = findings.crash
    return crash is not None and Outcome.PASS in crash.counts and crash.outcome in span.outcomes


def _specifier(span: Span, bisection: Bisection) -> str:
    first, last = span.first.removesuffix("t"), span.last.removesuffix("t")
    later = (*bisection.run, *bisection.untested)
    newest = version_of(last)
    if any(each > newest and each.minor == newest.minor for each in map(version_of, later)):
        return f"=={first}" if first == last else f">={first},<={last}"
    # Nothing shows an end, so the series' next release is expected to have it too.
    return f">={first},<{newest.major}.{newest.minor + 1}"


def _marks(span: Span, bisection: Bisection) -> tuple[str | None, str | None]:
    """A message or a frame that tells this crash from another, if the whole span showed it."""
    if len(span.signatures) != 1 or len(span.outcomes) != 1:
        return None, None
    ((signature, versions),) = span.signatures.items()
    results = [bisection.probes[each] for each in versions]
    detail = signature.partition(": ")[2]
    if span.outcomes[0] is Outcome.SEGFAULT:
        top = detail.partition(" < ")[0]
        shown = all(any(frame.function == top for frame in each.frames) for each in results)
        return None, top if shown else None
    steady = detail and all(detail in each.message for each in results)
    return detail if steady and not re.search(r"0x|\d{3}", detail) else None, None


def _comparable(findings: Findings) -> list[CellResult]:
    """One result for each environment, under the settings that the saved repro has."""
    cell = findings.cell
    results = [each for each in findings.cells if each.environment and each.counts]
    alike = [e for e in results if e.id == replace(cell, choice=Choice(request=e.request)).id]
    # `expect` cannot select by provider, so the one that is asked first decides.
    by_environment: dict[object, CellResult] = {}
    for each in sorted(alike, key=lambda result: result.request.provider is not None):
        assert each.environment is not None
        by_environment.setdefault(replace(each.environment, provider="", distribution=""), each)
    return list(by_environment.values())


def _exactly(result: CellResult, environment: Environment) -> Expectation:
    failing = tuple(outcome for outcome in result.counts if outcome is not Outcome.PASS)
    return Expectation(
        outcome=failing or (Outcome.PASS,),
        python=(f"=={environment.python}",),
        build=(environment.build,),
        libc=(environment.libc,),
        arch=(environment.arch,),
        free_threaded=environment.free_threaded,
        flaky=bool(failing) and Outcome.PASS in result.counts,
    )


def _adding(entries: Sequence[Expectation], new: Expectation) -> list[Expectation]:
    """Entries that differ only in their release become one."""
    for index, each in enumerate(entries):
        if replace(each, python=()) == replace(new, python=()):
            merged = replace(each, python=(*each.python, *new.python))
            return [*entries[:index], merged, *entries[index + 1 :]]
    return [*entries, new]
