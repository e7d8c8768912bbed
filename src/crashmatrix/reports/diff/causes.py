"""What differs between the environments of two results, and so may explain a change."""

import re
from collections.abc import Iterator
from typing import Literal

import msgspec

from crashmatrix.model.results import CellResult

_ENVIRONMENT = (
    "provider",
    "free_threaded",
    "build",
    "libc",
    "arch",
    "runtime",
    "emulated",
    "image",
)
_COMMIT = re.compile(r"[0-9a-f]{40,64}")
_LOCAL = re.compile(r"(?P<path>[.~/].*?)(@(?P<revision>[^@\[]+))?(\[[\w,.-]*\])?")


class PossibleCause(msgspec.Struct, frozen=True):
    axis: Literal[
        "python",
        "commit",
        "project",
        "package",
        "build requirement",
        "package build",
        "environment",
    ]
    name: str
    # None where a side does not have it.
    old: str | None
    new: str | None


def between(old: CellResult, new: CellResult) -> tuple[PossibleCause, ...]:
    """Return what differs between two results, with the likeliest cause first.

    A cell that stopped early is compared as far as it got.
    """
    found = [*_projects(old, new), *_interpreter(old, new)]
    if not (old.outcome.skipped or new.outcome.skipped):
        found += _packages(old, new)
        if old.compiler and new.compiler:
            found.append(PossibleCause("environment", "compiler", old.compiler, new.compiler))
    return tuple(cause for cause in found if cause.old != cause.new)


def checkouts_of(cell: CellResult) -> dict[str, tuple[str, str]]:
    """Map each requested local project to its path and its revision, if any."""
    checkouts = {}
    for requirement in cell.requested_packages:
        if found := _LOCAL.fullmatch(requirement):
            checkouts[requirement] = (found["path"], found["revision"] or "")
    return checkouts


def _projects(old: CellResult, new: CellResult) -> Iterator[PossibleCause]:
    for name in sorted(old.projects.keys() & new.projects.keys()):
        yield PossibleCause("project", name, old.projects[name], new.projects[name])
    # A cell that stopped before its project was built has no record of it.
    if not (old.projects and new.projects):
        before, after = (dict(checkouts_of(cell).values()) for cell in (old, new))
        for path in sorted(before.keys() & after.keys()):
            tree = "the working tree"
            yield PossibleCause("project", path, before[path] or tree, after[path] or tree)


def _interpreter(old: CellResult, new: CellResult) -> Iterator[PossibleCause]:
    before, after = old.environment, new.environment
    if before is None or after is None:
        return
    yield PossibleCause("python", "python", before.python, after.python)
    if _COMMIT.fullmatch(before.distribution) and _COMMIT.fullmatch(after.distribution):
        yield PossibleCause("commit", "commit", before.distribution[:12], after.distribution[:12])
    elif before.python == after.python:
        yield PossibleCause(
            "environment", "interpreter build", before.distribution, after.distribution
        )
    for field in _ENVIRONMENT:
        values = (getattr(before, field), getattr(after, field))
        texts = [None if value is None else str(value) for value in values]
        yield PossibleCause("environment", field, *texts)


def _packages(old: CellResult, new: CellResult) -> Iterator[PossibleCause]:
    moved = set()
    for name in sorted(old.packages | new.packages):
        if old.packages.get(name) != new.packages.get(name):
            moved.add(name)
            yield PossibleCause("package", name, old.packages.get(name), new.packages.get(name))
    for name in sorted(old.build_packages.keys() & new.build_packages.keys()):
        yield PossibleCause(
            "build requirement", name, old.build_packages[name], new.build_packages[name]
        )
    # Another Python brings other builds of everything, which would only bury the cause.
    same_python = (
        old.environment and new.environment and old.environment.python == new.environment.python
    )
    for name in sorted((old.package_builds | new.package_builds).keys() - moved - {"python"}):
        before, after = old.package_builds.get(name), new.package_builds.get(name)
        if same_python or _version(before) != _version(after):
            yield PossibleCause("package build", name, before, after)


def _version(build: str | None) -> str:
    return (build or "").partition(" ")[0]
