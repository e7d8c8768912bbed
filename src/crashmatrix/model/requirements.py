"""Package requirements as users write them: PEP 508 text, conda specs and local paths."""

import os
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Self

import msgspec
from msgspec.structs import replace

from crashmatrix.model.errors import UsageError
from crashmatrix.model.package_sources import Constraint, SourceSettings
from crashmatrix.model.privacy import expanded, split_extras, without_credentials
from crashmatrix.model.versions import split_revision

_NAME = re.compile(r"[A-Za-z0-9_][\w.-]*")
_DISTRIBUTIONS = (".whl", ".tar.gz", ".zip")
PROJECT_FILES = ("pyproject.toml", "setup.py")


class LocalProject(msgspec.Struct, frozen=True):
    """A requirement that is a folder or an archive: `PATH@REVISION[EXTRAS]`."""

    path: Path
    revision: str | None = None
    extras: tuple[str, ...] = ()

    @classmethod
    def parse(cls, requirement: str) -> Self:
        text, extras = split_extras(requirement)
        return cls(*split_revision(text), extras_in(extras))

    def is_at(self, folder: Path) -> bool:
        return self.path.resolve() == folder.resolve()

    def __str__(self) -> str:
        revision = "" if self.revision is None else f"@{self.revision}"
        return with_extras(f"{self.path}{revision}", self.extras)


class RequirementsFile(msgspec.Struct, frozen=True):
    path: Path
    # Each has been through `checked`.
    requirements: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    # A requirement or a constraint, and one of its hashes, such as `sha256:...`.
    hashes: tuple[tuple[str, str], ...] = ()
    sources: SourceSettings = SourceSettings()
    # Of a lock file.
    requires_python: str | None = None


def is_project(folder: Path) -> bool:
    return any((folder / name).is_file() for name in PROJECT_FILES)


def is_local(requirement: str) -> bool:
    """Tell whether a requirement is a local path. `checked` must have made paths absolute."""
    return requirement.startswith("/")


def local_projects(requirements: Iterable[str]) -> list[LocalProject]:
    return [
        LocalProject.parse(requirement) for requirement in requirements if is_local(requirement)
    ]


def overridden(requirements: Iterable[str], overrides: tuple[str, ...]) -> list[str]:
    """Drop the requirements that `overrides` name again. A local project keeps its extras."""
    names, projects, kept = set(map(name_of, overrides)), local_projects(overrides), []
    for requirement in requirements:
        earlier = LocalProject.parse(requirement) if projects and is_local(requirement) else None
        later = next(
            (project for project in projects if earlier and project.is_at(earlier.path)), None
        )
        if earlier and later:
            if earlier.extras:
                kept.append(str(replace(later, extras=earlier.extras)))
        elif name_of(requirement) not in names:
            kept.append(requirement)
    return kept


def constraints_in_force(
    constraints: Iterable[Constraint], requirements: Iterable[str]
) -> list[Constraint]:
    """Leave out the constraints on packages that are asked for at one version or from a URL.

    A bisection, a report and a rerun command all mean exactly the release that they name.
    """
    exact = {name_of(line) for line in requirements if pinned_version(line) or url_of(line)}
    return [entry for entry in constraints if name_of(entry.requirement) not in exact]


def extras_in(requirement: str) -> tuple[str, ...]:
    found = re.match(r"[\w.-]*\s*\[(.*?)\]", requirement)
    return tuple(found[1].replace(",", " ").split()) if found else ()


def with_extras(name: str, extras: Iterable[str]) -> str:
    listed = ",".join(dict.fromkeys(extras))
    return f"{name}[{listed}]" if listed else name


@lru_cache(maxsize=4096)
def name_of(requirement: str) -> str:
    # As `packaging.utils` normalizes it, which is slow to import.
    match = _NAME.match(requirement)
    return re.sub(r"[-_.]+", "-", match[0]).lower() if match else requirement


def pinned_version(requirement: str) -> str | None:
    found = re.fullmatch(r"[\w.-]+(?:\[.*\])?===?([\w.!+]+)(?: *;.*)?", requirement)
    return found and found[1]


def url_of(requirement: str) -> str | None:
    """Return what follows the `@` of `name @ URL`."""
    found = re.match(r"[\w.-]+\s*(?:\[.*?\])?\s*@\s*(\S+)", requirement)
    return found and found[1]


def at_version(requirement: str, version: object = None) -> str:
    """Return the requirement with its extras, pinned to `version` or else unpinned."""
    found = re.match(r"[\w.-]+(\[.*?\])?", requirement)
    bare = found[0] if found else requirement
    return f"{bare}=={version}" if version else bare


def plain_requirement(text: object) -> str | None:
    """Return a stranger's requirement in normal form, or None for a URL, a path or the like."""
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        requirement = Requirement(str(text).strip())
    except InvalidRequirement:
        return None
    is_file = requirement.name.lower().endswith((*_DISTRIBUTIONS, ".tgz", ".tar", ".bz2", ".xz"))
    return None if requirement.url or is_file else str(requirement)


def marker_holds(marker: object, environment: dict[str, str]) -> bool:
    """Evaluate a requirement's marker, if it has one. One that makes no sense does not hold."""
    from packaging.markers import Marker

    try:
        return not marker or Marker(str(marker)).evaluate(environment)
    except (ValueError, KeyError):
        return False


def checked(text: str, base: Path) -> str:
    """Return the requirement in normal form, or the absolute path of the project it names."""
    # Slow to import, and most runs name no package.
    from packaging.requirements import InvalidRequirement, Requirement

    text = text.strip()
    located, extras = split_extras(text)
    if re.match(r"-r\b|[^@;]*\.txt$", text) or (text.endswith(".in") and (base / text).is_file()):
        raise UsageError(f"{text} looks like a requirements file; give it to --with-requirements")
    try:
        if not located.endswith(_DISTRIBUTIONS) or "://" in text:
            return str(Requirement(text))
    except InvalidRequirement as error:
        if not text.startswith((".", "~")) and ("/" not in text or "://" in text):
            reason = str(error).splitlines()[0]
            raise UsageError(
                f"{without_credentials(text)!r} is not a requirement ({reason}); "
                "write it as 'name', 'name==1.2' or a path such as ./project"
            ) from None
    if os.path.lexists(base / text):
        located, extras = text, ""
    path = Path(os.path.abspath(base / expanded(located)))
    folder, _ = split_revision(str(path))
    if not (is_project(folder) or (located.endswith(_DISTRIBUTIONS) and path.is_file())):
        raise UsageError(
            f"{text} is not a project; name a folder with a pyproject.toml or a setup.py, "
            "a wheel or a source distribution"
        )
    return with_extras(str(path), extras_in(extras))
