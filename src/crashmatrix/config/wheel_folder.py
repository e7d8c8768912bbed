"""The folder of `test --wheels`: which of its files are the project's wheels."""

import hashlib
import os
import re
from email.parser import BytesHeaderParser
from pathlib import Path
from zipfile import ZipFile

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from crashmatrix.config import tables
from crashmatrix.model.errors import UsageError
from crashmatrix.model.privacy import shareable_path
from crashmatrix.model.repro import Repro, WheelFile, WheelFolder
from crashmatrix.model.requirements import name_of
from crashmatrix.model.text import in_prose, listed

_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")
_NAME_IN_SETUP = re.compile(r"""(?i)name\w*["']?\s*[=:]\s*["']([\w.-]+)["']""")


def with_wheels(repro: Repro, folder: Path) -> Repro:
    """Return a project's suite, set to install a wheel from the folder in place of a build."""
    (case,) = repro.cases
    assert case.suite
    with tables.located("--wheels"):
        wheels = _read_folder(Path(os.path.abspath(folder)), repro)
    return replace(repro, cases=(replace(case, suite=replace(case.suite, wheels=wheels)),))


def _read_folder(folder: Path, repro: Repro) -> WheelFolder:
    shown = shareable_path(folder)
    by_project: dict[str, list[Path]] = {}
    for path in _wheels_in(folder):
        try:
            by_project.setdefault(parse_wheel_filename(path.name)[0], []).append(path)
        except InvalidWheelFilename:
            raise UsageError(
                f"{shareable_path(path)} is not named as a wheel must be; rename or remove it"
            ) from None
    pyproject = repro.path / "pyproject.toml"
    declared = tables.read_toml(pyproject).get("project", {}) if pyproject.is_file() else {}
    name = name_of(repro.name)
    if name not in by_project and "name" not in declared:
        guesses = _possible_names(repro.path) & by_project.keys()
        name = guesses.pop() if len(guesses) == 1 else name
    if name not in by_project:
        raise UsageError(f"{shown} has no wheel of {name}, only of {listed(sorted(by_project))}")

    paths = by_project.pop(name)
    versions = sorted({parse_wheel_filename(path.name)[1] for path in paths})
    if len(versions) > 1:
        raise UsageError(
            f"{shown} has wheels of {name} {in_prose(list(map(str, versions)))}; "
            "keep only the version that is to be tested"
        )
    files: dict[str, WheelFile] = {}
    for wheel in map(_read_wheel, paths):
        first = files.setdefault(wheel.path.name, wheel)
        if first.sha256 != wheel.sha256:
            raise UsageError(
                f"{shareable_path(first.path)} and {shareable_path(wheel.path)} have the same name "
                "and different contents; keep one"
            )
    notes = []
    if by_project:
        notes.append(f"{shown} also has wheels of {listed(sorted(by_project))}, which are not used")
    if _differs(in_tree := declared.get("version"), versions[0]):
        notes.append(f"the wheels are of {name} {versions[0]}, and the tests are of {in_tree}")
    return WheelFolder(folder, tuple(files.values()), tuple(notes))


def _wheels_in(folder: Path) -> list[Path]:
    """Search at every depth, since a CI service puts each job's files in a folder of their own."""
    shown = shareable_path(folder)
    if not folder.exists():
        raise UsageError(f"{shown} does not exist; name the folder that holds the wheels")
    files = []
    for path in sorted(folder.rglob("*")) if folder.is_dir() else [folder]:
        is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if not (is_hidden or path.is_dir()):
            files.append(path)
    if wheels := [path for path in files if path.suffix == ".whl"]:
        return wheels
    found = f", only {listed([path.name for path in files], 3)}" if files else ""
    raise UsageError(f"{shown} has no wheel{found}; build the wheels, or unpack them, first")


def _possible_names(project: Path) -> set[str]:
    """Return what a project may be called whose setup.py computes its name."""
    names = []
    for pattern in ("*/*.py", "src/*/*.py"):
        names += [path.parent.name for path in project.glob(pattern)]
    if (setup := project / "setup.py").is_file():
        names += _NAME_IN_SETUP.findall(setup.read_text(encoding="utf-8", errors="replace"))
    return set(map(name_of, names))


def _differs(declared: object, version: Version) -> bool:
    try:
        return Version(str(declared)) != version
    except ValueError:  # only a build tells the project's version
        return False


def _read_wheel(path: Path) -> WheelFile:
    """Check the whole file, since a damaged wheel must stop a release even if nothing uses it."""
    name, version, _, _ = parse_wheel_filename(path.name)
    try:
        with path.open("rb") as file, ZipFile(file) as archive:
            if damaged := archive.testzip():
                raise ValueError(f"{damaged} in it is damaged")
            records = list(filter(_METADATA.fullmatch, archive.namelist()))
            if len(records) != 1:
                raise ValueError("it must have one .dist-info/METADATA")
            metadata = BytesHeaderParser().parsebytes(archive.read(records[0]))
            file.seek(0)
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        inside = name_of(metadata.get("Name", "")), Version(metadata.get("Version", ""))
        if inside != (name, version):
            raise ValueError("it holds {} {}".format(*inside))
        required = str(SpecifierSet(metadata.get("Requires-Python", "")))
    except Exception as error:  # each kind of compression has errors of its own
        reason = error.strerror if isinstance(error, OSError) else error
        raise UsageError(
            f"{shareable_path(path)} is not a sound wheel ({reason}); build or download it again"
        ) from None
    return WheelFile(path, sha256, required)
