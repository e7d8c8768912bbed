"""Floating versions, resolved once for all the machines that share a run."""

import sys
import time
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec.structs import replace
from packaging.version import Version

from crashmatrix.config.request import Request
from crashmatrix.config.selection import Selection
from crashmatrix.engine.plan import plan, published_repros
from crashmatrix.environments.package_sources import sources_of
from crashmatrix.environments.resolve import resolver_for
from crashmatrix.model.cells import Cell, CellOptions, Choice
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import CellStopped, Unsupported, UsageError
from crashmatrix.model.package_sources import PackageSources
from crashmatrix.model.privacy import shareable_requirement
from crashmatrix.model.requirements import constraints_in_force, is_local, name_of
from crashmatrix.model.versions import SpecKind, is_path, parse_python
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.store.channels.package_index import check_access
from crashmatrix.store.channels.uv_pip import UvPip
from crashmatrix.store.services import Services

_SAME_OPTIONS = "give `list --write-pins` and `run --pins` the same repros and options"


class Ceiling(msgspec.Struct, frozen=True):
    """The newest packages that `requirements` could mean for a series when the run was planned.

    An upper limit and not an exact version: which wheel fits is known only to the machine that
    has the interpreter, and a pin that it could not meet would read as `unsupported`.
    """

    series: str
    requirements: tuple[str, ...]
    constraints: tuple[str, ...]


class Pins(msgspec.Struct, frozen=True, kw_only=True):
    planned: float
    # By the label of the request. None are left of a `prerelease` while there is no such thing.
    choices: dict[str, list[Choice]]
    ceilings: tuple[Ceiling, ...]
    # The ids of the whole run, which is how a lost shard is noticed.
    cells: tuple[str, ...]
    # The release of each published package that is tested, by its requirement.
    published: dict[str, str] = {}

    def limiting(self, cells: Iterable[Cell]) -> list[Cell]:
        """Return the cells, each with the version ceilings that were pinned for it."""
        limits = {
            (ceiling.series, ceiling.requirements): ceiling.constraints for ceiling in self.ceilings
        }
        return [replace(cell, ceilings=limits.get(_ceiling_key(cell), ())) for cell in cells]


def pin(services: Services, selection: Selection, options: CellOptions) -> tuple[list[Cell], Pins]:
    """Plan a run for other machines, and record what each floating version means now.

    Runtimes are not checked: those machines may have a container engine that this one lacks.
    """
    resolver = resolver_for(services, selection.load_matrix().providers, check_runtimes=False)
    choices: dict[str, list[Choice]] = {}

    def resolve(request: EnvRequest) -> list[Choice]:
        found = resolver.resolve(request)
        if asks_for_prerelease(request) and found[0].outcome is Outcome.UNAVAILABLE:
            services.progress.note(f"leaving out {request.label}: no provider has one at present")
            found = []
        return choices.setdefault(request.label, found)

    planned = time.time()
    cells = plan(selection, options, resolve, published_repros(services, selection, options))
    suites = (cell.case.suite for cell in cells)
    published = {suite.published: suite.version for suite in suites if suite and suite.version}
    ceilings = () if services.settings.offline else _ceilings(services, cells)
    ids = tuple(cell.id for cell in cells)
    return cells, Pins(
        planned=planned, choices=choices, ceilings=ceilings, cells=ids, published=published
    )


def plan_from_pins(services: Services, request: Request, pins: Pins, path: Path) -> list[Cell]:
    selection, options = request.selection, request.options

    def resolve(request: EnvRequest) -> list[Choice]:
        if request.label not in pins.choices:
            wanted = request.label or "the default series"
            raise UsageError(f"{path} has no pin for {wanted}; {_SAME_OPTIONS}")
        # An axis that the planning machine left open may mean something else on this one.
        return [
            replace(choice, request=replace(request, python=choice.request.python))
            for choice in pins.choices[request.label]
        ]

    published = published_repros(services, selection, options, pins.published)
    cells = plan(selection, options, resolve, published)
    if unplanned := {cell.id for cell in cells}.difference(pins.cells):
        raise UsageError(f"{path} does not have the cell {min(unplanned)}; {_SAME_OPTIONS}")
    return pins.limiting(cells)


def asks_for_prerelease(request: EnvRequest) -> bool:
    python = request.python
    return bool(python and not is_path(python) and parse_python(python).kind is SpecKind.PRERELEASE)


def write_pins(path: Path, pins: Pins) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(msgspec.json.format(msgspec.json.encode(pins)) + b"\n")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error


def read_pins(path: Path) -> Pins:
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig", errors="replace"), type=Pins)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not a file of `list --write-pins`: {error}") from error


def _ceiling_key(cell: Cell) -> tuple[str, tuple[str, ...]]:
    release = cell.choice.version
    return release.series if release else "", tuple(map(shareable_requirement, cell.packages()[0]))


def _ceilings(services: Services, cells: Iterable[Cell]) -> tuple[Ceiling, ...]:
    """Find the newest allowed packages for each series and set of requirements.

    Skip paths, images and local projects, whose versions are unknown until they run or build.
    """
    ceilings = []
    wanted = {_ceiling_key(cell): cell for cell in cells}
    for (series, shared), cell in wanted.items():
        requirements = cell.packages()[0]
        if not (series and requirements) or any(map(is_local, requirements)):
            continue
        what = f"the newest {', '.join(dict.fromkeys(map(name_of, requirements)))} for {series}"
        try:
            newest = _newest(services, sources_of(services, cell), what, series, requirements)
        except CellStopped as stop:
            services.progress.note(f"each machine will choose {what} by itself: {stop}")
        else:
            ceilings.append(Ceiling(series, shared, newest))
    return tuple(ceilings)


def _newest(
    services: Services,
    sources: PackageSources,
    what: str,
    series: str,
    requirements: tuple[str, ...],
) -> tuple[str, ...]:
    in_force = constraints_in_force(sources.constraints, requirements)
    constraints = [constraint.requirement for constraint in in_force]

    def fetch() -> tuple[str, ...]:
        check_access(services, sources, requirements)
        # The series' last patch release, so that no `requires-python` lowers a ceiling.
        version = f"{series}.99"
        markers = {"python_version": series, "python_full_version": version}
        arguments = ("--python", sys.executable, "--python-version", version)
        uv_pip = UvPip(services, sources, markers)
        try:
            listed = uv_pip.compile(requirements, constraints, arguments, {})
        except Unsupported:
            return ()  # the cells find that out for themselves, and say why
        exact = (line.split("==") for line in listed if "==" in line and "@" not in line)
        return tuple(f"{name}<={Version(version).public}" for name, version in exact)

    inputs = (requirements, constraints, sources.identity)
    return services.listings.get(what, inputs, tuple[str, ...], fetch)
