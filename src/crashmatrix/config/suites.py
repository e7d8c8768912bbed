"""A project's own tests as a repro, which needs no file of crashmatrix's."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import msgspec
from msgspec.structs import replace

from crashmatrix.config.project import Project, project_around
from crashmatrix.config.repros import REPRO_FILE
from crashmatrix.config.suite_commands import (
    is_of_cpython,
    options_for_unittest_modules,
    pytest_arguments,
    unittest_command,
)
from crashmatrix.model.errors import UsageError
from crashmatrix.model.privacy import shareable_requirement
from crashmatrix.model.repro import PYTEST, Case, Repro, Suite
from crashmatrix.model.requirements import (
    LocalProject,
    is_project,
    name_of,
    overridden,
    plain_requirement,
)
from crashmatrix.model.suite_commands import is_test_id, words_of

CASE = "tests"
# For one test. A sound one that is called a hang would be a wrong answer.
DEFAULT_TIMEOUT = 300.0
# What follows one of these options of pytest may be a path, and still selects no test.
_OPTIONS_WITH_A_VALUE = (
    *("-c", "-k", "-m", "-p", "--config-file", "--rootdir", "--confcutdir", "--basetemp"),
    *("--ignore", "--ignore-glob", "--deselect", "--junitxml", "--junit-xml", "--log-file"),
    *("--doctest-glob", "--cov", "--cov-config"),
)


class SuiteRequest(msgspec.Struct, frozen=True, kw_only=True):
    arguments: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    must_build: bool = False
    # What runs the tests in place of pytest, as it would be typed in a shell.
    command: str = ""
    # Whether pytest runs the tests even where unittest would find more.
    needs_pytest: bool = False
    # Published packages, whose tests run in place of a project's. See `checked_package`.
    packages: tuple[str, ...] = ()


def checked_package(text: str, origin: str = "--package") -> str:
    """Return what `--package` was given in normal form, or raise `UsageError`."""
    requirement = plain_requirement(text)
    if requirement and ";" not in requirement:
        return name_of(requirement) + re.sub(r"^[\w.-]+", "", requirement)
    if re.search(r"://?|^git\b.*@", text):
        remedy = "for a repository, clone it and run `crashmatrix test` there"
    elif os.path.exists(text) or re.search(r"/|\.(whl|gz|zip)$", text):
        remedy = "for a project on this machine, name its folder without --package"
    else:
        remedy = "write it as 'name' or 'name==1.2'"
    shown = shareable_requirement(text)
    raise UsageError(f"{origin}: {shown!r} names no package on an index; {remedy}")


def names_tests(path: Path, command: str = "") -> bool:
    """Tell whether a path names a project, a test id or CPython's tests, and not a repro."""
    if command and path.is_dir() and is_of_cpython(words_of(command), path):
        return True
    is_node = "::" in str(path) and not path.exists()
    return is_node or (
        is_project(LocalProject.parse(str(path)).path) and not (path / REPRO_FILE).exists()
    )


def project_of(path: Path) -> tuple[LocalProject, tuple[str, ...]]:
    """Return the project at or around the path, and the path as an argument for pytest."""
    file, separator, test = str(path).partition("::")
    named = LocalProject.parse(os.path.abspath(file))
    if named.path.name.endswith((".tar.gz", ".zip", ".whl")):
        raise UsageError(f"{path} is an archive; unpack it, and name the folder")
    if not named.path.exists():
        raise UsageError(f"{file} does not exist; name a project, or tests in one")
    folder = Path(os.path.abspath(named.path))
    if (root := project_around(folder)) is None:
        raise UsageError(f"there is no pyproject.toml or setup.py in or above {folder}")
    inside = () if root == folder else (f"{folder.relative_to(root)}{separator}{test}",)
    return replace(named, path=root), inside


def load_suite(path: Path, request: SuiteRequest) -> Repro:
    command = words_of(request.command) if request.command else ()
    if command and path.is_dir() and is_of_cpython(command, path):
        return cpython_tests(command, request.arguments, path)
    local, inside = project_of(path)
    may_choose = not (inside or request.arguments or request.needs_pytest)
    plain = pytest_arguments(command or ("pytest",))
    if plain == () and may_choose and (found := unittest_command(local.path)):
        # If pytest was asked for, an argument keeps the rerun from choosing unittest.
        request = replace(request, arguments=(".",)) if command else replace(request, command=found)
    elif plain:
        request = replace(request, command="pytest", arguments=(*plain, *request.arguments))
    elif plain is None and not all(map(is_test_id, inside)):
        raise UsageError(
            f"--command starts in the project's own folder, not in {inside[0]}; "
            "name that folder, and let the command choose the tests"
        )
    # As for pytest, the current folder is only the default.
    if path == Path() and _selects_tests(request.arguments):
        inside = ()
    project = Project(local.path)
    extras = (*local.extras, *request.extras)
    suite = Suite(
        project=str(replace(local, extras=())),
        groups=request.groups,
        extras=extras,
        must_build=request.must_build,
    )
    arguments = tuple(_from_the_root(argument, local.path) for argument in request.arguments)
    case = suite_case(suite, replace(request, arguments=arguments), inside)
    case = with_unittest_modules(case, local.path)
    if local.revision is None:
        case = replace(case, requires_python=project.requires_python)
    repro = Repro(name=project.name, path=local.path, cases=(case,), files={})
    return with_dependencies(repro, project, suite)


def suite_case(suite: Suite, request: SuiteRequest, tests: tuple[str, ...] = ()) -> Case:
    """Return the case that runs a suite as requested. `tests` are further arguments for pytest."""
    command, run = words_of(request.command or "pytest"), (*request.arguments, *tests)
    if (plain := pytest_arguments(command)) is not None:
        command, run = (), (*PYTEST, *plain, *run)
    return Case(
        name=CASE,
        run=run,
        timeout=DEFAULT_TIMEOUT,
        # Tests of crash handlers crash their children on purpose.
        child_crashes=False,
        suite=replace(suite, command=command),
    )


def with_unittest_modules(case: Case, project: Path) -> Case:
    """Return the case with the options that keep pytest from missing the project's tests."""
    if not case.suite or case.suite.command:
        return case
    options = options_for_unittest_modules(project)
    return replace(case, env={"PYTEST_ADDOPTS": options} if options else {})


def cpython_tests(
    command: Sequence[str], arguments: Sequence[str] = (), folder: Path = Path()
) -> Repro:
    """Return the repro for a command such as `("python", "-m", "test", "test_os")`.

    A saved repro needs only `run = ["-m", "test", "test_os"]`, and gets the same results.
    """
    suite = Suite(project="", command=tuple(command))
    case = Case(
        name=CASE, run=tuple(arguments), timeout=DEFAULT_TIMEOUT, child_crashes=False, suite=suite
    )
    return Repro(name="cpython", path=folder.absolute(), cases=(case,), files={})


def with_dependencies(repro: Repro, project: Project, suite: Suite) -> Repro:
    """Return the suite's repro with what this state of the project needs for its tests."""
    needs = project.needs(suite.groups, suite.extras)
    itself = replace(LocalProject.parse(suite.project), extras=needs.extras)
    # A requirements file often has `-e .` in it.
    others = overridden(needs.requirements, (str(itself),))
    runner = () if "pytest" in map(name_of, others) else ("pytest",)
    return replace(
        repro, dependencies=(*others, str(itself), *runner), requirement_files=needs.files
    )


def _selects_tests(arguments: tuple[str, ...]) -> bool:
    """Tell whether pytest's arguments name a file, folder or test."""
    for previous, argument in pairwise(("", *arguments)):
        if previous not in _OPTIONS_WITH_A_VALUE and os.path.exists(argument.partition("::")[0]):
            return True
    return False


def _from_the_root(argument: str, root: Path) -> str:
    """Make a test path relative to the project's root, since pytest runs in a copy."""
    file, separator, test = argument.partition("::")
    if argument.startswith("-") or not file or not os.path.exists(file):
        return argument
    path = Path(os.path.abspath(file))
    if not path.is_relative_to(root) or (root == Path.cwd() and not os.path.isabs(file)):
        return argument
    return f"{path.relative_to(root)}{separator}{test}"
