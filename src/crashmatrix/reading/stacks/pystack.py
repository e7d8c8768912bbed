"""What pystack prints: each thread with its outermost frame first, Python's and C's mixed."""

import re
from pathlib import PurePosixPath

import msgspec

from crashmatrix.engine.classify.python_stack import short_path
from crashmatrix.engine.classify.stack_text import function_in
from crashmatrix.model.results import Frame
from crashmatrix.reading.stacks.threads import crashed_thread

_MAX_FRAMES = 100
_FRAME = re.compile(
    r'^ *+\((?P<language>Python|C)\) File "(?P<file>[^"\n]*)", line (?P<line>\d{1,9}), '
    r"in (?P<name>.+)",
    re.M,
)
# pystack prints Python's frames in place of this one.
_EVALUATOR = Frame(function="_PyEval_EvalFrameDefault", module="python")
# Where a thread is while it waits for others.
_WAITING_FILES = ("threading.py", "queue.py", "selectors.py", "concurrent/futures/thread.py")


class Thread(msgspec.Struct, frozen=True):
    """One thread of pystack's output. Its stacks are innermost first."""

    id: str
    has_the_gil: bool
    python_stack: tuple[Frame, ...]
    native_stack: tuple[Frame, ...]


def threads_in(text: str) -> list[Thread]:
    """Return the threads in the order printed, which says nothing of which one crashed."""
    threads = []
    for block in text.split("Traceback for thread ")[1:]:
        heading = block.partition("\n")[0]
        python, native = [], []
        for line in reversed(list(_FRAME.finditer(block))):
            if line["language"] == "Python":
                name, file = line["name"].strip(), short_path(line["file"])
                python.append(Frame(function=name, file=file, line=int(line["line"])))
                native.append(_EVALUATOR)
            else:
                native.append(_native_frame(line))
        threads.append(
            Thread(
                id=heading.partition(" ")[0],
                has_the_gil="Has the GIL" in heading,
                python_stack=tuple(python),
                native_stack=tuple(native[:_MAX_FRAMES]) if len(native) > len(python) else (),
            )
        )
    return threads


def native_stack(text: str) -> tuple[Frame, ...]:
    """Return the native frames of the thread that crashed, if that can be told."""
    return crashed_thread([thread.native_stack for thread in threads_in(text)])


def python_stack(text: str) -> tuple[Frame, ...]:
    """Return the Python frames of the thread that crashed, if that can be told."""
    threads = threads_in(text)
    native = crashed_thread([thread.native_stack for thread in threads])
    busy = []
    for thread in threads:
        if thread.python_stack and thread.python_stack[0].file not in _WAITING_FILES:
            busy.append(thread)
    for candidates in (
        [thread for thread in threads if native and thread.native_stack == native],
        threads,
        busy,
        [thread for thread in threads if thread.has_the_gil],
    ):
        if len(candidates) == 1:
            return candidates[0].python_stack
    return ()


def _native_frame(line: re.Match[str]) -> Frame:
    """Read a line that ends in `name(int) (inlined) (lib.so)`. Line 0 means no source."""
    name, _, module = line["name"].rpartition(" (")
    number = int(line["line"]) or None
    return Frame(
        function=function_in(name[:2000]),
        file=PurePosixPath(line["file"]).name if number else None,
        line=number,
        module=module.strip(") ") or None,
    )
