"""Every use of py-rattler."""

import asyncio
import re
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import rattler
from rattler import exceptions
from rattler.networking import CacheAction
from rattler.package_streaming import download_and_extract

from crashmatrix.model.errors import HarnessError, Outage, Unsupported
from crashmatrix.model.machine import host_arch
from crashmatrix.model.privacy import without_addresses
from crashmatrix.store.channels.conda_downloads import (
    GUEST_GLIBC,
    Archive,
    CondaPackage,
    cache_layers,
    check_may_fetch,
    missing,
    no_cache,
    subdir,
)
from crashmatrix.store.services import Services
from crashmatrix.store.threads import in_threads

_GROWTH_WHEN_UNPACKED = 5
T = TypeVar("T")


class RattlerClient:
    def __init__(self, services: Services) -> None:
        self._services = services
        settings = services.settings
        self._channels = [settings.conda_channel]
        # By default it trusts its own copy of the index for as long as the server allows.
        online: CacheAction = "no-cache" if settings.refresh else "cache-or-fetch"
        cache_action: CacheAction = "force-cache-only" if settings.offline else online
        self._downloader = _new_client()
        self._gateway = rattler.Gateway(
            cache_dir=services.store.downloads("conda-index"),
            default_config=rattler.SourceConfig(cache_action=cache_action),
            client=self._downloader,
        )

    def search(self, name: str, platform: str) -> list[CondaPackage]:
        """List a package's builds, except those that pin a build which the channel lacks.

        For example, a `python` may reach a mirror before its `libpython` does.
        """
        records = self._query([name], platform)
        pinned: set[str] = set()
        for record in records:
            pinned.update(filter(_pins_a_build, record.depends))
        found = self._query(sorted({need.split()[0] for need in pinned}), platform)
        present = {
            (package.name, package.version, package.build) for package in map(_package, found)
        }
        absent = {need for need in pinned if tuple(need.replace("==", "").split()) not in present}
        records = [record for record in records if absent.isdisjoint(record.depends)]
        records.sort(key=lambda record: (record.build_number, str(record.build)), reverse=True)
        # A build may be there in both of conda's formats.
        return list({package.spec: package for package in map(_package, records)}.values())

    def solve(self, specs: Sequence[str], platform: str) -> tuple[CondaPackage, ...]:
        packages = map(_package, self._solve(specs, platform))
        return tuple(sorted(packages, key=lambda package: package.name))

    def archives(self, alternatives: Sequence[str], platform: str) -> list[Archive]:
        """Return the archives for the first of the alternative specs that can be solved."""
        for spec in alternatives[:-1]:
            with suppress(Unsupported):
                return self.archives([spec], platform)
        return [
            Archive(
                package=_package(record), platform=platform, url=record.url, sha256=record.sha256
            )
            for record in self._solve(alternatives[-1:], platform)
        ]

    def unpack(self, archive: Archive, folder: Path) -> None:
        check_may_fetch(self._services, archive.package.folder)
        with _as_outage("install from conda-forge"):
            unpacking = download_and_extract(self._downloader, archive.url, folder, archive.sha256)
            checksum, _ = self._wait_for(unpacking)
        if archive.sha256 not in (None, checksum):
            raise Outage(f"cannot install from conda-forge: {archive.package.name} is corrupt")

    def install(
        self, what: str, specs: Sequence[str], platform: str, folder: Path, *, keep_downloads: bool
    ) -> list[CondaPackage]:
        services, records = self._services, self._solve(specs, platform)
        packages = list(map(_package, records))
        wanted = missing(services, packages) if keep_downloads else packages
        for package in wanted:
            check_may_fetch(services, package.folder)
        download = sum(package.size for package in wanted)
        services.store.budget.expect(what, download, download * _GROWTH_WHEN_UNPACKED)
        cache = cache_layers(services, packages) if keep_downloads else no_cache(services)
        with cache as layers, _as_outage("install from conda-forge"):
            self._wait_for(
                rattler.install(
                    records,
                    folder,
                    platform=rattler.Subdir(platform),
                    execute_link_scripts=False,
                    show_progress=False,
                    client=self._downloader,
                    package_cache=rattler.PackageCache.new_layered(
                        [*layers], validation_mode=rattler.ValidationMode.skip()
                    ),
                )
            )
        return packages

    def _query(self, names: list[str], platform: str) -> list[rattler.RepoDataRecord]:
        with _as_outage("read conda-forge's index"):
            found = self._wait_for(
                self._gateway.query(self._channels, _subdirs(platform), names, recursive=False)
            )
        records: list[rattler.RepoDataRecord] = []
        for source in found:
            records += source
        return records

    def _solve(self, specs: Sequence[str], platform: str) -> list[rattler.RepoDataRecord]:
        try:
            with _as_outage("read conda-forge's index"):
                return self._wait_for(
                    rattler.solve(
                        self._channels,
                        [rattler.MatchSpec(spec) for spec in specs],
                        gateway=self._gateway,
                        platforms=_subdirs(platform),
                        virtual_packages=_virtual_packages(platform),
                    )
                )
        except exceptions.SolverError as error:
            raise Unsupported("the packages conflict", without_addresses(str(error))) from error

    def _wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine in a new thread, since the caller's may have an event loop running."""
        watched = _unless_stalled(work, self._services.settings.network_timeout)
        (answer,) = in_threads(asyncio.run, [watched], jobs=1)
        return answer


def _new_client() -> rattler.Client:
    """Create a client with no timeout, since py-rattler's would also cut off a healthy transfer."""
    try:
        with suppress(exceptions.AuthenticationStorageError):  # no home, and so no logins
            return rattler.Client.default_client(max_retries=1)
        return rattler.Client()
    except ValueError as error:
        raise Outage(
            "cannot set up HTTPS; install ca-certificates, or set SSL_CERT_FILE"
        ) from error


async def _unless_stalled(work: Coroutine[Any, Any, T], seconds: int) -> T:
    task, before = asyncio.ensure_future(work), None
    while not (await asyncio.wait([task], timeout=seconds / 2 if before is None else seconds))[0]:
        if before == (before := _activity()):
            raise TimeoutError(f"the server sent nothing for {seconds} s")
    return task.result()


def _activity() -> object:
    """Return a value that changes while a transfer makes progress.

    py-rattler reports no progress, but its threads sleep for as long as no data come.
    """
    statuses = []
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError):
            statuses.append((thread / "status").read_text(errors="replace"))
    own = "".join(status for status in statuses if status.startswith("Name:\ttokio"))
    return object() if "(running)" in own else re.findall(r"ctxt_switches:\s*(\d+)", own)


def _pins_a_build(need: str) -> bool:
    return re.fullmatch(r"\w[\w.-]* (==)?\d[\w.]* \w+", need) is not None and need[0] != "_"


def _package(record: rattler.RepoDataRecord) -> CondaPackage:
    return CondaPackage(
        record.name.normalized, str(record.version), str(record.build), record.size or 0
    )


def _subdirs(platform: str) -> list[rattler.Subdir]:
    return [rattler.Subdir(platform), rattler.Subdir("noarch")]


def _virtual_packages(platform: str) -> list[rattler.GenericVirtualPackage]:
    # Pre-releases depend on _python_rc only to keep them from being installed by accident.
    versions = {"__unix": "0", "__linux": "5.10", "__glibc": GUEST_GLIBC, "_python_rc": "1"}
    if platform == subdir(host_arch()):
        detected = (package.into_generic() for package in rattler.VirtualPackage.detect())
        versions |= {
            package.name.normalized: str(package.version)
            for package in detected
            if "glibc" in str(package.name)
        }
    return [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in versions.items()
    ]


@contextmanager
def _as_outage(doing: str) -> Iterator[None]:
    try:
        yield
    except exceptions.SolverError:
        raise
    except Exception as error:  # its errors have no common base
        reason = " ".join(without_addresses(str(error)).split())
        kind = HarnessError if "No space left" in reason else Outage
        raise kind(f"cannot {doing}: {reason}") from error
