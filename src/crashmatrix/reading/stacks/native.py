"""The native stack of the crash, out of all the stacks in pasted text."""

import re

from msgspec.structs import replace

from crashmatrix.engine.classify.stack_text import FRAME_STARTS, Section, sections_in
from crashmatrix.model.results import Frame
from crashmatrix.reading.stacks import ips, own, pystack
from crashmatrix.reading.stacks.handlers import UNKNOWN_TOP, without_handler
from crashmatrix.reading.stacks.prefixes import without_prefixes
from crashmatrix.reading.stacks.threads import crashed_section
from crashmatrix.runtimes.supervisor.demangle import bare_name

# Formats in which a program prints its own stack, so that the handler is on top.
_SELF_PRINTED = (
    # faulthandler, since Python 3.14.
    re.compile(r"""(?P<n>) *Binary file (?:"(?P<module>[^"]+)", at |'<unknown>')(?P<at>)"""),
    # glibc's backtrace_symbols: `./lib.so(name+0x1f)[0x7f...]`, which callers often number.
    re.compile(
        r"(?P<n>) *+(?:\[ ?\d+\]:? |#?\d+:? +)?(?=\S*?(?:/|\.so|python))(?P<module>[^\s(\[]++)"
        r"(?P<at> ?\((?=(?:\S*|.*\+0x\w+)\) ?\[0x[0-9a-f]{5,}\])|(?= ?\[0x[0-9a-f]{5,}\]$))"
    ),
)
_STARTS = (
    *_SELF_PRINTED,
    *FRAME_STARTS,
    # lldb.
    re.compile(r"[\s*]*frame #(?P<n>\d+): (?P<at>0x[0-9a-f]+ ?)?(?:(?P<module>[^`\s]+)`)?"),
    # macOS's crash log.
    re.compile(r"\s*(?P<n>\d+) +(?:\?+|(?P<module>\S+))\s+(?P<at>0x[0-9a-f]+) "),
)
_NOT_THE_FIRST_FRAME = re.compile(r"[\s*]*(?:frame )?#?[1-9]")
_REST_OF_A_FRAME = re.compile(r" {4,}+(at |from |\w+(@entry)?=|[^\s#].*\) at )")
_MANGLED = re.compile(r"_?_Z|_R[A-Z]")
_MAX_DEMANGLED = 8000
# Known by name, where the text does not say which library they are in.
_OF_LIBC = re.compile(r"_*(GI_+)?(pthread_kill\w*|raise|gsignal|abort|assert_(rtn|fail\w*))")


def native_stack(text: str) -> tuple[Frame, ...]:
    """Return the frames of the thread that crashed, innermost first, without a signal handler's.

    The stack is empty if the text has none, or has several threads and no way to choose. It
    begins with a frame of which nothing is known if the place of the fault may be missing.
    """
    text = without_prefixes(text)
    if ours := own.stack_titled("Native", text):
        return ours
    section = crashed_section(sections_in(_unwrapped(text), _STARTS), text)
    section = section or Section("", ips.native_stack(text) or pystack.native_stack(text))
    is_self_printed = any(start.match(section.first_line) for start in _SELF_PRINTED)
    frames = tuple(map(_as_we_name_it, section.frames))
    if _NOT_THE_FIRST_FRAME.match(section.first_line) and not is_self_printed:
        frames = (UNKNOWN_TOP, *frames)
    return without_handler(frames, is_self_printed=is_self_printed)


def _unwrapped(text: str) -> str:
    """Put each of gdb's frames on one line, and name the signal trampoline as other tools do."""
    lines: list[list[str]] = []
    for line in text.replace("<signal handler called>", "__restore_rt ()").split("\n"):
        follows_a_frame = lines and lines[-1][0][:200].lstrip().startswith("#")
        if follows_a_frame and _REST_OF_A_FRAME.match(line[:2000]):
            lines[-1].append(line.strip())
        else:
            lines.append([line])
    return "\n".join(map(" ".join, lines))


def _as_we_name_it(frame: Frame) -> Frame:
    """Spell the function and the library as our own backtraces do."""
    function = frame.function and frame.function.partition("@")[0]
    if function and _MANGLED.match(function):
        # Slow to import, and seldom needed.
        from demangle import demangle

        full = demangle(function, style="gnu")
        function = bare_name(full) if len(full) <= _MAX_DEMANGLED else function
    module = frame.module
    if module and module.startswith(("linux-vdso", "linux-gate")):
        module = "[vdso]"
    elif not module and _OF_LIBC.fullmatch(function or ""):
        module = "libc.so.6"
    return replace(frame, function=function, module=module)
