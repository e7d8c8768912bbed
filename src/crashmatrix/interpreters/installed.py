"""What installed wheels and conda packages say of themselves: their files and dependencies."""

import csv
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.metadata import PathDistribution
from pathlib import Path

import msgspec
from packaging.requirements import InvalidRequirement, Requirement

from crashmatrix.model.requirements import name_of, pinned_version

# uv's `--target` puts scripts inside site-packages.
_WHEEL_SCRIPT = re.compile(r"(?:\.\./)*bin/([^/]+)")
_CONDA_SCRIPT = re.compile(r"bin/([^/]+)")
_OF_THE_INTERPRETER = {"python", "python-abi", "cpython", "libpython"}


class InstalledPackage(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    version: str
    # The file or folder in which the installer describes it.
    record: Path
    # Each file's hash, or "" if that is unknown. Paths start at site-packages, or else with "../".
    files: dict[str, str]
    scripts: list[str]
    # Its dependencies, each with the one version that it accepts, or with None. No extras.
    requires: dict[str, str | None]
    addresses: list[str] = []


def installed_wheels(site: Path, markers: Mapping[str, str]) -> list[InstalledPackage]:
    """Read the wheels in a site-packages folder. `markers` describe their interpreter."""
    packages = []
    for record in sorted(site.glob("*.dist-info")):
        distribution = PathDistribution(record)
        name, _, version = record.stem.rpartition("-")
        rows = csv.reader((distribution.read_text("RECORD") or "").splitlines())
        files = {row[0]: row[1] for row in rows if len(row) > 1}
        scripts = [found[1] for found in map(_WHEEL_SCRIPT.fullmatch, files) if found]
        metadata, addresses = distribution.metadata, []
        for field in ("Project-URL", "Home-page", "Download-URL"):
            addresses += [value.rpartition(" ")[2] for value in metadata.get_all(field) or ()]
        package = InstalledPackage(
            name=name_of(name),
            version=version,
            record=record,
            files=files,
            scripts=scripts,
            requires=_wheel_dependencies(metadata.get_all("Requires-Dist") or (), markers),
            addresses=addresses,
        )
        packages.append(package)
    return packages


def installed_conda_packages(prefix: Path) -> list[InstalledPackage]:
    """Read the packages in a conda prefix, except for Python and the solver's `_` markers."""
    packages = []
    for record in sorted(prefix.glob("conda-meta/*.json")):
        described = json.loads(record.read_bytes())
        name = name_of(described["name"])
        if name in _OF_THE_INTERPRETER or described["name"].startswith("_"):
            continue
        files = {}
        for path in described["files"]:
            files[path.partition("site-packages/")[2] or f"../{path}"] = ""
        package = InstalledPackage(
            name=name,
            version=described["version"],
            record=record,
            files=files,
            scripts=[
                found[1] for found in map(_CONDA_SCRIPT.fullmatch, described["files"]) if found
            ],
            requires=_conda_dependencies(described["depends"], described["version"]),
        )
        packages.append(package)
    return packages


def _wheel_dependencies(lines: Sequence[str], markers: Mapping[str, str]) -> dict[str, str | None]:
    dependencies = {}
    for line in lines:
        with suppress(InvalidRequirement, ValueError):  # old wheels have lines that only uv mends
            requirement = Requirement(line)
            if not requirement.marker or requirement.marker.evaluate({**markers, "extra": ""}):
                exact = pinned_version(f"{requirement.name}{requirement.specifier}")
                dependencies[name_of(requirement.name)] = exact
    return dependencies


def _conda_dependencies(specs: Sequence[str], own_version: str) -> dict[str, str | None]:
    dependencies: dict[str, str | None] = {}
    for spec in specs:
        name, wanted = (*spec.split(), "")[:2]
        if re.fullmatch(r"(==)?\d[\w.!+]*", wanted):
            dependencies[name_of(name)] = wanted.removeprefix("==")
        # The parts of one release are also pinned as in `>=2.1.1,<2.1.2.0a0` and `2.1.1.*`.
        elif wanted.startswith(f">={own_version},<") or wanted == f"{own_version}.*":
            dependencies[name_of(name)] = own_version
        else:
            dependencies.setdefault(name_of(name), None)
    return dependencies
