"""Runs in the cell's pytest, on 3.7 or newer: gives a test the same id in every run and build.

A test that is parametrized over files has their paths in its id, and those lead into a scratch
folder or the cache. Each such folder is written as a placeholder, and so is an object's address.
The home folder and secrets are taken out as in other text, and ids that become equal are numbered.
"""

from __future__ import annotations

import os
import re
import site
import sys
from collections.abc import Callable, Sequence

# Signs that an id may not be pytest's own. A URL may have lost its password.
REWRITTEN = re.compile(
    r"<(project|repository|scratch|packages|venv|python|address|hidden)>|::.*\[.*(~|:/)"
)
NUMBER = re.compile(r"#\d+(?=\]$)")
ADDRESS = re.compile(r"(?<= at )0x[0-9a-f]{6,}")
# A Python may be installed in one of these, but a test that names one means the folder itself.
SYSTEM_FOLDERS = ("/", "/usr", "/usr/local")


class StableIds:
    def __init__(
        self,
        pytest_root: str,
        start: str,
        tree: str,
        scratch: str,
        cleaning: Sequence[Sequence[str]],
    ) -> None:
        self.pytest_root, self.start = pytest_root, start
        self.cleaning = [(re.compile(pattern), replacement) for pattern, replacement in cleaning]
        # For each cleaned id, a number for each test that has this id.
        self.cleaned_alike: dict[str, dict[str, int]] = {}
        self.files: dict[str, str] = {}
        # For each id with its addresses hidden, a number for each test that has this id.
        self.namesakes: dict[str, dict[str, int]] = {}
        folders = [("<python>", sys.base_prefix), ("<venv>", sys.prefix)]
        folders += [("<packages>", folder) for folder in site.getsitepackages()]
        folders += [("<scratch>", scratch), ("<repository>", tree), ("<project>", start)]
        placeholders = {}
        for placeholder, folder in folders:
            for path in (folder, os.path.realpath(folder)) if folder not in SYSTEM_FOLDERS else ():
                # pytest escapes what is not ASCII in a parameter.
                placeholders[path] = placeholder
                placeholders[path.encode("unicode_escape").decode()] = placeholder
        self.longest_first = sorted(placeholders.items(), key=lambda pair: -len(pair[0]))

    def id_of(self, nodeid: str) -> str:
        """Return a test's id in results. It is final once every test has been asked about."""
        file, separator, test = self.as_typed(nodeid).partition("::")
        if "/" in test:
            for path, placeholder in self.longest_first:
                test = test.replace(path, placeholder)
        hidden = ADDRESS.sub("<address>", test)
        if hidden != test:
            numbers = self.namesakes.setdefault(f"{file}::{hidden}", {})
            number = numbers.setdefault(nodeid, len(numbers))
            test = hidden.replace("<address>", f"<address>{number or ''}", 1)
        return self.cleaned(file + separator + test).encode(errors="backslashreplace").decode()

    def as_typed(self, nodeid: str) -> str:
        """Return pytest's own id as it is typed in the folder where pytest starts."""
        file, separator, test = nodeid.partition("::")
        if file not in self.files:
            path = os.path.join(self.pytest_root, file)
            self.files[file] = file and os.path.relpath(path, self.start)
        return self.files[file] + separator + test

    def cleaned(self, test_id: str) -> str:
        """Clean the id's parameters. Tests that then have the same id end in `#1]`, `#2]`."""
        function = without_parameters(test_id)
        parameters = test_id[len(function) :]
        for pattern, replacement in self.cleaning:
            parameters = pattern.sub(replacement, parameters)
        if not REWRITTEN.search(function + parameters):
            return test_id
        numbers = self.cleaned_alike.setdefault(function + parameters, {})
        number = numbers.setdefault(test_id, len(numbers) + 1)
        if len(numbers) > 1:
            parameters = f"{parameters[:-1]}#{number}]"
        return function + parameters


def without_parameters(test_id: str) -> str:
    file, separator, test = test_id.partition("::")
    return file + separator + test.partition("[")[0]


def is_among(test_id: str, names: set[str]) -> bool:
    """Tell whether the names have a test's id, its function or class, or its file with `::`."""
    if test_id in names:
        return True
    file, *parts = without_parameters(test_id).split("::")
    around = (f"{file}::" + "::".join(parts[:count]) for count in range(len(parts) + 1))
    return not names.isdisjoint(around)


def arguments_for_pytest(arguments: list[str], avoided_files: set[str]) -> list[str]:
    """Return the arguments without those that pytest would refuse as not found.

    An id that may be rewritten gives way to its test function, which `selection_by` narrows again.
    """
    usable = []
    for argument in arguments:
        file, separator, _ = argument.partition("::")
        if separator and os.path.normpath(file) in avoided_files:
            continue
        if not REWRITTEN.search(argument):
            usable.append(argument)
        elif without_parameters(argument) not in usable:
            usable.append(without_parameters(argument))
    return usable


def selection_by(arguments: list[str]) -> Callable[[str, str], bool]:
    """Return a function that tells whether the arguments ask for a test that pytest collected.

    It takes the test's id in results, and pytest's own. An id without its number means all of them.
    """
    asked = set()
    for argument in arguments:
        file, separator, test = argument.partition("::")
        # An id that was given as a path has lost its double slashes, so they never count.
        asked.add(os.path.normpath(file) + separator + test.replace("//", "/"))
    widened = {without_parameters(name) for name in asked if REWRITTEN.search(name)}

    def is_selected(test_id: str, pytests_id: str) -> bool:
        if not widened or without_parameters(test_id) not in widened:
            return True
        spellings = (test_id, pytests_id, NUMBER.sub("", test_id))
        if any(spelling.replace("//", "/") in asked for spelling in spellings):
            return True
        return any(
            name == "." or test_id.startswith((f"{name}[", f"{name}::", f"{name}/"))
            for name in asked
        )

    return is_selected


def deselected_by(prefixes: list[str], test_ids: list[str]) -> set[str]:
    """Return the tests that `--deselect` names by their ids in results, which pytest cannot match.

    Raise ValueError for an id without its number: that is how a command has an id that was typed
    with a secret, and leaving out all the tests that it could mean might hide a crash.
    """
    rewritten = tuple(prefix for prefix in prefixes if REWRITTEN.search(prefix))
    for prefix in rewritten:
        alike = [test_id for test_id in test_ids if NUMBER.sub("", test_id) == prefix]
        if len(alike) > 1:
            raise ValueError(
                f"--deselect {prefix} could mean {len(alike)} tests; "
                f"add the number, as in {alike[0]}"
            )
    return {test_id for test_id in test_ids if test_id.startswith(rewritten)}


def matched_to_plan(names: dict[str, str], plan: list[str]) -> dict[str, str]:
    """Give the ids of the first start to tests whose parameters differ in each, as times do.

    `names` has this start's id for each node id. Tests of one function are matched in order.
    """
    present, planned = set(names.values()), set(plan)
    missing: dict[str, list[str]] = {}
    for name in reversed(plan):
        if name not in present:
            missing.setdefault(without_parameters(name), []).append(name)
    matched = dict(names)
    for nodeid, name in names.items():
        candidates = name not in planned and missing.get(without_parameters(name))
        if candidates:
            matched[nodeid] = candidates.pop()
    return matched
