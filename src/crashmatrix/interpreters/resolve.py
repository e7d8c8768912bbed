"""From a request to the exact releases that it stands for, and who provides them."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace
from packaging.version import Version

from crashmatrix.config.settings import check_providers
from crashmatrix.interpreters.providers import PROVIDERS
from crashmatrix.interpreters.providers.base import vouches_for
from crashmatrix.model.cells import Choice, target_of
from crashmatrix.model.environment import EnvRequest, Target
from crashmatrix.model.errors import CellStopped, Outage, Unavailable, UsageError
from crashmatrix.model.machine import host_arch
from crashmatrix.model.versions import (
    OLDEST_DEFAULT_SERIES,
    PythonSpec,
    SpecKind,
    is_path,
    is_source_tree,
    parse_python,
)
from crashmatrix.model.vocabulary import PROVIDER_NAMES, Libc
from crashmatrix.runtimes.selection import check_runtime
from crashmatrix.store.services import Services


class Resolver:
    def __init__(
        self, services: Services, configured: Sequence[str] = (), *, check_runtimes: bool = True
    ) -> None:
        """`configured` is the order of providers from `matrix.toml`. A machine that only plans
        for others need not have their runtimes."""
        self._check_runtimes = check_runtimes
        check_providers(services.settings.providers, "CRASHMATRIX_PROVIDERS")
        self._services = services
        self._restricted = services.settings.providers
        order = services.settings.providers or configured or PROVIDER_NAMES
        self.order = tuple(name for name in order if name not in ("path", "image"))

    def resolve(self, request: EnvRequest) -> list[Choice]:
        """One choice, or one for each release of a range. Never none: a gap has to show."""
        try:
            if request.python is None and not request.image:
                each_series = (replace(request, python=series) for series in self.default_series())
                return [choice for each in each_series for choice in self.resolve(each)]
            if self._check_runtimes:
                check_runtime(self._services, request)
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
                if releases := PROVIDERS[name].releases(self._services, target):
                    return releases
        return []

    def _candidates(self, request: EnvRequest) -> tuple[str, ...]:
        if request.provider is None:
            return self.order
        if self._restricted and request.provider not in self._restricted:
            raise Unavailable(f"the provider {request.provider} is not in CRASHMATRIX_PROVIDERS")
        return (request.provider,)

    def _by_version(self, request: EnvRequest, spec: PythonSpec) -> list[Choice]:
        target, names = target_of(request), self._candidates(request)
        exact = spec.exact
        listed: dict[str, list[Version]] = {}
        reasons: list[str] = []
        outage: Outage | None = None
        for position, name in enumerate(names):
            provider = PROVIDERS[name]
            try:
                if exact and vouches_for(provider, self._services, target, exact):
                    listed[name] = [exact]
                else:
                    listed[name] = provider.releases(self._services, target)
            except Unavailable as refusal:
                reasons.append(f"{name} {refusal}")
                continue
            except Outage as error:
                outage = outage or Outage(f"{name}: {error}")
                # Passing over it must not change which version is tested.
                if spec.kind is SpecKind.RELEASE:
                    continue
                break
            if found := spec.select(listed[name]):
                substitutes = names[position + 1 :] if spec.kind is SpecKind.RELEASE else ()
                return _choices(request, spec, name, found, substitutes)
            reasons.append(f"{name} has {_nearest(listed[name], spec) or 'none'}")
        for name, releases in listed.items():
            if found := spec.select(releases, unreleased=True):
                return _choices(request, spec, name, found, ())

        known = [each for releases in listed.values() for each in releases]
        if outage and not known:
            raise outage
        with suppress(Outage):
            known += self.known_releases()
        if known and spec.kind is not SpecKind.PRERELEASE and not _exists(known, spec):
            unchecked = f" ({str(outage).partition(':')[0]} could not be asked)" if outage else ""
            raise UsageError(
                f"no provider has a Python {request.python}; "
                f"the nearest releases are {_nearest(known, spec)}{unchecked}"
            )
        raise outage or Unavailable(
            f"no provider has Python {request.python} ({target}): {'; '.join(reasons)}. "
            "Choose one of those, or run `crashmatrix doctor`"
        )


def _exists(known: list[Version], spec: PythonSpec) -> bool:
    return bool(spec.select(known, unreleased=True))


def _choices(
    request: EnvRequest,
    spec: PythonSpec,
    provider: str,
    releases: list[Version],
    substitutes: tuple[str, ...],
) -> list[Choice]:
    return [
        Choice(
            request=replace(request, python=spec.spelled(release))
            if spec.kind is SpecKind.RANGE
            else request,
            provider=provider,
            release=str(release),
            substitutes=substitutes,
        )
        for release in releases
    ]


def _nearest(releases: Sequence[Version], spec: PythonSpec) -> str:
    finals = sorted({each for each in releases if not each.is_prerelease and each.major == 3})
    bounds = [Version(clause.version.removesuffix(".*")) for clause in spec.specifier]
    wanted = min(bounds, default=finals[-1] if finals else Version("3"))
    below = [each for each in finals if each < wanted][-2:]
    above = [each for each in finals if each >= wanted][:2]
    same_series = [each for each in below + above if each.release[:2] == wanted.release[:2]]
    return ", ".join(map(str, same_series or below + above))
