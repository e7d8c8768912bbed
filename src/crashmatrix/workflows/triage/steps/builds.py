"""Building releases from source: where that may bring the failure out, and with other Cythons."""

from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace
from packaging.requirements import Requirement

from crashmatrix.interpreters.projects.confined_builds import tool_days
from crashmatrix.investigate.axes.published import (
    Published,
    coarse_to_fine,
    named_packages,
    with_release,
)
from crashmatrix.investigate.bisect.axis import Axis, Point
from crashmatrix.investigate.experiments import runs_to_clear
from crashmatrix.investigate.findings import BuiltWith, Failure, Finding, Findings
from crashmatrix.investigate.pythons import release_of
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import CellStopped
from crashmatrix.model.repro import Origin
from crashmatrix.model.requirements import name_of, overridden, pinned_version
from crashmatrix.workflows.triage.context import Context

# Where a report names no version, so many of the releases without wheels are built.
_SAMPLED = 8
_CYTHON = "cython"


def built_release(context: Context, cell: Cell) -> Published | None:
    """Return the release that the cell builds from source, if it does."""
    for release in context.index.pins_of(cell) if cell.options.builds_sdists else ():
        is_built = release.name == cell.options.must_build or not release.wheels_for(cell.choice)
        if is_built and release.name in named_packages(cell):
            return release
    return None


def unbuilt_project(context: Context, cell: Cell) -> Published | None:
    """Return the project's release if its tests run on a wheel, where the reporter compiled it."""
    origin = cell.case.origin
    for release in (
        context.index.pins_of(cell) if origin and not built_release(context, cell) else ()
    ):
        if origin and release.name == name_of(origin.package) and release.is_compiled:
            return release
    return None


def from_source(context: Context, start: Cell) -> list[Cell]:
    """Return cells that build what the reporter may have had, on the reporter's Python."""
    pins = [pin for pin in context.index.pins_of(start) if pin.name in named_packages(start)]
    if not (pins and context.claim) or built_release(context, start):
        return []
    own, stated = pins[0], context.stated_pythons(context.pythons.releases)
    if unbuilt_project(context, start):
        return [start.with_options(must_build=own.name)]
    cell = replace(start, choice=stated[0]) if stated else start
    if context.claim.packages.get(own.name):
        is_elsewhere = release_of(cell.choice).series != release_of(start.choice).series
        releases = [own] if is_elsewhere else []
    else:
        usable = context.index.usable(own.name)
        unbuilt = [release for release in context.index.releases(own.name) if release not in usable]
        releases = list(islice(coarse_to_fine(unbuilt), _SAMPLED))
    cells = []
    for release in (replace(release, may_build=True) for release in releases):
        if release.files_for(cell.choice):
            day = release.day_on(cell.choice)
            cells.append(with_release(cell, release).with_options(as_of=day))
    return cells


def with_newest_tools(context: Context, start: Cell) -> list[Cell]:
    """Build as pip would today. An old release otherwise gets the tools of its time."""
    pins = []
    for tool in (_CYTHON, "setuptools"):
        for release in _tools_allowed(context, start, tool)[-1:]:
            pins.append(f"{tool}=={release.version}")
    given = start.options.build_requirements
    return (
        [start.with_options(build_requirements=(*overridden(pins, given), *given))] if pins else []
    )


def vary_cython(context: Context, findings: Findings, failure: Failure) -> Iterator[Finding]:
    """Bisect the Cython that builds the project, if another than its own makes the failure go."""
    failing, cell = failure.sample, failure.sample.cell
    release = built_release(context, cell)
    if not (release or findings.ranges.is_explained):
        release = unbuilt_project(context, cell)
    if not (allowed := _tools_allowed(context, cell, _CYTHON, release)):
        return
    cell = cell.with_options(must_build=release.name) if release else cell
    pins = {name_of(line): pinned_version(line) for line in cell.options.build_requirements}
    day = tool_days(release.day if release else None, release_of(cell.choice), is_old=True)[0]
    by_then = [cython for cython in allowed if not day or (cython.day or "") <= day]
    own = context.index.release(_CYTHON, pins.get(_CYTHON)) or (by_then or allowed)[-1]
    cells = {}
    for cython in context.index.releases(_CYTHON, str(own.version)):
        if cython.wheels_for(cell.choice):
            pin = (f"{_CYTHON}=={cython.version}",)
            others = overridden(cell.options.build_requirements, pin)
            cells[cython.version] = cell.with_options(build_requirements=(*others, *pin))
    # The newest, and the last of the series before its own.
    older = [version for version in cells if version.release[:2] < own.version.release[:2]]
    rivals = [cells[version] for version in (max(cells), *older[-1:]) if version != own.version]
    experiments, runs = context.following(failing), runs_to_clear(failing)
    if own.version not in cells or not any(
        map(failure.is_gone_in, experiments.measure(rivals, runs, 0.3))
    ):
        return
    # A wheel or the shipped C may be another Cython's work, so its own must be seen to fail.
    if failure.is_in(experiments.measure([cells[own.version]], runs, 0.3)[0]):
        points = tuple(Point(name=str(version), cell=built) for version, built in cells.items())
        rules = replace(context.rules_for(failing), start=list(cells).index(own.version))
        axis = Axis(name=_CYTHON, points=points)
        yield BuiltWith(bisection=experiments.bisect(axis, rules, 0.6, cells[own.version]))


def _tools_allowed(
    context: Context, cell: Cell, tool: str, release: Published | None = None
) -> list[Published]:
    """Return the releases of a tool that the built project allows, or none if it has no need."""
    release, origin = release or built_release(context, cell), cell.case.origin
    if release:
        origin = Origin(package=f"{release.name}=={release.version}")
    elif not origin or name_of(origin.package) in named_packages(cell):
        return []
    try:
        assert origin
        declared = context.lab.source_tree(origin).build_requirements
    except CellStopped:
        return []
    wanted = [Requirement(line).specifier for line in declared if name_of(line) == tool]
    return [
        release
        for release in (context.index.releases(tool) if wanted else ())
        if release.version in wanted[0] and release.wheels_for(cell.choice)
    ]
