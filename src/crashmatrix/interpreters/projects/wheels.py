"""Building the user's own project into a wheel for one interpreter, away from its tree.

The build's requirements are fetched on the host, like a cell's packages. The build itself runs
where the interpreter does, so it works in a container and under emulation too.
"""

import json
import os
import re
import shutil
import tomllib
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from crashmatrix.interpreters.builds import CHECK_CFLAGS, QUIET_SANITIZERS
from crashmatrix.interpreters.interpreter import Interpreter
from crashmatrix.interpreters.native import steps
from crashmatrix.interpreters.packages import PackageSet, packages_for
from crashmatrix.interpreters.projects import sources as project_sources
from crashmatrix.interpreters.projects.commits import checked_out
from crashmatrix.interpreters.projects.compilers import (
    Compilers,
    compilers_for,
    write_script,
    write_wrappers,
)
from crashmatrix.interpreters.projects.sources import Sources
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import BuildError, CellStopped, HarnessError, Unsupported
from crashmatrix.model.jobs import Job, JobReport
from crashmatrix.model.machine import host_arch
from crashmatrix.model.requirements import is_local, name_of
from crashmatrix.model.versions import split_revision
from crashmatrix.store.services import Services

_BUILD_HOURS = 4
# The user's variables that are known to change what a build makes.
_BUILD_VARIABLE = re.compile(r"(C|CXX|CPP|LD|F|RUST)FLAGS|PKG_CONFIG_PATH|(CMAKE|SKBUILD)_\w+")
_DIAGNOSIS = re.compile(
    r"^\S+:\d+(:\d+)?: (fatal error|error|ERROR): .*|^\S+\.p[xy][xdi]:\d+:\d+: .*"
    r"|^.*(undefined reference|cannot find -l).*|^CMake Error.*\n.*",
    re.M,
)
_EXCEPTION = re.compile(r"^(?!subprocess\.|build\.|pyproject_hooks\.)[\w.]*Error: .*", re.M)
_FRONT_END = """
import json, sys, build
step, output, settings = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
builder = build.ProjectBuilder(".")
if step == "build":
    builder.build("wheel", output, settings)
else:
    with open(output, "w") as file:
        json.dump(sorted(builder.get_requires_for_build("wheel", settings)), file)
"""


class _BuildSystem(msgspec.Struct, frozen=True, rename="kebab"):
    requires: tuple[str, ...] = ("setuptools>=40.8",)
    build_backend: str = ""


class _Pyproject(msgspec.Struct, frozen=True, rename="kebab"):
    build_system: _BuildSystem = _BuildSystem()


def with_projects_built(
    services: Services, interpreter: Interpreter, cell: Cell
) -> tuple[str, ...]:
    """The cell's PyPI requirements. A local project stands in for any other of the same name."""
    requirements, _ = cell.packages()
    wheels, given, cflags = {}, cell.options.requirements, CHECK_CFLAGS.get(cell.check, ())
    taken = {
        name_of(each)
        for each in given
        if not is_local(each) and re.search("==|@", each.partition(";")[0])
    }
    for each in filter(is_local, requirements):
        build = partial(wheel_of, services, interpreter, Path(each), cell.compiler_launcher, cflags)
        wheel = services.provisioned(("wheel", interpreter, each, cflags), build)
        wheels[name := name_of(wheel.name.split("-")[0])] = wheel
        if each in given:
            # The cell's id would name two versions of the project, of which one runs.
            if name in taken:
                raise HarnessError(f"--with gives two versions of {name}; give one")
            taken.add(name)
    others = [each for each in requirements if not (is_local(each) or name_of(each) in wheels)]
    return (*others, *(f"{name} @ {wheel.as_uri()}" for name, wheel in wheels.items()))


def wheel_of(
    services: Services,
    interpreter: Interpreter,
    project: Path,
    launcher: tuple[str, ...] = (),
    cflags: tuple[str, ...] = (),
) -> Path:
    """`project` is a folder, `FOLDER@COMMIT`, a source distribution or a wheel. `launcher` goes
    before the compiler, where that runs on this machine."""
    checkout, revision = split_revision(str(project))
    if revision is not None:
        with checked_out(services, checkout, revision) as commit:
            return wheel_of(services, interpreter, commit, launcher, cflags)
    sources = project_sources.survey(services, project)
    if project.suffix == ".whl":

        def keep(folder: Path) -> None:
            shutil.copy(project, folder)

        entry = services.store.get("projects", (sources.digests, project.name), keep)
        return entry.path / project.name
    compilers = compilers_for(interpreter, cflags)
    variables = {name: os.environ[name] for name in os.environ if _BUILD_VARIABLE.fullmatch(name)}

    def build(folder: Path) -> dict[str, Any]:
        return _Build(services, interpreter, sources, compilers, folder).run(variables, launcher)

    entry = services.store.get(
        "projects",
        (sources.digests, sources.description, interpreter.identity, compilers.identity, variables),
        build,
        f"building {project.name} for Python {interpreter.facts.version}",
    )
    return entry.path / str(entry.info["wheel"])


def version_from(description: str) -> str:
    """What stands in for a version from git where the build cannot ask git."""
    found = re.fullmatch(r"\D*(\d+(?:\.\d+)*(?:(?:a|b|rc)\d+)?).*-(\d+)-(g\w+)", description)
    if not found:
        return "0+unknown"
    tag, distance, commit = found.groups()
    return tag if distance == "0" else f"{tag}+{distance}.{commit}"


class _Build:
    def __init__(
        self,
        services: Services,
        interpreter: Interpreter,
        sources: Sources,
        compilers: Compilers,
        folder: Path,
    ) -> None:
        self._services = services
        self._interpreter = interpreter
        self._sources = sources
        self._compilers = compilers
        self._folder = folder
        self._name = sources.project.name
        self._runtime = interpreter.runtime.for_builds()
        # The copy stays in the entry, where a debugger will look for the sources.
        self._source = project_sources.copy_to(services, sources, folder / "source")
        self._tools = folder / "tools"
        self._tools.mkdir()

    def run(self, variables: dict[str, str], launcher: tuple[str, ...]) -> dict[str, Any]:
        system, env = self._build_system(), self._variables(variables, launcher)
        uses_ninja = system.build_backend.startswith(("mesonpy", "scikit_build_core.build"))
        # Those would build in a temporary folder, and take their generated sources with it.
        settings = json.dumps({"build-dir": str(self._folder / "build")} if uses_ninja else {})
        listing = self._folder / "requires.json"
        requires = ("build", *system.requires)
        self._step(requires, env, "requires", str(listing), settings)
        requires += tuple(json.loads(listing.read_bytes()))
        self._step(requires, env, "build", str(self._folder), settings)
        shutil.rmtree(self._source / ".git", ignore_errors=True)

        # It fits the interpreter that built it, which uv cannot always tell from its tags.
        (wheel,) = self._folder.glob("*.whl")
        name = "{}-{}-py3-none-any.whl".format(*wheel.name.split("-"))
        wheel.rename(self._folder / name)
        return {"wheel": name}

    def _build_system(self) -> _BuildSystem:
        path = self._source / "pyproject.toml"
        if not path.exists():
            return _BuildSystem()
        try:
            text = path.read_text(encoding="utf-8-sig")
            path.write_text(text, encoding="utf-8")  # no back end reads a byte-order mark
            return msgspec.convert(tomllib.loads(text), _Pyproject).build_system
        except (ValueError, msgspec.ValidationError) as error:
            raise Unsupported(f"{self._name} does not build: pyproject.toml: {error}") from None

    def _variables(self, variables: dict[str, str], launcher: tuple[str, ...]) -> dict[str, str]:
        env = self._runtime.tool_env | variables
        env = {name: value for name, value in env.items() if not name.startswith("GIT_")}
        env |= self._interpreter.installation.env | QUIET_SANITIZERS
        launcher = () if self._runtime.confined else launcher
        env |= write_wrappers(self._compilers, self._interpreter, self._tools, launcher)
        env["CMAKE_ARGS"] = f"{env.get('CMAKE_ARGS', '')} -DCMAKE_STRIP=/bin/true".strip()
        env["GIT_CEILING_DIRECTORIES"] = str(self._folder)
        env["PYTHONNOUSERSITE"] = "1"
        has_git = not self._runtime.confined and self._interpreter.environment.arch is host_arch()
        has_git = has_git and project_sources.lend_history(
            self._services, self._sources, self._source
        )
        if not (has_git or (self._source / "PKG-INFO").exists()):
            version = version_from(self._sources.description)
            env.setdefault("SETUPTOOLS_SCM_PRETEND_VERSION", version)
        return env

    def _step(self, requires: tuple[str, ...], env: dict[str, str], *arguments: str) -> None:
        try:
            packages = packages_for(self._services, self._interpreter, requires)
        except Unsupported as reason:
            raise Unsupported(f"{self._name} does not build here: {reason}", reason.log) from reason
        self._adopt_scripts(packages)
        path = f"{self._tools}:{os.path.dirname(packages.executable)}:{env['PATH']}"
        job = Job(
            argv=(packages.executable, "-I", "-c", _FRONT_END, *arguments),
            env=env | {"PATH": path},
            cwd=str(self._source),
            timeout=_BUILD_HOURS * 3600,
            keep=4 << 20,
            sysroot=self._interpreter.installation.sysroot,
        )
        if not (report := self._runtime.run_writing(job, self._folder)).ok:
            raise self._failure(report)

    def _adopt_scripts(self, packages: PackageSet) -> None:
        """Where uv could not start the interpreter, scripts such as `meson` name another one."""
        for script in packages.site.glob("bin/*") if packages.site else ():
            content = script.read_bytes()
            if content.startswith(b"#!"):
                content = os.fsencode(f'#!/bin/sh\nexec "{packages.executable}" "{script}" "$@"\n')
            write_script(self._tools / script.name, content)

    def _failure(self, report: JobReport) -> CellStopped:
        """Never a `build-error`: that is a result of the repro, and this is not."""
        if report.timed_out:
            return HarnessError(f"building {self._name} took over {_BUILD_HOURS} h", report.output)
        stop = steps.failure(report, self._name)
        if not isinstance(stop, BuildError):
            return stop
        found = _DIAGNOSIS.search(stop.log)
        for reason in self._compilers.missing.values():
            if str(reason) in stop.log and not found:
                return type(reason)(f"{self._name} does not build here: {reason}", stop.log)
        found = found or _EXCEPTION.search(stop.log)
        why = " ".join((found[0] if found else str(stop)).removeprefix("../source/").split())
        return Unsupported(f"{self._name} does not build here: {why[:400]}", stop.log)
