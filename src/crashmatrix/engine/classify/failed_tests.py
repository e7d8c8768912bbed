"""Naming the tests of a failed suite, whose own last line only counts and times them."""

import re

from crashmatrix.model.text import listed

_PREFIX, _SEPARATOR = "failed: ", " -- "
_PYTEST_ENDED = re.compile(r"^=* ?(?:\d+ \w+, )*\d+ (?:failed|errors?)\b.* in \d[\d.]*s\b", re.M)
_PYTEST_SUMMARY = re.compile(r"^(?:FAILED|ERROR) ([^\s\[]+(?:\[.*?\])?)(?: - .*)?$", re.M)
_PYTEST_HEADING = re.compile(r"^_{2,} (\S.*?) _{2,}$", re.M)
_PYTEST_ERROR = re.compile(r"^E +(.*)|^\S+:\d+: (\w+)$", re.M)
_UNITTEST_ENDED = re.compile(r"^FAILED \((?:failures|errors)=\d", re.M)
_UNITTEST_HEADING = re.compile(r"^={70}\n(?:FAIL|ERROR): (\S+)", re.M)
_UNITTEST_SUMMARY = re.compile(r"^Ran (\d+) tests? in \S+\n+OK(?: \(skipped=(\d+)\))?$", re.M)
_PYTEST_COUNTS = re.compile(r"^(?:=+ )?(\d+ [a-z]+(?:, \d+ [a-z ]+?)*) in [\d.]+s\b", re.M)


def with_failed_tests(message: str, stdout: str, stderr: str) -> str:
    """Prefix the message with the names of the tests that pytest or unittest reports as failed."""
    names = []
    if _PYTEST_ENDED.search(stdout):
        summary = stdout.rpartition("short test summary info")[2]
        names = _PYTEST_SUMMARY.findall(summary) or _PYTEST_HEADING.findall(stdout)
    elif _UNITTEST_ENDED.search(stderr):
        names = _UNITTEST_HEADING.findall(stderr)
    if not names or failed_tests_in(message):
        return message
    return naming_tests(names, message)


def pytest_errors(stdout: str) -> str:
    """Return the exceptions that pytest has reported, without the source that it quotes."""
    matches = _PYTEST_ERROR.findall(stdout) if _PYTEST_ENDED.search(stdout) else ()
    # pytest leaves out the name before a failed `assert`.
    lines = (re.sub("^assert ", "AssertionError: assert ", "".join(groups)) for groups in matches)
    return "\n".join(lines)


def naming_tests(names: list[str], message: str) -> str:
    """Prefix a message with test names, in the form that `failed_tests_in` reads."""
    return f"{_PREFIX}{listed(sorted(set(names)), 3)[:400]}{_SEPARATOR}{message}"


def failed_tests_in(message: str) -> str:
    """Return the test names at the start of a message, or "" if there are none."""
    names, separator, _ = message.partition(_SEPARATOR)
    return names.removeprefix(_PREFIX) if separator and names.startswith(_PREFIX) else ""


def shortened_message(message: str, limit: int) -> str:
    """Cut a message to `limit` characters, not counting the names of failed tests before it."""
    if names := failed_tests_in(message):
        limit += len(_PREFIX + names + _SEPARATOR)
    return message[:limit]


def ran_no_test(stdout: str, stderr: str) -> bool:
    """Tell whether unittest or pytest reported, and says that it skipped every test."""
    # unittest counts a class that is skipped as a whole among the skipped, and not as run.
    skipped = [int(ran) <= int(skips or 0) for ran, skips in _UNITTEST_SUMMARY.findall(stderr)]
    for counts in _PYTEST_COUNTS.findall(stdout):
        if re.search("passed|failed|skipped", counts):
            skipped.append(not re.search("passed|failed", counts))
    return bool(skipped) and all(skipped)
