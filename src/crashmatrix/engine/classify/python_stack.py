"""Reading the Python stack that faulthandler or a fatal error prints."""

import re
from itertools import takewhile

from crashmatrix.model.results import Frame

_THREAD = re.compile(
    r"^(?P<kind>Current thread|Thread|Stack)\b.*\(most recent call first\):\n(?P<body>(?:  .*\n)*)",
    re.M,
)
_FRAME = re.compile(r'^  File "(?P<file>.*)", line (?P<line>\d+|\?+) in (?P<function>.*)$', re.M)
_LIBRARY = re.compile(r"^.*/(?:site-packages|dist-packages|lib/python3[\w.]*)/")


def short_path(file: str) -> str:
    """Shorten an installed file's path to its place in the library, the same on any machine."""
    return _LIBRARY.sub("", file)


def python_stack(text: str, folder: str = "") -> tuple[Frame, ...] | None:
    """Return the faulting thread's frames, innermost first, or None if the text has no dump."""
    _, marker, dump = text.rpartition("Fatal Python error: ")
    return stack_in_dump(dump, folder) if marker else None


def stack_in_dump(dump: str, folder: str) -> tuple[Frame, ...]:
    """Return the current thread's frames."""
    for thread in _THREAD.finditer(dump + "\n"):
        if thread["kind"] != "Thread":
            return _frames(thread["body"], folder)
    return ()


def every_stack_in_dump(dump: str, folder: str) -> list[tuple[Frame, ...]]:
    """Return the frames of each thread that runs Python code, the oldest thread first."""
    stacks = [_frames(thread["body"], folder) for thread in _THREAD.finditer(dump + "\n")]
    return list(filter(None, reversed(stacks)))


def _frames(text: str, folder: str) -> tuple[Frame, ...]:
    return tuple(
        Frame(
            function=frame["function"],
            file=short_path(frame["file"].removeprefix(f"{folder}/" if folder else "")),
            line=int(frame["line"]) if frame["line"].isdigit() else None,
        )
        for frame in _without_repeater(list(_FRAME.finditer(text)))
        if not frame["file"].endswith("/startup_hook/sitecustomize.py")
    )


def _without_repeater(frames: list[re.Match[str]]) -> list[re.Match[str]]:
    """Drop the frames of the leaks check's own script, which starts the program."""
    own = list(takewhile(lambda frame: not frame["file"].endswith("/leaks_script.py"), frames))
    is_repeated = len(own) < len(frames)
    while is_repeated and own and "runpy" in own[-1]["file"]:
        own.pop()
    return own
