"""The commands that would locate a change. All of this is pure."""

import shlex
from collections.abc import Mapping, Sequence

from packaging.version import Version

from crashmatrix.model.command_line import command_line
from crashmatrix.model.requirements import name_of
from crashmatrix.model.results import CellResult
from crashmatrix.model.versions import is_path
from crashmatrix.reports.diff.causes import Cause
from crashmatrix.reports.order import version_of

_MAX_PACKAGES = 4

Flags = list[tuple[str, str | None]]


def rerun(cell: CellResult) -> tuple[str, ...]:
    return (cell.rerun,) if cell.rerun else ()


def locating(cell: CellResult, causes: Sequence[Cause]) -> tuple[str, ...]:
    """A `bisect` for Python and for each package that moved, or else for the cell's series.

    They lead from the old versions to the new, one axis at a time, so that one of them crosses
    the change even if it takes two upgrades together.
    """
    flags = _flags(cell.rerun)
    if flags is None or cell.environment is None:
        return rerun(cell)
    moved = {
        each.name: (each.old, each.new, span)
        for each in causes
        if each.axis == "package" and (span := _range(each.old, each.new))
    }
    # A local project's version is not a release that could be installed.
    if any(flag == "--with" and is_path(value or "") for flag, value in flags):
        asked = set(map(name_of, cell.requested_packages))
        moved = {name: versions for name, versions in moved.items() if name in asked}
    pins = {name: old for name, (old, _, _) in moved.items()}
    found = []
    suffix = "t" * (cell.environment.free_threaded and not cell.request.configure)
    python = next((_range(c.old, c.new, suffix) for c in causes if c.axis == "python"), None)
    if commits := _commits(cell, causes):
        others = [each for each in flags if each[0] != "--python"]
        found.append(_bisect(cell, [*others, *commits], pins))
    elif python:
        found.append(_bisect(cell, [*_by_release(cell, flags), ("--python", python)], pins))
    for name, (_, new, span) in list(moved.items())[:_MAX_PACKAGES]:
        found.append(_bisect(cell, [*flags, ("--package", name + span)], pins | {name: None}))
        pins[name] = new
    if not found and (series := _series(cell, suffix)):
        found.append(_bisect(cell, [*_by_release(cell, flags), ("--python", series)], {}))
    return tuple(found) or rerun(cell)


def _flags(command: str) -> Flags | None:
    """The options of a command that `Cell.rerun` wrote; None for any other."""
    try:
        words = shlex.split(command)
    except ValueError:
        return None
    if words[:2] != ["crashmatrix", "run"] or len(words) < 3:
        return None
    flags: Flags = []
    rest = iter(words[3:])
    for word in rest:
        flag, equals, value = word.partition("=")
        flags.append((flag, None if flag == "--container" else value if equals else next(rest, "")))
    return flags


def _range(old: str | None, new: str | None, suffix: str = "") -> str | None:
    ends = {Version(v.public) for each in (old, new) if (v := version_of((each or "").rstrip("+")))}
    return f">={min(ends)}{suffix},<={max(ends)}{suffix}" if len(ends) == 2 else None


def _commits(cell: CellResult, causes: Sequence[Cause]) -> Flags:
    """For `--python DIR@BRANCH`, where the branch has moved."""
    folder, at, _ = (cell.request.python or "").rpartition("@")
    for cause in causes:
        if at and cause.axis == "commit":
            return [("--git", folder), ("--good", cause.old), ("--bad", cause.new)]
    return []


def _series(cell: CellResult, suffix: str) -> str | None:
    """None where there is a single release to search: the user's own, or the distribution's."""
    found = cell.environment
    if not found or found.provider == "apt" or _is_own(cell):
        return None
    if (release := version_of(found.python)) is None:
        return None
    if release.micro:
        return f"{release.major}.{release.minor}{suffix}"
    # A new series may have no other release yet.
    return f">={release.major}.{release.minor - 1}{suffix},<={release}{suffix}"


def _is_own(cell: CellResult) -> bool:
    return bool(cell.request.image) or is_path(cell.request.python or "")


def _by_release(cell: CellResult, flags: Flags) -> Flags:
    """Without the one interpreter. An image or a path gives way to releases of the same kind."""
    if not (_is_own(cell) and cell.environment):
        return [each for each in flags if each[0] != "--python"]
    axes = {f"--{axis}": str(getattr(cell.environment, axis)) for axis in ("build", "libc", "arch")}
    dropped = ("--python", "--image", "--provider", *axes)
    return [*(each for each in flags if each[0] not in dropped), *axes.items()]


def _bisect(cell: CellResult, flags: Flags, pins: Mapping[str, str | None]) -> str:
    """`pins` replace the packages' own; None leaves a package to the search."""
    kept = [(f, v) for f, v in flags if not (f == "--with" and name_of(v or "") in pins)]
    added = [("--with", f"{name}=={version}") for name, version in pins.items() if version]
    options = [(flag, True if value is None else value) for flag, value in (*kept, *added)]
    return command_line("bisect", cell.path or shlex.split(cell.rerun)[2], options)
