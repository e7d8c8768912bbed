"""An identification for the terminal, and as Markdown."""

from collections.abc import Callable, Iterator

from crashmatrix.model.results import Frame
from crashmatrix.model.text import counted, listed, one_line
from crashmatrix.reports.markup import code, fenced, folded
from crashmatrix.reports.screen import Line
from crashmatrix.reports.summary import stacks_of_cause
from crashmatrix.workflows.identify.answer import Basis, Identification, Match

_FRAMES = 12
_BASES = {
    Basis.SIGNATURE: "the same signature",
    Basis.STACK: "the same functions at the top of the stack",
    Basis.FRAME: "a crash in or under the function that it expects",
    Basis.MESSAGE: "only the message could be compared",
    Basis.PYTHON_STACK: "only the Python stack could be compared",
}


def terminal_lines(found: Identification) -> Iterator[Line]:
    yield one_line(_headline(found)), "bold"
    yield f"signature: {one_line(found.signature)}", ""
    if found.cause:
        yield one_line(found.message), ""
    for match in found.matches:
        title = f": {match.title}" if match.title else ""
        yield "\n" + one_line(f"like {match.repro}{title}"), "bold red"
        for fact in _facts(match, str):
            yield f"    {one_line(fact)}", ""
    for title, frames in _stacks(found):
        yield f"\n{title}:", ""
        for line in _shown(frames):
            yield f"    {line}", "dim"
    for note in found.notes:
        yield f"note: {one_line(note)}", "yellow"


def markdown_blocks(found: Identification) -> Iterator[str]:
    lines = [f"Signature: {code(found.signature)}"]
    if found.cause:
        lines.append(f"Cause, by the report's own trace: {code(found.message)}")
    for match in found.matches:
        lines.append(f"Like {code(match.repro)}: {'; '.join(_facts(match, code))}")
    if not found.matches:
        lines.append(_no_match(found).capitalize())
    yield "\n".join(f"- {line}" for line in lines)
    stacks = []
    for title, frames in _stacks(found):
        stacks.append(f"{title}:\n\n" + fenced("\n".join(_shown(frames))))
    yield folded("Stacks", "\n\n".join(stacks))


def _headline(found: Identification) -> str:
    if not found.matches:
        return f"This crash was not recognized: {_no_match(found)}."
    # A match on less than the native stack is only a lead.
    alike = [match for match in found.matches if match.by in (Basis.SIGNATURE, Basis.STACK)]
    names = listed([match.repro for match in alike or found.matches], 3)
    return f"This {'looks like' if alike else 'may be'} a known crash: {names}."


def _facts(match: Match, quoted: Callable[[str], str]) -> Iterator[str]:
    yield _BASES[match.by]
    for where in match.expected:
        yield f"expected on {quoted(where)}"
    if match.releases:
        with_packages = ""
        for name, versions in match.packages.items():
            with_packages += " with " + quoted(f"{name} {', '.join(versions)}")
        yield f"recorded on {listed(match.releases, 30)}{with_packages}"
    if match.passed:
        yield f"passed on {listed(match.passed, 30)}"
    yield from map(quoted, match.links)
    yield f"in {listed(list(map(quoted, match.paths)), 4)}"


def _no_match(found: Identification) -> str:
    if not (found.repros or found.runs):
        return "there are no repros or results here to compare it with"
    among = f"{counted(found.repros, 'repro')} and {counted(found.runs, 'recorded run')}"
    unnamed = "" if any(frame.function for frame in found.frames) else "; it has no native names"
    return f"no match among {among}{unnamed}"


def _stacks(found: Identification) -> list[tuple[str, tuple[Frame, ...]]]:
    own = (("Native stack", found.frames), ("Python stack", found.python_stack))
    return [(title, frames) for title, frames in own if frames] + list(stacks_of_cause(found.cause))


def _shown(frames: tuple[Frame, ...]) -> list[str]:
    lines = [one_line(str(frame))[:300] for frame in frames[:_FRAMES]]
    if len(frames) > _FRAMES:
        lines.append(f"... {len(frames) - _FRAMES} more")
    return lines
