"""The folded parts of the comment, and the phrases that it shares with them."""

from collections.abc import Iterator, Sequence

from crashmatrix.engine.sampler import Sample
from crashmatrix.model.results import Frame
from crashmatrix.model.text import counted, in_prose
from crashmatrix.reports.markup import code, fenced, folded, table, words
from crashmatrix.workflows.triage.environments import release_of
from crashmatrix.workflows.triage.findings import Attempt, Investigation, Variation
from crashmatrix.workflows.triage.subject import command_of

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
    names = list(map(str, sorted({release_of(each.cell.choice) for each in samples})))
    return (
        in_prose(names) if len(names) < 4 else f"{len(names)} releases, {names[0]} to {names[-1]}"
    )


def extent(attempt: Attempt) -> str:
    runs = sum(each.standing.runs for each in attempt.ran)
    return f"{counted(runs, 'run')} on {releases(attempt.ran)}"


def setting(variation: Variation) -> str:
    value = variation.changed_to
    if variation.factor == "allocator":
        return "the default allocator" if value == "default" else code(f"PYTHONMALLOC={value}")
    if value == "with the GIL":
        return "the GIL"
    return f"a {value} build" if variation.factor in ("build", "free-threading") else value


def sections(findings: Investigation) -> Iterator[str]:
    parts = (
        ("Releases", _releases(findings)),
        ("What was varied", _variations(findings)),
        ("Stacks", _stacks(findings.crash) if findings.crash else []),
        ("What was run", _program(findings)),
        ("What was left out", _left_out(findings)),
    )
    for summary, blocks in parts:
        if text := "\n\n".join(blocks):
            yield folded(summary, text)


def _releases(findings: Investigation) -> Iterator[str]:
    for bisection in findings.bisections:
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
        yield table(("releases", "outcome", "runs", "signature"), rows)
        found = bisection.probes[bisection.run[0]].result.environment
        assert found is not None
        inferred = ", ".join(bisection.inferred)
        yield (
            f"{len(bisection.run)} of {found.provider}'s {found.build} builds were run, "
            f"on {found.libc} and {found.arch}."
            + (f" Taken to be like both neighbours: {inferred}." if inferred else "")
        )
        if changes := [
            f"- [{each.before} to {each.after}]({each.compare}): {each.from_} to {each.to}, "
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


def _stacks(sample: Sample) -> Iterator[str]:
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
    if crash.stderr.strip():
        yield "The end of its standard error:"
        yield fenced(crash.stderr[-_OUTPUT_CHARACTERS:])
    yield "\n".join(f"- {words(note)}" for note in crash.notes)


def _program(findings: Investigation) -> Iterator[str]:
    cell, crash = findings.cell, findings.crash and findings.crash.result
    yield fenced(command_of(cell.case, cell.options), "sh")
    if crash and crash.packages:
        yield "With " + ", ".join(code(f"{k}=={v}") for k, v in crash.packages.items()) + "."
    # A script's folder may hold much that is no part of it, and not meant for the public.
    sources = {name for native in cell.case.native for name in native.sources}
    room = _SOURCE_CHARACTERS
    for name, content in cell.repro.files.items():
        if (name in cell.case.run or name in sources) and len(content) <= room:
            room -= len(content)
            yield f"{code(name)}:"
            language = {"py": "python", "pyx": "cython", "c": "c"}.get(name.rpartition(".")[2])
            yield fenced(content.decode("utf-8-sig", errors="replace"), language or "text")


def _left_out(findings: Investigation) -> Iterator[str]:
    reasons: dict[str, list[str]] = {}
    for bisection in findings.bisections:
        for name, reason in bisection.untested.items():
            reasons.setdefault(reason, []).append(name)
        for each in bisection.undecided:
            reason = f"{each.from_} changes to {each.to}, but that was not narrowed or confirmed"
            reasons.setdefault(reason, []).append(f"{each.before} to {each.after}")
    for attempt in findings.attempts if not findings.bisections else ():
        for sample in attempt.samples:
            if not sample.standing.has_run:
                reasons.setdefault(sample.hindrance, []).append(where(sample))
    for attempt in findings.attempts:
        if attempt.missed:
            reasons.setdefault("time ran out", []).append(f"{attempt.missed} cells {attempt.name}")
    if (layout := findings.layout) and layout.missed:
        reasons.setdefault("time ran out", []).append(f"{layout.missed} path lengths and flags")
    for variation in findings.variations:
        if variation.remark:
            reasons.setdefault(variation.remark, []).append(setting(variation))
    lines = [
        f"- {', '.join(dict.fromkeys(names))}: {words(reason[:_REASON_CHARACTERS])}"
        for reason, names in reasons.items()
    ]
    more = [f"- and {len(lines) - _MAX_REASONS} more"] if len(lines) > _MAX_REASONS else []
    yield "\n".join([*lines[:_MAX_REASONS], *more, *(f"- {words(e)}" for e in findings.left_out)])
