"""The ways to look for a failure: the nearest to the report first, then those that bring one out.

What was guessed from the report only orders these. Interpreters and releases are looked up when
their turn comes.
"""

from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.evidence import Evidence, exception_name
from crashmatrix.investigate.axes.published import PublishedRelease, coarse_to_fine, with_version
from crashmatrix.investigate.bisect.search import Rules
from crashmatrix.investigate.conditions import (
    CONDITIONS,
    DEBUG_BUILD,
    GIL_KEPT_OFF,
    Condition,
    InterpreterSetting,
    Variable,
    layouts_of,
    under_valgrind,
)
from crashmatrix.investigate.findings import Approach
from crashmatrix.investigate.pythons import SOURCE, ends_of, nearest_to, release_of
from crashmatrix.model.cells import Cell, Choice, target_of
from crashmatrix.model.requirements import name_of
from crashmatrix.model.vocabulary import Arch, Check, Outcome
from crashmatrix.reading.claim import Claim
from crashmatrix.reading.symptoms import NO_CRASH
from crashmatrix.reading.versions import is_version
from crashmatrix.workflows.triage.context import Context
from crashmatrix.workflows.triage.steps.builds import (
    from_source,
    unbuilt_project,
    with_other_tools,
)
from crashmatrix.workflows.triage.steps.packages import conda_packages_of

# So many other releases of a package are tried at first, and at all if the report names one.
_COARSE, _NEAR = 32, 6
# And so many under valgrind.
_CHECKED = 3
# A report that lists more packages than this has dumped its whole environment.
MAX_LISTED = 15


class PlannedAttempt(msgspec.Struct, frozen=True):
    """An attempt that is yet to be made."""

    approach: Approach
    cells: list[Cell]
    runs: int
    conditions: tuple[Condition, ...] = ()
    # Of the time that is left.
    share: float = 0.4


class Planner:
    def __init__(self, context: Context, start: Cell) -> None:
        self._context, self._start, self._claim = context, start, context.claim or Claim()
        self._runs, self._many = start.repeat, max(start.repeat, Rules().blind_runs)
        self._pins = context.index.pins_of(start) if context.claim else []
        # With packages, every other Python is another installation, so few are tried.
        self._has_packages = bool(context.claim and (any(start.packages()) or self._claim.packages))
        self._releases = context.index.pythons_for(self._pins)

    def quick(self) -> Iterator[PlannedAttempt]:
        """Yield the attempts that follow the report: its versions, its conditions, the ends."""
        context, start, releases = self._context, self._start, self._releases
        stated = [*context.stated_pythons(releases), *context.mentioned_pythons(releases)]
        claimed = context.claimed_conditions()
        together_then_each = [claimed, *([condition] for condition in claimed if claimed[1:])]
        if start.case.origin:  # a whole suite is too slow to be run on other versions first
            yield from map(self._under, together_then_each)
        if self._has_packages:
            elsewhere = self._on(choice for choice in stated if choice != start.choice)
            runs = 1 if start.case.origin or start.options.must_build else 3
            cells = [start, *self._with_other_stated_versions(), *elsewhere]
            yield PlannedAttempt(Approach.AS_GIVEN, cells, max(self._runs, runs))
        else:
            yield PlannedAttempt(Approach.AS_GIVEN, self._on(stated) or [start], self._runs)
        yield from map(self._under, together_then_each)
        if unbuilt_project(context, start):
            yield PlannedAttempt(Approach.FROM_SOURCE, from_source(context, start), self._runs)
        if start.options.must_build or start.case.origin:
            yield PlannedAttempt(Approach.NEWEST_BUILD_TOOLS, with_other_tools(context, start), 1)
        if not self._has_packages:
            yield PlannedAttempt(
                Approach.AS_GIVEN, self._on([*stated, start.choice, *ends_of(releases)]), 1
            )
        elif not (self._is_stated and self._has_passed):
            others = self._with_other_releases()[: _NEAR if self._is_stated else _COARSE]
            yield PlannedAttempt(Approach.OTHER_RELEASES, others, self._runs)
            yield from () if self._is_stated else self._without_wheels()

    def thorough(self) -> Iterator[PlannedAttempt]:
        """Yield the attempts that take many runs or downloads, the likeliest to pay first."""
        context, start, claim = self._context, self._start, self._claim
        claimed = context.claimed_conditions()
        if Outcome.SANITIZER in claim.symptoms:
            yield self._under_valgrind()
        if DEBUG_BUILD in claimed:
            yield self._on_a_debug_build_from_source(share=0.8)
        yield from self._with_other_versions()
        for condition in context.claimed_conditions(doubtful=True):
            yield self._under([condition])
        if claim.symptom in NO_CRASH:  # no allocator, layout or check brings that out
            runs = 1 if claim.symptom == Outcome.BUILD_ERROR else 10
            yield PlannedAttempt(Approach.REPEATED, [start], runs, share=0.2)
            return
        as_claimed, plans = self._under(claimed), []
        yield replace(as_claimed, cells=as_claimed.cells[:2], runs=self._many, share=0.2)
        for condition in CONDITIONS:
            is_cheap = isinstance(condition.setting, Variable) or not self._has_packages
            if condition.exposes and is_cheap and condition not in claimed:
                yield (plan := self._under([condition]))
                plans.append(plan)
        yield self._with_the_gil_kept_off()
        few = [start] if self._has_packages else self._on(self._likeliest(self._releases))
        yield PlannedAttempt(
            Approach.LAYOUTS, [moved for cell in few for moved in layouts_of(cell)], 1
        )
        yield PlannedAttempt(Approach.REPEATED, few, self._many, share=0.3)
        for plan in plans:
            # Threads that run side by side make for flaky crashes.
            racy = [cell for cell in plan.cells if target_of(cell.choice.request).free_threaded]
            yield replace(plan, cells=racy, runs=self._many)
        yield self._under_valgrind()
        if not self._has_packages:
            yield self._on_a_debug_build_from_source(share=0.4)

    @property
    def _is_stated(self) -> bool:
        return any(self._claim.packages.get(pin.name) for pin in self._pins[:1])

    @property
    def _has_passed(self) -> bool:
        sample = self._context.seeking(self._start).sample(self._start)
        return bool(sample.standing.count(Evidence.CLEAN))

    def _on(self, choices: Iterable[Choice]) -> list[Cell]:
        return [replace(self._start, choice=choice) for choice in dict.fromkeys(choices)]

    def _likeliest(self, choices: list[Choice]) -> list[Choice]:
        """Return the reporter's release and the ends of each series; with packages, just one."""
        if self._has_packages:
            return nearest_to(self._start.choice.release, choices)[:1] or choices[-1:]
        return [*self._context.stated_pythons(choices), *ends_of(choices)]

    def _everywhere(self) -> list[Choice]:
        """Return the Pythons to try, the likeliest first. A stated series spares the others."""
        choices = self._releases
        stated = {release_of(choice).series for choice in self._context.stated_pythons(choices)}
        middle = [choice for choice in choices if release_of(choice).series in stated]
        return [*self._likeliest(choices), *reversed(middle or choices)]

    def _with_other_versions(self) -> Iterator[PlannedAttempt]:
        if not self._has_packages:
            yield PlannedAttempt(Approach.AS_GIVEN, self._on(self._everywhere()), self._runs)
            return
        # A library may use another package only where it finds one installed.
        yield PlannedAttempt(Approach.LISTED_PACKAGES, self._with_listed_packages(), self._runs)
        yield from self._without_wheels()
        others = self._with_other_releases()[: _NEAR if self._is_stated else None]
        yield PlannedAttempt(Approach.OTHER_RELEASES, others, self._runs, share=0.6)
        if not conda_packages_of(self._start):
            series = self._context.index.series_for(self._pins)
            own = release_of(self._start.choice).series
            ends = [end for end in (*series[-1:], *series[:1]) if release_of(end).series != own]
            yield PlannedAttempt(Approach.OTHER_PYTHONS, self._on(ends), self._runs)

    def _without_wheels(self) -> Iterator[PlannedAttempt]:
        built = from_source(self._context, self._start)
        yield PlannedAttempt(Approach.FROM_SOURCE, built, self._runs)
        yield PlannedAttempt(Approach.DISTRIBUTIONS_PYTHON, self._on_the_systems(), self._runs)

    def _on_the_systems(self) -> list[Cell]:
        """Try again on a distribution's Python what ended in a MemoryError.

        A size that is read from the wrong place is often an address. That of a distribution's
        Python is low enough to be allocated, and the program then goes on to crash.
        """
        cells = []
        for sample in self._context.seeking(self._start).samples():
            if sample.was_tried and exception_name(sample.result) == "MemoryError":
                pythons = self._context.pythons.of_the_system(sample.cell.choice)
                cells += [replace(sample.cell, choice=python) for python in pythons]
        return cells[:_NEAR]

    def _with_releases(self, releases: Iterable[PublishedRelease | None]) -> list[Cell]:
        index, kept = self._context.index, self._context.options.requirements
        others = [release for release in dict.fromkeys(releases) if release not in self._pins]
        cells = [index.as_released(self._start, other, kept) for other in others if other]
        return list(filter(None, cells))

    def _with_other_stated_versions(self) -> list[Cell]:
        """Try each version that the report gives, since which of them fails is only a guess."""
        releases = []
        for name in map(name_of, self._start.packages()[0]):
            for version in self._claim.versions.get(name, ())[:_NEAR]:
                releases.append(self._context.index.release(name, version))
        return self._with_releases(releases)

    def _with_other_releases(self) -> list[Cell]:
        given = map(name_of, self._context.options.requirements)
        if not self._pins or (self._is_stated and self._pins[0].name in given):
            return []
        own = self._pins[0]
        stated = self._claim.packages.get(own.name)
        around = stated if stated and is_version(stated) else str(own.version)
        usable = self._context.index.usable(own.name, around)
        newer = [release for release in usable if release.version > own.version]
        older = [release for release in usable if release.version < own.version]
        neighbors = [*newer[:1], *older[-1:]] if self._is_stated else []
        return self._with_releases([*neighbors, *coarse_to_fine(usable)])

    def _with_listed_packages(self) -> list[Cell]:
        """Add the other native packages that the report lists, unless its code runs unconfined."""
        if self._context.allowed is not None:
            return []
        cell = self._start
        for release in unused_packages(self._context, cell):
            cell = with_version(cell, release.name, release.version)
        return [] if cell is self._start else [cell]

    def _under(self, conditions: Sequence[Condition]) -> PlannedAttempt:
        """Plan runs with all these conditions, or none if they are not to be had."""
        start, settings = self._start, [condition.setting for condition in conditions]
        plan = PlannedAttempt(Approach.CONDITIONS, [], self._runs, tuple(conditions))
        if all(setting.holds(start) for setting in settings):
            return plan
        if kinds := [setting for setting in settings if isinstance(setting, InterpreterSetting)]:
            served, refused = self._context.pythons.of_kind(kinds)
            served = [choice for choice in served if self._can_run_on(choice)]
            # Where an outage leaves none, its cell shows that this was not tried.
            errors = [choice for choice in refused if choice.outcome is Outcome.ERROR]
            likeliest = self._likeliest(served)
            if likeliest and self._has_packages:
                # With only one release tried, its provider may be out of reach.
                likeliest += self._context.pythons.of_the_system(likeliest[0])
            cells = self._on(likeliest or errors[:1])
        else:
            cells = [start] if self._has_packages else self._on(self._everywhere())
        for setting in settings:
            if isinstance(setting, Variable):
                cells = list(filter(None, [setting.switched(cell, on=True) for cell in cells]))
        return replace(plan, cells=cells)

    def _can_run_on(self, python: Choice) -> bool:
        has_wheels = all(pin.files_for(python) for pin in self._pins)
        return has_wheels and can_compile_on(replace(self._start, choice=python))

    def _with_the_gil_kept_off(self) -> PlannedAttempt:
        """Run again where a module turned the GIL back on, which hides any race."""
        experiments = self._context.seeking(self._start)
        cells = []
        for sample in experiments.samples():
            if sample.result.gil_enabled and not sample.result.check:
                cells.append(GIL_KEPT_OFF.switched(sample.cell, on=True))
        conditions = tuple(entry for entry in CONDITIONS if entry.setting is GIL_KEPT_OFF)
        return PlannedAttempt(
            Approach.CONDITIONS, list(filter(None, cells)), self._many, conditions
        )

    def _under_valgrind(self) -> PlannedAttempt:
        if self._start.check is not Check.NONE or self._claim.symptoms == (Outcome.TIMEOUT,):
            cells = []
        elif self._has_packages:
            others = [] if self._is_stated else self._with_other_releases()[:_CHECKED]
            cells = [self._start, *others]
        else:
            stated = self._context.stated_pythons(self._releases)
            series = nearest_to(release_of(stated[0]).series, self._releases) if stated else []
            cells = self._on([*stated, *series] or ends_of(self._releases))
        return PlannedAttempt(Approach.MEMORY_CHECK, list(map(under_valgrind, cells)), 1, share=0.6)

    def _on_a_debug_build_from_source(self, share: float) -> PlannedAttempt:
        """Build the reporter's release, a later one of its series, or the newest.

        Plan nothing if a prebuilt debug build has served as well.
        """
        context, setting = self._context, DEBUG_BUILD.setting
        assert isinstance(setting, InterpreterSetting)
        wanted = self._releases[::-1]
        stated = context.stated_pythons(self._releases)
        if stated and DEBUG_BUILD in context.claimed_conditions():
            series, later = release_of(stated[0]).series, wanted[wanted.index(stated[0]) :: -1]
            wanted = [choice for choice in later if release_of(choice).series == series]
        samples = context.seeking(self._start).samples()
        ran = [sample.cell for sample in samples if sample.standing.has_run]
        covered = {cell.choice.release for cell in ran if setting.holds(cell)}
        built = None
        if covered.isdisjoint(choice.release for choice in wanted):
            requests = (setting.request_for(choice, on=True) for choice in wanted)
            built = context.pythons.from_provider(SOURCE, requests)
        cells = self._on([built] if built else [])
        return PlannedAttempt(Approach.CONDITIONS, cells, self._runs, (DEBUG_BUILD,), share)


def can_compile_on(cell: Cell) -> bool:
    """Tell whether the cell's native code can be built.

    A stranger's is compiled only in a container, and one for arm64 cannot compile.
    """
    request = cell.choice.request
    is_strangers = cell.options.wheels_only and request.container and cell.case.native
    return not (is_strangers and request.arch is Arch.AARCH64)


def unused_packages(context: Context, cell: Cell) -> list[PublishedRelease]:
    """Return the native packages that the report names and the cell lacks."""
    listed, sample = context.subject.packages.listed, context.seeking(cell).sample(cell)
    if len(listed) > MAX_LISTED or not sample.standing.runs:
        return []
    releases = []
    for name, version in listed.items():
        release = None if name in sample.result.packages else context.index.release(name, version)
        if release and release.is_compiled and release.files_for(cell.choice):
            releases.append(release)
    return releases
