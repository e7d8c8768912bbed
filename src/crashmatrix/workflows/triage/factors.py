"""What matters: one thing is changed at a time, on a release that crashes without the change."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import msgspec
from msgspec.structs import replace

from crashmatrix.interpreters.resolve import Resolver
from crashmatrix.model.cells import Cell, Choice, target_of
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.repro import Case
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Arch, Build, Libc, Outcome
from crashmatrix.workflows.triage import variants
from crashmatrix.workflows.triage.environments import (
    SOURCE,
    can_be_free_threaded,
    from_provider,
    prebuilt,
)
from crashmatrix.workflows.triage.findings import Effect, Variation
from crashmatrix.workflows.triage.lab import Lab
from crashmatrix.workflows.triage.symptoms import MAX_RUNS, has_run, is_symptom, runs_to_clear

# With this much time left, a variation is worth building an interpreter for.
SECONDS_FOR_BUILDS = 1200
_OUT_OF_TIME = "time ran out"
_SHARE = 0.3
# Enough to tell a steady crash from a rare one.
_CRASHES = 5


class _Change(msgspec.Struct, frozen=True):
    factor: str
    baseline: str
    changed_to: str
    apply: Callable[[EnvRequest], EnvRequest]


def effect_of(baseline: CellResult, result: CellResult | None, case: Case) -> tuple[Effect, str]:
    """What a variation's runs prove, and a remark. Pure."""
    if result is None:
        return Effect.UNTESTED, _OUT_OF_TIME
    too_slow = result.outcome is Outcome.TIMEOUT and baseline.outcome is not Outcome.TIMEOUT
    if not has_run(result, case) or too_slow:
        return Effect.UNTESTED, f"{result.outcome}: {result.message}"
    if is_symptom(result, case):
        # With no frames, or no names for them, a signature has only the outcome to go by.
        named = all(any(f.function for f in each.frames) for each in (baseline, result))
        comparable = named or bool(baseline.message and result.outcome is not Outcome.TIMEOUT)
        differs = comparable and result.signature != baseline.signature
        return Effect.CHANGES if differs or result.outcome != baseline.outcome else Effect.NONE, ""
    if result.outcome is Outcome.FAIL and "Fatal Python error" in result.stderr:
        return Effect.UNTESTED, "Python does not start with this setting"
    if result.runs < runs_to_clear(baseline):
        return Effect.UNTESTED, f"{result.runs} runs without it are too few for so rare a crash"
    return Effect.MATTERS, ""


class Factors:
    def __init__(
        self,
        lab: Lab,
        resolver: Resolver,
        cell: Cell,
        crash: CellResult,
        affected: Sequence[Choice],
    ) -> None:
        """`affected` are the releases with the crash, oldest first; `cell` is on one of them."""
        self._lab, self._resolver = lab, resolver
        self._cell, self._crash = cell, crash
        self._affected = list(dict.fromkeys([cell.choice, *reversed(affected)]))
        self._target = target_of(cell.choice.request)

    def variations(self) -> list[Variation]:
        changes = list(self._changes())
        found = {each: self._among_prebuilt(each) for each in changes}
        allocators = list(self._allocators())
        # Last, since each takes minutes.
        for change in changes:
            if found[change].effect is Effect.UNTESTED:
                found[change] = self._built(change, found[change])
        ordered = list(found.values())
        return [*ordered[:2], *allocators, *ordered[2:]]

    def _changes(self) -> Iterator[_Change]:
        target = self._target
        build = Build.DEBUG if target.build is Build.RELEASE else Build.RELEASE
        libc = Libc.MUSL if target.libc is Libc.GLIBC else Libc.GLIBC
        arch = Arch.AARCH64 if target.arch is Arch.X86_64 else Arch.X86_64
        threading = ("with the GIL", "free-threaded")[:: -1 if target.free_threaded else 1]

        def other_threading(request: EnvRequest) -> EnvRequest:
            release = (request.python or "").removesuffix("t")
            return replace(request, python=release + "t" * (not target.free_threaded))

        yield _Change("build", target.build, build, partial(replace, build=build))
        yield _Change("free-threading", threading[0], threading[1], other_threading)
        yield _Change("libc", target.libc, libc, partial(replace, libc=libc))
        yield _Change("architecture", target.arch, arch, partial(replace, arch=arch))

    def _allocators(self) -> Iterator[Variation]:
        cell, current = self._cell, variants.allocator_of(self._cell)
        for name in variants.other_allocators(cell):
            result, effect, remark = None, Effect.UNTESTED, "-E and -I ignore PYTHONMALLOC"
            if not variants.ignores_variables(cell):
                result = self._tried(variants.with_allocator(cell, name), self._crash, _SHARE)
                effect, remark = effect_of(self._crash, result, cell.case)
            yield Variation(
                factor="allocator",
                baseline=current,
                changed_to=name,
                effect=effect,
                result=result,
                remark=remark,
            )

    def _requests(self, change: _Change) -> list[EnvRequest]:
        threading = change.factor == "free-threading"
        possible = [each for each in self._affected if not threading or can_be_free_threaded(each)]
        return [change.apply(each.request) for each in possible]

    def _among_prebuilt(self, change: _Change) -> Variation:
        """One try for each provider, the baseline's own first."""
        cell = self._cell
        stranger = cell.options.wheels_only and cell.choice.request.container
        if change.changed_to == Arch.AARCH64 and cell.case.native and stranger:
            return _untested(
                change, "the report's native code would be compiled outside a container"
            )
        choices, problem = prebuilt(self._resolver, self._requests(change))
        own = cell.choice.provider
        if own != SOURCE and all(each.provider != own for each in choices):
            choices += filter(None, [from_provider(self._resolver, own, self._requests(change))])
        firsts: dict[str, Choice] = {}
        for each in sorted(choices, key=lambda choice: choice.provider != own):
            firsts.setdefault(each.provider, each)
        if "no provider has" in problem or not problem:
            problem = "no provider has an affected release prebuilt that way"
        tries = []
        for choice in firsts.values():
            tries.append(self._compared(change, choice, _SHARE))
            if tries[-1].effect is not Effect.UNTESTED:
                return tries[-1]
        return tries[0] if tries else _untested(change, problem)

    def _built(self, change: _Change, untested: Variation) -> Variation:
        requests = self._requests(change)
        if change.factor == "architecture" or not requests or SOURCE not in self._resolver.order:
            return untested
        # A crash that needs a special build has few prebuilt ones to be compared on.
        special = self._target.build is not Build.RELEASE or self._cell.choice.provider == SOURCE
        if not (special or self._lab.seconds_left >= SECONDS_FOR_BUILDS):
            more = f"with --budget {2 * SECONDS_FOR_BUILDS}, a build from source is tried"
            return replace(untested, remark=f"{untested.remark}; {more}")
        choice = from_provider(self._resolver, SOURCE, requests)
        return self._compared(change, choice, 1) if choice else untested

    def _compared(self, change: _Change, choice: Choice, share: float) -> Variation:
        cell, case = self._cell, self._cell.case
        own = next(each for each in self._affected if each.release == choice.release)
        baseline = self._baseline(own)
        if baseline is None:
            return _untested(change, f"{own.release} did not crash again in the time left")
        result = self._tried(replace(cell, choice=choice), baseline, share)
        effect, remark = effect_of(baseline, result, case)
        provider = result.environment.provider if result and result.environment else own.provider
        if effect in (Effect.MATTERS, Effect.CHANGES) and provider != own.provider:
            # A provider's patches or compiler flags may make the whole difference.
            same = from_provider(self._resolver, provider, [own.request])
            if same and (peer := self._baseline(same, share)):
                effect, remark = effect_of(peer, result, case)
            elif effect is Effect.MATTERS:
                effect = Effect.UNTESTED
                remark = (
                    f"no crash was seen on {provider}'s {own.release} without the change either"
                )
        if result and "has been enabled to load module" in result.stderr:
            effect, remark = Effect.UNTESTED, "an extension module turned the GIL back on"
        return replace(_untested(change, remark), effect=effect, result=result)

    def _baseline(self, choice: Choice, share: float = _SHARE) -> CellResult | None:
        if choice == self._cell.choice:
            return self._crash
        cell = replace(self._cell, choice=choice)
        result = self._tried(cell, self._crash, share)
        return result if is_symptom(result, cell.case) else None

    def _tried(self, cell: Cell, baseline: CellResult, share: float) -> CellResult | None:
        runs = min(runs_to_clear(baseline), MAX_RUNS)
        crashes = 1 if baseline.outcome is Outcome.TIMEOUT else _CRASHES
        return self._lab.one(cell, runs, crashes=crashes, share=share)


def _untested(change: _Change, remark: str) -> Variation:
    return Variation(
        factor=change.factor,
        baseline=change.baseline,
        changed_to=change.changed_to,
        effect=Effect.UNTESTED,
        remark=remark,
    )
