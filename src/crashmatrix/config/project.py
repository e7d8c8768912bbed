"""What a project says of itself without being built: its name, its Pythons, its tests' needs."""

import configparser
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from crashmatrix.config import tables
from crashmatrix.config.requirements_file import read_requirements
from crashmatrix.model.errors import UsageError
from crashmatrix.model.privacy import shareable_path
from crashmatrix.model.repro import TEST_NAMES
from crashmatrix.model.requirements import RequirementsFile, checked, is_project, name_of
from crashmatrix.model.text import suggestion

_USUAL_FILES = [
    pattern.format(name)
    for name in (*TEST_NAMES, "pytest")
    for pattern in (
        *("requirements/{}.txt", "requirements-{}.txt", "requirements_{}.txt"),
        *("{}-requirements.txt", "{}_requirements.txt", "{}/requirements.txt"),
    )
]
_RANGES = {
    "PKG-INFO": r"(?m)^Requires-Python: *(\S.*)",
    "setup.py": r"python_requires\s*=\s*['\"]([^'\"]+)['\"]",
}


class _ProjectTable(msgspec.Struct, frozen=True, rename="kebab"):
    name: str = ""
    requires_python: str | None = None
    optional_dependencies: dict[str, list[str]] = {}


class _Backend(msgspec.Struct, frozen=True, rename="kebab"):
    build_backend: str = "setuptools"


class _ProjectFile(msgspec.Struct, frozen=True, rename="kebab"):
    project: _ProjectTable = _ProjectTable()
    build_system: _Backend = _Backend()
    dependency_groups: dict[str, Any] = {}


class SuiteNeeds(msgspec.Struct, frozen=True):
    """What the tests need beside the project."""

    requirements: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    # For people: where that is written.
    origins: tuple[str, ...] = ()
    files: tuple[RequirementsFile, ...] = ()


def project_around(path: Path) -> Path | None:
    return next(filter(is_project, (path, *path.parents)), None)


def text_of(path: Path) -> str:
    """Return a file's text, or nothing if there is no such file."""
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""


class Project:
    def __init__(self, folder: Path) -> None:
        self.folder, self._file = folder, folder / "pyproject.toml"
        with tables.located(shareable_path(self._file)):
            content = tables.read_toml(self._file) if self._file.is_file() else {}
            try:
                self._pyproject = msgspec.convert(content, _ProjectFile)
            except msgspec.ValidationError as error:
                raise UsageError(str(error)) from None
        self._setup = configparser.ConfigParser(interpolation=None, strict=False)
        with suppress(configparser.Error):  # the build will say so
            self._setup.read_string(self._text("setup.cfg"))

    @property
    def name(self) -> str:
        """Return the declared name, or else the folder's, which may differ between checkouts."""
        in_setup = re.search(
            r"setup\((?s:.*?)\bname\s*=\s*['\"]([\w.-]+)['\"]", self._text("setup.py")
        )
        declared = self._pyproject.project.name or self._setup.get("metadata", "name", fallback="")
        return name_of(declared or (in_setup[1] if in_setup else "")) or self.folder.name

    @property
    def backend(self) -> str:
        return re.split(r"[.:]", self._pyproject.build_system.build_backend)[0]

    @property
    def requires_python(self) -> str | None:
        if not (found := next(filter(None, self._ranges()), None)):
            return None
        try:
            return str(SpecifierSet(found))
        except InvalidSpecifier:
            raise UsageError(
                f'{self.name}: requires-python {found!r} is no version specifier such as ">=3.10"'
            ) from None

    def needs(self, groups: tuple[str, ...] = (), extras: tuple[str, ...] = ()) -> SuiteNeeds:
        """Return the requirements of the project's tests.

        By default, use the usual test groups and extras, or else a usual requirements file.
        """
        known = {name_of(name): name for name in self._pyproject.dependency_groups}
        declared = list(map(name_of, self._pyproject.project.optional_dependencies))
        for name in groups:
            if name_of(name) not in known:
                raise UsageError(f"--group: {self.name} has no {name!r}; {suggestion(name, known)}")
        for name in extras if declared else ():
            if name_of(name) not in declared:
                hint = suggestion(name, declared)
                raise UsageError(f"--extra: {self.name} has no {name!r}; {hint}")
        if not (groups or extras):
            groups = tuple(name for name in TEST_NAMES if name in known)
            extras = tuple(name for name in TEST_NAMES if name in declared)
        if not (groups or extras):
            for file in _USUAL_FILES:
                if (self.folder / file).is_file():
                    found = read_requirements(self.folder / file, self.folder)
                    return SuiteNeeds(found.requirements, origins=(file,), files=(found,))
            if "dev" in known and "pytest" in map(name_of, self._group("dev")):
                groups = ("dev",)
        requirements: list[str] = []
        for group in groups:
            requirements += self._group(group)
        origins = [f"the group {group}" for group in groups]
        origins += [f"the extra {extra}" for extra in extras]
        return SuiteNeeds(tuple(requirements), extras, tuple(origins))

    def _group(self, name: str) -> tuple[str, ...]:
        from packaging.dependency_groups import resolve_dependency_groups

        with tables.located(f"{shareable_path(self._file)}: dependency-groups.{name}"):
            try:
                listed = resolve_dependency_groups(self._pyproject.dependency_groups, name)
            except ExceptionGroup as errors:
                raise UsageError(str(errors.exceptions[0]).partition("\n")[0]) from None
            return tuple(checked(requirement, self.folder) for requirement in listed)

    def _ranges(self) -> Iterator[str | None]:
        yield self._pyproject.project.requires_python
        yield self._setup.get("options", "python_requires", fallback=None)
        for name, pattern in _RANGES.items():
            found = re.search(pattern, self._text(name))
            yield found and found[1]

    def _text(self, name: str) -> str:
        return text_of(self.folder / name)
