"""A cell's PyPI packages: a virtual environment, shared by all cells with the same versions."""

import os
import re
import sys
from pathlib import Path
from typing import Any

import msgspec

from crashmatrix.build.toolchain import build_variables
from crashmatrix.channels import uv
from crashmatrix.environment import Request
from crashmatrix.errors import Unsupported
from crashmatrix.machine import host_libc
from crashmatrix.plan.resolve import Choice, Resolver
from crashmatrix.provision.interpreter import Interpreter, interpreter_for
from crashmatrix.requirements import is_local, name_of
from crashmatrix.workspace import Workspace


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
    workspace: Workspace,
    interpreter: Interpreter,
    requirements: tuple[str, ...],
    *,
    wheels_only: bool = False,
) -> PackageSet:
    if not requirements:
        return PackageSet(executable=interpreter.installation.executable)
    return workspace.provisioned(
        ("packages", interpreter, requirements, wheels_only),
        lambda: _Installer(workspace, interpreter, wheels_only).provide(requirements),
    )


def runs_on_host(interpreter: Interpreter) -> bool:
    """Whether uv can start it, to ask what it accepts and to build source distributions."""
    environment = interpreter.environment
    return not (environment.emulated or environment.image) and environment.libc is host_libc()


def harness_interpreter(workspace: Workspace) -> Interpreter:
    python = os.path.realpath(sys.executable)
    choice = Choice(request=Request(python=python), provider="path", release=python)
    return interpreter_for(workspace, choice)


class _Installer:
    def __init__(self, workspace: Workspace, interpreter: Interpreter, wheels_only: bool) -> None:
        self._workspace = workspace
        self._interpreter = interpreter
        self._native = runs_on_host(interpreter)
        self._wheels_only = wheels_only or not self._native
        self._for = f"for Python {interpreter.facts.version}{'t' * interpreter.facts.free_threaded}"

    def provide(self, requirements: tuple[str, ...]) -> PackageSet:
        pins = self._resolve(self._with_projects_built(requirements))
        names = ", ".join(Path(each).name if is_local(each) else each for each in requirements)
        entry = self._workspace.store.get(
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

    def _with_projects_built(self, requirements: tuple[str, ...]) -> tuple[str, ...]:
        """A local project stands in for any requirement of the same name."""
        if not any(map(is_local, requirements)):
            return requirements
        from crashmatrix.provision.projects import wheel_of

        wheels = [
            wheel_of(self._workspace, self._interpreter, Path(each))
            for each in requirements
            if is_local(each)
        ]
        local = {name_of(wheel.name.split("-")[0]): wheel for wheel in wheels}
        others = [each for each in requirements if not (is_local(each) or name_of(each) in local)]
        return (*others, *(f"{name} @ {wheel.as_uri()}" for name, wheel in local.items()))

    def _resolve(self, requirements: tuple[str, ...]) -> tuple[str, ...]:
        ceilings = self._workspace.ceilings.get((self._interpreter.series, requirements), ())

        def fetch() -> _Resolution:
            try:
                listed = self._uv(
                    *("compile", "requirements.txt", "--no-header", "--no-annotate"),
                    *(("-c", "constraints.txt") if ceilings else ()),
                    constraints=ceilings,
                    requirements=requirements,
                    python=self._interpreter.installation.executable,
                )
            except uv.WillNotBuild:
                raise
            except Unsupported as conflict:
                return _Resolution(conflict=str(conflict))
            return _Resolution(tuple(line for line in listed.splitlines() if line.strip()))

        facts = self._interpreter.facts
        platform = (facts.version, facts.extension_suffix, facts.glibc, self._wheels_only)
        names = ", ".join(dict.fromkeys(map(name_of, requirements)))
        resolution = self._workspace.listings.get(
            f"the versions of {names} {self._for}",
            (requirements, ceilings, platform, uv.index_settings()),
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
            compile_all = ("-m", "compileall", "-qq", "-x", "/(Cython|tests)/", str(site))
            job = self._interpreter.job(f"{folder}/bin/python", *compile_all, timeout=600)
            self._interpreter.runtime.run_writing(job, folder)
        versions, builds = {}, {}
        for record in sorted(site.glob("*.dist-info")):
            name, _, version = record.stem.rpartition("-")
            tag = re.search(r"^Tag: (\S+)", (record / "WHEEL").read_text(errors="replace"), re.M)
            versions[name_of(name)] = version
            builds[name_of(name)] = f"{version} {tag[1] if tag else ''}".strip()
        return {"versions": versions, "builds": builds}

    def _site(self, folder: Path) -> Path:
        python = f"python{self._interpreter.series}{'t' * self._interpreter.facts.free_threaded}"
        return folder / "lib" / python / "site-packages"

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
        env = self._interpreter.installation.env
        try:
            return uv.run(self._workspace, *command, env=env, files=files)
        except uv.WillNotBuild:
            # Only now is it known that a compiler is needed.
            if not (compilers := build_variables(self._workspace)):
                raise
            return uv.run(self._workspace, *command, env=env | compilers, files=files)

    def _foreign_target(self) -> list[str]:
        facts, arch = self._interpreter.facts, self._interpreter.environment.arch
        platform = f"{arch}-unknown-linux-musl"
        if facts.glibc:
            minor = int(facts.glibc.split(".")[1])
            known = min(minor, 40) if minor >= 31 else 28 if minor >= 28 else 17
            platform = f"{arch}-manylinux_2_{known}"
        # uv takes free-threading from the interpreter that it is given, and from no option.
        python = sys.executable
        if facts.free_threaded != harness_interpreter(self._workspace).facts.free_threaded:
            request = Request(python=self._interpreter.series + "t" * facts.free_threaded)
            (choice,) = Resolver(self._workspace).resolve(request)
            python = interpreter_for(self._workspace, choice).installation.executable
        version = re.sub(r"(a|b|rc)\d+$", "", facts.version)
        return ["--python", python, "--python-version", version, "--python-platform", platform]
