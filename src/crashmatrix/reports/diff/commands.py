"""The commands that would locate a change. All of this is pure."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace
from packaging.version import Version

from crashmatrix.model.command_line import CommandLine, Option
from crashmatrix.model.privacy import unshared
from crashmatrix.model.requirements import name_of
from crashmatrix.model.results import CellResult
from crashmatrix.model.versions import Release, is_path
from crashmatrix.reports.diff.causes import Cause
from crashmatrix.reports.order import version_of
from crashmatrix.reports.upgrade import rerun_arguments

_MAX_PACKAGES = 4


def rerun(cell: CellResult) -> tuple[str, ...]:
    return (cell.rerun,) if cell.rerun else ()


def locating(cell: CellResult, causes: Sequence[Cause]) -> tuple[str, ...]:
    """A `bisect` for Python and for each package that moved, or else for the cell's series.

    They lead from the old versions to the new, one axis at a time, so that one of them crosses
    the change even if it takes two upgrades together.
    """
    stored, found = rerun_arguments(cell), cell.environment
    if stored is None or found is None:
        return rerun(cell)
    arguments = replace(stored.with_settings(unshared), requirements=stored.requirements)
    moved = {
        each.name: (each.old, each.new, span)
        for each in causes
        if each.axis == "package" and (span := _range(each.old, each.new))
    }
    # A local project's version is not a release that could be installed.
    if any(map(is_path, arguments.requirements)):
        asked = set(map(name_of, cell.requested_packages))
        moved = {name: versions for name, versions in moved.items() if name in asked}
    pins = {name: old for name, (old, _, _) in moved.items()}
    # Configure flags make it free-threaded by themselves.
    release = Release(found.release.version) if cell.request.configure else found.release
    python = next((_range(c.old, c.new, release) for c in causes if c.axis == "python"), None)
    commands = []
    if commits := _commits(cell, causes):
        commands.append(_bisect(replace(arguments, python=()), pins, *commits))
    elif python:
        commands.append(_bisect(_over(python, cell, arguments), pins))
    for name, (_, new, span) in list(moved.items())[:_MAX_PACKAGES]:
        commands.append(_bisect(arguments, pins | {name: None}, ("--package", name + span)))
        pins[name] = new
    # The user's own interpreter, or the distribution's, has no series to search.
    if not (commands or found.provider == "apt" or _is_own(cell)):
        commands.append(_bisect(_over(_series(release), cell, arguments), {}))
    return tuple(commands) or rerun(cell)


def _range(old: str | None, new: str | None, like: Release | None = None) -> str | None:
    ends = {Version(v.public) for each in (old, new) if (v := version_of((each or "").rstrip("+")))}
    spelled = like.spelled if like else str
    return f">={spelled(min(ends))},<={spelled(max(ends))}" if len(ends) == 2 else None


def _commits(cell: CellResult, causes: Sequence[Cause]) -> list[Option]:
    """For `--python DIR@BRANCH`, where the branch has moved."""
    folder, at, _ = (cell.request.python or "").rpartition("@")
    for cause in causes:
        if at and cause.axis == "commit":
            return [("--git", folder), ("--good", cause.old), ("--bad", cause.new)]
    return []


def _series(release: Release) -> str:
    if release.version.micro:
        return release.spelled(release.series)
    # A new series may have no other release yet.
    return f">={release.spelled(f'3.{release.version.minor - 1}')},<={release}"


def _is_own(cell: CellResult) -> bool:
    return bool(cell.request.image) or is_path(cell.request.python or "")


def _over(python: str, cell: CellResult, arguments: CommandLine) -> CommandLine:
    """In place of the one interpreter. An image or a path gives way to releases of its kind."""
    if _is_own(cell) and (found := cell.environment):
        axes = {axis: (getattr(found, axis),) for axis in ("build", "libc", "arch")}
        arguments = replace(arguments, image=(), provider=None, **axes)
    return replace(arguments, python=(python,))


def _bisect(arguments: CommandLine, pins: Mapping[str, str | None], *own: Option) -> str:
    """`pins` replace the packages' own; None leaves a package to the search."""
    kept = (each for each in arguments.requirements if name_of(each) not in pins)
    added = (f"{name}=={version}" for name, version in pins.items() if version)
    return replace(arguments, requirements=(*kept, *added)).text("bisect", *own)
