"""From a request to the exact releases that it stands for, and who provides them."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby

import msgspec
from msgspec.structs import replace
from packaging.version import Version

from crashmatrix.config.settings import check_providers
from crashmatrix.environments.catalogue import Catalogue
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
        """Return one choice, or one per release of a range.

        An unmet request gets a failed choice.
        """
        try:
            if request.python is None and not request.image:
                choices = []
                for series in self.default_series():
                    choices += self.resolve(replace(request, python=series))
                return choices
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
        """List the series from 3.9 to the newest that has a final release."""
        finals = {
            release.release[:2] for release in self.known_releases() if not release.is_prerelease
        }
        if not (series := sorted(final for final in finals if final >= OLDEST_DEFAULT_SERIES)):
            raise Unavailable("no provider lists any release; name one with --python")
        return ["{}.{}".format(*major_minor) for major_minor in series]

    def known_releases(self) -> list[Version]:
        """List roughly all releases that exist: the plain builds of the first provider with any."""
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
        """Choose from the first provider that has the release, or that has most of a range."""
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
                name: spec.select(releases, unreleased=unreleased)
                for name, releases in lists.items()
            }
            if any(offers.values()):
                name = max(offers, key=lambda provider: len(offers[provider]))
                others = [reason for reason in reasons if not reason.startswith(f"{name} ")]
                _log.info(
                    "%s: from %s (%s)", request.label, name, "; ".join(others) or "asked first"
                )
                substitutes = names[names.index(name) + 1 :] if spec.exact else ()
                choice = Choice(request=request, provider=name, substitutes=substitutes)
                return self._choices(choice, spec, offers[name], outage)
        known = []
        for releases in lists.values():
            known += releases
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
        """Return the releases that `spec` would select if every release were available."""
        if spec.kind is not SpecKind.RANGE:
            return found
        known = found
        with suppress(Outage):
            known = [*found, *spec.select(self.known_releases())]
        whole = spec.select(with_predecessors(known))
        return [
            version
            for version in whole
            if not spec.free_threaded or Release(version).can_be_free_threaded
        ]

    def _choices(
        self, choice: Choice, spec: PythonSpec, releases: list[Version], outage: Outage | None
    ) -> list[Choice]:
        request = choice.request
        if spec.kind is not SpecKind.RANGE:
            return [replace(choice, release=str(releases[0]))]
        stretches = groupby(self._whole_range(spec, releases), releases.__contains__)
        missing = [list(stretch) for present, stretch in stretches if not present]
        if gaps := [from_to(stretch[0], stretch[-1]) for stretch in missing]:
            unasked = f" ({outage})" if outage else ""
            lacks = f"{choice.provider} lacks {listed(gaps, 20)}{unasked}"
            choice = replace(choice, note=f"not tested in {request.label}: {lacks}")
        return [
            replace(
                choice, request=replace(request, python=spec.spelled(release)), release=str(release)
            )
            for release in releases
        ]


def resolver_for(
    services: Services, configured: Sequence[str] = (), *, check_runtimes: bool = True
) -> Resolver:
    """Create a resolver. `configured` is the order of providers from `matrix.toml`."""
    restricted = services.settings.providers
    check_providers(restricted, "CRASHMATRIX_PROVIDERS")
    order = restricted or configured or PROVIDER_NAMES
    catalogue = Catalogue(services, check_runtimes=check_runtimes)
    return Resolver(
        catalogue, tuple(name for name in order if name not in ("path", "image")), restricted
    )


def _nearest(releases: Sequence[Version], spec: PythonSpec) -> str:
    finals = sorted(
        {release for release in releases if not release.is_prerelease and release.major == 3}
    )
    bounds = [Version(clause.version.removesuffix(".*")) for clause in spec.specifier]
    wanted = min(bounds, default=finals[-1] if finals else Version("3"))
    below = [final for final in finals if final < wanted][-2:]
    above = [final for final in finals if final >= wanted][:2]
    same_series = [final for final in below + above if final.release[:2] == wanted.release[:2]]
    return ", ".join(map(str, same_series or below + above))
