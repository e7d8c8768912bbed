"""An `ENV`, as `--good` and `--bad` name one."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path

import msgspec
from msgspec.structs import replace
from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement

from crashmatrix.config.package_sources.values import path_of
from crashmatrix.config.requirements_file import read_requirements
from crashmatrix.environments.user_environment import installed_in, python_version_in
from crashmatrix.model.errors import UsageError
from crashmatrix.model.privacy import expanded, shareable, shareable_path
from crashmatrix.model.requirements import (
    RequirementsFile,
    checked,
    is_local,
    name_of,
    pinned_version,
)
from crashmatrix.model.user_environment import Package
from crashmatrix.store.services import Services

_KINDS = (
    "give a requirements file, uv.lock, pylock.toml, poetry.lock, a virtual environment, "
    "a day such as 2025-03-01, or pins such as 'numpy==2.0.2,scipy==1.13.1'"
)


class Env(msgspec.Struct, frozen=True, kw_only=True):
    # For people and commands, so without a home path.
    name: str
    packages: RequirementsFile = RequirementsFile(Path())
    # In place of `packages`: whatever is required, as it was on this day.
    day: str | None = None
    # Whether `packages` are all that was installed, so that no dependency is to be added.
    is_complete: bool = False
    # Of a virtual environment: its `python`, and the version of that.
    executable: Path | None = None
    python: str | None = None
    # Installed packages that cannot be installed again.
    left_out: tuple[str, ...] = ()

    def requirements_on(self, markers: Mapping[str, str]) -> list[str]:
        """Return the requirements that apply to an interpreter, without their markers."""
        lines = []
        for line in self.packages.requirements:
            if is_local(line):
                lines.append(line)
                continue
            requirement = Requirement(line)
            marker, requirement.marker = requirement.marker, None
            try:
                if marker is None or marker.evaluate({**markers, "extra": ""}):
                    lines.append(str(requirement))
            except (UndefinedComparison, UndefinedEnvironmentName, KeyError):
                raise UsageError(
                    f"{self.name}: the marker of {requirement.name} cannot be evaluated: {marker}"
                ) from None
        return lines

    def without(self, names: Collection[str]) -> "Env":
        kept = tuple(line for line in self.packages.requirements if name_of(line) not in names)
        return replace(self, packages=replace(self.packages, requirements=kept))


def read_env(services: Services, text: str) -> Env:
    """Read what `--good` or `--bad` names, or raise `UsageError`."""
    path = expanded(text)
    if path.is_dir():
        return env_of_prefix(services, path)
    if os.path.lexists(path):
        return Env(name=shareable_path(path), packages=read_requirements(path))
    if re.fullmatch(r"\d{4}-\d\d?-\d\d?", text):
        try:
            return Env(name=text, day=date.fromisoformat(text).isoformat())
        except ValueError:
            raise UsageError(f"{text} is no day; write it as in 2025-03-01") from None
    pins = re.findall(r"(?:\[.*?\]|[^\s,])+", text)
    if pins and all(map(pinned_version, pins)):
        lines = tuple(checked(pin, Path()) for pin in pins)
        return Env(name=",".join(lines), packages=RequirementsFile(Path(), lines))
    raise UsageError(f"{shareable(text)} does not exist; {_KINDS}")


def env_of_prefix(services: Services, prefix: Path) -> Env:
    """Read a virtual environment, or raise `UsageError`."""
    name = shareable_path(prefix)
    if not ((prefix / "pyvenv.cfg").exists() or (prefix / "conda-meta").exists()):
        raise UsageError(f"{name} is a folder, but no virtual environment; {_KINDS}")
    return replace(
        env_of_packages(name, installed_in(services, prefix), prefix),
        executable=Path(os.path.abspath(prefix), "bin/python"),
        python=python_version_in(services, prefix),
    )


def env_of_packages(name: str, packages: Sequence[Package], prefix: Path | None = None) -> Env:
    """Return the environment that has exactly these packages, or raise `UsageError`.

    A package from a folder, a file or a URL is taken from there if its `prefix` records the place.
    If not it is left out, since an index may have other code under its name.
    """
    if any(package.installer == "conda" for package in packages):
        raise UsageError(
            f"{name} has packages from conda, and only those from a package index can be mixed; "
            "to try the same versions from there, give the output of `pip list --format=freeze`"
        )
    origins = _origins(prefix) if prefix else {}
    lines, left_out = [], []
    for package in packages:
        if package.name in origins:
            lines.append(origins[package.name])
        elif package.is_local:
            left_out.append(package.name)
        # Debian's virtualenv adds a `pkg-resources` 0.0.0 that no index has.
        elif (package.name, package.version) != ("pkg-resources", "0.0.0"):
            lines.append(f"{package.name}=={package.version}")
    listed = RequirementsFile(Path(), tuple(lines))
    return Env(name=name, packages=listed, is_complete=True, left_out=tuple(left_out))


class _Revision(msgspec.Struct):
    vcs: str
    commit_id: str


class _DirectUrl(msgspec.Struct):
    url: str
    vcs_info: _Revision | None = None
    subdirectory: str = ""


def _origins(prefix: Path) -> dict[str, str]:
    """Return a requirement for each package that is not from an index, and can still be had."""
    origins = {}
    for file in prefix.glob("lib/python*/site-packages/*.dist-info/direct_url.json"):
        name = name_of(file.parent.name.partition("-")[0])
        with suppress(OSError, msgspec.DecodeError, UsageError):
            origin = msgspec.json.decode(file.read_bytes(), type=_DirectUrl)
            url = origin.url
            if revision := origin.vcs_info:
                url = f"{revision.vcs}+{url}@{revision.commit_id}"
            if url.startswith("file:"):
                origins[name] = checked(str(path_of(url) / origin.subdirectory), Path())
            else:
                url += f"#subdirectory={origin.subdirectory}" if origin.subdirectory else ""
                origins[name] = checked(f"{name} @ {url}", Path())
    return origins
