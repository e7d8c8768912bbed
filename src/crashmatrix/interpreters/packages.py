"""A cell's PyPI packages: a virtual environment, shared by all cells with the same versions."""

import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any

import msgspec

from crashmatrix.interpreters.builds import QUIET_SANITIZERS
from crashmatrix.interpreters.interpreter import Interpreter, interpreter_for
from crashmatrix.interpreters.resolve import resolver_for
from crashmatrix.model.cells import Choice
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import Unsupported
from crashmatrix.model.machine import host_libc
from crashmatrix.model.requirements import name_of, pinned_version
from crashmatrix.runtimes.compilers import machine_compiler
from crashmatrix.runtimes.host import host_runtime
from crashmatrix.store.channels import uv
from crashmatrix.store.lean.shared_files import share
from crashmatrix.store.services import Services

_WITHOUT_VERSIONS = re.compile(r"(?:no versions? of|only) ([\w.-]+)")
NOT_COMPILED = "/(Cython|tests)/"
_PYTHON_OF_TOOLS = "3.12"


class PackageSet(msgspec.Struct, frozen=True, kw_only=True):
    executable: str
    entry: Path | None = None
    site: Path | None = None
    versions: dict[str, str] = {}
    builds: dict[str, str] = {}
    pins: tuple[str, ...] = ()


class _Resolution(msgspec.Struct, frozen=True):
    pins: tuple[str, ...] = ()
    conflict: str = ""


def packages_for(
    services: Services,
    interpreter: Interpreter,
    requirements: tuple[str, ...],
    *,
    wheels_only: bool = False,
    ceilings: tuple[str, ...] = (),
    as_of: str | None = None,
) -> PackageSet:
    """`requirements` are PEP 508 text, and `ceilings` constraints such as `cython<=3.2.1`."""
    if not requirements:
        return PackageSet(executable=interpreter.installation.executable)
    return services.provisioned(
        ("packages", interpreter, requirements, wheels_only, ceilings, as_of),
        lambda: _Installer(services, interpreter, wheels_only).provide(
            requirements, ceilings, as_of
        ),
    )


def python_with(services: Services, tool: str) -> tuple[Interpreter, str]:
    """For a tool that only some commands need: an interpreter, and the `python` that has it."""
    (choice,) = resolver_for(services).resolve(EnvRequest(python=_PYTHON_OF_TOOLS))
    interpreter = interpreter_for(services, choice)
    return interpreter, packages_for(services, interpreter, (tool,)).executable


def runs_on_host(interpreter: Interpreter) -> bool:
    """Whether uv can start it, to ask what it accepts and to build source distributions."""
    environment = interpreter.environment
    return not (environment.emulated or environment.image) and environment.libc is host_libc()


def harness_interpreter(services: Services) -> Interpreter:
    python = os.path.realpath(sys.executable)
    choice = Choice(request=EnvRequest(python=python), provider="path", release=python)
    return interpreter_for(services, choice)


def _dated(day: str | None, requirements: tuple[str, ...]) -> tuple[str, ...]:
    """uv's options for the packages of a day. A pinned one may be from any."""
    if not day:
        return ()
    pinned = dict.fromkeys(name_of(each) for each in requirements if pinned_version(each))
    exempt = (f"--exclude-newer-package={name}=9000-01-01T00:00:00Z" for name in pinned)
    return f"--exclude-newer={day}T23:59:59Z", *exempt


class _Installer:
    def __init__(self, services: Services, interpreter: Interpreter, wheels_only: bool) -> None:
        self._services = services
        self._interpreter = interpreter
        self._native = runs_on_host(interpreter)
        self._wheels_only = wheels_only or not self._native
        self._series = interpreter.environment.release.spelled(
            interpreter.environment.release.series
        )
        self._for = f"for Python {interpreter.environment.release}"

    def provide(
        self, requirements: tuple[str, ...], ceilings: tuple[str, ...], as_of: str | None
    ) -> PackageSet:
        try:
            pins = self._resolve(requirements, ceilings, _dated(as_of, (*requirements, *ceilings)))
        except Unsupported:
            if not as_of:
                raise
            # A package had no release for this Python by then.
            pins = self._resolve(requirements, ceilings, ())
        names = ", ".join(name_of(each) if "://" in each else each for each in requirements)
        entry = self._services.store.get(
            "packages",
            (self._interpreter.installation.identity, self._native, pins, self._wheels_only),
            lambda folder: self._install(pins, folder),
            f"installing {names} {self._for}",
        )
        return PackageSet(
            executable=f"{entry.path}/bin/python",
            entry=entry.path,
            site=self._site(entry.path),
            versions=entry.info["versions"],
            builds=entry.info["builds"],
            pins=pins,
        )

    def _resolve(
        self, requirements: tuple[str, ...], ceilings: tuple[str, ...], dated: tuple[str, ...]
    ) -> tuple[str, ...]:
        def fetch() -> _Resolution:
            try:
                listed = self._uv(
                    *("compile", "requirements.txt", "--no-header", "--no-annotate"),
                    *(("-c", "constraints.txt") if ceilings else ()),
                    *dated,
                    constraints=ceilings,
                    requirements=requirements,
                    python=self._interpreter.installation.executable,
                )
            except uv.WillNotBuild:
                raise
            except Unsupported as conflict:
                blamed = _WITHOUT_VERSIONS.findall(" ".join(conflict.log.split()))
                from crashmatrix.store.channels.package_index import check_answers

                check_answers(self._services, dict.fromkeys(map(name_of, blamed)))
                return _Resolution(conflict=str(conflict))
            return _Resolution(tuple(line for line in listed.splitlines() if line.strip()))

        facts = self._interpreter.facts
        platform = (facts.version, facts.extension_suffix, facts.glibc, self._wheels_only)
        names = ", ".join(dict.fromkeys(map(name_of, requirements)))
        resolution = self._services.listings.get(
            f"the versions of {names} {self._for}",
            (requirements, ceilings, platform, uv.index_settings(), *dated),
            _Resolution,
            fetch,
        )
        if resolution.conflict:
            raise Unsupported(resolution.conflict)
        return resolution.pins

    def _install(self, pins: tuple[str, ...], folder: Path) -> dict[str, Any]:
        site = self._site(folder)
        self._make_virtual_environment(folder, site)
        if pins:
            self._uv(
                *("install", "-r", "requirements.txt", "--no-deps", "--link-mode=copy"),
                *(() if self._native else ("--target", str(site))),
                requirements=pins,
                python=f"{folder}/bin/python",
            )
        # Cells cannot write bytecode, and would compile a large package again on every run.
        if not self._interpreter.environment.emulated and any(name_of(p) != "cython" for p in pins):
            steps: list[tuple[str, ...]] = [
                ("-m", "compileall", "-qq", "-x", NOT_COMPILED, str(site))
            ]
            if "pytest" in map(name_of, pins):  # it has bytecode of its own for its plugins
                steps.append(("-m", "pytest", "--help"))
            for step in steps:
                job = self._interpreter.job(f"{folder}/bin/python", *step, timeout=600)
                self._interpreter.runtime.run_writing(job, folder)
        share(self._services.store.cache_dir, site)
        versions, builds = {}, {}
        for record in sorted(site.glob("*.dist-info")):
            name, _, version = record.stem.rpartition("-")
            tag = re.search(r"^Tag: (\S+)", (record / "WHEEL").read_text(errors="replace"), re.M)
            versions[name_of(name)] = version
            builds[name_of(name)] = f"{version} {tag[1] if tag else ''}".strip()
        return {"versions": versions, "builds": builds}

    def _site(self, folder: Path) -> Path:
        return folder / f"lib/python{self._series}/site-packages"

    def _make_virtual_environment(self, folder: Path, site: Path) -> None:
        """By hand, since neither uv nor venv can start an emulated or an image's interpreter."""
        facts = self._interpreter.facts
        site.mkdir(parents=True)
        (folder / "bin").mkdir()
        (folder / "lib64").symlink_to("lib")
        for name in ("python", "python3"):
            (folder / "bin" / name).symlink_to(facts.base_executable)
        (folder / "pyvenv.cfg").write_text(
            f"home = {os.path.dirname(facts.base_executable)}\n"
            f"include-system-site-packages = true\nversion = {facts.version}\n",
            encoding="utf-8",
        )
        if facts.venv_packages:
            (site / "own.pth").write_text("\n".join(facts.venv_packages), encoding="utf-8")

    def _uv(
        self,
        *arguments: str,
        requirements: tuple[str, ...],
        python: str,
        constraints: tuple[str, ...] = (),
    ) -> str:
        target = ["--python", python] if self._native else self._foreign_target()
        command = ["pip", *arguments, *target, *(["--no-build"] if self._wheels_only else [])]
        lists = {"requirements.txt": requirements, "constraints.txt": constraints}
        files = {name: "\n".join(lines).encode() for name, lines in lists.items()}
        # So that what is built from a source distribution has lines in its frames.
        env = {"CPPFLAGS": f"{os.environ.get('CPPFLAGS', '')} -g".strip()}
        env |= self._interpreter.installation.env | QUIET_SANITIZERS
        try:
            return uv.run(self._services, *command, env=env, files=files)
        except uv.WillNotBuild:
            # Only now is it known that a compiler is needed.
            if machine_compiler("c"):
                raise
            host = host_runtime(self._services)
            c, cxx = (host.toolchain(language, host_libc()) for language in ("c", "c++"))
            words = {"CC": c.command, "CXX": cxx.command, "LDFLAGS": cxx.ldflags}
            compilers = {name: shlex.join(each) for name, each in words.items()}
            return uv.run(self._services, *command, env=env | compilers, files=files)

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
