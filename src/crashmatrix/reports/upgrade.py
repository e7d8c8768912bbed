"""Bringing a stored cell up to date: adding newer fields, and hiding secrets that it recorded.

Whatever reads a stored cell calls `read_cell`, so no other code needs to know a result's age.
"""

import re
import shlex
from collections import Counter
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.classify.failed_tests import ran_no_test, with_failed_tests
from crashmatrix.engine.classify.signature import signature_of, upgraded_signature
from crashmatrix.engine.execute.redaction import _Redactable, with_texts_cleaned
from crashmatrix.model.command_line import CommandLine
from crashmatrix.model.privacy import shareable, shareable_setting
from crashmatrix.model.results import CellResult, SuiteFailure, SuiteResult
from crashmatrix.model.secrets import HIDDEN, NO_SECRETS, Secrets
from crashmatrix.model.suites import arguments_for, with_each_failure
from crashmatrix.model.vocabulary import Outcome

_RENAMED_OPTIONS = {"--case": "cases", "--with": "requirements", "--python-arg": "python_args"}
_ALSO_SEEN = "also seen as "
_SINGLE_VALUED = ("provider", "repeat", "timeout", "padding")
# `--env NAME=VALUE` as a command quotes it, and `NAME=VALUE` in the brackets of a cell's id.
_SHELL_WORD = r"""(?:'[^']*'|"[^"]*"|[^\s'"`])+"""
_ENV_OPTION = re.compile(rf"--env ({_SHELL_WORD})")
_SETTING_IN_ID = re.compile(r"(?<=[\[,])(\w+)=([^,\]\s]*)(?=[,\]])")
# As in `NAME=VALUE python repro.py`, with which triage's comment says how to start the program.
_SETTING_FOR_PYTHON = re.compile(rf"\b(\w+)=({_SHELL_WORD})(?= (?:\w+={_SHELL_WORD} )*python\b)")


def read_cell(stored: str | bytes | msgspec.Raw) -> CellResult:
    """Decode the JSON of one stored cell, and upgrade it."""
    return upgraded(msgspec.json.decode(stored, type=CellResult))


def upgraded(cell: CellResult) -> CellResult:
    """Fill in what follows from the cell's other fields. Today's results come back unchanged."""
    if cell.rerun_arguments is None:
        cell = replace(cell, rerun_arguments=_parse_rerun_command(cell.rerun))
    if cell.outcome is Outcome.FAIL and not (cell.tests or cell.wrong_output):
        cell = replace(cell, message=with_failed_tests(cell.message, cell.stdout, cell.stderr))
    if cell.outcome is Outcome.PASS and not cell.tests and ran_no_test(cell.stdout, cell.stderr):
        cell = replace(cell, ran_no_test=True)
    if not cell.other_signatures:
        notes = (note for note in cell.notes if note.startswith(_ALSO_SEEN))
        cell = replace(
            cell, other_signatures=tuple(note.removeprefix(_ALSO_SEEN) for note in notes)
        )
    if cell.signature and upgraded_signature(cell.signature) != cell.signature:
        cell = replace(cell, signature=signature_of(cell))
    cell = replace(cell, other_signatures=tuple(map(upgraded_signature, cell.other_signatures)))
    return _without_secrets(cell)


def upgraded_text(text: str) -> str:
    """Hide the secrets in a stored text that quotes cell ids or commands, such as an answer."""
    variables = _variables_in_commands(text)
    for name, value in _SETTING_IN_ID.findall(text):
        variables.setdefault(name, value)
    for name, quoted in _SETTING_FOR_PYTHON.findall(text):
        if quoted != f'"${name}"':
            variables.setdefault(name, _unquoted(quoted))
    return _with_variables_hidden(text, variables)


def _variables_in_commands(text: str) -> dict[str, str]:
    variables = {}
    for quoted in _ENV_OPTION.findall(text):
        name, equals, value = _unquoted(quoted).partition("=")
        if equals:
            variables[name] = value
    return variables


def _unquoted(word: str) -> str:
    return re.sub(r"""'([^']*)'|"([^"]*)\"""", lambda found: found[1] or found[2] or "", word)


def _with_variables_hidden(text: str, variables: dict[str, str]) -> str:
    """Leave only the name of each setting that holds a secret, and hide its value elsewhere."""
    secrets = Secrets.of_variables(variables)
    for name, value in variables.items():
        if shareable_setting(name, value, secrets) == name:
            setting = re.escape(f"{name}={value}")
            text = re.sub(rf"(?<=[\[,]){setting}(?=[,\]])", name.replace("\\", r"\\"), text)

    def shareable_option(option: re.Match[str]) -> str:
        name, equals, value = _unquoted(option[1]).partition("=")
        is_private = equals and shareable_setting(name, value, secrets) == name
        return f"--env {shlex.quote(name)}" if is_private else option[0]

    return secrets.hide(_ENV_OPTION.sub(shareable_option, text))


def _without_secrets(cell: CellResult) -> CellResult:
    """Hide the secrets that were given with `--env`, and clean the ids of tests."""
    variables = _variables_in_commands(cell.rerun)
    for setting in cell.rerun_arguments.env if cell.rerun_arguments else ():
        name, equals, value = setting.partition("=")
        if equals:
            variables[name] = value
    secrets = Secrets.of_variables(variables)
    if secrets != NO_SECRETS:
        cell = _with_secrets_hidden(cell, variables, secrets)
    if cell.tests:
        cell = _with_clean_test_ids(cell, cell.tests, secrets)
    elif cell.test:
        cell = replace(cell, test=shareable(cell.test, secrets))
    if (line := cell.rerun_arguments) and line.pytest_args:
        arguments = tuple(shareable(argument, secrets) for argument in line.pytest_args)
        cell = replace(cell, rerun_arguments=replace(line, pytest_args=arguments))
    return cell


def _with_secrets_hidden(
    cell: CellResult, variables: dict[str, str], secrets: Secrets
) -> CellResult:
    def hide(text: str) -> str:
        return _with_variables_hidden(text, variables)

    def signed(record: _Redactable) -> _Redactable:
        # A signature has the message with its numbers changed, where a secret may not be found.
        signature = signature_of(record) if HIDDEN in record.message else record.signature
        return replace(record, signature=signature, rerun=hide(record.rerun))

    cell = signed(with_texts_cleaned(cell, secrets.hide))
    if line := cell.rerun_arguments:
        settings = []
        for setting in line.env:
            name, equals, value = setting.partition("=")
            settings.append(shareable_setting(name, value, secrets) if equals else name)
        line = replace(line, env=tuple(settings), python_args=tuple(map(hide, line.python_args)))
    tests = cell.tests and replace(
        with_each_failure(cell.tests, signed), options=tuple(map(hide, cell.tests.options))
    )
    return replace(
        cell,
        id=hide(cell.id),
        rerun_arguments=line,
        tests=tests,
        other_signatures=tuple(map(hide, cell.other_signatures)),
    )


def _with_clean_test_ids(cell: CellResult, tests: SuiteResult, secrets: Secrets) -> CellResult:
    """Give each test the id that `ids_script.py` gives it today."""
    cleaned = {}
    for entry in tests.results:
        function, bracket, parameters = entry.id.partition("[")
        cleaned[entry.id] = function + shareable(bracket + parameters, secrets)
    if all(old == new for old, new in cleaned.items()):
        return cell
    totals, numbers = Counter(cleaned.values()), Counter[str]()
    for old, new in cleaned.items():
        numbers[new] += 1
        if totals[new] > 1:
            cleaned[old] = f"{new[:-1]}#{numbers[new]}]"

    def renamed(name: str) -> str:
        return cleaned.get(name) or shareable(name, secrets)

    def with_new_id(failure: SuiteFailure) -> SuiteFailure:
        if renamed(failure.id) == failure.id:
            return failure
        failure = replace(failure, id=renamed(failure.id))
        line = arguments_for(cell, failure)
        return replace(failure, rerun=line.text("run") if line else "")

    entries = tuple(replace(entry, id=renamed(entry.id)) for entry in tests.results)
    return replace(
        cell,
        test=cell.test and renamed(cell.test),
        tests=replace(with_each_failure(tests, with_new_id), results=entries),
        excused=tuple(replace(run, test=run.test and renamed(run.test)) for run in cell.excused),
    )


@lru_cache(maxsize=1024)
def _parse_rerun_command(command: str) -> CommandLine | None:
    """Return the arguments of a `crashmatrix run` command, or None for any other text."""
    try:
        program, subcommand, path, *options = shlex.split(command)
    except ValueError:
        return None
    if (program, subcommand) != ("crashmatrix", "run"):
        return None
    fields: dict[str, Any] = {"paths": [path]}
    words = iter(options)
    for word in words:
        flag, equals, value = word.partition("=")
        name = _RENAMED_OPTIONS.get(flag, flag.removeprefix("--"))
        if name == "container":
            fields[name] = True
            continue
        if not equals:
            value = next(words, "")
        if name in _SINGLE_VALUED:
            fields[name] = value
        else:
            fields.setdefault(name, []).append(value)
    try:
        return msgspec.convert(fields, CommandLine, strict=False)
    except msgspec.ValidationError:
        return None
