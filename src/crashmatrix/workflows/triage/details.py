"""The folded parts of the comment, and the phrases that it shares with them."""

from collections.abc import Iterator, Sequence

from packaging.version import Version

from crashmatrix.engine.sampler import Sample
from crashmatrix.model.cells import target_of
from crashmatrix.model.privacy import with_credentials_marked
from crashmatrix.model.requirements import name_of
from crashmatrix.model.results import Frame
from crashmatrix.model.text import counted, from_to, in_prose, listed
from crashmatrix.model.vocabulary import Build, Check, Outcome
from crashmatrix.reading.versions import is_version
from crashmatrix.reports.markup import code, fenced, folded, table, words
from crashmatrix.reports.summary import stacks_of_cause
from crashmatrix.workflows.triage.description import command_of
from crashmatrix.workflows.triage.environments import release_of
from crashmatrix.workflows.triage.findings import Attempt, Diagnosis, Investigation, Variation

_FRAMES = 25
_OUTPUT_CHARACTERS = 2000
_SOURCE_CHARACTERS = 6000
_REASON_CHARACTERS = 200
_MAX_REASONS = 20


def where(sample: Sample) -> str:
    """The release, and whatever is unusual about its build."""
    choice = sample.cell.choice
    unusual = [word for word in choice.request.words[1:] if word != "container"]
    return " ".join([str(choice.version or choice.request.python), *unusual])


def releases(samples: Sequence[Sample]) -> str:
    return _few(sorted({release_of(each.cell.choice) for each in samples}), 3)


def setup(sample: Sample, python: str = "") -> str:
    """Such as "with msgspec 0.15.0 on 3.11.3"."""
    return f"{_with_packages([sample])}on {python}{where(sample)}"


def ending(sample: Sample) -> str:
    """Such as "pass in 10 of 10 runs with msgspec 0.15.1 on 3.11.3"."""
    result = sample.result
    why = (
        f" ({code(result.message[:_REASON_CHARACTERS])})" if result.outcome is Outcome.FAIL else ""
    )
    if not sample.standing.runs:
        return f"not tested {setup(sample)} ({code(result.message[:_REASON_CHARACTERS])})"
    return f"{sample} {setup(sample)}{why}"


def setups(samples: Sequence[Sample]) -> str:
    kinds = {target_of(each.cell.choice.request).build for each in samples}
    kind = f"{kinds.pop()} builds of " if len(kinds) == 1 and Build.RELEASE not in kinds else ""
    return f"{_with_packages(samples)}on {kind}{releases(samples)}"


def _with_packages(samples: Sequence[Sample]) -> str:
    """The versions of those that were asked for by name."""
    versions: dict[str, set[Version]] = {}
    for each in samples:
        for name in map(name_of, each.cell.packages()[0]):
            if is_version(version := each.result.packages.get(name, "")):
                versions.setdefault(name, set()).add(Version(version))
    named = [f"{words(name)} {_few(sorted(each), 8)}" for name, each in versions.items()]
    return f"with {'; '.join(named)} " if named else ""


def _few(versions: Sequence[object], most: int) -> str:
    names = list(map(str, versions))
    return (
        in_prose(names)
        if len(names) <= most
        else f"{len(names)} releases, {names[0]} to {names[-1]}"
    )


def extent(attempt: Attempt) -> str:
    runs = sum(each.standing.runs for each in attempt.ran)
    return f"{counted(runs, 'run')} {_with_packages(attempt.ran)}on {releases(attempt.ran)}"


def setting(variation: Variation) -> str:
    value = variation.changed_to
    if variation.factor == "allocator":
        return "the default allocator" if value == "default" else code(f"PYTHONMALLOC={value}")
    if value == "with the GIL":
        return "the GIL"
    return f"a {value} build" if variation.factor in ("build", "free-threading") else value


def linked(text: str, address: str | None) -> str:
    return f"[{text}]({address})" if address else text


def sections(findings: Investigation) -> Iterator[str]:
    parts = (
        ("Releases", _releases(findings)),
        ("What was varied", _variations(findings)),
        ("Stacks", _stacks(findings, findings.crash) if findings.crash else []),
        ("What was run", _program(findings)),
        ("What was left out", _left_out(findings)),
    )
    for summary, blocks in parts:
        if text := "\n\n".join(blocks):
            yield folded(summary, text)


def _releases(findings: Investigation) -> Iterator[str]:
    for bisection in findings.bisections:
        of_python = bisection.axis == "python"
        rows = [
            (
                span.extent,
                ", ".join(span.outcomes),
                f"{', '.join(str(span.counts[each]) for each in span.outcomes)} of {span.runs}",
                "; ".join(map(code, list(span.signatures)[:3])),
            )
            for span in bisection.spans
        ]
        if not rows:
            continue
        yield table(
            ("releases" if of_python else words(bisection.axis), "outcome", "runs", "signature"),
            rows,
        )
        found = bisection.probes[bisection.run[0]].result.environment
        assert found is not None
        inferred = listed(bisection.inferred, 100)
        verb = "was" if len(bisection.run) == 1 else "were"
        ran = f"{len(bisection.run)} of {found.provider}'s {found.build} builds {verb} run"
        if not of_python:
            pairs = (f"{each} on {where(bisection.probes[each])}" for each in bisection.run)
            ran = f"Run: {', '.join(pairs)}"
        yield (
            f"{ran}, on {found.libc} and {found.arch}."
            + (f" Taken to be like both neighbours: {inferred}." if inferred else "")
        )
        if changes := [
            f"- {linked(from_to(each.before, each.after), each.compare)}: "
            f"{each.from_} to {each.to}, "
            f"confidence {min(each.confidence, 0.999):.1%}"
            + "".join(f"; also {code(other)}" for other in each.also_changed)
            for each in bisection.boundaries
        ]:
            yield "\n".join(changes)


def _variations(findings: Investigation) -> Iterator[str]:
    rows = [
        (setting(each), f"{found.release} from {found.provider}", str(varied), str(each.effect))
        for each in findings.variations
        if (varied := findings.samples.get(each.result or "")) and varied.standing.runs
        if (found := varied.result.environment) and not varied.result.outcome.skipped
    ]
    if rows:
        yield table(("with", "on", "outcome", "finding"), rows)
    if (layout := findings.layout) and not layout.sensitive:
        yield f"It showed under {layout.crashed} of {layout.tried} path lengths and sets of flags."
    if findings.crash:
        # The runs that came later may have shown it there too.
        earlier = (each for each in findings.attempts[:-1] if each.ran)
        yield "\n".join(
            f"- No crash {each.name}: {extent(each)}"
            for each in earlier
            if not any(findings.samples[s.cell.id].standing.outcome.is_fatal for s in each.samples)
        )


def _stacks(findings: Investigation, sample: Sample) -> Iterator[str]:
    crash = sample.result

    def stack(frames: Sequence[Frame]) -> str:
        more = [f"... {len(frames) - _FRAMES} more"] if len(frames) > _FRAMES else []
        return fenced("\n".join([*(str(each)[:300] for each in frames[:_FRAMES]), *more]))

    if crash.frames:
        yield f"Native, on {where(sample)}:"
        yield stack(crash.frames)
    if crash.python_stack:
        yield "Python:"
        yield stack(crash.python_stack)
    if explained := findings.explained:
        first = [] if crash.cause else [("The first bad access", explained.frames)]
        for title, frames in (*first, *stacks_of_cause(explained.cause)):
            yield from (f"{title}:", stack(frames)) if frames else ()
    if crash.stderr.strip():
        yield "The end of its standard error:"
        yield fenced(crash.stderr[-_OUTPUT_CHARACTERS:])
    yield "\n".join(f"- {words(note)}" for note in crash.notes)


def _program(findings: Investigation) -> Iterator[str]:
    cell, crash = findings.cell, findings.crash and findings.crash.result
    yield fenced(command_of(cell.case, cell.options), "sh")
    if cell.check is not Check.NONE:
        yield f"Under crashmatrix's {code(f'--check {cell.check}')}."
    if crash and crash.packages:
        yield "With " + ", ".join(code(f"{k}=={v}") for k, v in crash.packages.items()) + "."
    # A script's folder may hold much that is no part of it, and not meant for the public.
    sources = {name for native in cell.case.native for name in native.sources}
    room = _SOURCE_CHARACTERS
    for name, content in cell.repro.files.items():
        is_public = findings.claim is not None or name in cell.case.run or name in sources
        if is_public and len(content) <= room:
            room -= len(content)
            yield f"{code(name)}:"
            language = {"py": "python", "pyx": "cython", "c": "c"}.get(name.rpartition(".")[2])
            source = cell.secrets.hide(content.decode("utf-8-sig", errors="replace"))
            yield fenced(with_credentials_marked(source), language or "text")


def _why_unexplained(diagnosis: Diagnosis) -> str | None:
    checked = diagnosis.checked
    if diagnosis.finding:
        return None
    if not checked.was_tried:
        return "time ran out for the memory check"
    if diagnosis.is_unrelated:
        return f"the memory check stops at an import ({checked.result.signature})"
    return f"the memory check finds nothing ({checked})" if checked.standing.runs else str(checked)


def _left_out(findings: Investigation) -> Iterator[str]:
    reasons: dict[str, list[str]] = {}
    for bisection in (*findings.bisections, *findings.commits):
        for name, reason in bisection.untested.items():
            own = bisection.axis == "python" or reason in reasons
            reasons.setdefault(reason, []).append(
                name if own else f"{words(bisection.axis)} {name}"
            )
        for each in bisection.undecided:
            reason = f"{each.from_} changes to {each.to}, but that was not narrowed or confirmed"
            reasons.setdefault(reason, []).append(f"{each.before} to {each.after}")
    for attempt in findings.attempts if not findings.bisections else ():
        for sample in attempt.samples:
            if not sample.standing.has_run:
                reasons.setdefault(sample.hindrance, []).append(setup(sample).removeprefix("on "))
    for attempt in findings.attempts:
        if attempt.missed:
            reasons.setdefault("time ran out", []).append(f"{attempt.missed} cells {attempt.name}")
    if (layout := findings.layout) and layout.missed:
        reasons.setdefault("time ran out", []).append(f"{layout.missed} path lengths and flags")
    if findings.diagnosis and (why := _why_unexplained(findings.diagnosis)):
        reasons.setdefault(why, []).append("why it crashed")
    for variation in findings.variations:
        if variation.remark:
            reasons.setdefault(variation.remark, []).append(setting(variation))
    lines = [
        f"- {listed(list(dict.fromkeys(names)), 30)}: {words(reason[:_REASON_CHARACTERS])}"
        for reason, names in reasons.items()
    ]
    more = [f"- and {len(lines) - _MAX_REASONS} more"] if len(lines) > _MAX_REASONS else []
    yield "\n".join([*lines[:_MAX_REASONS], *more, *(f"- {words(e)}" for e in findings.left_out)])
