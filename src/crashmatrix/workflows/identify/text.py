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
    yield one_line(found.signature), "bold"
    if found.cause:
        yield one_line(found.message), ""
    yield "", ""
    for match in found.matches:
        yield one_line(f"like {match.repro}{match.title and ': '}{match.title}"), "bold red"
        yield from ((f"    {one_line(each)}", "") for each in _facts(match, str))
    if not found.matches:
        yield _no_match(found), "yellow"
    for title, frames in _stacks(found):
        yield f"\n{title}:", ""
        yield from ((f"    {each}", "dim") for each in _shown(frames))
    yield from ((f"note: {one_line(each)}", "yellow") for each in found.notes)


def markdown_blocks(found: Identification) -> Iterator[str]:
    lines = [f"Signature: {code(found.signature)}"]
    if found.cause:
        lines.append(f"Cause, by the report's own trace: {code(found.message)}")
    lines += (f"Like {code(each.repro)}: {'; '.join(_facts(each, code))}" for each in found.matches)
    if not found.matches:
        lines.append(_no_match(found).capitalize())
    yield "\n".join(f"- {line}" for line in lines)
    stacks = (f"{title}:\n\n{fenced(chr(10).join(_shown(each)))}" for title, each in _stacks(found))
    yield folded("Stacks", "\n\n".join(stacks))


def _facts(match: Match, quoted: Callable[[str], str]) -> Iterator[str]:
    yield _BASES[match.by]
    yield from (f"expected on {quoted(each)}" for each in match.expected)
    if match.releases:
        packages = (f"{name} {', '.join(each)}" for name, each in match.packages.items())
        with_packages = "".join(f" with {quoted(each)}" for each in packages)
        yield f"recorded on {listed(match.releases, 30)}{with_packages}"
    if match.passed:
        yield f"passed on {listed(match.passed, 30)}"
    yield from map(quoted, match.links)
    yield f"in {listed(list(map(quoted, match.paths)), 4)}"


def _no_match(found: Identification) -> str:
    if not (found.repros or found.runs):
        return "there are no repros or results here to compare it with"
    among = f"{counted(found.repros, 'repro')} and {counted(found.runs, 'recorded run')}"
    unnamed = "" if any(each.function for each in found.frames) else "; it has no native names"
    return f"no match among {among}{unnamed}"


def _stacks(found: Identification) -> list[tuple[str, tuple[Frame, ...]]]:
    own = (("Native stack", found.frames), ("Python stack", found.python_stack))
    return [*(each for each in own if each[1]), *stacks_of_cause(found.cause)]


def _shown(frames: tuple[Frame, ...]) -> list[str]:
    more = [f"... {len(frames) - _FRAMES} more"] if len(frames) > _FRAMES else []
    return [*(one_line(str(each))[:300] for each in frames[:_FRAMES]), *more]
