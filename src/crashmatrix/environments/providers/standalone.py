"""uv's prebuilt interpreters: debug, free-threaded, musl, arm64 and pre-releases."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import msgspec
from packaging.version import Version

from crashmatrix.environments.builds import BUILD_KINDS
from crashmatrix.environments.providers.base import (
    Installation,
    LazyRuntime,
    compile_common_modules,
)
from crashmatrix.model.environment import Target
from crashmatrix.model.errors import CellStopped, Outage, Unavailable
from crashmatrix.model.vocabulary import Build, Libc
from crashmatrix.store.channels import http, uv
from crashmatrix.store.services import Services

_OWN_LIST, _MIRROR = "UV_PYTHON_DOWNLOADS_JSON_URL", "UV_PYTHON_INSTALL_MIRROR"
# uv applies its mirror setting only to addresses that start with this.
_ORIGIN = "https://github.com/astral-sh/python-build-standalone/releases/download"
_STRIPPED = "install_only_stripped"
_NO_SUCH_FILE = re.compile(r"\b404 Not Found|No such file or directory")


class _Download(msgspec.Struct, frozen=True):
    key: str
    version: str
    url: str


class StandaloneProvider:
    def releases(self, services: Services, target: Target) -> list[Version]:
        if target.configure or not BUILD_KINDS[target.build].prebuilt:
            raise Unavailable("has only release and debug builds")
        # uv hides debug builds from its list; each release build has one beside it.
        return sorted(map(Version, _downloads(services, target)))

    def install(
        self, services: Services, release: str, target: Target, runtime: LazyRuntime
    ) -> Installation:
        if (download := _downloads(services, target).get(release)) is None:
            raise Unavailable(f"this version of uv has no Python {release} as a {target}")
        key = _key(release, target)
        # Every variant of a release comes from the same dated batch.
        batch = download.url.split("/")[-2]

        def describe(entry: Path) -> Installation:
            return Installation(
                executable=f"{entry}/{key}/bin/python3",
                provider="standalone",
                identity=entry.name,
                distribution=batch if batch.isdecimal() else "",
                entry=entry,
            )

        def make(entry: Path) -> None:
            try:
                if not _install_unstripped(services, download, target, entry):
                    _install(services, entry, key)
            except CellStopped as stop:
                raise _failure(f"Python {release} ({target})", stop) from stop
            compile_common_modules(runtime(), describe(entry), entry)

        activity = f"installing Python {release} ({target}) from standalone"
        inputs = ("standalone", key, batch, os.environ.get(_OWN_LIST))
        return describe(services.store.get("interpreters", inputs, make, activity).path)


def _libc(target: Target) -> str:
    return "musl" if target.libc is Libc.MUSL else "gnu"


def _key(version: str, target: Target) -> str:
    variant = "+freethreaded" if target.free_threaded else ""
    variant += "+debug" if target.build is Build.DEBUG else ""
    return f"cpython-{version}{variant}-linux-{target.arch}-{_libc(target)}"


def _downloads(services: Services, target: Target) -> dict[str, _Download]:
    """Return the release builds by version. The list is part of uv, so no network is needed."""

    def read() -> list[_Download]:
        everything = ("--all-versions", "--all-platforms", "--all-arches", "--managed-python")
        listed = uv.run(
            services, "python", "list", "--only-downloads", *everything, "--output-format=json"
        )
        return msgspec.json.decode(listed, type=list[_Download])

    plain = msgspec.structs.replace(target, build=Build.RELEASE)
    known = services.once("uv's interpreters", read)
    return {build.version: build for build in known if build.key == _key(build.version, plain)}


def _install_unstripped(
    services: Services, download: _Download, target: Target, entry: Path
) -> bool:
    """Install the archive that has debug information, and tell whether there was one.

    uv itself picks the stripped archive, whose frames would have no file or line.
    """
    if target.build is Build.DEBUG or _STRIPPED not in download.url or os.environ.get(_OWN_LIST):
        return False
    version = Version(download.version)
    batch, name = download.url.replace(_STRIPPED, "install_only").split("/")[-2:]
    if (checksum := _checksums(services, download).get(unquote(name))) is None:
        return False
    details = {
        "name": "cpython",
        "arch": {"family": target.arch},
        "os": "linux",
        "libc": _libc(target),
        "major": version.major,
        "minor": version.minor,
        "patch": version.micro,
        "prerelease": download.version.removeprefix(version.base_version),
        "variant": "freethreaded" if target.free_threaded else None,
        "url": f"{_ORIGIN}/{batch}/{name}",
        "sha256": checksum,
    }
    files = {"downloads.json": msgspec.json.encode({download.key: details})}
    try:
        own_list = "--python-downloads-json-url=downloads.json"
        _install(services, entry, own_list, download.key, files=files)
    except CellStopped as stop:
        # A mirror may hold only what uv itself asks for.
        if not _NO_SUCH_FILE.search(stop.log):
            raise
        return False
    return True


def _checksums(services: Services, download: _Download) -> dict[str, str]:
    """Return the checksums of a download's batch by file name. uv knows only its own picks."""
    origin, batch, _ = download.url.rsplit("/", 2)
    address = f"{os.environ.get(_MIRROR, '').rstrip('/') or origin}/{batch}/SHA256SUMS"
    try:
        if address.startswith("file://"):
            text = Path(unquote(urlsplit(address).path)).read_text(errors="replace")
        else:
            text = http.page(services.settings, address, "its checksums")
    except (http.NotFound, FileNotFoundError):
        return {}
    return {name: value for value, name in re.findall(r"([0-9a-f]{64}) [ *](\S+)", text)}


def _install(
    services: Services, folder: Path, *arguments: str, files: dict[str, bytes] | None = None
) -> None:
    command = ("python", "install", "--no-bin", f"--install-dir={folder}", *arguments)
    uv.run(services, *command, files=files, env={"UV_PYTHON_CACHE_DIR": ""})


def _failure(what: str, stop: CellStopped) -> CellStopped:
    reason = " ".join(stop.log.rpartition("cause: ")[2].split())[:300] or str(stop)
    if "No download found" in stop.log:
        return Unavailable(f"uv has no {what}; try --provider source")
    if isinstance(stop, Outage) or _NO_SUCH_FILE.search(stop.log):
        return Outage(f"uv cannot download {what}: {reason}", stop.log)
    return stop
