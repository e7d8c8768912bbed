"""The folded parts of the comment, and the phrases that it shares with them."""

from collections.abc import Iterator, Sequence

from crashmatrix.model.repro import Case
from crashmatrix.model.results import CellResult, Frame
from crashmatrix.model.text import counted
from crashmatrix.reports.markup import code, fenced, folded, table, words
from crashmatrix.workflows.bisect.answer import Span
from crashmatrix.workflows.bisect.probing import runs_of
from crashmatrix.workflows.triage.findings import Attempt, Findings, Variation
from crashmatrix.workflows.triage.ranges import version_of
from crashmatrix.workflows.triage.subject import command_of
from crashmatrix.workflows.triage.symptoms import has_run

_FRAMES = 25
_OUTPUT_CHARACTERS = 2000
_SOURCE_CHARACTERS = 6000
_REASON_CHARACTERS = 200
_MAX_REASONS = 20


def in_prose(items: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def range_of(span: Span) -> str:
    return span.first if span.first == span.last else f"{span.first} to {span.last}"


def release_of(result: CellResult) -> str:
    found = result.environment
    return found.python + "t" * found.free_threaded if found else result.request.python or ""


def where(result: CellResult) -> str:
    """The release, and whatever is unusual about its build."""
    unusual = [word for word in result.request.words[1:] if word != "container"]
    return " ".join([release_of(result), *unusual])


def releases(results: Sequence[CellResult]) -> str:
    names = sorted(set(map(release_of, results)), key=version_of)
    return (
        in_prose(names) if len(names) < 4 else f"{len(names)} releases, {names[0]} to {names[-1]}"
    )


def extent(attempt: Attempt, case: Case) -> str:
    ran = [each for each in attempt.results if has_run(each, case)]
    runs = sum(each.runs for each in ran)
    return f"{counted(runs, 'run')} on {releases(ran)}"


def setting(variation: Variation) -> str:
    value = variation.changed_to
    if variation.factor == "allocator":
        return "the default allocator" if value == "default" else code(f"PYTHONMALLOC={value}")
    if value == "with the GIL":
        return "the GIL"
    return f"a {value} build" if variation.factor in ("build", "free-threading") else value


def sections(findings: Findings) -> Iterator[str]:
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


def _releases(findings: Findings) -> Iterator[str]:
    for bisection in findings.bisections:
        rows = [
            (
                range_of(span),
                ", ".join(span.outcomes),
                f"{span.failures or span.runs} of {span.runs}",
                "; ".join(map(code, list(span.signatures)[:3])),
            )
            for span in bisection.spans
        ]
        if not rows:
            continue
        yield table(("releases", "outcome", "runs", "signature"), rows)
        found = next(each.environment for each in bisection.probes.values() if each.environment)
        yield (
            f"{len(bisection.run)} of {found.provider}'s {found.build} builds were run, "
            f"on {found.libc} and {found.arch}."
            + f" Taken to be like both neighbours: {', '.join(bisection.inferred)}."
            * bool(bisection.inferred)
        )
        if changes := [
            f"- [{each.before} to {each.after}]({each.compare}): {each.from_} to {each.to}, "
            f"confidence {min(each.confidence, 0.999):.1%}"
            + "".join(f"; also {code(other)}" for other in each.also_changed)
            for each in bisection.boundaries
        ]:
            yield "\n".join(changes)


def _variations(findings: Findings) -> Iterator[str]:
    rows = [
        (
            setting(each),
            f"{release_of(result)} from {result.environment.provider}",
            f"{result.outcome} in {runs_of(result)}",
            str(each.effect),
        )
        for each in findings.variations
        if (result := each.result) and result.environment and result.counts
    ]
    if rows:
        yield table(("with", "on", "outcome", "finding"), rows)
    if (layout := findings.layout) and not layout.sensitive:
        yield f"It showed under {layout.crashed} of {layout.tried} path lengths and sets of flags."
    if findings.crash and len(findings.attempts) > 1:
        case = findings.cell.case
        ran = [e for e in findings.attempts[:-1] if any(has_run(r, case) for r in e.results)]
        yield "\n".join(f"- No crash {each.name}: {extent(each, case)}" for each in ran)


def _stacks(crash: CellResult) -> Iterator[str]:
    def stack(frames: Sequence[Frame]) -> str:
        more = [f"... {len(frames) - _FRAMES} more"] * (len(frames) > _FRAMES)
        return fenced("\n".join([*(str(each)[:300] for each in frames[:_FRAMES]), *more]))

    if crash.frames:
        yield f"Native, on {where(crash)}:"
        yield stack(crash.frames)
    if crash.python_stack:
        yield "Python:"
        yield stack(crash.python_stack)
    if crash.stderr.strip():
        yield "The end of its standard error:"
        yield fenced(crash.stderr[-_OUTPUT_CHARACTERS:])
    yield "\n".join(f"- {words(note)}" for note in crash.notes)


def _program(findings: Findings) -> Iterator[str]:
    cell, crash = findings.cell, findings.crash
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


def _left_out(findings: Findings) -> Iterator[str]:
    reasons: dict[str, list[str]] = {}
    for bisection in findings.bisections:
        for name, reason in bisection.untested.items():
            reasons.setdefault(reason, []).append(name)
        for each in bisection.undecided:
            reason = f"{each.from_} changes to {each.to}, but that was not narrowed or confirmed"
            reasons.setdefault(reason, []).append(f"{each.before} to {each.after}")
    for attempt in findings.attempts if not findings.bisections else ():
        for result in attempt.results:
            if not has_run(result, findings.cell.case):
                names = reasons.setdefault(f"{result.outcome}: {result.message}", [])
                names += [where(result)] * (where(result) not in names)
    for attempt in findings.attempts:
        if attempt.missed:
            reasons.setdefault("time ran out", []).append(f"{attempt.missed} cells {attempt.name}")
    if (layout := findings.layout) and layout.missed:
        reasons.setdefault("time ran out", []).append(f"{layout.missed} path lengths and flags")
    for variation in findings.variations:
        if variation.remark:
            reasons.setdefault(variation.remark, []).append(setting(variation))
    lines = [
        f"- {', '.join(names)}: {words(reason[:_REASON_CHARACTERS])}"
        for reason, names in reasons.items()
    ]
    more = [f"- and {len(lines) - _MAX_REASONS} more"] * (len(lines) > _MAX_REASONS)
    yield "\n".join([*lines[:_MAX_REASONS], *more, *(f"- {words(e)}" for e in findings.left_out)])
