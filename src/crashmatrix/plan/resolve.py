"""From a request to the exact releases that it stands for, and who provides them."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace
from packaging.version import Version

from crashmatrix import providers
from crashmatrix.environment import Request, Target
from crashmatrix.errors import CellStopped, Outage, Unavailable, UsageError
from crashmatrix.machine import host_arch, host_libc
from crashmatrix.providers.base import vouches_for
from crashmatrix.runtimes.selection import check_runtime
from crashmatrix.specs import (
    OLDEST_DEFAULT_SERIES,
    Kind,
    PythonSpec,
    is_path,
    is_source_tree,
    parse_python,
)
from crashmatrix.vocabulary import Build, Libc, Outcome
from crashmatrix.workspace import Workspace


class Choice(msgspec.Struct, frozen=True, kw_only=True):
    """A request with its floating parts fixed. Plain data, so that it can go to other machines."""

    request: Request
    provider: str = ""
    # A version, or the path that the request names.
    release: str = ""
    # Who may stand in if the provider cannot be reached; only for an exact release.
    substitutes: tuple[str, ...] = ()
    # Set when nothing can run: `unavailable` or `error`, and why.
    outcome: Outcome | None = None
    problem: str = ""


def target_of(request: Request) -> Target:
    named = request.python is not None and not is_path(request.python)
    return Target(
        free_threaded=named and parse_python(request.python or "").free_threaded,
        build=request.build or Build.RELEASE,
        libc=request.libc or host_libc(),
        arch=request.arch or host_arch(),
        configure=request.configure,
    )


class Resolver:
    def __init__(
        self, workspace: Workspace, configured: Sequence[str] = (), *, check_runtimes: bool = True
    ) -> None:
        """`configured` is the order of providers from `matrix.toml`. A machine that only plans
        for others need not have their runtimes."""
        self._check_runtimes = check_runtimes
        providers.check_names(workspace.settings.providers, "CRASHMATRIX_PROVIDERS")
        self._workspace = workspace
        self._restricted = workspace.settings.providers
        order = workspace.settings.providers or configured or providers.DEFAULT_ORDER
        self.order = tuple(name for name in order if name not in providers.ONLY_WHEN_NAMED)

    def resolve(self, request: Request) -> list[Choice]:
        """One choice, or one for each release of a range. Never none: a gap has to show."""
        try:
            if request.python is None and not request.image:
                each_series = (replace(request, python=series) for series in self.default_series())
                return [choice for each in each_series for choice in self.resolve(each)]
            if self._check_runtimes:
                check_runtime(self._workspace, request)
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
                if releases := providers.provider_named(name).releases(self._workspace, target):
                    return releases
        return []

    def _candidates(self, request: Request) -> tuple[str, ...]:
        if request.provider is None:
            return self.order
        if self._restricted and request.provider not in self._restricted:
            raise Unavailable(f"the provider {request.provider} is not in CRASHMATRIX_PROVIDERS")
        return (request.provider,)

    def _by_version(self, request: Request, spec: PythonSpec) -> list[Choice]:
        target, names = target_of(request), self._candidates(request)
        exact = spec.exact
        listed: dict[str, list[Version]] = {}
        reasons: list[str] = []
        outage: Outage | None = None
        for position, name in enumerate(names):
            provider = providers.provider_named(name)
            try:
                if exact and vouches_for(provider, self._workspace, target, exact):
                    listed[name] = [exact]
                else:
                    listed[name] = provider.releases(self._workspace, target)
            except Unavailable as refusal:
                reasons.append(f"{name} {refusal}")
                continue
            except Outage as error:
                outage = outage or Outage(f"{name}: {error}")
                # Passing over it must not change which version is tested.
                if spec.kind is Kind.RELEASE:
                    continue
                break
            if found := spec.select(listed[name]):
                substitutes = names[position + 1 :] if spec.kind is Kind.RELEASE else ()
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
        if known and spec.kind is not Kind.PRERELEASE and not _exists(known, spec):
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
    request: Request,
    spec: PythonSpec,
    provider: str,
    releases: list[Version],
    substitutes: tuple[str, ...],
) -> list[Choice]:
    return [
        Choice(
            request=replace(request, python=spec.spelled(release))
            if spec.kind is Kind.RANGE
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
