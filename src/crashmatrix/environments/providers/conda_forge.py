"""conda-forge's release builds: nearly every patch release, free-threaded ones and arm64."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from packaging.version import Version

from crashmatrix.environments.providers.base import Installation, LazyRuntime
from crashmatrix.model.environment import Target
from crashmatrix.model.errors import Unavailable, Unsupported
from crashmatrix.model.versions import Release
from crashmatrix.model.vocabulary import Build, Libc
from crashmatrix.store.channels import conda
from crashmatrix.store.channels.conda_downloads import CondaPackage
from crashmatrix.store.entries import CacheEntry
from crashmatrix.store.services import Services

# PyPy, GraalPy and debug builds go by the name `python` too; the oldest builds have no suffix.
_CPYTHON = re.compile(r"(h[0-9a-f]{7}_)?\d+(_cpython|_cp\d+(?P<free_threaded>t)?)?")


def cpython_builds(builds: Sequence[CondaPackage], *, free_threaded: bool) -> list[CondaPackage]:
    """Return the builds that are CPython, with or without the GIL as asked."""
    wanted = []
    for package in builds:
        match = _CPYTHON.fullmatch(package.build)
        if match and bool(match["free_threaded"]) == free_threaded:
            wanted.append(package)
    return wanted


class CondaForge:
    def releases(self, services: Services, target: Target) -> list[Version]:
        versions = frozenset(package.version for package in self._builds(services, target))
        return list(_sorted_releases(versions))

    def install(
        self, services: Services, release: str, target: Target, runtime: LazyRuntime
    ) -> Installation:
        name = Release(Version(release), target.free_threaded)
        what = f"Python {name} ({target.arch}) from conda-forge"
        specs = self._specs(services, release, target)
        try:
            entry = conda.python(services, what, specs, target.arch)
        except Unsupported as conflict:
            raise Unavailable(f"{what} cannot be installed here", conflict.log) from conflict
        return _installation(entry)

    def install_with(
        self, services: Services, release: str, target: Target, packages: Sequence[str]
    ) -> Installation:
        """Install Python and conda packages in one prefix, trying older builds of it if need be."""
        what = f"{', '.join(packages)} and Python {release}"
        *preferred, last = self._specs(services, release, target)
        for python in preferred:
            with suppress(Unsupported):
                specs = [python, *packages]
                return _installation(conda.solved_prefix(services, what, specs, target.arch))
        return _installation(conda.solved_prefix(services, what, [last, *packages], target.arch))

    def bytes_to_fetch(self, services: Services, release: str, target: Target) -> int | None:
        """Return the size of the release's download, or None if the cache has it."""
        if conda.has_python(services, self._specs(services, release, target), target.arch):
            return None
        return next(
            build.size for build in self._builds(services, target) if build.version == release
        )

    def _specs(self, services: Services, release: str, target: Target) -> list[str]:
        specs = [build.spec for build in self._builds(services, target) if build.version == release]
        if not specs:
            raise Unavailable(f"conda-forge does not list Python {release} for this machine")
        return specs

    def _builds(self, services: Services, target: Target) -> list[CondaPackage]:
        if target.build is not Build.RELEASE or target.libc is not Libc.GLIBC or target.configure:
            raise Unavailable("has only release builds for glibc")
        builds = conda.builds_of(services, "python", target.arch)
        return services.once(
            ("CPython builds", target.arch, target.free_threaded),
            lambda: cpython_builds(builds, free_threaded=target.free_threaded),
        )


@cache  # each `--python` asks again
def _sorted_releases(versions: frozenset[str]) -> tuple[Version, ...]:
    return tuple(sorted({release.version for release in map(Release.parse, versions) if release}))


def _installation(entry: CacheEntry) -> Installation:
    packages = {name: (version, build) for name, (version, build) in entry.info["packages"].items()}
    return Installation(
        executable=f"{entry.path}/bin/python3",
        provider="conda-forge",
        identity=entry.path.name,
        distribution=packages["python"][1],
        entry=entry.path,
        needs=tuple(entry.path.parents[1] / name for name in entry.info.get("needs", ())),
        packages=packages,
    )
