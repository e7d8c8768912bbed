"""Reading standard error: what a program said, and where its exception was raised."""

import re
from functools import lru_cache

from crashmatrix.model.results import Frame

# Python and the compilers quote the source, which holds messages that were never printed.
_QUOTED_SOURCE = re.compile(
    r'^[ |]*File ".*", line \d+(?:, in .*)?\n(?:(?: +\| )? {4}.*\n)*'
    r"|(?<=\.\.\.\]\n)(?: {4}.*\n)+"
    r"|^(?P<warning>\S.*:\d+: \w*Warning: .*\n)  \S.*\n"
    r"|^ +\d+ \| .*\n"
    r"|^-{60}\n\.\.\.\n(?:.*\n){1,8}?-{60}\n",
    re.M,
)
_FRAME = re.compile(r'^  File "(.*)", line (\d+), in (.*)$', re.M)
_HEADING = "Traceback (most recent call last):\n"
_ANY_TRACEBACK = re.compile(r'Traceback \(most recent call last\)|^  File ".*", line \d', re.M)
# pytest ends each entry of a traceback with its place, and then a function or the exception.
_PYTEST_PLACE = re.compile(r"^(\S+\.py):(\d+):(?: in (.+)| [\w.]*)?$", re.M)
_CHAINED = re.compile(r"^(?:During handling of the above|The above exception was).*$", re.M)
_WARNING = re.compile(r"\S.*:\d+: \w*Warning: ")
# An exception group's traceback has a margin.
_TRACEBACK = re.compile(
    r"^(?P<ignored>Exception ignored.*\n)?"
    r"(?:  \+ Exception Group )?Traceback \(most recent call last\):\n"
    r"(?P<frames>(?:(?!  \| \S)[ \t].*\n)+)(?:  \| )?(?P<exception>\S.*)",
    re.M,
)
_FROM_THE_TOP = re.compile(r".*, in (?:<module>|_run_module_as_main)\n")


@lru_cache(maxsize=512)
def without_quoted_source(stderr: str) -> str:
    return _QUOTED_SOURCE.sub(lambda found: found["warning"] or "", stderr)


def has_traceback(output: str) -> bool:
    """Tell whether Python's report of an exception is in the output, even a part of one."""
    return _ANY_TRACEBACK.search(output) is not None


@lru_cache(maxsize=512)
def raised_at(stderr: str) -> tuple[Frame, ...]:
    """Return the last traceback's frames, innermost first. A repro's own files are relative."""
    _, marker, last = stderr.rpartition(_HEADING)
    return tuple(
        Frame(function=function, file=file.removeprefix("./"), line=int(line))
        for file, line, function in reversed(_FRAME.findall(last if marker else ""))
    )


# Threads write to one stream, so a heading may stand apart from its traceback.
_BEFORE_THE_EXCEPTION = (
    r"Exception in thread |Process |Traceback |(?:future|handle|source_traceback): "
)
_IGNORED_EXCEPTION = re.compile(
    r"^(?:Exception in thread |Exception ignored in (?:atexit|thread)|Error in atexit"
    r"|Process [\w:-]+:$|(?:.*\W)?(?:\w+ exception was never retrieved|Exception in callback ))"
    rf".*\n(?:(?:{_BEFORE_THE_EXCEPTION}| ).*\n|\n)+?"
    rf"(?P<exception>(?!{_BEFORE_THE_EXCEPTION})[A-Za-z_][\w.]*(?::.*)?)$",
    re.M,
)

_ANY_EXCEPTION = re.compile(
    r'^  File ".*\n(?: .*\n)*+(?P<exception>[A-Za-z_][\w.]*(?::.*)?)$', re.M
)


def ignored_exceptions(stderr: str, *, child_failed: bool = False) -> list[str]:
    """Return the exceptions that ended threads, asyncio tasks, child processes or exit handlers.

    Python prints these, and still exits with status 0. A traceback with no heading may be one that
    the program logged, so it is taken only if a child process is known to have failed.
    """
    pattern = _ANY_EXCEPTION if child_failed else _IGNORED_EXCEPTION
    return [found["exception"] for found in pattern.finditer(stderr)]


def printed_error(text: str, stderr: str, stdout: str) -> str:
    """Return the last line with `text` in standard error, or else in a traceback's exception in
    standard output. A warning counts only if `text` names one, since a fix may keep the words."""
    lines = [found["exception"] for found in _ANY_EXCEPTION.finditer(stdout)]
    lines += without_quoted_source(stderr).splitlines()
    for line in reversed(lines):
        if text in line and ("Warning" in text or not _WARNING.match(line)):
            return line.strip()
    return ""


def final_exception(output: str, *, may_be_uncaught: bool) -> str:
    """Return the first line of the exception with which a failed program's output ends, if any.

    What follows that line is the rest of the message if it is indented, or if nothing may have
    caught the exception. Otherwise the program logged the exception and went on.
    """
    tracebacks = [found for found in _TRACEBACK.finditer(output) if not found["ignored"]]
    if not tracebacks:
        return ""
    last = tracebacks[-1]
    exception, rest = last["exception"].strip(), output[last.end() :]
    if exception.endswith(":"):
        return " ".join([exception, *rest.strip().splitlines()[:1]])
    is_uncaught = may_be_uncaught and _FROM_THE_TOP.match(last["frames"])
    is_of_an_import = exception.startswith(("ImportError", "ModuleNotFoundError"))
    return exception if is_uncaught or is_of_an_import or not re.search(r"\n\S", rest) else ""


def raised_in_test(details: str) -> tuple[Frame, ...]:
    """Return the frames in pytest's account of a failure, innermost first."""
    places = _PYTEST_PLACE.findall(_CHAINED.split(details)[-1])
    return raised_at(details) or tuple(
        Frame(function=function or None, file=file, line=int(line))
        for file, line, function in reversed(places)
    )


def only_last_traceback(stderr: str) -> str:
    """Return as little of standard error as `raised_at` needs."""
    _, marker, last = stderr.rpartition(_HEADING)
    return marker and marker + "".join(f"{frame[0]}\n" for frame in _FRAME.finditer(last))
