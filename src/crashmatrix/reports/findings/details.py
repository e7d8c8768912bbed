"""The collapsed sections of a triage's comment: releases, stacks, the program and omissions."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from crashmatrix.investigate.findings import (
    PYTHON,
    Attempt,
    BuiltWith,
    Commits,
    Diagnosis,
    Failure,
    Findings,
    LayoutCheck,
    LeftOut,
    TriageObstacle,
    Variation,
)
from crashmatrix.model.privacy import with_credentials_marked
from crashmatrix.model.results import Frame
from crashmatrix.model.suite_commands import is_test_id
from crashmatrix.model.text import counted, from_to, listed
from crashmatrix.model.vocabulary import Check, Outcome
from crashmatrix.reports.findings import phrases, ranges
from crashmatrix.reports.markup import code, fenced, folded, table, words
from crashmatrix.reports.summary import packaged_libraries, stacks_of_cause

_FRAMES = 25
_OUTPUT_CHARACTERS = 2000
_SOURCE_CHARACTERS = 6000
_REASON_CHARACTERS = 200
_MAX_REASONS = 20
_OUT_OF_TIME = "time ran out"


def sections(findings: Findings) -> Iterator[str]:
    omissions = left_out(findings)
    if len(omissions) > _MAX_REASONS:
        omissions[_MAX_REASONS:] = [f"and {len(omissions) - _MAX_REASONS} more"]
    parts = (
        ("Releases", _releases(findings)),
        ("What was varied", _variations(findings)),
        ("Stacks and output", _stacks(findings)),
        ("What was run", _program(findings)),
        ("What was left out", ["\n".join(f"- {line}" for line in omissions)]),
    )
    for summary, blocks in parts:
        if text := "\n\n".join(filter(None, blocks)):
            yield folded(summary, text)


def left_out(findings: Findings) -> list[str]:
    """List what was not tested, one line for each reason."""
    by_reason: dict[str, list[str]] = {}
    for what, why in _omissions(findings):
        by_reason.setdefault(why[:_REASON_CHARACTERS], []).append(what)
    return [
        f"{listed([*dict.fromkeys(names)], 30)}: {words(why)}" for why, names in by_reason.items()
    ]


def _omissions(findings: Findings) -> Iterator[tuple[str, str]]:
    """Yield what was left out, as Markdown, and why, as plain text."""
    bisections = findings.ranges.bisections
    further = [found.bisection for found in findings.all(BuiltWith)]
    further += [found.bisection for found in findings.all(Commits)]
    for found in (*bisections, *further):
        name = "" if found.axis == PYTHON else f"{words(found.axis)} "
        if found.axis == PYTHON and len({other.axis for other in bisections}) > 1:
            name = "CPython "
        by_reason: dict[str, list[str]] = {}
        for version, reason in found.untested.items():
            by_reason.setdefault(reason, []).append(version)
        for reason, versions in by_reason.items():
            yield f"{name}{listed(versions, 30)}", reason
        for change in found.undecided:
            reason = f"{change.from_} changes to {change.to}, but that was not confirmed"
            yield f"{name}{change.before} to {change.after}", reason
    told = {obstacle.run.message for obstacle in findings.all(TriageObstacle) if obstacle.run}
    for attempt in findings.all(Attempt):
        # An outage words each of its errors differently, and one example is enough.
        examples: dict[Outcome, str] = {}
        for sample in () if bisections else attempt.samples:
            outcome = sample.result.outcome
            if not sample.standing.has_run and sample.result.message not in told:
                why = examples.setdefault(outcome, f"errors such as {sample.result.message}")
                place = phrases.setup_of(sample).removeprefix("on ").removeprefix("with ")
                yield place, why if outcome is Outcome.ERROR else sample.hindrance
        if attempt.missed:
            yield f"{counted(attempt.missed, 'cell')} {phrases.approach_of(attempt)}", _OUT_OF_TIME
    if (layout := findings.last(LayoutCheck)) and layout.missed:
        yield f"{layout.missed} path lengths and flags", _OUT_OF_TIME
    if (diagnosis := findings.last(Diagnosis)) and not diagnosis.result:
        yield "why it crashed", _why_unexplained(diagnosis)
    for variation in findings.all(Variation):
        if variation.remark:
            yield phrases.setting_of(variation), variation.remark
    for omission in findings.all(LeftOut):
        yield words(omission.what), omission.why


def _why_unexplained(diagnosis: Diagnosis) -> str:
    checked = diagnosis.checked
    if not checked.was_tried:
        return "too little time was left for the memory check; --budget gives more"
    if diagnosis.is_unrelated:
        return f"the memory check stops at an import ({checked.result.signature})"
    return f"the memory check finds nothing ({checked})" if checked.standing.runs else str(checked)


def _releases(findings: Findings) -> Iterator[str]:
    cython = [built.bisection for built in findings.all(BuiltWith)]
    for found in (found for found in (*findings.ranges.bisections, *cython) if found.spans):
        rows = []
        for span in found.spans:
            counts = ", ".join(str(span.counts[outcome]) for outcome in span.outcomes)
            signatures = "; ".join(map(code, list(span.signatures)[:3]))
            rows.append(
                (span.extent, ", ".join(span.outcomes), f"{counts} of {span.runs}", signatures)
            )
        heading = "releases" if found.axis == PYTHON else words(found.axis)
        yield table((heading, "outcome", "runs", "signature"), rows)
        where = found.probes[found.run[0]].result.environment
        assert where is not None
        if found.axis == PYTHON:
            verb = "was" if len(found.run) == 1 else "were"
            ran = f"{len(found.run)} of {where.provider}'s {where.build} builds {verb} run"
        else:
            pairs = (f"{name} on {phrases.python_of(found.probes[name])}" for name in found.run)
            ran = f"Run: {', '.join(pairs)}"
        inferred = ranges.as_ranges(found.inferred, found.versions)
        like = f" Inferred from the releases on both sides: {inferred}." if inferred else ""
        yield f"{ran}, on {where.libc} and {where.arch}.{like}"
        lines = []
        for change in found.boundaries:
            step = phrases.linked(from_to(change.before, change.after), change.compare)
            luck = ranges.luck_of(change)
            others = "".join(f"; also {code(other)}" for other in change.also_changed)
            lines.append(f"- {step}: {change.from_} to {change.to}; {luck}{others}")
        yield "\n".join(lines)


def _variations(findings: Findings) -> Iterator[str]:
    rows = []
    for variation in findings.all(Variation):
        varied = findings.samples.get(variation.result or "")
        where = varied.result.environment if varied and varied.standing.runs else None
        if varied and where and not varied.result.outcome.skipped:
            place = f"{where.release} from {where.provider}"
            rows.append((phrases.setting_of(variation), place, str(varied), str(variation.effect)))
    if rows:
        yield table(("with", "on", "outcome", "finding"), rows)
    if (layout := findings.last(LayoutCheck)) and not layout.sensitive:
        yield f"It showed under {layout.crashed} of {layout.tried} path lengths and sets of flags."
    lines = []
    for attempt in findings.all(Attempt) if findings.last(Failure) else ():
        # The runs that came later may have shown it there too.
        now = [findings.samples.get(sample.cell.id, sample).standing for sample in attempt.samples]
        if attempt.ran and not any(
            standing.has_bug or standing.outcome.is_fatal for standing in now
        ):
            lines.append(f"- Not seen {phrases.approach_of(attempt)}: {phrases.extent_of(attempt)}")
    yield "\n".join(lines)


def _stacks(findings: Findings) -> Iterator[str]:
    if not (failure := findings.last(Failure)):
        return
    result = failure.sample.result
    stacks = [(f"Native, on {phrases.python_of(failure.sample)}", result.frames)]
    stacks.append(("Python", result.python_stack))
    if explained := findings.explained:
        stacks += [] if result.cause else [("The first bad access", explained.frames)]
        stacks += stacks_of_cause(explained.cause)
    for title, frames in stacks:
        yield from (f"{title}:", _stack(frames)) if frames else ()
    if libraries := packaged_libraries(result):
        yield from ("The packages' native libraries, in load order:", fenced(libraries))
    streams = {"standard output": result.stdout if result.wrong_output else ""}
    for name, text in (streams | {"standard error": result.stderr}).items():
        if text.strip():
            yield from (f"The end of its {name}:", fenced(text[-_OUTPUT_CHARACTERS:]))
    yield "\n".join(f"- {words(note)}" for note in result.notes)


def _stack(frames: Sequence[Frame]) -> str:
    more = [f"... {len(frames) - _FRAMES} more"] if len(frames) > _FRAMES else []
    return fenced("\n".join([*(str(frame)[:300] for frame in frames[:_FRAMES]), *more]))


def _program(findings: Findings) -> Iterator[str]:
    cell, failure = findings.cell, findings.last(Failure)
    # Only pytest takes the ids of tests as arguments.
    tests = [word for word in cell.case.run if cell.suite_command and is_test_id(word)]
    case = replace(cell.case, run=tuple(word for word in cell.case.run if word not in tests))
    yield fenced(phrases.command_of(case, cell.options), "sh")
    if tests:
        yield f"Of its tests, only these ran: {', '.join(map(code, tests))}."
    if tools := cell.options.build_requirements:
        yield f"Built with {', '.join(map(code, tools))}."
    for native in cell.case.native:
        flags = (*native.cython_flags, *native.cflags, *native.ldflags)
        recipe = " ".join([*native.sources, *flags])
        yield f"After building {code(native.name)} from {code(recipe)}."
    if cell.check is not Check.NONE:
        yield f"Under crashmatrix's {code(f'--check {cell.check}')}."
    if failure and (packages := failure.sample.result.packages):
        yield f"With {', '.join(code(f'{name}=={version}') for name, version in packages.items())}."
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
