"""From a request to the exact releases that it stands for, and who provides them."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby

import msgspec
from msgspec.structs import replace
from packaging.version import Version

from crashmatrix.config.settings import check_providers
from crashmatrix.interpreters.catalogue import Catalogue
from crashmatrix.model.cells import Choice, target_of
from crashmatrix.model.environment import EnvRequest, Target
from crashmatrix.model.errors import CellStopped, Outage, Unavailable, UsageError
from crashmatrix.model.machine import host_arch
from crashmatrix.model.text import from_to, listed
from crashmatrix.model.versions import (
    OLDEST_DEFAULT_SERIES,
    PythonSpec,
    Release,
    SpecKind,
    is_path,
    is_source_tree,
    parse_python,
    with_predecessors,
)
from crashmatrix.model.vocabulary import PROVIDER_NAMES, Libc
from crashmatrix.store.services import Services

_log = logging.getLogger(__name__)


class Resolver(msgspec.Struct, frozen=True):
    catalogue: Catalogue
    # The providers, in the order in which they are asked.
    order: tuple[str, ...]
    # If not empty, no other provider may even be named.
    restricted: tuple[str, ...] = ()

    def resolve(self, request: EnvRequest) -> list[Choice]:
        """One choice, or one for each release of a range. Never none: a gap has to show."""
        try:
            if request.python is None and not request.image:
                each_series = (replace(request, python=series) for series in self.default_series())
                return [choice for each in each_series for choice in self.resolve(each)]
            self.catalogue.check_runtime(request)
            python = request.python or ""
            if request.image:
                return [Choice(request=request, provider="image", release=python)]
            if is_path(python):
                provider = "source" if is_source_tree(python) else "path"
                return [Choice(request=request, provider=provider, release=python)]
            return self._by_version(request, parse_python(python))
        except CellStopped as stop:
            return [Choice(request=request, outcome=stop.outcome, problem=str(stop))]

    def default_series(self) -> list[str]:
        """3.9 to the newest series that has a final release."""
        finals = {each.release[:2] for each in self.known_releases() if not each.is_prerelease}
        if not (series := sorted(each for each in finals if each >= OLDEST_DEFAULT_SERIES)):
            raise Unavailable("no provider lists any release; name one with --python")
        return ["{}.{}".format(*each) for each in series]

    def known_releases(self) -> list[Version]:
        """The plainest builds that the first provider with any has: roughly, what exists."""
        target = Target(libc=Libc.GLIBC, arch=host_arch())
        for name in self.order:
            with suppress(Unavailable):
                if releases := self.catalogue.releases(name, target):
                    return releases
        return []

    def _candidates(self, request: EnvRequest) -> tuple[str, ...]:
        if request.provider is None:
            return self.order
        if self.restricted and request.provider not in self.restricted:
            raise Unavailable(f"the provider {request.provider} is not in CRASHMATRIX_PROVIDERS")
        return (request.provider,)

    def _by_version(self, request: EnvRequest, spec: PythonSpec) -> list[Choice]:
        """The first provider that has the release; for a range, the first that has most of it."""
        target, names = target_of(request), self._candidates(request)
        lists: dict[str, list[Version]] = {}
        reasons: list[str] = []
        outage: Outage | None = None
        for name in names:
            try:
                lists[name] = self.catalogue.releases(name, target, spec.exact)
            except Unavailable as refusal:
                reasons.append(f"{name} {refusal}")
                continue
            except Outage as error:
                outage = outage or Outage(f"{name}: {error}")
                reasons.append(f"{name} could not be asked")
                # Passing over it must not change which version is tested.
                if spec.kind is SpecKind.RELEASE:
                    continue
                break
            found = spec.select(lists[name])
            if found and 2 * len(found) > len(self._whole_range(spec, found)):
                break
            offered = listed(list(map(str, found))) or _nearest(lists[name], spec)
            reasons.append(f"{name} has {offered or 'none'}")
        for unreleased in (False, True):
            offers = {
                name: spec.select(each, unreleased=unreleased) for name, each in lists.items()
            }
            if any(offers.values()):
                name = max(offers, key=lambda each: len(offers[each]))
                others = [each for each in reasons if not each.startswith(f"{name} ")]
                _log.info(
                    "%s: from %s (%s)", request.label, name, "; ".join(others) or "asked first"
                )
                substitutes = names[names.index(name) + 1 :] if spec.exact else ()
                choice = Choice(request=request, provider=name, substitutes=substitutes)
                return self._choices(choice, spec, offers[name], outage)
        known = [each for releases in lists.values() for each in releases]
        if outage and not known:
            raise outage
        with suppress(Outage):
            known += self.known_releases()
        if (
            known
            and spec.kind is not SpecKind.PRERELEASE
            and not spec.select(known, unreleased=True)
        ):
            unchecked = f" ({str(outage).partition(':')[0]} could not be asked)" if outage else ""
            raise UsageError(
                f"no provider has a Python {request.python}; "
                f"the nearest releases are {_nearest(known, spec)}{unchecked}"
            )
        raise outage or Unavailable(
            f"no provider has Python {request.python} ({target}): {'; '.join(reasons)}. "
            "Choose one of those, or run `crashmatrix doctor`"
        )

    def _whole_range(self, spec: PythonSpec, found: list[Version]) -> list[Version]:
        """What the spec would stand for if every release were to be had."""
        if spec.kind is not SpecKind.RANGE:
            return found
        known = found
        with suppress(Outage):
            known = [*found, *spec.select(self.known_releases())]
        whole = spec.select(with_predecessors(known))
        return [v for v in whole if not spec.free_threaded or Release(v).can_be_free_threaded]

    def _choices(
        self, choice: Choice, spec: PythonSpec, releases: list[Version], outage: Outage | None
    ) -> list[Choice]:
        request = choice.request
        if spec.kind is not SpecKind.RANGE:
            return [replace(choice, release=str(releases[0]))]
        stretches = groupby(self._whole_range(spec, releases), releases.__contains__)
        missing = [list(each) for present, each in stretches if not present]
        if gaps := [from_to(each[0], each[-1]) for each in missing]:
            unasked = f" ({outage})" if outage else ""
            lacks = f"{choice.provider} lacks {listed(gaps, 20)}{unasked}"
            choice = replace(choice, note=f"not tested in {request.label}: {lacks}")
        return [
            replace(choice, request=replace(request, python=spec.spelled(each)), release=str(each))
            for each in releases
        ]


def resolver_for(
    services: Services, configured: Sequence[str] = (), *, check_runtimes: bool = True
) -> Resolver:
    """`configured` is the order of providers from `matrix.toml`."""
    restricted = services.settings.providers
    check_providers(restricted, "CRASHMATRIX_PROVIDERS")
    order = restricted or configured or PROVIDER_NAMES
    catalogue = Catalogue(services, check_runtimes=check_runtimes)
    return Resolver(catalogue, tuple(n for n in order if n not in ("path", "image")), restricted)


def _nearest(releases: Sequence[Version], spec: PythonSpec) -> str:
    finals = sorted({each for each in releases if not each.is_prerelease and each.major == 3})
    bounds = [Version(clause.version.removesuffix(".*")) for clause in spec.specifier]
    wanted = min(bounds, default=finals[-1] if finals else Version("3"))
    below = [each for each in finals if each < wanted][-2:]
    above = [each for each in finals if each >= wanted][:2]
    same_series = [each for each in below + above if each.release[:2] == wanted.release[:2]]
    return ", ".join(map(str, same_series or below + above))
