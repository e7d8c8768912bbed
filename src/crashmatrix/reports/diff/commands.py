"""The `bisect` commands that would find the cause of a change between two runs."""

from collections.abc import Container, Mapping, Sequence
from functools import partial

from msgspec.structs import replace
from packaging.version import Version

from crashmatrix.model.command_line import CommandLine, Option
from crashmatrix.model.privacy import unshared
from crashmatrix.model.requirements import at_version, name_of, url_of
from crashmatrix.model.results import CellResult
from crashmatrix.model.versions import Release, is_path
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.diff.causes import PossibleCause, checkouts_of
from crashmatrix.reports.order import version_of

_MAX_PACKAGES = 4


def rerun(cell: CellResult) -> tuple[str, ...]:
    return (cell.rerun,) if cell.rerun else ()


def locating(
    cell: CellResult, causes: Sequence[PossibleCause], old: CellResult | None
) -> tuple[str, ...]:
    """Return `bisect` commands for the Python and packages that changed, or else the series.

    They lead from the old versions to the new, one axis at a time, so that one of them crosses
    the change even if it takes two upgrades together. Build requirements are bisected one by one,
    and so are packages where neither side passes.
    """
    stored, found = cell.rerun_arguments, cell.environment
    if stored is None or found is None or cell.published or cell.wheel:
        return rerun(cell)
    arguments = replace(stored.with_settings(unshared), requirements=stored.requirements)
    moved = {}
    for cause in causes:
        is_package = cause.axis in ("package", "build requirement")
        if (
            is_package
            and cause.name not in cell.projects
            and (span := _range(cause.old, cause.new))
        ):
            moved[cause.name] = (cause.old, cause.new, span)
    if in_project := _in_project(cell, causes, arguments, old):
        return (in_project,)
    # A local project's version is not a release that could be installed.
    if not cell.projects and any(map(is_path, arguments.requirements)):
        asked = set(map(name_of, cell.requested_packages))
        moved = {name: versions for name, versions in moved.items() if name in asked}
    pins = {name: before for name, (before, _, _) in moved.items()}
    of_builds = {cause.name for cause in causes if cause.axis == "build requirement"}
    bisect = partial(_bisection, of_builds)
    # Configure flags make it free-threaded by themselves.
    release = Release(found.release.version) if cell.request.configure else found.release
    upgrade = next((cause for cause in causes if cause.axis == "python"), None)
    python = _range(upgrade.old, upgrade.new, release) if upgrade else None
    commands = []
    if commits := _commits(cell, causes):
        commands.append(bisect(replace(arguments, python=()), pins, *commits))
    elif python:
        commands.append(bisect(_over(python, cell, arguments), pins))
    if old and (between := _between_environments(old, cell, causes, moved)):
        searched, options = between
        unpinned = []
        for line in arguments.requirements:
            unpinned.append(at_version(line) if name_of(line) in searched else line)
        others = {name: pins[name] for name in pins if name not in searched}
        commands.append(bisect(replace(arguments, requirements=tuple(unpinned)), others, *options))
        pins |= {name: moved.pop(name)[1] for name in searched if name in moved}
    for name, (_, new, span) in list(moved.items())[:_MAX_PACKAGES]:
        commands.append(bisect(arguments, pins | {name: None}, ("--package", name + span)))
        pins[name] = new
    # The user's own interpreter, or the distribution's, has no series to search.
    if not (commands or found.provider == "apt" or _is_own(cell)):
        commands.append(bisect(_over(_series(release), cell, arguments), {}))
    return tuple(commands) or rerun(cell)


def _between_environments(
    old: CellResult, new: CellResult, causes: Sequence[PossibleCause], moved: Container[str]
) -> tuple[list[str], list[Option]] | None:
    """Return the changed packages, and a `--good` and `--bad` for them, if there are several.

    The pins are in the command itself, so it works where the two results files are not at hand.
    """
    by_url = {name_of(line) for line in new.requested_packages if url_of(line)}
    names = []
    for cause in causes:
        is_released = cause.name in moved or not (cause.old and cause.new)
        if cause.axis == "package" and is_released and cause.name not in {*by_url, *new.projects}:
            names.append(cause.name)
    good, bad = (new, old) if new.outcome is Outcome.PASS else (old, new)
    if len(names) < 2 or good.outcome is not Outcome.PASS:
        return None
    options: list[Option] = []
    for flag, side in (("--good", good), ("--bad", bad)):
        pins = [f"{name}=={side.packages[name]}" for name in names if name in side.packages]
        if not pins:
            return None
        options.append((flag, ",".join(pins)))
    return names, options


def _in_project(
    cell: CellResult,
    causes: Sequence[PossibleCause],
    arguments: CommandLine,
    old: CellResult | None,
) -> str | None:
    """Return a bisection of the project's commits, or the rerun if it has uncommitted edits."""
    cause = next((cause for cause in causes if cause.axis == "project"), None)
    if cause is None or old is None:
        return None
    checkouts, is_suite = checkouts_of(cell), arguments.pytest_args is not None
    paths = [path for path, _ in checkouts.values()] or (arguments.paths if is_suite else ())
    if len(paths) != 1 or " " in f"{cause.old}{cause.new}":
        return cell.rerun
    ends = (cause.new, cause.old) if cell.outcome is Outcome.PASS else (cause.old, cause.new)
    others = tuple(line for line in arguments.requirements if line not in checkouts)
    options = zip(("--git", "--good", "--bad"), (paths[0].partition("@")[0], *ends), strict=True)
    return replace(arguments, requirements=others).text("bisect", *options)


def _range(old: str | None, new: str | None, like: Release | None = None) -> str | None:
    ends = set()
    for text in (old, new):
        if version := version_of((text or "").rstrip("+")):
            ends.add(Version(version.public))
    spelled = like.spelled if like else str
    return f">={spelled(min(ends))},<={spelled(max(ends))}" if len(ends) == 2 else None


def _commits(cell: CellResult, causes: Sequence[PossibleCause]) -> list[Option]:
    """Return the options that bisect `--python DIR@BRANCH`, if the branch has moved."""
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
    """Set the Python range to search. An image or a path becomes releases of its kind."""
    if _is_own(cell) and (found := cell.environment):
        axes = {axis: (getattr(found, axis),) for axis in ("build", "libc", "arch")}
        arguments = replace(arguments, image=(), provider=None, **axes)
    return replace(arguments, python=(python,))


def _bisection(
    of_builds: Container[str], arguments: CommandLine, pins: Mapping[str, str | None], *own: Option
) -> str:
    """Return a `bisect` command with packages pinned. A pin of None is left to the search."""

    def pinned(given: tuple[str, ...], *, for_build: bool) -> tuple[str, ...]:
        kept = (line for line in given if name_of(line) not in pins)
        names = (name for name in pins if pins[name] and (name in of_builds) is for_build)
        return *kept, *(f"{name}=={pins[name]}" for name in names)

    return replace(
        arguments,
        requirements=pinned(arguments.requirements, for_build=False),
        build_requirements=pinned(arguments.build_requirements, for_build=True),
    ).text("bisect", *own)
