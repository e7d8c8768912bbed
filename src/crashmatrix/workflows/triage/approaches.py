"""The ways to look for a crash: the nearest to the report first, then those that bring one out.

Interpreters and releases are looked up only when their turn comes.
"""

from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.evidence import Evidence
from crashmatrix.investigate.bisect.search import Rules
from crashmatrix.model.cells import Cell, Choice, target_of
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.requirements import name_of
from crashmatrix.model.vocabulary import Build, Check, Outcome
from crashmatrix.workflows.triage import variants
from crashmatrix.workflows.triage.environments import (
    SOURCE,
    from_provider,
    of_one_provider,
    prebuilt,
    release_of,
)
from crashmatrix.workflows.triage.experiments import Experiments
from crashmatrix.workflows.triage.ground import (
    Ground,
    mentioned_among,
    stated_among,
    stated_release,
)
from crashmatrix.workflows.triage.stock import Published, Stock, coarse_to_fine

AS_GIVEN = "as given"
AS_REPORTED = "as reported"
WITH_VALGRIND = "with --check memory"
_HOOKED = "with PYTHONMALLOC=debug"
_MOVED = "with other path lengths and flags"
# So many other releases of a package are tried at first, and at all if the report names one.
_COARSE, _NEAR = 32, 6
# And so many under valgrind.
_CHECKED = 3


class Approach(msgspec.Struct, frozen=True):
    name: str
    # All releases of its kind of interpreter, oldest first.
    releases: list[Choice]
    cells: list[Cell]
    runs: int
    # It adds no setting of its own.
    is_plain: bool = False
    is_quick: bool = False
    # Of the time that is left.
    share: float = 0.4


def approaches(experiments: Experiments, given: Cell, ground: Ground) -> Iterator[Approach]:
    ways = _Ways(experiments, given, ground)
    kind = ground.reported if given.choice in ground.reported else ground.releases
    stock = Stock(experiments.lab, kind, ground.options.requirements)
    pins = stock.pins_of(given) if ground.is_report else []
    return ways.for_a_package(stock, pins) if pins else ways.for_python()


class _Ways:
    def __init__(self, experiments: Experiments, given: Cell, ground: Ground) -> None:
        self._experiments, self._resolver = experiments, experiments.lab.resolver
        self._given, self._ground, self._claim = given, ground, ground.claim
        self._runs, self._many = given.repeat, max(given.repeat, Rules().blind_runs)

    def for_python(self) -> Iterator[Approach]:
        given, runs = self._given, self._runs
        releases, reported = self._ground.releases, self._ground.reported
        ends, stated = variants.ends_of(releases), stated_among(self._claim, reported)
        if reported != releases:
            cells = self._on([*stated, *variants.ends_of(reported)])
            yield Approach(AS_REPORTED, reported, cells, runs, is_plain=True, is_quick=True)
        named = [*stated_among(self._claim, releases), *mentioned_among(self._claim, releases)]
        first = [*named, *({given.choice} & {*releases}), *ends]
        yield Approach(AS_GIVEN, releases, self._on(first), 1, is_plain=True, is_quick=True)
        checked = self._with_valgrind(releases, self._on([*named, *self._likeliest_ends(ends)]))
        if Outcome.SANITIZER in self._claim.symptoms:
            yield checked
        if self._claim.build is Build.DEBUG and reported == releases:
            yield from self._on_debug_from_source(releases, share=0.8)
        yield Approach(AS_GIVEN, releases, self._everywhere(releases), runs, is_plain=True)
        yield Approach("repeated as reported", reported, self._on(stated), self._many)
        if hooked := variants.hooked(given):
            yield Approach(_HOOKED, releases, self._everywhere(releases, hooked), runs)
        yield (debug := self._on_debug(releases))
        yield (last := self._free_threaded(releases))
        if any(each.result.gil_enabled for each in self._experiments.samples()):
            yield (last := self._with_gil_kept_off(last.releases or releases))
        moved = [each for cell in self._on(first) for each in variants.layouts_of(cell)]
        yield Approach(_MOVED, releases, moved, 1)
        yield Approach("repeated", releases, self._on(ends), self._many)
        free = [each for each in last.cells if each.choice in variants.ends_of(last.releases)]
        yield Approach("repeated, free-threaded", last.releases, free, self._many)
        if Outcome.SANITIZER not in self._claim.symptoms:
            yield checked
        if not any(self._experiments.sample(each).standing.has_run for each in debug.cells):
            yield from self._on_debug_from_source(releases, share=0.4)

    def for_a_package(self, stock: Stock, pins: list[Published]) -> Iterator[Approach]:
        given, runs, kind, own = self._given, self._runs, stock.pythons, pins[0]
        name, stated = f"with other releases of {own.name}", self._claim.packages.get(own.name)
        usable = stock.usable(own.name, stated)
        mentioned = [stock.release(own.name, each) for each in self._claim.other_versions]
        beside = [e for e in usable if e.version > own.version][:1] + [
            e for e in usable if e.version < own.version
        ][-1:]
        order = [*filter(None, mentioned), *(beside if stated else ()), *coarse_to_fine(usable)]
        if own.name in map(name_of, self._ground.options.requirements) and stated:
            order = []
        cells = (
            stock.in_its_time(given, each)
            for each in dict.fromkeys(order)
            if each is not own or not stated
        )
        others = [each for each in cells if each]

        yield Approach(AS_REPORTED, kind, [given], max(runs, 3), is_plain=True, is_quick=True)
        has_run = self._experiments.sample(given).standing.count(Evidence.CLEAN)
        if not (stated and has_run):
            first = others[: _NEAR if stated else _COARSE]
            yield Approach(name, kind, first, runs, is_plain=True, is_quick=True)
        checked = self._with_valgrind(kind, [given, *([] if stated else others[:_CHECKED])])
        if Outcome.SANITIZER in self._claim.symptoms:
            yield checked
        if hooked := variants.hooked(given):
            yield Approach(_HOOKED, kind, [hooked], runs)
        yield Approach("repeated", kind, [given], self._many, share=0.2)
        yield Approach(_MOVED, kind, variants.layouts_of(given), 1)
        if self._experiments.sample(given).result.gil_enabled:
            yield Approach(
                "with PYTHON_GIL=0", kind, [variants.with_gil_kept_off(given)], self._many
            )
        yield Approach(
            name, kind, others[:_NEAR] if stated else others, runs, is_plain=True, share=0.7
        )
        usual = Stock(self._experiments.lab, self._ground.releases)
        series = usual.series_for(pins)
        few = self._on([*series[-1:], *series[:1]])
        yield Approach("on other Pythons", usual.pythons, few, runs, is_plain=True)
        if self._claim.build is Build.DEBUG:
            yield self._on_debug(usual.pythons_for(pins))
        if Outcome.SANITIZER not in self._claim.symptoms:
            yield checked

    def _with_valgrind(self, releases: list[Choice], cells: list[Cell]) -> Approach:
        """It comes last, since a crash is better evidence of a reported crash than a finding."""
        moot = self._given.check is not Check.NONE or self._claim.symptoms == (Outcome.TIMEOUT,)
        checked = [] if moot else list(map(variants.under_valgrind, cells))
        return Approach(WITH_VALGRIND, releases, checked, 1, share=0.6)

    def _likeliest_ends(self, ends: list[Choice]) -> list[Choice]:
        stated = stated_release(self._claim)
        return [each for each in ends if not stated or release_of(each).series == stated.series]

    def _on(self, choices: Sequence[Choice], cell: Cell | None = None) -> list[Cell]:
        return [replace(cell or self._given, choice=each) for each in dict.fromkeys(choices)]

    def _everywhere(self, choices: list[Choice], cell: Cell | None = None) -> list[Cell]:
        """With a series stated, the middle of the others is not worth its downloads."""
        stated = stated_release(self._claim)
        middle = [
            e for e in reversed(choices) if not stated or release_of(e).series == stated.series
        ]
        return self._on(
            [*stated_among(self._claim, choices), *variants.ends_of(choices), *middle], cell
        )

    def _listed_or_in_error(
        self, requests: Iterable[EnvRequest]
    ) -> tuple[list[Choice], list[Cell]]:
        """Where an outage leaves none, its cell shows that this was not tried."""
        served, others = prebuilt(self._resolver, requests)
        errors = [each for each in others if each.outcome is Outcome.ERROR]
        return served, [] if served else self._on(errors[:1])

    def _as_debug(self, releases: list[Choice]) -> list[EnvRequest]:
        usual = (each for each in releases if target_of(each.request).build is Build.RELEASE)
        return [replace(each.request, build=Build.DEBUG) for each in usual]

    def _on_debug(self, releases: list[Choice]) -> Approach:
        debug, errors = self._listed_or_in_error(self._as_debug(releases))
        # One provider's few releases may lie anywhere among another's many.
        ends = [
            choice
            for provider in dict.fromkeys(each.provider for each in debug)
            for choice in variants.ends_of([each for each in debug if each.provider == provider])
        ]
        return Approach("on debug builds", debug, self._on(ends) or errors, self._runs)

    def _on_debug_from_source(self, releases: list[Choice], share: float) -> Iterator[Approach]:
        """The reporter's release, a later one of its series, or the newest."""
        stated, wanted = stated_among(self._claim, releases), releases[::-1]
        if stated and self._claim.build is Build.DEBUG:
            later = releases[releases.index(stated[0]) :]
            wanted = [
                each for each in later if release_of(each).series == release_of(stated[0]).series
            ]
        if built := from_provider(self._resolver, SOURCE, self._as_debug(wanted)):
            yield Approach(
                "on a debug build from source", [built], self._on([built]), self._runs, share=share
            )

    def _free_threaded(self, releases: list[Choice]) -> Approach:
        able = (
            e
            for e in releases
            if release_of(e).can_be_free_threaded and not release_of(e).free_threaded
        )
        threaded, errors = self._listed_or_in_error(
            replace(e.request, python=f"{e.release}t") for e in able
        )
        threaded = of_one_provider(threaded)
        return Approach(
            "on free-threaded builds", threaded, self._everywhere(threaded) or errors, self._runs
        )

    def _with_gil_kept_off(self, threaded: list[Choice]) -> Approach:
        cells = self._everywhere(threaded, variants.with_gil_kept_off(self._given))
        return Approach("with PYTHON_GIL=0", threaded, cells, self._runs)
