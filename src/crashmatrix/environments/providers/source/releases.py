"""Which releases can be had as source, and getting their tarballs."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from packaging.version import Version

from crashmatrix.environments.providers.source import archives
from crashmatrix.model.errors import Outage, Unavailable
from crashmatrix.store.channels import debian, debian_sources, http, python_org
from crashmatrix.store.channels.debian_sources import SourcePackage
from crashmatrix.store.services import Services

# Anything more, such as `+git20240101`, is not the upstream release.
_UPSTREAM = re.compile(r"3\.\d+\.\d+(~(a|b|rc)\d+)?")
_OTHERS_TRIED = 5


def available(services: Services) -> list[Version]:
    """List all releases or raise `Outage`. With a partial list, a series would pick an old one."""
    if python_org.mirror():
        # It has whatever apt has, and one page tells.
        return python_org.releases(services)
    with ThreadPoolExecutor() as pool:
        releases: set[Version] = set()
        for packaged in pool.map(lambda suite: _packaged(services, suite), debian_sources.suites()):
            releases.update(packaged)
        return sorted(releases)


def has(services: Services, release: Version) -> bool:
    """Tell whether any reachable server has the release's source."""
    if any(_packages_of(services, release)):
        return True
    with suppress(Outage):
        return python_org.has(services, release)
    return False


def unpack(services: Services, release: Version, destination: Path) -> None:
    try:
        _unpack(services, release, destination)
    except Outage as outage:
        if not (isinstance(outage, http.NotFound) or debian.is_not_found(outage.log)):
            raise
        other = _nearest_downloadable(services, release)
        remedy = f"try --python {other}" if other else "try another provider"
        message = f"the source of Python {release} is listed, but the mirror lacks it; {remedy}"
        raise Outage(message, outage.log) from outage


def _nearest_downloadable(services: Services, missing: Version) -> Version | None:
    """Return the nearest older release that really downloads, to suggest in its place."""
    with suppress(Outage):
        earlier = [release for release in available(services) if release < missing]
        for release in sorted(earlier, reverse=True)[:_OTHERS_TRIED]:
            with suppress(Outage), services.store.scratch() as folder:
                _unpack(services, release, folder / "tree")
                return release
    return None


def _unpack(services: Services, release: Version, destination: Path) -> None:
    def download(folder: Path) -> None:
        archive = folder / name
        _download(services, release, archive)
        # Here, so that a broken download is never kept.
        try:
            archives.unpack(services, archive, destination)
        except archives.BrokenArchive as broken:
            raise Outage(f"the download is broken: {broken}", broken.log) from broken

    name = f"Python-{release}"
    activity = f"downloading the source of Python {release}"
    entry = services.store.get("sources", name, download, activity)
    if not destination.exists():
        archives.unpack(services, entry.path / name, destination)


def _download(services: Services, release: Version, path: Path) -> None:
    outage = None
    for package in _packages_of(services, release):
        try:
            return debian_sources.download(services, package, path)
        except Outage as error:
            outage = error
    if python_org.mirror():
        return python_org.download(services, release, path)
    raise outage or Unavailable(
        f"apt has no source of Python {release}, and CRASHMATRIX_PYTHON_MIRROR is `none`"
    )


def _packages_of(services: Services, release: Version) -> Iterator[SourcePackage]:
    for suite in debian_sources.suites():
        with suppress(Outage):
            if package := _packaged(services, suite).get(release):
                yield package


def _packaged(services: Services, suite: str) -> dict[Version, SourcePackage]:
    return {
        Version(package.upstream.replace("~", "")): package
        for package in debian_sources.packages(services, suite)
        if package.name.startswith("python") and _UPSTREAM.fullmatch(package.upstream)
    }
