"""What matters: one thing is changed at a time, on a release that crashes without the change."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from crashmatrix.engine.evidence import Evidence
from crashmatrix.engine.sampler import Sample
from crashmatrix.investigate.compare import compare
from crashmatrix.model.cells import Cell, Choice, target_of
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.vocabulary import Arch, Build, Libc, Outcome
from crashmatrix.workflows.triage import variants
from crashmatrix.workflows.triage.environments import SOURCE, from_provider, prebuilt, release_of
from crashmatrix.workflows.triage.experiments import MAX_RUNS, Experiments, runs_to_clear
from crashmatrix.workflows.triage.findings import Effect, Variation

# With this much time left, a variation is worth building an interpreter for.
SECONDS_FOR_BUILDS = 1200
_SHARE = 0.3
# Enough to tell a steady crash from a rare one.
_CRASHES = 5
_USUAL = (Build.RELEASE, "with the GIL", Libc.GLIBC, Arch.X86_64)


def effect_of(baseline: Sample, varied: Sample) -> tuple[Effect, str]:
    """What a variation's runs prove, and a remark. Pure."""
    if not varied.was_tried:
        return Effect.UNTESTED, "time ran out"
    standing, old, new = varied.standing, baseline.result, varied.result
    if new.gil_enabled and not old.gil_enabled:
        return Effect.UNTESTED, "an extension module turned the GIL back on"
    conclusion = compare(baseline.tally, varied.tally, baseline.sought)
    if standing.has_bug or new.outcome.crashed:
        # With no frames, or no names for them, a signature has only the outcome to go by.
        named = all(any(frame.function for frame in each.frames) for each in (old, new))
        comparable = named or bool(old.message and new.outcome is not Outcome.TIMEOUT)
        differs = comparable and set(varied.signatures).isdisjoint(baseline.signatures)
        return Effect.NONE if conclusion.looks_alike and not differs else Effect.CHANGES, ""
    if not conclusion.looks_like_a_fix or standing.is_stuck:
        return Effect.UNTESTED, varied.hindrance
    if (clean := standing.count(Evidence.CLEAN)) < runs_to_clear(baseline):
        return Effect.UNTESTED, f"{clean} runs without it are too few for so rare a crash"
    return Effect.MATTERS, ""


class Factors:
    def __init__(self, experiments: Experiments, cell: Cell, affected: Sequence[Choice]) -> None:
        """`affected` are the releases with the crash, oldest first; `cell` is on one of them."""
        self._experiments, self._resolver = experiments, experiments.lab.resolver
        self._cell, self._crash = cell, experiments.sample(cell)
        self._affected = list(dict.fromkeys([cell.choice, *reversed(affected)]))
        self._target = target_of(cell.choice.request)

    def variations(self, *, only_unusual: bool = False) -> list[Variation]:
        """`only_unusual` leaves alone what is as most people have it, but for the allocator."""
        changes = [e for e in self._changes() if not (only_unusual and e[0].baseline in _USUAL)]
        found = [self._among_prebuilt(*change) for change in changes]
        allocators = list(self._allocators())
        # Last, since each takes minutes.
        found = [
            self._built(each, requests) if each.effect is Effect.UNTESTED else each
            for each, (_, requests) in zip(found, changes, strict=True)
        ]
        return [*found[:2], *allocators, *found[2:]]

    def _changes(self) -> Iterator[tuple[Variation, list[EnvRequest]]]:
        """Each as yet untested, with the affected releases so changed."""
        target, requests = self._target, [each.request for each in self._affected]
        build = Build.DEBUG if target.build is Build.RELEASE else Build.RELEASE
        libc = Libc.MUSL if target.libc is Libc.GLIBC else Libc.GLIBC
        arch = Arch.AARCH64 if target.arch is Arch.X86_64 else Arch.X86_64
        threading = {False: "with the GIL", True: "free-threaded"}
        free = not target.free_threaded
        other_threading = [
            replace(each.request, python=str(replace(release_of(each), free_threaded=free)))
            for each in self._affected
            if release_of(each).can_be_free_threaded
        ]
        yield _untested("build", target.build, build), [replace(r, build=build) for r in requests]
        yield _untested("free-threading", threading[not free], threading[free]), other_threading
        yield _untested("libc", target.libc, libc), [replace(r, libc=libc) for r in requests]
        yield (
            _untested("architecture", target.arch, arch),
            [replace(r, arch=arch) for r in requests],
        )

    def _allocators(self) -> Iterator[Variation]:
        for name in variants.other_allocators(self._cell):
            change = _untested("allocator", variants.allocator_of(self._cell), name)
            if variants.ignores_variables(self._cell):
                yield replace(change, remark="-E and -I ignore PYTHONMALLOC")
            else:
                varied = self._tried(variants.with_allocator(self._cell, name), self._crash, _SHARE)
                yield _shown_by(change, self._crash, varied)

    def _among_prebuilt(self, change: Variation, requests: list[EnvRequest]) -> Variation:
        """One try for each provider, the baseline's own first."""
        cell, own = self._cell, self._cell.choice.provider
        stranger = cell.options.wheels_only and cell.choice.request.container
        if change.changed_to == Arch.AARCH64 and cell.case.native and stranger:
            remark = "the report's native code would be compiled outside a container"
            return replace(change, remark=remark)
        choices, others = prebuilt(self._resolver, requests)
        if own != SOURCE and all(each.provider != own for each in choices):
            choices += filter(None, [from_provider(self._resolver, own, requests)])
        firsts: dict[str, Choice] = {}
        for each in sorted(choices, key=lambda choice: choice.provider != own):
            firsts.setdefault(each.provider, each)
        tries = []
        for choice in firsts.values():
            tries.append(self._compared(change, choice, _SHARE))
            if tries[-1].effect is not Effect.UNTESTED:
                return tries[-1]
        problem = others[0].problem if others else ""
        if "no provider has" in problem or not problem:
            problem = "no provider has an affected release prebuilt that way"
        return tries[0] if tries else replace(change, remark=problem)

    def _built(self, untested: Variation, requests: list[EnvRequest]) -> Variation:
        if untested.factor == "architecture" or not requests or SOURCE not in self._resolver.order:
            return untested
        # A crash that needs a special build has few prebuilt ones to be compared on.
        special = self._target.build is not Build.RELEASE or self._cell.choice.provider == SOURCE
        if not (special or self._experiments.seconds_left >= SECONDS_FOR_BUILDS):
            more = f"with --budget {2 * SECONDS_FOR_BUILDS}, a build from source is tried"
            return replace(untested, remark=f"{untested.remark}; {more}")
        choice = from_provider(self._resolver, SOURCE, requests)
        return self._compared(untested, choice, 1) if choice else untested

    def _compared(self, change: Variation, choice: Choice, share: float) -> Variation:
        own = next(each for each in self._affected if each.release == choice.release)
        baseline = self._tried(variants.on(self._cell, own), self._crash, _SHARE)
        if not baseline.standing.has_bug:
            return replace(change, remark=f"{own.release} did not crash again in the time left")
        varied = self._tried(variants.on(self._cell, choice), baseline, share)
        found = _shown_by(change, baseline, varied)
        if found.effect not in (Effect.MATTERS, Effect.CHANGES):
            return found
        assert varied.result.environment is not None
        if (provider := varied.result.environment.provider) == own.provider:
            return found
        # A provider's patches or compiler flags may make the whole difference.
        if same := from_provider(self._resolver, provider, [own.request]):
            peer = self._tried(variants.on(self._cell, same), self._crash, share)
            if peer.standing.has_bug:
                return _shown_by(change, peer, self._tried(varied.cell, peer, share))
        if found.effect is Effect.CHANGES:
            return found
        remark = f"no crash was seen on {provider}'s {own.release} without the change either"
        return replace(found, effect=Effect.UNTESTED, remark=remark)

    def _tried(self, cell: Cell, baseline: Sample, share: float) -> Sample:
        # Among many variations of a flaky crash, one would now and then be lucky for long enough.
        runs = min(runs_to_clear(baseline) * (2 if baseline.standing.rate.passes else 1), MAX_RUNS)
        bugs = 1 if baseline.standing.few_runs else _CRASHES
        return self._experiments.measure([cell], runs, share, bugs=bugs)[0]


def _untested(factor: str, baseline: str, changed_to: str) -> Variation:
    return Variation(
        factor=factor, baseline=baseline, changed_to=changed_to, effect=Effect.UNTESTED
    )


def _shown_by(change: Variation, baseline: Sample, varied: Sample) -> Variation:
    effect, remark = effect_of(baseline, varied)
    cell = varied.cell.id if varied.was_tried else None
    return replace(change, effect=effect, remark=remark, result=cell)
