"""Native stacks as debuggers, valgrind and the sanitizers print them."""

import re
from pathlib import PurePosixPath

import msgspec

from crashmatrix.engine.classify.frames import library_of
from crashmatrix.model.results import Frame
from crashmatrix.runtimes.supervisor.demangle import bare_name

_MAX_FRAMES = 100
_MAX_LINE = 2000
_FRAME_STARTS = tuple(
    map(
        re.compile,
        (
            # gdb and the sanitizers; lldb; valgrind; macOS's crash log; faulthandler's C stack.
            r"\s*#(?P<n>\d+) +(?P<at>0x[0-9a-f]+ +)?(?:in )?(?=[A-Za-z_?~<(])",
            r"[\s*]*frame #(?P<n>\d+): (?P<at>0x[0-9a-f]+ ?)?(?:(?P<module>[^`\s]+)`)?",
            r"(?:==\d+==)? +(?P<n>at|by) (?P<at>0x[0-9A-F]+): ",
            r"\s*(?P<n>\d+) +(?P<module>\S+)\s+(?P<at>0x[0-9a-f]+) ",
            r'(?P<n>) *Binary file "(?P<module>[^"]+)", at (?P<at>)',
        ),
    )
)
_AFTER_NAME = re.compile(r" (?:\(|at |from |\+ |\[|<null>|[./]|[^\s(<]+\.\w+:\d)|\+0x")
_PLACE = re.compile(r"([^\s()\"']+\.(?:c|cc|cpp|cxx|h|hh|hpp|inc|inl|tcc|pyx|rs|S|f90)):(\d{1,9})")
_MODULE = re.compile(
    r"[\w.+-]+\.(?:so|dylib|pyd)\b[\d.]*|(?<=[/(])python[\d.]*\w{0,2}(?=\+0x|\)|$)"
)
_NAMELESS = re.compile(r"\?*|<null>|UnknownInlinedFun|___lldb_unnamed\w+|0x\w+")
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


def sections_in(text: str) -> list[Section]:
    sections: list[tuple[list[str], list[Frame]]] = []
    between: list[str] = []
    for line in _unwrapped(text):
        start = next(filter(None, (each.match(line) for each in _FRAME_STARTS)), None)
        frame = start and _frame(start, line[start.end() :])
        goes_on = start and sections and start["n"] not in ("0", "at") and len(between) < 20
        # A comment such as `#1 first step` is no frame.
        if not (start and frame and (goes_on or frame.file or frame.module or start["at"])):
            between.append(line)
            continue
        if not goes_on:
            sections.append((between, []))
        between, frames = [], sections[-1][1]
        # faulthandler's own C stack leaves its handler through libc.
        is_dumping = frames and frames[0].function == "_Py_DumpStack"
        if "<signal handler called>" in line or (is_dumping and library_of(frame) == "libc"):
            frames.clear()
        elif len(frames) < _MAX_FRAMES:
            frames.append(frame)
    return [Section("\n".join(lines), tuple(frames)) for lines, frames in sections if frames]


def native_stack(text: str) -> tuple[Frame, ...]:
    """The first that is there; of a debugger's list of threads, that of the one that crashed."""
    sections = sections_in(text)
    crashed = re.search(r"^Thread (\d+) .*received signal|\[Current thread is (\d+)", text, re.M)
    marks = [r"(?m)^\* thread #\d+.*\Z", r"Process terminating with", r"(?m)^Thread \d+ Crashed:"]
    if crashed:
        marks.append(rf"(?m)^Thread {crashed[1] or crashed[2]} \(.*\Z")
    marked = [each for each in sections if any(re.search(mark, each.heading) for mark in marks)]
    # On stopping, a debugger shows the top frame by itself.
    if marked or (sections[1:] and sections[0].frames[:2] == sections[1].frames[:1]):
        return max((each.frames for each in marked or sections[:2]), key=len)
    return sections[0].frames if sections else ()


def function_in(text: str) -> str | None:
    """The name with which the text begins, without its types."""
    text, depth = text.replace("(anonymous namespace)::", ""), 0
    for index, character in enumerate(text):
        if depth <= 0 and _AFTER_NAME.match(text, index):
            text = text[:index]
            break
        depth += (character in "(<") - (character in ")>")
    if _NAMELESS.fullmatch(text := text.strip()) or not re.match(r"[\w~]", text):
        return None
    return bare_name(text)


def _unwrapped(text: str) -> list[str]:
    """gdb goes on with a long frame on an indented line."""
    lines: list[str] = []
    for line in text.split("\n"):
        is_rest = re.match(r" {4,}(at |from |\w+(@entry)?=|[^\s#].*\) at )", line[:_MAX_LINE])
        if is_rest and lines and lines[-1].lstrip().startswith("#"):
            line = f"{lines.pop()} {line.strip()}"
        half = _MAX_LINE // 2
        lines.append(line if len(line) <= _MAX_LINE else line[:half] + line[-half:])
    return lines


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
