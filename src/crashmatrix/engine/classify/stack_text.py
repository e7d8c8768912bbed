"""Native stacks as valgrind and the sanitizers print them, one frame to a line."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

import msgspec

from crashmatrix.model.results import Frame
from crashmatrix.runtimes.supervisor.demangle import bare_name

_MAX_FRAMES = 100
_MAX_LINE = 2000
# A stack goes on after so many lines of something else, such as a frame's locals.
_MAX_GAP = 20
# How a frame's line begins, up to the name of its function. `n` is the frame's number, and is
# empty in a format that has none. `at` is its address, and `module` its library.
FRAME_STARTS = (
    # The sanitizers, and gdb.
    re.compile(r"\s*#(?P<n>\d+) +(?P<at>0x[0-9a-f]+ +)?(?:in )?(?=[A-Za-z_?~<(])"),
    # valgrind.
    re.compile(r"(?:==\d+==)? +(?P<n>at|by) (?P<at>0x[0-9A-F]+): "),
)
_AFTER_NAME = re.compile(r" (?:\(|at |from |\+ |\[|<null>|[./]|[^\s(<]+\.\w+:\d)|\+0x")
_PLACE = re.compile(r"([^\s()\"']+\.(?:c|cc|cpp|cxx|h|hh|hpp|inc|inl|tcc|pyx|rs|S|f90)):(\d{1,9})")
_MODULE = re.compile(
    r"[\w.+-]+\.(?:so|dylib|pyd)\b[\d.]*|(?<=[/(])python[\d.]*\w{0,2}(?= ?\+ ?0x|\)|$)"
)
_NAMELESS = re.compile(r"\?*|n/a|<null>|UnknownInlinedFun|___lldb_unnamed\w+|0x\w+")
# A debugger leaves out the library wherever it knows the source.
_SOURCES = {
    "libasan": re.compile(r"(^|/)(libsanitizer|compiler-rt)/"),
    "vgpreload": re.compile(r"(^|/)vg_(replace|preloaded)\w*\.c$"),
    "libc.so.6": re.compile(
        r"(^|/)(sysdeps|nptl|csu)/|(^|/)(raise|abort|assert|pthread_kill|malloc|libc_fatal)\.c$"
    ),
    "python": re.compile(
        r"(^|/)(Objects|Python|Modules|Parser|Include|Programs)/"
        r"|^([a-z]*object|abstract|bltinmodule|call|ceval|errors|frame|gc|gcmodule|generated_cases"
        r"|import|obmalloc|pylifecycle|pystate|pythonrun|sysmodule|pycore_\w+)\.(c|h|c\.h)$"
    ),
}


class Section(msgspec.Struct, frozen=True):
    """A stack, innermost frame first, and the lines between it and the one before."""

    heading: str
    frames: tuple[Frame, ...]
    # The line of the first frame, which shows what printed the stack.
    first_line: str = ""


def sections_in(text: str, starts: Sequence[re.Pattern[str]] = FRAME_STARTS) -> list[Section]:
    """Return every stack in the text whose lines begin in one of the given ways."""
    sections: list[tuple[list[str], list[Frame], re.Match[str]]] = []
    between: list[str] = []
    for line in map(_shortened, text.split("\n")):
        start = next(filter(None, (pattern.match(line) for pattern in starts)), None)
        frame = start and _frame(start, line[start.end() :])
        goes_on = start and sections and _continues(sections[-1][2], start, between)
        # A comment such as `#1 first step` is no frame.
        if not (start and frame and (goes_on or frame.file or frame.module or start["at"])):
            between.append(line)
            continue
        if not goes_on:
            sections.append((between, [], start))
        between, frames = [], sections[-1][1]
        if len(frames) < _MAX_FRAMES:
            frames.append(frame)
    return [
        Section("\n".join(lines), tuple(frames), first.string) for lines, frames, first in sections
    ]


def _continues(first: re.Match[str], start: re.Match[str], between: Sequence[str]) -> bool:
    """Tell whether a frame belongs to the stack that began with `first`."""
    if start.re is not first.re or start["n"] in ("0", "at") or len(between) >= _MAX_GAP:
        return False
    return bool(start["n"]) or not any(between)


def function_in(text: str) -> str | None:
    """Return the function name with which the text begins, without its types."""
    text, depth = text.replace("(anonymous namespace)::", ""), 0
    for index, character in enumerate(text):
        if depth <= 0 and _AFTER_NAME.match(text, index):
            text = text[:index]
            break
        depth += (character in "(<") - (character in ")>")
    if _NAMELESS.fullmatch(text := text.strip()) or not re.match(r"[\w~]", text):
        return None
    # A symbol that is still mangled must stay whole, for a demangler to read.
    return text if text.startswith("_ZN") and " " not in text else bare_name(text)


def _shortened(line: str) -> str:
    """Cut the middle out of a long line, since a frame has its name and its place at the ends."""
    half = _MAX_LINE // 2
    return line if len(line) <= _MAX_LINE else line[:half] + line[-half:]


def _frame(start: re.Match[str], rest: str) -> Frame:
    # Before these stand the arguments, which may be any text.
    tail = rest[-400:].rpartition(") at ")[2].rpartition(") from ")[2]
    place = _PLACE.search(tail)
    named = start.groupdict().get("module") or next(reversed(_MODULE.findall(tail)), None)
    implied = (name for name, paths in _SOURCES.items() if place and paths.search(place[1]))
    return Frame(
        function=function_in(rest),
        file=place and PurePosixPath(place[1]).name,
        line=int(place[2]) if place else None,
        module=PurePosixPath(named).name if named else next(implied, None),
    )
