"""The answer of `why` in Markdown: a report that can be filed as it is."""

from collections.abc import Iterator, Sequence

from crashmatrix.engine.classify.frames import function_name, is_informative
from crashmatrix.engine.evidence import has_new_complaint
from crashmatrix.investigate.command.findings import Explanation, Limitation, Need, NeedKind
from crashmatrix.investigate.upgrades.changes import PackageChangeKind
from crashmatrix.model.about import VERSION
from crashmatrix.model.command_line import CommandLine
from crashmatrix.model.jobs import REFUSED
from crashmatrix.model.results import CellResult, Frame
from crashmatrix.model.text import counted, in_prose, listed
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports import upgrades
from crashmatrix.reports.findings.environment import clash_sentence, environment_blocks
from crashmatrix.reports.findings.phrases import quoted
from crashmatrix.reports.findings.recipe import lacking_parts, recipe_blocks
from crashmatrix.reports.markup import code, document, fenced, folded, words

_FRAMES = 12
_OUTPUT_LINES = 15
_LIMITATIONS = {
    Limitation.NOT_PYTHON: "No Python took part, so nothing more was tried.",
    Limitation.UNTRACED: "ptrace is not allowed here, so there are no stacks, and the crash of a "
    "child process would go unseen. In Docker, add `--cap-add SYS_PTRACE`.",
    Limitation.UNKNOWN_ENVIRONMENT: "Its Python could not be started again, so its packages are "
    "not known and nothing more was tried.",
    Limitation.CANNOT_CONFINE: "This kernel cannot confine a program, so it was not run again. If "
    "it is safe to run many times, give `--unconfined`.",
    Limitation.PIPED_INPUT: "Its input was a pipe, which can be read only once. Redirect it from "
    "a file instead.",
    Limitation.NOT_UTF8: "Its folder or an argument is not UTF-8, so it was not run again.",
    Limitation.NO_NETWORK: "The program opens a connection, and the further runs had no network. "
    "If it then takes another path, they tell of that one; `--unconfined` gives them the network.",
    Limitation.NO_HOOK: "Imports and tests were not varied, since this Python does not load "
    "`sitecustomize` from `PYTHONPATH`, as under `-I`, `-E` or `-S`.",
    Limitation.NO_STANDALONE: "The code could not be copied to a folder of its own with the same "
    "result, so there is no script to go with this report.",
    Limitation.OUT_OF_TIME: "Time ran out before everything was tried; `--budget` gives more.",
    Limitation.STOPPED: "It was stopped before everything was tried.",
}


def headline(explanation: Explanation) -> str:
    """Return the answer in one line, such as "segfault in xgboost 1.4.2; only if ..."."""
    if explanation.result.outcome.is_fatal:
        clauses = [f"{_failure(explanation)}{_place(explanation)}"]
    else:
        clauses = [_without_a_crash(explanation)]
    if changes := list(_guilty_releases(explanation)):
        clauses.append(f"it came with {in_prose(changes)}")
    if conditions := list(_conditions(explanation)):
        clauses.append(f"only {in_prose(conditions)}")
    leads = [clash for clash in explanation.clashes if clash.touches_crash and clash.packages[1:]]
    if leads and len(clauses) == 1:
        clauses.append(f"{in_prose(list(map(words, leads[0].packages[:3])))} may clash")
    return f"**{'; '.join(clauses)}**"


def summary(explanation: Explanation) -> list[str]:
    """Return the report without the environment and the output."""
    blocks = [headline(explanation), *(f"- {line}" for line in _facts(explanation))]
    blocks += _stacks(explanation)
    if explanation.standalone and explanation.environment:
        blocks += recipe_blocks(explanation.standalone, explanation.environment)
    return [*blocks, *notes(explanation)]


def report(explanation: Explanation) -> str:
    blocks, result = summary(explanation), explanation.result
    if result.outcome is Outcome.PASS:
        return document(blocks)
    if explanation.environment:
        blocks += environment_blocks(explanation.environment)
    if result.stderr.strip():
        last_lines = "\n".join(line[:300] for line in result.stderr.splitlines()[-_OUTPUT_LINES:])
        blocks.append(folded("The end of its standard error", fenced(last_lines)))
    return document([*blocks, f"Found by crashmatrix {VERSION}."])


def notes(explanation: Explanation) -> list[str]:
    """Return a sentence or two for each thing that limits the answer."""
    found, other = [f"{words(caveat)}." for caveat in explanation.caveats], explanation.other_ending
    if other:
        found.append(_on_another_ending(explanation, other))
    for limitation in explanation.limitations:
        is_beside_the_point = explanation.result.outcome is Outcome.PASS and (
            limitation is Limitation.NOT_PYTHON
        )
        if limitation in _LIMITATIONS and not is_beside_the_point:
            found.append(_LIMITATIONS[limitation])
    return found


def saved_lines(explanation: Explanation) -> Iterator[str]:
    """Say what `--save` has written, and whether that was seen to have the crash."""
    saved, standalone = explanation.saved, explanation.standalone
    if not (saved and standalone):
        yield "Nothing is saved, since no copy of the code was seen to crash."
        return
    command = CommandLine(paths=(saved.folder,), python=(saved.python,)).text("run")
    yield f"saved: {code(saved.folder)}; run it with {code(command)}"
    if lacking := list(lacking_parts(standalone, has_binaries=True)):
        yield f"It also needs {in_prose(lacking)}, which you must add."
    if run := saved.result:
        yield f"With newly installed packages it {_likeness(explanation.result, run)}."


def _likeness(original: CellResult, run: CellResult) -> str:
    """Say how the saved repro's run compares with the user's own."""
    if original.signature in (run.signature, *run.other_signatures):
        return "has the same signature"
    top = next(filter(is_informative, original.frames), None)
    if run.outcome is original.outcome and top and not function_name(top):
        return f"ends in {_ending(run)}, which may be the same: your build lacks function names"
    return f"instead ends in {_ending(run)}"


def _on_another_ending(explanation: Explanation, other: CellResult) -> str:
    """Explain that the command ended differently when it was run again."""
    first, how = explanation.result, "confined, " if explanation.is_confined else ""
    ending = _ending(other)
    is_complaining = has_new_complaint(other, first)
    if other.signature == first.signature:
        ending += " after an error of its own" if is_complaining else " at another line"
    sentences = [f"Run again, {how}it ends in {ending}, so nothing more was tried."]
    if other.outcome is Outcome.PASS:
        sentences.append("If the crash is rare, raise `--repeat`.")
    else:
        sentences.append("The first run may have changed its files.")
    may_be_refused = other.outcome is Outcome.PASS or is_complaining or REFUSED in other.caveats
    if explanation.is_confined and may_be_refused and "FileNotFound" not in other.message:
        sentences.append(
            "If it needs the network or other processes, and is safe to run many times, give "
            "`--unconfined`."
        )
    return " ".join(sentences)


def _without_a_crash(explanation: Explanation) -> str:
    result, runs = explanation.result, explanation.rate.passes + 1
    times = f" in {runs} runs" if runs > 1 else ""
    kind = (
        "command, which is not Python,"
        if Limitation.NOT_PYTHON in explanation.limitations
        else "command"
    )
    if result.outcome is Outcome.PASS:
        return f"No crash: the {kind} passed{times}"
    if Limitation.UNTRACED in explanation.limitations:
        return f"The command failed with exit status {result.exit_code}"
    has_message = result.message != f"exit status {result.exit_code}"
    message = f" ({quoted(result.message)})" if has_message else ""
    return f"No crash{times}: the {kind} failed with exit status {result.exit_code}{message}"


def _failure(explanation: Explanation) -> str:
    result = explanation.result
    if result.outcome is Outcome.TIMEOUT:
        # Nothing shows that a program is stuck, only that it had not ended.
        verb = "interrupted" if explanation.was_interrupted else "still running"
        return f"{verb} after {result.seconds:.0f} s"
    if result.outcome is Outcome.SIGNAL:
        return f"killed by {result.signal}"
    if result.outcome is Outcome.ASSERT:
        return "failed assertion"
    return result.cause.kind.in_words if result.cause else str(result.outcome)


def _place(explanation: Explanation) -> str:
    comma = "" if explanation.result.outcome.crashed else ","
    if explanation.other_program:
        return f"{comma} in {words(explanation.other_program)}, which is not Python"
    if package := explanation.package:
        return f"{comma} in {words(package.name)} {words(package.version)}"
    if frame := explanation.own_frame:
        return f"{comma} at {code(f'{frame.file}:{frame.line}')}"
    return ""


def _guilty_releases(explanation: Explanation) -> Iterator[str]:
    """Name the first release with the crash, which may be older than the one that is installed."""
    if not (upgrade := explanation.upgrade):
        return
    first_bad = {end.axis: end.after for end in upgrade.boundaries if end.begins_bug}
    for change in upgrade.guilty:
        name = words(change.name)
        if change.kind is PackageChangeKind.UPGRADE and change.name in first_bad:
            yield f"{name} {words(first_bad[change.name])}"
        else:
            yield (
                f"the change to {name} {words(change.bad)}"
                if change.bad
                else f"the removal of {name}"
            )


def _conditions(explanation: Explanation) -> Iterator[str]:
    ordered = {need.name for need in explanation.needs if need.kind is NeedKind.ORDER}
    upgraded = [change.name for change in explanation.upgrade.guilty] if explanation.upgrade else []
    either_way = {}
    for search in explanation.searches:
        if search.kind is NeedKind.ORDER and len(explanation.needs) == 1:
            either_way = dict.fromkeys(search.dropped, f", before or after {words(search.around)}")
    for need in explanation.needs:
        name = words(need.name)
        if need.kind is NeedKind.TEST:
            yield f"after {code(need.name)}"
        elif need.kind is NeedKind.VARIABLE:
            yield f"with {_setting(need)}"
        elif need.kind is NeedKind.ORDER:
            yield f"if {name} is imported {f'after {words(need.after)}' if need.after else 'first'}"
        elif need.name not in ordered and need.package not in upgraded:
            how = "used" if need.is_used else f"imported{either_way.get(need.name, '')}"
            yield f"if {name} is {how}"


def _facts(explanation: Explanation) -> Iterator[str]:
    result, rate = explanation.result, explanation.rate
    if result.outcome is not Outcome.PASS:
        yield f"Command: {code(explanation.command)}"
    if result.outcome.is_fatal:
        yield f"Signature: {code(result.signature or '')}"
    if result.signal == "SIGKILL":
        yield "SIGKILL comes from outside, often from the kernel when memory runs out"
    if result.outcome.crashed and explanation.python_threads:
        yield "The thread that crashed runs no Python code; the Python stacks are of the others"
    if frame := explanation.own_frame:
        yield f"The program's own line: {code(str(frame))}"
    if result.child and result.exit_code == 0:
        yield "A child process died, and the command hid that: it exited with status 0"
    if explanation.first_crash > 1:
        yield f"It first came in run {explanation.first_crash}"
    if rate.failures:
        how = ", confined" if explanation.is_confined else ""
        yield f"It came again in {rate.failures} of {counted(rate.runs, 'further run')}{how}"
    if explanation.upgrade:
        for sentence in upgrades.sentences(explanation.upgrade):
            # Only that search has no answer, and the rest of the report stands.
            yield sentence.replace("No answer:", "No upgrade is named:", 1).removesuffix(".")
    for search in explanation.searches:
        for need in search.needs:
            yield f"**Needs {_need(need)}**{_source(need)}: {_evidence(need)}"
        for need in search.partial_needs:
            yield (
                f"Lead: the smallest program needs {_need(need)}, but the crash can also come "
                "without that, through another import or with another heap layout"
            )
    yield from _dropped(explanation)
    for clash in explanation.clashes:
        yield f"Lead: {clash_sentence(clash)}"


def _need(need: Need) -> str:
    match need.kind:
        case NeedKind.TEST:
            return f"the earlier test {code(need.name)}"
        case NeedKind.VARIABLE:
            return _setting(need)
        case NeedKind.IMPORT:
            return f"the use of {code(need.name)}" if need.is_used else code(f"import {need.name}")
        case NeedKind.ORDER:
            side = (
                f"after {code(need.after)}" if need.after else f"before {code(need.before or '')}"
            )
            return f"{code(need.name)} {side}"


def _source(need: Need) -> str:
    parts = []
    if need.package and need.package != need.name:
        parts.append(f"from {words(need.package)}")
    if need.imported_at:
        parts.append(f"at {code(need.imported_at)}")
    return f" ({', '.join(parts)})" if parts else ""


def _evidence(need: Need) -> str:
    change = {
        NeedKind.TEST: "without that test",
        NeedKind.VARIABLE: "with the variable unset",
        NeedKind.IMPORT: "with a stub in its place",
        NeedKind.ORDER: "in the other order",
    }
    return f"it stayed away in {counted(need.clean_runs, 'run')} {change[need.kind]}"


def _setting(need: Need) -> str:
    return f"{code(need.name)} set" if need.value is None else code(f"{need.name}={need.value}")


def _dropped(explanation: Explanation) -> Iterator[str]:
    """Yield the imports, variables and tests that the crash was shown not to need."""
    parts = []
    for search in explanation.searches:
        if search.dropped and search.kind is NeedKind.IMPORT:
            parts.append(f"without importing {listed([code(name) for name in search.dropped], 12)}")
        elif search.dropped and search.kind is not NeedKind.ORDER:
            other = "other " if search.needs or search.partial_needs else ""
            if search.kind is NeedKind.VARIABLE:
                count = counted(len(search.dropped), f"{other}environment variable")
                parts.append(f"with {count} unset")
            else:
                parts.append(f"without {counted(len(search.dropped), f'{other}earlier test')}")
    if parts:
        yield f"It still comes {', and '.join(parts)}"


def _stacks(explanation: Explanation) -> Iterator[str]:
    result = explanation.result
    python = explanation.python_threads or (result.python_stack,)
    native = [thread.frames for thread in result.threads] or [result.frames]
    for kind, stacks in (("Python", python), ("Native", native)):
        texts = []
        for stack in dict.fromkeys(filter(None, stacks)):
            threads = f"{counted(stacks.count(stack), 'thread')}:\n" if len(stacks) > 1 else ""
            texts.append(threads + _frames(stack, explanation.own_frames))
        if texts:
            yield from (f"{kind} stack, innermost first:", fenced("\n\n".join(texts)))


def _frames(stack: Sequence[Frame], own_frames: Sequence[Frame]) -> str:
    """List the innermost frames, and the user's own line however deep it lies."""
    stack = [frame for frame in stack if not (frame.file or "").startswith("<frozen importlib")]
    lines = [str(frame)[:300] for frame in stack[:_FRAMES]]
    own = next((depth for depth, frame in enumerate(stack) if frame in own_frames), 0)
    if own >= _FRAMES:
        lines += [f"... {own - _FRAMES} more"] if own > _FRAMES else []
        lines.append(str(stack[own])[:300])
    if (rest := len(stack) - max(_FRAMES, own + 1)) > 0:
        lines.append(f"... {rest} more")
    return "\n".join(lines)


def _ending(run: CellResult) -> str:
    if run.outcome is Outcome.PASS:
        return f"a pass ({counted(run.runs, 'run')})"
    return code(run.signature or f"{run.outcome}: {run.message}")
