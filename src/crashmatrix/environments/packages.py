"""A cell's PyPI packages: a virtual environment, shared by all cells with the same versions."""

import json
import os
import re
import shlex
import shutil
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from crashmatrix.environments.builds import QUIET_SANITIZERS
from crashmatrix.environments.install_order import overwriting_packages
from crashmatrix.environments.installed import installed_wheels
from crashmatrix.environments.interpreter import Interpreter, interpreter_for
from crashmatrix.environments.package_set import NOT_COMPILED, PackageSet
from crashmatrix.environments.package_sources import user_sources
from crashmatrix.environments.pinned_lines import (
    given_urls,
    split_hashes,
    with_hashes,
    with_secrets,
    without_secrets,
)
from crashmatrix.environments.resolve import resolver_for
from crashmatrix.model.cells import Choice
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import CellStopped, Unsupported
from crashmatrix.model.machine import host_libc
from crashmatrix.model.package_sources import PackageSources
from crashmatrix.model.privacy import shareable_requirement, without_credentials
from crashmatrix.model.requirements import name_of, pinned_version, url_of
from crashmatrix.model.text import listed
from crashmatrix.runtimes.compilers import machine_compiler
from crashmatrix.runtimes.host import host_runtime
from crashmatrix.store import manifest
from crashmatrix.store.channels import uv
from crashmatrix.store.channels.package_index import (
    check_access,
    check_answers,
    local_file_stamps,
    undated_packages,
)
from crashmatrix.store.channels.uv_pip import UvPip
from crashmatrix.store.files import write_atomically
from crashmatrix.store.lean.shared_files import share
from crashmatrix.store.package_bytecode import reusing_bytecode
from crashmatrix.store.services import Services

T = TypeVar("T")

_WITHOUT_VERSIONS = re.compile(r"(?:no versions? of|only) ([\w.-]+)")
_WITHOUT_WHEELS = re.compile(r"[Ww]heels (?:are required |are available )?for `([\w.-]+)`")
_PYTHON_OF_TOOLS = "3.12"
# Part of the cache key. Raise it when the same pins come to give different files.
_LAYOUT = 2
# The start of a Python script. For a long path, uv writes a shell command that Python ignores.
PYTHON_SHEBANG = re.compile(rb"#!.*python.*\n|#!/bin/sh\n'''exec' .*\n' '''\n")


class NoWheels(Unsupported):
    """The requirements conflict, and among the causes are packages with no wheel that fits."""

    def __init__(self, message: str, packages: tuple[str, ...]) -> None:
        super().__init__(message)
        self.packages = packages


class _Resolution(msgspec.Struct, frozen=True):
    pins: tuple[str, ...] = ()
    conflict: str = ""
    # Of the releases' files, where a server may replace one and keep its name.
    hashes: tuple[str, ...] = ()
    # The packages in the conflict that have no wheel.
    without_wheels: tuple[str, ...] = ()


def packages_for(
    services: Services,
    interpreter: Interpreter,
    requirements: tuple[str, ...],
    sources: PackageSources,
    *,
    wheels_only: bool = False,
    constraints: tuple[str, ...] = (),
    hashes: tuple[tuple[str, str], ...] = (),
    as_of: str | None = None,
    isolated: bool = False,
    no_deps: bool = False,
) -> PackageSet:
    """Resolve and install `requirements`, which are PEP 508 text, or find them in the cache.

    With `wheels_only`, none of the packages' code runs. `hashes` are those of requirements files.
    """
    if not (requirements or isolated):
        return PackageSet(executable=interpreter.installation.executable)
    wanted, how = (requirements, constraints, hashes, as_of), (wheels_only, isolated, no_deps)
    return services.provisioned(
        ("packages", interpreter, sources.identity, *how, *wanted),
        lambda: _Installer(services, interpreter, sources, *how).provide(*wanted),
    )


def wheel_pins(
    services: Services,
    interpreter: Interpreter,
    requirements: tuple[str, ...],
    sources: PackageSources,
    constraints: tuple[str, ...],
    as_of: str | None,
    *,
    no_deps: bool,
) -> tuple[str, ...]:
    """Resolve the requirements from wheels alone, and install nothing."""
    installer = _Installer(services, interpreter, sources, True, False, no_deps)
    dated = _dated(as_of, (*requirements, *constraints))
    return installer.resolve(requirements, constraints, dated).pins


def python_with(services: Services, tool: str) -> tuple[Interpreter, str]:
    """Install a tool that only some commands need. Return its interpreter and its `python`."""
    (choice,) = resolver_for(services).resolve(EnvRequest(python=_PYTHON_OF_TOOLS))
    interpreter = interpreter_for(services, choice)
    try:
        packages = packages_for(services, interpreter, (tool,), user_sources(services))
    except Unsupported as reason:
        message = f"crashmatrix itself needs {tool} for this; add it to your package sources"
        raise Unsupported(f"{message} ({reason})", reason.log) from reason
    return interpreter, packages.executable


def runs_on_host(interpreter: Interpreter) -> bool:
    """Tell whether uv can start the interpreter, to query it and to build source distributions."""
    environment = interpreter.environment
    return not (environment.emulated or environment.image) and environment.libc is host_libc()


def harness_interpreter(services: Services) -> Interpreter:
    python = os.path.realpath(sys.executable)
    choice = Choice(request=EnvRequest(python=python), provider="path", release=python)
    return interpreter_for(services, choice)


def _dated(day: str | None, requirements: tuple[str, ...]) -> tuple[str, ...]:
    """Return uv's options to resolve as of `day`. Pinned packages are exempt from the date."""
    if not day:
        return ()
    pinned = dict.fromkeys(name_of(line) for line in requirements if pinned_version(line))
    exempt = (f"--exclude-newer-package={name}=false" for name in pinned)
    return f"--exclude-newer={day}T23:59:59Z", *exempt


def _forget_queries(site: Path) -> None:
    """Take the query, which may be a token, out of the URLs that uv has recorded."""
    for path in site.glob("*.dist-info/direct_url.json"):
        record = json.loads(path.read_bytes())
        if "?" in record["url"]:
            record["url"] = shareable_requirement(record["url"])
            write_atomically(path, json.dumps(record).encode())


def _copy_scripts(source: Path, destination: Path) -> None:
    """Put the scripts of a `--target` install on PATH. uv has pointed them at the wrong Python."""
    for script in source.glob("*"):
        copy = destination / script.name
        if script.is_file() and not os.path.lexists(copy):
            content = script.read_bytes()
            if shebang := PYTHON_SHEBANG.match(content):
                content = b"#!/usr/bin/env python\n" + content[shebang.end() :]
            copy.write_bytes(content)
            copy.chmod(0o755)


def _has_pytest_plugins(site: Path) -> bool:
    entry_points = site.glob("*.dist-info/entry_points.txt")
    return any(b"[pytest11]" in path.read_bytes() for path in entry_points)


def _run_writing(interpreter: Interpreter, folder: Path, *command: str) -> None:
    interpreter.runtime.run_writing(interpreter.job(*command, timeout=600), folder)


class _Installer:
    def __init__(
        self,
        services: Services,
        interpreter: Interpreter,
        sources: PackageSources,
        wheels_only: bool,
        isolated: bool,
        no_deps: bool,
    ) -> None:
        self._services = services
        self._interpreter = interpreter
        self._sources = sources
        self._isolated = isolated
        self._no_deps = ("--no-deps",) if no_deps else ()
        self._native = runs_on_host(interpreter)
        self._may_run_code = not wheels_only
        self._wheels_only = wheels_only or not self._native
        self._series = interpreter.environment.release.spelled(
            interpreter.environment.release.series
        )
        self._for = f"for Python {interpreter.environment.release}"
        self._started = time.time_ns()

    def provide(
        self,
        requirements: tuple[str, ...],
        constraints: tuple[str, ...],
        hashes: tuple[tuple[str, str], ...],
        as_of: str | None,
    ) -> PackageSet:
        missed_day = ""
        try:
            dated = _dated(as_of, (*requirements, *constraints))
            resolution = self.resolve(requirements, constraints, dated)
        except Unsupported as conflict:
            if not as_of:
                raise
            # A package had no release for this Python by then.
            resolution, missed_day = self.resolve(requirements, constraints, ()), str(conflict)
        pins = resolution.pins
        self._check_no_binary(pins)
        urls = self._urls(requirements, constraints)
        lines = tuple(with_hashes(with_secrets(pin, urls), hashes) for pin in pins)
        names = ", ".join(name_of(line) if "://" in line else line for line in requirements)
        recipe = (self._native, self._wheels_only, self._may_run_code, self._sources.identity)
        interpreter = self._interpreter.installation.identity
        contents = (*resolution.hashes, *local_file_stamps(self._services, self._sources, pins))
        contents += ("isolated",) if self._isolated else ()
        # Earlier releases of crashmatrix left such a set without bytecode.
        contents += ("compiled",) if self._interpreter.environment.emulated else ()
        entry = self._services.store.get(
            "packages",
            (interpreter, [*map(without_credentials, lines)], *recipe, *contents, _LAYOUT),
            lambda folder: self._install(lines, folder),
            f"installing {names} {self._for}",
        )
        return PackageSet(
            executable=f"{entry.path}/bin/python",
            entry=entry.path,
            site=self._site(entry.path),
            versions=entry.info["versions"],
            builds=entry.info["builds"],
            pins=tuple(map(without_credentials, lines)),
            sources=self._sources,
            missed_day=missed_day,
        )

    def _urls(self, requirements: tuple[str, ...], constraints: tuple[str, ...]) -> dict[str, str]:
        """Return the URL that the user has given for each package that has one."""
        assigned = self._sources.assignments_for(self._interpreter.markers)
        urls = {name: entry.url for name, entry in assigned.items() if entry.url}
        return urls | given_urls((*constraints, *requirements), self._interpreter.markers)

    def _check_no_binary(self, pins: tuple[str, ...]) -> None:
        """Raise or warn if a package must be built from source, but only wheels are allowed."""
        names = (name_of(pin) for pin in pins if not url_of(pin))
        unbuilt = [name for name in names if self._sources.forbids_wheel(name)]
        if not (unbuilt and self._wheels_only):
            return
        setting = f"the setting no-binary for {listed(unbuilt, 3)}"
        if self._may_run_code:
            raise Unsupported(f"cannot follow {setting}: only wheels can be installed here")
        self._services.progress.note(f"{setting} is not followed: only wheels are installed")

    def resolve(
        self, requirements: tuple[str, ...], constraints: tuple[str, ...], dated: tuple[str, ...]
    ) -> _Resolution:
        def fetch() -> _Resolution:
            check_access(self._services, self._sources, requirements)
            try:
                pins, hashes = self._compile(requirements, constraints, dated)
            except uv.WillNotBuild:
                raise
            except Unsupported as conflict:
                log = " ".join(conflict.log.split())
                blamed = _WITHOUT_VERSIONS.findall(log)
                check_answers(self._services, self._sources, dict.fromkeys(map(name_of, blamed)))
                unbuilt = dict.fromkeys(map(name_of, _WITHOUT_WHEELS.findall(log)))
                return _Resolution(conflict=str(conflict), without_wheels=tuple(unbuilt))
            urls = self._urls(requirements, constraints)
            return _Resolution(tuple(without_secrets(pin, urls) for pin in pins), hashes=hashes)

        facts = self._interpreter.facts
        platform = (facts.version, facts.extension_suffix, facts.glibc, self._wheels_only)
        names = ", ".join(dict.fromkeys(map(name_of, requirements)))
        wanted = [[*map(without_credentials, lines)] for lines in (requirements, constraints)]
        stamps = local_file_stamps(self._services, self._sources, requirements)
        resolution = self._services.listings.get(
            f"the versions of {names} {self._for}",
            (wanted, platform, self._sources.identity, *dated, *stamps, *self._no_deps),
            _Resolution,
            fetch,
        )
        if resolution.conflict:
            message = resolution.conflict + self._limits(resolution.conflict, constraints)
            if resolution.without_wheels:
                raise NoWheels(message, resolution.without_wheels)
            raise Unsupported(message)
        return resolution

    def _limits(self, conflict: str, constraints: tuple[str, ...]) -> str:
        """Name the settings behind a conflict's constraints. uv says only "you require"."""
        mentioned = set(re.findall(r"[\w-]+", conflict))
        limits = []
        for constraint in self._sources.constraints:
            line = constraint.requirement
            if line in constraints and name_of(line) in mentioned:
                limits.append(f"{constraint.origin} asks for {shareable_requirement(line)}")
        return f" ({listed(limits, 3)})" if limits else ""

    def _compile(
        self, requirements: tuple[str, ...], constraints: tuple[str, ...], dated: tuple[str, ...]
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Run uv, and return the pins and their files' hashes.

        With a date, run uv again until all packages without upload times are exempt.
        """
        target = self._target(self._interpreter.installation.executable)
        if self._may_be_replaced((*requirements, *constraints)):
            target.append("--generate-hashes")
            if self._services.settings.refresh:
                target.append("--refresh")
        find_undated = partial(undated_packages, self._services, self._sources)
        exempt = find_undated(requirements) if dated else set()
        while True:
            exemptions = [f"--exclude-newer-package={name}=false" for name in sorted(exempt)]
            arguments = (*dict.fromkeys((*dated, *exemptions)), *target, *self._no_deps)
            run_uv = partial(self._uv_pip().compile, requirements, constraints, arguments)
            pins, hashes = split_hashes(self._with_compiler(run_uv))
            if not (dated and (more := find_undated(pins) - exempt)):
                return pins, hashes
            exempt |= more

    def _may_be_replaced(self, requirements: tuple[str, ...]) -> bool:
        """Tell whether files may come from a server other than PyPI, which never replaces one."""
        urls = [index.url for index in (*self._sources.indexes, *self._sources.find_links)]
        urls += [entry.url or "" for entry in self._sources.assignments]
        urls += [url_of(requirement) or "" for requirement in requirements]
        return any(url.startswith(("http://", "https://")) for url in urls)

    def _install(self, pins: tuple[str, ...], folder: Path) -> dict[str, Any]:
        site = self._site(folder)
        self._make_virtual_environment(folder, site)
        emulated = self._interpreter.environment.emulated
        runs_pytest = self._may_run_code and not emulated and "pytest" in map(name_of, pins)
        if pins:
            # The files are links into uv's cache until `share`, so none may be written in place.
            # The packages' own code might do so, and gets copies.
            link_mode = "copy" if runs_pytest else "hardlink"
            placing = [f"--link-mode={link_mode}", *self._target(f"{folder}/bin/python")]
            if not self._native:
                placing += ["--target", str(site)]
            arguments = list(placing)
            # Without these, uv takes its copy of a file and does not look whether that changed.
            if self._may_be_replaced(pins) and not self._services.settings.offline:
                arguments.append("--refresh")
            for pin in pins:
                if local_file_stamps(self._services, self._sources, [pin]):
                    # This implies `--refresh-package`, which uv would refuse when offline.
                    arguments.append(f"--reinstall-package={name_of(pin)}")
            self._with_compiler(partial(self._uv_pip().install, pins, arguments))
            self._settle_shared_files(pins, site, placing)
            self._count_downloads(folder)
        if not self._native:
            _copy_scripts(site / "bin", folder / "bin")
        _forget_queries(site)
        # Cells cannot write bytecode, and would compile a large package again on every run.
        if any(name_of(pin) != "cython" for pin in pins) and (compiler := self._compiler()):
            self._write_bytecode(folder, compiler)
        if runs_pytest and _has_pytest_plugins(site):
            # pytest has bytecode of its own for its plugins, which it writes by importing them.
            _run_writing(
                self._interpreter, folder, f"{folder}/bin/python", "-m", "pytest", "--help"
            )
        share(self._services.store.cache_dir, folder)
        versions, builds = {}, {}
        for record in sorted(site.glob("*.dist-info")):
            name, _, version = record.stem.rpartition("-")
            tag = re.search(r"^Tag: (\S+)", (record / "WHEEL").read_text(errors="replace"), re.M)
            versions[name_of(name)] = version
            builds[name_of(name)] = f"{version} {tag[1] if tag else ''}".strip()
        return {"versions": versions, "builds": builds}

    def _settle_shared_files(self, pins: tuple[str, ...], site: Path, placing: list[str]) -> None:
        """Give each file that several wheels have to the wheel that pip would install last."""
        for package in overwriting_packages(installed_wheels(site, self._interpreter.markers)):
            if own_pins := [pin for pin in pins if name_of(pin) == package.name]:
                # uv then takes it for absent, and neither uninstalls nor fetches it again.
                shutil.rmtree(package.record)
                self._with_compiler(partial(self._uv_pip().install, own_pins, placing))

    def _count_downloads(self, folder: Path) -> None:
        """Add to the cache's tally the files that uv has unpacked for this set, and keeps."""
        stamps = manifest.survey(folder).values()
        unpacked = sum(size for size, modified in stamps if modified >= self._started)
        self._services.store.budget.add(unpacked)

    def _compiler(self) -> Interpreter | None:
        """Return the interpreter that is to write the packages' bytecode, if any can do so quickly.

        Bytecode is the same on every architecture. So for an emulated interpreter, the host's
        build of the same release writes it.
        """
        environment = self._interpreter.environment
        if not environment.emulated:
            return self._interpreter
        if environment.provider != "conda-forge":
            return None
        request = EnvRequest(python=str(environment.release), provider=environment.provider)
        (choice,) = resolver_for(self._services).resolve(request)
        try:
            return interpreter_for(self._services, choice)
        except CellStopped:  # the cell is only slower without
            return None

    def _write_bytecode(self, folder: Path, compiler: Interpreter) -> None:
        """Compile the sources that `compiler` has not compiled for an earlier set."""
        installation, site = compiler.installation, self._site(folder)
        series = self._interpreter.markers["python_version"]
        with reusing_bytecode(
            self._services.store,
            site,
            # Not the series: a crash may come from a bug in one release's compiler.
            compiler=installation.identity,
            tag=f"cpython-{series.replace('.', '')}",
            excluded=NOT_COMPILED,
        ) as is_incomplete:
            if is_incomplete:
                # The environment's own `python` would run the packages' `.pth` files, and a wheel
                # can even replace that program.
                compileall = (installation.executable, "-I", "-S", "-m", "compileall", "-qq")
                # `-d` keeps this set's path out of the bytecode. Python puts the real one in.
                options = ("--invalidation-mode=timestamp", "-d", site.name, "-x", NOT_COMPILED)
                _run_writing(compiler, folder, *compileall, *options, str(site))

    def _site(self, folder: Path) -> Path:
        return folder / f"lib/python{self._series}/site-packages"

    def _make_virtual_environment(self, folder: Path, site: Path) -> None:
        """Create a venv by hand: neither uv nor venv can start an emulated or an image's Python."""
        facts = self._interpreter.facts
        site.mkdir(parents=True)
        (folder / "bin").mkdir()
        (folder / "lib64").symlink_to("lib")
        for name in ("python", "python3"):
            (folder / "bin" / name).symlink_to(facts.base_executable)
        (folder / "pyvenv.cfg").write_text(
            f"home = {os.path.dirname(facts.base_executable)}\n"
            f"include-system-site-packages = {'false' if self._isolated else 'true'}\n"
            f"version = {facts.version}\n",
            encoding="utf-8",
        )
        if facts.venv_packages and not self._isolated:
            (site / "own.pth").write_text("\n".join(facts.venv_packages), encoding="utf-8")

    def _uv_pip(self) -> UvPip:
        return UvPip(
            self._services, self._sources, self._interpreter.markers, wheels_only=self._wheels_only
        )

    def _target(self, python: str) -> list[str]:
        return ["--python", python] if self._native else self._foreign_target()

    def _with_compiler(self, run_uv: Callable[[dict[str, str]], T]) -> T:
        """Call `run_uv` with the variables for building source distributions."""
        # So that what is built from a source distribution has lines in its frames.
        env = {"CPPFLAGS": f"{os.environ.get('CPPFLAGS', '')} -g".strip()}
        env |= self._interpreter.installation.env | QUIET_SANITIZERS
        try:
            return run_uv(env)
        except uv.WillNotBuild:
            # Only now is it known that a compiler is needed.
            if machine_compiler("c"):
                raise
            host = host_runtime(self._services)
            cc, cxx = (host.toolchain(language, host_libc()) for language in ("c", "c++"))
            words = {"CC": cc.command, "CXX": cxx.command, "LDFLAGS": cxx.ldflags}
            compilers = {name: shlex.join(command) for name, command in words.items()}
            return run_uv(env | compilers)

    def _foreign_target(self) -> list[str]:
        facts, arch = self._interpreter.facts, self._interpreter.environment.arch
        platform = f"{arch}-unknown-linux-musl"
        if minor := facts.glibc_minor:
            known = min(minor, 40) if minor >= 31 else 28 if minor >= 28 else 17
            platform = f"{arch}-manylinux_2_{known}"
        # uv takes free-threading from the interpreter that it is given, and from no option.
        python = sys.executable
        if facts.free_threaded != harness_interpreter(self._services).facts.free_threaded:
            request = EnvRequest(python=self._series)
            (choice,) = resolver_for(self._services).resolve(request)
            python = interpreter_for(self._services, choice).installation.executable
        version = re.sub(r"(a|b|rc)\d+$", "", facts.version)
        return ["--python", python, "--python-version", version, "--python-platform", platform]
