"""Building releases from source: where that may bring the failure out, and with other Cythons."""

from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace
from packaging.requirements import Requirement

from crashmatrix.environments.projects.confined_builds import tool_days
from crashmatrix.investigate.axes.published import (
    PublishedRelease,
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
# So many earlier series of Cython are tried, each at the cost of a build.
_OLDER_CYTHONS = 4


def built_release(context: Context, cell: Cell) -> PublishedRelease | None:
    """Return the release that the cell builds from source, if it does."""
    for release in context.index.pins_of(cell) if cell.options.builds_sdists else ():
        is_built = release.name == cell.options.must_build or not release.wheels_for(cell.choice)
        if is_built and release.name in named_packages(cell):
            return release
    return None


def unbuilt_project(context: Context, cell: Cell) -> PublishedRelease | None:
    """Return the project's release if its tests run on a wheel, where the reporter compiled it."""
    origin = cell.case.origin
    if not origin or built_release(context, cell):
        return None
    for release in context.index.pins_of(cell):
        if release.name == name_of(origin.package) and release.is_compiled:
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
        releases = list(islice(coarse_to_fine(context.index.unusable(own.name)), _SAMPLED))
    cells = []
    for release in (replace(release, may_build=True) for release in releases):
        if release.files_for(cell.choice):
            day = release.day_on(cell.choice)
            cells.append(with_release(cell, release).with_options(as_of=day))
    return cells


def with_other_tools(context: Context, start: Cell) -> list[Cell]:
    """Build with the report's tools, then with today's. An old release otherwise gets its own."""
    release = built_release(context, start) or unbuilt_project(context, start)
    stated, newest = [], []
    for tool in (_CYTHON, "setuptools"):
        allowed = _tools_allowed(context, start, tool, release)
        reported = context.index.release(tool, context.subject.packages.listed.get(tool))
        if reported and reported in allowed:
            stated.append(f"{tool}=={reported.version}")
        if allowed and (tool == _CYTHON or start.options.must_build):
            newest.append(f"{tool}=={allowed[-1].version}")
    cell = start.with_options(must_build=release.name) if release else start
    given, cells = start.options.build_requirements, []
    for pins in filter(None, [stated, newest]):
        cells.append(cell.with_options(build_requirements=(*overridden(pins, given), *given)))
    return cells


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
    last_of_series = {version.release[:2]: version for version in cells}
    older = [last for series, last in last_of_series.items() if series < own.version.release[:2]]
    rivals = [*reversed(older[-_OLDER_CYTHONS:]), *list(cells)[-1:]]
    experiments, runs = context.following(failing), runs_to_clear(failing)
    samples = (experiments.measure([cells[version]], runs, 0.3)[0] for version in rivals)
    if not any(map(failure.is_gone_in, samples)):
        return
    # A wheel or the shipped C may be another Cython's work, so one must be seen to fail.
    for version in (own.version, allowed[-1].version):
        if version in cells and failure.is_in(experiments.measure([cells[version]], runs, 0.3)[0]):
            points = tuple(Point(name=str(name), cell=built) for name, built in cells.items())
            rules = replace(context.rules_for(failing), start=list(cells).index(version))
            axis = Axis(name=_CYTHON, points=points)
            yield BuiltWith(bisection=experiments.bisect(axis, rules, 0.6, cells[version]))
            return


def _tools_allowed(
    context: Context, cell: Cell, tool: str, release: PublishedRelease | None = None
) -> list[PublishedRelease]:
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
