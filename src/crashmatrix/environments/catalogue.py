"""Which releases of CPython are to be had."""

from packaging.version import Version

from crashmatrix.environments.providers import provider_named
from crashmatrix.environments.providers.base import vouches_for
from crashmatrix.model.environment import EnvRequest, Target
from crashmatrix.runtimes.selection import check_runtime
from crashmatrix.store.services import Services


class Catalogue:
    """Lists the providers' releases. Tests replace this class to invent releases."""

    def __init__(self, services: Services, *, check_runtimes: bool = True) -> None:
        """Pass `check_runtimes=False` on a machine that only plans runs for other machines."""
        self._services, self._check_runtimes = services, check_runtimes

    def releases(
        self, provider: str, target: Target, exact: Version | None = None
    ) -> list[Version]:
        """List a provider's releases. Raise `Unavailable` if it has none, `Outage` if unreachable.

        With `exact`, the list may hold only that one.
        """
        if exact and vouches_for(provider_named(provider), self._services, target, exact):
            return [exact]
        return provider_named(provider).releases(self._services, target)

    def check_runtime(self, request: EnvRequest) -> None:
        if self._check_runtimes:
            check_runtime(self._services, request)
