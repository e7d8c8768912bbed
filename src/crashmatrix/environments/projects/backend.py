"""One build of a project by its own back end, away from its tree.

The build's requirements are fetched on the host, like a cell's packages. The build itself runs
where the interpreter does, so it works in a container and under emulation too. A stranger's project
is built in the same way, but confined.
"""

import json
import os
import re
import shutil
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from zipfile import ZipFile, is_zipfile

import msgspec
from msgspec.structs import replace

from crashmatrix.environments.builds import QUIET_SANITIZERS
from crashmatrix.environments.interpreter import Interpreter
from crashmatrix.environments.native import preprocessor, steps
from crashmatrix.environments.package_set import PackageSet
from crashmatrix.environments.projects import named_files, omissions, rust
from crashmatrix.environments.projects.build_copy import BuildCopy
from crashmatrix.environments.projects.compilers import (
    ALIASES,
    Compilation,
    Compilers,
    compilations,
    write_script,
    write_wrappers,
)
from crashmatrix.environments.projects.reads import Reads
from crashmatrix.environments.projects.sources import Sources
from crashmatrix.environments.projects.variables import COPY
from crashmatrix.model.errors import (
    BuildError,
    CellStopped,
    HarnessError,
    Outage,
    Unavailable,
    Unsupported,
)
from crashmatrix.model.jobs import Job, JobReport
from crashmatrix.model.limits import Limits
from crashmatrix.model.machine import host_arch
from crashmatrix.model.requirements import name_of, overridden, plain_requirement
from crashmatrix.store.services import Services
from crashmatrix.store.strangers_files import disarm

_BUILD_HOURS, _HOURS_FOR_A_STRANGER = 4, 1
_DIAGNOSIS = re.compile(
    r"^\S+:\d+(:\d+)?: (fatal error|error|ERROR): .*|^\S+\.p[xy][xdi]:\d+:\d+: .*"
    r"|^.*(undefined reference|cannot find -l).*|^CMake Error.*\n.*"
    r"|^error(\[E\d+\])?: .*\n +--> .*",
    re.M,
)
_EXCEPTION = re.compile(r"^(?!subprocess\.|build\.|pyproject_hooks\.)[\w.]*Error: .*", re.M)
_NO_NETWORK = re.compile(
    r"Could(n't| not) resolve host|failure in name resolution|Name or service not known"
    r"|Network is unreachable|Failed to connect to|Connection refused"
)
_REFUSED_DOWNLOAD = re.compile(r"urlopen error|NewConnectionError|you're using offline mode")
_OF_A_BUILD_SYSTEM = re.compile(r"\S*meson\.build:|CMake Error")
_MISSING_TOOL = re.compile(
    r"^.{0,150}(: (command )?not found$|_config executable not found|pkg-config.{0,80}not found"
    r"|not found in the pkg-config|development packages are installed).{0,100}",
    re.M,
)
_SOURCE = re.compile(r"\.([ch](c|h|pp|xx)?|inc|inl|f|f90|pyx|rs|s)$", re.I)
_LACKS_A_LIBRARY = re.compile(r"No such file or directory|file not found|cannot find -l")
_MISSING_FILE = re.compile(
    r"fatal error: '?([\w./+-]+)(?:: No such file|' file not found)|cannot find (-l[\w.+-]+)"
)
# To lack one of these is to be broken by a new Python, and not to lack a library.
_HEADER_OF_PYTHON = re.compile(
    r"(cpython|internal)/.*|py(core_\w+|time|arena|ctype|debug|fpe|strhex)\.h|Python-ast\.h"
    r"|(longintrepr|(cell|class|context|func|gen|interpreterid)(object)?|code|eval|symtable|token"
    r"|node|graminit|grammar|parsetok|ast|asdl|bitset|ucnhash|bytes_methods|tracemalloc)\.h"
)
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


class _BuildPyproject(msgspec.Struct, frozen=True, rename="kebab"):
    build_system: _BuildSystem = _BuildSystem()


class DoesNotCompile(Unsupported):
    """The project's own sources are at fault."""


class CompilerError(DoesNotCompile):
    """A compiler refused the sources, so the build's own scripts did work."""


class BuildRecord(msgspec.Struct, frozen=True):
    wheel: str
    # The versions of the build's requirements.
    tools: dict[str, str]
    reads: Reads
    # The files that it added to the project's folders.
    generated: list[str]
    # The compiler's error, if an optional extension is missing for want of a library.
    omitted: str
    # The .pyx files whose C it took from the project.
    untranslated: tuple[str, ...]


def build_system_of(folder: Path, name: str) -> _BuildSystem:
    if not (path := folder / "pyproject.toml").exists():
        return _BuildSystem()
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return msgspec.convert(table, _BuildPyproject).build_system
    except (ValueError, msgspec.ValidationError) as error:
        raise DoesNotCompile(f"{name} does not build: pyproject.toml: {error}") from None


def build_requirements(
    folder: Path, name: str, pins: tuple[str, ...], *, is_strangers: bool
) -> tuple[str, ...]:
    """Return what a build starts with. `pins` replace the project's own of the same names."""
    declared = overridden(build_system_of(folder, name).requires, pins)
    return ("build", *(_from_an_index(declared, name) if is_strangers else declared), *pins)


def _from_an_index(requirements: Iterable[str], name: str) -> list[str]:
    """Refuse a stranger's requirement that would have uv read a path or fetch an address."""
    plain = [plain_requirement(requirement) for requirement in requirements]
    if None in plain:
        raise Unsupported(f"the build of {name} requires something that no package index has")
    return list(filter(None, plain))


def version_from(description: str) -> str:
    """Turn the output of `git describe` into a version, for a build that cannot ask git."""
    found = re.fullmatch(r"\D*(\d+(?:\.\d+)*(?:(?:a|b|rc)\d+)?).*-(\d+)-(g\w+)", description)
    if not found:
        return "0+unknown"
    tag, distance, commit = found.groups()
    return tag if distance == "0" else f"{tag}+{distance}.{commit}"


def can_run_git(interpreter: Interpreter) -> bool:
    """Tell whether a build for the interpreter runs where the machine's own git does."""
    is_native = interpreter.environment.arch is host_arch()
    return is_native and not interpreter.runtime.for_builds().in_container


class ProjectBuild:
    def __init__(
        self,
        services: Services,
        interpreter: Interpreter,
        sources: Sources,
        install: Callable[[tuple[str, ...]], PackageSet],
        compilers: Compilers,
        folder: Path,
    ) -> None:
        self._services = services
        self._interpreter = interpreter
        self._sources = sources
        self._install = install
        self._hours = _HOURS_FOR_A_STRANGER if sources.is_strangers else _BUILD_HOURS
        self._compilers = compilers
        self._folder = folder
        self._name = sources.project.name
        self._runtime = interpreter.runtime.for_builds()
        # The copy stays in the entry, where a debugger will look for the sources.
        self._copy = BuildCopy(services, sources, folder / "source")
        self._source = self._copy.project
        self._tools = folder / "tools"
        self._tools.mkdir()
        (hooks := self._tools / "hooks").mkdir()
        shutil.copyfile(Path(__file__).with_name("reads_script.py"), hooks / "sitecustomize.py")

    def run(
        self, variables: dict[str, str], launcher: tuple[str, ...], pins: tuple[str, ...]
    ) -> BuildRecord:
        """Build the wheel. `pins` replace the project's build requirements of the same names."""
        system = build_system_of(self._source, self._name)
        env, is_strangers = self._variables(variables, launcher), self._sources.is_strangers
        if is_strangers and "cython" in map(name_of, pins):
            self._copy.backdate_products()
        if is_strangers and rust.is_needed(system.requires) and not rust.is_vendored(self._source):
            raise Unsupported(
                f"{self._name} needs Rust crates, and a confined build has no network"
            )
        if rust.is_needed(system.requires):
            env |= rust.variables(self._services, self._interpreter, env, self._folder / "target")
        uses_ninja = system.build_backend.startswith(("mesonpy", "scikit_build_core.build"))
        # Those would build in a temporary folder, and take their generated sources with it.
        settings = json.dumps({"build-dir": str(self._folder / "build")} if uses_ninja else {})
        listing = self._folder / "requires.json"
        requires = build_requirements(self._source, self._name, pins, is_strangers=is_strangers)
        with self._copy.watched():
            self._step(requires, env, "requires", str(listing), settings)
            further = overridden(json.loads(listing.read_bytes()), pins)
            requires += tuple(_from_an_index(further, self._name) if is_strangers else further)
            packages, report = self._step(requires, env, "build", str(self._folder), settings)
        wheels = list(self._folder.glob("*.whl"))
        if len(wheels) != 1 or not is_zipfile(wheel := wheels[0]):
            raise DoesNotCompile(f"the build of {self._name} made no wheel", report.output)
        compiled = compilations(self._tools)
        self._check_configuration(wheel, compiled, is_rust=rust.is_needed(system.requires))
        omitted = self._omitted(wheel, compiled, report)
        generated, untranslated = self._copy.generated(), tuple(self._copy.untranslated())
        reads = self._copy.reads(self._outside_files(compiled, env))
        self._tidy()

        # It fits the interpreter that built it, which uv cannot always tell from its tags.
        name = "{}-{}-py3-none-any.whl".format(*wheel.name.split("-"))
        wheel.rename(self._folder / name)
        named = set(map(name_of, requires[1:]))
        tools = {tool: version for tool, version in packages.versions.items() if tool in named}
        return BuildRecord(name, tools, reads, generated, omitted, untranslated)

    def _omitted(self, wheel: Path, compiled: list[Compilation], report: JobReport) -> str:
        """Fail a build that went on without an extension, as many do to fall back on Python.

        One of several extensions may need a library that the machine lacks. Then the others are
        still worth testing, and the compiler's error is returned.
        """
        installed = omissions.installed_names(wheel)
        if not (failed := omissions.failed_parts(compiled, self._folder, installed)):
            return ""
        errors = [found[0] for found in _DIAGNOSIS.finditer(report.output)]
        error = next((line for line in errors if failed[0] in line), errors[-1] if errors else "")
        if omissions.has_native_code(installed) and _LACKS_A_LIBRARY.search(error):
            return " ".join(error.split())[:400]
        stop = self._failure(replace(report, exit_code=1))
        if not isinstance(stop, DoesNotCompile):
            raise stop
        why = " ".join(error.removeprefix("../source/").split())[:400] or f"{failed[0]} failed"
        message = f"{self._name} builds here only by leaving out an extension: {why}"
        raise type(stop)(message, stop.log)

    def _tidy(self) -> None:
        """Keep only the wheel and the sources. The tools' logs may quote the user's variables."""
        self._copy.tidy()
        for spent in ("target", "tools"):
            shutil.rmtree(self._folder / spent, ignore_errors=True)
        for folder, _, names in os.walk(self._folder / "build"):
            for name in names:
                if not _SOURCE.search(name):
                    os.unlink(f"{folder}/{name}")

    def _check_configuration(
        self, wheel: Path, compiled: list[Compilation], *, is_rust: bool
    ) -> None:
        """Raise `HarnessError` if an extension was compiled for another interpreter."""
        facts = self._interpreter.facts
        for compilation in compiled:
            preprocessor.check_configuration(compilation.trace, facts, self._name)
        # PyO3 reads no header, and asks the interpreter itself.
        if is_rust or any(preprocessor.uses_python(run.trace) for run in compiled):
            return
        with ZipFile(wheel) as archive:
            for name in archive.namelist():
                if name.endswith(facts.extension_suffix):
                    preprocessor.check_symbols(archive.read(name), facts, name)

    def _outside_files(self, compiled: list[Compilation], env: dict[str, str]) -> list[str]:
        """Return the machine's files that the build's tools read, or may have read."""
        if self._runtime.in_container or self._sources.is_strangers:
            return []
        log = self._tools / "hooks/reads.log"
        paths = set(os.fsdecode(log.read_bytes()).split("\0")) if log.exists() else set()
        paths = paths.union(*(compilation.files for compilation in compiled))
        paths |= self._copy.named_files(env) | named_files.named_by_cargo(self._folder / "target")
        return steps.outside_files(paths, self._services.settings)

    def _variables(self, variables: dict[str, str], launcher: tuple[str, ...]) -> dict[str, str]:
        root = str(self._folder / "source")
        env = {name: value.replace(COPY, root) for name, value in variables.items()}
        env["PYTHONPATH"] = str(self._tools / "hooks")
        env |= self._interpreter.installation.env | QUIET_SANITIZERS
        launcher = () if self._runtime.in_container else launcher
        env |= write_wrappers(self._compilers, self._interpreter, self._tools, launcher)
        env["CMAKE_ARGS"] = f"{env.get('CMAKE_ARGS', '')} -DCMAKE_STRIP=/bin/true".strip()
        env["GIT_CEILING_DIRECTORIES"] = str(self._folder)
        env["PYTHONNOUSERSITE"] = "1"
        has_git = can_run_git(self._interpreter) and self._copy.lend_history()
        if not (has_git or (self._source / "PKG-INFO").exists()):
            version = version_from(self._sources.description)
            env.setdefault("SETUPTOOLS_SCM_PRETEND_VERSION", version)
        return env

    def _step(
        self, requires: tuple[str, ...], env: dict[str, str], *arguments: str
    ) -> tuple[PackageSet, JobReport]:
        try:
            packages = self._install(requires)
        except Unsupported as reason:
            raise Unsupported(f"{self._name} does not build here: {reason}", reason.log) from reason
        self._adopt_scripts(packages)
        folders = (self._tools / ALIASES, self._tools, os.path.dirname(packages.executable))
        path = ":".join(map(str, (*folders, env["PATH"])))
        job = Job(
            argv=(packages.executable, "-I", "-c", _FRONT_END, *arguments),
            env=env | {"PATH": path},
            cwd=str(self._source),
            timeout=self._hours * 3600,
            keep=4 << 20,
            sysroot=self._interpreter.installation.sysroot,
        )
        if self._sources.is_strangers:
            try:
                report = self._runtime.run_writing(self._confined(job), self._folder)
            finally:
                disarm(self._folder)
        else:
            report = self._runtime.run_writing(job, self._folder)
        if not report.ok:
            raise self._failure(report)
        return packages, report

    def _confined(self, job: Job) -> Job:
        """Return a stranger's job, which may read its compilers wherever they are installed."""
        limited = replace(job, limits=Limits(), entry=str(self._folder))
        job = self._runtime.confining(limited, is_stranger=True)
        for toolchain in self._compilers.toolchains.values():
            compiling = replace(job, argv=toolchain.command)
            rules = self._runtime.confining(compiling, is_stranger=True).confinement
            if rules and job.confinement:
                readable = tuple(dict.fromkeys((*job.confinement.readable, *rules.readable)))
                job = replace(job, confinement=replace(rules, readable=readable))
        return job

    def _adopt_scripts(self, packages: PackageSet) -> None:
        """Copy the tools' scripts, such as `meson`, so that they run on the build's interpreter.

        Where uv could not start that interpreter, the originals name another one.
        """
        for script in packages.site.glob("bin/*") if packages.site else ():
            content = script.read_bytes()
            if content.startswith(b"#!"):
                content = os.fsencode(f'#!/bin/sh\nexec "{packages.executable}" "{script}" "$@"\n')
            write_script(self._tools / script.name, content)

    def _failure(self, report: JobReport) -> CellStopped:
        """Return the error for a failed build. Never use `build-error`, which blames the repro."""
        if report.timed_out:
            return HarnessError(f"building {self._name} took over {self._hours} h", report.output)
        if report.exceeded:
            message = f"the build of {self._name} went over the {report.exceeded} limit"
            return HarnessError(message, report.output)
        stop = steps.failure(report, self._name)
        if not isinstance(stop, BuildError):
            return stop
        found = _DIAGNOSIS.search(stop.log)
        if self._sources.is_strangers and (obstacle := self._obstacle(stop.log, found)):
            return obstacle
        if not found and rust.CRATES_OUT_OF_REACH.search(stop.log):
            return Outage(
                f"cargo cannot fetch the crates of {self._name} over the network; check the "
                "connection, or keep them in the project with `cargo vendor`",
                stop.log,
            )
        if not found and _NO_NETWORK.search(stop.log):
            return Outage(
                f"the build of {self._name} needs the network, and cannot reach it", stop.log
            )
        for reason in self._compilers.missing.values():
            if str(reason) in stop.log and not found:
                return type(reason)(f"{self._name} does not build here: {reason}", stop.log)
        kind = CompilerError if found else DoesNotCompile
        found = found or _EXCEPTION.search(stop.log)
        why = " ".join((found[0] if found else str(stop)).removeprefix("../source/").split())
        return kind(f"{self._name} does not build here: {why[:400]}", stop.log)

    def _obstacle(self, log: str, diagnosis: re.Match[str] | None) -> CellStopped | None:
        """Tell whether this machine or the confinement, and not a stranger's code, is at fault."""
        # Meson and CMake report a download that failed as an error in their own files.
        may_be_a_download = not diagnosis or _OF_A_BUILD_SYSTEM.match(diagnosis[0])
        if may_be_a_download and (_NO_NETWORK.search(log) or _REFUSED_DOWNLOAD.search(log)):
            return Unsupported(f"the build of {self._name} needs the network, and is confined", log)
        missing = diagnosis and _MISSING_FILE.search(diagnosis[0])
        if missing and not _HEADER_OF_PYTHON.fullmatch(name := missing[1] or missing[2]):
            return Unavailable(f"the build of {self._name} needs {name}, which is not here", log)
        if not diagnosis and (tool := _MISSING_TOOL.search(log)):
            return Unavailable(f"the build of {self._name} lacks something: {tool[0].strip()}", log)
        return None
