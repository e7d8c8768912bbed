"""A cell's local projects as wheels, each built again only when something that it read changes."""

import os
import re
import shutil
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from crashmatrix.environments.builds import CHECK_CFLAGS
from crashmatrix.environments.interpreter import Interpreter
from crashmatrix.environments.package_sources import settings_of_project, sources_of
from crashmatrix.environments.packages import packages_for
from crashmatrix.environments.projects import omissions, ready_wheels
from crashmatrix.environments.projects.backend import (
    BuildRecord,
    ProjectBuild,
    build_system_of,
    can_run_git,
)
from crashmatrix.environments.projects.commits import checked_out
from crashmatrix.environments.projects.compilers import compilers_for
from crashmatrix.environments.projects.confined_builds import Builder, refuse_addresses, tool_days
from crashmatrix.environments.projects.reads import reads_digest, sources_digest
from crashmatrix.environments.projects.sources import Sources, survey, unpack
from crashmatrix.environments.projects.variables import (
    build_variables,
    led_into_copy,
    machine_digest,
    significant_variables,
)
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import HarnessError, Unsupported
from crashmatrix.model.package_sources import SourceSettings
from crashmatrix.model.repro import TEST_NAMES, Suite
from crashmatrix.model.requirements import (
    LocalProject,
    extras_in,
    is_local,
    local_projects,
    name_of,
    with_extras,
)
from crashmatrix.model.text import listed, suggestion
from crashmatrix.store.services import Services
from crashmatrix.store.strangers_files import is_strangers


class Wheel(msgspec.Struct, frozen=True):
    path: Path
    # That of its sources.
    state: str
    # The versions of what built it.
    tools: dict[str, str] = {}
    # What the build has left out.
    caveats: tuple[str, ...] = ()
    untranslated: tuple[str, ...] = ()
    # If it is of a commit, where that takes packages from. The working tree may say otherwise.
    source_settings: tuple[SourceSettings, ...] = ()
    # If `--wheels` gave it, the name of the user's file.
    given_as: str | None = None

    @property
    def name(self) -> str:
        return name_of(self.path.name.split("-")[0])


def wheels_of(
    services: Services, interpreter: Interpreter, cell: Cell
) -> dict[LocalProject, Wheel]:
    cflags = (*CHECK_CFLAGS.get(cell.check, ()), *cell.options.project_cflags)
    wheels, recipe = {}, (cflags, cell.options.build_requirements)
    for project in local_projects(cell.packages()[0]):
        if (suite := cell.case.suite) and suite.wheels and _is_suite_of(suite, project):
            if project.revision is not None:
                raise HarnessError("--wheels is for the working tree, and a commit is named too")
            file = ready_wheels.fitting_wheel(suite.wheels, interpreter)
            path, state = ready_wheels.cached_copy(services, file), f"wheel {file.sha256[:12]}"
            sources, names = survey(services, project.path), omissions.installed_names(path)
            caveats = tuple(filter(None, [omissions.pure_python_caveat(sources, names)]))
            wheels[project] = Wheel(path, state, caveats=caveats, given_as=file.path.name)
            continue
        build = partial(_wheel_of, services, interpreter, project, cell, *recipe)
        package_sources = sources_of(services, cell).identity
        key = ("wheel", interpreter, project.path, project.revision, package_sources, *recipe)
        wheels[project] = services.provisioned((*key, cell.options.as_of), build)
    return wheels


def with_projects_built(
    services: Services, interpreter: Interpreter, cell: Cell
) -> tuple[str, ...]:
    """Return the cell's PyPI requirements, with a built wheel in place of each local project.

    A local project also replaces any other requirement of the same name.
    """
    given, built = cell.options.requirements, wheels_of(services, interpreter, cell)
    taken = {
        name_of(line)
        for line in given
        if not is_local(line) and re.search("==|@", line.partition(";")[0])
    }
    for wheel in map(built.__getitem__, local_projects(given)):
        # The cell's id would name two versions of the project, of which one runs.
        if wheel.name in taken:
            raise HarnessError(f"--with gives two versions of {wheel.name}; give one")
        taken.add(wheel.name)
    paths, others = {wheel.name: wheel.path for wheel in built.values()}, []
    extras: dict[str, list[str]] = {name: [] for name in paths}
    for project, wheel in built.items():
        extras[wheel.name] += _checked_extras(wheel, project.extras)
        suite = cell.case.suite
        if is_strangers(services, project.path):
            refuse_addresses(wheel.path, project.extras)
        elif suite and not (suite.groups or suite.extras) and _is_suite_of(suite, project):
            # Only a build tells those of a `setup.py`. An installer passes over the others.
            extras[wheel.name] += TEST_NAMES
    for line in cell.packages()[0]:
        if name_of(line) in paths:
            extras[name_of(line)] += extras_in(line)
        elif not is_local(line):
            others.append(line)
    own = (f"{with_extras(name, extras[name])} @ {path.as_uri()}" for name, path in paths.items())
    return *others, *own


def _is_suite_of(suite: Suite, project: LocalProject) -> bool:
    return project.is_at(LocalProject.parse(suite.project).path)


def declared_requirements(services: Services, project: LocalProject) -> tuple[str, ...]:
    """Return the requirements in the project's `[build-system]`, without building the project."""
    if project.path.suffix == ".whl":
        return ()
    with suppress(Unsupported), ExitStack() as folders:
        folder = project.path
        if project.revision is not None:
            folder = folders.enter_context(checked_out(services, folder, project.revision))
        elif not folder.is_dir():
            scratch = folders.enter_context(services.store.scratch())
            folder = unpack(services, folder, scratch / "source")
        return build_system_of(folder, project.path.name).requires
    return ()


def _checked_extras(wheel: Wheel, extras: tuple[str, ...]) -> tuple[str, ...]:
    """Return `extras`, or raise if the wheel lacks one. An installer would only warn."""
    if not extras:
        return ()
    from importlib.metadata import distributions

    (found,) = distributions(path=[str(wheel.path)])
    known = list(map(name_of, found.metadata.get_all("Provides-Extra") or ()))
    for extra in extras:
        if name_of(extra) not in known:
            raise HarnessError(f"{wheel.name} has no extra {extra!r}; {suggestion(extra, known)}")
    return extras


def _wheel_of(
    services: Services,
    interpreter: Interpreter,
    project: LocalProject,
    cell: Cell,
    cflags: tuple[str, ...],
    pins: tuple[str, ...],
    original: Path | None = None,
) -> Wheel:
    """Build a project, or find its build in the cache.

    If the project is a commit's checkout, `original` is the user's own folder.
    """
    path = project.path
    if project.revision is not None:
        with checked_out(services, path, project.revision) as commit:
            return _wheel_of(services, interpreter, LocalProject(commit), cell, cflags, pins, path)
    sources = survey(services, path)
    if sources.is_strangers:
        return _strangers_wheel(services, interpreter, sources, cell, cflags, pins)
    if path.suffix == ".whl":

        def keep(folder: Path) -> None:
            shutil.copy(path, folder)

        entry = services.store.get("projects", (sources.digests, path.name), keep)
        return Wheel(entry.path / path.name, sources.state)
    of_commit = tuple(settings_of_project(path, original)) if original else ()
    package_sources = sources_of(services, cell, of_commit)
    compilers = compilers_for(interpreter, cflags)
    runtime = interpreter.runtime.for_builds()
    variables = build_variables(runtime)
    if original:
        variables = led_into_copy(variables, _top_of(original, sources), sources.entries)
    machine = ""
    if not runtime.in_container:
        machine = services.once("machine", lambda: machine_digest(variables["PATH"]))
    description = sources.description
    if description and can_run_git(interpreter) and "." in sources.repositories:
        # Such a build has to ask git, and is seen to. Others need not follow each commit.
        description = "ask git"
    # Only a digest of all these together is stored, since a variable may hold a secret.
    inputs: tuple[object, ...] = (
        *(sources_digest(sources), description, significant_variables(variables), machine),
        *(interpreter.identity, compilers.identity, pins, package_sources.identity),
        BuildRecord.__struct_fields__,  # an entry that records less is of no use
    )
    is_new = False

    def build(folder: Path) -> dict[str, Any]:
        nonlocal is_new
        is_new = True
        install = partial(packages_for, services, interpreter, sources=package_sources)
        builder = ProjectBuild(services, interpreter, sources, install, compilers, folder)
        made = builder.run(variables, cell.compiler_launcher, pins)
        used = reads_digest(made.reads, sources, significant_variables(variables))
        return {"made": msgspec.to_builtins(made), "used": used}

    activity = f"building {path.name} for Python {interpreter.environment.release}"
    while True:
        entry = services.store.get("projects", inputs, build, activity)
        made = msgspec.convert(entry.info["made"], BuildRecord)
        used = reads_digest(made.reads, sources, significant_variables(variables))
        if is_new or used == entry.info["used"]:
            break
        # Something that this build used has changed. Another may have been made since.
        inputs = (*inputs, used)
    if original:
        _refuse_mixed_build(services, original, sources, made)
    wheel = entry.path / made.wheel
    caveats = _caveats(sources, made, wheel)
    return Wheel(wheel, sources.state, made.tools, caveats, made.untranslated, of_commit)


def _strangers_wheel(
    services: Services,
    interpreter: Interpreter,
    sources: Sources,
    cell: Cell,
    cflags: tuple[str, ...],
    pins: tuple[str, ...],
) -> Wheel:
    suite, python = cell.case.suite, interpreter.environment.release
    days = [cell.options.as_of]
    if suite and not cell.options.as_of:
        days = tool_days(suite.release_day, python, is_old=suite.is_old)
    builder = Builder(services, interpreter, sources_of(services, cell))
    built = builder.build(sources.project, days, cflags, pins)
    caveats = (*_caveats(sources, built.made, built.wheel), *filter(None, [built.caveat]))
    return Wheel(built.wheel, sources.state, built.made.tools, caveats, built.made.untranslated)


def _top_of(original: Path, sources: Sources) -> Path:
    """Return the folder of the user's that the root of a commit's copy stands for."""
    return Path(str(original.resolve()).removesuffix(f"/{sources.prefix}".rstrip("/")))


def _refuse_mixed_build(
    services: Services, original: Path, commit: Sources, made: BuildRecord
) -> None:
    """Raise `HarnessError` if a commit's build read a file that the working tree has changed."""
    top = _top_of(original, commit)
    for path in (Path(os.path.realpath(name)) for name in made.reads.outside):
        if not (path.is_relative_to(top) and path.is_file()):
            continue
        name = str(path.relative_to(top))
        now, then = survey(services, original).entries.get(name), commit.entries.get(name)
        if now and now.content != (then and then.content):
            raise HarnessError(
                f"the build of commit {commit.state[:12]} read the working tree's {name}, which "
                "differs; have the build name it by a relative path"
            )


def _caveats(sources: Sources, made: BuildRecord, wheel: Path) -> tuple[str, ...]:
    caveats = [
        made.omitted and f"the build left out an extension: {made.omitted}",
        omissions.pure_python_caveat(sources, omissions.installed_names(wheel)),
        omissions.ignored_files_caveat(sources, set(made.generated)),
    ]
    if made.untranslated:
        caveats.append(
            f"the build did not run Cython on {listed(made.untranslated, 3)}, so the C that is in "
            "the project was tested; add --build-with cython"
        )
    return tuple(filter(None, caveats))
