"""Choosing a Python for each mode, and building the project for it."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.plan import plan, published_repros
from crashmatrix.engine.sampler import Sampler
from crashmatrix.environments.resolve import resolver_for
from crashmatrix.investigate.stress.confirm import BuiltProject
from crashmatrix.investigate.stress.explorers import EXPLORERS, script_cell
from crashmatrix.investigate.stress.records import Hindrance
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import UsageError
from crashmatrix.model.requirements import name_of
from crashmatrix.model.results import CellResult
from crashmatrix.model.versions import Release
from crashmatrix.model.vocabulary import Check, Outcome, StressMode
from crashmatrix.runtimes.host import why_unconfinable
from crashmatrix.runtimes.selection import needs_container
from crashmatrix.store.services import Services
from crashmatrix.store.threads import in_threads
from crashmatrix.workflows.isolation import Isolation, first_available
from crashmatrix.workflows.stress.request import StressRequest

# A project may not build on the newest Python yet.
_TRIES = 4
# The last series whose collector runs inside an allocation, which shows the most.
_SERIES_FOR_GC = "3.11"
# A function that ends in a call would leave the stack, and its crash would seem to be CPython's.
_NO_TAIL_CALLS = ("-fno-optimize-sibling-calls",)
_WITH_TESTS = {explorer.mode for explorer in EXPLORERS if explorer.unit == "test"}
_IMPORT = """\
import importlib, sys
assert sys.version_info >= (3, 9), "stress needs Python 3.9 or newer"
errors = []
for name in {names!r}:
    try:
        importlib.import_module(name)
        print("imported", name)
    except Exception as error:
        errors.append(error)
if errors and len(errors) == {count}:
    raise errors[0]
"""


class Obstacle(msgspec.Struct, frozen=True):
    hindrance: Hindrance
    detail: str = ""
    result: CellResult | None = None


class Targets:
    """Builds the project for as few Pythons as the modes need."""

    def __init__(self, services: Services, sampler: Sampler, request: StressRequest) -> None:
        self._services, self._sampler = services, sampler
        self._resolver = resolver_for(services, ())
        self._request = request = _isolated(services, request)
        self._published = published_repros(services, request.selection, request.options)
        self._is_chosen = bool(request.selection.entry.python or request.selection.entry.image)
        self._cells = self._plan(request.selection.entry.python)
        if self._is_chosen and len({_is_free_threaded(cell) for cell in self._cells}) < len(
            self._cells
        ):
            raise UsageError("stress takes one Python, and one more that is free-threaded")
        self._built: dict[str, BuiltProject | Obstacle] = {}

    @property
    def suite(self) -> Cell:
        return self._cells[0]

    def for_modes(self, modes: Sequence[StressMode]) -> dict[StressMode, BuiltProject | Obstacle]:
        def work(mode: StressMode) -> tuple[StressMode, BuiltProject | Obstacle]:
            return mode, self._first_built(self._cells_for(mode), needs_tests=mode in _WITH_TESTS)

        # Each of these needs a build of its own.
        apart = [mode for mode in modes if mode in (StressMode.GC, StressMode.THREADS)]
        first = [mode for mode in modes if mode not in apart][:1]
        dict(in_threads(work, [*first, *apart], self._request.jobs))
        return dict(map(work, modes))

    def _plan(self, pythons: tuple[str, ...]) -> list[Cell]:
        request = self._request
        # Naming a check keeps the sets of a matrix.toml from applying.
        entry = replace(request.selection.entry, python=pythons, check=(Check.NONE,))
        selection = replace(request.selection, entry=entry)
        options = replace(request.options, timeout=None, project_cflags=_NO_TAIL_CALLS)
        return plan(selection, options, self._resolver.resolve, self._published)

    def _cells_for(self, mode: StressMode) -> list[Cell]:
        """Return the cells on which the mode could run, the best first."""
        cells = list(reversed(self._cells))
        usual = [cell for cell in cells if not _is_free_threaded(cell)]
        if mode is StressMode.THREADS:
            if self._is_chosen and len(usual) < len(cells):
                return [cell for cell in cells if cell not in usual]
            versions = [cell.choice.version for cell in usual if cell.choice.version]
            series = [f"{release.series}t" for release in versions if release.can_be_free_threaded]
            twins = [cell for name in series for cell in self._plan((name,))]
            # A source build would take many minutes.
            twins = [cell for cell in twins if cell.choice.provider != "source"]
            return twins or [cell for cell in usual if not cell.choice.version]
        best = [cell for cell in usual if cell.choice.request.python == _SERIES_FOR_GC]
        return (best if mode is StressMode.GC else []) + (usual or cells)[:_TRIES]

    def _first_built(self, cells: list[Cell], *, needs_tests: bool) -> BuiltProject | Obstacle:
        obstacles = []
        for cell in cells:
            if cell.id not in self._built:
                self._built[cell.id] = self._build(cell)
            built = self._built[cell.id]
            if isinstance(built, BuiltProject) and needs_tests:
                built = self._obstacle_for_tests(built) or built
            if isinstance(built, BuiltProject):
                return built
            obstacles.append(built)
            is_pure = built.hindrance is Hindrance.NO_NATIVE_CODE and not built.detail
            if is_pure or built.hindrance is Hindrance.NO_TESTS:
                break
        return most_telling(obstacles)

    def _obstacle_for_tests(self, target: BuiltProject) -> Obstacle | None:
        """Install what the tests need, which may not exist for this Python."""
        suite = target.suite
        if suite.case.suite and not suite.case.suite.has_tests:
            return Obstacle(Hindrance.NO_TESTS)
        cell = script_cell(suite, "requirements", "")
        repro = replace(cell.repro, dependencies=suite.repro.dependencies)
        result = self._sampler.measure(replace(cell, repro=repro))
        if result.outcome is Outcome.PASS:
            return None
        return Obstacle(Hindrance.DID_NOT_START, f"on {target.python}, {result.message}", result)

    def _build(self, suite: Cell) -> BuiltProject | Obstacle:
        if not (suite.case.suite and suite.case.suite.project):  # a package that was not fetched
            result = self._sampler.measure(suite)
            return Obstacle(Hindrance.NOT_BUILT, result.message, result)
        if not self._request.unconfined and not needs_container(suite.choice.request):
            suite = suite.with_options(confined=True)
        label = suite.choice.request.label
        result = self._sampler.measure(script_cell(suite, "build", ""))
        if result.outcome is not Outcome.PASS:
            is_unavailable = result.outcome is Outcome.UNAVAILABLE
            hindrance = Hindrance.UNAVAILABLE if is_unavailable else Hindrance.NOT_BUILT
            return Obstacle(hindrance, f"on {label}, {result.message}", result)
        if not result.extensions:
            return Obstacle(Hindrance.NO_NATIVE_CODE, "; ".join(result.caveats[:-1]), result)
        script = _IMPORT.format(names=result.extensions, count=len(result.extensions))
        result = self._sampler.measure(script_cell(suite, "import", script))
        if result.outcome is not Outcome.PASS:
            ending = result.message or result.signature
            return Obstacle(Hindrance.NOT_BUILT, f"on {label}, importing it gives {ending}", result)
        lines = result.stdout.splitlines()
        imported = tuple(name for name in result.extensions if f"imported {name}" in lines)
        for name in sorted(set(result.extensions) - set(imported)):
            self._services.progress.note(f"{name} cannot be imported on {label}, and is left out")
        name = name_of(suite.repro.name)
        distribution = name if name in result.projects else next(iter(result.projects))
        return BuiltProject(
            suite=suite, survey=result, distribution=distribution, extensions=imported
        )


def most_telling(obstacles: Sequence[Obstacle]) -> Obstacle:
    """Return the first obstacle that is in the project, rather than a Python that is missing."""
    if not obstacles:
        return Obstacle(Hindrance.NO_FREE_THREADING)
    return min(obstacles, key=lambda obstacle: obstacle.hindrance is Hindrance.UNAVAILABLE)


def _is_free_threaded(cell: Cell) -> bool:
    release: Release | None = cell.choice.version
    return bool(release and release.free_threaded)


def _isolated(services: Services, request: StressRequest) -> StressRequest:
    """Methods are called blindly, so where nothing can be confined the cells go into containers."""
    entry = request.selection.entry
    if request.unconfined or entry.container or entry.image:
        return request
    match first_available(services, Isolation.CONFINED, Isolation.CONTAINER):
        case Isolation.CONFINED:
            return request
        case Isolation.CONTAINER:
            services.progress.note(
                "this kernel cannot confine the project, so it runs in containers"
            )
            selection = replace(request.selection, entry=replace(entry, container=True))
            return replace(request, selection=selection)
        case Isolation.NONE:
            raise UsageError(
                "the project's functions would be called blindly with your rights, since no "
                "container engine answers and nothing can confine them: "
                f"{why_unconfinable(services)}. If none of them can do harm, give --unconfined"
            )
