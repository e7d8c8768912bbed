"""What every command that runs cells is asked. Each workflow adds its own options to it."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from crashmatrix.config.keywords import Keywords
from crashmatrix.config.matrix import MatrixEntry
from crashmatrix.config.repro_file import MAX_REPEAT
from crashmatrix.config.requirements_file import read_requirements
from crashmatrix.config.results_folder import usual_results
from crashmatrix.config.selection import Selection
from crashmatrix.config.settings import Settings
from crashmatrix.config.suite_commands import refuse_other_python
from crashmatrix.config.suites import SuiteRequest, names_tests
from crashmatrix.config.tables import located
from crashmatrix.model import requirements
from crashmatrix.model.cells import CellOptions
from crashmatrix.model.command_line import CommandLine
from crashmatrix.model.errors import UsageError
from crashmatrix.model.limits import Limits
from crashmatrix.model.machine import usable_cores
from crashmatrix.model.privacy import expanded, shareable_path, shareable_requirement
from crashmatrix.model.requirements import is_local, local_projects
from crashmatrix.model.suite_commands import words_of
from crashmatrix.model.text import is_utf8
from crashmatrix.model.versions import is_path
from crashmatrix.model.vocabulary import Arch, Build, Check, Libc


class Request(msgspec.Struct, frozen=True, kw_only=True):
    selection: Selection = Selection()
    options: CellOptions = CellOptions()
    jobs: int = 1
    offline: bool = False
    refresh: bool = False
    # Whether a cell that is `unavailable` means that there is no answer.
    strict: bool = False
    # The folder in which to record the cells, if any.
    results: Path | None = None

    @classmethod
    def of(cls, given: Mapping[str, object]) -> Self:
        """Build a request from the Python API's keywords. `path` holds the arguments."""
        keywords = Keywords(given)
        selection = cls._with_tests(_selection(keywords), keywords)
        check = next(iter(selection.entry.check), Check.NONE)
        request = cls(
            selection=selection,
            options=replace(_options(keywords), check=check, confined=cls._confines(keywords)),
            jobs=keywords.number("jobs", 1, 256) or usable_cores(),
            offline=keywords.switch("offline"),
            refresh=keywords.switch("refresh"),
            strict=keywords.switch("strict", default=in_ci() or bool(selection.wheels)),
            results=keywords.path("results"),
            **cls._own(keywords),
        )
        keywords.finish()
        return request

    @classmethod
    def _own(cls, keywords: Keywords) -> dict[str, Any]:
        """Return the values of the fields that a subclass adds."""
        return {}

    @classmethod
    def _confines(cls, keywords: Keywords) -> bool:
        """Tell whether the user asked for confinement, of a command that has that option."""
        return False

    @classmethod
    def _with_tests(cls, selection: Selection, keywords: Keywords) -> Selection:
        """Add the suite options to the selection, if its path is a project or a test."""
        suite = suite_request(keywords)
        if len(selection.paths) == 1 and names_tests(selection.paths[0], suite.command):
            return replace(selection, suite=suite)
        if suite != SuiteRequest():
            raise UsageError(
                "--group, --extra, --command and pytest's arguments are for a project's tests; "
                "name the project, or one test as in tests/test_x.py::test_y"
            )
        return selection

    def recorded(self) -> Self:
        """Return the request with the default results folder, unless one is named."""
        of_tests = self.selection.suite is not None
        return replace(self, results=self.results or usual_results(of_tests=of_tests))

    def settings(self) -> Settings:
        settings = Settings.from_environment(offline=self.offline, refresh=self.refresh)
        return replace(settings, jobs=self.jobs)

    def one_path(self) -> Path:
        if len(self.selection.paths) != 1:
            raise UsageError("name one script or repro folder")
        return self.selection.paths[0]

    def command_line(self) -> CommandLine:
        entry = self.selection.entry
        line = self.options.command_line(*self.selection.paths)
        line = replace(line, paths=self._without_secrets_in_test_ids(line.paths))
        if suite := self.selection.suite:
            arguments = self.options.shareable_arguments(suite.arguments)
            line = replace(line, pytest_args=arguments, groups=suite.groups, extras=suite.extras)
            if suite.command:
                line = replace(
                    line, command=self.options.shareable_command(words_of(suite.command))
                )
            line = replace(line, packages=suite.packages)
        return replace(
            line,
            cases=self.selection.cases,
            image=entry.image,
            python=entry.python if entry.image else tuple(map(_shareable_python, entry.python)),
            build=entry.build,
            libc=entry.libc,
            arch=entry.arch,
            check=entry.check,
            provider=entry.provider,
            configure=entry.configure,
            container=entry.container,
        )

    def _without_secrets_in_test_ids(self, paths: tuple[str, ...]) -> tuple[str, ...]:
        shown = []
        for path in paths:
            file, separator, test = path.partition("::")
            (test,) = self.options.shareable_arguments([test])
            shown.append(file + separator + test)
        return tuple(shown)


def in_ci() -> bool:
    return os.environ.get("CI", "").lower() not in ("", "0", "false")


def suite_request(keywords: Keywords) -> SuiteRequest:
    if (command := keywords.text("command")) is not None:
        refuse_other_python(words_of(command))
    return SuiteRequest(
        arguments=keywords.texts("pytest_args"),
        groups=keywords.texts("group"),
        extras=keywords.texts("extra"),
        command=command or "",
    )


def _selection(keywords: Keywords) -> Selection:
    return Selection(
        paths=tuple(map(expanded, keywords.texts("path"))),
        matrix=keywords.path("matrix"),
        sets=keywords.texts("set"),
        keyword=keywords.text("k"),
        cases=keywords.texts("case"),
        for_arch=next(iter(keywords.words("for_arch", Arch)), None),
        entry=MatrixEntry(
            python=keywords.texts("python"),
            build=keywords.words("build", Build),
            libc=keywords.words("libc", Libc),
            arch=keywords.words("arch", Arch),
            image=keywords.texts("image"),
            check=tuple(dict.fromkeys(keywords.words("check", Check))),
            container=keywords.switch("container"),
            provider=keywords.text("provider"),
            configure=keywords.texts("configure"),
        ),
    )


def _options(keywords: Keywords) -> CellOptions:
    variables: dict[str, str] = {}
    passed: dict[str, str] = {}
    for setting in keywords.texts("env"):
        name, equals, value = setting.partition("=")
        if not name:
            raise UsageError("--env: the name is missing; give NAME=VALUE, or NAME")
        if equals:
            passed.pop(name, None)
        else:
            value = passed[name] = _inherited(name)
        if not is_utf8(value):
            raise UsageError(f"--env: the value of {name} is not UTF-8; set it in the script")
        variables[name] = value
    given = keywords.texts("with_")
    with located("--with"):
        wanted = tuple(dict.fromkeys(requirements.checked(text, Path()) for text in given))
    projects = Counter(project.path.resolve() for project in local_projects(wanted))
    for project, count in projects.items():
        if count > 1:
            raise UsageError(
                f"--with: {shareable_path(project)} is given twice, and a cell can hold only one; "
                "compare two commits with --against, or two runs with `diff`"
            )
    with located("--with-requirements"):
        files = tuple(read_requirements(Path(file)) for file in keywords.texts("with_requirements"))
    with located("--build-with"):
        builds = tuple(requirements.checked(text, Path()) for text in keywords.texts("build_with"))
        if any(map(is_local, builds)):
            raise UsageError("name a release, as in cython==3.0.12, and not a path")
    return CellOptions(
        requirements=wanted,
        requirement_files=tuple(dict.fromkeys(files)),
        build_requirements=tuple(dict.fromkeys(builds)),
        as_of=keywords.day("as_of"),
        env=tuple(variables.items()),
        passed_env=tuple(passed.items()),
        python_args=keywords.texts("python_arg"),
        repeat=keywords.number("repeat", 1, MAX_REPEAT),
        timeout=keywords.number("timeout", 1e-9, 1e7),
        padding=keywords.number("padding", 0, 200) or 0,
        limits=Limits(
            memory=keywords.size("memory_limit"),
            processes=keywords.number("process_limit", 1, 10**6),
            disk=keywords.size("disk_limit"),
            output=keywords.size("output_limit"),
        ),
        backtrace=not keywords.switch("no_backtrace"),
    )


def _inherited(name: str) -> str:
    """Return the value that `--env NAME` passes on."""
    if name in os.environ:
        return os.environ[name]
    # `--env $API_TOKEN` puts the secret itself here.
    if name in os.environ.values() or not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise UsageError("--env: this is no variable's name; give NAME without a $, or NAME=VALUE")
    raise UsageError(f"--env: {name} is not set; export it, or give NAME=VALUE")


def _shareable_python(spec: str) -> str:
    return shareable_requirement(os.path.abspath(expanded(spec))) if is_path(spec) else spec
