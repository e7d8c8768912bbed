"""Cells: a case, in an environment, with chosen package versions. All of this is pure."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from crashmatrix.model.command_line import CommandLine
from crashmatrix.model.environment import EnvRequest, Target
from crashmatrix.model.limits import Limits
from crashmatrix.model.machine import host_arch, host_libc
from crashmatrix.model.privacy import (
    shareable,
    shareable_path,
    shareable_requirement,
    shareable_setting,
)
from crashmatrix.model.repro import Case, Repro
from crashmatrix.model.requirements import (
    LocalProject,
    RequirementsFile,
    at_version,
    local_projects,
    name_of,
    overridden,
)
from crashmatrix.model.secret_names import secrets_inside
from crashmatrix.model.secrets import Secrets, inherited_secrets
from crashmatrix.model.suite_commands import PYTHONS, text_of, variables_of, with_arguments
from crashmatrix.model.versions import Release, is_path, parse_python
from crashmatrix.model.vocabulary import Build, Check, Outcome


class Choice(msgspec.Struct, frozen=True, kw_only=True):
    """A request with its floating parts fixed. Plain data, so that it can go to other machines."""

    request: EnvRequest
    provider: str = ""
    # A version, or the path that the request names.
    release: str = ""
    # Who may stand in if the provider cannot be reached; only for an exact release.
    substitutes: tuple[str, ...] = ()
    # Set when nothing can run: `unavailable` or `error`, and why.
    outcome: Outcome | None = None
    problem: str = ""
    # What the range that it is part of had to do without.
    note: str = ""

    @property
    def version(self) -> Release | None:
        """Return the Python release, or None for a path or an image, which must be run first."""
        found = None if self.request.image else Release.parse(self.release)
        return found and Release(found.version, target_of(self.request).free_threaded)


def target_of(request: EnvRequest) -> Target:
    named = request.python is not None and not is_path(request.python)
    return Target(
        free_threaded=named and parse_python(request.python or "").free_threaded,
        build=request.build or Build.RELEASE,
        libc=request.libc or host_libc(),
        arch=request.arch or host_arch(),
        configure=request.configure,
    )


class CellOptions(msgspec.Struct, frozen=True, kw_only=True):
    """What the command line adds to every cell."""

    # Each has been through `requirements.checked`.
    requirements: tuple[str, ...] = ()
    requirement_files: tuple[RequirementsFile, ...] = ()
    # In place of those of the same name that a local project is built with.
    build_requirements: tuple[str, ...] = ()
    # Added to each compilation of a local project.
    project_cflags: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = ()
    # Those of `env` that `--env NAME` took from the user's shell. Only their names are recorded.
    passed_env: tuple[tuple[str, str], ...] = ()
    python_args: tuple[str, ...] = ()
    repeat: int | None = None
    timeout: float | None = None
    backtrace: bool = True
    # In place of the case's own.
    check: Check = Check.NONE
    # A day, as 2023-06-13. Packages that are not pinned are the newest of that day.
    as_of: str | None = None
    # Characters added to the scratch folder's name, to move the heap's layout.
    padding: int = 0
    limits: Limits = Limits()
    # Whether a cell on the host is kept from the user's files, the network and other processes.
    confined: bool = False
    # For a stranger's repro: no source distribution is built, since that happens on the host. If
    # it is confined or in a container, so are the translation and compilation of its native code.
    wheels_only: bool = False
    # With `wheels_only`: a release that has no wheel is built all the same, and always confined.
    builds_sdists: bool = False
    # One package that is built even if it has a wheel. If it does not compile, that is a
    # `build-error`, and not `unsupported`.
    must_build: str = ""
    # Whether the interpreter's own packages, such as those of a virtual environment, are hidden.
    isolated: bool = False
    # Whether just the requirements are installed, whatever they depend on or conflict with.
    no_deps: bool = False

    @property
    def secrets(self) -> Secrets:
        """The secrets in the options' variables, and whatever value `--env NAME` passes on."""
        passed = Secrets.of_values(value for _, value in self.passed_env)
        return Secrets.of_variables(dict(self.env)) | passed.without_words()

    @property
    def shareable_env(self) -> tuple[str, ...]:
        """The arguments of `--env` as they are recorded: `NAME=value`, or `NAME` alone."""
        settings = []
        for name, value in self.env:
            if (name, value) in self.passed_env:
                settings.append(name)
            else:
                settings.append(shareable_setting(name, value, self._secrets_in_arguments()))
        return tuple(settings)

    def shareable_arguments(self, arguments: Sequence[str]) -> tuple[str, ...]:
        """Hide the secrets in arguments for Python or pytest."""
        return tuple(self._secrets_in_arguments().hide(argument) for argument in arguments)

    def shareable_command(self, words: Sequence[str]) -> tuple[str, ...]:
        """Hide the secrets in a suite's command, also those that only the command names."""
        secrets = self._secrets_in_arguments() | _secrets_in_command(words)
        return tuple(map(secrets.hide, words))

    def _secrets_in_arguments(self) -> Secrets:
        # The shell may have filled one in, as in `--env HEADER="Bearer $API_TOKEN"`.
        return self.secrets | inherited_secrets().without_words()

    def command_line(self, *paths: Path) -> CommandLine:
        return CommandLine(
            paths=tuple(map(shareable_path, paths)),
            requirements=tuple(map(shareable_requirement, self.requirements)),
            requirement_files=tuple(shareable_path(file.path) for file in self.requirement_files),
            build_requirements=tuple(map(shareable_requirement, self.build_requirements)),
            as_of=self.as_of,
            check=() if self.check is Check.NONE else (str(self.check),),
            env=self.shareable_env,
            python_args=self.shareable_arguments(self.python_args),
            repeat=self.repeat,
            timeout=self.timeout,
            padding=self.padding,
            limits=None if self.limits == Limits() else self.limits,
            confined=self.confined,
        )


class Cell(msgspec.Struct, frozen=True, kw_only=True):
    repro: Repro
    case: Case
    choice: Choice
    # One version, or "latest", from each `[versions]` axis.
    versions: tuple[tuple[str, str], ...] = ()
    options: CellOptions = CellOptions()
    # Constraints such as `cython<=3.2.1`, from a file of pins or a report's list of packages.
    ceilings: tuple[str, ...] = ()
    # Goes before the compiler in a project's build; bisecting commits puts ccache here.
    compiler_launcher: tuple[str, ...] = ()

    @property
    def requested_packages(self) -> tuple[str, ...]:
        axes = (f"{name}=={version}" for name, version in self.versions)
        given = (shareable(shareable_requirement(text)) for text in self.options.requirements)
        return (*axes, *given)

    @property
    def axis_requirements(self) -> tuple[str, ...]:
        """The cell's `versions`, written as requirements for an installer."""
        return tuple(
            name if version == "latest" else f"{name}=={version}" for name, version in self.versions
        )

    @property
    def repeat(self) -> int:
        return self.options.repeat or self.case.repeat

    @property
    def timeout(self) -> float:
        return self.options.timeout or self.case.timeout

    @property
    def check(self) -> Check:
        return self.case.check if self.options.check is Check.NONE else self.options.check

    @property
    def env(self) -> dict[str, str]:
        """The environment variables that the cell's case and options set."""
        return self.case.env | variables_of(self.suite_command) | dict(self.options.env)

    @property
    def given_secrets(self) -> Secrets:
        """The secrets that the cell's program can read."""
        in_command = _secrets_in_command(self.suite_command)
        return Secrets.of_variables(self.case.env) | self.options.secrets | in_command

    @property
    def secrets(self) -> Secrets:
        """Return every secret to hide in the result, also the shell's, which a build sees."""
        inside = []
        for requirement in (*self.repro.dependencies, *self.options.requirements):
            inside += secrets_inside(requirement)
        others = Secrets.of_values(inside) | inherited_secrets().without_words()
        return self.given_secrets | others

    @property
    def suite_command(self) -> tuple[str, ...]:
        return self.case.suite.command if self.case.suite else ()

    @property
    def arguments(self) -> tuple[str, ...]:
        """The arguments that follow `python`, or none if the case runs another program.

        A console script stands here by its name, since its path is known only once it is installed.
        """
        if self.case.program:
            return ()
        if self.suite_command:
            program, *words = with_arguments(self.suite_command, self.case.run)
            return (*self.options.python_args, *words) if program in PYTHONS else ()
        return *self.options.python_args, *_given(self.case.console_script), *self.case.run

    def with_options(self, **changes: object) -> "Cell":
        return replace(self, options=replace(self.options, **changes))

    def with_only_tests(self, tests: Sequence[str]) -> "Cell":
        """Return this suite's cell, narrowed to the tests with these ids."""
        assert self.case.suite
        suite = replace(self.case.suite, only=tuple(tests))
        return replace(self, case=replace(self.case, suite=suite))

    def with_project(self, project: LocalProject) -> "Cell":
        """Return the cell with this revision of a local project, keeping its extras."""
        kept = overridden(self.options.requirements, (str(project),))
        if not any(other.is_at(project.path) for other in local_projects(kept)):
            kept.append(str(project))
        return self.with_options(requirements=tuple(kept))

    @property
    def id(self) -> str:
        """Return an id made from the request, so `3.13` keeps its id after a new release."""
        options = self.options
        arguments = options.shareable_arguments(options.python_args)
        padding = [f"padding={options.padding}"] if options.padding else []
        settings = map(shareable, (*options.shareable_env, *arguments))
        day = [f"as-of={options.as_of}"] if options.as_of else []
        check = [] if options.check is Check.NONE else [f"check={options.check}"]
        files = (f"requirements={shareable_path(file.path)}" for file in options.requirement_files)
        builds = (
            f"build-with={shareable_requirement(text)}" for text in options.build_requirements
        )
        extras = [*self.requested_packages, *files, *builds, *day, *settings, *padding, *check]
        if self.suite_command:
            command = options.shareable_command(self.suite_command)
            extras.append(f"command={shareable(text_of(command))}".replace("\n", "\\n"))
        if options.must_build != self.case.from_source:
            extras.append("from-source")
        suffix = f"[{','.join(extras)}]" if extras else ""
        return f"{self.repro.name}/{self.case.name}@{self.choice.request.label}{suffix}"

    @property
    def controls(self) -> list["Cell"]:
        """Return the control cells, which must pass for this cell's result to count."""
        if self.case.control:
            return []
        return [replace(self, case=case) for case in self.repro.cases if case.control]

    def packages(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return the PyPI and the conda-forge requirements. Later sources override by name."""
        pypi, conda = list(self.repro.dependencies), list(self.repro.conda)
        from_conda = set(map(name_of, conda))
        listed: list[str] = []
        for file in self.options.requirement_files:
            listed += file.requirements
        for overrides in (tuple(listed), self.axis_requirements, self.options.requirements):
            pypi, conda = overridden(pypi, overrides), overridden(conda, overrides)
            for requirement in overrides:
                if name_of(requirement) in from_conda:
                    conda.append(requirement)
                else:
                    pypi.append(requirement)
        return tuple(pypi), tuple(conda)

    @property
    def constraints(self) -> tuple[str, ...]:
        """Return the version constraints. A package named for the cell overrides a file's."""
        listed: list[str] = []
        for file in self.options.requirement_files:
            listed += file.constraints
        named = (*self.axis_requirements, *self.options.requirements)
        return *self.ceilings, *overridden(listed, named)

    def rerun(self, python: str | None = None, installed: Mapping[str, str] = {}) -> CommandLine:
        """Return the command that runs just this cell, with the versions that ran pinned."""

        def pinned(requirement: str) -> str:
            name = name_of(requirement)
            floating = name in installed and not any(mark in requirement for mark in "[@")
            return f"{name}=={installed[name]}" if floating else requirement

        request = self.choice.request
        requirements = tuple(map(pinned, (*self.axis_requirements, *self.options.requirements)))
        line = replace(self.options, requirements=requirements).command_line(self.repro.path)
        if (suite := self.case.suite) and not self.case.origin:
            line = replace(
                line,
                paths=(shareable_path(Path(suite.project or self.repro.path)),),
                pytest_args=self.options.shareable_arguments(self.case.suite_arguments),
                command=self.options.shareable_command(suite.command),
                groups=suite.groups,
                extras=suite.extras,
                wheels=suite.wheels and shareable_path(suite.wheels.path),
            )
            if suite.published:
                release = suite.version and at_version(suite.published, suite.version)
                line = replace(line, paths=(), packages=(release or suite.published,))
        return replace(
            line,
            cases=(self.case.name,) if len(self.repro.cases) > 1 else (),
            image=_given(request.image),
            python=_given(python or request.python),
            build=_given(request.build),
            libc=_given(request.libc),
            arch=_given(request.arch),
            provider=request.provider,
            configure=request.configure,
            container=request.container,
        )


def _secrets_in_command(words: Sequence[str]) -> Secrets:
    inside = secrets_inside(" ".join(words)) if words else []
    return Secrets.of_variables(variables_of(words)) | Secrets.of_values(inside)


def _given(value: str | None) -> tuple[str, ...]:
    return (str(value),) if value else ()


def published_names(cells: Sequence[Cell]) -> tuple[str, ...]:
    """Return the names of the repros that are the tests of published packages."""
    names = (cell.repro.name for cell in cells if cell.case.suite and cell.case.suite.published)
    return tuple(dict.fromkeys(names))


def version_axes(repro: Repro, options: CellOptions) -> list[list[tuple[str, str]]]:
    """Return the (package, version) pairs of each axis that `--with` does not override."""
    overridden = set(map(name_of, options.requirements))
    axes = []
    for name, versions in repro.versions.items():
        if name not in overridden:
            axes.append([(name, version) for version in versions])
    return axes


def cells_of(repro: Repro, choice: Choice, options: CellOptions) -> Iterator[Cell]:
    for versions in itertools.product(*version_axes(repro, options)):
        for case in repro.cases:
            cell = Cell(repro=repro, case=case, choice=choice, versions=versions, options=options)
            if case.suite and case.suite.published:
                cell = cell.with_options(confined=True, wheels_only=True, builds_sdists=True)
            yield replace(cell, options=options_for(case, cell.options))


def options_for(case: Case, options: CellOptions) -> CellOptions:
    """Add what a case with a stranger's sources needs, so that their builds are confined."""
    if not (case.origin or case.from_source):
        return options
    pins = (*overridden(case.build_with, options.build_requirements), *options.build_requirements)
    options = replace(options, wheels_only=True, builds_sdists=True)
    return replace(options, must_build=case.from_source, build_requirements=pins)
