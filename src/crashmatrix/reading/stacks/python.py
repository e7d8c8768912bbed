"""The Python stack of the crash in pasted text."""

import re

from crashmatrix.engine.classify.python_stack import stack_in_dump
from crashmatrix.model.results import Frame
from crashmatrix.reading.stacks import own, pystack
from crashmatrix.reading.stacks.prefixes import without_prefixes

# faulthandler's timer, or a person who interrupted the program in gdb.
HANG = re.compile(r"^ *+Timeout \([\d:.]+\)!$|received signal SIGINT", re.M)
_THREAD = re.compile(
    r"^[ \t]*+((?:Current thread|Thread|Stack|Traceback)\b.{0,200}call first\):)", re.M
)
_FRAME = re.compile(r'^[ \t]*+File "(.{1,500})", line (\d{1,9}|\?+),? in ', re.M)


def python_stack(text: str) -> tuple[Frame, ...]:
    """Return the frames of the thread that crashed or hung, innermost first, or none.

    They may come from faulthandler, even without its first line, from gdb's `py-bt`, from
    pystack or from crashmatrix.
    """
    text = without_prefixes(text)
    if ours := own.stack_titled("Python", text):
        return ours
    dump = _THREAD.sub(lambda found: found[1].replace("Traceback", "Stack"), text)
    dump = _FRAME.sub(r'  File "\1", line \2 in ', dump)
    if "\nCurrent thread" not in f"\n{dump}" and HANG.search(dump):
        # The main thread comes last.
        dump = "\nStack 0x".join(dump.rsplit("\nThread 0x", 1))
    last = dump.rpartition("Fatal Python error: ")[2]
    return stack_in_dump(last, "") or stack_in_dump(dump, "") or pystack.python_stack(text)
