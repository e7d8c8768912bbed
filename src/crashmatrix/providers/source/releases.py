"""Which releases can be had as source, and getting their tarballs."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from packaging.version import Version

from crashmatrix.channels import debian_sources, python_org
from crashmatrix.channels.debian_sources import SourcePackage
from crashmatrix.errors import Outage, Unavailable
from crashmatrix.providers.source import archives
from crashmatrix.workspace import Workspace

# Anything more, such as `+git20240101`, is not the upstream release.
_UPSTREAM = re.compile(r"3\.\d+\.\d+(~(a|b|rc)\d+)?")


def listed(workspace: Workspace) -> list[Version]:
    """All of them, or an `Outage`: from a part, a series would pick an older release."""
    if python_org.mirror():
        # It has whatever apt has, and one page tells.
        return python_org.releases(workspace)
    with ThreadPoolExecutor() as pool:
        each_suite = pool.map(lambda suite: _packaged(workspace, suite), debian_sources.suites())
        return sorted({release for found in each_suite for release in found})


def has(workspace: Workspace, release: Version) -> bool:
    """Stops at the first place that has it, and passes over those that cannot be reached."""
    if any(_packages_of(workspace, release)):
        return True
    with suppress(Outage):
        return python_org.has(workspace, release)
    return False


def unpack(workspace: Workspace, release: Version, destination: Path) -> None:
    def download(folder: Path) -> None:
        archive = folder / name
        _download(workspace, release, archive)
        # Here, so that a broken download is never kept.
        try:
            archives.unpack(workspace, archive, destination)
        except archives.BrokenArchive as broken:
            raise Outage(f"the download is broken: {broken}", broken.log) from broken

    name = f"Python-{release}"
    activity = f"downloading the source of Python {release}"
    entry = workspace.store.get("sources", name, download, activity)
    if not destination.exists():
        archives.unpack(workspace, entry.path / name, destination)


def _download(workspace: Workspace, release: Version, path: Path) -> None:
    outage = None
    for package in _packages_of(workspace, release):
        try:
            return debian_sources.download(workspace, package, path)
        except Outage as error:
            outage = error
    if python_org.mirror():
        return python_org.download(workspace, release, path)
    raise outage or Unavailable(
        f"apt has no source of Python {release}, and CRASHMATRIX_PYTHON_MIRROR is `none`"
    )


def _packages_of(workspace: Workspace, release: Version) -> Iterator[SourcePackage]:
    for suite in debian_sources.suites():
        with suppress(Outage):
            if package := _packaged(workspace, suite).get(release):
                yield package


def _packaged(workspace: Workspace, suite: str) -> dict[Version, SourcePackage]:
    return {
        Version(package.upstream.replace("~", "")): package
        for package in debian_sources.packages(workspace, suite)
        if package.name.startswith("python") and _UPSTREAM.fullmatch(package.upstream)
    }
