"""What differs in the surroundings of two results. All of this is pure."""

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


class Cause(msgspec.Struct, frozen=True):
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


def between(old: CellResult, new: CellResult) -> tuple[Cause, ...]:
    """The likeliest first. A cell that stopped early is compared as far as it got."""
    found = [*_projects(old, new), *_interpreter(old, new)]
    if not (old.outcome.skipped or new.outcome.skipped):
        found += _packages(old, new)
        if old.compiler and new.compiler:
            found.append(Cause("environment", "compiler", old.compiler, new.compiler))
    return tuple(cause for cause in found if cause.old != cause.new)


def checkouts_of(cell: CellResult) -> dict[str, tuple[str, str]]:
    """For each local project that was asked for, its path and its revision if it has one."""
    found = (re.fullmatch(_LOCAL, each) for each in cell.requested_packages)
    return {each[0]: (each["path"], each["revision"] or "") for each in found if each}


def _projects(old: CellResult, new: CellResult) -> Iterator[Cause]:
    for name in sorted(old.projects.keys() & new.projects.keys()):
        yield Cause("project", name, old.projects[name], new.projects[name])
    # A cell that stopped before its project was built has no record of it.
    if not (old.projects and new.projects):
        before, after = (dict(checkouts_of(each).values()) for each in (old, new))
        for path in sorted(before.keys() & after.keys()):
            yield Cause("project", path, *(e[path] or "the working tree" for e in (before, after)))


def _interpreter(old: CellResult, new: CellResult) -> Iterator[Cause]:
    before, after = old.environment, new.environment
    if before is None or after is None:
        return
    yield Cause("python", "python", before.python, after.python)
    if _COMMIT.fullmatch(before.distribution) and _COMMIT.fullmatch(after.distribution):
        yield Cause("commit", "commit", before.distribution[:12], after.distribution[:12])
    elif before.python == after.python:
        yield Cause("environment", "interpreter build", before.distribution, after.distribution)
    for field in _ENVIRONMENT:
        values = (getattr(each, field) for each in (before, after))
        yield Cause("environment", field, *(None if each is None else str(each) for each in values))


def _packages(old: CellResult, new: CellResult) -> Iterator[Cause]:
    moved = set()
    for name in sorted(old.packages | new.packages):
        if old.packages.get(name) != new.packages.get(name):
            moved.add(name)
            yield Cause("package", name, old.packages.get(name), new.packages.get(name))
    for name in sorted(old.build_packages.keys() & new.build_packages.keys()):
        yield Cause("build requirement", name, old.build_packages[name], new.build_packages[name])
    # Another Python brings other builds of everything, which would only bury the cause.
    same_python = (
        old.environment and new.environment and old.environment.python == new.environment.python
    )
    for name in sorted((old.package_builds | new.package_builds).keys() - moved - {"python"}):
        before, after = old.package_builds.get(name), new.package_builds.get(name)
        if same_python or _version(before) != _version(after):
            yield Cause("package build", name, before, after)


def _version(build: str | None) -> str:
    return (build or "").partition(" ")[0]
