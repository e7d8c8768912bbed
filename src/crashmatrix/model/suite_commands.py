"""The command that runs a suite in place of pytest, as text and as words. This is pure."""

import re
import shlex
from collections.abc import Sequence
from itertools import takewhile

from crashmatrix.model.errors import UsageError
from crashmatrix.model.python_arguments import PythonArguments

# What runs a command that has shell syntax. Without pipefail, `| tee log` would hide a failure.
SHELL = ("bash", "-o", "pipefail", "-c")
PYTHONS = ("python", "python3")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=", re.A)
# A backslash with its character, or a quoted text in which the shell expands nothing.
_LITERAL = re.compile(r"""\\[^\n]|'[^']*'|"(?:[^"\\$`]|\\[^\n$`])*"|(")""")
_SHELL_SYNTAX = re.compile(r"""[|&;<>()$`*?\[{~#!"\n]""")
_SHELL_WORDS = ("cd", "export", "unset", "set", "source", ".", "eval", "exec", "exit", "time")
_TEST_ID = re.compile(r"[^\s=:-][^=:]*\.\w+::")


def words_of(text: str) -> tuple[str, ...]:
    """Split a command as a shell would, or return the words that give it to a shell."""
    text = text.replace("\r\n", "\n").strip()
    if _SHELL_SYNTAX.search(_LITERAL.sub(r"\1", text)):
        return *SHELL, text
    try:
        words = tuple(shlex.split(text))
    except ValueError as problem:
        raise UsageError(f"--command: {str(problem).lower()}; write it as for a shell") from None
    program = without_variables(words)
    if not program:
        raise UsageError("--command: it names no program; give one such as 'python -m unittest'")
    return (*SHELL, text) if program[0] in _SHELL_WORDS else words


def text_of(words: Sequence[str]) -> str:
    """Return the text that `words_of` turns into these words."""
    if is_for_a_shell(words):
        return words[-1]
    settings = [f"{name}={shlex.quote(value)}" for name, value in variables_of(words).items()]
    return " ".join((*settings, shlex.join(without_variables(words))))


def is_for_a_shell(words: Sequence[str]) -> bool:
    return tuple(words[:-1]) == SHELL


def variables_of(words: Sequence[str]) -> dict[str, str]:
    """Return the variables that leading `NAME=value` words set."""
    return dict(word.split("=", 1) for word in takewhile(_ASSIGNMENT.match, words))


def without_variables(words: Sequence[str]) -> tuple[str, ...]:
    return tuple(words[len(list(takewhile(_ASSIGNMENT.match, words))) :])


def is_test_id(argument: str) -> bool:
    """Tell whether an argument selects tests, as `t.py::Case::test` and `t.py::` do."""
    return _TEST_ID.match(argument) is not None


def with_arguments(words: Sequence[str], arguments: Sequence[str]) -> tuple[str, ...]:
    """Return the program to start, with each argument that is not a test's id added at its end."""
    added = [argument for argument in arguments if not is_test_id(argument)]
    if is_for_a_shell(words):
        return *SHELL, " ".join((words[-1], *map(shlex.quote, added)))
    return *without_variables(words), *added


def runs_cpython_tests(words: Sequence[str]) -> bool:
    """Tell whether a command is `python -m test`, the runner of CPython's own tests."""
    program, *arguments = without_variables(words) or ("",)
    module = PythonArguments.of(arguments).program[:2]
    return program in PYTHONS and module in (("-m", "test"), ("-m", "test.regrtest"))
